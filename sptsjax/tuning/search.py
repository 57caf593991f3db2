"""`tune`: a search on some runs, and an evaluation of its choices on others."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.log import Log
from sptsjax.store.schema import Entry
from sptsjax.sweeps.api import warn_of_failures
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.grids import Labels, as_grid
from sptsjax.sweeps.plan import make_plan
from sptsjax.sweeps.resources import check_fits
from sptsjax.tuning.outcome import SEARCH_FOLDER, Tuning
from sptsjax.tuning.selection import choose, points, stages

MOST_TUNING_RUNS = 256  # by default


def tune(
    policies: Any,
    env: Any,
    *,
    runs: int,
    horizon: int | None = None,
    tuning_runs: int | None = None,
    halving: bool = False,
    tune_on: Any = None,
    seed: int = 0,
    records: int = 200,
    dtype: Any = None,
    store: str | Path | None = None,
    progress: bool | None = None,
    distributed: bool = False,
    spec: str | None = None,
) -> Tuning:
    """Choose each policy's best settings by their mean, and evaluate them on fresh runs.

    A swept environment gets a choice for each of its points. The other arguments are `sweep`'s.

    runs:        how many fresh runs each choice gets; they are numbered after the tuning runs
    tuning_runs: how many runs to choose on; by default as many as `runs`, up to 256
    halving:     give the whole grid a few runs, and four times as many to its best quarter, and
                 so on up to `tuning_runs`
    tune_on:     another environment or log to choose on, such as the first day of a log
    spec:        the text of the spec, for the store's provenance
    """
    runs = checks.integer("runs", runs, 1, checks.MAX_RUNS)
    used = default_tuning_runs(runs) if tuning_runs is None else tuning_runs
    used = checks.integer("tuning_runs", used, 1, checks.MAX_RUNS)
    checks.choice("halving", halving, [False, True])
    elsewhere = tune_on is not None
    if elsewhere and as_grid(tune_on).axes not in ({}, as_grid(env).axes):
        raise InputError("tune_on must be one environment or log, or be swept just as env is")
    if isinstance(env, Log) and isinstance(tune_on, Log):
        env.refuse_overlap(tune_on)
        if env.describe() == tune_on.describe():
            raise InputError("the log to tune on has the same events as the log to report on")
    counts = stages(used, halving)
    plan: dict[str, Any] = {"stages": counts, "runs": runs, "elsewhere": elsewhere}

    def execution(source: Any, numbers: range, folder: str | Path | None) -> Execution:
        shared: dict[str, Any] = {"horizon": horizon, "seed": seed, "records": records}
        study = make_plan(policies, source, runs=numbers, dtype=dtype, **shared)
        return Execution(
            study,
            folder,
            progress=progress,
            distributed=distributed,
            spec=spec,
            grids=(policies, source),
        )

    evaluation = search = execution(env, range(used if elsewhere else 0, used + runs), store)
    evaluation.provenance["tuning"] = plan
    if elsewhere:
        folder = None if store is None else Path(store, SEARCH_FOLDER)
        search = execution(tune_on, range(used), folder)
        check_fits(search.study, folder)
    # This can refuse either store, and so comes before the other is touched.
    plan["grids"] = [_grids(search, spec), _grids(evaluation, spec)]

    with evaluation, search if elsewhere else contextlib.nullcontext():
        choose(search.results(), counts, functools.partial(_compute, search))
        tuning = Tuning.planned(search.results(), evaluation.results(), plan)
        chosen = [(choice.policy, choice.labels) for choice in tuning.choices]
        _compute(evaluation, chosen, used + runs, first=used)
    warn_of_failures(tuning.search)
    warn_of_failures(tuning.results)
    return tuning


def default_tuning_runs(runs: int) -> int:
    return min(runs, MOST_TUNING_RUNS)


def _grids(execution: Execution, spec: str | None) -> dict[str, dict[str, list[Any]]]:
    """Each policy's values in this study, labelled as the store will label them."""
    asked, store, grids = execution.study.schema, execution.store, {}
    merged = store.merged_with(asked, spec).schema if store else asked
    for name, entry in asked.policies.items():
        if (stored := merged.policies[name]).fields != entry.fields:
            keys = {point.key for point in entry.points}
            entry = Entry(stored.fields, [point for point in stored.points if point.key in keys])
        grids[name] = entry.coordinates()
    return grids


def _compute(
    execution: Execution, wanted: list[tuple[str, Labels]], stop: int, first: int = 0
) -> None:
    results = execution.results()
    keys = {
        (name, *labels.values()): point.key
        for name, entry in results.schema.policies.items()
        for labels, point in zip(points(results, name, entry.fields), entry.points)
    }
    runs = range(first, stop)
    execution.compute({keys[name, *labels.values()]: runs for name, labels in wanted})
