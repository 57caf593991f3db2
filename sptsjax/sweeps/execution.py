"""Running a study's tasks on every core, with progress, checkpoints and a prompt Ctrl-C."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sptsjax.engine.tasks import Task
from sptsjax.errors import InputError
from sptsjax.sweeps import hosts
from sptsjax.sweeps.collector import Collector
from sptsjax.sweeps.description import digest
from sptsjax.sweeps.progress import progress_bar
from sptsjax.sweeps.resources import check_fits
from sptsjax.sweeps.results import Results
from sptsjax.sweeps.store import Store, StoredBlock
from sptsjax.sweeps.study import Study

SECONDS_PER_CHECKPOINT = 10.0
WORKERS_PER_HOST = 8  # hosts must agree on the plan, so it cannot use their own core counts


class Stopped(Exception):
    """Another thread has failed or been interrupted."""


class Execution(contextlib.ExitStack):
    """A study in progress. Inside `with`, call `compute` any number of times, then `results`."""

    def __init__(
        self,
        study: Study,
        store: str | Path | None = None,
        *,
        progress: bool | None = None,
        distributed: bool = False,
        spec: str | None = None,
    ) -> None:
        super().__init__()
        if distributed and store is None:
            raise InputError("distributed needs a store, in a folder that every host can reach")
        self.study, self.progress = study, progress
        self.store = None if store is None else Store(store)
        self.process, self.processes = hosts.position() if distributed else (0, 1)
        self.provenance = _provenance(study, self.processes, spec)
        self.rounds_computed = 0  # by this process; what the store already held does not count
        self._held: dict[str, tuple[Task, str]] = {}  # each block's task and request, by name
        self._stop, self._counting = threading.Event(), threading.Lock()

    def __enter__(self) -> "Execution":
        check_fits(self.study, self.store.folder if self.store else None)
        if self.store:
            self.enter_context(self.store.writing(self.study.layout, self.provenance, self.process))
        self._collector = Collector(self.study.layout)
        return self

    def results(self) -> Results:
        """A view of all that has been computed so far."""
        history = self.store.read_manifest().provenance if self.store else [self.provenance]
        return self._collector.results(history)

    def compute(self, wanted: dict[str, range] | None = None) -> None:
        """Fill in these runs of these configurations, by key, or else the whole study."""
        layout, runner, collector = self.study.layout, self.study.runner, self._collector
        if wanted is None:
            wanted = dict.fromkeys(layout.configurations, layout.runs)
        request = digest([(key, runs.start, runs.stop) for key, runs in wanted.items()])

        for block in self.store.blocks(skip=self._held) if self.store else ():
            self._keep(block)
        if not any(collector.missing(key, runs) for key, runs in wanted.items()):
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

        mine = [task for task in tasks[self.process :: self.processes] if self._is_missing(task)]
        lanes = sum(len(task.configurations) * len(task.runs) for task in mine)
        with progress_bar(lanes * layout.stops[-1], self.progress) as self._show:
            self._in_parallel(lambda task: self._run(task, request), mine)
        for task in filter(self._is_missing, tasks):
            self._wait_for(task)

    def _is_missing(self, task: Task) -> bool:
        return any(self._collector.missing(key, task.runs) for key in task.configurations)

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
        self._collector.add(block.task, block.table)
        self._held[block.task.name] = block.task, block.request

    def _wait_for(self, task: Task) -> None:
        """Another host has this task. If that host dies, JAX's runtime ends this process too."""
        assert self.store
        while not (block := self.store.block(task)):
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


def _gaps(runs: range, covered: list[range]) -> list[range]:
    """The stretches of `runs` that lie in none of `covered`."""
    gaps, start = [], runs.start
    for other in sorted(covered, key=lambda other: other.start):
        gaps.append(range(start, min(other.start, runs.stop)))
        start = max(start, other.stop)
    return [gap for gap in (*gaps, range(start, runs.stop)) if gap]


def _provenance(study: Study, processes: int, spec: str | None) -> dict[str, Any]:
    devices = jax.local_devices()
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {name: metadata.version(name) for name in ("sptsjax", "jax", "jaxlib")},
        "device": devices[0].device_kind,
        "devices": len(devices),
        "processes": processes,
        "dtype": study.layout.settings["dtype"],
        "spec": spec,
    }
