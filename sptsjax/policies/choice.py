"""Turning scores into probabilities, and probabilities into an arm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Decision(NamedTuple):
    """What a policy chose, and with what probabilities."""

    arm: Array  # int32; -1 if no arm could be chosen (an empty pool, or non-finite scores)
    probs: Array  # (arms,)


def uniform_over(allowed: Array) -> Array:
    """Equal probabilities on the allowed entries of the last axis."""
    weights = allowed.astype(float)
    return weights * (1 / weights.sum(-1, keepdims=True))


def greedy(scores: Array, available: Array) -> Array:
    """Equal probabilities on the available arms that have the top score."""
    scores = jnp.where(available, scores, -jnp.inf)
    return uniform_over(available & (scores == scores.max(-1, keepdims=True)))


def best_under(mu: Array, rows: Array, available: Array) -> Array:
    """`greedy` on the scores b_i.mu. Scored from one arm, what all arms share costs no digits."""
    return greedy(((rows - jnp.asarray(rows)[available.argmax()]) * mu).sum(1), available)


def draw(key: Array, probs: Array) -> Decision:
    """Draw an arm from `probs`. An arm of probability zero is never drawn."""
    below = jnp.cumsum(probs)
    point = jax.random.uniform(key, dtype=jnp.float32) * below[-1]
    reached = (probs > 0) & (below - probs <= point)
    arm = jnp.where(reached, jnp.arange(len(probs), dtype=jnp.int32), -1).max()
    return Decision(arm, probs)
