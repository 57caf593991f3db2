"""Bandit orthogonalized semiparametric estimation (Krishnamurthy, Wu and Syrgkanis, 2018)."""

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import checks
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw, greedy, uniform_over
from sptsjax.policies.regression import State, Terms, whiten_gaps

STEPS_PER_ARM = 8  # of Frank-Wolfe, for each arm that the optimum can need


class BOSE(CentredPolicy):
    """Drop arm i if some j has (b_j - b_i).mu_hat > gamma |b_j - b_i|, where
    |x| = sqrt(x^T B^-1 x), and draw from a distribution pi on the rest. With X = b_a - b_bar,

        B += X X^T
        y += X (r - c)

    `design` is "uniform", as in the authors' program, or "max-variance": the pi that maximises
    tr(B^-1 Cov_pi b), under which no survivor's |b_i - b_bar|^2 exceeds that trace.
    """

    gamma: float = 0.1
    design: str = "uniform"

    def validate(self) -> None:
        checks.number("gamma", self.gamma, 0)
        checks.choice("design", self.design, ["uniform", "max-variance"])

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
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
