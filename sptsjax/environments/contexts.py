"""Context generators. They draw in float32, so float64 runs meet the same contexts."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax import checks
from sptsjax.component import Component
from sptsjax.errors import InputError


def on_sphere(key: Array, shape: tuple[int, ...]) -> Array:
    """Points uniform on the unit sphere of the last axis."""
    x = jax.random.normal(key, shape, jnp.float32)
    return x * lax.rsqrt((x * x).sum(-1, keepdims=True))


def in_ball(key: Array, shape: tuple[int, ...]) -> Array:
    """Points uniform in the unit ball of the last axis."""
    direction_key, radius_key = jax.random.split(key)
    volume = 1 - jax.random.uniform(radius_key, (*shape[:-1], 1), jnp.float32)
    return on_sphere(direction_key, shape) * jnp.exp(jnp.log(volume) / shape[-1])


class RandomContexts(Component):
    """The base of generators that draw `arms` fresh contexts of length `dim` in each round."""

    arms: int
    dim: int

    def validate(self) -> None:
        checks.number("arms", self.arms, 2, checks.MAX_ARMS)
        checks.number("dim", self.dim, 1, checks.MAX_DIM)


class Blocks(RandomContexts):
    """Arm 0's context is zero. Arm i's is uniform in the unit ball of block i, and zero outside."""

    def validate(self) -> None:
        super().validate()
        if self.dim % (self.arms - 1):
            fitting = [n + 1 for n in range(1, self.dim + 1) if self.dim % n == 0]
            raise InputError(
                f"arms - 1 must divide dim = {self.dim} into blocks, so arms must be one of "
                f"{fitting}, not {self.arms}"
            )

    def __call__(self, key: Array, t: Array) -> Array:
        blocks = in_ball(key, (self.arms - 1, self.dim // (self.arms - 1)))
        own_block = jnp.eye(self.arms, self.arms - 1, -1, dtype=bool)
        return jnp.where(own_block[:, :, None], blocks, 0).reshape(self.arms, self.dim)
