"""The plan of a sweep: its arguments, checked and expanded into configurations."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.typing import DTypeLike

from sptsjax.core import checks
from sptsjax.core.description import describe, digest
from sptsjax.core.errors import InputError
from sptsjax.core.trees import outline
from sptsjax.core.types import Json, PolicyState
from sptsjax.environments.environment import Environment
from sptsjax.logs.log import Log
from sptsjax.policies.base import Policy
from sptsjax.rounds.keys import seed_words
from sptsjax.rounds.observers import Observe, Observers, as_observers
from sptsjax.runtime.source import Configuration, Metric, Runner, RunOptions, Source, Variable
from sptsjax.store.schema import Entry, Point, ResultSchema, axis_names
from sptsjax.sweeps import resources
from sptsjax.sweeps.grids import Grid, as_grid, check_size
from sptsjax.sweeps.sources import source_of

# Results give these names to their own axes and columns.
RESERVED = {"policy", "run", "runs", "t", "mean", "se", "median", "q25", "q75", "failed_at"}
RESERVED |= {"reward", "reward_sd", "matched", "low", "high", "lift", "enough_data", "failed_runs"}

Policies: TypeAlias = Mapping[str, Policy | Grid] | Policy | Grid
Worlds: TypeAlias = Environment | Grid | Log


class SweepPlan(NamedTuple):
    schema: ResultSchema
    source: Source
    runner: Runner
    configurations: dict[str, Configuration]  # by key
    grids: dict[str, Grid]  # of each named policy
    worlds: Grid
    observers: Observers

    def state_shapes(self) -> dict[str, PolicyState]:
        """Each kind of state that is kept, by its digest."""
        keys = {x["state"]: key for key, x in self.schema.configurations.items() if "state" in x}
        return {kind: self.runner.outputs(key).state for kind, key in keys.items()}

    def needs(self) -> resources.Needs:
        return resources.needs(self.schema, self.runner, self.rounds())

    def rounds(self) -> int:
        runs = len(self.schema.runs) + len(self.source.side_runs)
        return len(self.configurations) * runs * self.schema.stops[-1]


def make_plan(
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
) -> SweepPlan:
    """Check the arguments of `sweep`. Each kind of round is traced, and nothing is compiled."""
    grids, worlds, observers = _named(policies), as_grid(env), as_observers(observe)
    check_size(count := len(worlds) * sum(map(len, grids.values())))
    numbers, dtype = _run_numbers(runs), _dtype(dtype)
    seed_words(seed)
    checks.choice("keep_states", keep_states, [False, True])
    checks.choice("maximize", maximize, [None, False, True])
    source = source_of(first := next(iter(worlds))[1])
    stops = recorded_rounds(source.horizon(first, horizon), records)
    resources.check_before_building(count, len(numbers), int(stops[-1]), len(stops))

    configurations, descriptions, entries = _expand(grids, worlds, observers, source)
    variables = source.variables(dtype, [x.world for x in configurations.values()])
    _check_names(observers, entries, {"policy", "run", "t", *variables, *source.own_names})
    runner = source.runner(configurations, RunOptions(stops, int(seed), dtype, bool(keep_states)))
    states = _add_outputs(descriptions, runner, keep_states)
    settings = {"seed": int(seed), "horizon": int(stops[-1]), "records": len(stops), "dtype": dtype}
    schema = ResultSchema(
        source=source.name,
        settings=runner.settings | settings,
        runs=numbers,
        stops=stops.tolist(),
        metric=_metric(source.metric, metric, maximize),
        variables=variables | dict.fromkeys(observers, Variable(dtype)),
        observers={name: describe(observer) for name, observer in observers.items()},
        states=states,
        environment_fields=next(iter(entries.values())).fields[: len(worlds.axes)],
        policies=entries,
        configurations=descriptions,
    )
    _check_shapes(schema)
    return SweepPlan(schema, source, runner, configurations, grids, worlds, observers)


def recorded_rounds(horizon: int, records: int) -> np.ndarray:
    """`records` evenly spaced rounds that end at the horizon, or every round if there are fewer."""
    horizon = checks.integer("horizon", horizon, 1, checks.MAX_HORIZON)
    records = min(checks.integer("records", records, 1, checks.MAX_RECORDS), horizon)
    return np.arange(1, records + 1, dtype=np.int64) * horizon // records


def _expand(
    grids: dict[str, Grid], worlds: Grid, observers: Observers, source: Source
) -> tuple[dict[str, Configuration], dict[str, Json], dict[str, Entry]]:
    """Each configuration and its description, by key; and each named policy's points."""
    configurations: dict[str, Configuration] = {}
    descriptions, entries = {}, {}
    described = [(labels, world, source.describe(world)) for labels, world in worlds]
    shared = RESERVED.union(*(members.axes for members in grids.values()))
    world_fields = [f"environment.{axis}" if axis in shared else axis for axis in worlds.axes]
    for name, members in grids.items():
        players = [(labels, policy, describe(policy)) for labels, policy in members]
        points = []
        for world_labels, world, of_world in described:
            for labels, policy, of_policy in players:
                source.check(name, policy, world)
                description = {"policy": of_policy, "environment": of_world}
                configuration = Configuration(policy, world, observers)
                key = _unique_key(description, configuration, configurations)
                configurations[key], descriptions[key] = configuration, description
                points.append(Point(key, [*world_labels.values(), *labels.values()]))
        own = [f"policy.{axis}" if axis in RESERVED else axis for axis in members.axes]
        entries[name] = Entry(world_fields + own, points)
    return configurations, descriptions, entries


