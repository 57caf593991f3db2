"""LinUCB (Li, Chu, Langford and Schapire, 2010), with one regression shared by all arms."""

import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.policies.choice import Decision, draw, greedy
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, whiten


class LinUCB(LinearPolicy):
    """Play argmax b_i.mu_hat + alpha |b_i|, where |b| = sqrt(b^T B^-1 b)."""

    alpha: float = 0.1

    def validate(self) -> None:
        checks.number("alpha", self.alpha, 0)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        means, white = whiten(state, self.features(contexts))
        widths = jnp.sqrt((white * white).sum(1))
        return draw(key, greedy(means + self.alpha * widths, available))
