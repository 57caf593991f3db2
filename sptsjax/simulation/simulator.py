"""Simulation as a sweep's source: it cuts tasks into blocks, and feeds compiled programs."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from sptsjax.compiler.choice import choose_forms, wanted_form
from sptsjax.compiler.forms import COLUMN_RUNS, Form
from sptsjax.compiler.launches import Arrays
from sptsjax.compiler.stacks import MOST_HELD
from sptsjax.core.description import describe
from sptsjax.core.errors import InputError
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Device, Json, Leaves
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds.play import check_pair
from sptsjax.runtime import signature as signatures
from sptsjax.runtime.loop import Job
from sptsjax.runtime.program import Batch, Program
from sptsjax.runtime.signature import Signature, fingerprint
from sptsjax.runtime.source import (
    FAILED_AT,
    Configuration,
    Metric,
    Outputs,
    RunOptions,
    Source,
    Variable,
    blank_states,
)
from sptsjax.runtime.tasks import Task, all_workers, by_runs, pieces, precision, usable_cores
from sptsjax.runtime.trial import Conditions, first_that_works
from sptsjax.simulation import blocks
from sptsjax.simulation.legs import BlockOfRuns
from sptsjax.simulation.recurrence import SimulatedRun

ACCELERATOR_WORKERS = 4  # while one's block runs, the others copy and store their results
ROUNDS_PER_TASK = 10**7  # with fewer, a task would spend its time on the file that stores it
DRIVER_BYTES = 10**9  # of the host, for an accelerator's libraries
BYTES_PER_TASK = 8 * 10**6  # of results, unless one block has more


class Simulation(Source):
    name = "simulation"
    metric = Metric("regret", "cumulative regret", lower_is_better=True)
    own_names = ("error",)

    def plays(self, world: object) -> bool:
        return isinstance(world, Environment)

    def variables(self, dtype: str, worlds: Sequence[Environment]) -> dict[str, Variable]:
        curves = ["regret", "error"] if any(x.is_linear for x in worlds) else ["regret"]
        return dict.fromkeys(curves, Variable(dtype)) | {"failed_at": FAILED_AT}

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
        self.programs: list[Program]  # of the latest plan, best first; one, once it is compiled


class Simulator:
    def __init__(self, configurations: dict[str, Configuration], options: RunOptions) -> None:
        self.configurations, self.options = configurations, options
        self.settings: Json = {}
        self.devices = jax.local_devices()
        self.platform = self.devices[0].platform
        self._turn: contextlib.AbstractContextManager[object]
        if self.platform == "cpu":
            self.workers = -(-usable_cores() // len(self.devices))
            self._turn = contextlib.nullcontext()
        else:
            self.workers, self._turn = ACCELERATOR_WORKERS, threading.Lock()
        with precision(options.dtype):
            self._groups = [_Group(*x, options) for x in signatures.group(configurations).items()]
            self._lane_bytes = {group: self._guess_lane_bytes(group) for group in self._groups}
        self._group_of = {key: group for group in self._groups for key in group.keys}
        self._start = functools.lru_cache(maxsize=4)(self._start_afresh)

    def outputs(self, key: str) -> Outputs:
        group = self._group_of[key]
        shapes = {name: group.records[name].shape for name in self.configurations[key].observers}
        return Outputs(group.code, shapes, group.recurrence.carry.run.state)

    def working_bytes(self, runs: int) -> int:
        if self.platform == "cpu":
            block = max(blocks.CPU_LANES * 2**14, *self._lane_bytes.values())
            block += max(self._stack_bytes(group, runs) for group in self._groups)
            return self.workers * (len(self.devices) * block + 8 * BYTES_PER_TASK)
        copied = max(self._copied(group, runs) for group in self._groups)
        return DRIVER_BYTES + self.workers * len(self.devices) * copied

    def _stack_bytes(self, group: _Group, runs: int) -> int:
        """Of a block's state with its stacks, and of a checkpoint of it."""
        held, touched, _ = group.recurrence.footprint
        lanes = len(group.keys) * max(runs, COLUMN_RUNS)
        return 2 * min(lanes * (held - touched), MOST_HELD)

    def _copied(self, group: _Group, runs: int) -> int:
        """The host's bytes for one device's block: its results as they arrive, in the task's table
        and on their way to a file, and a checkpoint of its state.
        """
        lanes = min(self._most_lanes(group), len(group.keys) * runs)
        return lanes * (4 * group.result_bytes + 2 * bytes_of(group.recurrence.carry))

    def _most_lanes(self, group: _Group) -> int:
        sizes = self._lane_bytes[group], group.result_bytes
        return blocks.accelerator_lanes(self.devices[0], *sizes)

    def plan(self, wanted: dict[str, list[range]], processes: int = 1) -> list[Task]:
        tasks = []
        for group in self._groups:
            if sharing := by_runs(group.keys, wanted):
                tasks += self._plan_group(group, sharing, processes)
        return tasks

    def _plan_group(
        self, group: _Group, sharing: dict[range, list[str]], processes: int
    ) -> list[Task]:
        runs, keys = max(sharing.items(), key=lambda item: len(item[0]) * len(item[1]))
        with precision(self.options.dtype):
            shown = min(len(runs), COLUMN_RUNS)  # more make no difference
            forms = _forms(group.recurrence, self.devices[0], shown, group.code, wanted_form())
        devices = blocks.arrange(self.devices, len(keys), len(runs))
        share = -(-len(keys) // len(devices)), -(-len(runs) // len(devices[0]))
        workers = -(-all_workers(self.workers, processes) // len(self._groups))
        if self.platform == "cpu":
            block = blocks.cpu_block(forms[0], self._lane_bytes[group], *share, workers)
        else:
            lanes = self._most_lanes(group)
            block = blocks.accelerator_block(self.platform, lanes, *share, processes)
        group.programs = [Program(form, group.code, block, devices) for form in forms]

        program = group.programs[0]
        lanes = program.values * program.runs
        legs_each = len(keys) * len(runs) // (lanes * workers * 4)
        enough = ROUNDS_PER_TASK // (lanes * int(self.options.stops[-1]))
        legs = max(1, min(legs_each, enough, BYTES_PER_TASK // (lanes * group.result_bytes)))
        return [
            Task(tuple(values), part)
            for runs, keys in sharing.items()
            for values in pieces(keys, program.values)
            for part in pieces(runs, program.runs * legs)
        ]

    @contextlib.contextmanager
    def job(self, task: Task) -> Iterator[Job]:
        group = self._group_of[task.configurations[0]]
        lanes = len(task.configurations), len(task.runs)
        table = {
            name: np.zeros((*lanes, len(self.options.stops), *like.shape), like.dtype)
            for name, like in group.records.items()
        }
        table["failed_at"] = np.zeros(lanes, np.int32)
        table |= blank_states(task, jax.tree.leaves(group.kept))

        def leg(runs: range) -> BlockOfRuns:
            here = slice(runs.start - task.runs.start, runs.stop - task.runs.start)
            part = {name: x[:, here] for name, x in table.items()}
            start = self._start_afresh if program.uses_up_state else self._start
            settings, state = start(group, program, task.configurations)
            batch = Batch(settings, program.keys(self.options.seed, runs.start), state)
            with group.compiling:
                return BlockOfRuns(program, self.options, batch, part, self._turn)

        with precision(self.options.dtype):
            with group.compiling:
                stacked = functools.partial(self._stacked, group, task.configurations)
                conditions = Conditions(stacked, self.options.dtype, self._turn)
                program = first_that_works(group.programs, conditions)
                group.programs = [program]
            legs = map(leg, pieces(task.runs, program.runs))
            arrangement = f"{program.form.name} {program.block} {[x.shape for x in program.state]}"
            yield Job(program.form.name, arrangement, table, legs, lambda: table)

    def _stacked(self, group: _Group, keys: tuple[str, ...]) -> Leaves:
        configurations = [self.configurations[key] for key in keys]
        return group.signature.stack(configurations, group.programs[0].values)

    def _start_afresh(
        self, group: _Group, program: Program, keys: tuple[str, ...]
    ) -> tuple[Arrays, Arrays]:
        return program.start(self._stacked(group, keys))

    def _guess_lane_bytes(self, group: _Group) -> int:
        """A generous guess at the memory of one run in the array form, temporaries included."""
        arms, dim = self.configurations[group.keys[0]].world.shape
        carry = group.recurrence.carry
        return 4 * bytes_of((carry.run, carry.memories, group.records)) + 64 * arms * (dim + 16)


@functools.lru_cache(maxsize=32)
def _forms(
    recurrence: SimulatedRun, device: Device, runs: int, code: str, wanted: str
) -> list[Form]:
    """The last two arguments are here so that a change to either misses the cache."""
    return choose_forms(recurrence, device, runs)
