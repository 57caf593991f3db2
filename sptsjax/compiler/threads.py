"""Evaluate a scalar graph inside a Pallas kernel for a GPU, where each thread is one lane.

A node's value is a vector with one entry for each thread of a block, and so one register.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu
from jax.typing import ArrayLike, DTypeLike
from jaxlib.mlir.dialects import math

from sptsjax.compiler.graph import SPECIAL_FUNCTIONS, Loop, Node, Unsupported, ancestors
from sptsjax.compiler.kernels import operate
from sptsjax.core.numerics import erf_inv

THREADS = 128  # in a block: Mosaic GPU's unit, a warpgroup
DTYPES = "bool", "int32", "uint32", "float32"

Ref: TypeAlias = Any
Index: TypeAlias = int | Array
Value: TypeAlias = Any  # a vector; or a list of them, for a node with rows and for a loop
Known: TypeAlias = dict[Node, Value]

# Pallas has no rule for these, though CUDA's library has the functions.
FROM_LIBRARY: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "expm1": math.expm1,
    "log1p": math.log1p,
    "erfc": math.erfc,
    "pow": math.powf,
}


class Threads:
    """The threads of a GPU, or if `interpreted`, those of Pallas's interpreter on any device."""

    def __init__(self, interpreted: bool) -> None:
        self.interpreted = interpreted
        self._layout = mosaic_gpu.Layout.WG_STRIDED((THREADS,), vec_size=1)

    def launch(
        self,
        body: Callable[..., None],
        blocks: int,
        inputs: Sequence[Array],
        outputs: Sequence[jax.ShapeDtypeStruct],
    ) -> list[Array]:
        """Call `body(index, *inputs, *outputs)` for each block, with the arrays as references."""
        if self.interpreted:
            return pallas.pallas_call(
                lambda *refs: body(pallas.program_id(0), *refs),
                out_shape=list(outputs),
                grid=(blocks,),
                interpret=True,
            )(*inputs)
        options = mosaic_gpu.CompilerParams(
            lowering_semantics=mosaic_gpu.LoweringSemantics.Lane,
            unsafe_no_auto_barriers=True,  # no array is both read and written
        )
        return mosaic_gpu.kernel(
            lambda *refs: body(lax.axis_index("block"), *refs),
            out_type=list(outputs),
            grid=(blocks,),
            grid_names=("block",),
            compiler_params=options,
            kernel_name=body.__name__,
        )(*inputs)

    def full(self, value: ArrayLike, dtype: DTypeLike) -> Array:
        vector = lax.full((THREADS,), value, dtype)
        return vector if self.interpreted else mosaic_gpu.layout_cast(vector, self._layout)

    def evaluate(
        self,
        outputs: Sequence[Node],
        given: Known,
        in_loop: Callable[[Node, Array], Known] = lambda loop, index: {},
    ) -> list[Value]:
        """`in_loop` may supply nodes of a loop's body, for each value of its counter."""
        known = dict(given)
        for node in ancestors(outputs, given):
            operands = [known[arg] for arg in node.args]
            if node.is_constant:
                known[node] = self.full(node.detail, node.dtype)
            elif node.op == "iota":
                known[node] = [self.full(row, node.dtype) for row in range(node.rows)]
            elif node.op in ("row", "item"):
                known[node] = operands[0][node.detail]
            elif node.op == "loop":
                known[node] = self._loop(node, operands, in_loop)
            elif node.rows:
                columns = (
                    x if arg.rows else [x] * node.rows for arg, x in zip(node.args, operands)
                )
                known[node] = [self._operate(node, *row) for row in zip(*columns)]
            else:
                known[node] = self._operate(node, *operands)
        return [known[node] for node in outputs]

    def _loop(
        self, node: Node, operands: list[Value], in_loop: Callable[[Node, Array], Known]
    ) -> list[Array]:
        loop: Loop = node.detail
        carried = len(loop.variables)
        outside = dict(zip(node.args[carried:], operands[carried:]))

        def body(index: Array, values: list[Array]) -> list[Array]:
            now = dict(zip(loop.variables, values)) | {loop.counter: self.full(index, np.int32)}
            return self.evaluate(loop.results, outside | now | in_loop(node, index))

        return lax.fori_loop(np.int32(0), np.int32(loop.length or 0), body, operands[:carried])

    def _operate(self, node: Node, *operands: Array) -> Array:
        is_float = node.args[0].dtype.kind == "f"
        if node.op == "convert" and node.dtype == bool:
            return operands[0] != 0
        if node.op == "bitcast":
            return from_word(to_word(operands[0]), node.dtype)
        if node.op in (spelled_out := FOR_FLOATS if is_float else FOR_INTEGERS):
            return spelled_out[node.op](*operands)
        if node.op in FROM_LIBRARY and not self.interpreted:
            return self._call_library(FROM_LIBRARY[node.op], operands)
        return operate(node, list(operands), (THREADS,))

    def _call_library(self, function: Callable[..., Any], operands: Sequence[Array]) -> Array:
        result = mosaic_gpu.ShapeDtypeStruct((THREADS,), operands[0].dtype, layout=self._layout)
        inline = mosaic_gpu.inline_mgpu(
            arg_types=[self._layout] * len(operands), return_type=result
        )
        return inline(lambda _, first, *rest: first._pointwise(function, *rest))(*operands)


