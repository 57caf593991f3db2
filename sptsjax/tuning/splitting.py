"""Dividing a sweep's runs into those that choose and those that report."""

from typing import Any

import numpy as np

from sptsjax.sweeps.results import Results


def plan_of(results: Results) -> dict[str, Any] | None:
    """How `tune` used the runs, if it made these results."""
    return results.provenance[-1].get("tuning") if results.provenance else None


def has_rivals(results: Results) -> bool:
    """Whether some policy has results for more than one of its settings in one environment."""
    first = len(results.layout.environment_fields)
    begun = ((dataset["failed_at"].to_numpy() >= 0).any(-1) for dataset in results.values())
    return any(np.any(x.sum(tuple(range(first, x.ndim))) > 1) for x in begun)


def some_runs(results: Results, runs: range) -> Results:
    """A view of some runs."""
    offset = results.layout.runs.start
    part = slice(runs.start - offset, runs.stop - offset, runs.step)
    datasets = {name: dataset.isel(run=part) for name, dataset in results.items()}
    return Results(datasets, results.layout._replace(runs=runs), results.provenance)
