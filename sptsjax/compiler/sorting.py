"""Scalar rules for sorting. A sorting network makes the same comparisons in every run."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sptsjax.compiler.graph import Cells, Graph, Node, Unsupported, each

LONGEST = 128  # a network of n entries has about n log^2 n comparisons


def before(a: Node, b: Node) -> Node:
    """a < b in the order of `lax.sort`, which puts NaN last."""
    if a.dtype == bool:
        return a.apply("not").apply("and", b)
    if a.dtype.kind != "f":
        return a.apply("lt", b)
    return a.apply("ge", b).apply("not").apply("and", a.apply("eq", a))


def total_rank(x: Node) -> Node:
    """An integer in the order -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.graph.apply("bitcast", x, dtype=f"int{8 * x.dtype.itemsize}")
    return bits.apply("lt", 0).where(bits ^ np.iinfo(bits.dtype).max, bits)


def _in_total_order(op: str) -> Callable[..., Cells]:
    return lambda *xs, **_: each(lambda a, b: total_rank(a).apply(op, total_rank(b)), *xs)


def sort(*operands: Cells, dimension: int, num_keys: int, graph: Graph, **_: object) -> list[Cells]:
    """Always stable: the last key is each entry's place."""
    if (length := operands[0].shape[dimension]) > LONGEST:
        raise Unsupported(f"sorting {length} numbers")
    places = graph.constants(np.indices(operands[0].shape)[dimension], np.int32)
    table = np.stack([np.moveaxis(x, dimension, -1) for x in (*operands, places)], -1)
    for rows in (table[at] for at in np.ndindex(table.shape[:-2])):
        for i, j in _comparisons(length):
            swap = before(rows[j, -1], rows[i, -1])
            for key in reversed(range(num_keys)):
                could = swap.apply("and", before(rows[i, key], rows[j, key]).apply("not"))
                swap = before(rows[j, key], rows[i, key]) | could
            rows[i], rows[j] = (
                each(swap.where, rows[j], rows[i]),
                each(swap.where, rows[i], rows[j]),
            )
    return [np.moveaxis(table[..., at], -1, dimension) for at in range(len(operands))]


def _comparisons(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, for the next power of two, less what is past the end."""

    def sorting(places: range) -> Iterator[tuple[int, int]]:
        if len(places) > 1:
            yield from sorting(places[: len(places) // 2])
            yield from sorting(places[len(places) // 2 :])
            yield from merging(places)

    def merging(places: range) -> Iterator[tuple[int, int]]:
        if len(places) == 2:
            yield places[0], places[1]
        else:
            yield from merging(places[::2])
            yield from merging(places[1::2])
            yield from zip(places[1::2], places[2::2])

    return (pair for pair in sorting(range(2 ** (length - 1).bit_length())) if pair[1] < length)


def top_k(cells: Cells, k: int, graph: Graph, axis: int = -1, **_: object) -> list[Cells]:
    """Of equal entries the first comes first, so the sort runs from the back."""
    places = graph.constants(np.indices(cells.shape)[axis], np.int32)
    backwards = (np.flip(x, axis) for x in (each(total_rank, cells), cells, places))
    ordered = sort(*backwards, dimension=axis, num_keys=1, graph=graph)[1:]
    return [np.flip(x, axis).take(range(k), axis) for x in ordered]


RULES: dict[str, Any] = {
    "sort": sort,
    "top_k": top_k,
    **{f"{op}_to": _in_total_order(op) for op in ("lt", "le", "eq")},
}
