"""Confounders: nu(t), the part of the reward that is the same for every arm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sptsjax.component import Component


class Situation(NamedTuple):
    """All that a confounder may depend on. This round's choice is not part of it."""

    t: Array  # int32, counts from 1
    contexts: Array  # (arms, dim)
    means: Array  # (arms,): b_i.mu, and -inf for a masked arm
    last_nu: Array  # the last three describe the previous round, and are 0 in the first
    last_arm: Array
    last_reward: Array


class Constant(Component):
    """nu = level."""

    level: float = 0.0

    def __call__(self, key: Array, situation: Situation) -> Array:
        return jnp.asarray(self.level)


class Logarithmic(Component):
    """nu = scale log t."""

    scale: float = 1.0

    def __call__(self, key: Array, situation: Situation) -> Array:
        return self.scale * jnp.log(situation.t.astype(float))


class MinusBest(Component):
    """nu = -scale max_i b_i.mu: the best arm's mean reward is always zero at scale 1."""

    scale: float = 1.0

    def __call__(self, key: Array, situation: Situation) -> Array:
        return -self.scale * situation.means.max()
