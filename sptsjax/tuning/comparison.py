"""Paired comparisons of the policies in one environment."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

CONFIDENCE = 0.95


def compare(
    finals: pd.DataFrame,
    lower_is_better: bool,
    against: str | None,
    luck: dict[str, float] | None = None,
) -> pd.DataFrame:
    """One row for each column of `finals` (runs by policies), best first.

    The best is picked after the fact, so the intervals are Bonferroni's for all pairs of
    policies: they hold together, whichever turns out best. `luck` holds each policy's standard
    error from any source that the runs share, and so cannot show.
    """
    places = finals.mean().rank(method="min", ascending=lower_is_better).sort_values(kind="stable")
    reference = places.index[0] if against is None else against
    tail = (1 - CONFIDENCE) / 2 / max(math.comb(places.count(), 2), 1)
    rows = {}
    for name in places.index:
        gaps = (finals[name] - finals[reference]).dropna()
        gap, margin = gaps.mean(), stdtrit(len(gaps) - 1, 1 - tail) * gaps.sem()
        if luck and name != reference:
            shared = math.hypot(luck.get(name, 0), luck.get(reference, 0))
            margin = math.hypot(margin, ndtri(1 - tail) * shared)
        row: dict[str, Any] = {
            "difference": gap,
            "difference_low": gap - margin,
            "difference_high": gap + margin,
        }
        if name == reference and len(gaps):
            row["verdict"] = "best" if against is None else "reference"
        elif np.isnan(margin):
            row["verdict"] = "too few runs"
        elif abs(gap) <= margin:
            row["verdict"] = "no clear difference"
        else:
            row["verdict"] = "worse" if (gap > 0) == lower_is_better else "better"
        rows[name] = row
    return pd.DataFrame.from_dict(rows, orient="index").assign(place=places.astype("Int64"))
