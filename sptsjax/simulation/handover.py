"""Playing the lanes of a user's `vmap` on the engine, while the user's own program waits."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from sptsjax.compiler.choice import choose_forms
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Device
from sptsjax.runtime.loop import HostLoop, Job
from sptsjax.runtime.program import Program
from sptsjax.runtime.signature import fingerprint
from sptsjax.runtime.source import STATE, RunOptions
from sptsjax.runtime.tasks import Task, pieces, precision, usable_cores
from sptsjax.simulation import blocks
from sptsjax.simulation.legs import BlockOfRuns
from sptsjax.simulation.scans import BatchedScan, Grid, ScanRecurrence, or_else_plain_jax


def compile_for_engine(scan: BatchedScan) -> Callable[..., list[np.ndarray]] | None:
    """A function from the scan's operands to its wanted results, unless the engine is no faster."""
    grid, dtype = Grid(scan), "float64" if jax.enable_x64.value else "float32"
    with or_else_plain_jax(), precision(dtype):
        recurrence = ScanRecurrence(scan, grid)
        forms = choose_forms(recurrence, _own_device(), grid.runs)
        form, *others = (x for x in forms if x.name != "kernel")  # that one had its turn
        if others:
            lane_bytes = 4 * bytes_of(recurrence.carry)
            block = blocks.cpu_block(form, lane_bytes, grid.values, grid.runs, usable_cores())
            code = fingerprint(recurrence.traced.jaxpr)
            program = Program(form, f"handed over {code}", block, np.array([[_own_device()]]))
            program.compile()
            return lambda *given: _Handover(recurrence, grid, program, dtype, given).results()
    return None


@functools.cache
def _own_device() -> Device:
    """A CPU with threads of its own. The user's program may hold all of JAX's while it waits."""
    client: Any = xla_client.make_cpu_client(num_devices=1)
    return client.devices()[0]


class _Handover:
    """One call. Its tasks name their values by number."""

    def __init__(
        self,
        recurrence: ScanRecurrence,
        grid: Grid,
        program: Program,
        dtype: str,
        operands: tuple[np.ndarray, ...],
    ) -> None:
        self.recurrence, self.grid, self.program = recurrence, grid, program
        self.workers, horizon = usable_cores(), recurrence.scan.horizon
        self.options = RunOptions(np.arange(1, horizon + 1), 0, dtype, keep_states=True)
        self.operands = [grid.arrange(*operand) for operand in enumerate(operands)]
        kept, lanes = recurrence.kept(recurrence.carry), (grid.values, grid.runs)
        self.table = {f"{STATE}{i}": np.empty(lanes + x.shape, x.dtype) for i, x in enumerate(kept)}
        for name, x in program.records.items():
            self.table[name] = np.empty((*lanes, horizon, *x.shape), x.dtype)

    def results(self) -> list[np.ndarray]:
        tasks = [
            Task(tuple(map(str, values)), runs)
            for values in pieces(range(self.grid.values), self.program.values)
            for runs in pieces(range(self.grid.runs), self.program.runs)
        ]
        HostLoop(self).run(tasks, keep=lambda *_: None, report=lambda rounds: None)
        wanted = list(self.table.values())[: len(self.recurrence.scan.wanted)]
        return list(map(self.grid.restore, wanted))

    @contextlib.contextmanager
    def job(self, task: Task) -> Iterator[Job]:
        recurrence, program = self.recurrence, self.program
        value, run = int(task.configurations[0]), task.runs.start
        lanes = program.values, program.runs

        def in_block(x: np.ndarray) -> np.ndarray:
            """The last value and the last run pad it. An axis that does not vary stays short."""
            for axis, (first, count) in enumerate(zip((value, run), lanes)):
                if x.shape[axis] > 1:
                    x = x.take(range(first, first + count), axis, mode="clip")
            return x

        settings, keys, first = recurrence.first_batch(list(map(in_block, self.operands)), lanes)
        here = np.s_[value : value + program.values, run : task.runs.stop]
        part = {name: x[here] for name, x in self.table.items()}
        with precision(self.options.dtype), jax.transfer_guard("allow"):
            batch = program.batch(settings, keys, first)
            leg = BlockOfRuns(program, self.options, batch, part, contextlib.nullcontext())
            yield Job(program.form.name, "", part, iter([leg]), lambda: part)
