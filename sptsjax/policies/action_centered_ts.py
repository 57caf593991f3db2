"""Action-centered Thompson sampling (Greenewald, Tewari, Murphy and Klasnja, 2017)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.policies import thompson
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.regression import State, Terms, whiten


class ActionCenteredTS(CentredPolicy):
    """Arm 0 is "do nothing". The candidate is the best other arm under
    mu_tilde ~ N(mu_hat, v^2 B^-1), and s is its context minus arm 0's. Play it with probability
    p = clip(Phi(s.mu_hat / (v |s|)), p_min, p_max), and arm 0 otherwise.

        B += p (1 - p) s s^T
        y += (played - p) s (r - c)

    `probs` is conditional on the candidate: p there, 1 - p on arm 0, and zero elsewhere. When arm
    0 is masked the candidate is played for certain, and nothing is learned.
    """

    needs_control_arm: ClassVar[bool] = True

    v: float = 0.1
    p_min: float = 0.0
    p_max: float = 1.0

    def validate(self) -> None:
        checks.number("v", self.v, 0)
        checks.number("p_min", self.p_min, 0, 1)
        checks.number("p_max", self.p_max, 0, 1)
        checks.number("p_max - p_min", self.p_max - self.p_min, 0)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        candidate_key, arm_key = jax.random.split(key)
        rows, arms = self.features(contexts), jnp.arange(len(contexts))
        others = available & (arms > 0)
        candidate = arms[-1]
        if len(arms) > 2:
            candidate = thompson.sample_arm(candidate_key, state, rows, self.v, others)

        (mean,), (white,) = whiten(state, (rows[candidate] - rows[0])[None])
        p = thompson.prob_positive(mean, white, self.v)
        p = jnp.where(available[0], jnp.clip(p, self.p_min, self.p_max), 1)
        p = jnp.where(others.any(), p, 0)
        return draw(arm_key, p * (arms == candidate) + (1 - p) * (available & (arms == 0)))

    def terms(self, centred: Array, decision: Decision, excess: Array) -> Terms:
        played = decision.arm != 0
        candidate = jnp.where(played, decision.arm, decision.probs.at[0].set(-1).argmax())
        s, p = centred[candidate] - centred[0], decision.probs[candidate]
        return Terms(s[None], (p * (1 - p))[None], ((played - p) * excess)[None])
