"""A graph of scalar operations that simplifies as it is built.

Equal expressions are one node, and constants fold. Nothing folds that could hide a NaN: for floats,
x * 0 and x - x are computed.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Cells = np.ndarray  # of dtype object: one Node for each entry of the array that it stands for

# Elementwise, but XLA cannot compile them all inside a fusion, and Pallas has no rule for them.
SPECIAL_FUNCTIONS = """
    tan asin acos atan sinh cosh asinh acosh atanh cbrt exp2 lgamma digamma igamma igammac
    bessel_i0e bessel_i1e population_count clz round round_to_even
""".split()  # noqa: SIM905
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
COMMUTATIVE = {"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"}
FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in COMPARISONS | {"add", "sub", "mul", "neg", "xor"}},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
    "log": np.log,
    "shift_left": np.left_shift,
}


class Unsupported(Exception):
    """The function has no scalar form, or one too large to compile."""


class Node:
    """One scalar, or `rows` of them that the same operations make, as many random draws are.

    `detail` is a constant's value, a loop's body, a lookup, or the place of an item or a row.
    """

    __slots__ = ("args", "detail", "dtype", "graph", "op", "order", "rows")

    def __init__(
        self, graph: "Graph", op: str, args: tuple["Node", ...], dtype: Any, detail: Any = None
    ) -> None:
        self.graph, self.op, self.args, self.dtype, self.detail = graph, op, args, dtype, detail
        self.rows: int = 0 if op in ("row", "loop") else max((a.rows for a in args), default=0)
        self.order = graph.size = graph.size + 1
        if graph.size > graph.limit:
            raise Unsupported(f"more than {graph.limit:,} scalar operations")

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def equals(self, value: float) -> bool:
        return self.is_constant and bool(self.detail == value)

    def like(self, value: "Node | float") -> "Node":
        """`value` as a node: a plain number becomes a constant of this node's dtype."""
        return value if isinstance(value, Node) else self.graph.constant(value, self.dtype)

    def apply(self, op: str, *others: "Node | float") -> "Node":
        return self.graph.apply(op, self, *map(self.like, others))

    def where(self, if_true: "Node", if_false: "Node") -> "Node":
        return self.graph.apply("select", self, if_true, if_false, dtype=if_true.dtype)

    def astype(self, dtype: DTypeLike) -> "Node":
        return self if self.dtype == dtype else self.graph.apply("convert", self, dtype=dtype)

    def __add__(self, other: "Node | float") -> "Node":
        return self.apply("add", other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.apply("sub", other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.apply("mul", other)

    def __xor__(self, other: "Node | float") -> "Node":
        return self.apply("xor", other)

    def __or__(self, other: "Node | float") -> "Node":
        return self.apply("or", other)

    def __lshift__(self, bits: int) -> "Node":
        return self.apply("shift_left", bits)

    def __rshift__(self, bits: int) -> "Node":
        return self.apply("shift_right_logical", bits)


class Loop(NamedTuple):
    """`length` times over, `variables` become `results`; `counter` counts from 0.

    With no length, it goes on while its first variable is true in any lane.

    A loop node's arguments are the first values of the variables, then what the body reads from
    outside. Each final value is an "item" node on the loop.
    """

    length: int | None
    counter: Node
    variables: tuple[Node, ...]
    results: tuple[Node, ...]


class Graph:
    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self.reciprocals: dict[Node, Node] = {}
        self._known: dict[Hashable, Node] = {}
        self.reached = self.constant(True, bool)  # whether a run takes the branch being built

    def variable(self, dtype: DTypeLike) -> Node:
        return Node(self, "variable", (), np.dtype(dtype))

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> Node:
        with np.errstate(all="ignore"):
            number = np.asarray(value).astype(dtype)[()]
        return self._intern((number.dtype, number.tobytes()), "constant", (), number.dtype, number)

    def constants(self, values: ArrayLike, dtype: DTypeLike) -> Cells:
        self.admit(np.size(values))
        return each(lambda value: self.constant(value, dtype), np.asarray(values))

    def row_numbers(self, rows: int) -> Node:
        node = self._intern(("iota", rows), "iota", (), np.dtype(np.uint32))
        node.rows = rows
        return node

    def unpack(self, node: Node, shape: tuple[int, ...]) -> Cells:
        """The rows of `node`, as cells."""
        self.admit(8 * node.rows)
        rows = (self._intern((node, i), "row", (node,), node.dtype, i) for i in range(node.rows))
        return np.fromiter(rows, object).reshape(shape)

    def elementwise(self, function: Callable[..., Node], *operands: Cells) -> Cells:
        """`each`, but with one operation for them all if the operands are whole rows."""
        operands = np.broadcast_arrays(*operands)
        packed = [_pack(cells) for cells in operands]
        if all(packed) and any(node.rows for node in packed if node):
            result = function(*packed)
            if result.rows:
                return self.unpack(result, operands[0].shape)
        return each(function, *operands)

    def admit(self, operations: int) -> None:
        """Give up now on work that cannot fit, before spending time on it."""
        if operations > 8 * self.limit:
            raise Unsupported(f"more than {self.limit:,} scalar operations")

    def apply(self, op: str, *args: Node, dtype: DTypeLike | None = None) -> Node:
        if dtype is None:
            dtype = bool if op in COMPARISONS or op == "is_finite" else args[0].dtype
        dtype = np.dtype(dtype)
        if op in COMMUTATIVE:
            args = tuple(sorted(args, key=lambda node: (node.is_constant, node.order)))
        if op == "mul" and args[0] is args[1] and args[0].op == "sub":  # (a - b)^2 is (b - a)^2
            args = (self.apply("sub", *sorted(args[0].args, key=lambda node: node.order)),) * 2
        simpler = self._fold(op, args, dtype) or _simplify(op, args)
        return simpler or self._intern((op, args, dtype), op, args, dtype)

    def reciprocal(self, node: Node) -> Node:
        return self.reciprocals.get(node) or node.like(1).apply("div", node)

    def _intern(self, key: Hashable, *description: Any) -> Node:
        if key not in self._known:
            self._known[key] = Node(self, *description)
        return self._known[key]

    def _fold(self, op: str, args: tuple[Node, ...], dtype: np.dtype) -> Node | None:
        if not all(arg.is_constant for arg in args):
            return None
        values = [arg.detail for arg in args]
        with np.errstate(all="ignore"):
            if op == "convert" and (dtype.kind == "f" or args[0].dtype.kind != "f"):
                return self.constant(values[0], dtype)
            if op == "div" and dtype.kind == "f":
                return self.constant(values[0] / values[1], dtype)
            return self.constant(FOLDS[op](*values), dtype) if op in FOLDS else None


def _pack(cells: Cells) -> Node | None:
    """One node that stands for all of `cells`, if there is one."""
    first = cells.flat[0]
    if all(node is first for node in cells.flat):
        return first
    in_order = first.op == "row" and all(
        node.op == "row" and node.args == first.args and node.detail == position
        for position, node in enumerate(cells.flat)
    )
    return first.args[0] if in_order and first.args[0].rows == cells.size else None


def _simplify(op: str, args: tuple[Node, ...]) -> Node | None:
    """Identities. A commutative operation has its constant, if any, on the right."""
    left, right = args[0], args[-1]
    if op == "select":
        if left.is_constant:
            return args[1] if left.detail else right
        return right if args[1] is right else None
    if (op in ("add", "sub", "or", "xor") and right.equals(0)) or (
        op in ("mul", "div") and right.equals(1)
    ):
        return left
    is_exact = left.dtype.kind != "f"
    if op in ("mul", "and") and right.equals(0) and is_exact:
        return right
    if op in ("and", "or") and right.dtype == bool and right.equals(True):
        return left if op == "and" else right
    if op == "max" and right.equals(-np.inf):
        return left
    if op == "sub" and left is right and is_exact:
        return left.like(0)
    return None


def each(function: Callable[..., Any], *arrays: np.ndarray) -> Cells:
    """Apply `function` entry by entry, with broadcasting."""
    arrays = np.broadcast_arrays(*arrays)
    results = map(function, *(array.flat for array in arrays))
    return np.fromiter(results, object, arrays[0].size).reshape(arrays[0].shape)


def cell(node: Node) -> Cells:
    """A node as an array of shape ()."""
    return np.fromiter([node], object).reshape(())


def ancestors(outputs: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
    """Every node that `outputs` need, short of those `given`, in an order that can be computed."""
    found: set[Node] = set()
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node not in found and node not in given:
            found.add(node)
            pending.extend(node.args)
    return sorted(found, key=lambda node: node.order)


def invariants(
    outputs: Collection[Node], variables: Iterable[Node], given: Iterable[Node] = ()
) -> list[Node]:
    """The nodes to compute before a loop over `variables`, for its body to read."""
    changing = set(variables)
    read = list(outputs)
    for node in ancestors(outputs, changing.union(given)):
        if not changing.isdisjoint(node.args):
            changing.add(node)
            read.extend(node.args)
    return [node for node in dict.fromkeys(read) if node not in changing and not node.is_constant]
