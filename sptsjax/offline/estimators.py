"""Importance-weighted estimates of a fixed policy's reward."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import PathLike
from sptsjax.logs.floor import check_support
from sptsjax.logs.log import Log
from sptsjax.offline.bands import TAIL, score_band, span
from sptsjax.offline.rates import CLICKS_MEAN, FEWEST_CLICKS, FEWEST_MATCHES
from sptsjax.offline.rewards import RewardShape, Tail, shape_of
from sptsjax.offline.targets import Target

# The bootstrap resamples groups of rows, so that its cost does not grow with the log. Rows are
# dealt to the groups in turn, and their number is prime so that no cycle in the log lines up.
GROUPS = 20_011
MAX_RESAMPLES = 1_000_000


def evaluate(
    log: Log, target: PathLike | pd.DataFrame = "uniform", *, resamples: int = 2000, seed: int = 0
) -> pd.DataFrame:
    """Estimate from a log what a fixed policy would earn in each event.

    Each event has the weight w = target(arm | position) / propensity, and a reward r. Then

        ipw = mean(w r)     snipw = sum(w r) / sum(w)     effective_rows = sum(w)^2 / sum(w^2)

    The result has a row for each estimator. Its `low` and `high` bound a 95% score interval, whose
    standard error comes from a bootstrap. For a policy that learns, replay the log with `sweep`.

    Args:
        log: the logged events.
        target: "uniform", or a file or DataFrame with the columns `arm` and `probability`, and
            `position` if the log has positions.
        resamples: how many the bootstrap draws.
        seed: of the bootstrap.

    Example:
        >>> arm = np.random.default_rng(0).integers(2, size=4000)
        >>> log = sx.Log.from_arrays(np.eye(2), arm, reward=arm, propensity="uniform")
        >>> sx.evaluate(log, "uniform").set_index("estimator")["value"].round(1).to_dict()
        {'ipw': 0.5, 'snipw': 0.5}
    """
    if not isinstance(log, Log):
        raise InputError(f"log must be an sptsjax.Log, not {type(log).__name__}")
    checks.integer("resamples", resamples, 100, MAX_RESAMPLES)
    generator = np.random.default_rng(checks.integer("seed", seed, 0))
    table = None if isinstance(target, str) and target.lower() == "uniform" else Target(target)
    recording = log.read()
    if table:
        table.check(recording.reader)
    if (probs := recording.reader.probs) is not None:
        play = table.of_every_arm(recording.reader.codes) if table else recording.uniform_play()
        check_support(probs, play, 1 / recording.events, "the target")

    rows = _WeightedRows(recording.events, shape_of(recording, recording.events))
    for events in recording.batches():
        wanted = (
            table.of_shown(events, recording.reader.codes) if table else 1 / events.pool_sizes()
        )
        rows.add(wanted / events.propensity, events.reward)

    effective, clicks = rows.effective(), rows.clicks()
    value, ends = np.full(2, np.nan), np.full((2, 2), np.nan)  # no match is not a zero rate
    if effective:
        value = rows.estimates()
    if rows.weighted > 1:  # one row has no spread
        ends = rows.intervals(resamples, generator)
    if effective < FEWEST_MATCHES or clicks < FEWEST_CLICKS:
        warnings.warn(
            f"there are too few matches or clicks to rank anything: {effective:,.0f} effective "
            f"rows and {clicks:,.0f} effective clicks ({CLICKS_MEAN}), where ranking needs "
            f"{FEWEST_MATCHES:,} and {FEWEST_CLICKS}. Use a longer log",
            RuntimeWarning,
            stacklevel=2,
        )
    columns = {"value": value, "low": ends[:, 0], "high": ends[:, 1], "effective_rows": effective}
    return pd.DataFrame({"estimator": ["ipw", "snipw"], **columns})


class _WeightedRows:
    """What the estimates need of a log's weights w and rewards r, with x = r - the usual reward."""

    def __init__(self, events: int, shape: RewardShape) -> None:
        self.shape, self.count, self.weighted = shape, 0, 0
        self.sums = np.zeros((3, min(events, GROUPS)))  # of w r, of 1 and of w
        self.moments = np.zeros(3)  # the sums of w^2, |w x| and (w x)^2
        self.heavy = Tail()  # of the weights
        self.weights = self.rewards = np.empty(0)  # the lowest and the highest

    def add(self, w: np.ndarray, reward: np.ndarray) -> None:
        groups = self.sums.shape[1]
        group = (self.count + np.arange(len(w))) % groups
        self.sums += [np.bincount(group, x, groups) for x in (w * reward, None, w)]
        unusual = w * abs(reward - self.shape.usual)
        self.moments += (w * w).sum(), unusual.sum(), (unusual * unusual).sum()
        self.count, self.weighted = self.count + len(w), self.weighted + int((w > 0).sum())
        self.heavy.add(w)
        self.weights, self.rewards = _range(self.weights, w), _range(self.rewards, reward)

    def estimates(self) -> np.ndarray:
        total = self.sums.sum(1)
        return total[0] / total[1:]

    def effective(self) -> float:
        return self.sums[2].sum() ** 2 / self.moments[0] if self.weighted else 0.0

    def clicks(self) -> float:
        _, sizes, squares = self.moments
        return round(sizes**2 / squares, 6) if squares else 0.0

    def intervals(self, resamples: int, generator: np.random.Generator) -> np.ndarray:
        """The two ends for ipw, and then for snipw."""
        shape, heavy, (ipw, snipw) = self.shape, self.heavy.size(), self.estimates()
        if np.isnan(shape.high_tail):
            return np.full((2, 2), np.nan)
        paid, rows, weight = _bootstrap(self.sums, resamples, generator)
        total = self.sums[2].sum()

        # A log may lack its rarest rows: a heavy weight with a reward from the tail.
        tails = np.outer([self.weights[0], heavy], [shape.low_tail, shape.high_tail])
        with np.errstate(invalid="ignore"):
            limits = np.outer(self.weights, [shape.lowest, shape.highest])
        products = RewardShape(0, tails.min(), tails.max(), np.nanmin(limits), np.nanmax(limits))
        plain = score_band(ipw, self.count * np.var(paid / rows), self.count, products)
        count = total / heavy
        variance = count * np.var(paid[weight > 0] / weight[weight > 0])
        normalised = score_band(snipw, variance, count, shape)

        # Weights average 1. What they surely lack belongs to arms that the log says nothing of.
        unseen = max(1 - total / self.count - ndtri(1 - TAIL) * np.std(weight / rows), 0)
        possible = _range(self.rewards, np.array([shape.low_tail, shape.high_tail]))
        ends = np.array([span([plain]), span([normalised])])
        ends[0] += unseen * _range(possible, np.zeros(1))
        ends[1] += unseen * (_range(possible, ends[1]) - ends[1])
        return ends


def _range(*arrays: np.ndarray) -> np.ndarray:
    values = np.concatenate(arrays)
    return np.array([values.min(), values.max()])


def _bootstrap(sums: np.ndarray, resamples: int, generator: np.random.Generator) -> np.ndarray:
    """The totals of each row of `sums`, in each resample of its columns."""
    groups = sums.shape[1]
    counts = (
        np.bincount(generator.integers(groups, size=groups), minlength=groups)
        for _ in range(resamples)
    )
    return np.array([(sums * count).sum(1) for count in counts]).T
