"""The running ridge regression (B, y, t) that every learning policy keeps."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.numerics import compensated_add


class State(NamedTuple):
    """A policy's state. The estimate of mu is B^-1 y."""

    B: Array  # (dim, dim)
    y: Array  # (dim,)
    t: Array  # rounds seen
    B_lost: Array  # what rounding has kept out of B and y so far
    y_lost: Array
    baseline: Any = ()  # the reward baseline's memory


def prior(dim: int, ridge: float) -> State:
    """B = ridge I and y = 0."""
    zero = jnp.zeros((dim, dim))
    B = jnp.where(jnp.eye(dim, dtype=bool), ridge, zero)
    return State(B, zero[0], jnp.zeros((), jnp.int32), zero, zero[0])


def accumulate(state: State, dB: Array, dy: Array) -> State:
    """B += dB and y += dy."""
    B, B_lost = compensated_add(state.B, state.B_lost, dB)
    y, y_lost = compensated_add(state.y, state.y_lost, dy)
    return State(B, y, state.t + 1, B_lost, y_lost, state.baseline)


def regress(state: State, features: Array, reward: Array) -> State:
    """Add one observation to an ordinary least-squares fit."""
    features = lax.optimization_barrier(features)  # or XLA recomputes them for every entry of B
    return accumulate(state, jnp.outer(features, features), features * reward)


def factor(state: State) -> Array:
    """The lower-triangular L with B = L L^T."""
    # On collinear features the ridge can fall below B's last digit. Raising the diagonal by a
    # few units in the last place keeps the rounded B positive definite.
    dim = len(state.y)
    lift = 2 * dim**0.5 * float(jnp.finfo(state.B.dtype).eps)
    B = jnp.where(_diagonal(dim), state.B * (1 + lift), state.B)
    return lax.linalg.cholesky(B, symmetrize_input=False)


@functools.cache
def _diagonal(dim: int) -> np.ndarray:
    """One shared mask lets XLA merge two factors of the same B; in a loop, `jnp.eye` does not."""
    return np.eye(dim, dtype=bool)


def whiten(state: State, rows: Array) -> tuple[Array, Array]:
    """For each row b, return b.mu_hat and L^-1 b, whose length is |b| = sqrt(b^T B^-1 b)."""
    # BLAS solves a last, short group of columns by other code, whose rounding would split ties.
    padding = jnp.zeros((-(1 + len(rows)) % 8, len(state.y)))
    columns = jnp.vstack([state.y, rows, padding]).T
    white = lax.linalg.triangular_solve(factor(state), columns, left_side=True, lower=True).T
    white_y, white = white[0], white[1 : 1 + len(rows)]
    return (white * white_y).sum(1), white


def solve(state: State, shift: Array | float = 0.0) -> Array:
    """mu_hat = B^-1 y. With shift = v z, mu_tilde = L^-T (L^-1 y + v z)."""
    L = factor(state)
    white = lax.linalg.triangular_solve(L, state.y[None], lower=True, transpose_a=True)
    return lax.linalg.triangular_solve(L, white + shift, lower=True)[0]
