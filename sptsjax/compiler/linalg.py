"""Scalar rules for products, factorisations and solves."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from sptsjax.compiler.graph import Cells, Node, Unsupported, each


def dot_general(
    left: Cells,
    right: Cells,
    dimension_numbers: lax.DotDimensionNumbers,
    dtype: np.dtype,
    **_: object,
) -> Cells:
    if np.dtype(dtype).kind == "b":
        raise Unsupported("a product of booleans")
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def arrange(cells: Cells, batch: Sequence[int], summed: Sequence[int]) -> Cells:
        free = [axis for axis in range(cells.ndim) if axis not in (*batch, *summed)]
        cells = each(lambda node: node.astype(dtype), cells).transpose(*batch, *free, *summed)
        return cells.reshape(*cells.shape[: cells.ndim - len(summed)], -1)

    left, right = arrange(left, left_batch, left_summed), arrange(right, right_batch, right_summed)
    batch = len(left_batch)
    left_free, right_free = left.ndim - batch - 1, right.ndim - batch - 1
    left = np.expand_dims(left, tuple(range(left.ndim - 1, left.ndim - 1 + right_free)))
    right = np.expand_dims(right, tuple(range(batch, batch + left_free)))
    left.flat[0].graph.admit(np.broadcast(left, right).size)
    return np.add.reduce(left * right, axis=-1, keepdims=True)[..., 0]


def cholesky(matrix: Cells, **_: object) -> Cells:
    _require_matrix(matrix)
    lower = np.full(matrix.shape, matrix[0, 0].like(0), object)
    for j in range(len(matrix)):
        column = [_less(matrix[i, j], lower[i, :j], lower[j, :j]) for i in range(j, len(matrix))]
        scale = column[0].apply("rsqrt")
        lower[j:, j] = [entry * scale for entry in column]
        scale.graph.reciprocals[lower[j, j]] = scale
    # A pivot that is not positive spoils every later one. JAX then makes the whole triangle NaN.
    failed, nan = scale.apply("is_finite").apply("not"), scale.like(np.nan)
    for j, i in itertools.combinations_with_replacement(range(len(matrix)), 2):
        sound, lower[i, j] = lower[i, j], failed.where(nan, lower[i, j])
        if i == j:  # so that solves need no division
            scale.graph.reciprocals[lower[j, j]] = failed.where(nan, scale.graph.reciprocal(sound))
    return lower


def triangular_solve(
    a: Cells,
    b: Cells,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: object,
) -> Cells:
    _require_matrix(a)
    if transpose_a == left_side:  # x a = b is a^T x^T = b^T
        a, lower = a.T, not lower
    columns = (b if left_side else b.T).reshape(len(a), -1)
    order = slice(None, None, 1 if lower else -1)  # reversed, an upper triangle is a lower one
    a, x = a[order, order], columns[order].copy()
    for i, j in np.ndindex(x.shape):
        x[i, j] = _less(x[i, j], a[i, :i], x[:i, j])
        if not unit_diagonal:
            x[i, j] *= a[i, i].graph.reciprocal(a[i, i])
    return (x[order] if left_side else x[order].T).reshape(b.shape)


def lu(matrix: Cells, **_: object) -> list[Cells]:
    """Gaussian elimination with partial pivoting, which `jnp.linalg.solve` and `inv` use."""
    _require_matrix(matrix)
    size, graph = len(matrix), matrix[0, 0].graph
    numbers = graph.constants(np.arange(size), np.int32)
    rows, pivots = np.column_stack([matrix, numbers]), numbers.copy()  # numbers move with the rows
    for k in range(size):
        largest = rows[k, k].apply("abs")
        for i in range(k + 1, size):
            is_larger = rows[i, k].apply("abs").apply("gt", largest)
            largest = is_larger.where(rows[i, k].apply("abs"), largest)
            pivots[k] = is_larger.where(numbers[i], pivots[k])
        displaced = rows[k].copy()
        for i in range(k + 1, size):
            swap = pivots[k].apply("eq", i).where
            rows[k], rows[i] = each(swap, rows[i], rows[k]), each(swap, displaced, rows[i])
        below = slice(k + 1, size)
        rows[below, k] *= graph.reciprocal(rows[k, k])
        rows[below, below] -= np.outer(rows[below, k], rows[k, below])
    return [rows[:, :size], pivots, rows[:, size]]


def _less(start: Any, left: Cells, right: Cells) -> Node:
    """start - left.right, as a chain of multiply-subtracts."""
    return functools.reduce(operator.sub, left * right, start)


def _require_matrix(cells: Cells) -> None:
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1]:
        raise Unsupported("linear algebra on a batch of matrices, or on one that is not square")
    cells[0, 0].graph.admit(len(cells) ** 3)


RULES: dict[str, Any] = {
    "dot_general": dot_general,
    "cholesky": cholesky,
    "triangular_solve": triangular_solve,
    "lu": lu,
}
