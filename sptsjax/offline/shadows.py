"""Shadow replays, which measure how much a configuration's result owes to the luck of the log.

Every run meets the same first events, and a policy that they mislead is misled in every run. A
shadow starts somewhere else and wraps around, so it learns from other luck. Being misled can be
rare and costly, so many short scouts look for it, and a few that stand for them all go the whole
way. docs/intervals.md has the method and the measurements.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sptsjax.core.types import Table
from sptsjax.offline.lanes import Lane, LaneProgram, Played, Stream
from sptsjax.offline.rewards import CLICKS, UNKNOWN, Numbers, RewardShape

SCOUTS = 64  # their starts are evenly spaced
SCOUT_SPAN = 2  # each stops at the start of the next but one
STANDS_FOR = np.array([1, 2, 5, 8, 12, 12, 12, 12])  # how many scouts, from the worst to the best
# A task with these runs computes shadows. It has as many rounds as this many real runs.
SHADOW_RUNS = range(-SCOUT_SPAN - len(STANDS_FOR), 0)
LAST_RUN = 2**32 - 1  # shadows count down from here, so that none has a real run's draws
# Events are dealt to these in turn. Their number is prime so that no cycle in the log lines up.
BUCKETS = 1009


class Shadows(NamedTuple):
    """What the shadows of a configuration found. The defaults say that nothing is known."""

    mean: Numbers = math.nan  # of their rewards per match
    spread: Numbers = 0.0  # the variance of that, from one shadow to another
    number: Numbers = len(STANDS_FOR)  # of equally weighted shadows that they are worth
    variance: Numbers = math.nan  # of one matched reward
    overlap: Numbers = 1.0  # the share of their sampling error that they have in common
    click: Numbers = math.nan  # how far from the usual reward the others typically lie


FIELDS = Shadows._fields + RewardShape._fields


def unshadowed(binary: bool, uniform_reward: float) -> list[Numbers]:
    """The `FIELDS` of a configuration whose shadows a store does not hold."""
    if binary:
        return [*Shadows(click=1.0), *CLICKS._replace(usual=float(uniform_reward > 0.5))]
    return [*Shadows(), *UNKNOWN]


class Cast:
    """The shadows of a task's configurations: first the scouts, then those that stand for them."""

    def __init__(self, configurations: int, events: int, shape: RewardShape) -> None:
        self.configurations, self.events, self.shape = configurations, events, shape
        # With x = reward - usual: the sums of 1, x, x^2 and |x|, for each lane and bucket.
        self.early = np.zeros((configurations * SCOUTS, 4, 1))
        self.whole = np.zeros((configurations * len(STANDS_FOR), 4, BUCKETS))
        self.lost, self.failed_at = (np.zeros(len(x), np.int32) for x in (self.early, self.whole))
        self.tallies = {x: getattr(self, x) for x in ("early", "whole", "lost", "failed_at")}

    def legs(self, program: LaneProgram) -> Iterator[Stream]:
        starts = [scout * self.events // SCOUTS for scout in range(SCOUTS + SCOUT_SPAN)]
        scouts = [
            Lane(configuration, LAST_RUN - scout, starts[scout], starts[scout + SCOUT_SPAN])
            for configuration in range(self.configurations)
            for scout in range(SCOUTS)
        ]
        yield Stream(program, scouts, self.lost, functools.partial(self._record, self.early))
        chosen = [
            scouts[first + scout]
            for first in range(0, len(scouts), SCOUTS)
            for scout in _representatives(*self.early[first : first + SCOUTS, :2, 0].T)
        ]
        again = [lane._replace(end=lane.begin + self.events) for lane in chosen]
        yield Stream(program, again, self.failed_at, functools.partial(self._record, self.whole))

    def _record(self, sums: np.ndarray, played: Played) -> None:
        x = played.rewards[played.matches] - self.shape.usual
        buckets = (played.t + played.matches) % self.events % sums.shape[-1]
        for row, values in zip(sums[played.lane], (1.0, x, x * x, abs(x))):
            np.add.at(row, buckets, values)  # in order, so that no cut changes the rounding

    def table(self) -> Table:
        """The `FIELDS` of each configuration."""
        self.whole[self.failed_at > 0] = 0
        each = np.split(self.whole, self.configurations)
        found = [(*_summary(sums, self.events, self.shape), *self.shape) for sums in each]
        return dict(zip(FIELDS, np.array(found).T))


def _representatives(count: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Sort the scouts by their reward, cut them into groups, and take the middle one of each."""
    means = total / np.maximum(count, 1)
    scores = (means / (abs(means).max() or 1)).round(6)  # so that ties are ties in any unit
    return np.argsort(scores, kind="stable")[STANDS_FOR.cumsum() - (STANDS_FOR + 1) // 2]


def _summary(sums: np.ndarray, events: int, shape: RewardShape) -> Shadows:
    matched = sums[:, 0].any(1)
    if matched.sum() < 2:
        return Shadows(click=np.fmin(shape.high_tail - shape.low_tail, math.inf))
    sums, weights = sums[matched], STANDS_FOR[matched] / STANDS_FOR[matched].sum()
    counts = sums[:, 0].sum(1)
    means, squares, sizes = sums[:, 1:].sum(2).T / counts
    mean, concentration = weights @ means, weights @ weights

    # Two shadows' errors in a bucket are correlated as far as they matched the same events.
    errors = sums[:, 1] - means[:, None] * sums[:, 0]
    own = (errors**2).sum(1)
    shared = (((weights @ errors) ** 2).sum() - weights**2 @ own) / (1 - concentration)
    overlap = shared / (weights @ own) if own.any() else 1.0
    return Shadows(
        mean=shape.usual + mean,
        spread=weights @ (means - mean) ** 2 / (1 - concentration),
        number=1 / concentration,
        variance=max(weights @ squares - mean**2, 0),
        overlap=np.clip(overlap, weights @ counts / events, 1),
        click=weights @ squares / (weights @ sizes) if sizes.any() else math.inf,
    )
