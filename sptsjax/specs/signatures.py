"""Whether a user's methods and functions take the arguments that a sweep will pass."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.environments.environment import takes_user
from sptsjax.policies.base import Policy

PART_ARGUMENTS = {
    "contexts": ("key", "t"),
    "mu": ("key", "dim"),
    "confounder": ("key", "situation"),
    "noise": ("key", "mean"),
    "means": ("contexts", "mu", "user", "t"),
}


def check_methods(kind: type[Component]) -> None:
    """Each method that replaces one of this package's must take that one's arguments."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("sptsjax.")]
    bare = object.__new__(kind)  # the constructor calls some of these methods
    for base in ours:
        for name, original in vars(base).items():
            replacement = inspect.getattr_static(kind, name)
            if inspect.isfunction(original) and replacement is not original and name != "__init__":
                _, *parameters = inspect.signature(original).parameters.values()
                passed = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
                _check_call(getattr(bare, name), f"{kind.__name__}.{name}", passed, "self")
    for name in ("choose", "learn") if issubclass(kind, Policy) else ():
        if getattr(kind, name) is (original := getattr(Policy, name)):
            arguments = ", ".join(inspect.signature(original).parameters)
            raise InputError(f"{kind.__name__} has no method {name}; define {name}({arguments})")


def check_part(name: str, part: Callable[..., Any]) -> None:
    """`part` is to be an environment's field `name`."""
    passed = PART_ARGUMENTS[name]
    if name == "contexts" and takes_user(part):
        _check_call(functools.partial(part, user=0), "contexts, besides its user,", passed)
    elif inspect.isroutine(part):
        _check_call(part, f"the {name} {part.__name__}", passed)
    else:
        _check_call(part, f"{type(part).__name__}.__call__", passed, "self")


def _check_call(function: object, label: str, passed: Sequence[str], *implicit: str) -> None:
    wanted = f"({', '.join([*implicit, *passed])})"
    if not callable(function):
        raise InputError(f"{label} must be a method that takes {wanted}, not {function!r}")
    try:
        inspect.signature(function).bind(*passed)
    except TypeError as error:
        code = getattr(function, "__code__", None)
        where = f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""
        raise InputError(f"{where}{label} must take the arguments {wanted}: {error}") from None
    except ValueError:  # a method with no parameter at all, or a callable that shows no signature
        if inspect.ismethod(function):
            raise InputError(f"{label} must take the arguments {wanted}, and takes none") from None
