"""Large settings and constants, which stay whole arrays so that a lookup is one read of memory."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from sptsjax.compiler.graph import Cells, Graph, Node, Unsupported
from sptsjax.core.types import Shape

LARGEST_IN_CELLS = 128  # entries


class Lookup(NamedTuple):
    """A "take" node's detail. Its arguments are a flat index and, unless it is `constant`, a table.

    It has a row for each of the `offsets` from that index.
    """

    offsets: np.ndarray
    constant: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Table:
    """It is cut into cells only for an operation other than a lookup."""

    graph: Graph
    shape: Shape
    dtype: np.dtype
    source: Node | np.ndarray  # a variable with a row for each entry, or the constant itself

    @classmethod
    def variable(cls, graph: Graph, shape: Shape, dtype: np.dtype) -> "Table":
        node = graph.variable(dtype)
        node.rows = math.prod(shape)
        return cls(graph, shape, dtype, node)

    @functools.cached_property
    def cells(self) -> Cells:
        if isinstance(self.source, Node):
            return self.graph.unpack(self.source, self.shape)
        return self.graph.constants(self.source, self.dtype)

    def window(self, starts: Mapping[int, Node], sizes: Shape) -> Cells:
        """The entries from these starts, by axis, each of which is clamped as XLA clamps it."""
        if math.prod(self.shape) >= 2**31:
            raise Unsupported("a table too large for 32-bit indices")
        first = self.graph.constant(0, np.int32)
        for axis, start in starts.items():
            last = min(self.shape[axis] - sizes[axis], np.iinfo(start.dtype).max)
            clamped = start.apply("max", 0).apply("min", last).astype(np.int32)
            first += clamped * math.prod(self.shape[axis + 1 :])
        offsets = np.ravel_multi_index(tuple(np.indices(sizes)), self.shape).ravel()
        constant = None if isinstance(self.source, Node) else self.source.ravel()
        node = Node(
            self.graph, "take", (first, *nodes_in(self)), self.dtype, Lookup(offsets, constant)
        )
        node.rows = len(offsets)
        return self.graph.unpack(node, sizes)


Value: TypeAlias = Cells | Table


def cells_of(value: Value) -> Cells:
    return value.cells if isinstance(value, Table) else value


def nodes_in(value: Value) -> list[Node]:
    if isinstance(value, Table):
        return [value.source] if isinstance(value.source, Node) else []
    return list(value.flat)
