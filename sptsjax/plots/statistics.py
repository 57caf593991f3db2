"""What a line and its band say about the runs."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sptsjax.core import checks

Statistic: TypeAlias = Literal["median", "mean"]
DESCRIPTIONS = {
    "median": "The median over runs, and a band between the quartiles",
    "mean": "The mean over runs, and a band of one standard error on each side",
}


class Spread(NamedTuple):
    low: np.ndarray
    centre: np.ndarray
    high: np.ndarray


def check_statistic(statistic: Statistic, standard_errors: float = 1) -> None:
    checks.choice("statistic", statistic, get_args(Statistic))
    checks.number("standard_errors", checks.real("standard_errors", standard_errors), 0)


def spread(values: ArrayLike, statistic: Statistic, standard_errors: float = 1) -> Spread:
    """Of each column of (runs, points), over the runs that have a value there."""
    table = pd.DataFrame(np.asarray(values, float))
    with np.errstate(invalid="ignore"):  # an observer may be infinite, which leaves a gap
        if statistic == "median":
            rows = table.quantile([0.25, 0.5, 0.75]).to_numpy()
        else:
            mean, margin = table.mean(), standard_errors * table.sem()
            rows = np.array([mean - margin, mean, mean + margin])
    return Spread(*np.where(np.isfinite(rows), rows, np.nan))
