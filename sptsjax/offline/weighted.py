"""One target's estimates and intervals, from sums over the log's weighted rows."""

import numpy as np
from scipy.special import ndtri

from sptsjax.core.student import TAIL
from sptsjax.offline.bands import score_band, span
from sptsjax.offline.rewards import RewardShape, Tail

ESTIMATORS = "ipw", "snipw", "dm", "dr", "sndr"
IPW, SNIPW, DM, DR, SNDR = range(5)  # dm gets no interval, since its model's error is unknown
FEWEST_TO_RECALIBRATE = 30  # groups of rows that carry the variance
LEAST_VARIANCE = 0.01  # of weights; less may be only the rounding of propensities
EITHER_WAY = np.array([-1, 1])
# The bootstrap resamples groups of rows, so that its cost does not grow with the log. Rows are
# dealt to the groups in turn, and their number is prime so that no cycle in the log lines up.
GROUPS = 2003


class WeightedRows:
    """Of weights w, rewards r, errors e of the model, and its means D under the target.

    x is r less the usual reward.
    """

    def __init__(self, events: int, shape: RewardShape) -> None:
        self.shape, self.count, self.weighted = shape, 0, 0
        self.sums = np.zeros((6, min(events, GROUPS)))  # of 1, w, w r, dm's D, dr's D and w e
        self.moments = np.zeros(3)  # the sums of w^2, |w x| and (w x)^2
        self.heavy = Tail()  # of the weights
        self.weights = self.rewards = np.empty(0)  # the lowest and the highest

    def add(self, w: np.ndarray, reward: np.ndarray, D: np.ndarray, error: np.ndarray) -> None:
        groups = self.sums.shape[1]
        group = (self.count + np.arange(len(w))) % groups
        self.sums += [np.bincount(group, x, groups) for x in (None, w, w * reward, D, D, w * error)]
        unusual = w * abs(reward - self.shape.usual)
        self.moments += (w * w).sum(), unusual.sum(), (unusual * unusual).sum()
        self.count, self.weighted = self.count + len(w), self.weighted + int((w > 0).sum())
        self.heavy.add(w)
        self.weights, self.rewards = _range(self.weights, w), _range(self.rewards, reward)

    def recalibrate(self) -> None:
        """Give dr the predictions c q + b that make its variance least. Those of zero give ipw."""
        ones, w, paid, _, D, errors = self.sums
        level = D.sum() / self.count
        # The last two have mean zero, so any multiples of them may be added to the first.
        parts = np.array(
            [paid + level * (ones - w), D + errors - paid - level * (ones - w), ones - w]
        )
        start, model, weights = parts - np.outer(parts.sum(1), ones / self.count)
        if weights @ weights < LEAST_VARIANCE * self.count:
            weights = 0 * weights
        if any((x @ x) ** 2 < FEWEST_TO_RECALIBRATE * (x**4).sum() for x in (model, weights)):
            return  # a fit to so few rows would hide their variance
        c = np.clip(np.linalg.lstsq(np.c_[model, weights], -start)[0][0], 0, 1)
        b = (1 - c) * level + np.linalg.lstsq(weights[:, None], -start - c * model)[0][0]
        self.sums[4:] = c * D + b * ones, (1 - c) * paid + c * errors - b * w

    def effective(self) -> float:
        return self.sums[1].sum() ** 2 / self.moments[0] if self.weighted else 0.0

    def clicks(self) -> float:
        _, sizes, squares = self.moments
        return round(sizes**2 / squares, 6) if squares else 0.0

    def values(self) -> np.ndarray:
        """No match is not a zero rate."""
        return estimates(self.sums.sum(1)) if self.weighted else np.full(len(ESTIMATORS), np.nan)

    def has_spread(self) -> bool:
        return self.weighted > 1 and not np.isnan(self.shape.high_tail)

    def intervals(self, resampled: np.ndarray) -> np.ndarray:
        """(estimators, 2). `resampled` holds the totals of `sums` in each resample."""
        values, shape, ends = self.values(), self.shape, np.full((len(ESTIMATORS), 2), np.nan)
        if not self.has_spread():
            return ends
        variances, tails = np.nanvar(estimates(resampled), 1), _tails(shape)
        heavy, total = self.heavy.size(), self.sums[1].sum()
        errors, weights = tails - np.clip(values[DM], *tails), [self.weights[0], heavy]
        with np.errstate(invalid="ignore"):
            limits = np.outer(self.weights, [shape.lowest, shape.highest])
        # A log may lack its rarest rows: a heavy weight with a reward from the tail.
        for at, count, of_rows in [
            (
                IPW,
                self.count,
                _shape(np.outer(weights, tails), np.nanmin(limits), np.nanmax(limits)),
            ),
            (SNIPW, total / heavy, shape),
            (DR, self.count, _shape(values[DR] + np.outer(weights, errors))),
            (SNDR, total / heavy, _shape(values[SNDR] + errors)),
        ]:
            ends[at] = span([score_band(values[at], count * variances[at], count, of_rows)])

        # Weights average 1. What they surely lack belongs to arms that the log says nothing of.
        unseen = _surely(1 - total / self.count, resampled[1] / resampled[0])
        possible = _range(self.rewards, tails)
        ends[IPW] += unseen * _range(possible, np.zeros(1))
        ends[SNIPW] += unseen * (_range(possible, ends[SNIPW]) - ends[SNIPW])
        for at in DR, SNDR:
            ends[at] += unseen * np.ptp(possible) * EITHER_WAY
            ends[at] = ends[at].clip(min(shape.lowest, values[at]), max(shape.highest, values[at]))
        return ends


