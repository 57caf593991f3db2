"""A user's own class or function, named in a spec as "module:Class"."""

import contextlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError

_PACKAGE = Path(__file__).parent.parent
_users_folders: set[Path] = set()  # those of the modules that specs have named


def import_named(name: str, folder: Path) -> Any:
    """Look in the spec's `folder`, then in the working folder, then among installed packages."""
    module, _, attributes = name.partition(":")
    words = [*module.split("."), *attributes.split(".")]
    if module.endswith(".py") or not all(map(str.isidentifier, words)):
        raise InputError(
            f'{name!r} must be "module:Class" or "module:function", with no folder and no .py'
        )
    places = [str(folder), str(Path.cwd())]
    sys.path[:] = dict.fromkeys(places + sys.path)
    importlib.invalidate_caches()
    found = _import(module, folder)
    if file := getattr(found, "__file__", None):
        _users_folders.add(Path(file).parent)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            hint = checks.hint(attribute, dir(found))
            raise InputError(f"{getattr(found, '__file__', module)} has no {attribute!r}{hint}")
        found = getattr(found, attribute)
    if not callable(found) and not isinstance(found, Component):
        raise InputError(f"{name} must be a class or a function, not {type(found).__name__}")
    return found


@contextlib.contextmanager
def blaming_users_code() -> Iterator[None]:
    """Make bad input of an exception from a user's code, or from a library that it called.

    One from this package's code keeps its traceback, even if the user's code called that.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            file = Path(frame.filename)
            if file.is_relative_to(_PACKAGE):
                break
            if file.parent in _users_folders:
                cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
                raise InputError(f"{file}, line {frame.lineno}, in {frame.name}: {cause}") from None
        raise


def _import(module: str, folder: Path) -> Any:
    # Bytecode would litter the spec's folder, and can hide an edit made within the same second.
    wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            hint = checks.hint(module, (path.stem for path in folder.glob("*.py")))
            remedy = hint or f"; put {module.replace('.', '/')}.py beside the spec"
            raise InputError(f"there is no module {module!r}{remedy}") from None
        frames = traceback.extract_tb(error.__traceback__)
        where = "".join(f" ({f.filename}, line {f.lineno})" for f in frames if f.name == "<module>")
        raise InputError(
            f"importing {module} failed{where}: {type(error).__name__}: {error}"
        ) from None
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
