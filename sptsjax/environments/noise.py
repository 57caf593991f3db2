"""Noise: how a mean reward becomes an observed one."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax import checks
from sptsjax.component import Component


class GaussianNoise(Component):
    """r = mean + N(0, sd^2)."""

    sd: float = 0.1

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, mean: Array) -> Array:
        return mean + self.sd * jax.random.normal(key, dtype=jnp.float32)
