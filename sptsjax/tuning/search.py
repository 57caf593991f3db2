"""`tune`: a search on some runs, and an evaluation of its choices on others."""

import contextlib
import functools
from pathlib import Path

from jax.typing import DTypeLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json, Label, PathLike
from sptsjax.rounds.observers import Observe
from sptsjax.store.schema import Entry
from sptsjax.sweeps.api import warn_of_failures
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.grids import Labels, as_grid
from sptsjax.sweeps.plan import Policies, Worlds, make_plan
from sptsjax.sweeps.resources import check_fits
from sptsjax.sweeps.sources import source_of
from sptsjax.tuning.outcome import SEARCH_FOLDER, Tuning
from sptsjax.tuning.selection import choose, points, stages

MOST_TUNING_RUNS = 256  # by default


def tune(
    policies: Policies,
    env: Worlds,
    *,
    runs: int,
    horizon: int | None = None,
    tuning_runs: int | None = None,
    halving: bool = False,
    tune_on: Worlds | None = None,
    seed: int = 0,
    records: int = 200,
    dtype: DTypeLike | None = None,
    observe: Observe = None,
    keep_states: bool = False,
    metric: str | None = None,
    maximize: bool | None = None,
    store: PathLike | None = None,
    progress: bool | None = None,
    distributed: bool = False,
    spec: str | None = None,
) -> Tuning:
    """Choose each policy's best settings by their mean, and evaluate them on fresh runs.

    A swept environment gets a choice for each of its points. What is best is the lowest final
    regret, or on a log the highest reward, unless `metric` names another curve.

    Args:
        policies: a name for each policy or `grid` of policies.
        env: an environment, a grid of them, or a `Log` to replay.
        runs: how many fresh runs each choice gets. They are numbered after the tuning runs.
        horizon: how many rounds. For a log it is how many events, and by default all of them.
        tuning_runs: how many runs to choose on. The default is as many as `runs`, up to 256.
        halving: give the whole grid a few runs, then four times as many to its best quarter, and
            so on up to `tuning_runs`.
        tune_on: another environment or log to choose on, such as the first day of a log.
        seed: with a run's number, it fixes every draw of that run.
        records: how many evenly spaced rounds to keep.
        dtype: "float32" or "float64", as for `sweep`.
        observe: a name for each function of a `Step` to record, or for a `Total` of one.
        keep_states: whether to keep each run's last state, for `tuning.results.state`.
        metric: the curve whose final value chooses and ranks. It may be "error", the name of an
            observer in `observe`, or one number of an array, such as "probs[1]".
        maximize: whether more of the metric is better. By default that is so only of "reward".
        store: a folder to save to as work finishes. The same call resumes it.
        progress: whether to show a bar. By default there is one in a terminal or a notebook.
        distributed: share the work between the processes that `jax.distributed` has joined.
        spec: the text of the spec, for the store's provenance.

    Returns:
        A `Tuning`, which has the choices, their ranking, and both kinds of run.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
        >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> tuning.choices[0].settings
        {'v': 0.1}
    """
    runs = checks.integer("runs", runs, 1, checks.MAX_RUNS)
    used = default_tuning_runs(runs) if tuning_runs is None else tuning_runs
    used = checks.integer("tuning_runs", used, 1, checks.MAX_RUNS)
    checks.choice("halving", halving, [False, True])
    elsewhere = tune_on is not None
    if elsewhere and as_grid(tune_on).axes not in ({}, as_grid(env).axes):
        raise InputError("tune_on must be one environment or log, or be swept just as env is")
    if elsewhere:
        source_of(next(iter(as_grid(env)))[1]).check_apart(env, tune_on)
    counts = stages(used, halving)
    plan: Json = {"stages": counts, "runs": runs, "elsewhere": elsewhere}

    options: Json = {"horizon": horizon, "seed": seed, "records": records, "dtype": dtype}
    options |= {"observe": observe, "keep_states": keep_states}
    options |= {"metric": metric, "maximize": maximize}

    def execution(worlds: Worlds, numbers: range, folder: PathLike | None) -> Execution:
        planned = make_plan(policies, worlds, runs=numbers, **options)
        return Execution(planned, folder, progress=progress, distributed=distributed, spec=spec)

    evaluation = search = execution(env, range(used if elsewhere else 0, used + runs), store)
    evaluation.provenance["tuning"] = plan
    if tune_on is not None:
        folder = None if store is None else Path(store, SEARCH_FOLDER)
        search = execution(tune_on, range(used), folder)
        check_fits(search.plan.needs(), folder)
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


def _grids(execution: Execution, spec: str | None) -> dict[str, dict[str, list[Label]]]:
    """Each policy's values in this sweep, labelled as the store will label them."""
    asked, store, grids = execution.plan.schema, execution.store, {}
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
