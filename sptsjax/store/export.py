"""Results as files for other programs: CSV, Parquet and netCDF."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from sptsjax.core.errors import InputError
from sptsjax.core.files import replacing, write_atomically

if TYPE_CHECKING:
    from sptsjax.sweeps.results import Results

ROWS_PER_BATCH = 2**18
FORMULA = re.compile(r"(?!-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a table without its index: whole or not at all, with exact floats and inert text."""
    inert = frame.rename(columns=_inert)
    for place, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            inert.isetitem(place, pd.Series(map(_inert, column), frame.index, object))
    write_atomically(Path(path), inert.to_csv(index=False, lineterminator="\n").encode())


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r", "\n")  # Python 3.11 leaves a bare \r unquoted, which ends the row
    return f"'{text}" if FORMULA.match(cell) else text


def export(results: "Results", path: str | Path) -> None:
    """Write every recorded value, in the format that the file's ending names."""
    path = Path(path)
    check_target(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        WRITERS[path.suffix.lower()](results, temporary)


def check_target(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"cannot export to {path}: the name must end in {', '.join(WRITERS)}")
    if path.is_dir():
        raise InputError(f"cannot export to {path}: it is a folder; name a file")
    check_folder(path.parent)


def check_folder(folder: Path) -> None:
    for place in (folder, *folder.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file; name a folder for the results")


def refuse_overwriting(path: Path, others: Iterable[Path], what: str) -> None:
    """Refuse to write to `path` if it is one of `others`, under any name."""
    for other in others:
        exist = path.exists() and other.exists()
        if path.samefile(other) if exist else path.resolve() == other.resolve():
            raise InputError(f"writing {path} would overwrite {what}; write somewhere else")


def _write_csv(results: "Results", path: Path) -> None:
    from pyarrow import csv

    _write_rows(csv.CSVWriter, path, _batches(results, _inert))


def _write_parquet(results: "Results", path: Path) -> None:
    from pyarrow import parquet

    about = {"sptsjax": json.dumps(results.schema.settings | {"provenance": results.provenance})}
    batches = (batch.replace_schema_metadata(about) for batch in _batches(results, str))
    _write_rows(parquet.ParquetWriter, path, batches)


def _write_rows(open_writer: Any, path: Path, batches: Iterator[Any]) -> None:
    first = next(batches)
    with path.open("wb") as file, open_writer(file, first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(batch)


def _batches(results: "Results", as_text: Any) -> Iterator[Any]:
    """A row for each recorded round of each computed run, a few thousand rows at a time."""
    import pyarrow as pa

    labels = {as_text(name): _column(cells, as_text) for name, cells in _labels(results).items()}
    first = 0  # the row of `labels` that holds this policy's first configuration
    for name, dataset in results.items():
        runs, stops = dataset["run"].to_numpy(), dataset["t"].to_numpy()
        lanes = dataset["failed_at"].size
        arrays = {str(key): x.to_numpy().reshape(lanes, -1) for key, x in dataset.items()}
        step = max(1, ROWS_PER_BATCH // len(stops))
        for start in range(0, lanes, step):
            computed = start + np.flatnonzero(arrays["failed_at"][start : start + step] >= 0)
            configuration, run = np.divmod(computed.repeat(len(stops)), len(runs))
            columns = {key: cells.take(first + configuration) for key, cells in labels.items()}
            columns |= {"run": runs[run], "t": np.tile(stops, len(computed))}
            for key, x in arrays.items():
                values = np.broadcast_to(x[computed], (len(computed), len(stops)))
                columns[key] = pa.array(values.ravel(), from_pandas=True)  # NaN is an empty cell
            yield pa.record_batch(columns)
        first += np.prod([dataset.sizes[field] for field in results.fields(name)], dtype=int)


def _labels(results: "Results") -> dict[str, list[Any]]:
    """The policy and the swept fields of every configuration, with None where one has no field."""
    rows = []
    for name in results:
        axes = results.schema.policies[name].coordinates()
        for at in np.ndindex(*map(len, axes.values())):
            rows.append({"policy": name} | {field: axes[field][i] for field, i in zip(axes, at)})
    fields = dict.fromkeys(field for row in rows for field in row)
    return {field: [row.get(field) for row in rows] for field in fields}


def _column(cells: list[Any], as_text: Any) -> Any:
    import pyarrow as pa

    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return pa.array(cells)
    return pa.array([None if cell is None else as_text(str(cell)) for cell in cells])


def _write_netcdf(results: "Results", path: Path) -> None:
    import xarray as xr

    about = xr.Dataset(attrs={"provenance": json.dumps(results.provenance)})
    about.to_netcdf(path, engine="h5netcdf")
    for name, dataset in results.items():
        plain = {k: x if type(x) in (int, str) else json.dumps(x) for k, x in dataset.attrs.items()}
        # A slash would nest groups, and a group's name cannot begin with punctuation.
        group = re.sub(r"^(?![A-Za-z0-9])", "_", quote(name, safe=""))
        described = dataset.assign_attrs(plain, policy=name)
        described.to_netcdf(path, mode="a", group=group, engine="h5netcdf")


WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".nc": _write_netcdf}
