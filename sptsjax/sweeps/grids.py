"""Grids: a policy or an environment at every combination of some fields' values."""

import inspect
import itertools
import math
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import Label

MAX_CONFIGURATIONS = 250_000

Labels = dict[str, Any]  # a value for each swept field
Values: TypeAlias = Sequence[Label] | np.ndarray | Array  # all those of one swept field


@dataclass(frozen=True)
class Grid:
    """A policy or an environment at every combination of some values, as `grid` returns it.

    Iterating gives each combination's labels, and the component that `build` makes of them.
    """

    build: Callable[..., Any]
    axes: dict[str, tuple[Any, ...]]

    def __len__(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def __iter__(self) -> Iterator[tuple[Labels, Any]]:
        for values in itertools.product(*self.axes.values()):
            labels = dict(zip(self.axes, values))
            yield labels, self.build(**labels)


def grid(base: Component | Callable[..., object], /, **fields: Label | Values) -> Grid:
    """Describe a policy or an environment at every combination of some values, to sweep over.

    Each swept field becomes a dimension of the results. All values of a `float` field share one
    compiled program. Any other kind of value, such as a number of arms, is compiled separately.

    Args:
        base: a policy, an environment, or a function that builds one from keyword arguments.
        **fields: for each field to sweep, a list, range or array of numbers or names. A single
            value sets the field without sweeping it. A dotted name, such as "noise.sd", reaches a
            field of a part.

    Returns:
        A grid, to pass to `sweep`, `tune` or `audit` in place of the policy or the environment.

    Example:
        >>> len(sx.grid(sx.SemiparametricTS(), v=[0.05, 0.1, 0.2], baseline=["none", "ridge"]))
        6
        >>> [labels for labels, env in sx.grid(sx.kim_paik, arms=[2, 6], case="iii")]
        [{'arms': 2}, {'arms': 6}]
        >>> [env.noise for labels, env in sx.grid(sx.kim_paik(), **{"noise.sd": [0.1, 0.3]})]
        [GaussianNoise(sd=0.1), GaussianNoise(sd=0.3)]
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


def as_grid(thing: object) -> Grid:
    return thing if isinstance(thing, Grid) else Grid(lambda: thing, {})


def check_size(configurations: int) -> None:
    if configurations > MAX_CONFIGURATIONS:
        raise InputError(
            f"the sweep has {configurations:,} configurations, and the limit is "
            f"{MAX_CONFIGURATIONS:,}; list fewer values"
        )


def _is_list(values: Label | Values) -> TypeGuard[Values]:
    return isinstance(values, list | tuple | range) or np.ndim(values) > 0


def axis(name: str, values: Values) -> tuple[Label, ...]:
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


def _label(name: str, value: Any) -> Label:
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
