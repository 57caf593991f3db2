"""Policies that keep a state for each user, and touch only the round's."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
from jax import Array

from sptsjax.core import rows
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours
from sptsjax.core.types import PolicyState, PyTree
from sptsjax.policies.choice import Decision
from sptsjax.policies.contract import checked_update
from sptsjax.policies.delegating import Delegating, Wrapper, checked_user

RowOf: TypeAlias = Callable[[Array], PyTree]  # from a user to what is kept for them


class Roster(NamedTuple):
    shared: PyTree
    users: PyTree  # every array begins with an axis of users


class UserPolicy(Delegating):
    """A subclass defines `roster`, `view` and `teach`. `Batched` builds on those three too."""

    needs_users: ClassVar[bool] = True

    def roster(self, dim: int, users: int, graph: Neighbours | None) -> Roster:
        raise NotImplementedError

    def view(self, shared: PyTree, row_of: RowOf, user: Array) -> PolicyState:
        """The state from which `core` chooses for this user."""
        raise NotImplementedError

    def teach(
        self, shared: PyTree, own: PyTree, contexts: Array, decision: Decision, reward: Array
    ) -> tuple[PyTree, PyTree]:
        """The shared part and one user's, after a round of theirs. An arm of -1 teaches nothing."""
        raise NotImplementedError

    def start_among(self, dim: int, users: int | None, graph: Neighbours | None) -> Roster:
        if users is None:
            raise InputError(
                f"{type(self).__name__} needs users, and there are none. Give the environment "
                "some, as in env.replace(users=30), or name the log's column of them with "
                "user_id; for single steps, call init(dim, users=30)"
            )
        return self.roster(dim, users, graph)

    def state_of(self, state: Roster, user: Any = None) -> PolicyState:
        user = checked_user(user, self.count_users(state))
        return self.view(state.shared, functools.partial(rows.read, state.users), user)

    def taught(
        self, state: Roster, user: Any, contexts: Array, decision: Decision, reward: Array
    ) -> Roster:
        own = rows.read(state.users, checked_user(user))
        shared, own = self.teach(state.shared, own, contexts, decision, reward)
        return Roster(shared, rows.written(state.users, user, own))

    def count_users(self, state: Roster) -> int | None:
        self.check_state(state, Roster)
        return next((x.shape[0] for x in jax.tree.leaves(state.users)), None)


class UserWrapper(UserPolicy, Wrapper):
    def validate(self) -> None:
        super().validate()
        if self.policy.needs_users:
            raise InputError(
                f"{type(self).__name__} cannot wrap a {type(self.policy).__name__} that already "
                "tells users apart; choose one way to pool them"
            )


class PerUser(UserWrapper):
    """Give each user a copy of a policy, which learns from that user's rounds alone.

    A bare policy is shared by all users, and `Pooled` lies between the two. A round reads and
    writes one user's state, however many users there are.

    Args:
        policy: any policy. `grid` and `replace` reach its fields by their own names.

    Example:
        >>> policy, decision = sx.PerUser(sx.LinUCB()), sx.Decision(0, np.array([1.0, 0.0]))
        >>> state = policy.init(2, users=3)
        >>> state = policy.for_user(1).update(state, np.eye(2), decision, reward=1.0)
        >>> policy.estimate(state).round(2).tolist()
        [[0.0, 0.0], [0.5, 0.0], [0.0, 0.0]]
    """

    def roster(self, dim: int, users: int, graph: Neighbours | None) -> Roster:
        return Roster((), rows.stacked(self.policy.init(dim), users, "users"))

    def view(self, shared: PyTree, row_of: RowOf, user: Array) -> PolicyState:
        return self.policy.state_of(row_of(user))

    def teach(
        self, shared: PyTree, own: PyTree, contexts: Array, decision: Decision, reward: Array
    ) -> tuple[PyTree, PyTree]:
        return shared, checked_update(self.policy, own, contexts, decision, reward)
