"""Distributions of mu, from which each run draws its own."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.environments.sampling import in_ball, on_sphere


class SphereMu(Component):
    """mu is uniform on the sphere of this radius."""

    radius: float = 1.0

    def validate(self) -> None:
        checks.number("radius", self.radius, 0)

    def __call__(self, key: Array, dim: int) -> Array:
        return self.radius * on_sphere(key, (dim,))


class BallMu(Component):
    """mu is uniform in the ball of this radius."""

    radius: float = 1.0

    def validate(self) -> None:
        checks.number("radius", self.radius, 0)

    def __call__(self, key: Array, dim: int) -> Array:
        return self.radius * in_ball(key, (dim,))


class GaussianMu(Component):
    """mu is N(0, sd^2 I)."""

    sd: float = 1.0

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, dim: int) -> Array:
        return self.sd * jax.random.normal(key, (dim,), jnp.float32)
