"""Linear policies on arms that share no feature. B then has a block for each, and zeros between."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core.types import Key
from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision
from sptsjax.policies.epsilon_greedy import EpsilonGreedy
from sptsjax.policies.linear_ts import LinearTS
from sptsjax.policies.linucb import LinUCB
from sptsjax.policies.regression import State

FEWEST_BY_ARM = 70  # features; with fewer, one regression in columns is as quick


def by_arm_if_quicker(policy: Policy, dim: int) -> Policy:
    return ByArm(policy) if is_separable(policy) and dim >= FEWEST_BY_ARM else policy


def is_separable(policy: Policy) -> bool:
    """These judge an arm by its mean and its width alone. A subclass might not."""
    is_known = type(policy) in (LinearTS, LinUCB, EpsilonGreedy)
    return is_known and not getattr(policy, "intercept", False)


class ByArm(Policy):
    """A separable policy, where arm i's context is zero outside the i-th block of features.

    The state is the policy's own, but only its blocks are read, and only the played arm's written.
    """

    policy: Policy
    delegates = True

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        def score(arm: Array) -> tuple[Array, Array]:
            (mean,), (white,) = regression.whiten(*_block(state, contexts, arm))
            return mean, white @ white

        means, variances = jax.vmap(score)(jnp.arange(len(contexts), dtype=jnp.int32))
        each = regression.independent(means, 1 / jnp.where(available, variances, 1))
        return self.policy.act(key, each, jnp.eye(len(contexts)), available)

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        arm = jnp.maximum(decision.arm, 0).astype(jnp.int32)
        played = Decision(jnp.minimum(decision.arm, 0), jnp.ones(1))
        learned = self.policy.update(*_block(state, contexts, arm), played, reward)

        def with_block(whole: Array, part: Array) -> Array:
            corner = [arm * length for length in part.shape]
            return lax.dynamic_update_slice(whole, lax.optimization_barrier(part), corner)

        return jax.tree.map(with_block, state, learned)


def _block(state: State, contexts: Array, arm: Array) -> tuple[State, Array]:
    """An arm's regression, and its features as the only row of an array."""
    size = contexts.shape[1] // len(contexts)
    own = jax.tree.map(
        lambda x: lax.dynamic_slice(x, [arm * size] * x.ndim, [size] * x.ndim), state
    )
    return own, lax.dynamic_slice(contexts, (arm, arm * size), (1, size))
