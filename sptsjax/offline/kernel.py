"""Replay of one run on one chunk of events (Li, Chu, Langford and Wang, 2011): the hot loop.

The state changes only on a match. So a run picks arms for a window of events at once, jumps to the
first match, and only there computes pi and learns. The next window begins at the next event.

One key serves a whole window, so Thompson sampling draws mu_tilde once for it. That is exact: an
event counts with probability propensity * (floor / propensity) whichever arm was picked, so the
events that went by say nothing about the key, and no key meets two events that count.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.compiler import columns
from sptsjax.compiler.forms import COLUMN_RUNS
from sptsjax.core import lapack
from sptsjax.core.threefry import unrolled_key
from sptsjax.core.types import Key, PolicyState
from sptsjax.offline.learners import Learner, Picker, contexts_of
from sptsjax.policies.choice import Decision, Played
from sptsjax.policies.contract import check_decision, check_state_is_kept
from sptsjax.rounds.keys import as_key
from sptsjax.rounds.observers import Memory, Observers, add_step, blank_memories, read_all
from sptsjax.rounds.step import Step

LONGEST_WINDOW = 128
FEWEST_ARMS_IN_COLUMNS = 6  # with fewer, most of a window of 32 events would be wasted
MOST_WORK_IN_COLUMNS = 50_000  # multiplications for one pick; beyond this, BLAS is faster


class Chunk(NamedTuple):
    """After its events it has room for a whole window, so that any may begin one."""

    user: Any  # (user features, events)
    features: Any  # (arms, arm features, events); zero for an arm that is not available
    available: Any  # (arms, events)
    user_id: Any  # (events,)
    shown: Any  # (events,)
    reward: Any  # (events,)
    acceptance: Any  # (events,): the probability of keeping a match
    first: Any  # the number of the first event in the log, counted from 1
    count: Any  # the events after these are padding


class Run(NamedTuple):
    state: PolicyState  # as the learner keeps it
    opened: Array  # the number of the first event of the current window
    memories: dict[str, Memory]
    observed: dict[str, Array]  # as of the latest match


class Replayed(NamedTuple):
    run: Run
    matched: Array  # (events,) of bool
    failed_at: Array  # the first event with no valid arm, or 0


class Search(NamedTuple):
    """Where the search for a match has got to. Places are within the chunk."""

    cursor: Array  # the first event that has not been tried
    opened: Array
    found: Array  # whether it stopped at the event before the cursor
    sound: Array  # whether the pick there was a valid arm


def window_length(learner: Learner) -> int:
    """Picks beyond the first match are wasted, and a match comes about once in `arms` events."""
    arms = learner.shape.slots
    length = -(-arms // COLUMN_RUNS) * COLUMN_RUNS if _picks_in_columns(learner) else 2 * arms
    return min(length, LONGEST_WINDOW)


def _picks_in_columns(learner: Learner) -> bool:
    """Whether a window's events go on the vector lanes, as a sweep's runs do in the column form."""
    is_small = learner.picks_by_mu or learner.work <= MOST_WORK_IN_COLUMNS
    return (
        is_small
        and not learner.policy.needs_users
        and learner.shape.slots >= FEWEST_ARMS_IN_COLUMNS
    )


def start(learner: Learner, observers: Observers) -> Run:
    state, one, shape = learner.start(), jnp.int32(1), learner.shape

    def some_step() -> Step:
        offer = jnp.zeros((shape.slots, shape.dim)), jnp.ones(shape.slots, bool)
        whole = learner.whole(state)
        outcome = Decision(one, jnp.zeros(shape.slots)), jnp.zeros(()), whole, whole
        key = as_key(jnp.zeros(2, jnp.uint32))
        return Step(one, *offer, *outcome, learner.policy, key, one, jnp.bool(True), shape.users)

    memories = blank_memories(observers, some_step)
    shapes = jax.eval_shape(lambda: read_all(observers, memories, some_step()))
    observed = {
        name: jnp.full(like.shape, observers[name].before_any_step, like.dtype)
        for name, like in shapes.items()
    }
    return Run(state, one, memories, observed)


def replay(
    learner: Learner, observers: Observers, run: Run, seed: Array, number: Array, chunk: Chunk
) -> Replayed:
    """Each draw depends on the seed, the run's number and an event's number alone."""
    try:
        return _replay(learner, observers, run, unrolled_key(seed), number, chunk)
    except NotImplementedError:  # jax.random.poisson takes only JAX's own keys; the bits are alike
        return _replay(learner, observers, run, as_key(seed), number, chunk)


def event_at(chunk: Chunk, at: Array) -> Chunk:
    """One event, with no axis of events."""
    return Chunk._make(
        [
            *(
                lax.dynamic_index_in_dim(column, at, -1, False, allow_negative_indices=False)
                for column in chunk[:-2]
            ),
            chunk.first + at,
            1,
        ]
    )


def _checked(pick: Picker) -> Picker:
    """The same, but -1 where the pick is not an available arm."""

    def checked(user: Array, features: Array, available: Array, user_id: Array) -> Array:
        arm = pick(user, features, available, user_id)
        is_valid = (available & (arm == jnp.arange(len(available)))).any()
        return jnp.where(is_valid, arm, -1).astype(jnp.int32)

    return checked


def learn(learner: Learner, observers: Observers, run: Run, policy_key: Key, event: Chunk) -> Run:
    user, features, available, user_id, shown, reward, _, t, _ = event
    policy, learner = learner.policy, learner.for_user(user_id)
    key = jax.random.fold_in(policy_key, run.opened)
    own = learner.policy.act(key, *learner.offer(run.state, user, features), available)
    check_decision(policy, own, len(available))
    state = learner.update(run.state, user, features, Played(shown, own.probs), reward)
    check_state_is_kept(policy, run.state, state)
    outcome = Decision(shown, own.probs), reward, learner.whole(state), learner.whole(run.state)
    visit = user_id, jnp.bool(True), learner.shape.users
    step = Step(t, contexts_of(user, features), available, *outcome, policy, policy_key, *visit)
    memories = add_step(observers, run.memories, step)
    return Run(state, t + 1, memories, read_all(observers, memories, step))


@jax.default_matmul_precision("highest")
@lapack.guarded
def _replay(
    learner: Learner, observers: Observers, run: Run, seed: Key, number: Array, chunk: Chunk
) -> Replayed:
    length, window = len(chunk.shown), window_length(learner)
    policy_key, coin_key = jax.random.split(jax.random.fold_in(seed, number))
    numbers = chunk.first + jnp.arange(length, dtype=jnp.int32)
    coin_keys = jax.vmap(jax.random.fold_in, (None, 0))(coin_key, numbers)
    coins = jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(coin_keys)
    target = jnp.where(coins < chunk.acceptance, chunk.shown, -1)

    def try_window(state: PolicyState, search: Search) -> Search:
        cursor, opened, *_ = search
        key, closes = jax.random.fold_in(policy_key, opened), opened + window - chunk.first
        end, places = jnp.minimum(closes, chunk.count), cursor + jnp.arange(window, dtype=jnp.int32)
        *events, wanted = lax.optimization_barrier(
            [
                lax.dynamic_slice_in_dim(x, cursor, window, -1, allow_negative_indices=False)
                for x in (*chunk[:4], target)
            ]
        )
        pick, in_columns = _checked(learner.picker(key, state)), _picks_in_columns(learner)
        picked = columns.call(pick, *events) if in_columns else jax.vmap(pick, -1)(*events)
        at = jnp.minimum(jnp.where((picked < 0) | (picked == wanted), places, end).min(), end)
        found = at < end
        # A window that the chunk cuts short goes on in the next chunk, with the same key.
        opened = jnp.where(~found & (end == closes), chunk.first + end, opened)
        return Search(at + found, opened, found, picked[jnp.minimum(at - cursor, window - 1)] >= 0)

    def to_next_match(carry: tuple[Array, Replayed]) -> tuple[Array, Replayed]:
        cursor, (run, matched, _) = carry
        cursor, opened, found, sound = lax.while_loop(
            lambda search: ~search.found & (search.cursor < chunk.count),
            functools.partial(try_window, run.state),
            Search(cursor, run.opened, jnp.bool(False), jnp.bool(True)),
        )
        at = cursor - 1
        event = event_at(chunk, at)
        # As a loop of one turn or none, it updates the state in place. A branch would copy it.
        _, run = lax.while_loop(
            lambda carry: carry[0],
            lambda carry: (~carry[0], learn(learner, observers, carry[1], policy_key, event)),
            (found & sound, run._replace(opened=opened)),
        )
        failed_at = jnp.where(found & ~sound, chunk.first + at, 0)
        return cursor, Replayed(run, matched.at[at].set(found), failed_at)

    _, (run, matched, failed_at) = lax.while_loop(
        lambda carry: (carry[0] < chunk.count) & (carry[1].failed_at == 0),
        to_next_match,
        (jnp.int32(0), Replayed(run, jnp.zeros(length, bool), jnp.int32(0))),
    )
    return Replayed(run, matched, failed_at)
