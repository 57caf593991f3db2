"""The values that a user's code reads from outside its arguments.

`jit` knows a function by its identity. So after `threshold = 0.2` in a notebook, it would go on
using the old threshold. Where we call `jit` for the user, these values are part of its key.
"""

import contextlib
import functools
import sys
import sysconfig
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import TypeVar

import jax
import numpy as np

from sptsjax.core import checks
from sptsjax.core.component import ByIdentity, Component
from sptsjax.core.types import PyTree

Result = TypeVar("Result")

LONGEST_CONTAINER = 1000  # of a longer one, only the length is watched
_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def watching_jit(
    function: Callable[..., Result], static: tuple[int, ...] = ()
) -> Callable[..., Result]:
    """`jit`, but traced again if what the components in the first argument read has changed."""
    # Code may change things as it is traced, such as a count of its calls. That is no edit.
    before_tracing: dict[Hashable, Hashable] = {}

    def traced(outside: Hashable, components: PyTree, *rest: PyTree) -> Result:
        result = function(components, *rest)
        if (after := _captured(components)) != outside:
            before_tracing[after] = outside
        return result

    jitted = jax.jit(traced, static_argnums=(0, *(place + 1 for place in static)))

    def call(components: PyTree, *rest: PyTree) -> Result:
        outside = _captured(components)
        return jitted(before_tracing.get(outside, outside), components, *rest)

    return call


def _captured(components: PyTree) -> Hashable:
    seen: set[int] = set()
    parts = jax.tree.leaves(components, is_leaf=lambda part: isinstance(part, Component))
    return tuple(_snapshot(code, seen) for part in parts for code in _code_of(part))


def _code_of(component: Component) -> Iterator[object]:
    """Its class and its functions. Its arrays are arguments of the program, and are left out."""
    if _is_users(type(component).__module__):
        yield type(component)
    for value in vars(component).values():
        if isinstance(value, Component):
            yield from _code_of(value)
        elif callable(value):
            yield value


def _snapshot(value: object, seen: set[int]) -> Hashable:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, zlib.crc32(value.tobytes())
    if id(value) in seen or checks.is_traced(value):
        return id(value)
    seen.add(id(value))
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        is_short = len(value) <= LONGEST_CONTAINER
        return tuple(_snapshot(item, seen) for item in items) if is_short else len(value)
    return ByIdentity(value), *(_snapshot(part, seen) for part in _parts(value))


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        return _read_by(value) if _is_users(value.__module__) else ()
    if isinstance(value, type):
        own = [vars(kind) for kind in value.__mro__ if _is_users(kind.__module__)]
        return [x for names in own for name, x in names.items() if _is_written(name)]
    if isinstance(value, Component | SimpleNamespace) or _is_users(type(value).__module__):
        return type(value), *getattr(value, "__dict__", {}).values()
    return ()


def _is_written(name: str) -> bool:
    return name == "__call__" or not name.startswith("__")


def _read_by(function: FunctionType) -> Iterator[object]:
    names = _names(function.__code__)
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            found.append(cell.cell_contents)
    yield from found
    for module in found:
        if isinstance(module, ModuleType) and _is_users(module.__name__):
            yield from map(vars(module).get, names)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return code.co_names + sum(inner, ())


@functools.cache
def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in ("", "__main__"):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not (package in ("sptsjax", *sys.stdlib_module_names) or file.startswith(_INSTALLED))
