"""The audit's evidence: what its observers recorded, added up over the runs.

Rounds are tallied in windows that grow geometrically, and a window's end is a recorded round.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sptsjax.core.types import Table
from sptsjax.environments.environment import Environment
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.runtime.loop import HostLoop
from sptsjax.runtime.source import Configuration, RunOptions
from sptsjax.runtime.tasks import Task
from sptsjax.simulation.simulator import Simulator
from sptsjax.theory.observers import audit_observers
from sptsjax.theory.statements import STATEMENTS, Terms, closeness, final_bounds, limits_of

WINDOWS = 48


class Subject(NamedTuple):
    """A configuration to audit."""

    policy: SemiparametricTS
    env: Environment
    terms: Terms


class Extremes(NamedTuple):
    """The largest |b_i|, |b_i - b_bar|, |mu| and |nu| that were met."""

    context: float
    centred: float
    mu: float
    nu: float


class Evidence(NamedTuple):
    """What all the runs showed. The first six have the shape (windows, statements)."""

    checks: np.ndarray
    violations: np.ndarray
    violating_runs: np.ndarray
    mean: np.ndarray
    observed: np.ndarray  # this and the next describe the check that came closest to its bound
    bound: np.ndarray
    extremes: Extremes
    failed_runs: int
    first_failure: tuple[int, int] | None  # a run and its round


def window_ends(horizon: int) -> np.ndarray:
    return np.unique(np.geomspace(1, horizon, WINDOWS).round().astype(np.int64))


def windows(horizon: int) -> list[range]:
    ends = window_ends(horizon).tolist()
    return [range(before + 1, end + 1) for before, end in zip([0, *ends], ends)]


def gather(
    subjects: dict[str, Subject], runs: range, seed: int, dtype: str, report: Callable[[int], None]
) -> dict[str, Evidence]:
    """Play the runs of a sweep with this seed, and check every statement in every round."""
    ends = window_ends(next(iter(subjects.values())).terms.T)
    starts = np.resize(ends + 1, WINDOWS).astype(np.int32)  # so any horizon shares a program
    configurations = {
        key: Configuration(policy, env, audit_observers(limits_of(terms), starts))
        for key, (policy, env, terms) in subjects.items()
    }
    simulator = Simulator(configurations, RunOptions(ends, seed, dtype))
    totals = {key: _Totals(subject.terms) for key, subject in subjects.items()}

    def keep(task: Task, table: Table, form: str) -> None:
        for index, key in enumerate(task.configurations):
            totals[key].add(task.runs, {name: x[index] for name, x in table.items()})

    tasks = simulator.plan({key: [runs] for key in subjects})
    HostLoop(simulator).run(tasks, keep, report)
    return {key: total.evidence() for key, total in totals.items()}


class _Totals:
    """Runs are added as they finish, so memory does not grow with their number."""

    def __init__(self, terms: Terms) -> None:
        self.ends = window_ends(terms.T)
        self.final_bounds = final_bounds(self.ends, terms)
        shape = len(self.ends), len(STATEMENTS)
        self.counts = np.zeros((3, *shape), np.int64)  # checks, violations and violating runs
        self.sums, self.closest = np.zeros(shape), np.zeros((2, *shape))
        self.extremes = np.zeros(len(Extremes._fields))
        self.failed_runs = 0
        self.first_failures: list[tuple[int, int]] = []
        self._adding = threading.Lock()

    def add(self, runs: range, table: Table) -> None:
        failures = np.stack([table["failed_at"], table["unsound"][:, -1]])
        failed_at = np.where(failures > 0, failures, np.inf).min(0)
        checks, violations, sums, *closest = self._by_window(table, failed_at)
        (failed,) = np.nonzero(np.isfinite(failed_at))
        with self._adding:
            self.counts += [checks.sum(0), violations.sum(0), (violations > 0).sum(0)]
            self.sums += sums.sum(0)
            pairs = np.concatenate([self.closest[:, None], closest], axis=1)
            nearest = closeness(np, *pairs).argmax(0)
            self.closest = np.take_along_axis(pairs, nearest[None, None], axis=1)[:, 0]
            self.extremes = np.maximum(self.extremes, table["extremes"][:, -1].max(0))
            self.failed_runs += len(failed)
            self.first_failures += [(runs[row], int(failed_at[row])) for row in failed[:1]]

    def _by_window(self, table: Table, failed_at: np.ndarray) -> list[np.ndarray]:
        """Checks, violations, sums and the closest check's sides: (runs, windows, statements)."""
        counts = np.diff(table["counts"], axis=1, prepend=0)
        sums = np.diff(table["sums"].astype(float), axis=1, prepend=0)
        of_rounds = *np.moveaxis(counts, 2, 0), sums, *np.moveaxis(table["closest"], 2, 0)

        # The statements about a horizon are checked once, as if the window's end were it.
        observed = np.stack([table["widths"], table["regret"]], axis=-1)
        applies = np.broadcast_to((self.ends < failed_at[:, None])[..., None], observed.shape)
        observed, bound = np.where(applies, observed, 0), np.where(applies, self.final_bounds, 0)
        of_ends = applies, observed > bound, observed, observed, bound
        return [np.concatenate(parts, axis=-1) for parts in zip(of_rounds, of_ends)]

    def evidence(self) -> Evidence:
        checks, violations, violating_runs = self.counts
        sides = np.where(checks > 0, [self.sums / checks.clip(1), *self.closest], np.nan)
        mean, observed, bound = sides
        failures = self.failed_runs, min(self.first_failures, default=None)
        extremes = Extremes(*self.extremes.tolist())
        return Evidence(
            checks, violations, violating_runs, mean, observed, bound, extremes, *failures
        )
