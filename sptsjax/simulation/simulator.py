"""Simulation as a sweep's source: it cuts tasks into blocks, and feeds compiled programs."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np

from sptsjax.compiler.forms import Form, choose_form, wanted_form
from sptsjax.compiler.launches import Arrays
from sptsjax.core.description import describe
from sptsjax.core.errors import InputError
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Json, Table
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds.play import check_pair
from sptsjax.runtime import signature as signatures
from sptsjax.runtime.loop import Job
from sptsjax.runtime.program import Program
from sptsjax.runtime.signature import Signature, fingerprint
from sptsjax.runtime.source import (
    FAILED_AT,
    STATE,
    Configuration,
    Metric,
    Outputs,
    RunOptions,
    Source,
    Variable,
    blank_states,
)
from sptsjax.runtime.tasks import Task, by_runs, pieces, precision, usable_cores
from sptsjax.simulation.blocks import CPU_LANES, choose_block
from sptsjax.simulation.recurrence import SimulatedRun

SECONDS_PER_CALL = 0.1  # the pace of progress reports, and of the answer to Ctrl-C
ROUNDS_PER_TASK = 10**7  # with fewer, a task would spend its time on the file that stores it
BYTES_PER_TASK = 8 * 10**6  # of results, unless one block has more


class Simulation(Source):
    name = "simulation"
    metric = Metric("regret", "cumulative regret", lower_is_better=True)

    def plays(self, world: object) -> bool:
        return isinstance(world, Environment)

    def variables(self, dtype: str) -> dict[str, Variable]:
        return {"regret": Variable(dtype), "error": Variable(dtype), "failed_at": FAILED_AT}

    def horizon(self, world: Environment, asked: int | None) -> int:
        if asked is None:
            raise InputError("horizon is missing; only a log has a length of its own")
        return asked

    def describe(self, world: Environment) -> Json:
        return describe(world)

    def check(self, name: str, policy: Policy, world: Environment) -> None:
        check_pair(policy, world)

    def runner(self, configurations: dict[str, Configuration], options: RunOptions) -> "Simulator":
        return Simulator(configurations, options)


class _Group:
    """The configurations that share a program."""

    def __init__(self, signature: Signature, keys: list[str], options: RunOptions) -> None:
        self.signature, self.keys = signature, keys
        self.recurrence = recurrence = SimulatedRun(signature, options.keep_states)
        jaxpr, self.records = recurrence.traced
        self.code, self.kept = fingerprint(jaxpr), recurrence.kept(recurrence.carry)
        curves = [x for name, x in self.records.items() if name != "failed_at"]
        self.result_bytes = len(options.stops) * bytes_of(curves) + bytes_of(self.kept)  # of a run
        self.compiling = threading.Lock()
        self.program: Program  # of the latest plan


class Simulator:
    def __init__(self, configurations: dict[str, Configuration], options: RunOptions) -> None:
        self.configurations, self.options = configurations, options
        self.settings: Json = {}
        self.devices = jax.local_devices()
        self.platform = self.devices[0].platform
        # On an accelerator, one worker stores its results while the other's block runs.
        self.workers = -(-usable_cores() // len(self.devices)) if self.platform == "cpu" else 2
        with precision(options.dtype):
            self._groups = [_Group(*x, options) for x in signatures.group(configurations).items()]
            self._lane_bytes = {group: self._guess_lane_bytes(group) for group in self._groups}
        self._group_of = {key: group for group in self._groups for key in group.keys}
        self._start = functools.lru_cache(maxsize=4)(self._start_afresh)

    def outputs(self, key: str) -> Outputs:
        group = self._group_of[key]
        shapes = {name: group.records[name].shape for name in self.configurations[key].observers}
        return Outputs(group.code, shapes, group.recurrence.carry.run.state)

    def working_bytes(self) -> int:
        block = max(CPU_LANES * 2**14, *self._lane_bytes.values())
        return self.workers * (len(self.devices) * block + 8 * BYTES_PER_TASK)

    def plan(self, wanted: dict[str, list[range]], workers: int) -> list[Task]:
        tasks = []
        for group in self._groups:
            if sharing := by_runs(group.keys, wanted):
                tasks += self._plan_group(group, sharing, -(-workers // len(self._groups)))
        return tasks

    def _plan_group(
        self, group: _Group, sharing: dict[range, list[str]], workers: int
    ) -> list[Task]:
        runs, keys = max(sharing.items(), key=lambda item: len(item[0]) * len(item[1]))
        with precision(self.options.dtype):
            form = _form(group.recurrence, group.code, wanted_form())
        counts = len(keys), -(-len(runs) // len(self.devices)), workers
        block = choose_block(form, self.devices[0], self.platform, self._lane_bytes[group], *counts)
        group.program = program = Program(form, group.code, block, self.devices)

        lanes = block.values * program.runs
        blocks_each = len(keys) * len(runs) // (lanes * workers * 4)
        enough = ROUNDS_PER_TASK // (lanes * int(self.options.stops[-1]))
        blocks = max(1, min(blocks_each, enough, BYTES_PER_TASK // (lanes * group.result_bytes)))
        return [
            Task(tuple(values), part)
            for runs, keys in sharing.items()
            for values in pieces(keys, block.values)
            for part in pieces(runs, program.runs * blocks)
        ]

    @contextlib.contextmanager
    def job(self, task: Task) -> Iterator[Job]:
        group = self._group_of[task.configurations[0]]
        program, lanes = group.program, (len(task.configurations), len(task.runs))
        table = {
            name: np.zeros((*lanes, len(self.options.stops), *like.shape), like.dtype)
            for name, like in group.records.items()
        }
        table["failed_at"] = np.zeros(lanes, np.int32)
        table |= blank_states(task, jax.tree.leaves(group.kept))
        with precision(self.options.dtype):
            with group.compiling:
                program.compile()
            settings, state = self._start(group, program, task.configurations)
            legs = (
                _BlockOfRuns(program, self.options, settings, state, task, runs, table)
                for runs in pieces(task.runs, program.runs)
            )
            arrangement = f"{program.form.name} {program.block} {[x.shape for x in state]}"
            yield Job(program.form.name, arrangement, table, legs, lambda: table)

    def _start_afresh(
        self, group: _Group, program: Program, keys: tuple[str, ...]
    ) -> tuple[Arrays, Arrays]:
        configurations = [self.configurations[key] for key in keys]
        return program.start(group.signature.stack(configurations, program.block.values))

    def _guess_lane_bytes(self, group: _Group) -> int:
        """A generous guess at the memory of one run in the array form, temporaries included."""
        arms, dim = self.configurations[group.keys[0]].world.shape
        carry = group.recurrence.carry
        return 4 * bytes_of((carry.run, carry.memories, group.records)) + 64 * arms * (dim + 16)


class _BlockOfRuns:
    """A leg of a job: as many runs as the program holds, from the first round to the horizon."""

    def __init__(
        self,
        program: Program,
        options: RunOptions,
        settings: Arrays,
        state: Arrays,
        task: Task,
        runs: range,
        table: Table,
    ) -> None:
        self.program, self.options, self.settings, self._state = program, options, settings, state
        self.t, self.end = 0, int(options.stops[-1])
        self.lanes = len(task.configurations), len(runs)  # the program's others are padding
        self.keys = program.keys(options.seed, runs.start)
        here = slice(runs.start - task.runs.start, runs.stop - task.runs.start)
        self.table = {name: x[:, here] for name, x in table.items()}

    def advance(self) -> int:
        program, (values, runs) = self.program, self.lanes
        reach, began = self.t + program.stride, time.perf_counter()
        first, last = np.searchsorted(self.options.stops, [self.t, reach], side="right")
        due = self.options.stops[first:last][: program.stops_per_call].tolist()
        stops = due or [reach]
        self._state, records = program.advance(self.settings, self.keys, self._state, self.t, stops)
        rounds, self.t = stops[-1] - self.t, stops[-1]
        pace = SECONDS_PER_CALL * rounds / (time.perf_counter() - began)
        program.stride = max(1, min(int(pace), self.end))
        if due:
            self.table["failed_at"][:] = records.pop("failed_at")[:values, :runs, -1]
            for name, curve in records.items():
                self.table[name][:, :, first : first + len(due)] = curve[:values, :runs]
        if self.t == self.end and self.options.keep_states:
            for index, leaf in enumerate(program.form.unpack(self._state, program.block)):
                self.table[f"{STATE}{index}"][:] = leaf[:values, :runs]
        return values * runs * rounds

    def state(self) -> Table:
        return {str(index): np.asarray(x) for index, x in enumerate(self._state)}

    def resume(self, t: int, state: Table) -> None:
        self.t, self._state = t, self.program.place(list(state.values()))


@functools.lru_cache(maxsize=32)
def _form(recurrence: SimulatedRun, code: str, wanted: str) -> Form:
    """The last two arguments are here so that a change to either misses the cache."""
    return choose_form(recurrence)
