"""Sums that stay accurate over any number of rounds."""

import jax.numpy as jnp
from jax import Array, lax


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and the part of the true sum that rounding has kept out of it.

    A plain float32 sum stops growing after about 10^7 terms and is biased long before.
    """
    # Told to keep the term and to write the total last, XLA updates matrices in place.
    in_order = lax.optimization_barrier if jnp.ndim(total) > 1 else lambda arrays: arrays
    term = in_order(term + lost)
    total, term, lost = in_order((total, term, term - ((total + term) - total)))
    return total + term, lost
