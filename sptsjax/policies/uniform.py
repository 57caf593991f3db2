"""Uniform play: the regret of learning nothing."""

from jax import Array

from sptsjax.core.types import Key, PolicyState
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision, draw, uniform_over


class Uniform(Policy):
    """Play each available arm with equal probability. This shows the regret of learning nothing.

    Its state is the empty tuple, and it has no estimate of mu.

    Args:
        ridge: every policy has this field, but here it has no effect.

    Example:
        >>> policy = sx.Uniform()
        >>> print(policy.act(jax.random.key(0), policy.init(2), np.eye(2)).probs)
        [0.5 0.5]
    """

    def start(self, dim: int) -> PolicyState:
        return ()

    def choose(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Decision:
        return draw(key, uniform_over(available))

    def learn(
        self, state: PolicyState, contexts: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        return state
