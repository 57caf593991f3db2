"""Distributions of mu, from which each run, or each user in a run, draws its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.types import Key
from sptsjax.environments.sampling import in_ball, on_sphere


class SphereMu(Component):
    """Give each run its own mu, of shape (dim,), with a random direction and |mu| = radius.

    Args:
        radius: the radius of the sphere on which mu is uniform.

    Example:
        >>> mu = sx.SphereMu(radius=2)(jax.random.key(0), dim=2)
        >>> print(f"{np.linalg.norm(mu):.3f}")
        2.000
    """

    radius: float = 1.0

    def validate(self) -> None:
        checks.number("radius", self.radius, 0)

    def __call__(self, key: Key, dim: int) -> Array:
        return self.radius * on_sphere(key, (dim,))


class BallMu(Component):
    """Give each run its own mu, of shape (dim,), uniform among those with |mu| <= radius.

    Args:
        radius: the radius of the ball.

    Example:
        >>> mu = sx.BallMu(radius=2)(jax.random.key(0), dim=2)
        >>> print(mu.shape, np.linalg.norm(mu) < 2)
        (2,) True
    """

    radius: float = 1.0

    def validate(self) -> None:
        checks.number("radius", self.radius, 0)

    def __call__(self, key: Key, dim: int) -> Array:
        return self.radius * in_ball(key, (dim,))


class GaussianMu(Component):
    """Give each run its own mu, of shape (dim,), drawn from N(mean, sd^2 I).

    With users, `mean` is what they have in common, and `sd` is how much they differ.

    Args:
        sd: the standard deviation of each entry.
        mean: (dim,), or one number for every entry.

    Example:
        >>> mu = sx.GaussianMu(sd=0.5)(jax.random.key(0), dim=4000)
        >>> print(f"{np.asarray(mu).std():.1f}")
        0.5
    """

    sd: float = 1.0
    mean: Any = 0.0

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)
        is_vector = isinstance(self.mean, list | tuple) or np.ndim(self.mean)
        mean = self.mean
        self._set(
            "mean", checks.array("mean", mean, "dim") if is_vector else checks.real("mean", mean)
        )

    def __call__(self, key: Key, dim: int) -> Array:
        if np.ndim(self.mean):
            checks.shape(f"mean must have shape ({dim},) to match the contexts", self.mean, dim)
        return self.mean + self.sd * jax.random.normal(key, (dim,), jnp.float32)
