"""Shadow replays, which measure how much a configuration's result owes to the luck of the log.

Every run meets the same first events, and a policy that they mislead is misled in every run. A
shadow starts somewhere else and wraps around, so it learns from other luck. Being misled can be
rare and costly, so many short scouts look for it, and a few that stand for them all go the whole
way. docs/intervals.md has the method and the measurements.
"""

import math
from typing import NamedTuple

import numpy as np

from sptsjax.offline.lanes import Lane, Program, Stream
from sptsjax.offline.rewards import CLICKS, UNKNOWN, Numbers, RewardShape
from sptsjax.runtime.tasks import Checkpoints, Table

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


def cast(
    program: Program, checkpoints: Checkpoints, configurations: int, events: int, shape: RewardShape
) -> Table:
    """Replay the shadows of a task's configurations, and give the `FIELDS` of each."""
    starts = [scout * events // SCOUTS for scout in range(SCOUTS + SCOUT_SPAN)]
    scouts = [
        Lane(configuration, LAST_RUN - scout, starts[scout], starts[scout + SCOUT_SPAN])
        for configuration in range(configurations)
        for scout in range(SCOUTS)
    ]
    # With x = reward - usual: the sums of 1, x, x^2 and |x|, for each lane and bucket.
    early = np.zeros((len(scouts), 4, 1))
    whole = np.zeros((configurations * len(STANDS_FOR), 4, BUCKETS))
    lost, failed_at = np.zeros(len(early), np.int32), np.zeros(len(whole), np.int32)
    tallies: Table = {"early": early, "whole": whole, "lost": lost, "failed_at": failed_at}
    stream = Stream(program, checkpoints, tallies)

    def play(lanes: list[Lane], failures: np.ndarray, sums: np.ndarray) -> None:
        def record(lane: int, t: int, rewards: np.ndarray, at: np.ndarray) -> None:
            x, buckets = rewards[at] - shape.usual, (t + at) % events % sums.shape[-1]
            for row, values in zip(sums[lane], (1.0, x, x * x, abs(x))):
                np.add.at(row, buckets, values)  # in order, so that no cut changes the rounding

        stream.play(lanes, failures, record)

    play(scouts, lost, early)
    chosen = [
        scouts[first + scout]
        for first in range(0, len(scouts), SCOUTS)
        for scout in _representatives(*early[first : first + SCOUTS, :2, 0].T)
    ]
    # Two laps on, every scout has finished.
    again = [x._replace(begin=x.begin + 2 * events, end=x.begin + 3 * events) for x in chosen]
    play(again, failed_at, whole)

    whole[failed_at > 0] = 0
    found = [(*_summary(x, events, shape), *shape) for x in np.split(whole, configurations)]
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
