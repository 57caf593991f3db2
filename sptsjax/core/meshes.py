"""Formulas for one run, called on arrays whose types say how they are split between devices."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh

from sptsjax.core import checks
from sptsjax.core.types import PyTree

Result = TypeVar("Result")


def on_any_mesh(function: Callable[..., Result]) -> Callable[..., Result]:
    """Leave the split of a `vmap`'s runs to XLA. JAX has no type for that of a batched solve."""

    @functools.wraps(function)
    def call(*arguments: PyTree) -> Result:
        leaves, tree = jax.tree.flatten(arguments)
        traced = {at: x for at, x in enumerate(leaves) if checks.is_traced(x)}
        meshes = (jax.typeof(x).sharding.mesh for x in traced.values())
        if (mesh := next((x for x in meshes if x.explicit_axes), None)) is None:
            return function(*arguments)

        def of_traced(given: dict[int, Array]) -> Result:
            return function(*jax.tree.unflatten(tree, map(given.get, range(len(leaves)), leaves)))

        with use_abstract_mesh(mesh):
            return auto_axes(of_traced, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(
                traced
            )

    return call


def scan(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]], first: PyTree, xs: PyTree
) -> tuple[PyTree, PyTree]:
    """`lax.scan`. Under `shard_map`, the carry's type must say from the start where it may vary."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return lax.scan(step, first, xs)
    once = jax.make_jaxpr(step)(first, jax.tree.map(lambda x: x[0], xs))
    axes = frozenset[str]().union(*map(_varying_axes, (*once.in_avals, *once.out_avals)))

    def marked(x: Array) -> Array:
        return lax.pcast(x, tuple(axes - _varying_axes(jax.typeof(x))), to="varying")

    def marked_step(carry: PyTree, x: PyTree) -> tuple[PyTree, PyTree]:
        carry, y = step(carry, x)
        return jax.tree.map(marked, carry), y

    return lax.scan(marked_step, jax.tree.map(marked, first), xs)


def _varying_axes(like: Any) -> frozenset[str]:
    return like.manual_axis_type.varying
