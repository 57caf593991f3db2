"""Triangular matrices: factors, solves and products, each in the way that suits the form.

U is upper triangular with ones on its diagonal. Every sum runs down its columns, so that a whole
row of it is one vector.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.core import lapack
from sptsjax.core.column_linalg import PANEL
from sptsjax.core.operations import either

BLAS_COLUMNS = 8


def above(dim: int) -> Array:
    return jnp.tri(dim, k=-1, dtype=bool).T


def unit_upper(matrix: Array) -> Array:
    """What lies above the diagonal, with ones on it. Scalars then know the rest, and skip it."""
    return jnp.where(above(len(matrix)), matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def mirrored(matrix: Array) -> Array:
    """A matrix that is symmetric but for rounding. Scalars then compute only half of it."""
    return either(lambda: jnp.where(above(len(matrix)), matrix.T, matrix), lambda: matrix)


@lapack.guarded
def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, of which only the lower triangle is read."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@lapack.guarded
def solve_unit(U: Array, rows: Array, transposed: bool = True) -> Array:
    """U^-T b, or else U^-1 b, for each row b. U's diagonal is taken as 1."""
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, unit_diagonal=True)

    def as_it_is() -> Array:
        return solve(U, rows.T, transpose_a=transposed).T

    def by_blas() -> Array:
        # It solves a last, short group of rows by other code, whose rounding would split ties.
        spare = -len(rows) % BLAS_COLUMNS if len(rows) > 1 else 0
        columns = jnp.pad(rows, [(0, spare), (0, 0)]).T
        return solve(U.T, columns, lower=True, transpose_a=not transposed).T[: len(rows)]

    return either(as_it_is, by_blas, as_it_is)


def times_upper(G: Array, U: Array) -> Array:
    """G U, where G is zero on and below its diagonal."""

    def leaving_out_zeros() -> Array:
        i, k, j = jnp.indices((len(U),) * 3, sparse=True)
        return jnp.where((i < k) & (k <= j), G[:, :, None] * unit_upper(U), 0).sum(1)

    def in_panels() -> Array:
        panels = (G[at : at + PANEL, at:] @ U[at:, at:] for at in range(0, len(U), PANEL))
        return jnp.vstack([jnp.pad(x, [(0, 0), (len(U) - x.shape[1], 0)]) for x in panels])

    return either(leaving_out_zeros, lambda: G @ U, in_panels)


def low_rank_times_upper(left: Array, right: Array, U: Array) -> Array:
    """G U in d^2 steps for each row of `left`, where G is left^T right above its diagonal."""
    dim = len(U)

    def by_entry() -> Array:
        terms = jnp.where(above(dim).T, 0, right[:, :, None] * unit_upper(U))
        later = jnp.pad(lax.cumsum(terms, 1, reverse=True), [(0, 0), (0, 1), (0, 0)])[:, 1:]
        return jnp.where(above(dim), (left[:, :, None] * later).sum(0), 0)

    def by_panel() -> Array:
        size = min(range(PANEL // 2, 2 * PANEL), key=lambda size: (-dim % size, abs(size - PANEL)))
        lefts, rights, rows = (
            jnp.pad(x, [(0, -dim % size), (0, 0)]).reshape(-1, size, x.shape[1])
            for x in (left.T, right.T, U)
        )
        own = lax.optimization_barrier(_panel_products(rights.mT, rows))
        later = jnp.tensordot(np.tri(len(own), k=-1, dtype=U.dtype).T, own, 1)
        within = lax.optimization_barrier(jnp.triu(_panel_products(lefts, rights.mT), 1))
        product = _panel_products(lefts, later) + _panel_products(within, rows)
        return product.reshape(-1, dim)[:dim]

    return either(
        by_entry, by_panel if dim > 2 * PANEL else lambda: jnp.triu(left.T @ right, 1) @ U
    )


def _panel_products(left: Array, right: Array) -> Array:
    """left @ right over a short axis. Written out, it fuses with what reads it."""
    terms = (left[:, :, k, None] * right[:, None, k] for k in range(left.shape[2]))
    return sum(terms, jnp.zeros((), left.dtype))
