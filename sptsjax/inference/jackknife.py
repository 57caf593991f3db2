"""Weighted least squares from sums of products, with errors from leaving out each group of rows.

A row is (controls, X, reward), and `sums` adds up its weighted outer product with itself. Only the
coefficients of X are reported.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import meshes, rows
from sptsjax.core.errors import InputError
from sptsjax.core.triangles import cholesky, solve_unit
from sptsjax.core.types import PyTree

REFERENCES = None, "played", "uniform"
MOST_WEIGHT_LACKING = 0.02
LEAST_REALISED = 0.01  # of the variation in X that the probabilities promised
MOST_RESTING_ON_ONE = 100  # times its variance, that leaving out a group may add to a coefficient's


class Fit(NamedTuple):
    theta: Array  # (columns,)
    root: Array  # (columns, columns), with root^T root = M^-1
    ridge: Array  # (columns,), just enough to factor M where columns are collinear
    variance: Array  # (dim,), of each coefficient of X if the noise's were 1
    is_identified: Array  # (dim,)


class Spread(NamedTuple):
    """Sums over the groups, of what leaving one out does to each coefficient of X."""

    changes: Array  # squared
    losses: Array  # the rise in `Fit.variance`, as a share of it
    squared_losses: Array


class Conclusion(NamedTuple):
    """It is NaN for a coefficient that is not identified."""

    estimate: Array
    se: Array
    freedom: Array  # the degrees of Student's t


@jax.jit
@jax.default_matmul_precision("highest")
def fit(sums: Array, promised: Array) -> Fit:
    """`promised` is (dim, dim): about what the probabilities led one to expect of sum X X^T."""
    M, dim, eps = sums[:-1, :-1], len(promised), float(jnp.finfo(sums.dtype).eps)
    controls = len(M) - dim
    promised = jnp.pad(promised + M[controls:, controls:], (controls, 0))
    squares = jnp.diagonal(M)
    sizes = jnp.where(squares > 0, squares, 1)
    # Any coefficients of the controls are valid, so those can afford the larger ridge.
    ridge = 4 * eps * (len(M) + jnp.where(jnp.arange(len(M)) < controls, 256, 16)) * sizes
    root = _root(M, ridge)

    # Add a faint prior. A coefficient is identified if most of its variance still comes from data.
    prior = LEAST_REALISED * promised + jnp.diag(eps**0.6 * sizes + ridge)
    inverse = (with_prior := _root(M + prior, ridge)).T @ with_prior[:, controls:]
    is_identified = (inverse * (prior @ inverse)).sum(0) < jnp.diagonal(inverse[controls:]) / 2
    theta = root.T @ (root @ sums[:-1, -1])
    return Fit(theta, root, ridge, (root[:, controls:] ** 2).sum(0), is_identified)


@jax.default_matmul_precision("highest")
def without_group(found: Fit, sums: Array, group: Array) -> Spread:
    root = _root((sums - group)[:-1, :-1], found.ridge)
    score, of_X = group[:-1, -1] - group[:-1, :-1] @ found.theta, root[:, -len(found.variance) :]
    loss = (of_X**2).sum(0) / found.variance - 1
    return Spread(((root @ score) @ of_X) ** 2, loss, loss**2)


def over_groups(function: Callable[[Array], PyTree], groups: Array) -> PyTree:
    """The sum of its results. Read by their numbers, the rows of a stack become columns."""

    def add(total: PyTree, at: Array) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(rows.read(groups, at))), None

    like = jax.eval_shape(function, jax.ShapeDtypeStruct(groups.shape[1:], groups.dtype))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like)
    return meshes.scan(add, zeros, jnp.arange(len(groups), dtype=jnp.int32))[0]


@jax.jit
def without_each_group(found: Fit, sums: Array, groups: Array) -> Spread:
    return over_groups(functools.partial(without_group, found, sums), groups)


@jax.jit
def conclude(found: Fit, spread: Spread, most_freedom: Array) -> Conclusion:
    """The freedom is less where a few groups carry most of a coefficient (Satterthwaite's rule)."""
    freedom = jnp.minimum(spread.losses**2 / spread.squared_losses, most_freedom)
    is_known = found.is_identified & (spread.losses < MOST_RESTING_ON_ONE) & (most_freedom > 0)
    parts = found.theta[-len(freedom) :], jnp.sqrt(spread.changes), jnp.maximum(freedom, 1)
    return Conclusion(*(jnp.where(is_known, part, jnp.nan) for part in parts))


def lacks_support(events: Any, weights: Any, squares: Any) -> Any:
    """Weights for uniform play average 1, unless some arms had no real chance to be shown."""
    noise = 4 * abs(squares - weights**2 / events) ** 0.5
    return weights + noise < (1 - MOST_WEIGHT_LACKING) * events


def check_users(users: int, coefficients: int) -> None:
    if users <= coefficients:
        raise InputError(
            f"errors clustered by user need more users than coefficients, and there are {users} "
            f"and {coefficients}; use fewer features or controls, or turn off `cluster`, which is "
            "valid if all the users have the same mu"
        )


def _root(M: Array, ridge: Array) -> Array:
    """L^-1, where L L^T is M with the ridge."""
    L = cholesky(M + jnp.diag(ridge))
    scale = 1 / jnp.diagonal(L)
    return (solve_unit((L * scale).T, jnp.eye(len(L), dtype=L.dtype)) * scale).T
