"""Plain operations whose fast form depends on the back end, so that no formula has to know it."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import meshes
from sptsjax.core.numerics import erf_inv

# The platforms for which two of the compiler's forms pick a branch of `lax.platform_dependent`.
SCALARS, COLUMNS = "sptsjax_scalars", "sptsjax_columns"

Result = TypeVar("Result")


def weighted_sums(rows: Array, weights: Array, moments: Array) -> tuple[Array, Array]:
    """sum_k weights_k x_k x_k^T and sum_k moments_k x_k, over the rows x_k."""
    if len(rows) == 1:
        x = lax.optimization_barrier(rows[0])  # or XLA recomputes it for every entry of the square
        return jnp.outer(weights[0] * x, x), moments[0] * x
    rows = lax.optimization_barrier(rows)  # or XLA recomputes them as it transposes them
    return (rows.T * weights) @ rows, moments @ rows


def row_products(rows: Array, vector: Array) -> Array:
    """rows @ vector, but equal rows give equal results, which BLAS does not promise."""
    return (lax.optimization_barrier(rows) * vector).sum(1)  # XLA is slower if it fuses more


def inverse_erf(x: Array) -> Array:
    """For float32. The compiler's own forms each have a rule for JAX's."""
    by_rule = functools.partial(lax.erf_inv, x)
    return either(by_rule, lambda: erf_inv(lax.optimization_barrier(x)), by_rule)


def before_normalising(draws: Array) -> Array:
    """For a GPU, XLA would take minutes to fuse the generator into a division by each row's sum."""
    ways = {SCALARS: lambda x: x, "cuda": lax.optimization_barrier}
    return lax.platform_dependent(draws, default=lambda x: x, **ways)


def either(
    in_scalars: Callable[[], Result],
    in_arrays: Callable[[], Result],
    in_columns: Callable[[], Result] | None = None,
    in_cpu_arrays: Callable[[], Result] | None = None,
) -> Result:
    """Of some ways to the same result, the one that suits the form in which it is computed."""
    ways = {SCALARS: in_scalars, COLUMNS: in_columns, "cpu": in_cpu_arrays}
    # The column form knows this choice by its branch for scalars, so that one always stays.
    others = {at: x for at, x in ways.items() if x and (at == SCALARS or x is not in_arrays)}
    return lax.platform_dependent(default=in_arrays, **others)


def sum_over(count: int, total_of: Callable[[Array], Array], zero: Array, work: int) -> Array:
    """A sum over 0 to count - 1. `total_of` adds up a group of them, at `work` operations each.

    Arrays want large groups. Written out in scalars, a group must be short enough to compile.
    """

    def in_groups(most: int) -> Array:
        size = max(size for size in range(1, min(count, max(1, most)) + 1) if count % size == 0)

        def add(total: Array, index: Array) -> tuple[Array, None]:
            return total + total_of(size * index + jnp.arange(size, dtype=jnp.uint32)), None

        return meshes.scan(add, zero, jnp.arange(count // size, dtype=jnp.uint32))[0]

    sizes = min(8, 1000 // work), 250_000 // work, max(8, 20_000 // work)
    return either(*(functools.partial(in_groups, most) for most in sizes))
