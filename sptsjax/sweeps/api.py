"""`sweep` and `load`."""

import warnings
from pathlib import Path
from typing import Any

from sptsjax.runtime import hosts
from sptsjax.store.folder import Store
from sptsjax.sweeps.buffer import ResultBuffer
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import make_plan
from sptsjax.sweeps.resources import check_memory
from sptsjax.sweeps.results import Results


def sweep(
    policies: Any,
    env: Any,
    *,
    runs: int | range,
    horizon: int | None = None,
    seed: int = 0,
    records: int = 200,
    dtype: Any = None,
    store: str | Path | None = None,
    progress: bool | None = None,
    distributed: bool = False,
) -> Results:
    """Run every configuration on the same runs, on every core or local device.

    policies:    a name for each policy or grid of policies
    env:         an environment, a grid of them, or a `Log` to replay
    runs:        how many, or a range of run numbers; run k meets the same draws in any sweep
    horizon:     how many rounds; for a log, how many events, and by default all
    records:     how many evenly spaced rounds to keep
    dtype:       "float32" or "float64"; by default, float64 only if JAX has it enabled
    store:       a folder to save to as work finishes; the same call resumes or extends it
    progress:    whether to show a bar; by default, only in a terminal or a notebook
    distributed: share the work between the processes that `jax.distributed` has joined
    """
    with hosts.sharing_errors(distributed):
        study = make_plan(
            policies, env, runs=runs, horizon=horizon, seed=seed, records=records, dtype=dtype
        )
        with Execution(
            study, store, progress=progress, distributed=distributed, grids=(policies, env)
        ) as execution:
            execution.compute()
    return warn_of_failures(execution.results())


def load(folder: str | Path) -> Results:
    """Open a stored sweep, finished or not. This reads only data, and runs no code from it."""
    store = Store(folder)
    schema, provenance = store.read_manifest()
    check_memory(schema.result_bytes(), "open it on a larger one")
    buffer = ResultBuffer(schema)
    for block in store.blocks():
        buffer.add(block.task, block.table)
    return warn_of_failures(buffer.results(provenance))


def describe_failures(results: Results, runs: str = "runs") -> str | None:
    """How many runs failed, which was the first, and what can cause it; None if all are sound."""
    states = [dataset["failed_at"].to_numpy() for dataset in results.values()]
    if not any((x > 0).any() for x in states):
        return None
    failures, computed = results.failures(), sum((x >= 0).sum() for x in states)
    *labels, (_, t) = failures.iloc[0].dropna().items()
    return (
        f"{len(failures):,} {runs} failed, of {computed:,} (a non-finite value, no arm to play, or "
        "a Bernoulli mean outside [0, 1]), and the statistics are of the survivors alone. The "
        f"first: {', '.join(f'{k} = {v}' for k, v in labels)}, in round {t}. "
        "sptsjax.load(folder).failures(), or results.failures(), lists them all"
    )


def warn_of_failures(results: Results) -> Results:
    if failures := describe_failures(results):
        warnings.warn(failures, RuntimeWarning, stacklevel=3)
    if scarcity := results.scarcity():
        warnings.warn(scarcity, RuntimeWarning, stacklevel=3)
    return results
