"""Writing a table that a spreadsheet will open, and not run."""

import re
from pathlib import Path

import pandas as pd

from sptsjax.core.files import write_atomically
from sptsjax.core.types import PathLike

FORMULA = re.compile(r"(?!-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table without its index: whole or not at all, with exact floats and inert text."""
    inert = frame.rename(columns=as_inert)
    for place, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            inert.isetitem(place, pd.Series(map(as_inert, column), frame.index, object))
    write_atomically(Path(path), inert.to_csv(index=False, lineterminator="\n").encode())


def as_inert(cell: object) -> object:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r", "\n")  # Python 3.11 leaves a bare \r unquoted, which ends the row
    return f"'{text}" if FORMULA.match(cell) else text
