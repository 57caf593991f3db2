"""Confidence intervals for a mean reward, and for the difference of two."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from sptsjax.core.student import TAIL
from sptsjax.offline.rewards import Numbers, RewardShape


class Band(NamedTuple):
    centre: Numbers
    below: Numbers  # the distance to the interval's lower end
    above: Numbers

    def widened(self, margin: Numbers) -> Self:
        """With the margin of a further, independent error."""
        return self._replace(below=np.hypot(self.below, margin), above=np.hypot(self.above, margin))

    def minus(self, other: "Band") -> "Band":
        """Newcombe's interval for a difference. Luck that the two share only makes it safer."""
        below, above = np.hypot(self.below, other.above), np.hypot(self.above, other.below)
        return Band(self.centre - other.centre, below, above)


def span(bands: Iterable[Band]) -> tuple[Numbers, Numbers]:
    """The ends of the shortest interval that holds all the bands."""
    ends = np.array([(x.centre - x.below, x.centre + x.above) for x in bands])
    return ends[:, 0].min(0), ends[:, 1].max(0)


def score_band(
    mean: Numbers, variance: Numbers, count: Numbers, shape: RewardShape, tail: float = TAIL
) -> Band:
    """Wilson's interval for the mean of `count` rewards, extended to rewards of any shape.

    A sample that missed the rare rewards has too small a variance as well as the wrong mean. So
    each candidate mean is tested with the variance that the sample would have if rewards from
    the tail were added until it had that mean.
    """
    limited = np.isfinite(shape.lowest) & np.isfinite(shape.highest)
    quantile = np.where(limited, ndtri(1 - tail), stdtrit(np.maximum(count - 1, 1), 1 - tail))
    added = quantile**2 / count

    def reach(to_tail: Numbers, to_limit: Numbers) -> np.ndarray:
        distance = np.minimum(np.fmax(abs(to_tail), np.sqrt(variance)), to_limit)
        slope = np.where(distance == 0, 0, added * (distance - variance / distance) / 2)
        slope = np.where(limited, slope, np.maximum(slope, 0))  # a long tail narrows neither side
        root = (slope + np.sqrt(slope**2 + (1 + added) * added * variance)) / (1 + added)
        # Wilson's interval is too sure that the rate is not tiny when there are 3 clicks or fewer.
        return np.where(added * variance >= to_limit**2, to_limit, root)

    with np.errstate(invalid="ignore", divide="ignore"):
        below = reach(mean - shape.low_tail, np.maximum(mean - shape.lowest, 0))
        above = reach(shape.high_tail - mean, np.maximum(shape.highest - mean, 0))
    return Band(mean, below, above)
