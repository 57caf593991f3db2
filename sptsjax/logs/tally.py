"""Sums over a log, in one pass and flat memory, from which its propensities can be judged.

If arm a is on offer, X = 1{a is shown} / propensity has mean 1 whatever came before. So a bet that
multiplies its wealth by 1 + stake (X - 1) in each event is fair, under any adaptive logging, and
reaches e^c with probability at most e^-c. The log of such a wealth is called evidence here.
"""

import numpy as np

from sptsjax.logs.events import EMPTY, Events

SURE = 16.0  # evidence that a true log gives once in nine million
LOWEST_KEPT = 256
FEW_LEVELS = 24
MOST_POSITIONS = 32  # with rows of their own; any others share the last
MOST_CELLS = 2**17
ARM_STAKES = 3.0 ** -np.arange(1, 12)  # the best stake is near the arm's propensity
ROW_STAKES = np.array([0.5, 0.05])
TOLERANCE = 0.02  # a propensity may be this far off, as when it was itself simulated

_ROW = np.dtype([("propensity", float), ("arm", int), ("event", int)])


class Tally:
    """Arrays of shape (positions, arms), unless a comment says otherwise."""

    def __init__(self, arms: int, has_positions: bool) -> None:
        positions = np.clip(MOST_CELLS // arms, 1, MOST_POSITIONS) if has_positions else 1
        shape = (int(positions), arms)
        self.events = 0
        self.positions: dict[float, int] = {}
        self.offered, self.shown = np.zeros((2, *shape))
        self.weight = np.zeros(shape)  # the sum of X
        self.most_weight = np.zeros(shape)  # the same, at the most that rounding allows
        self.least, self.greatest = np.ones(shape), np.zeros(shape)  # propensities
        self.lowest = np.zeros(0, _ROW)  # the rows with the smallest propensities, in order
        self.levels = np.zeros(0)  # the distinct propensities, until there are more than a few
        self.least_left = 1.0  # the smallest mean propensity that a row leaves to the other arms
        self.absence = np.zeros((2, arms), int)  # start and stop of each arm's longest
        self._last_shown = np.full(arms, -1)
        self._previous_arm = EMPTY
        self._arm_gains = np.zeros((len(ARM_STAKES), *shape))
        # By stake and position: that propensities are too low or too high, or that rows are sorted.
        self._row_evidence = np.zeros((3, len(ROW_STAKES), shape[0]))
        self.evidence_too_low, self.evidence_too_high, self.evidence_sorted = self._row_evidence

    def add(self, events: Events) -> None:
        arm, propensity = events.arms(), events.propensity
        position, sizes = self._count_offers(events), events.pool_sizes()
        cell = position * self.shown.shape[1] + arm
        slack = rounding_slack(propensity)
        low, high = propensity - slack, np.minimum(propensity + slack, 1)

        def by_cell(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(cell, values, self.shown.size).reshape(self.shown.shape)

        self.shown += by_cell(None)
        self.weight += by_cell(1 / propensity)
        self.most_weight += by_cell(1 / low)
        np.minimum.at(self.least.ravel(), cell, propensity)
        np.maximum.at(self.greatest.ravel(), cell, propensity)
        for gains, stake in zip(self._arm_gains, ARM_STAKES):
            # A lower bound on log(1 + x), 2x / (2 + x), at a fraction of the cost.
            gains += by_cell(1 / (0.5 + high * ((1 - stake) / stake)))

        excesses = (  # in a true log, each has a mean of at most 0
            # 1 / propensity averages the pool's size.
            1 / (high * sizes) - 1,
            # A favourite with p > 1/2 is passed over (1 - p) / p times for each time it is shown.
            np.where(low > 0.5, 1 / high - 1, -1),
            # Real logs repeat an arm on a page reload, so half of the rows may be copies.
            (arm == np.r_[self._previous_arm, arm[:-1]]) / (0.5 + high / 2) - 1,
        )
        for evidence, excess in zip(self._row_evidence, excesses):
            for sums, stake in zip(evidence, ROW_STAKES):
                sums += np.bincount(position, np.log1p(stake * excess), len(sums))

        left = (1 - propensity) / np.maximum(sizes - 1, 1)
        self.least_left = float(left.min(where=left > 0, initial=self.least_left))
        if len(self.levels) <= FEW_LEVELS:
            self.levels = np.union1d(self.levels, propensity)
        self._keep_lowest(propensity, arm)
        self._track_absences(arm)
        self.events, self._previous_arm = self.events + len(arm), arm[-1]

    def evidence_overshown(self) -> np.ndarray:
        """That an arm is shown more than its propensities allow, by stake, position and arm."""
        return self._arm_gains + np.multiply.outer(np.log1p(-ARM_STAKES), self.offered)

    def longest_absences(self) -> np.ndarray:
        """Start and stop for each arm. They are equal for an arm that some pool lacks."""
        final = np.array([self._last_shown + 1, np.full_like(self._last_shown, self.events)])
        is_final = np.diff(final, axis=0) > np.diff(self.absence, axis=0)
        return np.where(is_final, final, self.absence) * (self.offered.sum(0) == self.events)

    def rows_of(self, positions: np.ndarray) -> np.ndarray:
        """The row of the arrays that counts each of these positions."""
        last = len(self.shown) - 1
        if not last:
            return np.zeros(len(positions), int)
        values = np.unique(positions)
        for value in values[: last + 1].tolist():
            if len(self.positions) < last:
                self.positions.setdefault(value, len(self.positions))
        rows = np.array([self.positions.get(value, last) for value in values.tolist()])
        return rows[np.searchsorted(values, positions)]

    def _count_offers(self, events: Events) -> np.ndarray:
        position = self.rows_of(events.position)
        pools, slots = np.nonzero(events.members != EMPTY)
        arms = events.members[pools, slots]
        for row in np.flatnonzero(np.bincount(position)):
            uses = np.bincount(events.pool[position == row], minlength=len(events.members))
            self.offered[row] += np.bincount(arms, uses[pools], self.offered.shape[1])
        return position

    def _keep_lowest(self, propensity: np.ndarray, arm: np.ndarray) -> None:
        bar = self.lowest["propensity"][-1] if len(self.lowest) == LOWEST_KEPT else np.inf
        under = np.flatnonzero(propensity < bar)
        rows = np.empty(len(under), _ROW)
        rows["propensity"], rows["arm"] = propensity[under], arm[under]
        rows["event"] = self.events + under
        rows = np.concatenate([self.lowest, rows])
        self.lowest = rows[np.argsort(rows["propensity"], kind="stable")[:LOWEST_KEPT]]

    def _track_absences(self, arm: np.ndarray) -> None:
        narrow = np.min_scalar_type(len(self._last_shown))  # NumPy sorts short integers by radix
        order = np.argsort(arm.astype(narrow), kind="stable")
        arms, stops = arm[order], self.events + order
        is_first = np.r_[True, arms[1:] != arms[:-1]]
        starts = np.where(is_first, self._last_shown[arms], np.roll(stops, 1)) + 1
        longest = self.absence[1] - self.absence[0]
        np.maximum.at(longest, arms, stops - starts)
        record = stops - starts == longest[arms]
        self.absence[:, arms[record]] = starts[record], stops[record]
        np.maximum.at(self._last_shown, arms, stops)


def rounding_slack(propensity: np.ndarray) -> np.ndarray:
    """How far each may be from the truth: 0.03 can be 1/34 rounded, and 0.0294 cannot be 1/33."""
    slack = TOLERANCE * propensity
    for scale in 1e4, 1e3, 1e2:
        scaled = propensity * scale
        is_rounded = abs(scaled - np.rint(scaled)) < 1e-6 * scaled
        slack = np.maximum(slack, is_rounded * (0.5 / scale))
    return np.minimum(slack, propensity / 3)
