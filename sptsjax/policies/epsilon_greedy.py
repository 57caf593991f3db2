"""Epsilon-greedy play on a ridge regression."""

from jax import Array

from sptsjax.core import checks
from sptsjax.policies.choice import Decision, best_under, draw, uniform_over
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, solve


class EpsilonGreedy(LinearPolicy):
    """With probability epsilon play an arm uniformly, and otherwise argmax b_i.mu_hat."""

    epsilon: float = 0.05

    def validate(self) -> None:
        checks.number("epsilon", self.epsilon, 0, 1)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        best = best_under(solve(state), self.features(contexts), available)
        probs = (1 - self.epsilon) * best + self.epsilon * uniform_over(available)
        return draw(key, probs * (best.sum() > 0))  # with a NaN score there is no best, and no arm
