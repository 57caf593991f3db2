"""Scalar rules for indexing. Outside a table, an index that varies is a chain of selections."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from jax import lax

from sptsjax.compiler.graph import Cells, Node, Unsupported, cell, each
from sptsjax.compiler.tables import Table, Value
from sptsjax.compiler.threefry import Key
from sptsjax.core.types import Shape

MOST_SELECTIONS = 8192

Entry = TypeVar("Entry", Node, Key)  # what one cell holds


def select(condition: Node, if_true: Entry, if_false: Entry) -> Entry:
    if isinstance(if_true, Key):
        return Key(*map(condition.where, if_true, if_false))
    return condition.where(if_true, if_false)


def dynamic_slice(operand: Value, *starts: Cells, slice_sizes: Shape, **_: object) -> Cells:
    return _read(operand, {axis: start.item() for axis, start in enumerate(starts)}, slice_sizes)


def dynamic_update_slice(operand: Cells, update: Cells, *starts: Cells, **_: object) -> Cells:
    nodes = [start.item() for start in starts]
    return _write(operand, update, nodes, lambda old, new: new, clamp=True)


def gather(
    operand: Value,
    indices: Cells,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: lax.GatherScatterMode,
    fill_value: float,
    **_: object,
) -> Cells:
    # In cells, each lookup selects among them all.
    lookups = sum(not index.is_constant for index in indices[..., :1].flat)
    if not isinstance(operand, Table) and lookups > 1 and lookups * operand.size > MOST_SELECTIONS:
        raise Unsupported(f"lookups among {operand.size:,} numbers that differ between runs")
    numbers, batch_shape = dimension_numbers, indices.shape[:-1]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windows = []
    for position in np.ndindex(batch_shape):
        starts = dict(zip(numbers.start_index_map, indices[position]))
        for axis, source in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
            starts[axis] = indices.flat[0].graph.constant(position[source], np.int32)
        window = _read(operand, starts, slice_sizes)
        for axis, start in starts.items() if mode == lax.GatherScatterMode.FILL_OR_DROP else ():
            last = min(operand.shape[axis] - slice_sizes[axis], np.iinfo(start.dtype).max)
            inside = start.apply("ge", 0).apply("and", start.apply("le", last))
            window = each(select, cell(inside), window, cell(window.flat[0].like(fill_value)))
        windows.append(window.squeeze(dropped))
    result = np.stack(windows).reshape(batch_shape + windows[0].shape)
    return np.moveaxis(result, range(len(batch_shape), result.ndim), numbers.offset_dims)


def _scatter(combine: Callable[[Node, Node], Node]) -> Callable[..., Cells]:
    def rule(
        operand: Cells,
        indices: Cells,
        updates: Cells,
        dimension_numbers: lax.ScatterDimensionNumbers,
        mode: lax.GatherScatterMode,
        **_: object,
    ) -> Cells:
        numbers = dimension_numbers
        if numbers.operand_batching_dims:
            raise Unsupported("a batched scatter")
        window_axes = range(indices.ndim - 1, updates.ndim)
        updates = np.moveaxis(updates, numbers.update_window_dims, window_axes)
        for position in np.ndindex(indices.shape[:-1]):
            starts = [indices.flat[0].like(0)] * operand.ndim
            for axis, start in zip(numbers.scatter_dims_to_operand_dims, indices[position]):
                starts[axis] = start
            window = np.expand_dims(updates[(*position, ...)], tuple(numbers.inserted_window_dims))
            operand = _write(operand, window, starts, combine, mode == lax.GatherScatterMode.CLIP)
        return operand

    return rule


def _places(start: Node, last: int, clamp: bool) -> Iterator[tuple[int, Node]]:
    """Each offset from 0 to `last` that `start` may mean, with the condition that it does."""
    if last > np.iinfo(start.dtype).max:
        raise Unsupported("an index too narrow for its table")
    for offset in range(last + 1):
        condition = start.apply("eq", offset)
        if clamp and offset == 0:
            condition = start.apply("le", 0) if last else start.graph.constant(True, bool)
        elif clamp and offset == last:
            condition = start.apply("ge", last)
        if not condition.equals(False):
            yield offset, condition


def _read(operand: Value, starts: dict[int, Node], sizes: Shape) -> Cells:
    if isinstance(operand, Table):
        return operand.window(starts, sizes)
    for axis in sorted(starts, key=lambda axis: not starts[axis].is_constant):
        operand = _window(operand, axis, starts[axis], sizes[axis])
    index: Any = (*map(slice, sizes), ...)
    return operand[index]


def _window(operand: Cells, axis: int, start: Node, size: int) -> Cells:
    """`size` entries along `axis` from `start`, which is clamped as XLA clamps it."""
    result = None
    for offset, condition in _places(start, operand.shape[axis] - size, clamp=True):
        option = operand.take(range(offset, offset + size), axis)
        result = option if result is None else each(select, cell(condition), option, result)
    assert result is not None
    return result


def _write(
    operand: Cells, update: Cells, starts: list[Node], combine: Callable[..., Node], clamp: bool
) -> Cells:
    result = operand.copy()
    room = np.subtract(operand.shape, update.shape)
    for places in itertools.product(*(_places(s, n, clamp) for s, n in zip(starts, room))):
        region = tuple(slice(at, at + size) for (at, _), size in zip(places, update.shape))
        written = each(combine, result[region], update)
        for _, condition in places:
            written = each(select, cell(condition), written, result[region])
        result[region] = written
    return result


RULES: dict[str, Any] = {
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "gather": gather,
    "scatter": _scatter(lambda old, new: new),
    "scatter-add": _scatter(lambda old, new: old + new),
    "scatter-mul": _scatter(lambda old, new: old * new),
    "scatter-min": _scatter(lambda old, new: old.apply("min", new)),
    "scatter-max": _scatter(lambda old, new: old.apply("max", new)),
}
