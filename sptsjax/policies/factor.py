"""A regression in factored form, B = L diag(D) L^T, which each round updates in place.

Rounding B itself loses whatever lies below its last digit. In float32 that is all the variation of
a latitude or a year beside a constant. Here, row j of L regresses feature j on the earlier ones,
and D_j is the sum of squares that is left, so a feature's mean never swamps its variation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.core import meshes
from sptsjax.core.numerics import compensated_add
from sptsjax.core.operations import either, weighted_sums
from sptsjax.core.triangles import (
    above,
    cholesky,
    low_rank_times_upper,
    solve_unit,
    times_upper,
    unit_upper,
)
from sptsjax.core.types import PyTree


class Factor(NamedTuple):
    """With p = L^-1 b as a row's coordinates, b.mu_hat = p.theta and b^T B^-1 b = sum p^2 / D."""

    U: Array  # (dim, dim): L^T, which is upper triangular with ones on its diagonal
    D: Array  # (dim,)
    theta: Array  # (dim,)
    U_lost: Array  # what rounding has kept out of each of those so far
    D_lost: Array
    theta_lost: Array


def exact(L: Array, D: Array, theta: Array) -> Factor:
    return Factor(
        unit_upper(L.T), D, theta, jnp.zeros_like(L), jnp.zeros_like(D), jnp.zeros_like(theta)
    )


def diagonal(D: Array, theta: Array) -> Factor:
    """One to choose from, and not to update. Its U is empty, which stands for the identity."""
    return exact(jnp.zeros((0, 0)), D, theta)


@meshes.on_any_mesh
@jax.jit
def of(B: Array, y: Array) -> Factor:
    """Factor B afresh."""
    L, root = _cholesky(_lifted(B))
    return exact(L, root**2, solve_unit(L.T, y[None])[0] * (root**-1) ** 2)


@jax.jit
def coordinates(factor: Factor, rows: Array) -> Array:
    """L^-1 b for each row b."""
    return solve_unit(factor.U, rows) if factor.U.size else rows


def inverse_D(factor: Factor) -> Array:
    """Every round takes this root anyway, and a division would cost far more than its square."""
    return lax.rsqrt(factor.D) ** 2


def as_theta(factor: Factor, mu: Array) -> Array:
    """L^T mu: what theta would be if mu were the estimate."""
    return mu + jnp.where(above(len(mu)), factor.U * mu, 0).sum(1)


def whiten(factor: Factor, p: Array) -> tuple[Array, Array]:
    """For rows with these coordinates, b.mu_hat and D^-1/2 L^-1 b."""
    return (p * factor.theta).sum(1), p * lax.rsqrt(factor.D)


def shifted(factor: Factor, shift: Array) -> Array:
    return factor.theta + shift * lax.rsqrt(factor.D)


@meshes.on_any_mesh
@jax.jit
def solve(factor: Factor, shift: Array | None = None) -> Array:
    """mu_hat, or with `shift`, mu_hat + L^-T D^-1/2 shift."""
    theta = factor.theta if shift is None else shifted(factor, shift)
    return solve_unit(factor.U, theta[None], transposed=False)[0] if factor.U.size else theta


@jax.jit
def add_one(factor: Factor, p: Array, weight: Array, moment: Array) -> Factor:
    """B += weight b b^T and y += moment b, in d^2 steps, for the row b with coordinates p.

    This is method C1 of Gill, Golub, Murray and Saunders (1974).
    """
    U, theta = factor.U, factor.theta
    scaled = p * inverse_D(factor)
    shrink = 1 / (1 + weight * jnp.cumsum(p * scaled))
    gain = scaled * shrink
    return _plus(
        factor,
        low_rank_times_upper(weight * gain[None], p[None], U),
        weight * p * p * jnp.pad(shrink[:-1], (1, 0), constant_values=1),
        gain * (moment - weight * jnp.cumsum(p * theta)),
    )


