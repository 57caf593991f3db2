"""The base of policies and environments: frozen dataclasses that are JAX pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from sptsjax import checks
from sptsjax.errors import InputError


@dataclass_transform(frozen_default=True)
class Component:
    """Subclass this and annotate fields; no decorator is needed.

    A `float` field or an array is a leaf, so it can be swept with no new compilation. Fields
    annotated `int`, `bool` or `str`, and plain functions, are static: each value compiles apart.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __post_init__(self) -> None:
        for name, kind in self.fields().items():
            value = getattr(self, name)
            if kind == "float":
                self._set(name, checks.real(name, value))
            elif kind == "int":
                self._set(name, checks.integer(name, value))
            elif kind == "bool" and not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be true or false, not {value!r}")
        self.validate()

    def validate(self) -> None:
        """Raise `InputError` on a bad field. Runs in the constructor, never on unflattening."""

    @classmethod
    def fields(cls) -> dict[str, str]:
        """Each field's name and the name of its annotation."""
        declared = dataclasses.fields(cls)  # type: ignore[arg-type]
        return {field.name: getattr(field.type, "__name__", str(field.type)) for field in declared}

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

    def _flatten(self) -> tuple[list[Any], Any]:
        dynamic: dict[str, Any] = {}
        static: dict[str, Any] = {}
        for name, kind in self.fields().items():
            value = getattr(self, name)
            is_function = callable(value) and not isinstance(value, Component)
            is_static = kind in ("int", "bool", "str") or is_function or isinstance(value, str)
            (static if is_static else dynamic)[name] = value
        return list(dynamic.values()), (tuple(dynamic), tuple(static.items()))

    @classmethod
    def _unflatten(cls, layout: Any, leaves: Any) -> Self:
        # Transformations put arbitrary objects in the leaves, so the constructor must not run.
        names, static = layout
        component = object.__new__(cls)
        component.__dict__.update(static, **dict(zip(names, leaves)))
        return component
