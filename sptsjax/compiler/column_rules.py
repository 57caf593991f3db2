"""Rules for arrays whose last axis is the lanes.

A rule takes the primitive, the type of its first result, its parameters and its operands. It may
return `NotImplemented`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive

from sptsjax.compiler.graph import SPECIAL_FUNCTIONS
from sptsjax.compiler.rules import ELEMENTWISE
from sptsjax.core import column_linalg, threefry
from sptsjax.core.column_sums import at_hand, fold, padded, running, stored, widen
from sptsjax.core.numerics import erf_inv

MOST_SELECTED_FROM = 256  # rows; in a longer table, looking up each lane's is quicker
MORE_ELEMENTWISE = """
    select_n clamp convert_element_type square one_minus_square integer_pow pow add_any
    copy copy_p stop_gradient lt_to le_to eq_to
""".split()  # noqa: SIM905
COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
}


class Words(NamedTuple):
    """An array of Threefry keys."""

    high: Array
    low: Array


Column: TypeAlias = Any  # an array, or `Words`
Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]


def _elementwise(primitive: Primitive, out: ShapedArray, params: Params, *xs: Column) -> Column:
    if any(isinstance(x, Words) for x in xs):
        return NotImplemented
    shape = *out.shape, max(x.shape[-1] for x in xs)
    if primitive.name == "erf_inv" and out.dtype == np.float32:
        return erf_inv(stored(xs[0]))
    unplaced = {name: None for name in params if "sharding" in name}
    return primitive.bind(*(widen(x, shape) for x in xs), **params | unplaced)


def _bitcast(primitive: Primitive, out: ShapedArray, params: Params, x: Array) -> Array:
    return primitive.bind(x, **params) if x.shape[:-1] == out.shape else NotImplemented


def _moving(function: Callable[..., Array]) -> Rule:
    """A rule from a function that only moves entries about, and so serves for keys too."""

    def rule(primitive: Primitive, out: ShapedArray, params: Params, *xs: Column) -> Column:
        def move(*arrays: Array) -> Array:
            return at_hand(function(*arrays, **params | {"shape": out.shape}), *arrays)

        return jax.tree.map(move, *xs)

    return rule


def _broadcast(
    x: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> Array:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    x = x.transpose(*np.argsort(broadcast_dimensions), x.ndim - 1)
    return widen(lax.expand_dims(x, new_axes), (*shape, x.shape[-1]))


def _reshape(x: Array, shape: Sequence[int], **_: Any) -> Array:
    return x.reshape(*shape, x.shape[-1])


def _transpose(x: Array, permutation: Sequence[int], **_: Any) -> Array:
    return x.transpose(*permutation, x.ndim - 1)


def _slice(x: Array, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _concatenate(*xs: Array, dimension: int, **_: Any) -> Array:
    lanes = max(x.shape[-1] for x in xs)
    parts = [jnp.broadcast_to(x, (*x.shape[:-1], lanes)) for x in xs]
    return stored(jnp.concatenate([stored(x) for x in parts], dimension))


def _stack(*xs: Array, axis: int, **_: Any) -> Array:
    return _concatenate(*(jnp.expand_dims(x, axis) for x in xs), dimension=axis)


def _pad(x: Array, filler: Array, padding_config: Any, **_: Any) -> Array:
    x = jnp.broadcast_to(x, (*x.shape[:-1], max(x.shape[-1], filler.size)))
    for axis, (before, after, _gap) in enumerate(padding_config):
        x = padded(x, axis, before, after, filler)
    return x


def _pad_if_plain(primitive: Primitive, out: ShapedArray, params: Params, *xs: Column) -> Column:
    is_plain = all(min(low, high) >= 0 and not gap for low, high, gap in params["padding_config"])
    return _moving(_pad)(primitive, out, params, *xs) if is_plain else NotImplemented


def _unstack(primitive: Primitive, out: ShapedArray, params: Params, x: Column) -> list[Column]:
    axis, count = params["axis"], jax.tree.leaves(x)[0].shape[params["axis"]]
    take = functools.partial(lax.index_in_dim, axis=axis, keepdims=False)
    return [jax.tree.map(functools.partial(take, index=at), x) for at in range(count)]


def _reduce(combine: Callable[[Array, Array], Array]) -> Rule:
    def rule(primitive: Primitive, out: ShapedArray, params: Params, x: Array) -> Array:
        for axis in sorted(params["axes"], reverse=True):
            x = fold(combine, x, axis)
        return x

    return rule


def _arg_extreme(combine: Callable[[Array, Array], Array]) -> Rule:
    def rule(primitive: Primitive, out: ShapedArray, params: Params, x: Array) -> Array:
        x, (axis,) = stored(x), params["axes"]
        is_best = (x == jnp.expand_dims(fold(combine, x, axis), axis)) | (x != x)
        places = lax.broadcasted_iota(out.dtype, x.shape, axis)
        return fold(lax.min, jnp.where(is_best, places, x.shape[axis] - 1), axis)

    return rule


def _cumsum(primitive: Primitive, out: ShapedArray, params: Params, x: Array) -> Array:
    return running(x, params["axis"], params["reverse"])


def _dynamic_slice(
    primitive: Primitive, out: ShapedArray, params: Params, x: Column, *starts: Array
) -> Column:
    varying = [axis for axis, start in enumerate(starts) if start.size > 1]
    if isinstance(x, Words) or any(
        out.shape[axis] > 1 or x.shape[axis] > MOST_SELECTED_FROM for axis in varying
    ):
        return NotImplemented
    for axis, (start, size) in enumerate(zip(starts, out.shape)):
        if axis in varying:
            x = _selected(x, start, axis)
        elif size < x.shape[axis]:
            x = lax.dynamic_slice_in_dim(x, jnp.maximum(start[0], 0), size, axis)
    return x


def _dynamic_update_slice(
    primitive: Primitive, out: ShapedArray, params: Params, x: Column, row: Array, *starts: Array
) -> Array:
    if isinstance(x, Words) or not starts or row.shape[:-1] != (1, *out.shape[1:]):
        return NotImplemented
    shape = *out.shape, max(y.shape[-1] for y in (x, row, starts[0]))
    at = jnp.clip(starts[0].astype(jnp.int32), 0, len(x) - 1)
    is_here = lax.broadcasted_iota(jnp.int32, shape, 0) == stored(at)
    return jnp.where(is_here, widen(row, shape), x)


def _selected(table: Array, index: Array, axis: int) -> Array:
    """The entries at `index` along this axis, which is clamped as XLA clamps it."""
    last = min(table.shape[axis] - 1, jnp.iinfo(index.dtype).max)
    table, index = stored(table), stored(jnp.minimum(index, last).astype(jnp.int32))
    chosen = lax.slice_in_dim(table, 0, 1, axis=axis)
    for at in range(1, table.shape[axis]):
        chosen = jnp.where(index >= at, lax.slice_in_dim(table, at, at + 1, axis=axis), chosen)
    return stored(chosen)


def _encrypt(key: Words, counter: Array) -> Words:
    shape = jnp.broadcast_shapes(key.high.shape, counter.shape)
    return Words(*threefry.encrypt(*(widen(x, shape) for x in (*key, counter))))


def _counted(key: Words, shape: Sequence[int]) -> Words:
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(*shape, 1)
    room = tuple(range(key.high.ndim - 1, key.high.ndim - 1 + len(shape)))
    return _encrypt(Words(*(jnp.expand_dims(x, room) for x in key)), counters)


def _wrap(primitive: Primitive, out: ShapedArray, params: Params, words: Array) -> Words:
    is_ours = params["impl"].name == "threefry2x32"
    return Words(words[..., 0, :], words[..., 1, :]) if is_ours else NotImplemented


def _bits(
    key: Words, bit_width: int, shape: Sequence[int], num_streams: int = 1, **_: Any
) -> Array:
    return (
        stored(threefry.joined(*_counted(key, shape), bit_width))
        if num_streams == 1
        else NotImplemented
    )


def _fold_in(key: Words, data: Array, **_: Any) -> Words:
    return Words(*map(stored, _encrypt(key, data.astype(jnp.uint32))))


def _of_a_key(function: Callable[..., Column]) -> Rule:
    def rule(primitive: Primitive, out: ShapedArray, params: Params, *xs: Column) -> Column:
        is_ours = isinstance(xs[0], Words) and jax.threefry_partitionable.value
        return function(*xs, **params) if is_ours else NotImplemented

    return rule


def _linear(function: Callable[..., Array]) -> Rule:
    def rule(primitive: Primitive, out: ShapedArray, params: Params, *xs: Array) -> Array:
        is_real = all(jnp.issubdtype(x.dtype, jnp.floating) for x in xs)
        if not is_real or all(x.shape[-1] == 1 for x in xs):  # a library is best at one matrix
            return NotImplemented
        return function(*(x.astype(out.dtype) for x in xs), **params)

    return rule


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE + SPECIAL_FUNCTIONS + MORE_ELEMENTWISE, _elementwise),
    **{f"reduce_{name}": _reduce(combine) for name, combine in COMBINE.items()},
    "argmax": _arg_extreme(lax.max),
    "argmin": _arg_extreme(lax.min),
    "cumsum": _cumsum,
    "bitcast_convert_type": _bitcast,
    "optimization_barrier": lambda primitive, out, params, *xs: jax.tree.map(
        at_hand, lax.optimization_barrier(list(xs))
    ),
    "iota": lambda primitive, out, params: primitive.bind(**params)[..., None],
    "broadcast_in_dim": _moving(_broadcast),
    "reshape": lambda primitive, out, params, x: (
        NotImplemented if params["dimensions"] else _moving(_reshape)(primitive, out, params, x)
    ),
    "squeeze": _moving(_reshape),
    "transpose": _moving(_transpose),
    "rev": _moving(lambda x, dimensions, **_: lax.rev(x, dimensions)),
    "slice": _moving(_slice),
    "concatenate": _moving(_concatenate),
    "stack": _moving(_stack),
    "unstack": _unstack,
    "pad": _pad_if_plain,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "random_wrap": _wrap,
    "random_unwrap": _of_a_key(lambda key, **_: jnp.stack(key, -2)),
    "random_split": _of_a_key(lambda key, shape, **_: Words(*map(stored, _counted(key, shape)))),
    "random_fold_in": _of_a_key(_fold_in),
    "random_bits": _of_a_key(_bits),
    "dot_general": _linear(column_linalg.dot_general),
    "cholesky": _linear(column_linalg.cholesky),
    "triangular_solve": _linear(column_linalg.triangular_solve),
}
