"""From a table of a spec to a grid of policies or environments."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import Label
from sptsjax.environments.classification import Classification
from sptsjax.environments.environment import Environment
from sptsjax.environments.users import Users
from sptsjax.policies.base import Policy
from sptsjax.specs import catalog
from sptsjax.specs.imports import import_named
from sptsjax.specs.signatures import PART_ARGUMENTS, check_methods, check_part
from sptsjax.specs.values import array_path, read_array, spaced
from sptsjax.specs.wrapping import WRAPPING, wrapped
from sptsjax.sweeps.grids import Grid, Labels, axis, check_size

PARTS: dict[str, Mapping[str, Any]] = {
    "contexts": catalog.CONTEXTS,
    "mu": catalog.MU,
    "confounder": catalog.CONFOUNDERS,
    "noise": catalog.NOISES,
    "means": catalog.MEANS,
}
SETTINGS = ("runs", "horizon", "records", "seed", "dtype", "keep_states", "metric", "maximize")
HOLDS_AN_ARRAY = re.compile("any|array|list|tuple|sequence", re.IGNORECASE)

Recipe = Callable[[Labels], Any]  # makes a value, given each swept field's


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Say where in the spec any bad input lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def read_grid(
    table: dict[str, Any], types: Mapping[str, Any], where: str, folder: Path, inputs: list[Path]
) -> Grid:
    """Each file that the table reads is added to `inputs`."""
    reader = _Reader(folder, inputs)
    with located(f"[{where}]"):
        recipe = reader.component(table, types, "")
        check_size(math.prod(map(len, reader.axes.values())))
    checked: set[type] = set()

    def build(**labels: Label) -> Any:
        with located(f"[{where}]"):
            made = recipe(labels)
            if types is catalog.ALL_POLICIES and not isinstance(made, Policy):
                raise InputError(
                    f"a policy must be an instance of sptsjax.Policy, and {table['type']} "
                    f"gives {type(made).__name__}"
                )
            if type(made) not in checked:  # a function may have made it
                check_methods(type(made))
                checked.add(type(made))
            for name in PARTS if isinstance(made, Environment) else ():
                if callable(part := getattr(made, name)):
                    check_part(name, part)
            return made

    members = Grid(build, reader.axes)
    next(iter(members))
    return members


class _Reader:
    """Turns tables into recipes, and gathers the swept fields that it meets, by dotted name."""

    def __init__(self, folder: Path, inputs: list[Path]) -> None:
        self.folder, self.inputs = folder, inputs
        self.axes: dict[str, tuple[Any, ...]] = {}

    def component(self, table: dict[str, Any], types: Mapping[str, Any], prefix: str) -> Recipe:
        if "type" not in table:
            near = [key for key in table if checks.hint(key, ["type"])]
            checks.known_keys(prefix.rstrip(".") or "the table", near, ["type"])
            raise InputError(f"{prefix}type is missing; {_choices(types)}")
        name, given = table["type"], {key: x for key, x in table.items() if key != "type"}
        make = self._lookup(name, types, prefix)
        if inspect.isclass(make) and issubclass(make, Component):
            check_methods(make)
        parameters = {} if isinstance(make, Component) else inspect.signature(make).parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        named = {k: p for k, p in parameters.items() if "VAR" not in p.kind.name}
        needed = [key for key, p in named.items() if p.default is p.empty]
        if types is catalog.ALL_POLICIES and (keys := (given.keys() - named.keys()) & {*WRAPPING}):
            return self._wrapped(table, keys, prefix)
        is_users_part = prefix and name not in types and not inspect.isclass(make)
        arity = len(PART_ARGUMENTS.get(prefix.rstrip("."), ("key", "t")))
        arity += prefix == "contexts." and "user" in needed
        if isinstance(make, Component) or (is_users_part and len(needed) == arity and not given):
            checks.known_keys(name, given, ())  # it is the thing itself, not what builds it
            return lambda labels: make

        extra: list[str] = []
        if types is catalog.ENVIRONMENTS and not inspect.isclass(make):
            extra = [key for key in (*PARTS, "users") if key not in named]
            extra += ["users"] * isinstance(given.get("users"), dict)
        if astray := [key for key in given if key in SETTINGS and key not in named]:
            raise InputError(f"{astray[0]} is the whole sweep's; move it above the first [table]")
        if not takes_any:
            checks.known_keys(
                name, given, [*named, *extra, *WRAPPING * (types is catalog.ALL_POLICIES)]
            )
        if absent := [prefix + key for key in needed if key not in given]:
            passed = PART_ARGUMENTS.get(prefix.rstrip(".")) if is_users_part and not given else None
            otherwise = f", or must take the arguments ({', '.join(passed)})" if passed else ""
            raise InputError(f"{name} needs a value for {' and '.join(absent)}{otherwise}")
        arguments: dict[str, Recipe] = {}
        changes: dict[str, Recipe] = {}
        for key, value in given.items():
            kind = _annotation(named.get(key))
            if key in extra:
                changes |= self._changes(key, value)
            elif key in PARTS and types is catalog.ENVIRONMENTS and kind not in ("str", "float"):
                arguments[key] = self._part(key, value)
            elif key == "users" and types is catalog.ENVIRONMENTS:
                arguments[key] = self._users(value)
            elif key == "features" and make is Classification and type(given["labels"]) is str:
                arguments[key] = self._file(value)
            else:
                arguments[key] = self._field(prefix + key, value, kind)

        def preset(labels: Labels) -> Any:
            with located(prefix.rstrip(".")) if prefix else contextlib.nullcontext():
                made = make(**{key: each(labels) for key, each in arguments.items()})
            if types is catalog.ENVIRONMENTS and not isinstance(made, Environment):
                raise InputError(f"{name} must make an Environment, not {type(made).__name__}")
            return made

        def changed(labels: Labels) -> Any:
            return preset(labels).replace(**{key: each(labels) for key, each in changes.items()})

        if not changes:
            return preset
        first = {field: values[0] for field, values in self.axes.items()}
        for field, values in self.axes.items():
            second = first | {field: values[:2][-1]}
            if preset(first) != preset(second) and changed(first) == changed(second):
                raise InputError(
                    f"{field} is swept, but setting {' and '.join(changes)} overrides it, so all "
                    "its values would give the same results; remove one or the other"
                )
        return changed

    def _lookup(self, name: object, types: Mapping[str, Any], prefix: str) -> Any:
        if not isinstance(name, str):
            raise InputError(f"{prefix}type must be one name, not {name!r}; {_choices(types)}")
        if ":" in name:
            return import_named(name, self.folder)
        if name not in types:
            remedy = checks.hint(name, types) or f"; {_choices(types)}"
            raise InputError(f"there is no {prefix}type {name!r}{remedy}")
        return types[name]

    def _changes(self, key: str, value: object) -> dict[str, Recipe]:
        """A preset's part is replaced whole, or, by a table with no type, field by field."""
        if isinstance(value, dict) and not value.keys() & {"type", "file", "count"}:
            dotted = {f"{key}.{field}": x for field, x in value.items()}
            return {name: self._field(name, x, _kind_of(name)) for name, x in dotted.items()}
        return {key: self._users(value) if key == "users" else self._part(key, value)}

    def _wrapped(self, table: dict[str, Any], keys: set[str], prefix: str) -> Recipe:
        bare = {key: x for key, x in table.items() if key not in keys}
        policy = self.component(bare, catalog.ALL_POLICIES, prefix)
        options = {
            key: self._field(prefix + key, table[key], "int") for key in table if key in keys
        }
        return lambda labels: wrapped(policy(labels), **{k: x(labels) for k, x in options.items()})

    def _users(self, value: object) -> Recipe:
        if isinstance(value, dict) and not value.keys() & {"log", "linear"}:
            return self.component({"type": "users", **value}, {"users": Users}, "users.")
        return self._field("users", value, "int")

    def _file(self, value: object) -> Recipe:
        path = array_path(value if isinstance(value, dict) else {"file": value}, self.folder)
        self.inputs.append(path)
        return lambda labels: path

    def _part(self, key: str, value: object) -> Recipe:
        """A part is a table, a type's name, a list of names to sweep, or for mu its numbers."""
        types, prefix = PARTS[key], f"{key}."
        if isinstance(value, str):
            return self.component({"type": value}, types, prefix)
        if isinstance(value, dict) and value.keys() != {"file"}:
            return self.component(value, types, prefix)
        if isinstance(value, list) and all(isinstance(name, str) for name in value):
            self.axes[key] = axis(key, value)
            recipes = {name: self._part(key, name) for name in value}

            def listed(labels: Labels) -> Any:
                # A store may ask again for a built-in part that only an earlier spec listed.
                is_earlier = (name := labels[key]) in types and name not in recipes
                return (self._part(key, name) if is_earlier else recipes[name])(labels)

            return listed
        if key != "mu":
            raise InputError(f"{key} must be a table or a name, not {value!r}; {_choices(types)}")
        return self._field(key, value, "Any")

    def _field(self, name: str, value: Any, kind: str) -> Recipe:
        if isinstance(value, dict) and "type" in value:  # a user's component may hold another
            types = PARTS.get(name.rpartition(".")[2], catalog.ALL_POLICIES)
            return self.component(value, types, f"{name}.")
        if isinstance(value, dict):
            with located(name):
                checks.known_keys("the table", value, ["log", "linear", "num", "file"])
                is_file = "file" in value
                if is_file:
                    self.inputs.append(array_path(value, self.folder))
                value = read_array(self.inputs[-1]) if is_file else spaced(value, kind == "int")
            is_swept = not is_file
        else:
            is_swept = isinstance(value, list) and not (value and HOLDS_AN_ARRAY.search(kind))
        if not is_swept:
            return lambda labels: value
        if kind == "float" and all(type(x) in (int, float) for x in value):
            value = [checks.real(name, x) if type(x) is int else x for x in value]
        self.axes[name] = axis(name, value)
        return lambda labels: labels[name]


def _kind_of(dotted: str) -> str:
    """Of a preset's part, whose class is not known yet. These fields hold one array."""
    return "Any" if dotted in ("users.graph", "mu.mean", "means.change") else ""


def _annotation(parameter: inspect.Parameter | None) -> str:
    """The name of a parameter's annotation, or failing that, of its default's type."""
    if parameter is None:
        return ""
    kind = parameter.annotation
    if kind is parameter.empty:
        return type(parameter.default).__name__
    return kind.__name__ if inspect.isclass(kind) else re.sub(r"Callable\[.*\]", "", str(kind))


def _choices(types: Mapping[str, Any]) -> str:
    return f'give one of {", ".join(types)}, or "module:Class" for your own'
