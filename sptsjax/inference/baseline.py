"""What earlier rewards say of the next one. It is fixed before the draw, so it biases nothing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import rows

# Each mean forgets at this rate. The first is subtracted, and the others' gaps to it are controls.
RATES = 1 / 16, 1 / 2, 0.0
OWN_RATE = 1 / 8


class Means(NamedTuple):
    """They start as zeros."""

    rewards: Array  # how many so far
    recent: Array  # one for each of RATES
    by_user: Array | None  # (users, 2): each one's count and mean


def blank_means(users: int | None) -> Means:
    return Means(jnp.zeros(()), jnp.zeros(len(RATES)), jnp.zeros((users, 2)) if users else None)


def foresee(means: Means, user: Array, reward: Array, counts: Array) -> tuple[Means, Array]:
    """The means with this reward, if it `counts`; and the level and the gaps from before it."""
    count, recent, by_user = means
    level, gaps = recent[0], [*(recent[1:] - recent[0])]
    if by_user is not None:
        own_count, own = rows.read(by_user, user)
        own = jnp.where(own_count > 0, own, level)
        gaps.append(own - level)
        own += counts * jnp.maximum(1 / (own_count + 1), OWN_RATE) * (reward - own)
        by_user = rows.written(by_user, user, jnp.stack([own_count + counts, own]))
    recent += counts * jnp.maximum(1 / (count + 1), jnp.array(RATES)) * (reward - recent)
    return Means(count + counts, recent, by_user), jnp.stack([level, *gaps])


@jax.jit
def foresee_all(means: Means, users: Array, rewards: Array, counts: Array) -> tuple[Means, Array]:
    return jax.lax.scan(lambda means, row: foresee(means, *row), means, (users, rewards, counts))
