"""Context generators. They draw in float32, so float64 runs meet the same contexts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.operations import before_normalising
from sptsjax.core.types import Key
from sptsjax.environments.sampling import in_ball, on_sphere, open_uniform


class RandomContexts(Component):
    """The base of generators that draw `arms` fresh contexts of length `dim` in each round."""

    arms: int
    dim: int

    def validate(self) -> None:
        checks.number("arms", self.arms, 2, checks.MAX_ARMS)
        checks.number("dim", self.dim, 1, checks.MAX_DIM)


class Blocks(RandomContexts):
    """Contexts in which each arm has features of its own, as in Kim and Paik's experiment.

    The features are cut into arms - 1 blocks of equal size. Arm 0's context is zero. Arm i's is
    uniform in the unit ball of block i, and zero outside that block. Each round draws a new
    (arms, dim) array.

    Args:
        arms: how many arms, at least 2.
        dim: the length of a context. It must be a multiple of arms - 1.
        control: if false, arm 0 has a block too, and `dim` must be a multiple of arms.

    Example:
        >>> contexts = sx.Blocks(arms=3, dim=4)(jax.random.key(0), t=1)
        >>> print(np.where(contexts, 1, 0))
        [[0 0 0 0]
         [1 1 0 0]
         [0 0 1 1]]
    """

    control: bool = True

    def validate(self) -> None:
        super().validate()
        if self.dim % (self.arms - self.control):
            fitting = [n + self.control for n in range(1, self.dim + 1) if self.dim % n == 0]
            raise InputError(
                f"arms{' - 1' * self.control} must divide dim = {self.dim} into blocks, so arms "
                f"must be one of {[n for n in fitting if n > 1]}, not {self.arms}"
            )

    def __call__(self, key: Key, t: Array) -> Array:
        count = self.arms - self.control
        blocks = in_ball(key, (count, self.dim // count))
        own_block = jnp.eye(self.arms, count, count - self.arms, dtype=bool)
        return jnp.where(own_block[:, :, None], blocks, 0).reshape(self.arms, self.dim)


class Ball(RandomContexts):
    """Contexts that are uniform in the unit ball, so |b_i| <= 1.

    Each round draws a new (arms, dim) array, whose rows are independent.

    Args:
        arms: how many arms, at least 2.
        dim: the length of a context.

    Example:
        >>> contexts = sx.Ball(arms=2, dim=2)(jax.random.key(0), t=1)
        >>> print(np.linalg.norm(contexts, axis=1) < 1)
        [ True  True]
    """

    def __call__(self, key: Key, t: Array) -> Array:
        return in_ball(key, (self.arms, self.dim))


class Sphere(RandomContexts):
    """Contexts that are uniform on the unit sphere, so |b_i| = 1.

    Each round draws a new (arms, dim) array, whose rows are independent.

    Args:
        arms: how many arms, at least 2.
        dim: the length of a context.

    Example:
        >>> contexts = sx.Sphere(arms=2, dim=2)(jax.random.key(0), t=1)
        >>> print(np.linalg.norm(contexts, axis=1).round(3))
        [1. 1.]
    """

    def __call__(self, key: Key, t: Array) -> Array:
        return on_sphere(key, (self.arms, self.dim))


class GaussianContexts(RandomContexts):
    """Contexts that are drawn from N(0, sd^2 I). Their length has no bound.

    Each round draws a new (arms, dim) array, whose entries are independent.

    Args:
        arms: how many arms, at least 2.
        dim: the length of a context.
        sd: the standard deviation of each feature.

    Example:
        >>> contexts = sx.GaussianContexts(arms=2, dim=2000, sd=0.5)(jax.random.key(0), t=1)
        >>> print(contexts.shape, f"{np.asarray(contexts).std():.1f}")
        (2, 2000) 0.5
    """

    sd: float = 1.0

    def validate(self) -> None:
        super().validate()
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Key, t: Array) -> Array:
        return self.sd * jax.random.normal(key, (self.arms, self.dim), jnp.float32)


class Simplex(RandomContexts):
    """Contexts that are uniform among the vectors whose entries are positive and sum to 1.

    Each round draws a new (arms, dim) array, whose rows are independent. Adding a constant to every
    entry of mu then looks like a change in the confounder. A centred policy neither learns that
    constant nor needs it, so its estimation error stays above 0.

    Args:
        arms: how many arms, at least 2.
        dim: the length of a context.

    Example:
        >>> contexts = sx.Simplex(arms=2, dim=2)(jax.random.key(0), t=1)
        >>> print(np.asarray(contexts).sum(axis=1).round(3))
        [1. 1.]
    """

    def __call__(self, key: Key, t: Array) -> Array:
        # Normalised exponentials are Dirichlet(1, ..., 1), with no rejection loop.
        logs = jnp.log(before_normalising(open_uniform(key, (self.arms, self.dim))))
        return logs * (1 / logs.sum(1, keepdims=True))


class FixedArms(Component):
    """The same contexts in every round. With an identity matrix, this is a multi-armed bandit.

    Args:
        rows: (arms, dim), the context of each arm. There must be at least 2 arms.

    Example:
        >>> sx.FixedArms([[1, 0], [0.5, 0.5]])(jax.random.key(0), t=1).tolist()
        [[1.0, 0.0], [0.5, 0.5]]
    """

    rows: Any

    def validate(self) -> None:
        self._set("rows", checks.array("rows", self.rows, "arms", "dim"))
        checks.number("the number of rows", len(self.rows), 2, checks.MAX_ARMS)
        checks.number("the length of a row", self.rows.shape[1], 1, checks.MAX_DIM)

    def __call__(self, key: Key, t: Array) -> Array:
        return jnp.asarray(self.rows)


class Resampled(Component):
    """Contexts that are drawn from your own data.

    In each round, each arm gets one of the rows at random, which gives an (arms, dim) array. The
    draws are made with replacement, so two arms may tie.

    Args:
        rows: (count, dim), the contexts to draw from.
        arms: how many arms, at least 2.

    Example:
        >>> rows = [[1, 0], [0, 1], [1, 1]]
        >>> contexts = sx.Resampled(rows, arms=5)(jax.random.key(0), t=1)
        >>> contexts.shape, all(row in rows for row in contexts.tolist())
        ((5, 2), True)
    """

    rows: Any
    arms: int

    def validate(self) -> None:
        self._set("rows", checks.array("rows", self.rows, "count", "dim"))
        checks.number("arms", self.arms, 2, checks.MAX_ARMS)
        checks.number("the length of a row", self.rows.shape[1], 1, checks.MAX_DIM)

    def __call__(self, key: Key, t: Array) -> Array:
        chosen = jax.random.randint(key, (self.arms,), 0, len(self.rows), jnp.int32)
        return jnp.asarray(self.rows)[chosen]
