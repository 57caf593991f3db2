"""Paired comparisons of the policies in one environment."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sptsjax.offline.bands import Band, span

CONFIDENCE = 0.95


def compare(
    finals: pd.DataFrame,
    lower_is_better: bool,
    against: str | None,
    bands: Callable[[str, float], list[Band]] | None = None,
) -> pd.DataFrame:
    """One row for each column of `finals` (runs by policies), best first.

    The best is picked after the fact, so the intervals are Bonferroni's for all pairs of
    policies: they hold together, whichever turns out best. Runs on a log share its luck, and
    so cannot show it; there, `bands` gives a policy's intervals for a probability in each tail.
    """
    places = finals.mean().rank(method="min", ascending=lower_is_better).sort_values(kind="stable")
    reference = places.index[0] if against is None else against
    tail = (1 - CONFIDENCE) / 2 / max(math.comb(places.count(), 2), 1)
    rows = {}
    for name in places.index:
        gaps = (finals[name] - finals[reference]).dropna()
        gap = gaps.mean()
        margin = 0 if np.isinf(gap) else stdtrit(len(gaps) - 1, 1 - tail) * gaps.sem()
        low, high = gap - margin, gap + margin
        if bands and len(gaps) and (own := bands(name, tail)):
            pairs = zip(own, bands(reference, tail))
            low, high = span(x.minus(y) for x, y in pairs) if name != reference else (0, 0)
            low, high = np.minimum(low, gap), np.maximum(high, gap)  # a failed run has no pair
        row: dict[str, Any] = {"difference": gap, "difference_low": low, "difference_high": high}
        if name == reference and len(gaps):
            row["verdict"] = "best" if against is None else "reference"
        elif np.isnan(low):
            row["verdict"] = "too few runs"
        elif low <= 0 <= high:
            row["verdict"] = "no clear difference"
        else:
            row["verdict"] = "worse" if (gap > 0) == lower_is_better else "better"
        rows[name] = row
    return pd.DataFrame.from_dict(rows, orient="index").assign(place=places.astype("Int64"))
