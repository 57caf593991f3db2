"""Checks on what users pass in. Every message names the argument and what it must be."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any

import chex
import jax
import numpy as np
from jax.typing import ArrayLike

from sptsjax.core.errors import InputError

MAX_DIM = 4096
MAX_ARMS = 100_000
MAX_USERS = 1_000_000
MAX_HORIZON = 2_000_000_000
MAX_RUNS = 100_000_000
MAX_RECORDS = 10_000_000


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def number(
    name: str, value: float, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> None:
    """Require low <= value <= high, or low < value if `strict`. Traced values pass."""
    if is_traced(value):
        return
    if value < low or (strict and value == low):
        raise InputError(f"{name} must be {'above' if strict else 'at least'} {low}, not {value}")
    if value > high:
        raise InputError(f"{name} must be at most {high}, not {value}")


def real(name: str, value: Any) -> Any:
    """Return `value` as a Python float, so that 1, 1.0 and np.float64(1) share one trace."""
    if np.shape(value) != ():
        raise InputError(f"{name} must be one number, not {value!r}; sweep several with sx.grid")
    if is_traced(value):
        return value
    if np.asarray(value).dtype.kind not in "iuf" or not abs(float(value)) < 3.4e38:
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def integer(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    number(name, int(value), low, high)
    return int(value)


def choice(name: str, value: object, options: Iterable[object]) -> None:
    options = list(options)
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise InputError(f"{name} must be one of {listed}, not {value!r}{hint(value, options)}")


def known_keys(where: str, keys: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            remedy = hint(key, known) or f"; it takes {', '.join(known) or 'none'}"
            raise InputError(f"{where} has no field {key!r}{remedy}")


def hint(word: object, known: Iterable[object]) -> str:
    by_lower_case = {str(option).lower(): option for option in known}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""


def shape(requirement: str, value: ArrayLike, *lengths: int | None) -> None:
    """Require these lengths of the axes, where None allows any. `requirement` says so in words."""
    try:
        chex.assert_shape(value, lengths)
    except AssertionError:
        raise InputError(f"{requirement}, not {np.shape(value)}") from None


def array(name: str, value: Any, *axes: str) -> Any:
    """Return `value` as a finite, non-empty array with one dimension for each of `axes`."""
    if not is_traced(value):
        try:
            value = np.asarray(value, float)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array of numbers ({', '.join(axes)})") from None
        finite(name, value)
    if value.ndim != len(axes) or 0 in value.shape:
        raise InputError(f"{name} must have shape ({', '.join(axes)}), not {value.shape}")
    return value


def finite(name: str, value: ArrayLike) -> None:
    if not is_traced(value) and not np.isfinite(np.asarray(value)).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
