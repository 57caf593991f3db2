"""Epsilon-greedy play on a ridge regression."""

from jax import Array

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies.choice import Decision, best_under, draw, uniform_over
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, solve


class EpsilonGreedy(LinearPolicy):
    """Play the arm with the highest b_i.mu_hat, but now and then play one at random.

        probs = (1 - epsilon) greedy + epsilon uniform

    It learns as every `LinearPolicy` does, ignoring the confounder.

    Args:
        epsilon: the probability of drawing uniformly among the available arms, from 0 to 1.
        ridge: the regression starts from B = ridge I and y = 0.
        intercept: whether to put a constant 1 before each context.

    Example:
        >>> policy = sx.EpsilonGreedy(epsilon=0.5)
        >>> state = policy.init(2)._replace(y=np.array([1.0, 0.0]))  # arm 0 leads by 1
        >>> print(policy.act(jax.random.key(0), state, np.eye(2)).probs)
        [0.75 0.25]
    """

    epsilon: float = 0.05

    def validate(self) -> None:
        checks.number("epsilon", self.epsilon, 0, 1)

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        best = best_under(solve(state), self.features(contexts), available)
        probs = (1 - self.epsilon) * best + self.epsilon * uniform_over(available)
        return draw(key, probs * (best.sum() > 0))  # with a NaN score there is no best, and no arm
