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
"""The least probability, at the theory's v, that the draw mu_tilde overrates the best arm.

    p = 1 / (4 e sqrt(2 pi))

Example:
    >>> round(sx.theory.p, 4)
    0.0367
"""


def l(t: ArrayLike, *, d: ArrayLike, R: ArrayLike, delta: ArrayLike = DELTA) -> Floats:  # noqa: E743
    """How far the estimate may be from the truth in round t, measured in widths.

    The width of a centred context x is sqrt(x^T B^-1 x). With high probability, |x.(mu_hat - mu)|
    is at most that width times

        l(t) = (2 R + 6) sqrt(d log(6 t^3 / delta)) + 1

    Args:
        t: the round, counted from 1.
        d: the length of a context.
        R: the sub-Gaussian scale of the noise. For normal noise it is the standard deviation.
        delta: the probability with which the bounds may fail.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(sx.theory.l([1, 10_000], d=10, R=0.1).round(1))
        [ 43.9 112.6]
    """
    return radius(np, *_checked(t=t, d=d, R=R, delta=delta))


def radius(xp: ModuleType, t: Floats, d: Floats, R: Floats, delta: Floats) -> Floats:
    """`l` with no checks, in NumPy or in JAX."""
    return (2 * R + 6) * xp.sqrt(d * (xp.log(6 / delta) + 3 * xp.log(t))) + 1


def m(T: ArrayLike, *, d: ArrayLike, v: ArrayLike) -> Floats:
    """How far the draw mu_tilde may be from the estimate mu_hat, measured in widths as for `l`.

        m(T) = v sqrt(4 d log(T d))

    Args:
        T: the horizon.
        d: the length of a context.
        v: the policy's exploration parameter.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(sx.theory.m(10_000, d=10, v=0.1).round(2))
        2.15
    """
    T, d, v = _checked(T=T, d=d, v=v)
    return v * np.sqrt(4 * d * np.log(T * d))


def theory_v(T: ArrayLike, *, d: ArrayLike, R: ArrayLike, delta: ArrayLike = DELTA) -> Floats:
    """The least v for which the regret bound is proved. It is far above any v that plays well.

        v = l(T) / sqrt(2)

    Args:
        T: the horizon.
        d: the length of a context.
        R: the sub-Gaussian scale of the noise.
        delta: the probability with which the bounds may fail.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(sx.theory.theory_v(10_000, d=10, R=0.1).round(1))
        79.6
    """
    return l(*_checked(T=T), d=d, R=R, delta=delta) / math.sqrt(2)


def g(
    T: ArrayLike,
    *,
    d: ArrayLike,
    R: ArrayLike,
    v: ArrayLike | None = None,
    delta: ArrayLike = DELTA,
) -> Floats:
    """How far the draw mu_tilde may be from the true mu, measured in widths as for `l`.

        g(T) = l(T) + m(T)

    Args:
        T: the horizon.
        d: the length of a context.
        R: the sub-Gaussian scale of the noise.
        v: the policy's exploration parameter. The default is `theory_v`.
        delta: the probability with which the bounds may fail.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(sx.theory.g(10_000, d=10, R=0.1, v=0.1).round(1))
        114.8
    """
    v = theory_v(T, d=d, R=R, delta=delta) if v is None else v
    return m(T, d=d, v=v) + l(T, d=d, R=R, delta=delta)


def width_bound(T: ArrayLike, *, d: ArrayLike) -> Floats:
    """The most that the widths of the played arms can add up to over T rounds.

        sum_t sqrt(X_t^T B_t^-1 X_t) <= sqrt(2 d T log(1 + T / d))

    X_t is the centred context of the arm that was played in round t.

    Args:
        T: the horizon.
        d: the length of a context.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(sx.theory.width_bound([100, 10_000], d=10).round())
        [  69. 1175.]
    """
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
    """The bound on cumulative regret after T rounds, which holds with probability 1 - delta.

        (g(T) / p) (5 sqrt(2 d T log(1 + T / d)) + 3 / T + 9 sqrt(2 T log(2 / delta)))

    Args:
        T: the horizon.
        d: the length of a context.
        R: the sub-Gaussian scale of the noise.
        v: the policy's exploration parameter. The default is `theory_v`. For a smaller v the
            formula still gives a number, but that number is no longer a theorem.
        delta: the probability with which the bound may fail.

    Returns:
        A float64 number. Any argument may be an array, and the result then has their common shape.

    Example:
        >>> print(f"{sx.theory.regret_bound(10_000, d=10, R=0.1):.1e}")
        4.1e+08
    """
    T, delta = _checked(T=T, delta=delta)
    terms = 5 * width_bound(T, d=d) + 3 / T + 9 * np.sqrt(2 * T * np.log(2 / delta))
    return g(T, d=d, R=R, v=v, delta=delta) / p * terms


def break_even_horizon(*, d: int, R: float, delta: float = DELTA) -> float:
    """The horizon from which the regret bound, at the theory's v, says something.

    Under the paper's assumptions no policy can lose more than 2 in a round. This is the T at which
    `regret_bound` falls below that trivial 2 T. The arguments must be single numbers.

    Args:
        d: the length of a context.
        R: the sub-Gaussian scale of the noise.
        delta: the probability with which the bound may fail.

    Example:
        >>> print(f"{sx.theory.break_even_horizon(d=10, R=0.1):.1e}")
        1.2e+14
    """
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
