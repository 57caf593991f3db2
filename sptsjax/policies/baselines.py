"""Reward baselines: a c, fixed before the arm is drawn, that is subtracted from the reward.

nu - c is still a confounder, so the model holds, and a good c removes most of the variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sptsjax.core.types import PyTree
from sptsjax.policies import regression
from sptsjax.policies.regression import State


class Outcome(NamedTuple):
    """A finished round, as a baseline learns from it."""

    t: Array  # counts from 1
    context: Array  # b_a, of the arm played
    centred: Array  # X = b_a - b_bar
    reward: Array
    mu_hat: Array  # before this round


class Baseline:
    """c = 0: the algorithms as analysed. The other baselines override this one."""

    def start(self, dim: int) -> PyTree:
        return ()

    def trust(self, t: Array) -> Array | float:
        """The weight of round t in B and y."""
        return 1.0

    def step(self, memory: PyTree, outcome: Outcome) -> tuple[Array, PyTree]:
        """This round's c, which depends on neither the arm nor its reward, and the next memory."""
        return jnp.zeros(()), memory


class RidgeBaseline(Baseline):
    """c is the intercept of a ridge regression (penalty 1) of past rewards on (b_a, 1)."""

    def start(self, dim: int) -> State:
        return regression.prior(dim + 1, 1.0, factored=True)

    def step(self, memory: State, outcome: Outcome) -> tuple[Array, State]:
        # The constant comes last, where its coefficient needs no back substitution.
        features = jnp.append(outcome.context, 1)
        c = regression.factor_of(memory).theta[-1]
        return c, regression.regress(memory, features, outcome.reward)
