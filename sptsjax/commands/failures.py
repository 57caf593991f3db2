"""How commands report runs that failed."""

import sys
from collections import Counter
from typing import TYPE_CHECKING

import pandas as pd

from sptsjax.sweeps.api import describe_failures
from sptsjax.sweeps.results import Results

if TYPE_CHECKING:
    from sptsjax.tuning.outcome import Tuning

RUNS_FAILED = 3  # the exit status


def of_tuning(tuning: "Tuning") -> str | None:
    """A search may try settings that fail. Its choices may not, and nor may most of its runs."""
    if fresh := describe_failures(tuning.results, "fresh runs"):
        return fresh
    states = [dataset["failed_at"].to_numpy() for dataset in tuning.search.values()]
    if sum((x > 0).sum() for x in states) > sum((x == 0).sum() for x in states):
        return describe_failures(tuning.search, "tuning runs")
    return None


def exit_status(failure: str | None) -> int:
    if failure is None:
        return 0
    print(f"sptsjax: error: {failure}", file=sys.stderr)
    return RUNS_FAILED


def summary(results: Results) -> pd.DataFrame:
    return _counted(results.summary(), results.failures())


def tuned_summary(tuning: "Tuning") -> pd.DataFrame:
    parts = {"tuning runs": tuning.search, "fresh runs": tuning.results}
    failures = [results.failures().assign(measured_on=name) for name, results in parts.items()]
    return _counted(tuning.summary(), *failures)


def _counted(table: pd.DataFrame, *failures: pd.DataFrame) -> pd.DataFrame:
    """If any run failed, a column beside `runs` says how many each row's figures leave out."""
    labels = [name for name in failures[-1] if name in table]

    def rows(frame: pd.DataFrame) -> list[tuple[object, ...]]:
        cells = frame.reindex(columns=labels).astype(object)
        return list(cells.where(cells.notna(), None).itertuples(index=False, name=None))

    counts = Counter(row for frame in failures for row in rows(frame))
    if counts and "failed_runs" not in table:
        after_runs = list(table).index("runs") + 1
        table.insert(after_runs, "failed_runs", [counts[row] for row in rows(table)])
    return table
