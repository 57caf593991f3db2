"""Cut a scalar graph into kernels that LLVM will vectorise."""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sptsjax.compiler.graph import SPECIAL_FUNCTIONS, Node, ancestors

# Which axes of a block a node varies along, as bits.
SHARED, BY_VALUE, BY_RUN, BY_LANE = range(4)
ALONE = "loop", "item", "take", *SPECIAL_FUNCTIONS


class Limits(NamedTuple):
    """How large a kernel may be."""

    operations: int
    arrays: int  # operands and results together


# Past 250 arrays LLVM assumes that they all overlap, and does not vectorise. Its time also grows
# faster than a kernel's length. On an accelerator each kernel is a launch, so one is best.
CPU_LIMITS = Limits(operations=2000, arrays=245)
NO_LIMITS = Limits(operations=10**9, arrays=10**9)
KERNEL_COST, RESULT_COST = 20, 3  # of a call and of writing an array, where reading one costs 1


class Kernel(NamedTuple):
    axes: int
    nodes: list[Node]
    results: list[Node]  # those read after the kernel


class Place(NamedTuple):
    """Nodes with the same place can share a kernel."""

    stage: int  # how many of the nodes that stand alone come before
    axes: int
    step: int  # how many changes of kind come before, on these axes
    kind: tuple[int, bool]
    only_bits: bool


def schedule(outputs: Collection[Node], given: dict[Node, int], limits: Limits) -> list[Kernel]:
    """Kernels that compute `outputs` from the nodes `given`, whose axes are known.

    A node that stands `ALONE`, such as a loop and each of its final values, is a kernel of its own.
    """
    # Which output comes first decides how many values must pass from one kernel to the next.
    options = (_schedule(list(outputs)[::way], given, limits) for way in (1, -1))
    return min(options, key=lambda kernels: sum(len(kernel.results) for kernel in kernels))


def _schedule(outputs: list[Node], given: dict[Node, int], limits: Limits) -> list[Kernel]:
    places = {
        node: Place(0, axes, 0, _kind(node), node.dtype.kind in "iu")
        for node, axes in given.items()
    }
    nodes = _short_lived_order(outputs, given)
    for node in nodes:
        places[node] = _place(node, [places[arg] for arg in node.args if arg in places])

    def order(node: Node) -> tuple[int, ...]:
        stage, axes, step, kind, only_bits = places[node]
        if node.op in ALONE:
            return stage, -1, node.order
        # A logarithm can halve the vector width of its loop, so random bits get their own.
        return stage, axes, step, not only_bits, *kind

    readers = Counter(itertools.chain(outputs, *(node.args for node in nodes)))
    return [
        Kernel(places[piece[0]].axes, piece, results)
        for _, alike in itertools.groupby(sorted(nodes, key=order), order)
        for piece, results in _cut(list(alike), readers, limits)
    ]


def _place(node: Node, operands: list[Place]) -> Place:
    axes = functools.reduce(operator.or_, (place.axes for place in operands), SHARED)
    stage = max((place.stage for place in operands), default=0) + (node.op in ALONE)
    steps = (
        place.step + (place.kind != _kind(node))
        for place in operands
        if (place.stage, place.axes) == (stage, axes)
    )
    only_bits = node.dtype == "uint32" and all(place.only_bits for place in operands)
    return Place(stage, axes, max(steps, default=0), _kind(node), only_bits)


def _kind(node: Node) -> tuple[int, bool]:
    """Its rows, and whether it calls the C library, which would keep a whole kernel scalar."""
    in_float64 = node.op in ("erf", "erfc", "tanh") and node.dtype == "float64"
    return node.rows, in_float64 or node.op in ("sin", "cos", "pow", "atan2")


def _short_lived_order(outputs: Collection[Node], given: Collection[Node]) -> list[Node]:
    """An order that keeps few values alive, and lets XLA overwrite the state in place.

    It goes depth first, but a value's last reader goes as soon as it can.
    """
    waiting: dict[Node, set[Node]] = defaultdict(set)  # each value's readers that are yet to come
    missing: dict[Node, int] = {}  # for each node yet to come, how many of its operands are too
    for node in ancestors(outputs, given):
        if not node.is_constant:
            missing[node] = len(missing.keys() & set(node.args))
            for arg in node.args:
                if not arg.is_constant:
                    waiting[arg].add(node)

    order, pending = [], list(outputs)[::-1]
    while pending:
        node = pending.pop()
        if missing.get(node):
            pending += [node, *(arg for arg in reversed(node.args) if arg in missing)]
        elif node in missing:
            del missing[node]
            order.append(node)
            for reader in waiting[node]:
                missing[reader] -= 1
            for value in (*node.args, node):
                waiting[value].discard(node)
                if len(waiting[value]) == 1:
                    pending += [last for last in waiting[value] if not missing[last]]
    return order


def _cut(
    nodes: list[Node], readers: Counter[Node], limits: Limits
) -> Iterator[tuple[list[Node], list[Node]]]:
    """Pieces, each with its results. Arrays cost more than operations, so cut where few cross."""
    while nodes:
        crossing = [(len(x), len(y)) for x, y in _borders(nodes[: limits.operations], readers)]
        costs = {
            length: (KERNEL_COST + operands + RESULT_COST * results) / length
            for length, (operands, results) in enumerate(crossing, 1)
            if operands + results <= limits.arrays or length == 1
        }
        length = len(nodes) if len(nodes) in costs else min(costs, key=costs.__getitem__)
        *_, (_, results) = _borders(nodes[:length], readers)
        yield nodes[:length], list(results)
        nodes = nodes[length:]


def _borders(
    nodes: list[Node], readers: Counter[Node]
) -> Iterator[tuple[Collection[Node], Collection[Node]]]:
    """The operands and the results of a kernel that ended at each node in turn."""
    operands: set[Node] = set()
    unread: dict[Node, int] = {}  # for each node so far, how many readers are yet to come
    for node in nodes:
        for arg in node.args:
            if arg in unread:
                unread[arg] -= 1
                if not unread[arg]:
                    del unread[arg]
            elif not arg.is_constant:
                operands.add(arg)
        unread[node] = readers[node]
        yield operands, unread
