"""Turning scores into probabilities, and probabilities into an arm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core.operations import row_products
from sptsjax.core.types import Key


class Decision(NamedTuple):
    """What a policy chose, and with what probabilities.

    Attributes:
        arm: () of int32, counted from 0. It is -1 if no arm could be chosen, because none was
            available or the scores were not finite.
        probs: (arms,), the probability with which each arm was to be played.

    Example:
        >>> decision = sx.Uniform().act(jax.random.key(0), (), np.eye(2), available=[False, True])
        >>> int(decision.arm), decision.probs.tolist()
        (1, [0.0, 1.0])
    """

    arm: Array  # int32; -1 if no arm could be chosen (an empty pool, or non-finite scores)
    probs: Array  # (arms,)


class Played(Decision):
    """A decision whose arm is known to exist, so that `update` need not keep the old state."""


def uniform_over(allowed: Array) -> Array:
    """Equal probabilities on the allowed entries of the last axis."""
    weights = allowed.astype(float)
    return weights * (1 / weights.sum(-1, keepdims=True))


def greedy(scores: Array, available: Array) -> Array:
    """Put all the probability on the available arm with the top score. Arms that tie share it.

    Args:
        scores: (arms,), where more is better. Leading axes are treated as a batch.
        available: (arms,) of bool.

    Returns:
        (arms,), probabilities to pass to `draw`.

    Example:
        >>> print(sx.greedy(jnp.array([2.0, 9.0, 2.0]), jnp.array([True, False, True])))
        [0.5 0.  0.5]
    """
    scores = jnp.where(available, scores, -jnp.inf)
    return uniform_over(available & (scores == scores.max(-1, keepdims=True)))


def best_under(mu: Array, rows: Array, available: Array) -> Array:
    """`greedy` on the scores b_i.mu. Scored from one arm, what all arms share costs no digits."""
    return greedy(row_products(rows - jnp.asarray(rows)[available.argmax()], mu), available)


def draw(key: Key, probs: Array) -> Decision:
    """Draw an arm at random. An arm of probability zero is never drawn.

    Args:
        key: a JAX random key.
        probs: (arms,), the probability of each arm.

    Returns:
        A `Decision` of the arm and `probs`. The arm is -1 if `probs` is all zero or holds NaN.

    Example:
        >>> int(sx.draw(jax.random.key(0), jnp.array([0.0, 0.0, 1.0])).arm)
        2
    """
    below = jnp.cumsum(probs)
    point = jax.random.uniform(key, dtype=jnp.float32) * below[-1]
    reached = (probs > 0) & (below - probs <= point)
    arm = jnp.where(reached, jnp.arange(len(probs), dtype=jnp.int32), -1).max()
    return Decision(arm, probs)
