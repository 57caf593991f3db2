"""Gathering finished tasks into labelled results."""

from collections import defaultdict

import numpy as np
import xarray as xr

from sptsjax.core.types import Json, PolicyState, Table
from sptsjax.runtime.tasks import Task, gaps
from sptsjax.store.schema import ResultSchema, axis_names
from sptsjax.sweeps.results import Results
from sptsjax.sweeps.states import FinalStates


class ResultBuffer:
    """Holds each result once, in the array that the user will get.

    `state_shapes` has a tree for each digest in `schema.states`, where its classes are at hand.
    """

    def __init__(
        self, schema: ResultSchema, state_shapes: dict[str, PolicyState] | None = None
    ) -> None:
        self.schema, self.states = schema, FinalStates(schema, state_shapes or {})
        self._tables: dict[str, Table] = {}
        self._places: dict[str, list[Table]] = {}  # for each configuration, views of the tables
        self._covered: dict[str, list[range]] = defaultdict(list)
        self._side_results: dict[str, Table] = {}
        for name, entry in schema.policies.items():
            axes = [{x: i for i, x in enumerate(axis)} for axis in entry.coordinates().values()]
            lanes = (*map(len, axes), len(schema.runs))
            table = self._tables[name] = {}
            for variable, (dtype, is_curve, missing) in schema.variables.items():
                rest = (len(schema.stops), *schema.shape(name, variable)) if is_curve else ()
                table[variable] = np.full(lanes + rest, missing, dtype)
            for key, values in entry.points:
                at = tuple(axis[value] for axis, value in zip(axes, values))
                self._places.setdefault(key, []).append({v: x[at] for v, x in table.items()})

    def add(self, task: Task, table: Table) -> None:
        """Keep the part of `task` that the schema has a place for."""
        if task.runs.start < 0:
            for row, key in enumerate(task.configurations):
                self._side_results[key] = {name: x[row] for name, x in table.items()}
        else:
            self._add_runs(task, table)
            self.states.add(task, table)
        for key in task.configurations:
            self._covered[key].append(task.runs)

    def _add_runs(self, task: Task, table: Table) -> None:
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
                    values = table[name][row, source]
                    place[name][target, *map(slice, values.shape[1:])] = values
                    if is_curve:  # so that no statistic of a failed run is ever averaged in
                        place[name][failed] = missing

    def lacks(self, key: str, runs: range) -> bool:
        return bool(gaps(runs, self._covered[key]))

    def results(self, provenance: list[Json]) -> Results:
        schema, datasets = self.schema, {}
        shared = {"run": np.arange(schema.runs.start, schema.runs.stop), "t": schema.stops}
        for name, entry in schema.policies.items():
            axes = [*entry.fields, "run", "t"]
            variables = {
                key: (axes[: x.ndim] + axis_names(key, x.ndim - len(axes)), x)
                for key, x in self._tables[name].items()
            }
            datasets[name] = xr.Dataset(variables, entry.coordinates() | shared, schema.settings)
        return Results(datasets, schema, provenance, self._side_results, self.states)
