"""The base of policies and environments: frozen dataclasses that are JAX pytrees."""

import dataclasses
import enum
import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Leaves, PyTree

_OPTIONAL = re.compile(r"Optional\[(.*)\]|(.*) \| None|None \| (.*)")
_STATIC_TYPE = re.compile(r"(?i)(tuple|frozenset|literal|range)\b")
_TRACED_TYPE = re.compile(r"float|complex|Any|object|[Aa]rray")

# The names of the traced fields, then each static field with its value.
_Structure = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


@dataclass_transform(frozen_default=True)
class Component:
    """The base of policies, environments and their parts: a frozen dataclass that is a pytree.

    Subclass this and annotate the fields. No decorator is needed. The annotations decide what a
    sweep has to compile:

    - A `float` field or an array is traced. All its values share one compiled program, but Python
      cannot branch on it.
    - Functions and text are static. So are plain values in fields annotated `int`, `bool`, `tuple`
      or the like, with or without `| None`. Python can branch on these, and each value is compiled
      separately.

    Example:
        >>> class Trend(sx.Component):
        ...     slope: float = 0.001
        ...     power: int = 1
        ...
        ...     def __call__(self, key, situation):
        ...         return self.slope * situation.t**self.power
        >>> Trend(slope=0.5)
        Trend(slope=0.5, power=1)
        >>> jax.tree.leaves(Trend(slope=0.5))  # what is traced
        [0.5]
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __post_init__(self) -> None:
        for name, annotation in self.fields().items():
            value, kind = getattr(self, name), _without_none(annotation)
            if value is None and kind != annotation:
                continue
            if kind == "float":
                self._set(name, checks.real(name, value))
            elif kind == "int":
                self._set(name, checks.integer(name, value))
            elif kind == "bool" and not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be true or false, not {value!r}")
            elif kind.lower().startswith("tuple") and isinstance(value, list):
                self._set(name, tuple(value))
        self.validate()
        self._static  # noqa: B018  # settled now, while the fields hold the user's own values

    def validate(self) -> None:
        """Override this to raise `InputError` on a bad field.

        It runs in the constructor and in `replace`. It does not run when JAX rebuilds the component
        from traced values.

        Example:
            >>> class Decay(sx.Component):
            ...     rate: float
            ...
            ...     def validate(self):
            ...         if self.rate < 0:
            ...             raise sx.InputError("rate must be at least 0")
            >>> Decay(-1)
            Traceback (most recent call last):
            sptsjax.core.errors.InputError: rate must be at least 0
        """

    @classmethod
    def fields(cls) -> dict[str, str]:
        """Each field's name, with the text of its annotation.

        Example:
            >>> sx.GaussianContexts.fields()
            {'arms': 'int', 'dim': 'int', 'sd': 'float'}
        """
        return dict(_annotations(cls))  # type: ignore[arg-type]

    def replace(self, **changes: object) -> Self:
        """Make a copy with some fields changed. The new values are checked as in the constructor.

        Args:
            **changes: a new value for each field to change. A dotted name, such as "noise.sd",
                reaches a field of a part.

        Example:
            >>> sx.Sphere(arms=4, dim=5).replace(arms=2)
            Sphere(arms=2, dim=5)
            >>> sx.kim_paik().replace(**{"noise.sd": 0.3}).noise
            GaussianNoise(sd=0.3)
        """
        direct = {name: value for name, value in changes.items() if "." not in name}
        heads = [name.partition(".")[0] for name in changes]
        checks.known_keys(type(self).__name__, heads, self.fields())
        for name in changes.keys() - direct.keys():
            head, _, rest = name.partition(".")
            part = direct.get(head, getattr(self, head))
            if not isinstance(part, Component):
                raise InputError(f"{name} cannot be set: {head} has no fields")
            direct[head] = part.replace(**{rest: changes[name]})
        return dataclasses.replace(self, **direct)  # type: ignore[type-var]

    def __eq__(self, other: object) -> bool:
        alike = len({jax.tree.structure(self), jax.tree.structure(other)}) == 1
        return alike and all(map(np.array_equal, jax.tree.leaves(self), jax.tree.leaves(other)))

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @functools.cached_property
    def _static(self) -> tuple[str, ...]:
        kinds = self.fields().items()
        return tuple(name for name, kind in kinds if _is_static(kind, getattr(self, name)))

    def _flatten(self) -> tuple[Leaves, _Structure]:
        dynamic = tuple(name for name in self.fields() if name not in self._static)
        static = tuple((name, _hashable(getattr(self, name))) for name in self._static)
        return [getattr(self, name) for name in dynamic], (dynamic, static)

    @classmethod
    def _unflatten(cls, structure: _Structure, leaves: Iterable[PyTree]) -> Self:
        # Transformations put arbitrary objects in the leaves, so the constructor must not run.
        names, static = structure
        component = object.__new__(cls)
        values = {name: _as_given(x) for name, x in static}
        component.__dict__.update(values, **dict(zip(names, leaves)), _static=tuple(values))
        return component


@functools.lru_cache(maxsize=1024)
def _annotations(cls: Any) -> tuple[tuple[str, str], ...]:
    return tuple(
        (field.name, inspect.formatannotation(field.type).strip("'").replace("typing.", ""))
        for field in dataclasses.fields(cls)
    )


def _without_none(annotation: str) -> str:
    optional = _OPTIONAL.fullmatch(annotation)
    return next(filter(None, optional.groups())) if optional else annotation


class _FrozenList(tuple):
    """A list as part of a pytree's structure, which must be hashable."""


class ByIdentity:
    """Any object as a key, equal only to itself."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _hashable(value: object) -> object:
    if type(value) is list:
        return _FrozenList(value)
    try:
        hash(value)
    except TypeError:  # such as a callable dataclass that holds an array
        return ByIdentity(value)
    return value


def _as_given(value: object) -> object:
    if type(value) is ByIdentity:
        return value.value
    return list(value) if type(value) is _FrozenList else value


def _is_static(annotation: str, value: object) -> bool:
    if isinstance(value, str | enum.Enum) or _is_function(value):
        return True
    if not (all(map(_is_plain, value)) if isinstance(value, list) else _is_plain(value)):
        return False
    if _STATIC_TYPE.match(_without_none(annotation)):
        return True
    has_floats = any(isinstance(leaf, float | np.floating) for leaf in jax.tree.leaves(value))
    return not has_floats and not _TRACED_TYPE.search(annotation)


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, Component)


def _is_plain(value: object) -> bool:
    """Whether `value` holds no array and no component, and so can be compared and hashed."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    scalars = str | int | float | range | enum.Enum | np.generic | None
    return isinstance(value, scalars) or _is_function(value)
