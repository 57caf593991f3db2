"""Importance-weighted estimates of a fixed policy's reward."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from sptsjax import checks
from sptsjax.errors import InputError
from sptsjax.logs.rates import FEWEST_CLICKS, FEWEST_MATCHES
from sptsjax.logs.source import Log
from sptsjax.logs.targets import Target

# The bootstrap resamples groups of rows, so that its cost does not grow with the log. Rows are
# dealt to the groups in turn, and their number is prime so that no cycle in the log lines up.
GROUPS = 20_011
MAX_RESAMPLES = 1_000_000


def evaluate(
    log: Log, target: Any = "uniform", *, resamples: int = 2000, seed: int = 0
) -> pd.DataFrame:
    """A fixed policy's reward per event. With w = target(arm | position) / propensity,

        ipw = mean(w r)     snipw = sum(w r) / sum(w)     effective_rows = sum(w)^2 / sum(w^2)

    `low` and `high` bound a 95% percentile bootstrap interval. `target` is "uniform", or a file or
    DataFrame with the columns `position`, `arm` and `probability`.
    """
    if not isinstance(log, Log):
        raise InputError(f"log must be an sptsjax.Log, not {type(log).__name__}")
    checks.integer("resamples", resamples, 100, MAX_RESAMPLES)
    generator = np.random.default_rng(checks.integer("seed", seed, 0))
    table = None if isinstance(target, str) and target.lower() == "uniform" else Target(target)
    recording, first, squares, clicks = log.read(), 0, 0.0, 0
    if table:
        table.check(recording.reader)

    groups = min(recording.events, GROUPS)
    sums = np.zeros((3, groups))  # of w r, of 1 and of w
    for events in recording.batches():
        wanted = (
            table.of_shown(events, recording.reader.codes) if table else 1 / events.pool_sizes()
        )
        w = wanted / events.propensity
        group = (first + np.arange(len(w))) % groups
        sums += [np.bincount(group, x, groups) for x in (w * events.reward, None, w)]
        first, squares = first + len(w), squares + (w * w).sum()
        clicks += int(np.count_nonzero(w * events.reward))

    value = low = high = np.full(2, np.nan)  # no match is not a zero rate
    effective = 0.0
    if squares:
        total = sums.sum(1)
        value, effective = total[0] / total[1:], total[2] ** 2 / squares
    if clicks:  # without one, every resample is zero, and the interval would claim certainty
        low, high = _bootstrap(sums, resamples, generator)
    if effective < FEWEST_MATCHES or (recording.binary and clicks < FEWEST_CLICKS):
        warnings.warn(
            f"there are too few matches or clicks to rank anything: {effective:,.0f} effective "
            f"rows and {clicks:,} rewarded ones, where ranking needs {FEWEST_MATCHES:,} and "
            f"{FEWEST_CLICKS}. Use a longer log",
            RuntimeWarning,
            stacklevel=2,
        )
    columns = {"value": value, "low": low, "high": high, "effective_rows": effective}
    return pd.DataFrame({"estimator": ["ipw", "snipw"], **columns})


def _bootstrap(sums: np.ndarray, resamples: int, generator: np.random.Generator) -> np.ndarray:
    groups = sums.shape[1]
    counts = (
        np.bincount(generator.integers(groups, size=groups), minlength=groups)
        for _ in range(resamples)
    )
    totals = np.array([(sums * count).sum(1) for count in counts])
    with np.errstate(invalid="ignore"):  # a resample may miss every row that has weight
        return np.nanquantile(totals[:, :1] / totals[:, 1:], [0.025, 0.975], axis=0)
