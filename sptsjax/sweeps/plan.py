"""A study: a sweep's arguments, checked and expanded into configurations."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from sptsjax.core import checks
from sptsjax.core.description import describe, digest
from sptsjax.core.errors import InputError
from sptsjax.logs.log import Log
from sptsjax.offline.replayer import Replayer
from sptsjax.policies.base import check_policy_type
from sptsjax.rounds import play as one
from sptsjax.runtime.tasks import Runner
from sptsjax.simulation.simulator import Simulator
from sptsjax.store.schema import Entry, Point, ResultSchema
from sptsjax.sweeps.grids import Grid, as_grid, check_size
from sptsjax.sweeps.resources import check_before_building

# Results give these names to their own axes and columns.
RESERVED = {"policy", "run", "runs", "t", "mean", "se", "median", "q25", "q75", "failed_at"}
RESERVED |= {"reward", "reward_sd", "matched", "low", "high", "lift", "enough_data", "failed_runs"}


class SweepPlan(NamedTuple):
    schema: ResultSchema
    runner: Runner
    components: dict[str, tuple[Any, Any]]  # each configuration's (policy, env), by id


def make_plan(
    policies: Any,
    env: Any,
    *,
    runs: int | range,
    horizon: int | None = None,
    seed: int = 0,
    records: int = 200,
    dtype: Any = None,
) -> SweepPlan:
    """Check the arguments of `sweep`. Nothing is compiled yet."""
    named, environments = _named(policies), as_grid(env)
    check_size(count := len(environments) * sum(map(len, named.values())))
    numbers, dtype = _run_numbers(runs), _dtype(dtype)
    one.seed_words(seed)
    stops = recorded_rounds(_horizon(horizon, env), records)
    check_before_building(count, len(numbers), int(stops[-1]), len(stops))

    on_log = isinstance(env, Log)
    worlds = [(labels, x, x.describe() if on_log else describe(x)) for labels, x in environments]
    components: dict[str, tuple[Any, Any]] = {}
    descriptions, entries = {}, {}
    shared = RESERVED.union(*(members.axes for members in named.values()))
    rename = {axis: f"environment.{axis}" if axis in shared else axis for axis in environments.axes}
    for name, members in named.items():
        own = [f"policy.{axis}" if axis in RESERVED else axis for axis in members.axes]
        players = [(labels, policy, describe(policy)) for labels, policy in members]
        points = []
        for world_labels, world, world_fields in worlds:
            for labels, policy, fields in players:
                if on_log:
                    check_policy_type(policy)
                    _check_control_arm(name, policy, env)
                else:
                    one.check_pair(policy, world)
                description = {"policy": fields, "environment": world_fields}
                key = _unique_key(description, (policy, world), components)
                components[key], descriptions[key] = (policy, world), description
                points.append(Point(key, [*world_labels.values(), *labels.values()]))
        entries[name] = Entry([*rename.values(), *own], points)

    settings = {"seed": int(seed), "horizon": int(stops[-1]), "records": len(stops), "dtype": dtype}
    runner: Runner
    if on_log:
        env.read().check_replayable()
        by_key = {key: policy for key, (policy, _) in components.items()}
        runner = replayer = Replayer(by_key, env.read(), stops, seed, dtype)
        settings = replayer.settings() | settings
    else:
        runner = Simulator(components, stops, seed, dtype)
    schema = ResultSchema(
        settings=settings,
        runs=numbers,
        stops=runner.stops.tolist(),
        metric=runner.metric,
        variables=runner.variables,
        environment_fields=list(rename.values()),
        policies=entries,
        configurations={key: descriptions[key] | {"code": runner.code(key)} for key in components},
    )
    return SweepPlan(schema, runner, components)


def recorded_rounds(horizon: int, records: int) -> np.ndarray:
    """`records` evenly spaced rounds that end at the horizon, or every round if there are fewer."""
    horizon = checks.integer("horizon", horizon, 1, checks.MAX_HORIZON)
    records = min(checks.integer("records", records, 1, checks.MAX_RECORDS), horizon)
    return np.arange(1, records + 1, dtype=np.int64) * horizon // records


def _horizon(horizon: int | None, env: Any) -> int:
    """A log's rounds are its events, matched or not."""
    if hasattr(env, "iloc"):
        raise InputError("a DataFrame must be given as a log: sptsjax.Log(frame, ...)")
    if not isinstance(env, Log):
        if horizon is None:
            raise InputError("horizon is missing; only a log has a length of its own")
        return horizon
    if horizon is not None and checks.integer("horizon", horizon, 1) > env.events:
        raise InputError(
            f"horizon is {horizon:,}, but the log has {env.events:,} events; leave horizon out "
            "to replay them all"
        )
    return env.events if horizon is None else horizon


def _check_control_arm(name: str, policy: object, log: Log) -> None:
    if (
        getattr(policy, "needs_control_arm", False)
        and (reader := log.read().reader).control is None
    ):
        raise InputError(
            f'policy {name!r} needs a control arm ("do nothing"), and the log names none; '
            f"{reader.how_to_name_control}"
        )


def _unique_key(description: Any, pair: Any, taken: dict[str, Any]) -> str:
    """Two closures can share a name and differ in what they compute; they must not share a key."""
    key = digest(description)
    structure: Any = jax.tree.structure
    while key in taken and structure(taken[key]) != structure(pair):
        key = digest(key)
    return key


def _named(policies: Any) -> dict[str, Grid]:
    if not isinstance(policies, Mapping):
        members = as_grid(policies)
        return {type(next(iter(members))[1]).__name__: members}
    if not policies or not all(isinstance(name, str) and name for name in policies):
        raise InputError('policies must map names to policies, as in {"semi": SemiparametricTS()}')
    return {name: as_grid(members) for name, members in policies.items()}


def _run_numbers(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(checks.integer("runs", runs, 1, checks.MAX_RUNS))
    if not runs or runs.step != 1 or runs.start < 0 or runs.stop > checks.MAX_RUNS:
        raise InputError(f"runs must be consecutive, from 0 to {checks.MAX_RUNS:,}, not {runs}")
    return runs


def _dtype(dtype: Any) -> str:
    if dtype is None:
        return "float64" if jax.enable_x64.value else "float32"
    name = getattr(dtype, "__name__", str(dtype))
    checks.choice("dtype", name, ["float32", "float64"])
    return name
