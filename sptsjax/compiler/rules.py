"""Scalar rules for arithmetic, reductions and reshaping, and the table of all rules.

A rule takes a primitive's operands as cells. Its keywords are the primitive's parameters, with
the `graph` and the result's `dtype` and `out_shape`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from sptsjax.compiler import indexing, linalg, sorting, threefry
from sptsjax.compiler.graph import SPECIAL_FUNCTIONS, Cells, Graph, Node, Unsupported, each
from sptsjax.core.operations import SCALARS
from sptsjax.core.types import Shape

ELEMENTWISE = """
    add sub mul div rem neg abs sign max min floor ceil sqrt rsqrt exp expm1 log log1p sin cos tanh
    logistic erf erfc erf_inv atan2 is_finite nextafter eq ne lt le gt ge and or xor not
    shift_left shift_right_logical shift_right_arithmetic
""".split()  # noqa: SIM905
REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}


def _elementwise(op: str) -> Callable[..., Cells]:
    def rule(*operands: Cells, graph: Graph, dtype: np.dtype, **_: object) -> Cells:
        return graph.elementwise(functools.partial(graph.apply, op, dtype=dtype), *operands)

    return rule


def _along(cells: Cells, axes: Sequence[int], function: Callable[[Cells], Node]) -> Cells:
    """Reduce `axes` with a function of all their entries."""
    kept = [axis for axis in range(cells.ndim) if axis not in axes]
    shape = [cells.shape[axis] for axis in kept]
    rows = cells.transpose(*kept, *axes).reshape(np.prod(shape, dtype=int), -1)
    return np.fromiter(map(function, rows), object).reshape(shape)


def _reduce(op: str) -> Callable[..., Cells]:
    def combine(nodes: Cells) -> Node:
        return functools.reduce(lambda a, b: a.apply(op, b), nodes)

    return lambda cells, axes, **_: _along(cells, axes, combine)


def _accumulate(op: str) -> Callable[..., Cells]:
    def rule(cells: Cells, axis: int, reverse: bool, **_: object) -> Cells:
        rows = np.moveaxis(cells, axis, 0)[:: -1 if reverse else 1]
        running = itertools.accumulate(
            (rows[i, ...] for i in range(len(rows))),
            lambda total, row: each(lambda a, b: a.apply(op, b), total, row),
        )
        return np.moveaxis(np.stack(list(running))[:: -1 if reverse else 1], 0, axis)

    return rule


def _arg_extreme(better: str) -> Callable[..., Cells]:
    def rule(
        cells: Cells, axes: Sequence[int], graph: Graph, dtype: np.dtype, **_: object
    ) -> Cells:
        def find(nodes: Cells) -> Node:
            best, index = nodes[0], graph.constant(0, dtype)
            for position, node in enumerate(nodes[1:], 1):
                first_nan = node.apply("ne", node).apply("and", best.apply("eq", best))
                wins = node.apply(better, best).apply("or", first_nan)
                best, index = wins.where(node, best), wins.where(index.like(position), index)
            return index

        return _along(cells, axes, find)

    return rule


def _select_n(which: Cells, *cases: Cells, **_: object) -> Cells:
    def pick(selector: Node, chosen: indexing.Entry, *others: indexing.Entry) -> indexing.Entry:
        for position, case in enumerate(others, 1):
            here = selector if selector.dtype == bool else selector.apply("eq", position)
            chosen = indexing.select(here, case, chosen)
        return chosen

    return each(pick, which, *cases)


def _integer_power(node: Node, exponent: int) -> Node:
    if exponent < 0:
        return node.graph.reciprocal(_integer_power(node, -exponent))
    if exponent == 0:
        return node.like(1)
    root = _integer_power(node, exponent // 2)
    return root * root * node if exponent % 2 else root * root


def _power(base: Node, exponent: Node) -> Node:
    exponent = exponent.astype(base.dtype)
    # XLA vectorises exp, but not pow. Decays such as Adam's need not be exact, as 2 ** k must.
    if base.is_constant and 0.5 < base.detail < 1:
        return (exponent * base.apply("log")).apply("exp")
    return base.apply("pow", exponent)


def _round(node: Node, method: lax.RoundingMethod) -> Node:
    return node.graph.apply("round_to_even" if method else "round", node)


def _bitcast(cells: Cells, graph: Graph, dtype: np.dtype, out_shape: Shape, **_: object) -> Cells:
    if cells.shape != out_shape:
        raise Unsupported("a bitcast between widths")
    return graph.elementwise(functools.partial(graph.apply, "bitcast", dtype=dtype), cells)


def _broadcast(
    cells: Cells, shape: Shape, broadcast_dimensions: Sequence[int], graph: Graph, **_: object
) -> Cells:
    graph.admit(np.prod(shape, dtype=int))
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    in_order = cells.transpose(np.argsort(broadcast_dimensions).tolist())
    return np.broadcast_to(np.expand_dims(in_order, new_axes), shape)


def _slice(
    cells: Cells,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
    **_: object,
) -> Cells:
    index: Any = (*map(slice, start_indices, limit_indices, strides or [1] * cells.ndim), ...)
    return cells[index]


def _pad(
    cells: Cells,
    filler: Cells,
    padding_config: Sequence[tuple[int, int, int]],
    out_shape: Shape,
    **_: object,
) -> Cells:
    result = np.full(out_shape, filler.item(), object)
    for index in np.ndindex(cells.shape):
        target = tuple(low + i * (gap + 1) for i, (low, _, gap) in zip(index, padding_config))
        if all(0 <= at < size for at, size in zip(target, out_shape)):
            result[target] = cells[index]
    return result


def _iota(shape: Shape, dimension: int, graph: Graph, dtype: np.dtype, **_: object) -> Cells:
    graph.admit(np.prod(shape, dtype=int))
    return graph.constants(np.indices(shape)[dimension], dtype)


def _platform_index(
    platforms: Sequence[Sequence[str] | None], graph: Graph, dtype: np.dtype, **_: object
) -> Cells:
    ours = (index for index, names in enumerate(platforms) if SCALARS in (names or ()))
    return graph.constants(next(ours, len(platforms) - 1), dtype)  # the default comes last


def _identity(cells: Cells, **_: object) -> Cells:
    return cells


RULES: dict[str, Callable[..., Any]] = {
    **{op: _elementwise(op) for op in ELEMENTWISE + SPECIAL_FUNCTIONS},
    **{f"reduce_{name}": _reduce(op) for name, op in REDUCTIONS.items()},
    **{f"cum{name}": _accumulate(REDUCTIONS[name]) for name in ("sum", "prod", "max", "min")},
    **dict.fromkeys(["copy", "copy_p", "stop_gradient", "random_clone"], _identity),
    **indexing.RULES,
    **linalg.RULES,
    **sorting.RULES,
    **threefry.RULES,
    "optimization_barrier": lambda *operands, **_: list(operands),
    "add_any": _elementwise("add"),
    "argmax": _arg_extreme("gt"),
    "argmin": _arg_extreme("lt"),
    "select_n": _select_n,
    "clamp": lambda low, x, high, **_: each(
        lambda a, node, b: node.apply("max", a).apply("min", b), low, x, high
    ),
    "round": lambda x, rounding_method, **_: each(lambda n: _round(n, rounding_method), x),
    "square": lambda x, **_: each(lambda node: node * node, x),
    "one_minus_square": lambda x, **_: each(lambda n: (n + 1) * (n.like(1) - n), x),
    "integer_pow": lambda x, y, **_: each(lambda node: _integer_power(node, y), x),
    "pow": lambda x, y, **_: each(_power, x, y),
    "convert_element_type": lambda x, dtype, **_: each(lambda node: node.astype(dtype), x),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, dimensions, out_shape, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(out_shape),
    "squeeze": lambda x, out_shape, **_: x.reshape(out_shape),
    "transpose": lambda x, permutation, **_: x.transpose(permutation),
    "rev": lambda x, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda x, reps, **_: np.tile(x, reps),
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis, **_: np.stack(xs, axis),
    "unstack": lambda x, axis, **_: [np.moveaxis(x, axis, 0)[i, ...] for i in range(x.shape[axis])],
    "split": lambda x, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "platform_index": _platform_index,
}
