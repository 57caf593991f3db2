"""The runner for simulated environments: it sizes blocks, and feeds them to compiled programs."""

import functools
import math
import os
import threading
import time
from typing import Any

import jax
import numpy as np

from sptsjax.compiler.forms import Form, ScalarForm, choose_form, run_shapes
from sptsjax.compiler.kernels import Block
from sptsjax.runtime import signature as signatures
from sptsjax.runtime.program import STOPS_PER_CALL, Program, code_of
from sptsjax.runtime.signature import Signature
from sptsjax.runtime.tasks import (
    Checkpoints,
    Metric,
    Table,
    Task,
    Variable,
    by_runs,
    even_size,
    pieces,
    precision,
    usable_cores,
)

VECTOR = 16  # float32 lanes in the widest CPU register
CPU_LANES = 512  # fewer pay too much for each kernel's call, and more leave the cache
LARGE_ROUND = 9000  # scalar operations
CPU_ARRAY_BYTES = 2**23
ACCELERATOR_LANES = 2**18
SECONDS_PER_CALL = 0.1  # the pace of progress reports, and of the answer to Ctrl-C
ROUNDS_PER_TASK = 10**7  # with fewer, a task would spend its time on the file that stores it
RECORDS_PER_TASK = 10**6


class Simulator:
    metric = Metric("regret", "cumulative regret", lower_is_better=True)

    def __init__(
        self, configurations: dict[str, Any], stops: np.ndarray, seed: int, dtype: str
    ) -> None:
        self.configurations, self.stops, self.seed, self.dtype = configurations, stops, seed, dtype
        curve = Variable(dtype, is_curve=True, missing=math.nan)
        self.variables = {
            "regret": curve,
            "error": curve,
            "failed_at": Variable("int32", False, -1),
        }
        self.devices = jax.local_devices()
        self.platform = self.devices[0].platform
        # On an accelerator, one worker stores its results while the other's block runs.
        self.workers = -(-usable_cores() // len(self.devices)) if self.platform == "cpu" else 2
        with precision(dtype):
            self._groups = signatures.group(configurations)
            self._codes = {signature: code_of(signature) for signature in self._groups}
            self._lane_bytes = {
                signature: _lane_bytes(signature, *configurations[names[0]][1].shape)
                for signature, names in self._groups.items()
            }
        self._signature = {name: s for s, names in self._groups.items() for name in names}
        self._start = functools.lru_cache(maxsize=4)(self._start_afresh)
        self._programs: dict[Signature, Program] = {}
        self._compiling = {signature: threading.Lock() for signature in self._groups}

    def code(self, configuration: str) -> str:
        return self._codes[self._signature[configuration]]

    def working_bytes(self) -> int:
        block = max(CPU_LANES * 2**14, *self._lane_bytes.values())
        return self.workers * (len(self.devices) * block + 4 * 16 * RECORDS_PER_TASK)

    def plan(self, wanted: dict[str, list[range]], workers: int) -> list[Task]:
        tasks = []
        for signature, names in self._groups.items():
            if sharing := by_runs(names, wanted):
                share = -(-workers // len(self._groups))
                tasks += self._plan_group(signature, sharing, share)
        return tasks

    def _plan_group(
        self, signature: Signature, sharing: dict[range, list[str]], workers: int
    ) -> list[Task]:
        runs, names = max(sharing.items(), key=lambda item: len(item[0]) * len(item[1]))
        with precision(self.dtype):
            form = _form(signature, self._codes[signature], os.environ.get("SPTSJAX_FORM"))
        runs_each = -(-len(runs) // len(self.devices))
        block = self._block(form, self._lane_bytes[signature], len(names), runs_each, workers)
        program = Program(signature, self._codes[signature], form, block, self.devices)
        self._programs[signature] = program

        lanes = block.values * program.runs
        blocks_each = len(names) * len(runs) // (lanes * workers * 4)
        enough = ROUNDS_PER_TASK // (lanes * int(self.stops[-1]))
        blocks = max(1, min(blocks_each, enough, RECORDS_PER_TASK // (lanes * len(self.stops))))
        return [
            Task(tuple(values), part)
            for runs, names in sharing.items()
            for values in pieces(names, block.values)
            for part in pieces(runs, program.runs * blocks)
        ]

    def _block(self, form: Form, lane_bytes: int, values: int, runs: int, workers: int) -> Block:
        """The largest block that suits the device and leaves work for every worker."""
        vector = 1
        if self.platform != "cpu":
            memory = (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**32)
            memory = 2 ** int(math.log2(memory))  # hosts differ a little, and must plan alike
            lanes, workers = min(ACCELERATOR_LANES, memory // (4 * lane_bytes)), 1
        elif isinstance(form, ScalarForm):
            # Where the state outgrows the first cache, a power of two would crowd a few sets.
            crowded = form.operations > LARGE_ROUND and runs >= 6 * VECTOR
            lanes, vector = CPU_LANES, 3 * VECTOR if crowded else VECTOR
        else:
            lanes = min(CPU_LANES, CPU_ARRAY_BYTES // lane_bytes)
        lanes = max(vector, min(lanes, -(-values * runs // workers)))
        # Values come first, because they share the cost of drawing contexts and noise.
        width = even_size(values, lanes // vector)
        rows = -(-values // width)
        most = min(lanes // width, even_size(runs, -(-runs * rows // workers), vector))
        return Block(width, even_size(runs, most, vector), self.platform)

    def run(self, task: Task, checkpoints: Checkpoints) -> Table:
        signature = self._signature[task.configurations[0]]
        program = self._programs[signature]
        with precision(self.dtype):
            with self._compiling[signature]:
                program.compile()
            return self._run(program, task, checkpoints)

    def _start_afresh(self, program: Program, names: tuple[str, ...]) -> Any:
        return program.start([self.configurations[name] for name in names])

    def _run(self, program: Program, task: Task, checkpoints: Checkpoints) -> Table:
        values, horizon = len(task.configurations), int(self.stops[-1])
        settings, first_state = self._start(program, task.configurations)
        table = {
            name: np.zeros((values, len(task.runs)) + self.stops.shape * is_curve, dtype)
            for name, (dtype, is_curve, _) in self.variables.items()
        }
        done, t, state = 0, 0, first_state  # runs finished, and the progress of those under way
        schema = f"{type(program.form).__name__} {program.block} {[x.shape for x in state]}"

        def checkpoint() -> dict[str, Any]:
            arrays = {f"state{index}": np.asarray(x) for index, x in enumerate(state)}
            return {"layout": schema, "done": done, "t": t, **table, **arrays}

        if (saved := checkpoints.restore()) and saved["layout"] == schema:
            done, t, table = int(saved["done"]), int(saved["t"]), {n: saved[n] for n in table}
            state = program.place([saved[f"state{index}"] for index in range(len(state))])
            under_way = len(task.runs[done : done + program.runs])
            checkpoints.advance(values * (done * horizon + under_way * t), checkpoint)

        while runs := task.runs[done : done + program.runs]:
            keys, here = program.keys(self.seed, runs.start), slice(done, done + len(runs))
            while t < horizon:
                reach = t + program.stride
                first, last = np.searchsorted(self.stops, [t, reach], side="right")
                due = self.stops[first:last][:STOPS_PER_CALL].tolist()
                stops, began = due or [reach], time.perf_counter()
                state, record = program.advance(settings, keys, state, t, stops)
                rounds, t = stops[-1] - t, stops[-1]
                pace = SECONDS_PER_CALL * rounds / (time.perf_counter() - began)
                program.stride = max(1, min(int(pace), horizon))
                if due:
                    lanes = {n: x[:, :values, : len(runs)] for n, x in record._asdict().items()}
                    table["failed_at"][:, here] = lanes.pop("failed_at")[-1]
                    for name, curve in lanes.items():
                        table[name][:, here, first : first + len(due)] = np.moveaxis(curve, 0, -1)
                checkpoints.advance(values * len(runs) * rounds, checkpoint)
            done, t, state = done + len(runs), 0, first_state
        return table


@functools.lru_cache(maxsize=32)
def _form(signature: Signature, code: str, override: str | None) -> Form:
    """The last two arguments are here so that a change to either misses the cache."""
    return choose_form(signature)


def _lane_bytes(signature: Signature, arms: int, dim: int) -> int:
    """A generous guess at the memory of one run in the array form, temporaries included."""
    state = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(run_shapes(signature)))
    return 4 * state + 64 * arms * (dim + 16)
