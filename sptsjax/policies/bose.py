"""Bandit orthogonalized semiparametric estimation (Krishnamurthy, Wu and Syrgkanis, 2018)."""

import jax.numpy as jnp
from jax import Array

from sptsjax import checks
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision, draw, uniform_over
from sptsjax.policies.regression import State, whiten


class BOSE(CentredPolicy):
    """Drop arm i if some j has (b_j - b_i).mu_hat > gamma |b_j - b_i|, where
    |x| = sqrt(x^T B^-1 x), and draw uniformly from the rest. With X = b_a - b_bar,

        B += X X^T
        y += X (r - c)
    """

    gamma: float = 0.1

    def validate(self) -> None:
        checks.number("gamma", self.gamma, 0)

    def choose(self, key: Array, state: State, contexts: Array, available: Array) -> Decision:
        means, white = whiten(state, contexts)
        distances = ((white - white[:, None]) ** 2).sum(-1)
        beaten = means - means[:, None] > self.gamma * jnp.sqrt(distances)
        survivors = available & ~(beaten & available).any(1) & jnp.isfinite(means)
        return draw(key, uniform_over(survivors))

    def increments(self, centred: Array, decision: Decision, excess: Array) -> tuple[Array, Array]:
        X = centred[decision.arm]
        return jnp.outer(X, X), X * excess
