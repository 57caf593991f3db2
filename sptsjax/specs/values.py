"""Values that a spec describes and does not list: spaced numbers, and arrays in files."""

import csv
from pathlib import Path

import numpy as np

from sptsjax.core import checks, delimited
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json
from sptsjax.sweeps.grids import check_size

MAX_ARRAY_VALUES = 10**8
MAX_TEXT_BYTES = 10**8


def spaced(table: Json, whole: bool) -> list[float]:
    """`num` values from one end to the other, evenly spaced on a `log` or a `linear` scale."""
    scale = "log" if "log" in table else "linear"
    ends = table.get(scale)
    if table.keys() != {scale, "num"} or not isinstance(ends, list) or len(ends) != 2:
        raise InputError("write { log = [0.01, 1.0], num = 20 } or { linear = [0, 1], num = 20 }")
    check_size(count := checks.integer("num", table["num"], 2))
    first, last = (checks.real(f"each end of {scale}", end) for end in ends)
    if first == last:
        raise InputError(f"the ends of {scale} must differ, not both be {first}")
    if scale == "log":
        checks.number("each end of log", min(first, last), 0, strict=True)
        values = np.geomspace(first, last, count)
    else:
        values = np.linspace(first, last, count)
        values[abs(values) < 1e-13 * abs(last - first)] = 0
    if whole:
        return list(dict.fromkeys(map(round, values.tolist())))
    # Twelve digits make 0.1 come out as 0.1 on every machine, so a finer grid finds it in a store.
    return [first, *(float(f"{value:.12g}") for value in values[1:-1]), last]


def array_path(table: Json, folder: Path) -> Path:
    """The file that `table` names, starting at the spec's folder."""
    if table.keys() != {"file"} or not isinstance(table["file"], str):
        raise InputError('write { file = "name.npy" } or { file = "name.csv" }')
    return folder / Path(table["file"].replace("\\", "/")).expanduser()


def read_array(path: Path) -> np.ndarray:
    """The numbers in a .npy or a CSV file."""
    delimited.refuse_workbook(path)
    try:
        return _read_npy(path) if path.suffix.lower() == ".npy" else _read_csv(path)
    except UnicodeDecodeError:
        raise InputError(f"{path} {delimited.NOT_UTF8}, or as .npy") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_npy(path: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(path, "r")  # this never unpickles, and reads only the header
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it must hold numbers, not {array.dtype}")
    checks.number("the number of values", array.size, 1, MAX_ARRAY_VALUES)
    return np.array(array)


def _read_csv(path: Path) -> np.ndarray:
    """One row or one column is a vector. Titles and a header above the numbers are skipped."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"a text file is at most {MAX_TEXT_BYTES:,} bytes; save it as .npy")
    lines = [line.rstrip("\n") for line in delimited.lines_of(path.read_bytes())]
    sample = next((line for line in reversed(lines) if any(map(str.isdigit, line))), "")
    separator = next((mark for mark in delimited.SEPARATORS if mark in sample), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[list[float | None]] = []
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        numbers = [_number(cell, delimited.has_decimal_commas(separator)) for cell in cells]
        is_title = not rows and all(number is None for number in numbers)
        where = f"line {reader.line_num}"
        if not rows and len(cells) > 1 and not cells[0] and is_title:
            raise ValueError(f"{where} heads a column of row names; save the numbers alone")
        if is_title or not cells:
            continue
        if None in numbers:
            raise ValueError(f"{where} has {cells[numbers.index(None)]!r} where a number belongs")
        if rows and len(numbers) != len(rows[0]):
            raise ValueError(f"{where} has {len(numbers)} values, and others have {len(rows[0])}")
        if not rows and len(cells) > 1 and cells == [str(n) for n in range(len(cells))]:
            raise ValueError(f"{where} may be column numbers; delete it, or write 0.0 for its 0")
        rows.append(numbers)
    if not rows:
        raise ValueError("it holds no numbers")
    array = np.array(rows, float)
    return array.ravel() if 1 in array.shape else array


def _number(cell: str, decimal_comma: bool) -> float | None:
    try:
        return float((cell.replace(",", ".") if decimal_comma else cell).replace("\u2212", "-"))
    except ValueError:
        return None
