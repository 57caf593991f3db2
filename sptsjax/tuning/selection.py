"""Choosing each policy's best settings, for each point of the environment."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results

THINNING = 4  # a stage of halving keeps a quarter of the field, and gives it four times the runs
FEWEST_RUNS = 4  # on which anything is dropped
BLOCK_RUNS = 16  # a CPU computes this many runs in the time of one

# Computes runs 0 to n - 1 of some (policy, labels) configurations, into the results being read.
Compute = Callable[[list[tuple[str, Labels]], int], None]


class Choice(NamedTuple):
    """One configuration of a named policy."""

    policy: str
    environment: Labels
    settings: Labels

    @property
    def labels(self) -> Labels:
        return self.environment | self.settings


def points(results: Results, name: str, fields: list[str]) -> list[Labels]:
    """Every combination of these fields' values, in the order of the dataset."""
    axes = (results[name][field].to_numpy().tolist() for field in fields)
    return [dict(zip(fields, values)) for values in itertools.product(*axes)]


def own_fields(results: Results, name: str) -> list[str]:
    return results.fields(name)[len(results.schema.environment_fields) :]


def stages(runs: int, halving: bool) -> list[int]:
    """How many runs the survivors have had after each stage."""
    depth = max(2, int(math.log(runs / BLOCK_RUNS, THINNING) + 1e-9)) if halving else 0
    earlier = (-(-runs // THINNING**step) for step in range(depth, 0, -1))
    return [*(count for count in earlier if count >= FEWEST_RUNS), runs]


def choose(results: Results, counts: list[int], compute: Compute | None = None) -> list[Choice]:
    """The best settings by their mean over the first `counts[-1]` runs, thinned after each count.

    Without `compute`, this repeats a search on the results that it left.
    """
    worlds = {name: points(results, name, results.schema.environment_fields) for name in results}
    options = {name: points(results, name, own_fields(results, name)) for name in results}
    alive = {
        (name, world): np.arange(len(options[name]))
        for name in results
        for world in range(len(worlds[name]))
    }
    for count in counts:
        contests = {place: field for place, field in alive.items() if len(field) > 1}
        if compute and contests:
            wanted = [
                (name, worlds[name][world] | options[name][option])
                for (name, world), field in contests.items()
                for option in field
            ]
            compute(wanted, count)
        sign = 1 if results.metric.lower_is_better else -1
        losses = {name: sign * _by_world(results.final(name), worlds[name]) for name in results}
        states = {name: _by_world(results[name]["failed_at"], worlds[name]) for name in results}
        for (name, world), field in contests.items():
            order = _best_first(*(x[name][world][field, :count] for x in (losses, states)))
            alive[name, world] = field[order[: max(2, -(-len(field) // THINNING))]]
    return [
        Choice(name, worlds[name][world], options[name][field[0]])
        for (name, world), field in alive.items()
    ]


def edges(results: Results, choice: Choice) -> list[str]:
    """A phrase for each number whose chosen value is the lowest or the highest of its grid."""
    found, computed = [], results[choice.policy]["failed_at"] >= 0
    for field, value in choice.settings.items():
        tried = computed[field].to_numpy()[computed.any(set(computed.dims) - {field}).to_numpy()]
        if tried.dtype.kind in "iuf" and len(tried) > 1 and value in (tried.min(), tried.max()):
            found.append(f"{'lowest' if value == tried.min() else 'highest'} {field}")
    return found


def _by_world(values: xr.DataArray, worlds: list[Labels]) -> np.ndarray:
    """With the axes (environment, settings, run)."""
    return values.to_numpy().reshape(len(worlds), -1, values.sizes["run"])


def _best_first(losses: np.ndarray, failed_at: np.ndarray) -> np.ndarray:
    """Order the rows by mean loss, on the runs that all have if there are any.

    Fewer failures come first whatever the mean, since a mean without the failed runs flatters.
    """
    known = ~np.isnan(losses)
    scored = known.any(1)
    shared = known[scored].all(0)
    counted = known & shared if shared.any() else known
    means = np.where(counted, losses, 0).sum(1) / np.maximum(counted.sum(1), 1)
    return np.lexsort((means, (failed_at > 0).sum(1), (failed_at < 0).all(1), ~scored))
