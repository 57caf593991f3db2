"""The supplement's six results, each as "observed <= bound" in one round of one run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.policies import regression
from sptsjax.theory import bounds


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
    chance: Callable[[np.ndarray, Terms], Any]  # with which it may fail in each of these rounds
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


class Limits(NamedTuple):
    """The public bounds at one round, so that what is audited is what users call."""

    l: Any  # noqa: E741
    m: Any
    g: Any
    rare: Any  # 1 / T^2
    widths: Any
    regret: Any
    shrink: Any


def limits_at(rounds: np.ndarray, terms: Terms) -> Limits:
    """An array for each limit, with an entry for each of `rounds`."""
    T, d, R, v, delta, shrink = terms
    limits = Limits(
        l=bounds.l(rounds, d=d, R=R, delta=delta),
        m=bounds.m(T, d=d, v=v),
        g=bounds.g(T, d=d, R=R, v=v, delta=delta),
        rare=1 / T**2,
        widths=bounds.width_bound(rounds, d=d),
        regret=bounds.regret_bound(rounds, d=d, R=R, v=v, delta=delta),
        shrink=shrink,
    )
    return Limits(*np.broadcast_arrays(*limits))


class Arms(NamedTuple):
    """A round as the proofs see it, before the reward. A masked arm's entries are all zero."""

    probs: Array
    centred: Array  # b_i - b_bar
    widths: Array  # s_i
    gaps: Array  # the best mean, less this arm's


def view_arms(
    state: regression.State, contexts: Array, available: Array, probs: Array, mu: Array
) -> Arms:
    contexts = jnp.where(available[:, None], contexts, 0)
    # Measured from the origin, an almost certain arm's b_i - b_bar would be all rounding error.
    offsets = contexts - contexts[probs.argmax()]
    centred = jnp.where(available[:, None], offsets - probs @ offsets, 0)
    _, white = regression.whiten(state, centred)
    means = jnp.where(available, contexts @ mu, -jnp.inf)
    gaps = jnp.where(available, means.max() - means, 0)
    return Arms(probs, centred, jnp.linalg.norm(white, axis=1), gaps)


def compare(
    arms: Arms, error: Array, jitter: Array, widths: Array, regret: Array, limits: Limits
) -> tuple[Array, Array, Array]:
    """For each of `STATEMENTS`: what is observed, its bound, and whether its premise holds.

    `error` is mu_hat - mu and `jitter` is mu_tilde - mu_hat. `widths` and `regret` are the sums
    so far.
    """

    def in_widths(vector: Array) -> Array:
        # An arm that is sure to be played is b_bar itself, and both sides are zero.
        return jnp.where(arms.widths == 0, 0, jnp.abs(arms.centred @ vector) / arms.widths).max()

    probs, p = arms.probs, bounds.p
    is_accurate = in_widths(error) <= limits.l
    saturated = arms.gaps > limits.g * arms.widths
    observed, bound, applies = zip(
        (in_widths(error), limits.l, True),
        (in_widths(jitter), limits.m, True),
        (probs @ saturated, (probs @ ~saturated + limits.rare) / p, is_accurate),
        (
            probs @ arms.gaps,
            limits.g / p * (5 * probs @ arms.widths + 3 * limits.rare),
            is_accurate,
        ),
        (widths, limits.widths, True),
        (regret, limits.regret, True),
    )
    return jnp.array(observed), jnp.array(bound) / limits.shrink, jnp.array(applies)
