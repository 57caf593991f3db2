"""Semiparametric Thompson sampling (Kim and Paik, 2019)."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.policies import thompson
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.regression import State, Terms, whiten_gaps


class SemiparametricTS(CentredPolicy):
    """Play arm i with the probability pi_i that it tops b_i.mu_tilde, for
    mu_tilde ~ N(mu_hat, v^2 B^-1). With b_bar = sum_i pi_i b_i and X = b_a - b_bar,

        B += X X^T + sum_i pi_i (b_i - b_bar)(b_i - b_bar)^T
        y += 2 X (r - c)

    pi is exact for two arms. For more it is estimated from `draws` draws, and the arm is drawn
    from that estimate, so its error cannot let the confounder into mu_hat.
    """

    v: float = 0.1
    draws: int = thompson.DEFAULT_DRAWS

    def validate(self) -> None:
        checks.number("v", self.v, 0)
        checks.number("draws", self.draws, 4, thompson.MAX_DRAWS)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        gaps, white = whiten_gaps(state, self.features(contexts))
        pi_key, arm_key = jax.random.split(key)
        pi = thompson.arm_probabilities(pi_key, gaps, white, self.v, available, self.draws)
        return draw(arm_key, pi)

    def pick(self, key: Array, state: State, contexts: Array, available: Array) -> Array:
        return thompson.sample_arm(key, state, self.features(contexts), self.v, available)

    def terms(self, centred: Array, decision: Decision, excess: Array) -> Terms:
        played = jnp.arange(len(centred)) == decision.arm
        return Terms(centred, decision.probs + played, jnp.where(played, 2 * excess, 0))
