"""What a replay's summary says beyond the spread over runs: matches, an interval and the lift."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

Z = NormalDist().inv_cdf(0.975)
# With 100 clicks a click rate is known to a fifth of itself, and policies differ by less.
FEWEST_MATCHES, FEWEST_CLICKS = 1000, 100


def columns(dataset: Any, settings: dict[str, Any]) -> dict[str, pd.Series]:
    """For each configuration of a policy: `matched`, `low`, `high`, `lift` and `enough_data`.

    Runs replay the same events, so their number says nothing about the luck of the log. The
    interval is that of one run's matches, widened by the standard error over runs.
    """
    reward, matched, sd = (
        pd.DataFrame(dataset[name].isel(t=-1).to_numpy().reshape(-1, dataset.sizes["run"]))
        for name in ("reward", "matched", "reward_sd")
    )
    mean, count, binary = reward.mean(axis=1), matched.mean(axis=1), settings["rewards"] == "binary"
    if binary:  # Wilson's interval, which is not empty when there are no clicks
        centre = (count * mean + Z**2 / 2) / (count + Z**2)
        half = Z * np.sqrt(count * mean * (1 - mean) + Z**2 / 4) / (count + Z**2)
    else:
        centre, half = mean, Z * np.sqrt((sd**2).mean(axis=1) / count)
    half = np.hypot(half, Z * reward.sem(axis=1).fillna(0))
    limits, uniform = (0, 1) if binary else (None, None), settings["uniform_reward"]
    return {
        "matched": count,
        "low": (centre - half).clip(*limits),
        "high": (centre + half).clip(*limits),
        "lift": mean / uniform - 1 if uniform > 0 else mean * np.nan,
        "enough_data": (count >= FEWEST_MATCHES)
        & (count * mean >= FEWEST_CLICKS if binary else True),
    }


def scarcity(summary: pd.DataFrame, binary: bool) -> str | None:
    """Why these configurations cannot be ranked, if they cannot."""
    computed = summary[summary["matched"].notna()]
    scarce = computed[~computed["enough_data"]]
    if scarce.empty:
        return None
    found, needed = f"{scarce['matched'].min():,.1f} matches", f"{FEWEST_MATCHES:,} matches"
    if binary:
        found += f" and {(scarce['matched'] * scarce['mean'].fillna(0)).min():,.1f} clicks"
        needed += f" and {FEWEST_CLICKS} clicks"
    return (
        f"{len(scarce):,} of {len(computed):,} configurations have too few matches or clicks to "
        f"rank anything: as few as {found} in a run, where ranking needs {needed}. Use a longer "
        "log; more runs only replay the same events"
    )
