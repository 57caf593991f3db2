"""Noise: how a mean reward becomes an observed one."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.environments.sampling import open_uniform


class GaussianNoise(Component):
    """r = mean + N(0, sd^2)."""

    sd: float = 0.1

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, mean: Array) -> Array:
        return mean + self.sd * jax.random.normal(key, dtype=jnp.float32)


class UniformNoise(Component):
    """r = mean + U(-half_width, half_width)."""

    half_width: float = 0.1

    def validate(self) -> None:
        checks.number("half_width", self.half_width, 0)

    def __call__(self, key: Array, mean: Array) -> Array:
        return mean + self.half_width * (2 * open_uniform(key) - 1)


class StudentTNoise(Component):
    """r = mean + scale T, where T has Student's t distribution with `df` degrees of freedom."""

    df: float = 3.0
    scale: float = 0.1

    def validate(self) -> None:
        checks.number("df", self.df, 1)
        checks.number("scale", self.scale, 0)

    def __call__(self, key: Array, mean: Array) -> Array:
        # Bailey's (1994) analogue of Box-Muller. jax.random.t has a rejection loop, which is slow.
        tail, turn = open_uniform(key, (2,))
        radius = jnp.sqrt(self.df * jnp.expm1(jnp.log(tail) * (-2 / self.df)))
        return mean + self.scale * radius * jnp.cos(jnp.pi * turn)


class BernoulliRewards(Component):
    """r = 1 with probability `mean`, and 0 otherwise.

    A mean outside [0, 1] fails the run. Clipping it would break the model, and regret with it.
    """

    def __call__(self, key: Array, mean: Array) -> Array:
        is_probability = jnp.abs(mean - 0.5) <= 0.5 + 1e-6  # allowing for rounding
        return jnp.where(is_probability, (open_uniform(key) < mean).astype(float), jnp.nan)
