"""The running ridge regression (B, y, t) that every learning policy keeps."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sptsjax.core.numerics import compensated_add
from sptsjax.core.operations import either, weighted_sums
from sptsjax.core.triangles import mirrored
from sptsjax.core.types import PyTree
from sptsjax.policies import factor
from sptsjax.policies.factor import Factor

# With this many features for each term, d^2 steps for each beat d^3 for them all.
IN_SCALARS, IN_COLUMNS, IN_ARRAYS, IN_CPU_ARRAYS = 6, 3, 12, 1.5
LARGEST_IN_CACHE = 128  # features; beyond this, many terms would need too much memory on a CPU too


class _Fields(NamedTuple):
    B: Array  # (dim, dim)
    y: Array  # (dim,)
    t: Array  # rounds seen
    B_lost: Array  # what rounding has kept out of B and y so far
    y_lost: Array
    baseline: PyTree = ()  # the reward baseline's memory
    factor: Factor | None = None  # the same regression, factored; if None, B is factored on use


class State(_Fields):
    """What a built-in policy has learned: a ridge regression, whose estimate is mu_hat = B^-1 y.

    It is a named tuple of ordinary arrays. To change a field, use `_replace`, which keeps `factor`
    in step with a new B or y.

    Attributes:
        B: (dim, dim), the ridge plus a weighted sum of outer products of contexts.
        y: (dim,), a sum of contexts weighted by rewards.
        t: (), how many rounds the policy has learned from.
        B_lost: (dim, dim), what rounding has kept out of B so far. It is added back later.
        y_lost: (dim,), the same for y.
        baseline: the memory of the reward baseline, which is empty if there is none.
        factor: the same regression in factored form, which is faster and more accurate to use. If
            it is None, B is factored whenever it is needed.

    Example:
        >>> policy = sx.SemiparametricTS()
        >>> state = policy.init(2)._replace(B=2 * np.eye(2), y=np.array([1.0, 3.0]))
        >>> print(policy.estimate(state).round(2))
        [0.5 1.5]
    """

    __slots__ = ()

    def _replace(self, **changes: PyTree) -> Self:  # type: ignore[override]
        """A copy with new fields. The factor follows a new B or y."""
        if self.factor is not None and changes.keys() & {"B", "y"} and "factor" not in changes:
            B, y = (jnp.asarray(changes.get(name, getattr(self, name)), float) for name in "By")
            changes["factor"] = factor.of(B, y)
        return super()._replace(**changes)

    __replace__ = _replace


class Terms(NamedTuple):
    """What one round teaches a regression, as `CentredPolicy.terms` returns it.

        B += sum_k weights_k x_k x_k^T
        y += sum_k moments_k x_k

    Attributes:
        x: (terms, dim), a row for each term.
        weights: (terms,), the weight of each row in B.
        moments: (terms,), the weight of each row in y.

    Example:
        >>> terms = sx.Terms(x=np.eye(2), weights=np.array([1, 2]), moments=np.array([3, 0]))
        >>> dB, dy = terms.sums()
        >>> dB.tolist(), dy.tolist()
        ([[1.0, 0.0], [0.0, 2.0]], [3.0, 0.0])
    """

    x: Array  # (terms, dim)
    weights: Array  # (terms,)
    moments: Array  # (terms,)

    def sums(self) -> tuple[Array, Array]:
        """What to add to B, of shape (dim, dim), and what to add to y, of shape (dim,)."""
        return weighted_sums(*self)


def prior(dim: int, ridge: float, factored: bool = False) -> State:
    """B = ridge I and y = 0. A factor is kept only if asked for, since only `absorb` gains."""
    zero = jnp.zeros((dim, dim))
    B = jnp.where(jnp.eye(dim, dtype=bool), ridge, zero)
    kept = factor.exact(zero, jnp.diagonal(B), zero[0]) if factored else None
    return State(B, zero[0], jnp.zeros((), jnp.int32), zero, zero[0], factor=kept)


def independent(mu_hat: Array, precisions: Array) -> State:
    """A state to choose from, with this estimate and with B = diag(precisions)."""
    kept, B = factor.diagonal(precisions, mu_hat), jnp.diag(precisions)
    return prior(len(B), 1.0)._replace(B=B, y=precisions * mu_hat, factor=kept)


def accumulate(state: State, dB: Array, dy: Array, **changes: PyTree) -> State:
    """B += dB and y += dy."""
    B, B_lost = compensated_add(state.B, state.B_lost, dB)
    y, y_lost = compensated_add(state.y, state.y_lost, dy)
    return state._replace(B=B, y=y, t=state.t + 1, B_lost=B_lost, y_lost=y_lost, **changes)


def absorb(state: State, rows: Array, terms_of: Callable[[Array], Terms]) -> State:
    """Add `terms_of(rows)`. Each x must be a combination of the rows, whatever their basis.

    The factor learns from the rows' coordinates, so it never meets a rounded x x^T.
    """
    raw, kept = terms_of(rows), state.factor
    if kept is not None:
        kept = factor.allow_for_rounding(kept, _squares(raw))
        kept = _add_terms(kept, terms_of(factor.coordinates(kept, rows)), raw.x)
    state = accumulate(state, *raw.sums(), factor=kept)
    return state._replace(B=mirrored(state.B), B_lost=mirrored(state.B_lost), factor=kept)


def _squares(terms: Terms) -> Array:
    """The diagonal of what they add to B. Scalars share its products with B, and round alike."""
    x, weights, _ = terms
    return either(lambda: (x.T * weights * x.T).sum(1), lambda: weights @ (x * x))


def _add_terms(kept: Factor, terms: Terms, raw: Array) -> Factor:
    one_by_one = functools.partial(_one_by_one, kept, terms, raw)
    if len(terms.x) == 1:
        return one_by_one()
    at_once = functools.partial(factor.add_few, kept, *terms)

    def refactor() -> Factor:
        return factor.add(kept, *terms.sums())

    def if_few(few: Callable[[], Factor], features_per_term: float) -> Callable[[], Factor]:
        return few if len(terms.x) * features_per_term <= len(kept.D) else refactor

    on_a_cpu = IN_CPU_ARRAYS if len(kept.D) <= LARGEST_IN_CACHE else IN_ARRAYS
    in_arrays = (if_few(at_once, least) for least in (IN_ARRAYS, IN_COLUMNS, on_a_cpu))
    return either(if_few(one_by_one, IN_SCALARS), *in_arrays)


def _one_by_one(kept: Factor, terms: Terms, raw: Array) -> Factor:
    for k, (p, weight, moment) in enumerate(zip(*terms)):
        # Each update changes the coordinates of the terms after it.
        p = factor.coordinates(kept, raw[k, None])[0] if k else p
        kept = factor.add_one(kept, p, weight, moment)
    return kept


def regress(state: State, features: Array, reward: Array, weight: ArrayLike = 1.0) -> State:
    """Add one observation to a least-squares fit."""
    weights = jnp.full(1, weight, float)
    return absorb(state, features[None], lambda x: Terms(x, weights, weights * reward))


def factor_of(state: State) -> Factor:
    return factor.of(state.B, state.y) if state.factor is None else state.factor


def residual(state: State, mu: Array) -> Array:
    """y - B mu."""
    if (kept := state.factor) is None:
        return state.y - state.B @ mu
    return (kept.D * (kept.theta - factor.as_theta(kept, mu))) @ kept.U


def whiten(state: State, rows: Array) -> tuple[Array, Array]:
    """For each row b, return b.mu_hat and a vector whose length is |b| = sqrt(b^T B^-1 b)."""
    kept = factor_of(state)
    return factor.whiten(kept, factor.coordinates(kept, rows))


def whiten_gaps(state: State, rows: Array) -> tuple[Array, Array]:
    """`whiten` for each row but the first, less the first. Only these gaps decide a choice."""
    if len(rows) == 2:
        return whiten(state, rows[1:] - rows[0])
    # `absorb` needs these same coordinates, so the compiler finds them once.
    kept = factor_of(state)
    p = factor.coordinates(kept, rows)
    return factor.whiten(kept, p[1:] - p[0])


def solve(state: State, shift: Array | None = None) -> Array:
    """mu_hat = B^-1 y. With shift = v z, for standard normal z, a draw from N(mu_hat, v^2 B^-1)."""
    return factor.solve(factor_of(state), shift)
