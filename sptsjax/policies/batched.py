"""Late feedback: rewards that take time to arrive, and a policy that learns only now and then.

Rewards arrive in order, so what a policy may know at any time is some earlier state of its own.
It therefore learns at once, and chooses from the state that is due. No round does a whole batch's
work, and none copies every user's state.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks, rows
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import PolicyState, PyTree
from sptsjax.policies.choice import Decision
from sptsjax.policies.contract import checked_update
from sptsjax.policies.delegating import Delegating, Wrapper, checked_user
from sptsjax.policies.per_user import Roster, UserPolicy
from sptsjax.policies.pooled import Pooled

MAX_ROUNDS = 10**8  # of `every` and `delay`, which are added to a round's number in 32 bits


class Versions(NamedTuple):
    """Of one user's state. They are brought up to date only when the user is next looked at."""

    arrived: PyTree  # with every reward that has arrived
    in_use: PyTree
    due: Array  # the batch at whose end `arrived` takes over


class Ledger(NamedTuple):
    versions: Versions  # a stack, by user
    latest: PyTree = None  # with a delay, a stack of each user's state with all their rewards
    in_transit: tuple[Array, PyTree] | None = None  # and the last rounds' users and their states


class Backlog(NamedTuple):
    t: Array  # rounds seen
    snapshots: PyTree  # a ring of what users share, for the end of each batch that is under way
    users: Ledger | None


class Batched(Wrapper):
    """Make a policy learn only every so many rounds, from rewards that arrive late.

    The reward of round t arrives at the end of round t + delay. At the end of rounds `every`,
    2 `every` and so on, the policy learns from all that has arrived, in order, and with the
    probabilities that were really played. In between, it chooses from the same state.

    Around `PerUser` or `Pooled`, the rounds are the whole trial's. Inside `PerUser`, they are that
    user's own. On a log, they are the events that were matched.

    Args:
        policy: any policy. `grid` and `replace` reach its fields by their own names.
        every: the number of rounds in a batch.
        delay: how many rounds a reward takes to arrive.

    Example:
        >>> policy, decision = sx.Batched(sx.LinUCB(), every=2), sx.Decision(0, np.ones(1))
        >>> state, estimates = policy.init(1), []
        >>> for _ in range(4):
        ...     state = policy.update(state, np.ones((1, 1)), decision, reward=3.0)
        ...     estimates.append(f"{policy.estimate(state)[0]:.1f}")
        >>> estimates
        ['0.0', '2.0', '2.0', '2.4']
    """

    every: int = 1
    delay: int = 0

    def validate(self) -> None:
        super().validate()
        checks.number("every", self.every, 1, MAX_ROUNDS)
        checks.number("delay", self.delay, 0, MAX_ROUNDS)

    @property
    def needs_users(self) -> bool:  # type: ignore[override]
        return self.policy.needs_users

    def start_among(self, dim: int, users: int | None, graph: Neighbours | None) -> Backlog:
        start = functools.partial(self._first_backlog, dim, users, graph)
        if self.needs_users and users:  # each stack may be within the limit, and their sum not
            copies = f"{users:,} users, with the earlier states that Batched chooses from"
            rows.check_size(bytes_of(jax.eval_shape(start)), copies)
        return start()

    def _first_backlog(self, dim: int, users: int | None, graph: Neighbours | None) -> Backlog:
        first, zero = self.policy.init(dim, users=users, graph=graph), jnp.zeros((), "int32")
        ledger = None
        if isinstance(self.policy, UserPolicy):
            assert users is not None
            first, each = first
            ledger = Ledger(Versions(each, each, jnp.zeros(users, jnp.int32)))
            if self.delay:
                row = zero, rows.read(each, zero)
                in_transit = rows.stacked(row, self.delay, "rounds of delay")
                ledger = ledger._replace(latest=each, in_transit=in_transit)
        return Backlog(zero, rows.stacked(first, self._slots, "batches of delay"), ledger)

    def state_of(self, state: Backlog, user: Any = None) -> PolicyState:
        shared = self._snapshot(state)
        if not isinstance(self.policy, UserPolicy):
            return self.policy.state_of(shared, user)
        ledger = state.users
        assert ledger is not None

        def row_of(user: Array) -> PyTree:
            return self._in_use(rows.read(ledger.versions, user), state.t // self.every)

        return self.policy.view(shared, row_of, checked_user(user, self.count_users(state)))

    def taught(
        self, state: Backlog, user: Any, contexts: Array, decision: Decision, reward: Array
    ) -> Backlog:
        self.check_state(state, Backlog)
        (t, snapshots, ledger), outcome = state, (contexts, decision, reward)
        shared = rows.read(snapshots, self._due(t + self.delay) % self._slots)
        if isinstance(self.policy, UserPolicy):
            assert ledger is not None
            latest = ledger.latest if self.delay else ledger.versions.arrived
            own = rows.read(latest, checked_user(user))
            shared, own = self.policy.teach(shared, own, *outcome)
            ledger = self._sent(ledger, t, user, own, reward)
        else:
            policy = self.policy if user is None else self.policy.for_user(user)
            shared = checked_update(policy, shared, *outcome)
        slot = self._due(t + 1 + self.delay) % self._slots
        return Backlog(t + 1, rows.written(snapshots, slot, shared), ledger)

    def count_users(self, state: Backlog) -> int | None:
        self.check_state(state, Backlog)
        if state.users is not None:
            return len(state.users.versions.due)
        assert isinstance(self.policy, Delegating)
        return self.policy.count_users(jax.eval_shape(rows.read, state.snapshots, 0))

    def share(self, state: Backlog) -> Array:
        """Around `Pooled`, its `share` as of the latest batch.

        Args:
            state: this policy's own.

        Example:
            >>> policy = sx.Batched(sx.Pooled(sx.LinUCB()), every=10)
            >>> float(policy.share(policy.init(2, users=30)))
            1.0
        """
        if not isinstance(self.policy, Pooled):
            raise InputError(f"only Pooled has a share, and {type(self.policy).__name__} has none")
        return self.policy.share(Roster(self._snapshot(state), None))

    def _snapshot(self, state: Backlog) -> PyTree:
        self.check_state(state, Backlog)
        return rows.read(state.snapshots, state.t // self.every % self._slots)

    @property
    def _slots(self) -> int:
        return self._due(self.delay + self.every - 1) + 1

    def _due(self, arrival: Any) -> Any:
        """The batch at whose end a reward is learned, if it arrives at the end of this round."""
        return (arrival + self.every - 1) // self.every

    def _in_use(self, versions: Versions, ended: Array) -> PyTree:
        if self.every == 1:
            return versions.arrived
        return jax.tree.map(lambda *pair: jnp.where(versions.due <= ended, *pair), *versions[:2])

    def _sent(self, ledger: Ledger, t: Array, user: Array, own: PyTree, reward: Array) -> Ledger:
        """Send off a user's new state, and take in the one that was sent `delay` rounds ago."""
        if self.delay:
            slot, sent = t % self.delay, (jnp.asarray(user, jnp.int32), own)
            latest = rows.written(ledger.latest, user, own)
            user, own = taken = rows.read(ledger.in_transit, slot)
            ledger = Ledger(
                ledger.versions, latest, rows.written(ledger.in_transit, slot, sent, taken)
            )
        old = rows.read(ledger.versions, user)
        new = Versions(own, self._in_use(old, t // self.every), self._due(t + 1))
        place = rows.after(user, reward)  # and so after the choice, which read these too
        return ledger._replace(versions=rows.written(ledger.versions, place, new, old))
