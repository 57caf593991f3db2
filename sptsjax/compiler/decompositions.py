"""Primitives that JAX spells out only as it lowers them, written in others that have rules."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from sptsjax.core.types import Key

# From Giles (2012), "Approximating the erfinv function", as XLA computes it.
ERF_INV_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
                  -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)  # fmt: skip
ERF_INV_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                 -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)  # fmt: skip


def decomposed(equation: JaxprEqn) -> ClosedJaxpr:
    function = functools.partial(DECOMPOSITIONS[equation.primitive.name], **equation.params)
    return jax.make_jaxpr(function)(*(x.aval for x in equation.invars))


def erf_inv(x: Array) -> Array:
    """For float32. Pallas has no rule for it, and XLA cuts its own into several kernels."""

    def polynomial(coefficients: Sequence[float], at: Array) -> Array:
        total = at * coefficients[0] + coefficients[1]
        for coefficient in coefficients[2:]:
            total = total * at + coefficient
        return total

    w = -lax.log((1 - x) * (1 + x))
    tails = polynomial(ERF_INV_TAILS, w * lax.rsqrt(w) - 3)
    return x * jnp.where(
        w < 5, polynomial(ERF_INV_CENTRE, w - 2.5), jnp.where(w < jnp.inf, tails, w)
    )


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
