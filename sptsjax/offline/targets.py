"""A fixed policy to evaluate, in each of the ways that users give one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core.errors import InputError
from sptsjax.core.types import Key, PolicyState
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.per_event import PerEvent
from sptsjax.logs.recording import Recording
from sptsjax.offline.chunks import check_size
from sptsjax.offline.learners import check_control_arm, contexts_of
from sptsjax.policies.base import Policy
from sptsjax.policies.thompson import DEFAULT_DRAWS

TOLERANCE = 1e-4  # on a sum of probabilities that were rounded when they were typed
NUMBERS_PER_CALL, LONGEST_CALL = 2**22, 2048


class Play(NamedTuple):
    """A target's probabilities in a batch of events. Rows repeat, so the events point to them."""

    probs: np.ndarray  # (rows, slots)
    pool: np.ndarray  # (rows,)
    row: np.ndarray  # (events,)


class Target:
    """Uniform play. `play` is called on each batch of the log in turn."""

    columns: tuple[str, ...] = ()  # of the log, that it depends on
    numbers_per_event = 0

    def open(self, log: Recording) -> None:
        pass

    def play(self, events: Events) -> Play:
        return Play(events.uniform_play(), np.arange(len(events.members)), events.pool)


class ArrayTarget(Target):
    def __init__(self, source: Any) -> None:
        self.source = source

    def open(self, log: Recording) -> None:
        self._rows, self.numbers_per_event = PerEvent("target", self.source, log), log.slots

    def play(self, events: Events) -> Play:
        probs = self._rows.take(events)
        is_bad = (probs.min(1) < 0) | (abs(probs.sum(1) - 1) > TOLERANCE * probs.shape[1])
        self._rows.refuse(is_bad, "must hold probabilities that sum to 1 over the arms on offer")
        return Play(probs, events.pool, np.arange(len(probs)))


class PolicyTarget(Target):
    """A policy that chooses from one state, and learns nothing."""

    def __init__(self, policy: Policy, state: PolicyState, key: Key) -> None:
        self.policy, self.state, self.key, self._seen = policy, state, key, 0
        self._probs = jax.jit(jax.vmap(_probs, (None, None, None, 0, 0, 0, 0, 0)))

    def open(self, log: Recording) -> None:
        check_control_arm("the target", self.policy, log.reader)
        self._reader, self._shape = log.reader, (shape := log.context_shape())
        check_size(shape)
        self.numbers_per_event = shape.slots * shape.of_arm
        each = shape.slots * max(shape.dim, shape.slots, DEFAULT_DRAWS)
        self._length = int(np.clip(NUMBERS_PER_CALL // each, 1, min(LONGEST_CALL, log.events)))
        if self.policy.needs_users and shape.users is None:
            self.policy.init(shape.dim)  # it says what is lacking
        try:
            offer = (
                np.ones(shape.of_user),
                np.ones((shape.slots, shape.of_arm)),
                np.ones(shape.slots, bool),
            )
            jax.eval_shape(_probs, self.policy, self.state, self.key, 0, 0, *offer)
        except (AttributeError, TypeError) as error:
            name = type(self.policy).__name__
            raise InputError(f"the target's state is not one that {name}.init makes") from error

    def play(self, events: Events) -> Play:
        count, slots, encoded = (
            len(events.reward),
            events.members.shape[1],
            self._reader.encode(events),
        )
        spare = self._shape.slots - slots
        features = np.pad(encoded.features, [(0, 0), (0, spare), (0, 0)])
        available = np.pad(events.members != EMPTY, [(0, 0), (0, spare)])
        found = []
        for start in range(0, count, self._length):
            at = np.arange(start, start + self._length).clip(max=count - 1)
            offer = encoded.user[at], features[events.pool[at]], available[events.pool[at]]
            found.append(
                self._probs(
                    self.policy, self.state, self.key, self._seen + at, events.user_id[at], *offer
                )
            )
        probs = np.concatenate(found)[:count, :slots].astype(float)
        if (is_bad := ~(abs(probs.sum(1) - 1) < TOLERANCE * slots)).any():
            raise InputError(
                f"{self._reader.place(self._seen + int(is_bad.argmax()))}: the target gives no "
                "probabilities; check that its state is finite, and was made for this log's users"
            )
        self._seen += count
        return Play(probs, events.pool, np.arange(count))


def _probs(
    policy: Policy, state: PolicyState, key: Key, event: Array, user_id: Array, *offer: Array
) -> Array:
    user, features, available = offer
    contexts, key = contexts_of(user.astype(float), features), jax.random.fold_in(key, event)
    arm, probs = policy.for_user(user_id).act(key, state, contexts, available)
    return jnp.where(arm >= 0, probs, jnp.nan)
