"""Action-centered Thompson sampling (Greenewald, Tewari, Murphy and Klasnja, 2017)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies import thompson
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.regression import State, Terms, whiten


class ActionCenteredTS(CentredPolicy):
    """Action-centered Thompson sampling (Greenewald, Tewari, Murphy and Klasnja, 2017).

    It suits a trial in which arm 0 is "do nothing" and there are limits on how often to treat. The
    candidate is the best arm other than 0 under a draw mu_tilde from N(mu_hat, v^2 B^-1). Let s be
    its context minus arm 0's, and Phi the normal distribution function. The candidate is played
    with probability p, and arm 0 otherwise. With the reward r and the baseline c,

        p = clip(Phi(s.mu_hat / (v sqrt(s^T B^-1 s))), p_min, p_max)
        B += p (1 - p) s s^T
        y += (played - p) s (r - c)

    where `played` is 1 if the candidate was played, and 0 if not. The decision's `probs` is
    conditional on the candidate: it has p there, 1 - p on arm 0, and zero elsewhere. When arm 0 is
    not available, the candidate is played for certain and nothing is learned.

    Args:
        v: the scale of the draw, in units of reward. A larger value explores more.
        p_min: the least probability of playing the candidate.
        p_max: the greatest probability of playing the candidate.
        ridge: the regression starts from B = ridge I and y = 0.
        baseline: which c to subtract: "none", "ridge" or "learned". See `CentredPolicy`.
        learning_rate: the step size of the learned baseline.
        optimizer: the optax optimiser of the learned baseline.

    Example:
        >>> policy = sx.ActionCenteredTS(p_max=0.75)
        >>> state = policy.init(2)._replace(y=np.array([0.0, 1.0]))  # treating is clearly better
        >>> print(policy.act(jax.random.key(0), state, np.eye(2)).probs)
        [0.25 0.75]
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

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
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
