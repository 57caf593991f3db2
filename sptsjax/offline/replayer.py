"""The runner for logs. A task streams the events once, and all of its runs replay each chunk."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Leaves, PyTree, Table
from sptsjax.logs.recording import Recording
from sptsjax.offline import kernel, rewards, shadows
from sptsjax.offline.chunks import check_size
from sptsjax.offline.lanes import Lane, LaneProgram, Played, Stream
from sptsjax.offline.program import ReplayProgram
from sptsjax.rounds.keys import seed_words
from sptsjax.runtime import signature as signatures
from sptsjax.runtime.loop import Job
from sptsjax.runtime.source import (
    STATE,
    Configuration,
    Outputs,
    RunOptions,
    blank_states,
)
from sptsjax.runtime.tasks import (
    Task,
    all_workers,
    by_runs,
    even_size,
    host_device,
    pieces,
    precision,
    usable_cores,
)

FORM = "replay"
LANES_PER_TASK = 32  # enough to share the cost of a chunk, and few enough to answer Ctrl-C soon


class Replayer:
    def __init__(
        self, configurations: dict[str, Configuration], log: Recording, options: RunOptions
    ) -> None:
        # Events reach the program as arguments, so the log is no part of what is traced.
        self.configurations = {key: x._replace(world=None) for key, x in configurations.items()}
        self.log, self.options, self.events = log, options, int(options.stops[-1])
        self.settings = {
            "log": f"{log.events} events with digest {log.digest}",
            "rewards": "binary" if log.binary else "real",
            "uniform_reward": log.uniform_reward(self.events),
        }
        self.device, self.workers = host_device(), usable_cores()
        check_size(shape := log.context_shape())
        with precision(options.dtype):
            groups = signatures.group(self.configurations).items()
            self._groups = {ReplayProgram(x, log, shape, options): keys for x, keys in groups}
        self._group_of = {key: group for group, keys in self._groups.items() for key in keys}

    def outputs(self, key: str) -> Outputs:
        group = self._group_of[key]
        shapes = {name: like.shape for name, like in group.run.observed.items()}
        return Outputs(group.code, shapes, group.state)

    def working_bytes(self, runs: int) -> int:
        return self.workers * max(
            3 * LANES_PER_TASK * bytes_of([group.run, *[group.state] * self.options.keep_states])
            + 6 * bytes_of(group.arguments)
            for group in self._groups
        )

    def plan(self, wanted: dict[str, list[range]], processes: int = 1) -> list[Task]:
        tasks, workers = [], all_workers(self.workers, processes)
        # Shadows come first, so that a sweep that is cut short has intervals for the runs it has.
        width = LANES_PER_TASK // len(shadows.STANDS_FOR)
        for members in self._groups.values():
            if keys := [key for key in members if key in wanted]:
                size = even_size(len(keys), min(width, -(-len(keys) // workers)))
                tasks += [Task(tuple(x), shadows.SHADOW_RUNS) for x in pieces(keys, size)]
        for members in self._groups.values():
            for runs, keys in by_runs(members, wanted).items():
                lanes = min(LANES_PER_TASK, -(-len(keys) * len(runs) // workers))
                width = even_size(len(keys), lanes)
                parts = pieces(runs, even_size(len(runs), lanes // width))
                tasks += [Task(tuple(x), part) for part in parts for x in pieces(keys, width)]
        return tasks

    @contextlib.contextmanager
    def job(self, task: Task) -> Iterator[Job]:
        group = self._group_of[task.configurations[0]]
        with self._computing():
            program = self._program(group, task)
            if task.runs != shadows.SHADOW_RUNS:
                curves = _Curves(task, group, self.options)
                yield Job(FORM, FORM, curves.tallies, curves.legs(program), curves.table)
                return
            # A configuration's shadows are one task, so a small grid would leave cores idle.
            threads = self.workers // len(self.configurations)
            with ThreadPoolExecutor(max(threads, 1)) as pool:
                program = program._replace(each=pool.map if threads > 1 else map)
                cast = shadows.Cast(len(task.configurations), self.events, self._reward_shape)
                yield Job(FORM, FORM, cast.tallies, cast.legs(program), cast.table)

    @functools.cached_property
    def _reward_shape(self) -> rewards.RewardShape:
        return rewards.shape_of(self.log, self.events)

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with precision(self.options.dtype), jax.default_device(self.device):
            yield

    def _program(self, group: ReplayProgram, task: Task) -> LaneProgram:
        start, replay = group.compile(self.device)
        players = [self.configurations[key] for key in task.configurations]
        settings = [jax.device_put([x[0] for x in group.signature.stack([p], 1)]) for p in players]
        seed = jax.device_put(seed_words(self.options.seed))

        def replay_lane(lane: Lane, state: Leaves, chunk: kernel.Chunk) -> PyTree:
            with self._computing():  # these settings are each thread's own
                return replay(settings[lane.configuration], state, seed, np.uint32(lane.run), chunk)

        return LaneProgram(list(map(start, settings)), replay_lane, group.chunks.stream, map)


class _Curves:
    """What the runs of a task have recorded so far."""

    def __init__(self, task: Task, group: ReplayProgram, options: RunOptions) -> None:
        self.task, self.group, self.stops = task, group, options.stops
        self.shape = len(task.configurations), len(task.runs)
        count = self.shape[0] * self.shape[1]
        # For each run, the count, the sum and the sum of squares of its matched rewards.
        self.sums, self.curves = np.zeros((count, 3)), np.zeros((count, len(self.stops), 3))
        self.failed_at = np.zeros(count, np.int32)
        self.observed = {
            name: np.zeros((*self.shape, len(self.stops), *like.shape), like.dtype)
            for name, like in group.run.observed.items()
        }
        self.states = blank_states(task, jax.tree.leaves(group.state) * options.keep_states)
        arrays: list[np.ndarray] = [self.sums, self.curves, self.failed_at, *self.observed.values()]
        self.tallies: Table = {str(index): x for index, x in enumerate(arrays)} | self.states

    def legs(self, program: LaneProgram) -> Iterator[Stream]:
        rows, end = range(self.shape[0]), int(self.stops[-1])
        lanes = [Lane(row, run, 0, end) for row in rows for run in self.task.runs]
        # A chunk gives each match's reward, but only the observers' last values.
        cuts = self.stops.tolist() if self.observed else []
        yield Stream(program, lanes, self.failed_at, self._record, cuts)

    def _record(self, played: Played) -> None:
        lane, t, paid, matches, leaves = played
        due = slice(*np.searchsorted(self.stops, [t, t + len(paid)], side="right"))
        powers = paid[matches, None] ** np.arange(3)
        running = np.cumsum(np.vstack([self.sums[lane], powers]), axis=0)
        self.curves[lane, due] = running[np.searchsorted(matches, self.stops[due] - t)]
        self.sums[lane] = running[-1]
        if due.start < due.stop and (self.observed or self.states):
            observed, place = self.group.observed(leaves), divmod(lane, self.shape[1])
            for name, curve in self.observed.items():
                curve[place][due] = observed[name]
            if self.states and due.stop == len(self.stops):
                for index, leaf in enumerate(self.group.kept_state(leaves)):
                    self.states[f"{STATE}{index}"][place] = leaf

    def table(self) -> Table:
        count, total, squares = np.moveaxis(self.curves, -1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):  # no match is NaN, not a zero rate
            mean = total / count
            sd = np.sqrt((squares - total * mean).clip(0) / (count - 1))
        table: Table = {
            "reward": mean,
            "matched": count,
            "reward_sd": sd,
            "failed_at": self.failed_at,
        }
        by_lane = {name: x.reshape(*self.shape, *x.shape[1:]) for name, x in table.items()}
        return by_lane | self.observed | self.states
