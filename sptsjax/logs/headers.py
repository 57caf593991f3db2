"""Where a text table's rows begin, what separates their cells, and what the columns are called."""

import contextlib
import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from sptsjax.core import delimited
from sptsjax.core.errors import InputError

SPACES = " "  # as a separator: any run of spaces and tabs
TITLE_LINES = 50  # how far down a header is looked for
BYTES_SAMPLED = 2**18
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_GAP = re.compile(rb"  +")


class Header(NamedTuple):
    names: list[str]
    lines_above: int  # the first row
    separator: str


def column_key(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def column_names(option: str, given: object) -> list[str]:
    """From one name or a list of them, in which "x1..x3" stands for x1, x2 and x3."""
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, Collection) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{option} must be a list of column names, not {given!r}")
    names = []
    for name in given:
        if span := re.fullmatch(r"(.*?)(\d{1,6})\.\.\1(\d{1,6})", name):
            numbers = range(int(span[2]), int(span[3]) + 1)
            names += [f"{span[1]}{number:0{len(span[2])}}" for number in numbers]
        else:
            names.append(name)
    return names


def find_header(path: Path, required: Sequence[str]) -> Header:
    """The line, and the separator, that give the most required columns."""
    lines, wanted = _first_lines(path), set(map(column_key, required))

    def matches(header: Header) -> int:
        return len(wanted & set(map(column_key, header.names)))

    def candidates(separator: str) -> list[Header]:
        return [Header(_cells(line, separator), at, separator) for at, line in lines.items()]

    marked = max(
        itertools.chain(*map(candidates, delimited.SEPARATORS[::-1])),
        key=lambda x: (matches(x), -x.lines_above, len(x.names)),
    )
    # A title has spaces too, so they must do strictly better, and fit the rows below.
    last_row = (spaced := candidates(SPACES))[-1].names
    header = max(spaced, key=lambda x: (matches(x), len(last_row) - len(x.names) in (-1, 0, 1)))
    header = header if matches(header) > matches(marked) else marked
    below = next((line for at, line in lines.items() if at > header.lines_above), "")
    row = _cells(below, header.separator)
    is_spaced, spare = header.separator == SPACES, len(row) - len(header.names)
    if is_spaced and spare == -1 and header.names[0] == "#":  # as numpy.savetxt writes
        return header._replace(names=header.names[1:])
    # R and pandas give the row names no heading.
    is_marked = below.startswith('"') or (is_spaced and lines[header.lines_above].startswith(" "))
    return (
        header._replace(names=["", *header.names])
        if spare == 1 and is_marked and row[-1]
        else header
    )


def given_header(path: Path, names: Sequence[str]) -> Header:
    """Of a file whose columns the user has named. It may have a title, or these same names."""
    lines = _first_lines(path)
    widths = {
        separator: Counter(len(_cells(line, separator)) for line in lines.values())
        for separator in delimited.SEPARATORS + SPACES
    }
    separator = max(widths, key=lambda separator: widths[separator][len(names)])
    if not widths[separator][len(names)]:
        found = max(counts.most_common(1)[0][0] for counts in widths.values())
        raise InputError(
            f"columns has {len(names):,} names, but the lines of {path} have {found:,} fields; "
            "name every one, in order"
        )

    def is_row(line: str) -> bool:
        cells = [cell.strip() for cell in _cells(line, separator)]
        has_number, fits = any(map(_NUMBER.fullmatch, cells)), len(cells) == len(names)
        if line.startswith("#"):
            return fits and has_number
        if line.count('"') % 2:  # a cell goes on in the next line
            return True
        is_header = [*map(column_key, cells)] == [*map(column_key, names)]
        # A short row must not pass for a title.
        return not is_header and (has_number or (fits and sum(map(bool, cells)) > 1))

    first = next((at for at, line in lines.items() if is_row(line)), min(lines))
    return Header(list(names), first - 1, separator)


@contextlib.contextmanager
def singly_separated(path: Path, separator: str) -> Iterator[Path]:
    """Arrow takes two spaces for an empty cell, so it is given a copy with one between cells."""
    if separator != SPACES:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="sptsjax-log-", ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "copy.txt")
        with pa.input_stream(path) as stream, copy.open("wb") as file:
            # Latin-1 passes every byte through, and leaves the decoding to `Rows`.
            text = io.TextIOWrapper(stream, "latin-1", newline=None)
            while block := (text.read(2**22) + text.readline()).encode("latin-1"):
                block = block.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" ")
                block = _GAP.sub(b" ", block) if b"  " in block else block
                file.write(block.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" "))
        yield copy


def _first_lines(path: Path) -> dict[int, str]:
    """Those that are not blank, by number."""
    with pa.input_stream(path) as stream:
        start = stream.read(BYTES_SAMPLED)
    lines = itertools.islice(delimited.lines_of(start, errors="replace"), TITLE_LINES)
    if not (found := {at: line for at, line in enumerate(lines, 1) if line.strip()}):
        raise InputError(f"{path} is empty")
    return found


def _cells(line: str, separator: str) -> list[str]:
    return next(
        csv.reader([" ".join(line.split()) if separator == SPACES else line], delimiter=separator)
    )
