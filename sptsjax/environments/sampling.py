"""Draws that several parts share. All are float32, so float64 runs meet the same ones."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core.operations import before_normalising
from sptsjax.core.types import Key, Shape


def open_uniform(key: Key, shape: Shape = ()) -> Array:
    """Uniform on (0, 1), symmetric about 1/2 and never at either end."""
    return jax.random.uniform(key, shape, jnp.float32) + 2.0**-24


def on_sphere(key: Key, shape: Shape) -> Array:
    """Points uniform on the unit sphere of the last axis."""
    x = before_normalising(jax.random.normal(key, shape, jnp.float32))
    return x * lax.rsqrt((x * x).sum(-1, keepdims=True))


def in_ball(key: Key, shape: Shape) -> Array:
    """Points uniform in the unit ball of the last axis."""
    direction_key, radius_key = jax.random.split(key)
    volume = 1 - jax.random.uniform(radius_key, (*shape[:-1], 1), jnp.float32)
    return on_sphere(direction_key, shape) * jnp.exp(jnp.log(volume) / shape[-1])
