"""A log as a sweep's source: what it requires of a sweep, and what it adds to the statistics."""

from collections.abc import Sequence

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json, Table
from sptsjax.logs.log import Log
from sptsjax.offline import rates
from sptsjax.offline.bands import Band
from sptsjax.offline.learners import check_control_arm
from sptsjax.offline.replayer import Replayer
from sptsjax.offline.rewards import RewardShape
from sptsjax.offline.shadows import FIELDS, SHADOW_RUNS, Shadows, unshadowed
from sptsjax.policies.base import Policy, check_policy_type
from sptsjax.runtime.source import (
    FAILED_AT,
    Configuration,
    Metric,
    RunOptions,
    Sample,
    Source,
    Variable,
)


class Replay(Source):
    name = "log"
    metric = Metric("reward", "reward per matched event", lower_is_better=False)
    unit = "event"
    side_runs = SHADOW_RUNS
    shared_luck = "Every run replays the same log"

    def plays(self, world: object) -> bool:
        if hasattr(world, "iloc"):
            raise InputError("a DataFrame must be given as a log: sptsjax.Log(frame, ...)")
        return isinstance(world, Log)

    def variables(self, dtype: str, worlds: Sequence[Log]) -> dict[str, Variable]:
        curves = dict.fromkeys(["reward", "matched", "reward_sd"], Variable("float64"))
        return curves | {"failed_at": FAILED_AT}

    def horizon(self, world: Log, asked: int | None) -> int:
        """A log's rounds are its events, matched or not."""
        if asked is not None and checks.integer("horizon", asked, 1) > world.events:
            raise InputError(
                f"horizon is {asked:,}, but the log has {world.events:,} events; leave horizon out "
                "to replay them all"
            )
        return world.events if asked is None else asked

    def describe(self, world: Log) -> Json:
        return world.describe()

    def check(self, name: str, policy: Policy, world: Log) -> None:
        check_policy_type(policy)
        check_control_arm(f"policy {name!r}", policy, world.read().reader)

    def check_apart(self, world: Log, tuned_on: object) -> None:
        if isinstance(tuned_on, Log):
            world.refuse_overlap(tuned_on)
            if world.describe() == tuned_on.describe():
                raise InputError("the log to tune on has the same events as the log to report on")

    def runner(self, configurations: dict[str, Configuration], options: RunOptions) -> Replayer:
        log, *others = {id(x.world): x.world for x in configurations.values()}.values()
        if others:
            raise InputError("a sweep replays one log; call sweep once for each")
        log.read().check_replayable()
        return Replayer(configurations, log.read(), options)

    def columns(self, sample: Sample) -> Table:
        columns = _rates(sample).columns(sample.settings["uniform_reward"])
        return {name: np.asarray(column) for name, column in columns.items()}

    def bands(self, sample: Sample, tail: float) -> tuple[Band, Band]:  # type: ignore[override]
        return _rates(sample).bands(tail)

    def scarcity(self, samples: list[Sample]) -> str | None:
        return rates.scarcity(list(map(_rates, samples)))

    def cautions(self, samples: list[Sample], metric: Metric) -> list[str]:
        if metric.name != self.metric.name:
            return [
                f"The intervals of {metric.label} are over runs of this one log, and so leave out "
                "how much it varies from log to log."
            ]
        if any(found for sample in samples for found in sample.side_results):
            return []
        return [
            "These results have no shadow replays, so their intervals leave out how much a "
            "policy's learning varies from log to log. Run the sweep again."
        ]


def _rates(sample: Sample) -> rates.Rates:
    absent = unshadowed(sample.settings["rewards"] == "binary", sample.settings["uniform_reward"])
    rows = [[found[x] for x in FIELDS] if found else absent for found in sample.side_results]
    fields, cut = np.array(rows).T, len(Shadows())
    return rates.Rates(sample.dataset, Shadows(*fields[:cut]), RewardShape(*fields[cut:]))
