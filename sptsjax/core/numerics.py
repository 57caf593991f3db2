"""Sums that stay accurate over any number of rounds."""

from jax import Array


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and the part of the true sum that rounding has kept out of it.

    A plain float32 sum stops growing after about 10^7 terms and is biased long before.
    """
    term = term + lost
    new_total = total + term
    return new_total, term - (new_total - total)
