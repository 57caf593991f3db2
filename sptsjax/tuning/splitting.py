"""Dividing a sweep's runs into those that choose and those that report."""

import itertools

import numpy as np

from sptsjax.core.types import Json, Label
from sptsjax.store.schema import Entry
from sptsjax.sweeps.results import Results


def plan_of(results: Results) -> Json | None:
    """How `tune` used the runs, if it made these results."""
    return results.provenance[-1].get("tuning") if results.provenance else None


def has_rivals(results: Results) -> bool:
    """Whether some policy has results for more than one of its settings in one environment."""
    first = len(results.schema.environment_fields)
    begun = ((dataset["failed_at"].to_numpy() >= 0).any(-1) for dataset in results.values())
    return any(np.any(x.sum(tuple(range(first, x.ndim))) > 1) for x in begun)


def some_values(results: Results, grids: dict[str, dict[str, list[Label]]]) -> Results:
    """Only the policies in `grids`, at the values that it lists for their swept fields."""
    datasets, entries = {}, {}
    for name, grid in grids.items():
        dataset, entry = results[name], results.schema.policies[name]
        stored = entry.coordinates()
        kept = {field: grid.get(field, values) for field, values in stored.items()}
        if kept != stored:
            dataset = dataset.isel({f: list(map(stored[f].index, x)) for f, x in kept.items()})
            by_values = {tuple(point.values): point for point in entry.points}
            entry = Entry(entry.fields, [by_values[x] for x in itertools.product(*kept.values())])
        datasets[name], entries[name] = dataset, entry
    known = results.schema.configurations
    used = {key: known[key] for entry in entries.values() for key, _ in entry.points}
    schema = results.schema._replace(policies=entries, configurations=used)
    return results.view(datasets, schema)


def some_runs(results: Results, runs: range) -> Results:
    """A view of some runs."""
    offset = results.schema.runs.start
    part = slice(runs.start - offset, runs.stop - offset, runs.step)
    datasets = {name: dataset.isel(run=part) for name, dataset in results.items()}
    schema = results.schema._replace(runs=runs)
    return results.view(datasets, schema)
