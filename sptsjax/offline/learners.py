"""How a policy meets logged events, whose contexts are outer products of users and arms."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core.errors import InputError
from sptsjax.core.triangles import solve_unit
from sptsjax.core.types import Key, PolicyState
from sptsjax.logs.events import Reader
from sptsjax.logs.recording import ContextShape
from sptsjax.policies import factor, regression, thompson
from sptsjax.policies.base import Policy
from sptsjax.policies.by_arm import is_separable
from sptsjax.policies.choice import Decision
from sptsjax.policies.epsilon_greedy import EpsilonGreedy
from sptsjax.policies.linear_ts import LinearTS
from sptsjax.policies.regression import State
from sptsjax.policies.semiparametric_ts import SemiparametricTS

Picker: TypeAlias = Callable[[Array, Array, Array, Array], Array]

# What is known of these might not hold for a subclass.
SAMPLING = SemiparametricTS, LinearTS  # their pick is the best arm under one draw of mu
FEWEST_TO_SEPARATE = 32  # features; with fewer, one regression is as quick


def check_control_arm(who: str, policy: Policy, log: Reader) -> None:
    if getattr(policy, "needs_control_arm", False) and log.control is None:
        raise InputError(
            f'{who} needs a control arm ("do nothing"), and the log names none; '
            f"{log.how_to_name_control}"
        )


def contexts_of(user: Array, features: Array) -> Array:
    """For each arm, the outer product of the user's features and its own."""
    return (user[:, None] * features[:, None, :]).reshape(len(features), -1)


@dataclasses.dataclass(frozen=True)
class Learner:
    """The policy keeps its own state, and sees whole contexts."""

    policy: Policy
    shape: ContextShape

    @property
    def work(self) -> int:
        """About how many multiplications it may take to choose once."""
        return self.shape.slots * self.shape.dim * (self.shape.dim + self.shape.slots)

    @property
    def picks_by_mu(self) -> bool:
        return type(self.policy) in (*SAMPLING, EpsilonGreedy)

    def start(self) -> PolicyState:
        if self.policy.needs_users:
            return self.policy.init(self.shape.dim, users=self.shape.users)
        return self.policy.init(self.shape.dim)

    def for_user(self, user_id: Array) -> Self:
        return dataclasses.replace(self, policy=self.policy.for_user(user_id))

    def offer(self, state: PolicyState, user: Array, features: Array) -> tuple[PolicyState, Array]:
        """The state and the contexts from which the policy is to choose."""
        return state, contexts_of(user, features)

    def picker(self, key: Key, state: PolicyState) -> Picker:
        """A function from an event's user, features, available arms and user's id to the pick."""
        if not self.picks_by_mu:
            return lambda user, features, available, user_id: self.policy.for_user(user_id).pick(
                key, *self.offer(state, user, features), available
            )
        scale = self.policy.v if isinstance(self.policy, SAMPLING) else 0.0
        drawn = self.draw_mu(key, state, scale)
        intercept, mu = drawn[: -self.shape.dim], drawn[-self.shape.dim :]

        def pick(user: Array, features: Array, available: Array, user_id: Array) -> Array:
            # Folded with the user, mu scores the arms' own features, and no context is built.
            folded = jnp.append(intercept, user @ mu.reshape(len(user), -1))
            certain = regression.independent(folded, jnp.full_like(folded, jnp.inf))
            return self.policy.pick(key, certain, features, available)

        return pick

    def draw_mu(self, key: Key, state: PolicyState, v: float) -> Array:
        return regression.solve(state, thompson.draw_shift(key, len(state.y), v))

    def update(
        self, state: PolicyState, user: Array, features: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        return self.policy.update(state, contexts_of(user, features), decision, reward)

    def whole(self, state: PolicyState) -> PolicyState:
        """The state as the policy would keep it."""
        return state


class Blocks(NamedTuple):
    """Each array begins with an axis of blocks."""

    regressions: State
    inverses: Array  # of each L, so that one product serves all the blocks and a whole window


class SeparateArms(Learner):
    """If no arm has more than one feature, B has a block for each, and zeros between them.

    Each block is a regression on the user alone: the disjoint model of Li, Chu, Langford and
    Schapire (2010). An event updates one of them.
    """

    @property
    def work(self) -> int:
        slots, of_user, of_arm, *_ = self.shape
        return of_arm * (of_user**2 + slots) + of_user**3 // (2 * slots)  # the last is the inverse

    def start(self) -> Blocks:
        def block() -> Blocks:
            return Blocks(self.policy.init(self.shape.of_user), jnp.eye(self.shape.of_user))

        return jax.vmap(block, axis_size=self.shape.of_arm)()

    def offer(self, state: Blocks, user: Array, features: Array) -> tuple[State, Array]:
        # For this user each block's score is one normal variable, independent of the others.
        rows = state.inverses.reshape(-1, len(user))
        p = lax.optimization_barrier(rows @ user)  # or XLA transposes the product, slowly
        kept = regression.factor_of(state.regressions)
        means, white = factor.whiten(kept, p.reshape(kept.D.shape))
        return regression.independent(means, 1 / (white**2).sum(1)), features

    def draw_mu(self, key: Key, state: Blocks, v: float) -> Array:
        shift = thompson.draw_shift(key, self.shape.dim, v).reshape(self.shape.of_user, -1).T
        theta = factor.shifted(regression.factor_of(state.regressions), shift)
        # XLA vectorises a matrix times a vector, but not a batch of them.
        return lax.map(lambda block: block[0] @ block[1], (theta, state.inverses)).T.ravel()

    def update(
        self, state: Blocks, user: Array, features: Array, decision: Decision, reward: Array
    ) -> Blocks:
        played = features[decision.arm]
        at = abs(played).argmax()
        before = jax.tree.map(lambda x: x[at], state.regressions)
        after = regression.regress(before, user * played[at], reward)
        inverse = solve_unit(regression.factor_of(after).U, jnp.eye(len(user)), transposed=False)
        block = jax.tree.map(lax.optimization_barrier, Blocks(after, inverse))  # to write in place
        return jax.tree.map(lambda x, new: x.at[at].set(new), state, block)

    def whole(self, state: Blocks) -> State:
        def interleaved(blocks: Array) -> Array:
            if blocks.ndim == 1:
                return blocks.sum(dtype=blocks.dtype)  # the count of rounds
            if blocks.ndim == 2:
                return blocks.T.ravel()
            is_own = jnp.eye(len(blocks), dtype=bool)[:, None]
            spread = jnp.where(is_own, blocks.swapaxes(0, 1)[..., None], 0)
            return spread.reshape(self.shape.dim, -1)

        return jax.tree.map(interleaved, state.regressions)


def learner_for(policy: Policy, shape: ContextShape) -> Learner:
    has_blocks = shape.one_feature_each and shape.of_arm > 1 and shape.dim >= FEWEST_TO_SEPARATE
    return (SeparateArms if is_separable(policy) and has_blocks else Learner)(policy, shape)
