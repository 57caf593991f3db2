"""The base of the policies that regress the reward on the played context, ignoring nu."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision
from sptsjax.policies.regression import State


class LinearPolicy(Policy):
    """B += b_a b_a^T and y += b_a r. With `intercept`, b has a constant first feature."""

    _: KW_ONLY
    intercept: bool = False

    def start(self, dim: int) -> State:
        return regression.prior(dim + self.intercept, self.ridge, factored=True)

    def features(self, contexts: Array) -> Array:
        """The rows that the policy regresses on. Override this with `start` for a feature map."""
        return jnp.pad(contexts, [(0, 0), (int(self.intercept), 0)], constant_values=1)

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        return regression.regress(state, self.features(contexts)[decision.arm], reward)

    def estimate(self, state: State) -> Array:
        return regression.solve(state)[int(self.intercept) :]
