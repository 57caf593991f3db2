"""The supplement's constants and bounds, in float64. Every argument may be an array.

t or T is a round or the horizon, d the length of a context, R the noise's sub-Gaussian scale,
v the exploration parameter, and delta the probability with which a bound may fail.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError

Floats: TypeAlias = Any  # a number or an array of them, as the arguments broadcast

DELTA = 0.05

p = 1 / (4 * math.e * math.sqrt(2 * math.pi))
"""The least probability, at the theory's v, that mu_tilde overrates the best arm."""


def l(t: ArrayLike, *, d: ArrayLike, R: ArrayLike, delta: ArrayLike = DELTA) -> Floats:  # noqa: E743
    """(2R + 6) sqrt(d log(6 t^3 / delta)) + 1: how many widths mu_hat may be off in round t."""
    return radius(np, *_checked(t=t, d=d, R=R, delta=delta))


def radius(xp: ModuleType, t: Floats, d: Floats, R: Floats, delta: Floats) -> Floats:
    """`l` with no checks, in NumPy or in JAX."""
    return (2 * R + 6) * xp.sqrt(d * (xp.log(6 / delta) + 3 * xp.log(t))) + 1


def m(T: ArrayLike, *, d: ArrayLike, v: ArrayLike) -> Floats:
    """v sqrt(4 d log(T d)): how many widths mu_tilde may be from mu_hat."""
    T, d, v = _checked(T=T, d=d, v=v)
    return v * np.sqrt(4 * d * np.log(T * d))


def theory_v(T: ArrayLike, *, d: ArrayLike, R: ArrayLike, delta: ArrayLike = DELTA) -> Floats:
    """l(T) / sqrt(2): the least v for which the regret bound is proved."""
    return l(*_checked(T=T), d=d, R=R, delta=delta) / math.sqrt(2)


def g(
    T: ArrayLike,
    *,
    d: ArrayLike,
    R: ArrayLike,
    v: ArrayLike | None = None,
    delta: ArrayLike = DELTA,
) -> Floats:
    """l(T) + m(T). By default, v is the theory's."""
    v = theory_v(T, d=d, R=R, delta=delta) if v is None else v
    return m(T, d=d, v=v) + l(T, d=d, R=R, delta=delta)


def width_bound(T: ArrayLike, *, d: ArrayLike) -> Floats:
    """sqrt(2 d T log(1 + T/d)): the most that the played arms' widths can add up to."""
    T, d = _checked(T=T, d=d)
    return np.sqrt(2 * d * T * np.log1p(T / d))


def regret_bound(
    T: ArrayLike,
    *,
    d: ArrayLike,
    R: ArrayLike,
    v: ArrayLike | None = None,
    delta: ArrayLike = DELTA,
) -> Floats:
    """(g / p) (5 sqrt(2 d T log(1 + T/d)) + 3 / T + 9 sqrt(2 T log(2 / delta))).

    By default, v is the theory's. For a smaller v this is a number, but no longer a theorem.
    """
    T, delta = _checked(T=T, delta=delta)
    terms = 5 * width_bound(T, d=d) + 3 / T + 9 * np.sqrt(2 * T * np.log(2 / delta))
    return g(T, d=d, R=R, v=v, delta=delta) / p * terms


def break_even_horizon(*, d: int, R: float, delta: float = DELTA) -> float:
    """The horizon from which the regret bound, at the theory's v, is below the trivial 2T."""
    from scipy.optimize import brentq

    for name, value in {"d": d, "R": R, "delta": delta}.items():
        checks.real(name, value)

    def log_ratio(exponent: float) -> float:
        T = 10.0**exponent
        return math.log(regret_bound(T, d=d, R=R, delta=delta) / (2 * T))

    return 10.0 ** brentq(log_ratio, 0, 250)


_AT_LEAST_ONE = ("at least 1", lambda x: x >= 1)
_NOT_NEGATIVE = ("at least 0", lambda x: x >= 0)
_RANGES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "t": _AT_LEAST_ONE,
    "T": _AT_LEAST_ONE,
    "d": _AT_LEAST_ONE,
    "R": _NOT_NEGATIVE,
    "v": _NOT_NEGATIVE,
    "delta": ("above 0 and below 1", lambda x: (x > 0) & (x < 1)),
}


def _checked(**arguments: ArrayLike) -> list[Floats]:
    arrays = []
    for name, value in arguments.items():
        wanted, is_valid = _RANGES[name]
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            array = np.asarray(math.nan)
        if not (np.isfinite(array) & is_valid(array)).all():
            raise InputError(f"{name} must be a finite number, {wanted}, not {value!r}")
        arrays.append(array)
    return arrays
