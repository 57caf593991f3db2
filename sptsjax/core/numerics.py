"""Arithmetic that JAX lacks, or does slowly."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

# From Giles (2012), "Approximating the erfinv function", as XLA computes it.
ERF_INV_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
                  -0.00125372503, -0.00417768164, 0.246640727, 1.50140941)  # fmt: skip
ERF_INV_TAILS = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                 -0.0076224613, 0.00943887047, 1.00167406, 2.83297682)  # fmt: skip


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and the part of the true sum that rounding has kept out of it.

    A plain float32 sum stops growing after about 10^7 terms and is biased long before.
    """
    # Told to keep the term and to write the total last, XLA updates matrices in place.
    in_order = lax.optimization_barrier if jnp.ndim(total) > 1 else lambda arrays: arrays
    term = in_order(term + lost)
    total, term, lost = in_order((total, term, term - ((total + term) - total)))
    return total + term, lost


def erf_inv(x: Array) -> Array:
    """For float32. Pallas has no rule for it, and XLA's own is slow on arrays."""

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


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, for a bottom that is not negative. Over 0, it is 0 if top is, or else huge."""
    return top / jnp.maximum(bottom, jnp.finfo(bottom.dtype).tiny)