def check_support(nodes: Iterable[Node]) -> None:
    for node in nodes:
        is_open_ended = node.op == "loop" and node.detail.length is None
        if node.op in ("take", *SPECIAL_FUNCTIONS) or is_open_ended:
            raise Unsupported(f"the operation {node.op} in a kernel")
        if node.op != "loop" and node.dtype not in DTYPES:
            raise Unsupported(f"values of type {node.dtype} in a kernel")
        if node.op == "rem" and node.dtype.kind == "f":
            raise Unsupported("a remainder of floats in a kernel")


def to_word(x: Array) -> Array:
    """Any number as 32 bits, so that one array in memory can hold them all."""
    return lax.bitcast_convert_type(x, np.uint32) if x.dtype.kind == "f" else x.astype(np.uint32)


def from_word(word: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "f":  # between integers, Mosaic GPU's bitcast would keep the old signedness
        return lax.bitcast_convert_type(word, dtype)
    return word != 0 if dtype.kind == "b" else word.astype(dtype)


def words_in(nodes: Iterable[Node]) -> int:
    return sum(max(node.rows, 1) for node in nodes)


def read(ref: Ref, nodes: Sequence[Node], lane: Index, first: Index = 0) -> Known:
    """Load these nodes from the rows of `ref` that begin at `first`, for the block at `lane`."""
    if not nodes:
        return {}
    part, rows = _part(ref, first, words_in(nodes), lane), itertools.count()

    def load(node: Node) -> Array:
        return from_word(part[next(rows)], node.dtype)

    return {x: [load(x) for _ in range(x.rows)] if x.rows else load(x) for x in nodes}


def write(ref: Ref, values: Sequence[Value], lane: Index, first: Index = 0) -> None:
    if vectors := jax.tree.leaves(values):
        part = _part(ref, first, len(vectors), lane)
        for row, vector in enumerate(vectors):
            part[row] = to_word(vector)


def _part(ref: Ref, first: Index, rows: int, lane: Index) -> Ref:
    """Within it every address is a constant offset, which costs no instruction."""
    return ref.at[pallas.ds(first, rows), pallas.ds(lane, THREADS)]


def _next_after(x: Array, towards: Array) -> Array:
    grows = (towards > x) == (x > 0)
    moved = from_word(jnp.where(grows, to_word(x) + 1, to_word(x) - 1), x.dtype)
    least = from_word((to_word(towards) & np.uint32(2**31)) + 1, x.dtype)
    moved = jnp.where(x == towards, towards, jnp.where(x == 0, least, moved))
    return jnp.where((x != x) | (towards != towards), np.nan, moved)


def _divide(x: Array, y: Array) -> Array:
    return jnp.where(y == 0, ~(x ^ x), lax.div(x, jnp.where(y == 0, y + 1, y)))


def _shift(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def shift(x: Array, bits: Array) -> Array:
        all_out = function(function(x, lax.full_like(bits, 31)), lax.full_like(bits, 1))
        return jnp.where(to_word(bits) < 32, function(x, bits), all_out)

    return shift


FOR_FLOATS: dict[str, Callable[..., Array]] = {
    "erf_inv": erf_inv,
    "nextafter": _next_after,
    "is_finite": lambda x: abs(x) < np.inf,
    "logistic": lambda x: 1 / (1 + lax.exp(-x)),
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
}
# XLA defines a division by zero and a shift by 32 bits or more, and LLVM does not.
FOR_INTEGERS: dict[str, Callable[..., Array]] = {
    "div": _divide,
    "rem": lambda x, y: x - y * _divide(x, y),
    "shift_left": _shift(lax.shift_left),
    "shift_right_logical": _shift(lax.shift_right_logical),
    "shift_right_arithmetic": _shift(lax.shift_right_arithmetic),
}
