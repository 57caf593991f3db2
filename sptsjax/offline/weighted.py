"""One target's estimates and intervals, from sums over the log's weighted rows."""

import numpy as np
from scipy.special import ndtri

from sptsjax.core.student import TAIL
from sptsjax.offline.bands import Band, score_band, span
from sptsjax.offline.rewards import RewardShape, Tail

ESTIMATORS = "ipw", "snipw", "dm", "dr", "sndr"
# The bootstrap resamples groups of rows, so that its cost does not grow with the log. Rows are
# dealt to the groups in turn, and their number is prime so that no cycle in the log lines up.
GROUPS = 2003


class WeightedRows:
    """Of weights w, rewards r, errors e of the model, and its means D under the target.

    x is r less the usual reward.
    """

    def __init__(self, events: int, shape: RewardShape) -> None:
        self.shape, self.count, self.weighted = shape, 0, 0
        self.sums = np.zeros((5, min(events, GROUPS)))  # of 1, w, w r, D and w e
        self.moments = np.zeros(3)  # the sums of w^2, |w x| and (w x)^2
        self.heavy = Tail()  # of the weights
        self.weights = self.rewards = np.empty(0)  # the lowest and the highest

    def add(self, w: np.ndarray, reward: np.ndarray, D: np.ndarray, error: np.ndarray) -> None:
        groups = self.sums.shape[1]
        group = (self.count + np.arange(len(w))) % groups
        self.sums += [np.bincount(group, x, groups) for x in (None, w, w * reward, D, w * error)]
        unusual = w * abs(reward - self.shape.usual)
        self.moments += (w * w).sum(), unusual.sum(), (unusual * unusual).sum()
        self.count, self.weighted = self.count + len(w), self.weighted + int((w > 0).sum())
        self.heavy.add(w)
        self.weights, self.rewards = _range(self.weights, w), _range(self.rewards, reward)

    def effective(self) -> float:
        return self.sums[1].sum() ** 2 / self.moments[0] if self.weighted else 0.0

    def clicks(self) -> float:
        _, sizes, squares = self.moments
        return round(sizes**2 / squares, 6) if squares else 0.0

    def bands(self, resampled: np.ndarray) -> Band:
        """With an entry for each estimator. `resampled` holds the sums' totals in each resample."""
        values = estimates(self.sums.sum(1)) if self.weighted else np.full(5, np.nan)
        ends = np.full((5, 2), np.nan)  # no match is not a zero rate, and one row has no spread
        if self.weighted > 1 and not np.isnan(self.shape.high_tail):
            ends = self._intervals(values, resampled)
        return Band(values, values - ends[:, 0], ends[:, 1] - values)

    def _intervals(self, values: np.ndarray, resampled: np.ndarray) -> np.ndarray:
        shape, heavy, total = self.shape, self.heavy.size(), self.sums[1].sum()
        (dm, dr, sndr), spread = values[2:], np.nanvar(estimates(resampled), 1)
        tails = np.array([shape.low_tail, shape.high_tail])

        def products(of: np.ndarray) -> np.ndarray:
            """A log may lack its rarest rows: a heavy weight with a reward from the tail."""
            return _range(np.outer([self.weights[0], heavy], of).ravel())

        def interval(at: int, count: float, shape: RewardShape) -> np.ndarray:
            return np.array(span([score_band(values[at], count * spread[at], count, shape)]))

        with np.errstate(invalid="ignore"):
            limits = np.outer(self.weights, [shape.lowest, shape.highest])
        typical = np.clip(dm, *tails)
        plain = _shape(products(tails), np.nanmin(limits), np.nanmax(limits))
        errors, normalised = _shape(dr + products(tails - typical)), _shape(sndr + tails - typical)
        ends = np.array(
            [
                interval(0, self.count, plain),
                interval(1, total / heavy, shape),
                [np.nan, np.nan],  # the model's own error is unknown, and may be most of dm's
                interval(3, self.count, errors),
                interval(4, total / heavy, normalised),
            ]
        )

        # Weights average 1. What they surely lack belongs to arms that the log says nothing of.
        noise = ndtri(1 - TAIL) * np.std(resampled[1] / resampled[0])
        unseen, possible = max(1 - total / self.count - noise, 0), _range(self.rewards, tails)
        ends[0] += unseen * _range(possible, np.zeros(1))
        ends[1] += unseen * (_range(possible, ends[1]) - ends[1])
        ends[3:] += unseen * np.ptp(possible) * np.array([-1, 1])
        for at in 3, 4:
            ends[at] = ends[at].clip(min(shape.lowest, values[at]), max(shape.highest, values[at]))
        return ends


def estimates(totals: np.ndarray) -> np.ndarray:
    rows, weight, paid, D, errors = totals
    weight = np.where(weight > 0, weight, np.nan)
    return np.array(
        [paid / rows, paid / weight, D / rows, (D + errors) / rows, D / rows + errors / weight]
    )


def bootstrap(sums: np.ndarray, resamples: int, generator: np.random.Generator) -> np.ndarray:
    """The totals of `sums` over its last axis, which gives way to one of resamples."""
    groups = sums.shape[-1]
    counts = (
        np.bincount(generator.integers(groups, size=groups), minlength=groups)
        for _ in range(resamples)
    )
    return np.stack([sums @ count.astype(float) for count in counts], -1)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each estimator's errors for two targets, from their totals in the same resamples."""
    a, b = (np.ma.masked_invalid(estimates(x).T).anom(0).T for x in (first, second))
    return ((a * b).sum(1) / np.ma.sqrt((a * a).sum(1) * (b * b).sum(1))).filled(0).clip(-1, 1)


def _shape(tails: np.ndarray, lowest: float = -np.inf, highest: float = np.inf) -> RewardShape:
    return RewardShape(0, tails[0], tails[1], lowest, highest)


def _range(*arrays: np.ndarray) -> np.ndarray:
    values = np.concatenate(arrays)
    return np.array([values.min(), values.max()])
