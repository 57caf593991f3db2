"""The shape of a log's rewards, in terms that shift and scale with them."""

import math
from typing import NamedTuple

import numpy as np

from sptsjax.logs.recording import Recording

SAMPLE = 2**16  # of rewards, for the median
BEYOND = 3  # a tail that rests on one reward is taken to go this many times as far again

Numbers = float | np.ndarray  # one number, or one for each configuration


class RewardShape(NamedTuple):
    usual: Numbers  # the median: "no click", however that is coded
    low_tail: Numbers  # where the rewards that matter most to the error lie, below the usual one
    high_tail: Numbers
    lowest: Numbers  # a limit that the rewards meet more than once; infinite if there is none
    highest: Numbers


CLICKS = RewardShape(0.0, 0.0, 1.0, 0.0, 1.0)
UNKNOWN = RewardShape(math.nan, math.nan, math.nan, -math.inf, math.inf)


class Tail:
    """sum(x^4) / sum(x^3) over the positive x. If they are all equal, it is their value."""

    def __init__(self) -> None:
        self._cubes = self._fourths = self._largest_cube = 0.0

    def add(self, values: np.ndarray) -> None:
        positive = values[values > 0]
        cubes = positive * positive * positive
        self._cubes += cubes.sum()
        self._fourths += (cubes * positive).sum()
        self._largest_cube = cubes.max(initial=self._largest_cube)

    def size(self) -> float:
        return self._fourths / self._cubes if self._cubes else 0.0

    def reach(self) -> float:
        """The size, and more if a few values make it up, since the next may well be larger."""
        share = self._largest_cube / self._cubes if self._cubes else 0.0
        return self.size() * (1 + BEYOND * share**2)


def shape_of(log: Recording, stop: int) -> RewardShape:
    """Of the first `stop` events."""
    spacing, seen, sample = -(-stop // SAMPLE), 0, []
    extremes = np.empty(0)  # the two lowest and the two highest
    for events in log.batches(0, stop):
        sample.append(events.reward[-seen % spacing :: spacing].copy())
        seen += len(events.reward)
        extremes = np.delete(np.sort(np.r_[extremes, events.reward]), np.s_[2:-2])
    usual = float(np.quantile(np.concatenate(sample), 0.5, method="lower"))
    if extremes[0] == extremes[-1]:  # nothing shows how far another reward might lie
        return (CLICKS if log.binary else UNKNOWN)._replace(usual=usual)

    below, above = Tail(), Tail()
    for events in log.batches(0, stop):
        below.add(usual - events.reward)
        above.add(events.reward - usual)
    met_twice = extremes[[0, -1]] == extremes[[1, -2]]
    limits = np.where(met_twice | log.binary, extremes[[0, -1]], [-math.inf, math.inf])
    tails = np.clip([usual - below.reach(), usual + above.reach()], *limits)
    return RewardShape(usual, *tails, *limits)
