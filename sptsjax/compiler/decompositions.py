"""Primitives that JAX spells out only as it lowers them, written in others that have rules."""

import functools
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from sptsjax.core.types import Key


def decomposed(equation: JaxprEqn) -> ClosedJaxpr:
    function = functools.partial(DECOMPOSITIONS[equation.primitive.name], **equation.params)
    return jax.make_jaxpr(function)(*(x.aval for x in equation.invars))


def _gamma(key: Key, shapes: Array, log_space: bool, **_: object) -> Array:
    # Only JAX's own sampler draws the same numbers. If it moves, the round takes another form.
    from jax._src.random.core import _gamma_one

    keys = jax.vmap(lambda one: jax.random.split(one, shapes.size // key.size))(key.ravel())
    draw: Any = functools.partial(_gamma_one, log_space=log_space)
    return jax.vmap(draw)(keys.ravel(), shapes.ravel()).reshape(shapes.shape)


def _expanded(*operands: Array, _prim: Any) -> list[Array]:
    """A primitive that carries its own definition, as `searchsorted` does."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


DECOMPOSITIONS: dict[str, Any] = {
    "call_hi_primitive": _expanded,
    "random_gamma": _gamma,
}
