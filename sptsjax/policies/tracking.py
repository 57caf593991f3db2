"""What the hedged policy tracks beside its regressions: the level of rewards, and their noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sptsjax.core.numerics import ratio

FIRST_RATE, SLOWEST_RATE, RATE_STEP = 0.65, 0.01, 0.25
RECENT_RATE = 0.05
NOISIER = 1.3  # times the typical squared error; beyond this, a round counts for less
LEAST_WEIGHT = 1e-3


class Noise(NamedTuple):
    """Means of the forecast's squared error."""

    recent: Array
    typical: Array  # over all rounds, as they were weighted; early ones fade as 1 / weights^2
    worst: Array  # the highest that `typical` has been
    weights: Array  # their sum


class Level(NamedTuple):
    mean: Array
    rate: Array  # the share of each change that the mean follows
    error: Array  # of the latest forecast


def no_noise() -> Noise:
    return Noise(*jnp.zeros(4))


def no_level(size: int) -> Level:
    return Level(jnp.zeros(size), jnp.asarray(FIRST_RATE, float), jnp.zeros(()))


def weight(noise: Noise) -> Array:
    """Of the next round. Wild rounds, after the first, count for little beside calm ones."""
    usual = NOISIER * noise.typical
    return jnp.where(noise.recent > usual, jnp.maximum(ratio(usual, noise.recent), LEAST_WEIGHT), 1)


def add_error(noise: Noise, error: Array, weight: Array, t: Array) -> Noise:
    weights = noise.weights + weight
    recent = noise.recent + jnp.maximum(2 / t.astype(float), RECENT_RATE) * (
        error**2 - noise.recent
    )
    typical = noise.typical + 2 * weight / (weights + 1) * (weight * error**2 - noise.typical)
    return Noise(recent, typical, jnp.maximum(noise.worst, typical), weights)


def follow(level: Level, now: Array, change: Array, error: Array, noise: Noise) -> Level:
    """Errors of one sign in a row mean that the level lags, and so it speeds up."""
    lag = jnp.clip(ratio(error * level.error, noise.recent), -3, 3)
    rate = jnp.clip(level.rate * (1 + RATE_STEP * lag), SLOWEST_RATE, 1)
    return Level(now - (1 - rate) * change, rate, error)
