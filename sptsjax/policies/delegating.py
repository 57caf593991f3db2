"""Policies that leave the choice to an ordinary one, and decide which state it chooses from."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours
from sptsjax.core.types import Key, PolicyState
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision, Played


class Delegating(Policy):
    """A subclass defines `core`, `state_of` and `taught`. With no users, `user` is None."""

    delegates: ClassVar[bool] = True
    ridge: ClassVar[float] = 1.0  # type: ignore[misc]  # no field, since `core` has its own

    @property
    def core(self) -> Policy:
        """The ordinary policy that chooses."""
        raise NotImplementedError

    def state_of(self, state: PolicyState, user: Any = None) -> PolicyState:
        raise NotImplementedError

    def taught(
        self, state: PolicyState, user: Any, contexts: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        raise NotImplementedError

    def count_users(self, state: PolicyState) -> int | None:
        """None if the state does not show it."""
        raise NotImplementedError

    def check_state(self, state: PolicyState, kind: type) -> None:
        if not isinstance(state, kind):
            raise InputError(f"state must be one that {type(self).__name__}.init made")

    def start(self, dim: int) -> PolicyState:
        return self.start_among(dim, None, None)

    def for_user(self, user: ArrayLike) -> Policy:
        return ForUser(self, user) if self.needs_users else self

    def choose(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Decision:
        return self.core.act(key, self.state_of(state), contexts, available)

    def pick(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Array:
        return self.core.pick(key, self.state_of(state), contexts, available)

    def learn(
        self, state: PolicyState, contexts: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        return self.taught(state, None, contexts, decision, reward)

    def estimate(self, state: PolicyState) -> Array | None:
        """With users, it has a row for each."""
        if not self.needs_users:
            return self.core.estimate(self.state_of(state))
        users = jnp.arange(self.count_users(state) or 1, dtype=jnp.int32)
        return jax.lax.map(lambda user: self.for_user(user).estimate(state), users)


class Wrapper(Delegating):
    """It has the fields of the policy that it wraps, to read and to `replace`."""

    policy: Policy

    def validate(self) -> None:
        if not isinstance(self.policy, Policy):
            raise InputError(
                f"{type(self).__name__} wraps one policy, not {type(self.policy).__name__}; to "
                f"sweep its fields, write sx.grid(sx.{type(self).__name__}(policy), v=[...])"
            )

    def __getattr__(self, name: str) -> Any:
        policy = vars(self).get("policy")
        if isinstance(policy, Policy) and name in {*policy.fields(), *self.core.fields()}:
            return getattr(policy, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    @property  # type: ignore[misc]
    def ridge(self) -> float:  # type: ignore[override]
        return self.policy.ridge

    @property
    def core(self) -> Policy:
        return self.policy.core if isinstance(self.policy, Delegating) else self.policy

    @property
    def needs_control_arm(self) -> bool:
        return getattr(self.policy, "needs_control_arm", False)

    def replace(self, **changes: object) -> Self:
        def path(name: str) -> str:
            return name if name.partition(".")[0] in self.fields() else f"policy.{name}"

        return super().replace(**{path(name): value for name, value in changes.items()})


class ForUser(Wrapper):
    """A policy as one user meets it. Under `jit`, an unknown user gets no arm and is ignored."""

    policy: Delegating
    user: Any

    def validate(self) -> None:
        self._set("user", checked_user(self.user))

    def start_among(self, dim: int, users: int | None, graph: Neighbours | None) -> PolicyState:
        return self.policy.start_among(dim, users, graph)

    def state_of(self, state: PolicyState, user: Any = None) -> PolicyState:
        return self.policy.state_of(state, self.user)

    def act(self, key: Key, state: PolicyState, *arms: Any, **named: Any) -> Decision:
        is_known = self._is_known(state)
        arm, probs = super().act(key, state, *arms, **named)
        return Decision(jnp.where(is_known, arm, -1), probs)

    def pick(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Array:
        return jnp.where(self._is_known(state), super().pick(key, state, contexts, available), -1)

    def update(self, state: PolicyState, *outcome: Any, **named: Any) -> PolicyState:
        self._is_known(state)
        return super().update(state, *outcome, **named)

    def learn(
        self, state: PolicyState, contexts: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        if not isinstance(decision, Played):
            decision = Decision(jnp.where(self._is_known(state), decision.arm, -1), decision.probs)
        return self.policy.taught(state, self.user, contexts, decision, reward)

    def _is_known(self, state: PolicyState) -> Array | bool:
        if (count := self.policy.count_users(state)) is None:
            return True
        checked_user(self.user, count)
        return (self.user >= 0) & (self.user < count)


def checked_user(user: Any, count: int | None = None) -> Any:
    if user is None:
        raise InputError(
            "this policy must know whom it serves; call it as policy.for_user(user).act(...) and "
            "policy.for_user(user).update(...)"
        )
    if not checks.is_traced(user):
        number = user.item() if getattr(user, "shape", None) == () else user
        return checks.integer("user", number, 0, (count or checks.MAX_USERS) - 1)
    if user.shape or user.dtype.kind not in "iu":
        raise InputError(f"user must be one integer, not {user.aval.str_short()}")
    return user
