"""A spec's `[log]` table."""

from pathlib import Path
from typing import Any

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.log import OPTIONS, Log


def log_from_spec(table: dict[str, Any], folder: Path) -> Log:
    """The keys are `Log`'s arguments, and file names are relative to `folder`."""
    checks.known_keys("[log]", table, ["format", "files", *OPTIONS["table"]])
    for key, example in (
        ("format", " or ".join(f'"{name}"' for name in OPTIONS)),
        ("files", '["clicks.csv"]'),
    ):
        if key not in table:
            raise InputError(f"[log] needs {key}, such as {example}")

    def located(key: str, name: object) -> Path:
        if not isinstance(name, str):
            raise InputError(f"{key} in [log] must name files, as text, not {name!r}")
        return folder / Path(name).expanduser()

    names = table["files"] if isinstance(table["files"], list) else [table["files"]]
    paths: dict[str, Any] = {"files": [located("files", name) for name in names]}
    if "arms" in table:
        paths["arms"] = located("arms", table["arms"])
    return Log(**table | paths)
