"""Noise: how a mean reward becomes an observed one."""

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.types import Key
from sptsjax.environments.sampling import open_uniform


class GaussianNoise(Component):
    """Normal noise about the mean reward, which is nu + b_a.mu.

        r = mean + N(0, sd^2)

    Args:
        sd: the standard deviation of the noise.

    Example:
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> rewards = np.asarray(jax.vmap(lambda key: sx.GaussianNoise(sd=0.5)(key, 2.0))(keys))
        >>> print(f"{rewards.mean():.1f} {rewards.std():.1f}")
        2.0 0.5
    """

    sd: float = 0.1

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Key, mean: Array) -> Array:
        return mean + self.sd * jax.random.normal(key, dtype=jnp.float32)


class UniformNoise(Component):
    """Bounded noise about the mean reward, which is nu + b_a.mu.

        r = mean + U(-half_width, half_width)

    Args:
        half_width: the farthest that a reward can be from its mean.

    Example:
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> rewards = np.asarray(jax.vmap(lambda key: sx.UniformNoise(0.5)(key, 2.0))(keys))
        >>> print(f"{rewards.min():.1f} {rewards.max():.1f}")
        1.5 2.5
    """

    half_width: float = 0.1

    def validate(self) -> None:
        checks.number("half_width", self.half_width, 0)

    def __call__(self, key: Key, mean: Array) -> Array:
        return mean + self.half_width * (2 * open_uniform(key) - 1)


class StudentTNoise(Component):
    """Noise with heavy tails about the mean reward, which is nu + b_a.mu.

        r = mean + scale T,    where T has Student's t distribution

    It is not sub-Gaussian, so the paper's bounds do not cover it.

    Args:
        df: the degrees of freedom, at least 1. Fewer give heavier tails.
        scale: the factor on T. For df > 2, the standard deviation is scale sqrt(df / (df - 2)).

    Example:
        >>> noise, keys = sx.StudentTNoise(df=1, scale=1), jax.random.split(jax.random.key(0), 4000)
        >>> rewards = np.asarray(jax.vmap(lambda key: noise(key, 0.0))(keys))
        >>> print(f"{np.mean(abs(rewards) > 3):.1f}")  # normal noise would give 0.003
        0.2
    """

    df: float = 3.0
    scale: float = 0.1

    def validate(self) -> None:
        checks.number("df", self.df, 1)
        checks.number("scale", self.scale, 0)

    def __call__(self, key: Key, mean: Array) -> Array:
        # Bailey's (1994) analogue of Box-Muller. jax.random.t has a rejection loop, which is slow.
        tail, turn = open_uniform(key, (2,))
        radius = jnp.sqrt(self.df * jnp.expm1(jnp.log(tail) * (-2 / self.df)))
        return mean + self.scale * radius * jnp.cos(jnp.pi * turn)


class BernoulliRewards(Component):
    """Rewards of 0 or 1, such as clicks.

        r = 1 with probability mean = nu + b_a.mu, and otherwise 0

    Every mean must be in [0, 1], as it is with `Ball` contexts, `SphereMu(0.4)` and
    `Constant(0.5)`. A mean outside gives a reward of NaN, and the run is reported as failed.
    Clipping it would change the model, and the regret with it.

    Example:
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> rewards = np.asarray(jax.vmap(lambda key: sx.BernoulliRewards()(key, 0.3))(keys))
        >>> print(np.unique(rewards), f"{rewards.mean():.1f}")
        [0. 1.] 0.3
    """

    def __call__(self, key: Key, mean: Array) -> Array:
        is_probability = jnp.abs(mean - 0.5) <= 0.5 + 1e-6  # allowing for rounding
        return jnp.where(is_probability, (open_uniform(key) < mean).astype(float), jnp.nan)
