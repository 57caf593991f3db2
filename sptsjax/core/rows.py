"""A stack: many states of one shape, of which a step reads and writes only a few."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sptsjax.core.errors import InputError
from sptsjax.core.trees import bytes_of, shapes_of
from sptsjax.core.types import PyTree

MAX_STACK_BYTES = 10**9
_AS_GIVEN = {"allow_negative_indices": False}


def stacked(row: PyTree, count: int, of_what: str) -> PyTree:
    """`count` copies, along a new first axis of every array."""
    if (size := count * bytes_of(shapes_of(row))) > MAX_STACK_BYTES:
        raise InputError(
            f"one run would keep {size / 1e9:,.1f} GB for {count:,} {of_what}, and the limit is "
            f"{MAX_STACK_BYTES / 1e9:g} GB; use fewer of those, or fewer features"
        )
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), row)


def read(stack: PyTree, at: Array) -> PyTree:
    def row_of(x: Array) -> Array:
        return lax.dynamic_slice(x, _corner(x, at), (1, *x.shape[1:]), **_AS_GIVEN).squeeze(0)

    return jax.tree.map(row_of, stack)


def written(stack: PyTree, at: Array, row: PyTree) -> PyTree:
    """With this row at `at`. Inside a loop, XLA writes it in place."""

    def with_row(x: Array, new: Array) -> Array:
        return lax.dynamic_update_slice(x, jnp.expand_dims(new, 0), _corner(x, at), **_AS_GIVEN)

    return jax.tree.map(with_row, stack, row)


def _corner(x: Array, at: Array) -> list[ArrayLike]:
    # JAX's shorthands are calls, in which the compiler would not see a row being written.
    return [jnp.int32(at), *[np.int32(0)] * (x.ndim - 1)]
