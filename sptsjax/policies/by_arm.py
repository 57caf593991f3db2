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
        arms, size = len(contexts), contexts.shape[1] // len(contexts)
        own = (contexts[arm, None, arm * size : (arm + 1) * size] for arm in range(arms))
        scores = [regression.whiten(_block(state, i * size, size), x) for i, x in enumerate(own)]
        means, white = map(jnp.concatenate, zip(*scores))
        precisions = 1 / jnp.where(available, (white**2).sum(1), 1)
        each = regression.independent(means, precisions)
        return self.policy.act(key, each, jnp.eye(arms), available)

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        size = contexts.shape[1] // len(contexts)
        arm, learns = jnp.maximum(decision.arm, 0).astype(jnp.int32), decision.arm >= 0
        x, before = (
            lax.dynamic_slice(contexts, (arm, arm * size), (1, size)),
            _block(state, arm * size, size),
        )
        played = Decision(jnp.where(learns, 0, -1), jnp.ones(1))
        after = jax.tree.map(
            lax.optimization_barrier, self.policy.update(before, x, played, reward)
        )
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice(whole, part, [arm * size] * part.ndim),
            state,
            after,
        )


def _block(state: State, first: Array | int, size: int) -> State:
    return jax.tree.map(lambda x: lax.dynamic_slice(x, [first] * x.ndim, [size] * x.ndim), state)
