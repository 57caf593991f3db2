"""The base of policies and environments: frozen dataclasses that are JAX pytrees."""

import dataclasses
import enum
import functools
import inspect
import re
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError

_OPTIONAL = re.compile(r"Optional\[(.*)\]|(.*) \| None|None \| (.*)")
_STATIC_TYPE = re.compile(r"(?i)(tuple|frozenset|literal|range)\b")
_TRACED_TYPE = re.compile(r"float|complex|Any|object|[Aa]rray")


@dataclass_transform(frozen_default=True)
class Component:
    """Subclass this and annotate fields; no decorator is needed.

    A `float` field or an array is a leaf, so it can be swept with no new compilation. Functions,
    text, and plain values in fields annotated `int`, `bool`, `tuple` or the like, with or without
    `| None`, are static: Python can branch on them, and each value compiles apart.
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
        """Raise `InputError` on a bad field. Runs in the constructor, never on unflattening."""

    @classmethod
    def fields(cls) -> dict[str, str]:
        """Each field's name and the text of its annotation."""
        return dict(_annotations(cls))  # type: ignore[arg-type]

    def replace(self, **changes: Any) -> Self:
        """A validated copy with new values. A dotted name, such as "noise.sd", reaches a part."""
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

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @functools.cached_property
    def _static(self) -> tuple[str, ...]:
        kinds = self.fields().items()
        return tuple(name for name, kind in kinds if _is_static(kind, getattr(self, name)))

    def _flatten(self) -> tuple[list[Any], Any]:
        dynamic = tuple(name for name in self.fields() if name not in self._static)
        values = ((name, getattr(self, name)) for name in self._static)
        static = tuple((name, _FrozenList(x) if type(x) is list else x) for name, x in values)
        return [getattr(self, name) for name in dynamic], (dynamic, static)

    @classmethod
    def _unflatten(cls, layout: Any, leaves: Any) -> Self:
        # Transformations put arbitrary objects in the leaves, so the constructor must not run.
        names, static = layout
        component = object.__new__(cls)
        values = {name: list(x) if type(x) is _FrozenList else x for name, x in static}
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


def _is_static(annotation: str, value: Any) -> bool:
    if isinstance(value, str | enum.Enum) or _is_function(value):
        return True
    if not (all(map(_is_plain, value)) if isinstance(value, list) else _is_plain(value)):
        return False
    if _STATIC_TYPE.match(_without_none(annotation)):
        return True
    has_floats = any(isinstance(leaf, float | np.floating) for leaf in jax.tree.leaves(value))
    return not has_floats and not _TRACED_TYPE.search(annotation)


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Component)


def _is_plain(value: Any) -> bool:
    """Whether `value` holds no array and no component, and so can be compared and hashed."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    scalars = str | int | float | range | enum.Enum | np.generic | None
    return isinstance(value, scalars) or _is_function(value)
