"""Context generators. They draw in float32, so float64 runs meet the same contexts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.environments.sampling import in_ball, on_sphere, open_uniform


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


class Ball(RandomContexts):
    """Each context is uniform in the unit ball."""

    def __call__(self, key: Array, t: Array) -> Array:
        return in_ball(key, (self.arms, self.dim))


class Sphere(RandomContexts):
    """Each context is uniform on the unit sphere."""

    def __call__(self, key: Array, t: Array) -> Array:
        return on_sphere(key, (self.arms, self.dim))


class GaussianContexts(RandomContexts):
    """Each context is N(0, sd^2 I)."""

    sd: float = 1.0

    def validate(self) -> None:
        super().validate()
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Array, t: Array) -> Array:
        return self.sd * jax.random.normal(key, (self.arms, self.dim), jnp.float32)


class Simplex(RandomContexts):
    """Each context is uniform on the simplex: its entries are positive and sum to 1."""

    def __call__(self, key: Array, t: Array) -> Array:
        # Normalised exponentials are Dirichlet(1, ..., 1), with no rejection loop.
        logs = jnp.log(open_uniform(key, (self.arms, self.dim)))
        return logs * (1 / logs.sum(1, keepdims=True))


class FixedArms(Component):
    """The same contexts in every round: `rows`, of shape (arms, dim)."""

    rows: Any

    def validate(self) -> None:
        self._set("rows", checks.array("rows", self.rows, "arms", "dim"))
        checks.number("the number of rows", len(self.rows), 2, checks.MAX_ARMS)
        checks.number("the length of a row", self.rows.shape[1], 1, checks.MAX_DIM)

    def __call__(self, key: Array, t: Array) -> Array:
        return jnp.asarray(self.rows)


class Resampled(Component):
    """Each of `arms` contexts is one of `rows` (count, dim), drawn with replacement."""

    rows: Any
    arms: int

    def validate(self) -> None:
        self._set("rows", checks.array("rows", self.rows, "count", "dim"))
        checks.number("arms", self.arms, 2, checks.MAX_ARMS)
        checks.number("the length of a row", self.rows.shape[1], 1, checks.MAX_DIM)

    def __call__(self, key: Array, t: Array) -> Array:
        chosen = jax.random.randint(key, (self.arms,), 0, len(self.rows), jnp.int32)
        return jnp.asarray(self.rows)[chosen]
