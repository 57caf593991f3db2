"""Confounders: nu(t), the part of the reward that is the same for every arm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component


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


class Sinusoidal(Component):
    """nu = amplitude sin(2 pi t / period)."""

    amplitude: float = 1.0
    period: float = 1000.0

    def validate(self) -> None:
        checks.number("period", self.period, 0, strict=True)

    def __call__(self, key: Array, situation: Situation) -> Array:
        # float32 holds neither a large t nor a large angle, so whole periods go first.
        early = situation.t % 4096
        late = situation.t - early
        rounds = jnp.fmod(late.astype(float), self.period) + early
        return self.amplitude * jnp.sin(rounds * (2 * jnp.pi / self.period))


class RandomWalk(Component):
    """nu starts from 0 and takes a step of N(0, sd^2) in each round."""

    sd: float = 0.1

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, situation: Situation) -> Array:
        return situation.last_nu + self.sd * jax.random.normal(key, dtype=jnp.float32)


class Jumps(Component):
    """nu starts at 0 and holds its level. With probability `rate` a round, it draws a new one
    from N(0, sd^2).
    """

    rate: float = 0.005
    sd: float = 2.0

    def validate(self) -> None:
        checks.number("rate", self.rate, 0, 1)
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, situation: Situation) -> Array:
        when_key, level_key = jax.random.split(key)
        jumps = jax.random.uniform(when_key, dtype=jnp.float32) < self.rate
        level = self.sd * jax.random.normal(level_key, dtype=jnp.float32)
        return jnp.where(jumps, level, situation.last_nu)


class WhiteNoise(Component):
    """nu is N(0, sd^2), afresh in each round: a confounder that nothing can predict."""

    sd: float = 1.0

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, situation: Situation) -> Array:
        return self.sd * jax.random.normal(key, dtype=jnp.float32)


class Reactive(Component):
    """Fatigue: nu = -scale h, where h is a running mean of "an arm other than 0 was played",

    h(t) = h(t-1) + rate (played(t-1) - h(t-1)),   h(1) = 0
    """

    scale: float = 2.0
    rate: float = 0.1

    def validate(self) -> None:
        checks.number("rate", self.rate, 0, 1)

    def __call__(self, key: Array, situation: Situation) -> Array:
        target = jnp.where(situation.last_arm > 0, -self.scale, 0)
        return situation.last_nu + self.rate * (target - situation.last_nu)
