"""Results as files for other programs: CSV, Parquet and netCDF."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import xarray as xr
from pyarrow import csv, parquet

from sptsjax.core.errors import InputError
from sptsjax.core.files import check_folder, replacing
from sptsjax.core.tables import as_inert
from sptsjax.core.types import Json, Label, PathLike, Shape
from sptsjax.store.schema import ResultSchema, entry_name

AsText = Callable[[str], object]
CELLS_PER_BATCH = 2**23
ROWS_PER_BATCH = 2**18


class Exportable(NamedTuple):
    datasets: Mapping[str, xr.Dataset]  # by the policy's name
    schema: ResultSchema
    provenance: list[Json]


def export(results: Exportable, path: PathLike) -> None:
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


def _write_csv(results: Exportable, path: Path) -> None:
    _write_rows(csv.CSVWriter, path, _batches(results, as_inert))


def _write_parquet(results: Exportable, path: Path) -> None:
    about = {"sptsjax": json.dumps(results.schema.settings | {"provenance": results.provenance})}
    batches = (batch.replace_schema_metadata(about) for batch in _batches(results, str))
    _write_rows(parquet.ParquetWriter, path, batches)


def _write_rows(open_writer: type, path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    with path.open("wb") as file, open_writer(file, first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(batch)


def _batches(results: Exportable, as_text: AsText) -> Iterator[pa.RecordBatch]:
    """A row for each recorded round of each computed run, a few thousand rows at a time."""
    labels = {as_text(name): _column(cells, as_text) for name, cells in _labels(results).items()}
    entries = _entries(results.schema)
    first = 0  # the row of `labels` that holds this policy's first configuration
    for name, dataset in results.datasets.items():
        runs, stops = dataset["run"].to_numpy(), dataset["t"].to_numpy()
        lanes, axes = dataset["failed_at"].size, dataset["failed_at"].ndim
        arrays = {
            str(key): x.to_numpy().reshape(lanes, -1, *x.shape[axes + 1 :])
            for key, x in dataset.items()
        }
        step = max(1, min(ROWS_PER_BATCH, CELLS_PER_BATCH // len(entries)) // len(stops))
        for start in range(0, lanes, step):
            computed = start + np.flatnonzero(arrays["failed_at"][start : start + step] >= 0)
            configuration, run = np.divmod(computed.repeat(len(stops)), len(runs))
            columns = {key: cells.take(first + configuration) for key, cells in labels.items()}
            columns |= {"run": runs[run], "t": np.tile(stops, len(computed))}
            for key, index in entries:
                values = _values(arrays[key], computed, index)
                cells = np.broadcast_to(values, (len(computed), len(stops))).ravel()
                # NaN is an empty cell.
                columns[as_text(entry_name(key, index))] = pa.array(cells, from_pandas=True)
            yield pa.record_batch(columns)
        first += math.prod(dataset.sizes[x] for x in results.schema.policies[name].fields)


def _entries(schema: ResultSchema) -> list[tuple[str, Shape]]:
    """A column for each number of each variable, under any policy."""
    shapes = {
        key: {schema.shape(name, key) for name in schema.policies} for key in schema.variables
    }
    return [
        (key, index)
        for key in shapes
        for index in sorted({index for shape in shapes[key] for index in np.ndindex(shape)})
    ]


def _values(array: np.ndarray, lanes: np.ndarray, index: Shape) -> np.ndarray:
    shape = array.shape[2:]
    if len(index) == len(shape) and all(at < size for at, size in zip(index, shape)):
        return np.moveaxis(array, (0, 1), (-2, -1))[index][lanes]
    return np.full((1, 1), np.nan, array.dtype)


def _labels(results: Exportable) -> dict[str, list[Label | None]]:
    """The policy and the swept fields of every configuration, with None where one has no field."""
    rows: list[dict[str, Label]] = []
    for name in results.datasets:
        axes = results.schema.policies[name].coordinates()
        for at in np.ndindex(*map(len, axes.values())):
            rows.append({"policy": name} | {field: axes[field][i] for field, i in zip(axes, at)})
    fields = dict.fromkeys(field for row in rows for field in row)
    return {field: [row.get(field) for row in rows] for field in fields}


def _column(cells: list[Label | None], as_text: AsText) -> pa.Array:
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return pa.array(cells)
    return pa.array([None if cell is None else as_text(str(cell)) for cell in cells])


def _write_netcdf(results: Exportable, path: Path) -> None:
    about = xr.Dataset(attrs={"provenance": json.dumps(results.provenance)})
    about.to_netcdf(path, engine="h5netcdf")
    for name, dataset in results.datasets.items():
        plain = {k: x if type(x) in (int, str) else json.dumps(x) for k, x in dataset.attrs.items()}
        # A slash would nest groups, and a group's name cannot begin with punctuation.
        group = re.sub(r"^(?![A-Za-z0-9])", "_", quote(name, safe=""))
        described = dataset.assign_attrs(plain, policy=name)
        described.to_netcdf(path, mode="a", group=group, engine="h5netcdf")


WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".nc": _write_netcdf}
