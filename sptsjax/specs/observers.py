"""A spec's `[observe]` table."""

from pathlib import Path

from sptsjax.core.errors import InputError
from sptsjax.core.types import Json
from sptsjax.rounds.observers import Observers, Total, as_observers
from sptsjax.specs.imports import import_named
from sptsjax.specs.recipes import SETTINGS, located


def read_observers(table: Json, folder: Path) -> Observers:
    """Each name has "module:function", or { total = "module:function" } for its running sum."""
    observe = {}
    with located("[observe]"):
        for name, given in table.items():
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
