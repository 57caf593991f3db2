"""Plain operations whose fast form depends on the back end, so that no formula has to know it."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.core import lapack

# The platforms for which two of the compiler's forms pick a branch of `lax.platform_dependent`.
SCALARS, COLUMNS = "sptsjax_scalars", "sptsjax_columns"
BLAS_COLUMNS = 8
PANEL = 8  # rows or columns of a triangle that the column form takes at once
WIDEST_SUM_BY_PRODUCT = 128  # up to here, BLAS does d^3 steps sooner than XLA does d^2

Result = TypeVar("Result")


@lapack.guarded
def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, of which only the lower triangle is read."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@lapack.guarded
def solve_unit_lower(L: Array, rows: Array, transposed: bool = False) -> Array:
    """L^-1 b, or L^-T b, for each row b. L is lower triangular, and its diagonal is taken as 1."""

    def solve(spare: int) -> Array:
        columns = jnp.pad(rows, [(0, spare), (0, 0)]).T
        solved = lax.linalg.triangular_solve(
            L, columns, left_side=True, lower=True, transpose_a=transposed, unit_diagonal=True
        )
        return solved.T[: len(rows)]

    if len(rows) == 1 or len(rows) % BLAS_COLUMNS == 0:
        return solve(0)
    # BLAS solves a last, short group of rows by other code, whose rounding would split ties.
    return either(lambda: solve(0), lambda: solve(-len(rows) % BLAS_COLUMNS), lambda: solve(0))


def weighted_sums(rows: Array, weights: Array, moments: Array) -> tuple[Array, Array]:
    """sum_k weights_k x_k x_k^T and sum_k moments_k x_k, over the rows x_k."""
    if len(rows) == 1:
        x = lax.optimization_barrier(rows[0])  # or XLA recomputes it for every entry of the square
        return jnp.outer(weights[0] * x, x), moments[0] * x
    return (rows.T * weights) @ rows, moments @ rows


def row_products(rows: Array, vector: Array) -> Array:
    """rows @ vector, but equal rows give equal results, which BLAS does not promise."""
    return (lax.optimization_barrier(rows) * vector).sum(1)  # XLA is slower if it fuses more


def either(
    in_scalars: Callable[[], Result],
    in_arrays: Callable[[], Result],
    in_columns: Callable[[], Result] | None = None,
) -> Result:
    """Of some ways to the same result, the one that suits the form in which it is computed."""
    ways = {SCALARS: in_scalars} | ({COLUMNS: in_columns} if in_columns else {})
    return lax.platform_dependent(default=in_arrays, **ways)


def lower_product(left: Array, right: Array) -> Array:
    """The product of two matrices that are zero on and above their diagonals."""

    def leaving_out_zeros() -> Array:
        i, k, j = jnp.indices((len(left),) * 3, sparse=True)
        return jnp.where((i > k) & (k > j), left[:, :, None] * right, 0).sum(1)

    def in_panels() -> Array:
        rows = []
        for start in range(0, len(left), PANEL):
            stop = min(start + PANEL, len(left))
            product = left[start:stop, :stop] @ right[:stop, :stop]
            rows.append(jnp.pad(product, [(0, 0), (0, len(left) - stop)]))
        return jnp.vstack(rows)

    return either(leaving_out_zeros, lambda: left @ right, in_panels)


def sums_to_the_right(matrix: Array) -> Array:
    """For each entry, the sum of those after it in its row."""

    def running() -> Array:
        return jnp.pad(lax.cumsum(matrix[:, 1:], 1, reverse=True), [(0, 0), (0, 1)])

    if (columns := matrix.shape[1]) == 1:  # an empty slice has no scalar form
        return jnp.zeros_like(matrix)
    if columns > WIDEST_SUM_BY_PRODUCT:
        return running()
    return either(running, lambda: matrix @ np.tri(columns, k=-1, dtype=matrix.dtype), running)


def sum_over(count: int, total_of: Callable[[Array], Array], zero: Array, work: int) -> Array:
    """A sum over 0 to count - 1. `total_of` adds up a group of them, at `work` operations each.

    Arrays want large groups. Written out in scalars, a group must be short enough to compile.
    """

    def in_groups(most: int) -> Array:
        size = max(size for size in range(1, min(count, max(1, most)) + 1) if count % size == 0)

        def add(total: Array, index: Array) -> tuple[Array, None]:
            return total + total_of(size * index + jnp.arange(size, dtype=jnp.uint32)), None

        return lax.scan(add, zero, jnp.arange(count // size, dtype=jnp.uint32))[0]

    sizes = min(8, 1000 // work), 250_000 // work, max(8, 20_000 // work)
    return either(*(functools.partial(in_groups, most) for most in sizes))
