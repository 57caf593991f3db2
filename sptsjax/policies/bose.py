"""Bandit orthogonalized semiparametric estimation (Krishnamurthy, Wu and Syrgkanis, 2018)."""

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw, greedy, uniform_over
from sptsjax.policies.regression import State, Terms, whiten_gaps

STEPS_PER_ARM = 8  # of Frank-Wolfe, for each arm that the optimum can need


class BOSE(CentredPolicy):
    """Bandit orthogonalized semiparametric estimation (Krishnamurthy, Wu and Syrgkanis, 2018).

    It drops every arm that another clearly beats, and plays at random among the survivors. With
    |x| = sqrt(x^T B^-1 x), arm i is dropped if some available arm j has

        (b_j - b_i).mu_hat > gamma |b_j - b_i|

    The arm a is drawn from a distribution pi on the survivors. With b_bar = sum_i pi_i b_i,
    X = b_a - b_bar, the reward r and the baseline c,

        B += X X^T
        y += X (r - c)

    Args:
        gamma: how clear a lead must be to drop an arm. A larger value explores more.
        design: how to choose pi. "uniform" gives the survivors equal shares, as its authors'
            program does. "max-variance" maximises tr(B^-1 Cov_pi b), so that no survivor's
            |b_i - b_bar|^2 exceeds that trace. The two agree when two arms survive.
        ridge: the regression starts from B = ridge I and y = 0.
        baseline: which c to subtract: "none", "ridge" or "learned". See `CentredPolicy`.
        learning_rate: the step size of the learned baseline.
        optimizer: the optax optimiser of the learned baseline.

    Example:
        >>> state = sx.BOSE().init(2)._replace(y=np.array([1.0, 0.0]))  # arm 0 leads by 1
        >>> for gamma in (0.1, 1.0):
        ...     print(sx.BOSE(gamma).act(jax.random.key(0), state, np.eye(2)).probs)
        [1. 0.]
        [0.5 0.5]
    """

    gamma: float = 0.1
    design: str = "uniform"

    def validate(self) -> None:
        checks.number("gamma", self.gamma, 0)
        checks.choice("design", self.design, ["uniform", "max-variance"])

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        gaps, white = whiten_gaps(state, self.features(contexts))
        means, white = jnp.pad(gaps, (1, 0)), jnp.pad(white, [(1, 0), (0, 0)])
        distances = ((white.T[:, None] - white.T[..., None]) ** 2).sum(0)
        beaten = means - means[:, None] > self.gamma * jnp.sqrt(distances)
        survivors = available & ~(beaten & available).any(1) & jnp.isfinite(means).all()
        arms, dim = white.shape
        if self.design == "uniform" or arms <= 2:
            return draw(key, uniform_over(survivors))
        return draw(key, max_variance(distances, survivors, STEPS_PER_ARM * min(arms, dim + 1)))

    def terms(self, centred: Array, decision: Decision, excess: Array) -> Terms:
        return Terms(centred[decision.arm][None], jnp.ones(1), excess[None])


def max_variance(distances: Array, allowed: Array, steps: int) -> Array:
    """The pi on the allowed points that maximises their variance, pi^T D pi / 2.

    D holds squared distances. This is pairwise Frank-Wolfe with exact line search, from the two
    points farthest apart. Points that tie move together, so equal arms get equal shares.
    """

    def improve(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        pi, gradient = carry
        giving = greedy(-gradient, pi > 1e-6)  # less is what rounding left of an emptied point
        direction = greedy(gradient, allowed) - giving
        turn = distances @ direction
        slope, curvature = direction @ gradient, -direction @ turn
        room = jnp.where(giving > 0, pi, jnp.inf).min() * (giving > 0).sum()
        step = jnp.where(curvature > 0, jnp.clip(slope / curvature, 0, room), 0)
        return (jnp.maximum(pi + step * direction, 0), gradient + step * turn), None

    first = greedy(jnp.where(allowed, distances, 0).max(1), allowed)
    (pi, _), _ = lax.scan(improve, (first, distances @ first), length=steps)
    return pi
