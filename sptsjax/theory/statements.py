"""The supplement's six results, each as "observed <= bound" in one round of one run."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sptsjax.policies import factor, regression
from sptsjax.rounds.step import Step
from sptsjax.theory import bounds

Numbers = TypeVar("Numbers", np.ndarray, Array)


class Terms(NamedTuple):
    """The numbers that the bounds depend on."""

    T: int
    d: int
    R: float
    v: float
    delta: float
    shrink: float  # divides every right-hand side


class Statement(NamedTuple):
    name: str
    claim: str
    needs: tuple[str, ...]  # assumptions, by name
    chance: Callable[[np.ndarray, Terms], ArrayLike]  # that it fails, in each of these rounds
    is_final: bool = False  # it speaks of the horizon, not of every round


_ESTIMATION = ("contexts", "centred contexts", "mu", "confounder", "noise", "ridge", "baseline")
_EXPLORATION = ("v", "exact pi")

STATEMENTS = (
    Statement(
        "Theorem C.1",
        "|(b_i - b_bar).(mu_hat - mu)| / s_i <= l(t)",
        _ESTIMATION,
        lambda t, terms: terms.delta / t**2,
    ),
    Statement(
        "Proposition C.2",
        "|(b_i - b_bar).(mu_tilde - mu_hat)| / s_i <= m(T)",
        (),
        lambda t, terms: 1 / terms.T**2,
    ),
    Statement(
        "Proposition C.3",
        "P(saturated) <= (P(unsaturated) + 1/T^2) / p",
        _EXPLORATION,
        lambda t, terms: 0,
    ),
    Statement(
        "Proposition C.4",
        "E regret(t) <= (g/p) (5 E s_a + 3/T^2)",
        ("contexts", "centred contexts", "mu", "ridge", *_EXPLORATION),
        lambda t, terms: 0,
    ),
    Statement(
        "Proposition C.5",
        "sum of s_a <= sqrt(2 d T log(1 + T/d))",
        ("centred contexts", "ridge"),
        lambda t, terms: 0,
        is_final=True,
    ),
    Statement(
        "Regret bound",
        "R(T) <= (9) with C.5",
        (*_ESTIMATION, *_EXPLORATION),
        lambda t, terms: terms.delta,
        is_final=True,
    ),
)


EVERY_ROUND = sum(not statement.is_final for statement in STATEMENTS)  # these come first


class Limits(NamedTuple):
    """What the bounds of single rounds depend on, from the same functions that users call."""

    R: float
    delta: float
    m: float
    g: float
    rare: float  # 1 / T^2
    shrink: float


def limits_of(terms: Terms) -> Limits:
    T, d, R, v, delta, shrink = terms
    m, g = bounds.m(T, d=d, v=v), bounds.g(T, d=d, R=R, v=v, delta=delta)
    return Limits(*map(float, (R, delta, m, g, 1 / T**2, shrink)))


def final_bounds(horizons: np.ndarray, terms: Terms) -> np.ndarray:
    """(horizons, 2): the bounds on the sum of the played arms' widths, and on regret."""
    _, d, R, v, delta, shrink = terms
    regret = bounds.regret_bound(horizons, d=d, R=R, v=v, delta=delta)
    return np.stack([bounds.width_bound(horizons, d=d), regret], axis=1) / shrink


class Arms(NamedTuple):
    """A round as the proofs see it, before the reward. A masked arm's entries are all zero."""

    centred: Array  # b_i - b_bar
    widths: Array  # s_i
    gaps: Array  # the best mean, less this arm's


@jax.jit
def view_arms(step: Step) -> Arms:
    available, probs = step.available, step.decision.probs
    # Measured from the origin, an almost certain arm's b_i - b_bar would be all rounding error.
    offsets = step.contexts - step.contexts[probs.argmax()]
    centred = jnp.where(available[:, None], offsets - probs @ offsets, 0)
    _, white = regression.whiten(step.previous_state, centred)
    gaps = jnp.where(available, step.means.max() - step.means, 0)
    return Arms(centred, jnp.linalg.norm(white, axis=1), gaps)


class Checks(NamedTuple):
    """The first three have an entry for each statement that speaks of every round."""

    observed: Array
    bound: Array
    applies: Array  # whether its premise holds
    is_sound: Array


@jax.jit
def check_round(step: Step, limits: Limits) -> Checks:
    arms, probs, state, p = view_arms(step), step.decision.probs, step.previous_state, bounds.p

    def in_widths(vector: Array) -> Array:
        # An arm that is sure to be played is b_bar itself, and both sides are zero.
        return jnp.where(arms.widths == 0, 0, jnp.abs(arms.centred @ vector) / arms.widths).max()

    z = jax.random.normal(step.key, step.mu.shape, jnp.float32)
    about_zero = regression.factor_of(state)._replace(theta=jnp.zeros_like(state.y))
    jitter = factor.solve(about_zero, step.policy.v * z)  # type: ignore[attr-defined]
    error = in_widths(jnp.asarray(step.policy.estimate(state)) - step.mu)
    radius = bounds.radius(jnp, step.t.astype(float), len(step.mu), limits.R, limits.delta)
    is_accurate, saturated = error <= radius, arms.gaps > limits.g * arms.widths
    allowed_regret = limits.g / p * (5 * probs @ arms.widths + 3 * limits.rare)
    statements = (
        (error, radius, True),
        (in_widths(jitter), limits.m, True),
        (probs @ saturated, (probs @ ~saturated + limits.rare) / p, is_accurate),
        (probs @ arms.gaps, allowed_regret, is_accurate),
    )
    observed, bound, applies = map(jnp.array, zip(*statements))
    is_sound = jnp.isfinite(observed).all() & jnp.isfinite(step.reward + step.loss + step.nu)
    return Checks(observed, bound / limits.shrink, applies & is_sound, is_sound)


def closeness(xp: ModuleType, observed: Numbers, bound: Numbers) -> Numbers:
    """observed / bound, in NumPy or in JAX. The pair (0, 0), for no check, is below any other."""
    is_positive = bound > 0
    ratio = observed / xp.where(is_positive, bound, 1)
    return xp.where(is_positive, ratio, xp.where(observed > 0, xp.inf, -1))
