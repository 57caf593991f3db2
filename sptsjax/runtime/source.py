"""A source of rounds, as a sweep knows it. Simulation is one, and the replay of a log another."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from sptsjax.core.types import Json, PolicyState, Shape, Table
from sptsjax.policies.base import Policy
from sptsjax.rounds.observers import Observers
from sptsjax.runtime.loop import Jobs
from sptsjax.runtime.tasks import Task

if TYPE_CHECKING:
    import xarray as xr

World: TypeAlias = Any  # what a source plays in: an Environment for one, and a Log for another
STATE = "state/"  # in a task's table, this and a number name each leaf of the final states


class Configuration(NamedTuple):
    policy: Policy
    world: World
    observers: Observers


class RunOptions(NamedTuple):
    stops: np.ndarray  # the rounds at which curves are recorded; the last is the horizon
    seed: int
    dtype: str
    keep_states: bool = False


class Variable(NamedTuple):
    dtype: str
    is_curve: bool = True
    missing: float = math.nan  # what a run holds until it is computed


FAILED_AT = Variable("int32", is_curve=False, missing=-1)  # a round, or 0 if the run is sound


class Metric(NamedTuple):
    """The curve whose final value ranks policies."""

    name: str
    label: str
    lower_is_better: bool


class Outputs(NamedTuple):
    """What tracing a configuration shows of it."""

    code: str  # a digest of all that it computes
    shapes: dict[str, Shape]  # of each observer's value
    state: PolicyState  # its shapes


class Runner(Jobs, Protocol):
    """Plays the configurations of one sweep."""

    settings: Json  # what results must know of the world, and a store must find unchanged

    def outputs(self, key: str) -> Outputs: ...

    def working_bytes(self, runs: int) -> int:
        """About the most memory that running needs, apart from the results of these `runs`."""

    def plan(self, wanted: dict[str, list[range]], processes: int = 1) -> list[Task]:
        """Tasks that cover these runs of each configuration. The same input gives the same plan."""


class Sample(NamedTuple):
    """One named policy's results."""

    dataset: "xr.Dataset"
    side_results: list[Table | None]  # for each of its configurations, if it has any
    settings: Json


class Source:
    """The defaults are for a source whose runs are independent of each other."""

    name: str  # by which a store knows it
    metric: Metric  # the default one
    unit = "round"  # what t counts
    own_names: tuple[str, ...] = ()  # of variables that only some worlds have
    # Each configuration may have one more task, which informs the statistics and is no run of the
    # user's. These negative run numbers name it, and say how many runs it costs.
    side_runs = range(0)
    shared_luck: str | None = None  # a sentence on what all the runs have in common, if anything

    def plays(self, world: World) -> bool:
        raise NotImplementedError

    def variables(self, dtype: str, worlds: Sequence[World]) -> dict[str, Variable]:
        """What every run records, apart from the observers. One of them is `failed_at`."""
        raise NotImplementedError

    def horizon(self, world: World, asked: int | None) -> int:
        raise NotImplementedError

    def describe(self, world: World) -> Json:
        """What a store keeps to tell this world from any other."""
        raise NotImplementedError

    def check(self, name: str, policy: Policy, world: World) -> None:
        """Refuse a policy that cannot play in this world."""

    def check_apart(self, world: World, tuned_on: World) -> None:
        """Refuse to tune on what would then be reported as fresh."""

    def runner(self, configurations: dict[str, Configuration], options: RunOptions) -> Runner:
        raise NotImplementedError

    def columns(self, sample: Sample) -> Table:
        """What a summary of the default metric says beyond its spread over the runs."""
        return {}

    def bands(self, sample: Sample, tail: float) -> Sequence[Sequence[np.ndarray]]:
        """Intervals of the default metric where the runs cannot show its error.

        Each is a centre, a distance below and a distance above, for every configuration.
        """
        return []

    def scarcity(self, samples: list[Sample]) -> str | None:
        """Why these results can rank nothing, if they cannot."""
        return None

    def cautions(self, samples: list[Sample], metric: Metric) -> list[str]:
        """What else a reader of their intervals must know."""
        return []


def blank_states(task: Task, leaves: Sequence[Any]) -> Table:
    """Room for the final states of a task, given the shapes of one state's leaves."""
    lanes = len(task.configurations), len(task.runs)
    return {f"{STATE}{i}": np.zeros(lanes + x.shape, x.dtype) for i, x in enumerate(leaves)}
