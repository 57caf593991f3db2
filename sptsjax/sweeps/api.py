"""`sweep` and `load`."""

import warnings

from jax.typing import DTypeLike

from sptsjax.core.types import PathLike
from sptsjax.rounds.observers import Observe
from sptsjax.runtime import hosts
from sptsjax.store.folder import Store
from sptsjax.sweeps.buffer import ResultBuffer
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import Policies, Worlds, make_plan
from sptsjax.sweeps.resources import check_memory
from sptsjax.sweeps.results import Results


def sweep(
    policies: Policies,
    env: Worlds,
    *,
    runs: int | range,
    horizon: int | None = None,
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
) -> Results:
    """Run every configuration on the same runs, on every core or local device.

    Args:
        policies: a name for each policy or `grid` of policies.
        env: an environment, a grid of them, or a `Log` to replay.
        runs: how many, or a range of run numbers. Run k meets the same draws in any sweep.
        horizon: how many rounds. For a log it is how many events, and by default all of them.
        seed: with a run's number, it fixes every draw of that run.
        records: how many evenly spaced rounds to keep.
        dtype: "float32" or "float64". The default is float64 only if JAX has it enabled.
        observe: a name for each function of a `Step` to record, or for a `Total` of one.
        keep_states: whether to keep each run's last state, for `Results.state`.
        metric: the curve whose final value is summarised and ranked. It may be "error", an
            observer's name, or one number of an array, such as "probs[1]". The default is
            "regret", or "reward" on a log.
        maximize: whether more of the metric is better. By default that is so only of "reward".
        store: a folder to save to as work finishes. The same call resumes or extends it.
        progress: whether to show a bar. By default there is one in a terminal or a notebook.
        distributed: share the work between the processes that `jax.distributed` has joined.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
        >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100, records=10)
        >>> dict(results["semi"]["regret"].sizes)
        {'v': 2, 'run': 16, 't': 10}
    """
    with hosts.sharing_errors(distributed):
        plan = make_plan(
            policies,
            env,
            runs=runs,
            horizon=horizon,
            seed=seed,
            records=records,
            dtype=dtype,
            observe=observe,
            keep_states=keep_states,
            metric=metric,
            maximize=maximize,
        )
        with Execution(plan, store, progress=progress, distributed=distributed) as execution:
            execution.compute()
    return warn_of_failures(execution.results())


def load(folder: PathLike) -> Results:
    """Open a stored sweep, finished or not. This reads only data, and runs no code from it.

    Args:
        folder: the `store` of a sweep, or the `--out` of the command.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
        >>> _ = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100, store="out/semi")
        >>> list(sx.load("out/semi"))
        ['semi']
    """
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
