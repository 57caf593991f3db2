"""Reward baselines: a c, fixed before the arm is drawn, that is subtracted from the reward.

nu - c is still a confounder, so the model holds, and a good c removes most of the variance.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sptsjax.policies import regression


class Outcome(NamedTuple):
    """A finished round, as a baseline learns from it."""

    t: Array  # counts from 1
    context: Array  # of the arm played
    reward: Array
    expected: Array  # b_bar.mu_hat, known before the draw
    advantage: Array  # (b_a - b_bar).mu_hat


class Baseline:
    """c = 0: the algorithms as analysed. The other baselines override this one."""

    def start(self, dim: int) -> Any:
        return ()

    def trust(self, t: Array) -> Array | float:
        """The weight of round t in B and y."""
        return 1.0

    def predict(self, memory: Any, expected: Array) -> Array:
        return jnp.zeros_like(expected)

    def learn(self, memory: Any, outcome: Outcome) -> Any:
        return memory


class RidgeBaseline(Baseline):
    """c is the intercept of a ridge regression (penalty 1) of past rewards on (b_a, 1)."""

    def start(self, dim: int) -> regression.State:
        return regression.prior(dim + 1, 1.0)

    def predict(self, memory: regression.State, expected: Array) -> Array:
        # The constant comes last because back substitution yields the last coefficient first.
        return regression.solve(memory)[-1]

    def learn(self, memory: regression.State, outcome: Outcome) -> regression.State:
        return regression.regress(memory, jnp.append(outcome.context, 1), outcome.reward)
