"""Semiparametric Thompson sampling (Kim and Paik, 2019)."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies import thompson
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.regression import State, Terms, whiten_gaps


class SemiparametricTS(CentredPolicy):
    """Semiparametric Thompson sampling (Kim and Paik, 2019).

    It learns mu even when an unknown confounder moves every arm's reward. Arm i is played with the
    probability pi_i that it has the highest b_i.mu_tilde, where mu_tilde is drawn from
    N(mu_hat, v^2 B^-1). With b_bar = sum_i pi_i b_i, X = b_a - b_bar for the played arm a, the
    reward r and the baseline c,

        B += X X^T + sum_i pi_i (b_i - b_bar)(b_i - b_bar)^T
        y += 2 X (r - c)

    Args:
        v: the scale of the draw, in units of reward. A larger value explores more, and 0 is
            greedy play.
        draws: how many draws estimate pi when there are more than two arms. For two arms pi is
            exact. The arm is drawn from the estimate, so its error cannot let the confounder into
            mu_hat.
        ridge: the regression starts from B = ridge I and y = 0.
        baseline: which c to subtract: "none", "ridge" or "learned". The paper's theorems cover
            "none", and "learned" does best when rewards drift. See `CentredPolicy`.
        learning_rate: the step size of the learned baseline.
        optimizer: the optax optimiser of the learned baseline.

    Example:
        >>> policy, contexts = sx.SemiparametricTS(v=1.0), np.eye(2)
        >>> decision = sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
        >>> state = policy.update(policy.init(2), contexts, decision, reward=1.0)
        >>> print(policy.act(jax.random.key(0), state, contexts).probs.round(2))
        [0.84 0.16]
    """

    v: float = 0.1
    draws: int = thompson.DEFAULT_DRAWS

    def validate(self) -> None:
        checks.number("v", self.v, 0)
        checks.number("draws", self.draws, 4, thompson.MAX_DRAWS)

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        gaps, white = whiten_gaps(state, self.features(contexts))
        pi_key, arm_key = jax.random.split(key)
        pi = thompson.arm_probabilities(pi_key, gaps, white, self.v, available, self.draws)
        return draw(arm_key, pi)

    def pick(self, key: Key, state: State, contexts: Array, available: Array) -> Array:
        return thompson.sample_arm(key, state, self.features(contexts), self.v, available)

    def terms(self, centred: Array, decision: Decision, excess: Array) -> Terms:
        played = jnp.arange(len(centred)) == decision.arm
        return Terms(centred, decision.probs + played, jnp.where(played, 2 * excess, 0))
