"""Sums that stay accurate over any number of rounds."""

import jax.numpy as jnp
from jax import Array, lax


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and the part of the true sum that rounding has kept out of it.

    A plain float32 sum stops growing after about 10^7 terms and is biased long before.
    """
    term = term + lost
    if term.ndim < 2:
        new_total = total + term
        return new_total, term - (new_total - total)
    # XLA updates both matrices in place only if it keeps the term, and makes the sum twice.
    term, one = (lax.optimization_barrier(x) for x in (term, jnp.ones((), term.dtype)))
    return total + term, term - ((total + term * one) - total)
