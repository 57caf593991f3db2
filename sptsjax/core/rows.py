"""A stack: many states of one shape, of which a step reads and writes only a few."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sptsjax.core.errors import InputError
from sptsjax.core.operations import either
from sptsjax.core.trees import bytes_of, shapes_of
from sptsjax.core.types import PyTree

MAX_STACK_BYTES = 10**9
FEWEST_APART = 1000  # numbers; a smaller stack costs little to copy
IS_OLD_XLA = jax.__version_info__ < (0, 11)
_NEVER = np.iinfo(np.int32).min
_AS_GIVEN = {"allow_negative_indices": False}


def stacked(row: PyTree, count: int, of_what: str) -> PyTree:
    """`count` copies, along a new first axis of every array."""
    check_size(count * bytes_of(shapes_of(row)), f"{count:,} {of_what}")
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), row)


def check_size(size: int, of_what: str) -> None:
    if size > MAX_STACK_BYTES:
        raise InputError(
            f"one run would keep {size / 1e9:,.1f} GB for {of_what}, and the limit is "
            f"{MAX_STACK_BYTES / 1e9:g} GB; use fewer of those, or fewer features"
        )


def read(stack: PyTree, at: Array) -> PyTree:
    def row_of(x: Array) -> Array:
        return lax.dynamic_slice(x, _corner(x, at), (1, *x.shape[1:]), **_AS_GIVEN).squeeze(0)

    def apart(x: Array) -> Array:
        # XLA would fuse the read into whatever uses it, and then copy the stack to write it.
        if not IS_OLD_XLA:
            return lax.optimization_barrier(row_of(x))
        # This XLA drops barriers before it fuses, but not a loop whose one turn it cannot foresee.
        first = jnp.int32(at) != _NEVER, jnp.zeros_like(row_of(x))
        return lax.while_loop(lambda c: c[0], lambda c: (~c[0], row_of(x)), first)[1]

    def by_form(x: Array) -> Array:
        plainly = functools.partial(row_of, x)
        is_small = x.size < FEWEST_APART
        return plainly() if is_small else either(plainly, functools.partial(apart, x), plainly)

    return jax.tree.map(by_form, stack)


def written(stack: PyTree, at: Array, row: PyTree, old: PyTree = None) -> PyTree:
    """With this row at `at`, which inside a loop is written in place.

    Give the `old` row too, if that was read and the new one is not computed from it.
    """

    def with_row(x: Array, new: Array, old: Array) -> Array:
        place = after(at, old) if x.size >= FEWEST_APART else at
        return lax.dynamic_update_slice(x, jnp.expand_dims(new, 0), _corner(x, place), **_AS_GIVEN)

    return jax.tree.map(with_row, stack, row, row if old is None else old)


def after(at: Array, earlier: Array) -> Array:
    """`at`. An old XLA copies a stack unless it sees that each write must wait for every read."""
    if not IS_OLD_XLA:
        return at
    return jnp.where((jnp.int32(at) == _NEVER) & (jnp.ravel(earlier)[0] != 0), 0, at)


def _corner(x: Array, at: Array) -> list[ArrayLike]:
    # JAX's shorthands are calls, in which the compiler would not see a row being written.
    return [jnp.int32(at), *[np.int32(0)] * (x.ndim - 1)]
