"""Gathering finished tasks into labelled results."""

from typing import Any

import numpy as np
import xarray as xr

from sptsjax.offline.shadows import FIELDS, SHADOW_RUNS
from sptsjax.runtime.tasks import Table, Task
from sptsjax.store.schema import ResultSchema
from sptsjax.sweeps.results import Results


class ResultBuffer:
    """Holds each result once, in the array that the user will get."""

    def __init__(self, schema: ResultSchema) -> None:
        self.schema = schema
        self._tables: dict[str, Table] = {}
        self._places: dict[str, list[Table]] = {}  # for each configuration, views of the tables
        self._shadows: dict[str, np.ndarray] = {}  # for each configuration on a log, its FIELDS
        for name, entry in schema.policies.items():
            axes = [{x: i for i, x in enumerate(axis)} for axis in entry.coordinates().values()]
            shape = (*map(len, axes), len(schema.runs))
            table = self._tables[name] = {
                variable: np.full(shape + (len(schema.stops),) * is_curve, missing, dtype)
                for variable, (dtype, is_curve, missing) in schema.variables.items()
            }
            for key, values in entry.points:
                at = tuple(axis[value] for axis, value in zip(axes, values))
                self._places.setdefault(key, []).append({v: x[at] for v, x in table.items()})

    def add(self, task: Task, table: Table) -> None:
        """Keep the part of `task` that the schema has a place for."""
        if task.runs == SHADOW_RUNS:
            rows = np.column_stack([table[field] for field in FIELDS])
            self._shadows.update(zip(task.configurations, rows))
            return
        runs = self.schema.runs
        first, stop = max(task.runs.start, runs.start), min(task.runs.stop, runs.stop)
        if first >= stop:
            return
        source = slice(first - task.runs.start, stop - task.runs.start)
        target = slice(first - runs.start, stop - runs.start)
        for row, key in enumerate(task.configurations):
            failed = np.flatnonzero(table["failed_at"][row, source]) + target.start
            for place in self._places.get(key, ()):
                for name, (_, is_curve, missing) in self.schema.variables.items():
                    place[name][target] = table[name][row, source]
                    if is_curve:  # so that no statistic of a failed run is ever averaged in
                        place[name][failed] = missing

    def missing(self, key: str, runs: range) -> list[range]:
        """The stretches of `runs` that this configuration lacks."""
        if runs == SHADOW_RUNS:
            return [runs] if self.schema.on_log and key not in self._shadows else []
        offset = self.schema.runs.start
        absent = self._places[key][0]["failed_at"][runs.start - offset : runs.stop - offset] < 0
        edges = np.flatnonzero(np.diff(absent, prepend=False, append=False)) + runs.start
        return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    def results(self, provenance: list[dict[str, Any]]) -> Results:
        schema, datasets = self.schema, {}
        shared = {"run": np.arange(schema.runs.start, schema.runs.stop), "t": schema.stops}
        for name, entry in schema.policies.items():
            axes = [*entry.fields, "run", "t"]
            variables = {key: (axes[: x.ndim], x) for key, x in self._tables[name].items()}
            datasets[name] = xr.Dataset(variables, entry.coordinates() | shared, schema.settings)
        return Results(datasets, schema, provenance, self._shadows)
