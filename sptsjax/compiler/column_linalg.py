"""Products, factorisations and solves for arrays whose last axis is the lanes."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.compiler.column_sums import stored
from sptsjax.core.operations import PANEL

LONGEST_PRODUCT = 160
LARGEST_MATRIX = 160


def dot_general(
    left: Array, right: Array, dimension_numbers: lax.DotDimensionNumbers, **_: object
) -> Array:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def arrange(x: Array, batch: Sequence[int], summed: Sequence[int]) -> tuple[Array, list[int]]:
        free = [axis for axis in range(x.ndim - 1) if axis not in (*batch, *summed)]
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        arranged = x.transpose(*batch, *free, *summed, x.ndim - 1).reshape(*sizes, -1)
        return stored(arranged), [x.shape[axis] for axis in free]

    batch = [left.shape[axis] for axis in left_batch]
    left, rows = arrange(left, left_batch, left_summed)
    right, columns = arrange(right, right_batch, right_summed)
    if left.shape[-2] > LONGEST_PRODUCT:
        return NotImplemented
    return stored(_products(left, right)).reshape(*batch, *rows, *columns, -1)


def _products(left: Array, right: Array) -> Array:
    """Each row of `left` times each row of `right`, as (..., rows, rows, lanes)."""
    lanes = max(left.shape[-1], right.shape[-1])
    shape = (*left.shape[:-2], right.shape[-3], lanes)
    batch, last = range(len(shape) - 3), len(shape) - 1

    def spread(x: Array, k: int, axis: int) -> Array:
        column = lax.index_in_dim(x, k, x.ndim - 2, keepdims=False)
        return lax.broadcast_in_dim(column, shape, (*batch, axis, last))

    terms = (
        lax.mul(spread(left, k, last - 2), spread(right, k, last - 1))
        for k in range(left.shape[-2])
    )
    return functools.reduce(lax.add, terms)


def cholesky(matrix: Array, **_: object) -> Array:
    size = len(matrix)
    if matrix.ndim != 3 or size > LARGEST_MATRIX:
        return NotImplemented
    matrix, panels = stored(matrix), list[Array]()  # each has the rows from its diagonal down
    for start in range(0, size, PANEL):
        rest = matrix[start:, start : start + PANEL]
        for panel in panels:
            rows = panel[-len(rest) :]
            rest = rest - _products(rows, rows[:PANEL])
        rest, columns = stored(rest), list[Array]()
        for j in range(rest.shape[1]):
            column = functools.reduce(lambda x, y: x - y * y[j], columns, rest[:, j])
            scale = stored(lax.rsqrt(column[j]))
            columns.append(stored(column * scale))
        panels.append(stored(jnp.stack(columns, 1)))
    padded = [stored(jnp.pad(x, [(size - len(x), 0), (0, 0), (0, 0)])) for x in panels]
    # A pivot that is not positive spoils every later one. JAX then makes the whole triangle NaN.
    lower = jnp.where(jnp.isfinite(scale), stored(jnp.concatenate(padded, 1)), jnp.nan)
    return jnp.where(jnp.tri(size, dtype=bool)[..., None], lower, 0)


def triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: object,
) -> Array:
    size = len(a)
    if a.ndim != 3 or size > LARGEST_MATRIX:
        return NotImplemented
    if transpose_a == left_side:  # x a = b is a^T x^T = b^T
        a, lower = a.swapaxes(0, 1), not lower
    rows = b[None] if b.ndim == 2 else b.swapaxes(0, 1) if left_side else b
    if not lower:  # reversed, an upper triangle is a lower one
        a, rows = a[::-1, ::-1], rows[:, ::-1]
    a, rows, panels = stored(a), stored(rows), list[Array]()
    for start in range(0, size, PANEL):
        here = slice(start, start + PANEL)
        rest = rows[:, here]
        for at, panel in zip(range(0, size, PANEL), panels):
            rest = rest - _products(panel, a[here, at : at + PANEL])
        rest, columns = stored(rest), list[Array]()
        for j, coefficients in enumerate(a[here, here]):
            x = functools.reduce(lax.sub, map(jnp.multiply, columns, coefficients), rest[:, j])
            columns.append(stored(x if unit_diagonal else x / coefficients[j]))
        panels.append(stored(jnp.stack(columns, 1)))
    x = stored(jnp.concatenate(panels, 1))[:, :: 1 if lower else -1]
    return x[0] if b.ndim == 2 else x.swapaxes(0, 1) if left_side else x
