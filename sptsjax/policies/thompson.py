"""Thompson sampling's draw, and the probability pi with which it plays each arm.

`gaps` and `white` are the arms after the first, as `whiten_gaps` returns them. For z standard
normal, such an arm's lead over the first under mu_tilde ~ N(mu_hat, v^2 B^-1) is
gaps[i] + v white[i].z.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.core.operations import inverse_erf, sum_over
from sptsjax.core.types import Key
from sptsjax.policies.choice import best_under, greedy
from sptsjax.policies.regression import State, solve

DEFAULT_DRAWS = 64
MAX_DRAWS = 1_000_000


def draw_shift(key: Key, dim: int, v: float) -> Array:
    """What `solve` turns into the mu_tilde of `sample_arm`."""
    return v * jax.random.normal(_last_keys(key)[1], (dim,), jnp.float32)


def _last_keys(key: Key) -> Key:
    """Two keys, apart from any that a caller splits from `key`."""
    return jax.random.split(key, 4)[2:]


def sample_arm(key: Key, state: State, contexts: Array, v: float, available: Array) -> Array:
    """The available arm that tops b_i.mu_tilde, for one draw of mu_tilde."""
    mu_tilde = solve(state, draw_shift(key, len(state.y), v))
    lots = jax.random.uniform(_last_keys(key)[0], available.shape, jnp.float32)
    lots = jnp.where(best_under(mu_tilde, contexts, available) > 0, lots, -1)
    won = (lots == lots.max()) & (lots >= 0)
    return jnp.where(won, jnp.arange(len(lots), dtype=jnp.int32), -1).max()


def prob_positive(mean: Array, white: Array, v: float) -> Array:
    """Phi(g.mu_hat / (v |g|)): the probability that g.mu_tilde > 0, and 1/2 for a tie."""
    ratio = mean * lax.rsqrt(2 * (white * white).sum()) / v
    return 0.5 + 0.5 * lax.erf(jnp.where(mean == 0, 0, ratio))


@functools.partial(jax.jit, static_argnames="draws")
def arm_probabilities(
    key: Key, gaps: Array, white: Array, v: float, available: Array, draws: int
) -> Array:
    """pi: exact for two arms, and an unbiased estimate from `draws` draws for more."""
    if len(gaps) == 0:
        return available.astype(float)
    if len(gaps) == 1:
        p = prob_positive(gaps[0], white[0], v)
        return jnp.where(available.all(), jnp.stack([1 - p, p]), available)
    return _share_of_wins(key, gaps, v * _fewest_coordinates(white), available, draws)


def _fewest_coordinates(white: Array) -> Array:
    """Rows with the same inner products and one column for each row.

    This is modified Gram-Schmidt. Unlike a Cholesky factor of the scores' covariance, it does not
    mind arms that coincide, and it gives them equal rows.
    """
    arms, dim = white.shape
    if arms > min(dim // 2, 11):
        return white
    # Fused with the product that made it, a row less its copy would leave that product's rounding.
    # No compiler fuses across a choice.
    white, columns = jnp.where(abs(white) < jnp.inf, white, jnp.nan), []
    for arm in range(arms):
        products = (white * white[0]).sum(1)
        scale = jnp.where(products[0] > 1e-36, lax.rsqrt(products[0]), 0)
        columns.append(jnp.pad(products * scale, (arm, 0)))
        # A copy of this row must leave exactly nothing.
        shares = jnp.where(products == products[0], 1, products * scale * scale)
        white = white[1:] - jnp.outer(shares[1:], white[0])
    return jnp.stack(columns, axis=1)


def _share_of_wins(key: Key, gaps: Array, spread: Array, available: Array, draws: int) -> Array:
    """Count top scores over antithetic pairs from a randomly shifted lattice.

    The shift makes every point exactly normal; the lattice spreads the points evenly.
    """
    pairs, dim = math.ceil(draws / 2), spread.shape[1]
    shift, step = jax.random.bits(key, (dim,), jnp.uint32), _lattice_step(pairs, dim)

    def wins(points: Array) -> Array:
        bits = shift + points[:, None] * step  # wraps round, as a lattice does
        centred = ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-22 - 1
        noise = (math.sqrt(2) * inverse_erf(centred)).astype(spread.dtype) @ spread.T
        leads = jnp.pad(gaps + jnp.vstack([noise, -noise]), [(0, 0), (1, 0)])
        return greedy(leads, available).sum(0)

    work = len(available) * (2 * dim + 10)
    return sum_over(pairs, wins, jnp.zeros(len(available)), work) / (2 * pairs)


@functools.cache
def _lattice_step(points: int, dim: int) -> np.ndarray:
    """A rank-1 lattice's generator in units of 2^-32, built one coordinate at a time.

    Each coordinate takes the multiplier with the least worst-case error for periodic functions.
    """
    coprime = [g for g in range(1, points // 2 + 2) if math.gcd(g, points) == 1]
    candidates = np.array(coprime[:: math.ceil(len(coprime) / 64)])
    x = np.outer(candidates, np.arange(points)) % points / points
    error_factors = 1 + 2 * (x * x - x + 1 / 6)
    chosen, product = [], np.ones(points)
    for _ in range(dim):
        # Rounding makes equally good multipliers tie the same way on every machine.
        best = np.argmin((error_factors @ product).round(8))
        chosen.append(candidates[best])
        product *= error_factors[best] / error_factors[best].mean()
        product /= product.mean()
    return (np.array(chosen) * 2**32 // points).astype(np.uint32)
