"""Streaming named columns from a CSV file, a Parquet file or a DataFrame."""

import csv
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from sptsjax.core import checks, delimited
from sptsjax.core.errors import InputError
from sptsjax.logs import gzipped, headers, pools
from sptsjax.logs.headers import column_key
from sptsjax.logs.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


class Headerless(NamedTuple):
    path: Path
    columns: Sequence[str]


Tabular: TypeAlias = Union[Path, Headerless, "pd.DataFrame"]

PARQUET = ".parquet", ".pq"
ROWS_PER_BATCH = 16_384
BYTES_PER_BATCH = 2**20


class NoColumn(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Sheet:
    """A table whose header has the `required` columns, in any letter case."""

    def __init__(self, source: Tabular, required: Sequence[str], remedy: str = "") -> None:
        source, given = source if isinstance(source, Headerless) else (source, None)
        self.source: Any = source
        self.name = str(source) if isinstance(source, Path) else "the DataFrame"
        try:
            if not isinstance(source, Path):
                self._batches, header = self._frame, list(map(str, source.columns))
            elif source.suffix.lower() in PARQUET:
                self._batches, header = self._parquet, parquet.read_schema(source).names
            else:
                delimited.refuse_workbook(source)
                find = headers.given_header if given else headers.find_header
                header, self._lines_above, self._separator = find(source, given or required)
                self._batches = self._text
        except (OSError, pa.ArrowException, csv.Error) as error:
            raise self._unreadable(error) from None
        self.header = [name.strip() for name in header]
        for column in required:
            if not self.has(column):
                found = ", ".join(self.header)[:200]
                advice = checks.hint(column, self.header) or f" among {found}"
                if not found.isprintable() or "\ufffd" in found:
                    advice = f"; it {delimited.NOT_UTF8}"
                elif self._batches == self._text and not given and not any(map(self.has, required)):
                    advice += (
                        ". Its first line must name the columns, unless a log's `columns` does"
                    )
                raise NoColumn(f"{self.name} has no column {column!r}{advice}{remedy}", column)

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def other_columns(self, column: str) -> list[str]:
        """The rest of the header, but for the row numbers that R and pandas write."""
        left_out = (column_key(column), "", "unnamed:_0", "__index_level_0__")
        return [name for name in self.header if column_key(name) not in left_out]

    def rows(self, columns: Sequence[str]) -> Iterator[Rows]:
        places = {column: self._place(column) for column in columns}
        try:
            yield from (rows for rows in self._batches(places) if len(rows.lines))
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> InputError:
        if self.name.endswith(".gz") and isinstance(error, OSError):
            return gzipped.damaged(self.source, error)
        return InputError(f"{self.name} cannot be read: {error}")

    def _place(self, column: str) -> int:
        places = [i for i, name in enumerate(self.header) if column_key(name) == column_key(column)]
        if len(places) > 1:
            raise InputError(f"{self.name} has {len(places)} columns named {column!r}; keep one")
        return places[0]

    def _text(self, places: dict[str, int]) -> Iterator[Rows]:
        with headers.singly_separated(self.source, self._separator) as path:
            yield from self._csv(path, places)

    def _csv(self, path: Path, places: dict[str, int]) -> Iterator[Rows]:
        blank: list[int] = []
        ragged: list[arrow_csv.InvalidRow] = []

        def on_ragged(row: arrow_csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{self._separator}"):
                ragged.append(row)
                return "error"
            blank.append(row.number)
            return "skip"

        released = threading.Event()
        weakref.finalize(on_ragged, released.set)
        names = [str(place) for place in range(len(self.header))]
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=BYTES_PER_BATCH,
            skip_rows=self._lines_above,
            column_names=names,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=True,
            ignore_empty_lines=False,  # so that rows can be counted as lines
            invalid_row_handler=on_ragged,
        )
        converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
        first = self._lines_above + 1
        try:
            for batch in arrow_csv.open_csv(
                path, read_options=reading, parse_options=parsing, convert_options=converting
            ):
                if not len(batch):
                    continue
                span = np.arange(first, first + len(batch) + len(blank))
                lines = span[~np.isin(span, blank)][: len(batch)]
                first = int(lines[-1]) + 1
                filled = _filled(batch, [names[place] for place in places.values()])
                columns = {c: batch[names[place]].filter(filled) for c, place in places.items()}
                commas = delimited.has_decimal_commas(self._separator)
                yield Rows(f"{self.name}, line", lines[filled], columns, commas)
        except pa.ArrowInvalid as error:
            if ragged:
                raise InputError(
                    f"{self.name}, line {ragged[0].number}: found {ragged[0].actual_columns} "
                    f"fields, but the header has {len(names)}; give every line the same number"
                ) from None
            if not str(error).startswith(("Empty CSV file", "Could not skip initial")):  # no rows
                raise
        finally:
            # A thread of Arrow's may be the last to drop the handler. If Python is exiting by
            # then, as it is just after a refusal, the process aborts.
            del parsing, on_ragged
            released.wait(timeout=1)

    def _parquet(self, places: dict[str, int]) -> Iterator[Rows]:
        with parquet.ParquetFile(self.source, pre_buffer=False) as file:
            names = {column: file.schema_arrow.names[place] for column, place in places.items()}
            first = 1
            for batch in file.iter_batches(ROWS_PER_BATCH, columns=sorted(set(names.values()))):
                columns = {column: batch[name] for column, name in names.items()}
                yield Rows(f"{self.name}, row", first + np.arange(len(batch)), columns)
                first += len(batch)

    def _frame(self, places: dict[str, int]) -> Iterator[Rows]:
        for start in range(0, len(self.source), ROWS_PER_BATCH):
            part = self.source.iloc[start : start + ROWS_PER_BATCH]
            columns = {column: _as_arrow(part.iloc[:, place]) for column, place in places.items()}
            yield Rows(f"{self.name}, index", part.index.to_numpy(), columns)


def _as_arrow(series: "pd.Series") -> pa.Array:
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or a collection that Arrow lacks
        values = pa.array(series.map(_as_text, na_action="ignore"), pa.string(), from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _as_text(cell: object) -> str:
    if isinstance(cell, Iterable) and not isinstance(cell, str | bytes):
        return "".join(f"{pools.ITEM}{item}" for item in cell)
    return str(cell)


def _filled(batch: pa.RecordBatch, likely: list[str]) -> np.ndarray:
    """Which rows have anything in any cell. The `likely` columns nearly always settle it."""
    filled = np.zeros(len(batch), bool)
    for name in dict.fromkeys([*likely, *batch.schema.names]):
        filled |= pc.match_substring_regex(batch[name], r"[^ \t\x1a]").to_numpy(False)
        if filled.all():
            break
    return filled