def _add_outputs(
    descriptions: dict[str, Json], runner: Runner, keep_states: bool
) -> dict[str, Json]:
    """Add what tracing shows to each description. Return the outlines of the states to keep."""
    states, kinds = {}, {}
    for key, description in descriptions.items():
        code, shapes, state = runner.outputs(key)
        description["code"] = code
        if arrays := {name: list(shape) for name, shape in shapes.items() if shape}:
            description["shapes"] = arrays
        if keep_states:
            if id(state) not in kinds:  # the configurations of one program share this object
                kinds[id(state)] = digest(drawn := outline(state))
                states[kinds[id(state)]] = drawn
            description["state"] = kinds[id(state)]
    return states


def _metric(default: Metric, name: str | None, maximize: bool | None) -> Metric:
    metric = (
        default if name is None or name == default.name else Metric(name, name, name != "reward")
    )
    return metric if maximize is None else metric._replace(lower_is_better=not maximize)


def _check_names(observers: Observers, entries: dict[str, Entry], taken: set[str]) -> None:
    taken = taken.union(*(entry.fields for entry in entries.values()))
    if clashes := [name for name in observers if name in taken]:
        raise InputError(
            f"results already have an axis or a variable named {clashes[0]!r}; give that observer "
            "another name"
        )


def _check_shapes(schema: ResultSchema) -> None:
    for policy, entry in schema.policies.items():
        schema.entry(policy, schema.metric.name, "metric")
        for name in schema.observers:
            for axis in axis_names(name, len(schema.shape(policy, name))):
                if axis in schema.observers or axis in entry.fields:
                    raise InputError(f"{axis!r} names an axis of observer {name!r}; rename either")


def _unique_key(
    description: Json, configuration: Configuration, taken: dict[str, Configuration]
) -> str:
    """Two closures can share a name and differ in what they compute; they must not share a key."""
    key = digest(description)
    structure: Any = jax.tree.structure
    while key in taken and structure(taken[key]) != structure(configuration):
        key = digest(key)
    return key


def _named(policies: Policies) -> dict[str, Grid]:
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


def _dtype(dtype: DTypeLike | None) -> str:
    if dtype is None:
        return "float64" if jax.enable_x64.value else "float32"
    name = getattr(dtype, "__name__", str(dtype))
    checks.choice("dtype", name, ["float32", "float64"])
    return name