@jax.jit
def add_few(factor: Factor, p: Array, weights: Array, moments: Array) -> Factor:
    """`add_one` for k rows at once, in k d^2 steps.

    It factors D + p^T diag(weights) p a column at a time. What is left of that matrix is always
    p^T M p beside D, so only the k x k matrix M need be kept.
    """

    def eliminate(left: tuple[Array, Array], column: tuple[Array, ...]) -> tuple[PyTree, PyTree]:
        (M, moments), (p, lift, D, theta) = left, column
        pull = M @ p
        dD = pull @ p + lift
        gain, dtheta = pull * (1 / (D + dD)), (moments @ p - dD * theta) / (D + dD)
        return (M - jnp.outer(pull, gain), moments - pull * (theta + dtheta)), (gain, dD, dtheta)

    U, D, theta = factor[:3]
    columns = p.T, _lift(D) * (weights @ (p * p)), D, theta
    _, (gains, dD, dtheta) = meshes.scan(eliminate, (_on_diagonal(weights), moments), columns)
    return _plus(factor, low_rank_times_upper(gains.T, p, U), dD, dtheta)


@jax.jit
def add(factor: Factor, dB: Array, dy: Array) -> Factor:
    """B += dB and y += dy, where both are sums over rows' coordinates, and not over the rows."""
    U, D, theta = factor[:3]
    dB = _lifted(dB)
    G, root = _cholesky(dB + _on_diagonal(D))  # the new L is L (I + G)
    # Each change is found directly. As a difference of new and old, it would be all rounding.
    below = above(len(D)).T
    dD = jnp.diagonal(dB) - jnp.where(below, (G * root) ** 2, 0).sum(1)
    surprise = dy - dD * theta - jnp.where(below, G * (root**2 * theta), 0).sum(1)
    dtheta = solve_unit(G.T, surprise[None])[0] * (root**-1) ** 2
    return _plus(factor, times_upper(G.T, U), dD, dtheta)


def mixture(first: Factor, second: Factor, share: Array) -> Factor:
    """This share of the first's B and y, and the rest of the second's. No B is ever rounded."""
    p, weights = coordinates(first, unit_upper(second.U)), (1 - share) * second.D
    scaled = exact(first.U.T, share * first.D, first.theta)
    return add(scaled, *weighted_sums(p, weights, weights * second.theta))


def plus_y(factor: Factor, dy: Array) -> Factor:
    return factor._replace(
        theta=factor.theta + coordinates(factor, dy[None])[0] * inverse_D(factor)
    )


def inverse(factor: Factor) -> Array:
    """B^-1."""
    _, white = whiten(factor, coordinates(factor, jnp.eye(len(factor.D))))
    return white @ white.T


def allow_for_rounding(factor: Factor, squares: Array) -> Factor:
    """Have the next update add to D the rounding error of features with these squares.

    Otherwise a large feature that others determine would get a large coefficient for its rounding.
    """
    last_digits = 4 * float(jnp.finfo(squares.dtype).eps)
    return factor._replace(D_lost=factor.D_lost + last_digits**2 * squares)


def _plus(factor: Factor, *changes: Array) -> Factor:
    totals, lost = zip(*map(compensated_add, factor[:3], factor[3:], changes))
    U = either(lambda: unit_upper(totals[0]), lambda: totals[0])
    return Factor(U, *totals[1:], *lost)


def _lift(like: Array) -> float:
    """On collinear features the ridge can fall below B's last digit. Raising the diagonal by a few
    units in the last place keeps the rounded B positive definite.
    """
    return 2 * len(like) ** 0.5 * float(jnp.finfo(like.dtype).eps)


def _lifted(B: Array) -> Array:
    return jnp.where(np.eye(len(B), dtype=bool), B * (1 + _lift(B)), B)


def _cholesky(B: Array) -> tuple[Array, Array]:
    """L below its diagonal, and the root of D."""
    lower = cholesky(B)
    root = jnp.diagonal(lower)
    return jnp.where(above(len(B)).T, lower * root**-1, 0), root


def _on_diagonal(entries: Array) -> Array:
    return jnp.where(jnp.eye(len(entries), dtype=bool), entries, 0)
