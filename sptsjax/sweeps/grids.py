"""Grids: a policy or an environment at every combination of some fields' values."""

import inspect
import itertools
import math
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError

MAX_CONFIGURATIONS = 250_000

Labels = dict[str, Any]  # a value for each swept field


@dataclass(frozen=True)
class Grid:
    build: Callable[..., Any]
    axes: dict[str, tuple[Any, ...]]

    def __len__(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def __iter__(self) -> Iterator[tuple[Labels, Any]]:
        for values in itertools.product(*self.axes.values()):
            labels = dict(zip(self.axes, values))
            yield labels, self.build(**labels)


def grid(base: Any, /, **fields: Any) -> Grid:
    """`base` at every combination of the listed values. A field with no list is set, not swept.

    `base` is a policy, an environment, or a function that builds one. A dotted name reaches a part:

        grid(SemiparametricTS(), v=[0.05, 0.1], baseline=["none", "ridge"])
        grid(kim_paik, arms=[2, 6], case="iii")
        grid(env, **{"noise.sd": [0.1, 0.3]})
    """
    if not isinstance(base, Component):
        if not callable(base):
            raise InputError(f"grid takes a policy, an environment or a function, not {base!r}")
        parameters = inspect.signature(base).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            checks.known_keys(getattr(base, "__name__", "the function"), fields, parameters)
    make = base.replace if isinstance(base, Component) else base
    axes = {name: axis(name, values) for name, values in fields.items() if _is_list(values)}
    fixed = {name: value for name, value in fields.items() if name not in axes}
    check_size(math.prod(map(len, axes.values())))
    result = Grid(lambda **labels: make(**fixed, **labels), axes)
    next(iter(result))  # a misspelt field is reported here, where it was typed
    return result


def as_grid(thing: Any) -> Grid:
    return thing if isinstance(thing, Grid) else Grid(lambda: thing, {})


def check_size(configurations: int) -> None:
    if configurations > MAX_CONFIGURATIONS:
        raise InputError(
            f"the sweep has {configurations:,} configurations, and the limit is "
            f"{MAX_CONFIGURATIONS:,}; list fewer values"
        )


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple | range) or np.ndim(values) > 0


def axis(name: str, values: Any) -> tuple[Any, ...]:
    """The values of a swept field, checked, as plain Python numbers or names."""
    check_size(len(values))
    if not len(values):
        raise InputError(f"{name} is an empty list; give it at least one value")
    labels = tuple(
        _label(name, x) for x in (np.asarray(values) if hasattr(values, "shape") else values)
    )
    if len({(isinstance(x, str), isinstance(x, bool)) for x in labels}) > 1:
        raise InputError(f"{name} must list only numbers or only names, not {reprlib.repr(values)}")
    [(commonest, count)] = Counter(labels).most_common(1)
    if count > 1:
        raise InputError(f"{name} lists {commonest!r} twice; give each value once")
    return labels


def _label(name: str, value: Any) -> Any:
    if type(value) in (bool, int, float, str):
        return value
    if (
        isinstance(value, list | tuple)
        or np.ndim(value)
        or np.asarray(value).dtype.kind not in "biufU"
    ):
        raise InputError(
            f"{name} can be swept only over numbers or names, not {reprlib.repr(value)}"
        )
    # Through its shortest text, a float32 0.1 becomes the 0.1 that `.sel(v=0.1)` looks for.
    scalar = np.asarray(value)[()]
    return float(str(scalar)) if scalar.dtype.kind == "f" else scalar.item()
