"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

import jax
from jax import Array

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies import thompson
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, whiten_gaps


class LinearTS(LinearPolicy):
    """Linear Thompson sampling (Agrawal and Goyal, 2013).

    It draws mu_tilde from N(mu_hat, v^2 B^-1), and plays the arm with the highest b_i.mu_tilde. It
    learns as every `LinearPolicy` does, ignoring the confounder.

    Args:
        v: the scale of the draw, in units of reward. A larger value explores more.
        draws: how many draws estimate the decision's `probs` when there are more than two arms.
            For two arms `probs` is exact. The estimate is independent of the arm, and learning
            does not use it, so a sweep computes it only if an observer reads it.
        ridge: the regression starts from B = ridge I and y = 0.
        intercept: whether to put a constant 1 before each context.

    Example:
        >>> policy = sx.LinearTS(v=1.0)
        >>> state = policy.init(2)._replace(y=np.array([1.0, 0.0]))  # arm 0 leads by 1
        >>> print(policy.act(jax.random.key(0), state, np.eye(2)).probs.round(2))
        [0.76 0.24]
    """

    v: float = 0.1
    draws: int = thompson.DEFAULT_DRAWS

    def validate(self) -> None:
        checks.number("v", self.v, 0)
        checks.number("draws", self.draws, 4, thompson.MAX_DRAWS)

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        pi_key, arm_key = jax.random.split(key)
        rows = self.features(contexts)
        gaps, white = whiten_gaps(state, rows)
        pi = thompson.arm_probabilities(pi_key, gaps, white, self.v, available, self.draws)
        if len(contexts) == 2:
            return draw(arm_key, pi)
        return Decision(thompson.sample_arm(key, state, rows, self.v, available), pi)

    def pick(self, key: Key, state: State, contexts: Array, available: Array) -> Array:
        return thompson.sample_arm(key, state, self.features(contexts), self.v, available)
