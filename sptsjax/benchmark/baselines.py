"""What sptsjax is measured against: the same simulations in plain JAX, and in a NumPy loop."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.special import ndtr

from sptsjax.core.lapack import CAN_DEADLOCK
from sptsjax.core.types import Key


def true_mu(dim: int) -> np.ndarray:
    return np.cos(np.arange(dim)) / math.sqrt(dim)


def has_blocks(arms: int, dim: int) -> bool:
    """Benchmarks use the paper's block contexts where they fit, and the unit ball elsewhere."""
    return dim % (arms - 1) == 0


def draw_contexts(key: Key, arms: int, dim: int) -> Array:
    rows, width = (arms - 1, dim // (arms - 1)) if has_blocks(arms, dim) else (arms, dim)
    direction_key, radius_key = jax.random.split(key)
    points = jax.random.normal(direction_key, (rows, width))
    radii = jax.random.uniform(radius_key, (rows, 1)) ** (1 / width)
    points = points * (radii / jnp.linalg.norm(points, axis=1, keepdims=True))
    if rows == arms:
        return points
    return (jnp.eye(arms, rows, -1)[..., None] * points).reshape(arms, dim)


def plain_step(
    policy: str,
    draws: int,
    key: Key,
    B: Array,
    y: Array,
    b: Array,
    v: Array,
    reward_of: Callable[[Array], Array],
) -> tuple[Array, Array, Array]:
    """One decision and one update. XLA drops whatever a policy does not use."""
    arms, dim = b.shape
    sample_key, pi_key, arm_key = jax.random.split(key, 3)
    L = jnp.linalg.cholesky(B)
    means = b @ cho_solve((L, True), y)
    if CAN_DEADLOCK:  # two batched solves at once would, so the second waits for the first
        L = L + 0 * means[0]
    white = solve_triangular(L, b.T, lower=True)
    scores = means + v * jax.random.normal(sample_key, (dim,)) @ white

    def p_beats_first(arm: Array | int) -> Array:
        return ndtr((means[arm] - means[0]) / (v * jnp.linalg.norm(white[:, arm] - white[:, 0])))

    if policy == "semiparametric-ts":
        arm = scores.argmax()
        if arms == 2:
            pi = jnp.stack([1 - p_beats_first(1), p_beats_first(1)])
        else:
            samples = means + v * jax.random.normal(pi_key, (draws, dim)) @ white
            pi = (samples.argmax(1)[:, None] == jnp.arange(arms)).mean(0, dtype=B.dtype)
        X = b - pi @ b
        dB, x = jnp.outer(X[arm], X[arm]) + (X.T * pi) @ X, 2 * X[arm]
    elif policy == "action-centered-ts":
        candidate = 1 + scores[1:].argmax()
        p, s = p_beats_first(candidate), b[candidate] - b[0]
        played = jax.random.bernoulli(arm_key, p)
        arm, dB, x = played * candidate, p * (1 - p) * jnp.outer(s, s), (played - p) * s
    elif policy == "bose":
        widths = jnp.linalg.norm(white[:, None] - white[..., None], axis=0)
        alive = (means - means[:, None] <= v * widths).all(1)
        arm = jax.random.categorical(arm_key, jnp.where(alive, 0.0, -jnp.inf))
        x = b[arm] - (alive / alive.sum()) @ b
        dB = jnp.outer(x, x)
    else:
        anyone = jax.random.randint(arm_key, (), 0, arms)
        arm = {
            "linear-ts": scores.argmax(),
            "linucb": (means + v * jnp.linalg.norm(white, axis=0)).argmax(),
            "epsilon-greedy": jnp.where(jax.random.uniform(pi_key) < v, anyone, means.argmax()),
            "uniform": anyone,
        }[policy]
        dB, x = jnp.outer(b[arm], b[arm]), b[arm]
    return B + dB, y + x * reward_of(arm), arm


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def plain_sweep(
    policy: str, arms: int, dim: int, draws: int, keys: Key, values: Array, horizon: int
) -> Array:
    """Final regret, as (runs, values), under the confounder of case ii."""

    def run(key: Key, v: Array) -> Array:
        def play(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            B, y, regret = carry
            contexts_key, noise_key, policy_key = jax.random.split(jax.random.fold_in(key, t), 3)
            b = draw_contexts(contexts_key, arms, dim)
            gaps = (b @ true_mu(dim)).max() - b @ true_mu(dim)
            noise = 0.1 * jax.random.normal(noise_key)
            B, y, arm = plain_step(policy, draws, policy_key, B, y, b, v, lambda a: noise - gaps[a])
            return B, y, regret + gaps[arm]

        return jax.lax.fori_loop(0, horizon, play, (jnp.eye(dim), jnp.zeros(dim), jnp.zeros(())))[2]

    return jax.vmap(jax.vmap(run, (None, 0)), (0, None))(keys, values)


def numpy_run(arms: int, dim: int, draws: int, v: float, horizon: int) -> float:
    """One run of semiparametric TS on block contexts."""
    rng, mu, width = np.random.default_rng(0), true_mu(dim), dim // (arms - 1)
    B, y, regret = np.eye(dim), np.zeros(dim), 0.0
    placement = np.eye(arms, arms - 1, -1)[..., None]
    for _ in range(horizon):
        points = rng.standard_normal((arms - 1, width))
        points *= rng.random((arms - 1, 1)) ** (1 / width) / np.hypot.reduce(points, 1)[:, None]
        b = (placement * points).reshape(arms, dim)
        white = np.linalg.solve(np.linalg.cholesky(B), np.column_stack([y, b.T]))
        means, white = white[:, 0] @ white[:, 1:], white[:, 1:]
        arm = (means + v * rng.standard_normal(dim) @ white).argmax()
        if arms == 2:
            p = math.erfc(-means[1] / (v * math.sqrt(2 * white[:, 1] @ white[:, 1]))) / 2
            pi = np.array([1 - p, p])
        else:
            winners = (means + v * rng.standard_normal((draws, dim)) @ white).argmax(1)
            pi = np.bincount(winners, minlength=arms) / draws
        X, gap = b - pi @ b, (b @ mu).max() - b[arm] @ mu
        B += np.outer(X[arm], X[arm]) + (X.T * pi) @ X
        y += 2 * X[arm] * (0.1 * rng.standard_normal() - gap)
        regret += gap
    return regret
