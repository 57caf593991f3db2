"""How commands report runs that failed."""

import sys
from typing import TYPE_CHECKING

from sptsjax.sweeps.api import describe_failures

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
