"""Sums over arrays whose last axis is the lanes.

XLA vectorises only a kernel's innermost loop, which for its own reductions is the sum. With the
terms written out, it is the lanes.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

MOST_TERMS = 24  # in one kernel; a longer sum goes in two steps
GROUP = 8

_in_memory = weakref.WeakValueDictionary[int, Array]()


def stored(x: Array) -> Array:
    """Computed once and kept in memory. XLA would compute it anew in every kernel that reads it."""
    return x if x.shape[-1] == 1 or id(x) in _in_memory else at_hand(lax.optimization_barrier(x))


def at_hand(x: Array, *sources: Array) -> Array:
    """Note that x costs only a read, if that is true of the arrays of which it is a view."""
    if all(id(source) in _in_memory for source in sources):
        _in_memory[id(x)] = x
    return x


def widen(x: Array, shape: Sequence[int]) -> Array:
    is_read_again = x.size // x.shape[-1] < math.prod(shape[:-1])
    return jnp.broadcast_to(stored(x) if is_read_again else x, shape)


def entries(x: Array, axis: int) -> Iterator[Array]:
    return (lax.index_in_dim(x, at, axis, keepdims=False) for at in range(x.shape[axis]))


def padded(x: Array, axis: int, before: int, after: int, filler: ArrayLike = 0) -> Array:
    """XLA's own padding tests every entry's place, and its concatenation copies whole rows."""

    def margin(size: int) -> Array:
        return jnp.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), filler, x.dtype)

    parts = [stored(part) for part in (margin(before), x, margin(after)) if part.size]
    return stored(jnp.concatenate(parts, axis)) if before or after else x


def fold(combine: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    """Reduce one axis."""
    length, x = x.shape[axis], stored(x)
    if length <= MOST_TERMS:
        return stored(functools.reduce(combine, entries(x, axis)))
    size = length // GROUP
    groups = (lax.slice_in_dim(x, at * size, (at + 1) * size, axis=axis) for at in range(GROUP))
    rest = (lax.index_in_dim(x, at, axis, keepdims=False) for at in range(GROUP * size, length))
    total = fold(combine, functools.reduce(combine, groups), axis)
    return stored(functools.reduce(combine, rest, total))


def running(x: Array, axis: int, reverse: bool) -> Array:
    """The cumulative sum."""
    length, x = x.shape[axis], stored(x)
    if length <= 2 * GROUP:
        return stored(_partial_sums(x, axis, lax.le if reverse else lax.ge))
    x = padded(x, axis, 0, -length % GROUP)
    groups = x.reshape(*x.shape[:axis], -1, GROUP, *x.shape[axis + 1 :])
    before = stored(
        _partial_sums(fold(lax.add, groups, axis + 1), axis, lax.lt if reverse else lax.gt)
    )
    sums = _partial_sums(groups, axis + 1, lax.le if reverse else lax.ge)
    sums = stored(sums + jnp.expand_dims(before, axis + 1))
    return lax.slice_in_dim(sums.reshape(x.shape), 0, length, axis=axis)


def _partial_sums(x: Array, axis: int, counts: Callable[[Array, Array], Array]) -> Array:
    """At each place, the sum of the entries `at` for which `counts(place, at)`."""
    places = lax.broadcasted_iota(jnp.int32, x.shape, axis)
    terms = (
        jnp.where(counts(places, jnp.int32(at)), lax.slice_in_dim(x, at, at + 1, axis=axis), 0)
        for at in range(x.shape[axis])
    )
    return functools.reduce(lax.add, terms)
