"""Running a study's tasks on every core, with progress, checkpoints and a prompt Ctrl-C."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sptsjax.core.description import digest
from sptsjax.core.errors import InputError
from sptsjax.offline.shadows import SHADOW_RUNS
from sptsjax.runtime import hosts
from sptsjax.runtime.progress import progress_bar
from sptsjax.runtime.tasks import Task
from sptsjax.runtime.team import TEAM, Facts
from sptsjax.store.export import check_folder
from sptsjax.store.folder import Store, StoredBlock
from sptsjax.sweeps import agreement
from sptsjax.sweeps.buffer import ResultBuffer
from sptsjax.sweeps.identity import identified, remaker, versions
from sptsjax.sweeps.plan import SweepPlan
from sptsjax.sweeps.resources import check_fits
from sptsjax.sweeps.results import Results

SECONDS_PER_CHECKPOINT = 10.0
SECONDS_TO_SEE_A_BLOCK = 90.0  # NFS remembers for up to a minute that a file was absent
WORKERS_PER_HOST = 8  # hosts must agree on the plan, so it cannot use their own core counts


class Stopped(Exception):
    """Another thread has failed or been interrupted."""


class Execution(contextlib.ExitStack):
    """A study in progress. Inside `with`, call `compute` any number of times, then `results`.

    With `grids`, the policies and the environment that the study was made from, a store can also
    be extended by shapes and choices that have none in common with its own.
    """

    def __init__(
        self,
        study: SweepPlan,
        store: str | Path | None = None,
        *,
        progress: bool | None = None,
        distributed: bool = False,
        spec: str | None = None,
        grids: tuple[Any, Any] | None = None,
    ) -> None:
        super().__init__()
        if distributed and store is None:
            raise InputError("distributed needs a store, in a folder that every host can reach")
        self.study, self.progress = study if store is None else identified(study), progress
        remake = None if grids is None else remaker(*grids, study.schema)
        self.store = None if store is None else Store(store, remake)
        self.process, self.processes = hosts.position() if distributed else (0, 1)
        self.provenance = _provenance(study, self.processes, spec)
        self.rounds_computed = 0  # by this process; what the store already held does not count
        self._held: dict[str, tuple[Task, str]] = {}  # each block's task and request, by name
        self._stop, self._counting = threading.Event(), threading.Lock()

    def __enter__(self) -> "Execution":
        self.enter_context(self._holding_store())
        return self

    @contextlib.contextmanager
    def _holding_store(self) -> Iterator[None]:
        schema, store, has_company = self.study.schema, self.store, self.processes > 1
        with hosts.sharing_errors(has_company), contextlib.ExitStack() as held:
            check_fits(self.study, store.folder if store else None)
            if store and has_company:  # before any of them writes its own idea of the sweep
                agreement.require_same_sweep(schema, self.provenance)
                check_folder(store.folder)
                agreement.require_shared(store.folder, self.process)
            if store:
                held.enter_context(store.writing(schema, self.provenance, self.process))
            self._buffer = ResultBuffer(schema)
            self._meet("has opened the store")
            yield
            self._meet("has finished the sweep")

    def _meet(self, stage: str, facts: Facts | None = None) -> None:
        if self.processes > 1:
            TEAM.meet({"the stage": repr(stage)} | (facts or {}))

    def results(self) -> Results:
        """A view of all that has been computed so far."""
        history = self.store.read_manifest().provenance if self.store else [self.provenance]
        return self._buffer.results(history)

    def compute(self, wanted: dict[str, range] | None = None) -> None:
        """Fill in these runs of these configurations, by key, or else the whole study."""
        schema, runner, buffer = self.study.schema, self.study.runner, self._buffer
        if wanted is None:
            wanted = dict.fromkeys(schema.configurations, schema.runs)
        request = digest([(key, runs.start, runs.stop) for key, runs in wanted.items()])

        for block in self.store.blocks(skip=self._held) if self.store else ():
            self._keep(block)
        is_done = not any(
            buffer.missing(key, x) for key, runs in wanted.items() for x in (runs, SHADOW_RUNS)
        )
        self._meet("has read the store", {"the store": "complete" if is_done else "incomplete"})
        if is_done:
            return

        # Planning as if this request had not begun gives every host, and a resumed command, the
        # same tasks, and so the same checkpoints, the same compiled program and the same bits.
        earlier = defaultdict(list)
        for task, made_for in self._held.values():
            for key in task.configurations if made_for != request else ():
                earlier[key].append(task.runs)
        workers = runner.workers if self.processes == 1 else WORKERS_PER_HOST * self.processes
        missing = {key: _gaps(runs, earlier[key]) for key, runs in wanted.items()}
        tasks = runner.plan(missing, workers)
        tasks = list(filter(self._is_missing, tasks))
        left = f"{len(tasks)} tasks with digest {digest([task.name for task in tasks])}"
        self._meet("has planned", {"the work that the store lacks": left})

        mine = tasks[self.process :: self.processes]
        lanes = sum(len(task.configurations) * len(task.runs) for task in mine)
        with progress_bar(lanes * schema.stops[-1], self.progress) as self._show:
            self._in_parallel(lambda task: self._run(task, request), mine)
        self._meet("has done its share")
        for task in filter(self._is_missing, tasks):
            self._fetch(task)

    def _is_missing(self, task: Task) -> bool:
        return any(self._buffer.missing(key, task.runs) for key in task.configurations)

    def _in_parallel(self, function: Callable[[Task], None], tasks: list[Task]) -> None:
        pool = ThreadPoolExecutor(self.study.runner.workers)
        try:
            for future in as_completed([pool.submit(function, task) for task in tasks]):
                future.result()
        except BaseException:
            self._stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _run(self, task: Task, request: str) -> None:
        block = StoredBlock(task, request, self.study.runner.run(task, _Journal(self, task)))
        if self.store:
            self.store.save_block(block)
        self._keep(block)

    def _keep(self, block: StoredBlock) -> None:
        self._buffer.add(block.task, block.table)
        self._held[block.task.name] = block.task, block.request

    def _fetch(self, task: Task) -> None:
        """Another host has saved this task."""
        assert self.store
        deadline = time.monotonic() + SECONDS_TO_SEE_A_BLOCK
        while not (block := self.store.block(task)):
            if time.monotonic() > deadline:
                raise FileNotFoundError(
                    f"another process saved a block in {self.store.folder} that process "
                    f"{self.process} cannot read; use a file system that all the hosts share"
                )
            TEAM.check()
            time.sleep(0.2)
        self._keep(block)


class _Journal:
    def __init__(self, execution: Execution, task: Task) -> None:
        self.execution, self.store, self.task = execution, execution.store, task
        self.saved_at = time.monotonic()
        self.catching_up = False  # the first report after a restore is of the checkpoint's rounds

    def restore(self) -> dict[str, np.ndarray] | None:
        saved = self.store.checkpoint(self.task) if self.store else None
        self.catching_up = saved is not None
        return saved

    def advance(self, rounds: int, checkpoint: Callable[[], dict[str, Any]]) -> None:
        execution, stopping = self.execution, self.execution._stop.is_set()
        with execution._counting:
            execution.rounds_computed += 0 if self.catching_up else rounds
        self.catching_up = False
        execution._show(rounds)
        if self.store and (stopping or time.monotonic() - self.saved_at > SECONDS_PER_CHECKPOINT):
            self.store.save_checkpoint(self.task, checkpoint())
            self.saved_at = time.monotonic()
        if stopping:
            raise Stopped
        if execution.processes > 1:
            TEAM.check()


def _gaps(runs: range, covered: list[range]) -> list[range]:
    """The stretches of `runs` that lie in none of `covered`."""
    gaps, start = [], runs.start
    for other in sorted(covered, key=lambda other: other.start):
        gaps.append(range(start, min(other.start, runs.stop)))
        start = max(start, other.stop)
    return [gap for gap in (*gaps, range(start, runs.stop)) if gap]


def _provenance(study: SweepPlan, processes: int, spec: str | None) -> dict[str, Any]:
    devices = jax.local_devices()
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "device": devices[0].device_kind,
        "devices": len(devices),
        "processes": processes,
        "dtype": study.schema.settings["dtype"],
        "spec": spec,
    }
