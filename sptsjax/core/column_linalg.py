"""Products, factorisations and solves for arrays whose last axis is the lanes."""

import functools
import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core.column_sums import entries, padded, stored

PANEL = 8  # rows or columns of a triangle that are taken at once
LONGEST_PRODUCT = 160
LARGEST_MATRIX = 160


def dot_general(
    left: Array, right: Array, dimension_numbers: lax.DotDimensionNumbers, **_: object
) -> Array:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    lengths = [left.shape[axis] for axis in left_summed]
    if math.prod(lengths) > LONGEST_PRODUCT:
        return NotImplemented
    left, right = stored(left), stored(right)
    left_free, right_free = (
        [axis for axis in range(x.ndim - 1) if axis not in (*batch, *summed)]
        for x, batch, summed in [
            (left, left_batch, left_summed),
            (right, right_batch, right_summed),
        ]
    )
    shape = [left.shape[axis] for axis in (*left_batch, *left_free)]
    shape += [*(right.shape[axis] for axis in right_free), max(left.shape[-1], right.shape[-1])]

    def factors(
        x: Array, batch: Sequence[int], free: list[int], summed: Sequence[int], first: int
    ) -> Iterator[Array]:
        x = x.transpose(*batch, *free, *summed, x.ndim - 1)
        places = *range(len(batch)), *range(first, first + len(free)), len(shape) - 1
        x = x.reshape(*x.shape[: len(places) - 1], -1, x.shape[-1])
        return (lax.broadcast_in_dim(one, shape, places) for one in entries(x, x.ndim - 2))

    lefts = factors(left, left_batch, left_free, left_summed, len(left_batch))
    rights = factors(right, right_batch, right_free, right_summed, len(left_batch) + len(left_free))
    return stored(functools.reduce(lax.add, map(lax.mul, lefts, rights)))


def _products(left: Array, right: Array, summed: int = 1) -> Array:
    """Each row of `left` times `right` along its axis `summed`."""
    shape = len(left), right.shape[1 - summed], max(left.shape[-1], right.shape[-1])
    lefts = (lax.broadcast_in_dim(x, shape, (0, 2)) for x in entries(left, 1))
    rights = (lax.broadcast_in_dim(x, shape, (1, 2)) for x in entries(right, summed))
    return functools.reduce(lax.add, map(lax.mul, lefts, rights))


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
    whole = [padded(x, 0, size - len(x), 0) for x in panels]
    # A pivot that is not positive spoils every later one. JAX then makes the whole triangle NaN.
    lower = jnp.where(jnp.isfinite(scale), stored(jnp.concatenate(whole, 1)), jnp.nan)
    return stored(jnp.where(jnp.tri(size, dtype=bool)[..., None], lower, 0))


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
    a, b = stored(a), stored(jnp.broadcast_to(b, (*b.shape[:-1], max(a.shape[-1], b.shape[-1]))))
    is_transposed = transpose_a == left_side  # x a = b is a^T x^T = b^T
    is_forward = lower != is_transposed
    rows = b[None] if b.ndim == 2 else b.swapaxes(0, 1) if left_side else b

    def part(equations: slice, unknowns: slice) -> Array:
        """With the unknowns first if `is_transposed`. XLA would copy a to transpose it."""
        return a[unknowns, equations] if is_transposed else a[equations, unknowns]

    way, panels = 1 if is_forward else -1, dict[int, Array]()
    for start in range(0, size, PANEL)[::way]:
        here = slice(start, start + PANEL)
        rest = rows[:, here]
        for at, panel in panels.items():
            rest -= _products(panel, part(here, slice(at, at + PANEL)), 0 if is_transposed else 1)
        rest, solved = stored(rest), dict[int, Array]()
        for j in range(start, start + rest.shape[1])[::way]:
            known = (x * (a[k, j] if is_transposed else a[j, k]) for k, x in solved.items())
            x = functools.reduce(jnp.subtract, known, rest[:, j - start])
            x = x if unit_diagonal else x / a[j, j]
            solved[j] = stored(x) if len(rows) > 1 else x  # one row is quicker to solve again
        panels[start] = stored(jnp.stack(list(solved.values())[::way], 1))
    x = stored(jnp.concatenate(list(panels.values())[::way], 1))
    return x[0] if b.ndim == 2 else x.swapaxes(0, 1) if left_side else x
