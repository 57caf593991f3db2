"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

import jax
from jax import Array

from sptsjax.core import checks
from sptsjax.policies import thompson
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, whiten_gaps


class LinearTS(LinearPolicy):
    """Play argmax b_i.mu_tilde, for mu_tilde ~ N(mu_hat, v^2 B^-1).

    `probs` is exact for two arms, and for more an independent estimate from `draws` draws. The
    update does not use it, so a sweep never computes it.
    """

    v: float = 0.1
    draws: int = thompson.DEFAULT_DRAWS

    def validate(self) -> None:
        checks.number("v", self.v, 0)
        checks.number("draws", self.draws, 4, thompson.MAX_DRAWS)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        pi_key, arm_key = jax.random.split(key)
        rows = self.features(contexts)
        gaps, white = whiten_gaps(state, rows)
        pi = thompson.arm_probabilities(pi_key, gaps, white, self.v, available, self.draws)
        if len(contexts) == 2:
            return draw(arm_key, pi)
        return Decision(thompson.sample_arm(key, state, rows, self.v, available), pi)

    def pick(self, key: Array, state: State, contexts: Array, available: Array) -> Array:
        return thompson.sample_arm(key, state, self.features(contexts), self.v, available)
