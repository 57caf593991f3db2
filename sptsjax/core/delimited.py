"""How people save tables as text: what a log and an array in a spec have in common."""

import io
from collections.abc import Iterator
from pathlib import Path

from sptsjax.core.errors import InputError

SEPARATORS = ";\t|,"  # a comma comes last, since a number may hold one
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
NOT_UTF8 = "is not UTF-8 text; save it as CSV UTF-8"


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a spreadsheet workbook; save it as CSV UTF-8")


def lines_of(content: bytes, errors: str = "strict") -> Iterator[str]:
    """Any line ends will do, and a byte order mark is dropped."""
    return io.StringIO(content.decode("utf-8-sig", errors), newline=None)


def has_decimal_commas(separator: str) -> bool:
    return separator == ";"