class Gap:
    """One target less another. It is an estimate like theirs, with the weights w - w_other."""

    def __init__(self, rows: WeightedRows, other: WeightedRows) -> None:
        self.rows, self.other, self.above, self.below = rows, other, Tail(), Tail()

    def add(self, weights: np.ndarray) -> None:
        self.above.add(weights)
        self.below.add(-weights)

    def values(self) -> np.ndarray:
        return self.rows.values() - self.other.values()

    def intervals(self, resampled: np.ndarray, of_other: np.ndarray) -> np.ndarray:
        rows, values, ends = self.rows, self.values(), np.full((len(ESTIMATORS), 2), np.nan)
        if not (rows.has_spread() and self.other.has_spread()):
            return ends
        variances = np.nanvar(estimates(resampled) - estimates(of_other), 1)
        weights, tails = [-self.below.size(), self.above.size()], _tails(rows.shape)
        surplus = (rows.sums[1] - self.other.sums[1]).sum() / rows.count  # it averages 0
        unseen = _surely(abs(surplus), (resampled[1] - of_other[1]) / resampled[0])
        for at in IPW, SNIPW, DR, SNDR:
            centre = 0 if at == IPW else np.clip(rows.values()[SNIPW], *tails)
            of_rows = _shape(values[at] + np.outer(weights, tails - centre))
            ends[at] = span(
                [score_band(values[at], rows.count * variances[at], rows.count, of_rows)]
            )
            ends[at] += unseen * abs(_range(rows.rewards, tails) - centre).max() * EITHER_WAY
        return ends


def estimates(totals: np.ndarray) -> np.ndarray:
    rows, weight, paid, direct, D, errors = totals
    weight = np.where(weight > 0, weight, np.nan)
    return np.array(
        [paid / rows, paid / weight, direct / rows, (D + errors) / rows, D / rows + errors / weight]
    )


def bootstrap(sums: np.ndarray, resamples: int, generator: np.random.Generator) -> np.ndarray:
    """The totals of `sums` over its last axis, which gives way to one of resamples."""
    groups = sums.shape[-1]
    counts = (
        np.bincount(generator.integers(groups, size=groups), minlength=groups)
        for _ in range(resamples)
    )
    return np.stack([sums @ count.astype(float) for count in counts], -1)


def _surely(lack: float, resampled: np.ndarray) -> float:
    return max(lack - ndtri(1 - TAIL) * np.std(resampled), 0)


def _tails(shape: RewardShape) -> np.ndarray:
    return np.array([shape.low_tail, shape.high_tail])


def _shape(tails: np.ndarray, lowest: float = -np.inf, highest: float = np.inf) -> RewardShape:
    return RewardShape(0, tails.min(), tails.max(), lowest, highest)


def _range(*arrays: np.ndarray) -> np.ndarray:
    values = np.concatenate(arrays)
    return np.array([values.min(), values.max()])
