"""Sums that stay accurate over any number of rounds, and quick over any number of draws."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

# The platform for which the engine's scalar rewrite picks a branch of `lax.platform_dependent`.
SCALARS = "sptsjax_scalars"


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and the part of the true sum that rounding has kept out of it.

    A plain float32 sum stops growing after about 10^7 terms and is biased long before.
    """
    term = term + lost
    new_total = total + term
    return new_total, term - (new_total - total)


def lower_product(left: Array, right: Array) -> Array:
    """The product of two matrices that are zero on and above their diagonals."""

    def leaving_out_zeros() -> Array:
        i, k, j = jnp.indices((len(left),) * 3, sparse=True)
        return jnp.where((i > k) & (k > j), left[:, :, None] * right, 0).sum(1)

    return lax.platform_dependent(default=lambda: left @ right, **{SCALARS: leaving_out_zeros})


def sum_over(count: int, total_of: Callable[[Array], Array], zero: Array, work: int) -> Array:
    """A sum over 0 to count - 1. `total_of` adds up a group of them, at `work` operations each.

    Arrays want large groups. Written out in scalars, a group must be short enough to compile.
    """

    def in_groups(most: int) -> Array:
        size = max(size for size in range(1, min(count, max(1, most)) + 1) if count % size == 0)

        def add(total: Array, index: Array) -> tuple[Array, None]:
            return total + total_of(size * index + jnp.arange(size, dtype=jnp.uint32)), None

        return lax.scan(add, zero, jnp.arange(count // size, dtype=jnp.uint32))[0]

    in_scalars = {SCALARS: functools.partial(in_groups, min(8, 1000 // work))}
    return lax.platform_dependent(
        default=functools.partial(in_groups, 250_000 // work), **in_scalars
    )
