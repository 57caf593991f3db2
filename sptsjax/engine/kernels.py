"""Run a scalar graph on a block of lanes: every scalar becomes a (values, runs) array.

A node that does not vary along an axis has length 1 there. So contexts and noise are computed once
for each run, whatever the number of swept values.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.engine.fusion import fuse
from sptsjax.engine.graph import Loop, Node, ancestors

# Which axes a node varies along, as bits.
SHARED, BY_VALUE, BY_RUN, BY_LANE = range(4)

# LLVM's time grows faster than a kernel's length, and several kernels compile in parallel.
KERNEL_LENGTH = 2500

RENAMED = {
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "not": lax.bitwise_not,
}


class Lanes(NamedTuple):
    axes: int
    array: Array


class Block(NamedTuple):
    """The shape of the lanes that one compiled call advances."""

    values: int
    runs: int

    def shape(self, axes: int) -> tuple[int, int]:
        return self.values if axes & BY_VALUE else 1, self.runs if axes & BY_RUN else 1

    def widen(self, lanes: Lanes, axes: int) -> Array:
        return jnp.broadcast_to(lanes.array, self.shape(axes))


def compute(outputs: Sequence[Node], given: dict[Node, Lanes], block: Block) -> list[Lanes]:
    """The values of `outputs`, from those of the nodes `given`."""
    known = dict(given)
    nodes = [node for node in ancestors(outputs, known) if not node.is_constant]
    groups = _schedule(nodes, known)
    group_of = {node: index for index, (_, group) in enumerate(groups) for node in group}
    exported = set(outputs)
    for node in nodes:
        exported.update(arg for arg in node.args if group_of.get(arg) != group_of[node])

    def read(node: Node) -> Lanes:
        return Lanes(SHARED, jnp.full((1, 1), node.detail)) if node.is_constant else known[node]

    finals: dict[Node, list[Array]] = {}
    for axes, group in groups:
        if (first := group[0]).op == "loop":
            finals[first] = _loop(first, read, axes, block)
        elif first.op == "item":
            known[first] = Lanes(axes, finals[first.args[0]][first.detail])
        else:
            results = [node for node in group if node in exported]
            arrays = _kernel(group, results, known, block.shape(axes))
            known.update((node, Lanes(axes, array)) for node, array in zip(results, arrays))
    return [read(node) for node in outputs]


def _schedule(nodes: list[Node], known: dict[Node, Lanes]) -> list[tuple[int, list[Node]]]:
    """Group nodes into as few kernels as their axes and the loops between them allow."""
    axes = {node: lanes.axes for node, lanes in known.items()}
    stage: dict[Node, int] = {}
    for node in nodes:
        axes[node] = _union(axes.get(arg, SHARED) for arg in node.args)
        latest = max((stage.get(arg, 0) for arg in node.args), default=0)
        stage[node] = latest + (node.op in ("loop", "item"))

    def place(node: Node) -> tuple[int, int, int]:
        if node.op in ("loop", "item"):
            return stage[node], -1, node.order
        return stage[node], axes[node], 0

    groups = []
    for _, alike in itertools.groupby(sorted(nodes, key=place), place):
        group = list(alike)
        length = -(-len(group) // -(-len(group) // KERNEL_LENGTH))  # equal pieces
        groups += [(axes[group[0]], group[i : i + length]) for i in range(0, len(group), length)]
    return groups


def _union(axes: Iterable[int]) -> int:
    result = SHARED
    for bits in axes:
        result |= bits
    return result


def _kernel(
    nodes: list[Node], results: list[Node], known: dict[Node, Lanes], shape: tuple[int, int]
) -> list[Array]:
    operands = list(dict.fromkeys(arg for node in nodes for arg in node.args if arg in known))

    def body(*arrays: Array) -> list[Array]:
        values = {node: lax.broadcast_in_dim(x, shape, (0, 1)) for node, x in zip(operands, arrays)}
        for node in nodes:
            for arg in node.args:
                if arg not in values:
                    values[arg] = lax.full(shape, arg.detail, arg.dtype)
            values[node] = _operate(node, [values[arg] for arg in node.args])
        return [values[node] for node in results]

    return fuse(body, [known[node].array for node in operands], shape, [r.dtype for r in results])


def _operate(node: Node, operands: list[Array]) -> Array:
    if node.op == "convert":
        return lax.convert_element_type(operands[0], node.dtype)
    if node.op == "bitcast":
        return lax.bitcast_convert_type(operands[0], node.dtype)
    function: Any = RENAMED.get(node.op) or getattr(lax, node.op)
    return function(*operands)


def _loop(node: Node, read: Callable[[Node], Lanes], axes: int, block: Block) -> list[Array]:
    loop: Loop = node.detail
    first, outside = node.args[: len(loop.variables)], node.args[len(loop.variables) :]

    def body(index: Array, arrays: list[Array]) -> list[Array]:
        given = {arg: read(arg) for arg in outside}
        given[loop.counter] = Lanes(SHARED, index.reshape(1, 1))
        given.update((variable, Lanes(axes, x)) for variable, x in zip(loop.variables, arrays))
        return [block.widen(lanes, axes) for lanes in compute(loop.results, given, block)]

    arrays = [block.widen(read(arg), axes) for arg in first]
    return lax.fori_loop(jnp.int32(0), jnp.int32(loop.length), body, arrays)
