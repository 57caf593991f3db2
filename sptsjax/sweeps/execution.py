"""Carrying out a plan: what is left to compute, which host computes it, and where it is kept."""

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import jax

from sptsjax.core.description import digest
from sptsjax.core.errors import InputError
from sptsjax.core.files import check_folder
from sptsjax.core.types import Json, PathLike, Table
from sptsjax.runtime import hosts
from sptsjax.runtime.loop import HostLoop
from sptsjax.runtime.progress import progress_bar
from sptsjax.runtime.tasks import Task, gaps
from sptsjax.runtime.team import TEAM, Facts
from sptsjax.store.folder import Store, StoredBlock
from sptsjax.store.identity import versions
from sptsjax.sweeps import agreement
from sptsjax.sweeps.buffer import ResultBuffer
from sptsjax.sweeps.identity import identified, remaker
from sptsjax.sweeps.plan import SweepPlan
from sptsjax.sweeps.resources import check_fits
from sptsjax.sweeps.results import Results

SECONDS_TO_SEE_A_BLOCK = 90.0  # NFS remembers for up to a minute that a file was absent


class Execution(contextlib.ExitStack):
    """A sweep in progress. Inside `with`, call `compute` any number of times, then `results`."""

    def __init__(
        self,
        plan: SweepPlan,
        store: PathLike | None = None,
        *,
        progress: bool | None = None,
        distributed: bool = False,
        spec: str | None = None,
    ) -> None:
        super().__init__()
        if distributed and store is None:
            raise InputError("distributed needs a store, in a folder that every host can reach")
        self.plan, self.progress = plan if store is None else identified(plan), progress
        self.store = None if store is None else Store(store, remaker(plan))
        self.process, self.processes = hosts.position() if distributed else (0, 1)
        self.provenance = _provenance(plan, self.processes, spec)
        self.loop = HostLoop(plan.runner, self.store)
        self._held: dict[str, tuple[Task, str]] = {}  # each block's task and request, by name
        self._noting = threading.Lock()

    def __enter__(self) -> "Execution":
        self.enter_context(self._holding_store())
        return self

    @contextlib.contextmanager
    def _holding_store(self) -> Iterator[None]:
        schema, store, has_company = self.plan.schema, self.store, self.processes > 1
        with hosts.sharing_errors(has_company), contextlib.ExitStack() as held:
            check_fits(self.plan.needs(), store.folder if store else None)
            if store and has_company:  # before any of them writes its own idea of the sweep
                agreement.require_same_sweep(schema, self.provenance)
                check_folder(store.folder)
                agreement.require_shared(store.folder, self.process)
            if store:
                held.enter_context(store.writing(schema, self.provenance, self.process))
            self._buffer = ResultBuffer(schema, self.plan.state_shapes())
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
        """Fill in these runs of these configurations, by key, or else the whole sweep."""
        schema, runner, buffer = self.plan.schema, self.plan.runner, self._buffer
        if wanted is None:
            wanted = dict.fromkeys(schema.configurations, schema.runs)
        request = digest([(key, runs.start, runs.stop) for key, runs in wanted.items()])

        for block in self.store.blocks(skip=self._held) if self.store else ():
            self._keep(block)
        side_runs = self.plan.source.side_runs
        is_done = not any(
            buffer.lacks(k, x) for k, runs in wanted.items() for x in (runs, side_runs)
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
        missing = {key: gaps(runs, earlier[key]) for key, runs in wanted.items()}
        tasks = runner.plan(missing, self.processes)
        tasks = list(filter(self._is_missing, tasks))
        left = f"{len(tasks)} tasks with digest {digest([task.name for task in tasks])}"
        self._meet("has planned", {"the work that the store lacks": left})

        mine = tasks[self.process :: self.processes]
        lanes = sum(len(task.configurations) * len(task.runs) for task in mine)
        with progress_bar(lanes * schema.stops[-1], self.progress) as show:

            def report(rounds: int) -> None:
                show(rounds)
                if self.processes > 1:
                    TEAM.check()

            self.loop.run(mine, functools.partial(self._finished, request), report)
        self._meet("has done its share")
        for task in filter(self._is_missing, tasks):
            self._fetch(task)

    def _is_missing(self, task: Task) -> bool:
        return any(self._buffer.lacks(key, task.runs) for key in task.configurations)

    def _finished(self, request: str, task: Task, table: Table, form: str) -> None:
        with self._noting:
            if form not in self.provenance["forms"]:
                self.provenance["forms"] = sorted([*self.provenance["forms"], form])
                if self.store:
                    self.store.add_form(form)
        block = StoredBlock(task, request, table)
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


def _provenance(plan: SweepPlan, processes: int, spec: str | None) -> Json:
    devices = jax.local_devices()
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "device": devices[0].device_kind,
        "devices": len(devices),
        "processes": processes,
        "dtype": plan.schema.settings["dtype"],
        "spec": spec,
        "forms": [],
    }
