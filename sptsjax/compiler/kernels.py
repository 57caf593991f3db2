"""Run a scalar graph on a block of lanes: every scalar becomes a (values, runs) array.

A node that does not vary along an axis has length 1 there. So contexts and noise are computed once
for each run, whatever the number of swept values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.compiler.fusion import fuse
from sptsjax.compiler.graph import SPECIAL_FUNCTIONS, Loop, Node
from sptsjax.compiler.schedule import BY_RUN, BY_VALUE, CPU_LIMITS, NO_LIMITS, SHARED, schedule
from sptsjax.compiler.tables import Lookup

RENAMED = {
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "not": lax.bitwise_not,
    "round_to_even": functools.partial(
        lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN
    ),
}


class Lanes(NamedTuple):
    axes: int
    array: Array


class Block(NamedTuple):
    """The shape of the lanes that one compiled call advances."""

    values: int
    runs: int
    platform: str = "cpu"

    def shape(self, axes: int) -> tuple[int, int]:
        return self.values if axes & BY_VALUE else 1, self.runs if axes & BY_RUN else 1

    def widen(self, lanes: Lanes, axes: int) -> Array:
        return jnp.broadcast_to(lanes.array, self.shape(axes))


def compute(outputs: Sequence[Node], given: dict[Node, Lanes], block: Block) -> list[Lanes]:
    """The values of `outputs`, from those of the nodes `given`."""
    known = dict(given)

    def read(node: Node) -> Lanes:
        return Lanes(SHARED, jnp.full((1, 1), node.detail)) if node.is_constant else known[node]

    finals: dict[Node, list[Array]] = {}
    limits = CPU_LIMITS if block.platform == "cpu" else NO_LIMITS
    for axes, nodes, results in schedule(outputs, {n: x.axes for n, x in given.items()}, limits):
        if (first := nodes[0]).op == "loop":
            finals[first] = _loop(first, read, axes, block)
        elif first.op == "take":
            known[first] = Lanes(axes, _take(first.detail, *map(read, first.args), block=block))
        elif first.op == "item":
            known[first] = Lanes(axes, finals[first.args[0]][first.detail])
        else:
            arrays = _kernel(nodes, results, known, block.shape(axes))
            known.update((node, Lanes(axes, array)) for node, array in zip(results, arrays))
    return [read(node) for node in outputs]


def _kernel(
    nodes: list[Node], results: list[Node], known: dict[Node, Lanes], lanes: tuple[int, int]
) -> list[Array]:
    operands = list(dict.fromkeys(arg for node in nodes for arg in node.args if arg in known))
    shape = (nodes[0].rows, *lanes) if nodes[0].rows else lanes

    def widen(x: Array) -> Array:
        if x.ndim > len(shape):  # this kernel takes single rows from it
            return x
        return lax.broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))

    def body(*arrays: Array) -> list[Array]:
        values = dict(zip(operands, map(widen, arrays)))
        for node in nodes:
            for arg in node.args:
                if arg not in values:
                    values[arg] = lax.full(shape, arg.detail, arg.dtype)
            values[node] = operate(node, [values[arg] for arg in node.args], shape)
        return [values[node] for node in results]

    arrays = [known[node].array for node in operands]
    if nodes[0].op in SPECIAL_FUNCTIONS:
        return body(*arrays)
    return fuse(body, arrays, shape, [r.dtype for r in results])


def operate(node: Node, operands: list[Array], shape: tuple[int, ...]) -> Array:
    if node.op == "iota":
        return lax.broadcasted_iota(node.dtype, shape, 0)
    if node.op == "row":
        return lax.index_in_dim(operands[0], node.detail, keepdims=False)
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
    if loop.length is None:
        return lax.while_loop(lambda now: now[0].any(), lambda now: body(jnp.int32(0), now), arrays)
    return lax.fori_loop(jnp.int32(0), jnp.int32(loop.length), body, arrays)


def _take(lookup: Lookup, first: Lanes, table: Lanes | None = None, *, block: Block) -> Array:
    """Only flat arrays are indexed: without layout assignment, a transposition would go wrong."""
    shape = len(lookup.offsets), *block.shape(first.axes | (table.axes if table else SHARED))
    index = jnp.broadcast_to(first.array + lookup.offsets.astype("int32")[:, None, None], shape)
    if table and table.axes & BY_VALUE:
        index = index * block.values + lax.broadcasted_iota("int32", shape, 1)
    entries = table.array.ravel() if table else jnp.asarray(lookup.constant)
    return entries.at[index.ravel()].get(mode="promise_in_bounds").reshape(shape)
