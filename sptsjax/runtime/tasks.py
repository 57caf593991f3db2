"""Tasks, the pieces of a sweep that are computed and stored whole, and what runs them."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import psutil

# Each variable has the axes (configurations, runs), and then records if it is a curve.
Table = dict[str, np.ndarray]


class Task(NamedTuple):
    configurations: tuple[str, ...]  # by id
    runs: range

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:20]


class Variable(NamedTuple):
    dtype: str
    is_curve: bool
    missing: float  # what a run holds until it is computed


class Metric(NamedTuple):
    """The curve whose final value ranks policies."""

    name: str
    label: str
    lower_is_better: bool


class Checkpoints(Protocol):
    """A running task's link to the sweep."""

    def restore(self) -> dict[str, np.ndarray] | None:
        """The arrays of the task's last checkpoint, if it has one."""

    def advance(self, rounds: int, checkpoint: Any) -> None:
        """Report progress. This may call `checkpoint()` for arrays to save, and may raise."""


class Runner(Protocol):
    """What a sweep needs from a source of rounds, be it a simulated environment or a log."""

    metric: Metric
    variables: dict[str, Variable]  # one is `failed_at`: a round, 0 if sound, or -1 if missing
    stops: np.ndarray  # the rounds at which curves are recorded
    workers: int  # how many tasks should run at once

    def code(self, configuration: str) -> str:
        """A digest of the code that this configuration runs."""

    def working_bytes(self) -> int:
        """About the most memory that running needs, apart from the results."""

    def plan(self, wanted: dict[str, list[range]], workers: int) -> list[Task]:
        """Tasks that cover these runs of each configuration. The same input gives the same plan."""

    def run(self, task: Task, checkpoints: Checkpoints) -> Table:
        """Compute a task of the latest plan. Several threads call this at once."""


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


@contextlib.contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Trace and run in `dtype`, with draws that the user's JAX settings do not change."""
    with jax.enable_x64(dtype == "float64"), jax.threefry_partitionable(True):
        yield


def by_runs(names: list[str], wanted: dict[str, list[range]]) -> dict[range, list[str]]:
    """For each stretch of runs, the configurations among `names` that want it."""
    sharing: dict[range, list[str]] = {}
    for name in names:
        for runs in wanted.get(name, ()):
            sharing.setdefault(runs, []).append(name)
    return sharing


def pieces(whole: Sequence[Any], size: int) -> list[Any]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def even_size(total: int, most: int, multiple: int = 1) -> int:
    """The size, at most `most`, that covers `total` in the fewest and most even pieces."""
    count = -(-total // max(most - most % multiple, multiple))
    return -(-total // (count * multiple)) * multiple
