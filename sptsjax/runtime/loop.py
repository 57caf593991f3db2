"""The one host loop. It drives simulation, replay and the audit alike.

Compiled code makes no callbacks, so it runs in calls of a fraction of a second. Between two calls
this loop reports progress, answers Ctrl-C and saves a checkpoint.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from sptsjax.core.types import Table
from sptsjax.runtime.tasks import Task

SECONDS_PER_CHECKPOINT = 10.0


class Leg(Protocol):
    """Some of a task's runs, which advance together from round `t` to round `end`."""

    t: int
    end: int

    def advance(self) -> int:
        """Play on for a moment, write to the job's tallies, and say how many rounds that was."""

    def state(self) -> Table:
        """Bring the tallies up to date, and give all else that `resume` needs, besides `t`."""

    def resume(self, t: int, state: Table) -> None: ...


class Job(NamedTuple):
    """A task, compiled and ready to play."""

    form: str
    arrangement: str  # a checkpoint serves only a job that arranges its state alike
    tallies: Table  # the legs fill these in place
    legs: Iterator[Leg]  # played in turn, so one may depend on what the earlier ones tallied
    finish: Callable[[], Table]  # each variable, with the axes (configurations, runs) first


class Jobs(Protocol):
    workers: int  # how many tasks should run at once

    def job(self, task: Task) -> AbstractContextManager[Job]:
        """Several threads call this at once."""


class Checkpoints(Protocol):
    def checkpoint(self, task: Task) -> Table | None: ...

    def save_checkpoint(self, task: Task, arrays: Table) -> None: ...


class Stopped(Exception):
    """Another thread has failed or been interrupted."""


class HostLoop:
    def __init__(self, jobs: Jobs, checkpoints: Checkpoints | None = None) -> None:
        self.jobs, self.checkpoints = jobs, checkpoints
        self.rounds_played = 0  # what a checkpoint already held does not count
        self._stop, self._counting = threading.Event(), threading.Lock()

    def run(
        self,
        tasks: list[Task],
        keep: Callable[[Task, Table, str], None],
        report: Callable[[int], None],
    ) -> None:
        """Play on every core. `keep` gets each task's table and form; `report` counts rounds."""

        def work(task: Task) -> None:
            with self.jobs.job(task) as job:
                self._play(task, job, report)
                keep(task, job.finish(), job.form)

        pool = ThreadPoolExecutor(self.jobs.workers)
        try:
            for future in as_completed([pool.submit(work, task) for task in tasks]):
                future.result()
        except BaseException:
            self._stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _play(self, task: Task, job: Job, report: Callable[[int], None]) -> None:
        saved = self.checkpoints.checkpoint(task) if self.checkpoints else None
        if saved is None or str(saved.get("arrangement")) != job.arrangement:
            saved = {}
        for name, tally in zip(job.tallies, _part(saved, "tally").values()):
            job.tallies[name][...] = tally
        first, rounds = int(saved.get("leg", 0)), int(saved.get("rounds", 0))
        saved_at = time.monotonic()
        report(rounds)

        for number, leg in enumerate(job.legs):
            if saved and number == first:
                leg.resume(int(saved["t"]), _part(saved, "state"))
            while number >= first and leg.t < leg.end:
                rounds += (played := leg.advance())
                with self._counting:
                    self.rounds_played += played
                stopping = self._stop.is_set()
                is_due = stopping or time.monotonic() - saved_at > SECONDS_PER_CHECKPOINT
                if self.checkpoints and is_due:
                    self.checkpoints.save_checkpoint(task, _snapshot(job, number, leg, rounds))
                    saved_at = time.monotonic()
                if stopping:
                    raise Stopped
                report(played)


def _snapshot(job: Job, number: int, leg: Leg, rounds: int) -> Table:
    place = {"arrangement": job.arrangement, "leg": number, "t": leg.t, "rounds": rounds}
    return (
        {name: np.asarray(value) for name, value in place.items()}
        | {f"tally/{index}": x for index, x in enumerate(job.tallies.values())}
        | {f"state/{name}": x for name, x in leg.state().items()}
    )


def _part(saved: Table, part: str) -> Table:
    prefix = f"{part}/"
    return {name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)}
