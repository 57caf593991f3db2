"""A spec's `[observe]` table."""

from pathlib import Path

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json
from sptsjax.inference.observer import Inference
from sptsjax.rounds.observers import Observers, Total, as_observers
from sptsjax.specs.imports import import_named
from sptsjax.specs.recipes import SETTINGS, located


def read_observers(table: Json, folder: Path) -> Observers:
    """Each name has "module:function", { total = "module:function" } or { inference = {...} }."""
    observe: Json = {}
    with located("[observe]"):
        for name, given in table.items():
            if isinstance(given, dict) and list(map(str.lower, given)) == ["inference"]:
                observe[name] = _inference(next(iter(given.values())), folder)
                continue
            is_total = isinstance(given, dict) and list(map(str.lower, given)) == ["total"]
            [target] = given.values() if is_total else [given]
            if not isinstance(target, str) or ":" not in target:
                astray = f", or move {name} above the first [table]" * (name in SETTINGS)
                raise InputError(
                    f'write {name} = "module:function" or {name} = {{ total = "module:function" }}'
                    f"{astray}"
                )
            found = import_named(target, folder)
            observe[name] = Total(found) if is_total else found
        return as_observers(observe)


def _inference(options: object, folder: Path) -> Inference:
    if not isinstance(options, dict):
        raise InputError("inference takes a table of options, as in { inference = {} }")
    checks.known_keys("inference", options, Inference.fields())
    if isinstance(controls := options.get("controls"), str):
        options = options | {"controls": import_named(controls, folder)}
    return Inference(**options)
