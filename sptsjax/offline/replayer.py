"""The runner for logs. A task streams the events once, and all of its runs replay each chunk."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.recording import Recording
from sptsjax.offline import kernel, rewards, shadows
from sptsjax.offline.lanes import Lane, Leaves, Program, Stream
from sptsjax.rounds.play import seed_words
from sptsjax.runtime import cache
from sptsjax.runtime import signature as signatures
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

LANES_PER_TASK = 32  # enough to share the cost of a chunk, and few enough to answer Ctrl-C soon
MAX_NUMBERS_PER_EVENT = 2**19

_contexts_of = jax.jit(kernel.contexts_of)


@jax.jit
def _part_of(chunk: kernel.Chunk, start: np.int32, count: np.int32) -> kernel.Chunk:
    """Some of a chunk's events, moved to its front. This is cheaper than building them anew."""
    *columns, first, _ = chunk
    moved = [jnp.roll(column, -start, axis=0) for column in columns]
    return kernel.Chunk._make([*moved, first + start, count])


def _device() -> Any:
    """Runs branch apart at every event, which suits a core and not an accelerator."""
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        return jax.local_devices(backend="cpu")[0]
    return jax.local_devices()[0]


class Replayer:
    metric = Metric("reward", "reward per matched event", lower_is_better=False)

    def __init__(
        self, policies: dict[str, Any], log: Recording, stops: np.ndarray, seed: int, dtype: str
    ) -> None:
        self.policies, self.log, self.stops, self.dtype = policies, log, stops, dtype
        self.seed, self.dim, self.events = seed_words(seed), log.dim(), int(stops[-1])
        if self.dim > checks.MAX_DIM or log.slots * self.dim > MAX_NUMBERS_PER_EVENT:
            raise InputError(
                f"the log has pools of {log.slots:,} arms and contexts of length {self.dim:,}. The "
                f"limits are {checks.MAX_DIM:,} on the length and {MAX_NUMBERS_PER_EVENT:,} on "
                "their product; use fewer features or categories"
            )
        curve = Variable("float64", is_curve=True, missing=math.nan)
        self.variables = dict.fromkeys(["reward", "matched", "reward_sd"], curve)
        self.variables["failed_at"] = Variable("int32", False, -1)
        self.device, self.workers = _device(), usable_cores()
        self.length = kernel.chunk_length(log.slots, self.dim)
        with precision(dtype):
            self._groups = signatures.group({key: (x,) for key, x in policies.items()})
            self._shapes = {signature: self._arguments(signature) for signature in self._groups}
            self._codes = {s: signatures.fingerprint(*self._traceable(s)) for s in self._groups}
        self._signature = {name: s for s, names in self._groups.items() for name in names}
        self._compiling = {signature: threading.Lock() for signature in self._groups}

    def settings(self) -> dict[str, Any]:
        """What results must know of the log. A store compares these in order."""
        return {
            "log": f"{self.log.events} events with digest {self.log.digest}",
            "rewards": "binary" if self.log.binary else "real",
            "uniform_reward": self.log.uniform_reward(self.events),
        }

    def code(self, configuration: str) -> str:
        return self._codes[self._signature[configuration]]

    def working_bytes(self) -> int:
        def size(shapes: Any) -> int:
            return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))

        sizes = (3 * LANES_PER_TASK * size(x[1]) + 6 * size(x) for x in self._shapes.values())
        return self.workers * max(sizes)

    def plan(self, wanted: dict[str, list[range]], workers: int) -> list[Task]:
        tasks = []
        # Shadows come first, so that a sweep that is cut short has intervals for the runs it has.
        width = LANES_PER_TASK // len(shadows.STANDS_FOR)
        for names in self._groups.values():
            if group := [name for name in names if name in wanted]:
                size = even_size(len(group), min(width, -(-len(group) // workers)))
                tasks += [Task(tuple(x), shadows.SHADOW_RUNS) for x in pieces(group, size)]
        for names in self._groups.values():
            for runs, group in by_runs(names, wanted).items():
                lanes = min(LANES_PER_TASK, -(-len(group) * len(runs) // workers))
                width = even_size(len(group), lanes)
                parts = pieces(runs, even_size(len(runs), lanes // width))
                tasks += [Task(tuple(x), part) for part in parts for x in pieces(group, width)]
        return tasks

    def run(self, task: Task, checkpoints: Checkpoints) -> Table:
        with self._computing():
            program = self._program(task)
            if task.runs != shadows.SHADOW_RUNS:
                return self._run(program, task, checkpoints)
            # A configuration's shadows are one task, so a small grid would leave cores idle.
            threads = self.workers // len(self.policies)
            with ThreadPoolExecutor(max(threads, 1)) as pool:
                program = program._replace(each=pool.map if threads > 1 else map)
                count = len(task.configurations)
                return shadows.cast(program, checkpoints, count, self.events, self._reward_shape)

    @functools.cached_property
    def _reward_shape(self) -> rewards.RewardShape:
        return rewards.shape_of(self.log, self.events)

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with precision(self.dtype), jax.default_device(self.device):
            yield

    def _program(self, task: Task) -> Program:
        signature = self._signature[task.configurations[0]]
        with self._compiling[signature]:
            start, replay = self._compile(signature)
        policies = [(self.policies[key],) for key in task.configurations]
        columns = signature.stack(policies, len(policies))
        settings = [jax.device_put([x[i] for x in columns]) for i in range(len(policies))]
        seed, first_states = jax.device_put(self.seed), [start(leaves) for leaves in settings]

        def replay_lane(lane: Lane, state: Leaves, chunk: kernel.Chunk) -> Any:
            with self._computing():  # these settings are each thread's own
                return replay(settings[lane.configuration], state, seed, np.uint32(lane.run), chunk)

        return Program(first_states, replay_lane, self._chunks, map)

    def _run(self, program: Program, task: Task, checkpoints: Checkpoints) -> Table:
        shape = len(task.configurations), len(task.runs)
        lanes = [Lane(row, run, 0, self.events) for row in range(shape[0]) for run in task.runs]
        # For each run, the count, the sum and the sum of squares of its matched rewards.
        sums, curves = np.zeros((len(lanes), 3)), np.zeros((len(lanes), len(self.stops), 3))
        failed_at = np.zeros(len(lanes), np.int32)

        def record(lane: int, t: int, paid: np.ndarray, at: np.ndarray) -> None:
            due = slice(*np.searchsorted(self.stops, [t, t + len(paid)], side="right"))
            running = np.cumsum(np.vstack([sums[lane], paid[at, None] ** np.arange(3)]), axis=0)
            curves[lane, due] = running[np.searchsorted(at, self.stops[due] - t)]
            sums[lane] = running[-1]

        tallies: Table = {"sums": sums, "curves": curves, "failed_at": failed_at}
        Stream(program, checkpoints, tallies).play(lanes, failed_at, record)

        count, total, squares = np.moveaxis(curves, -1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):  # no match is NaN, not a zero rate
            mean = total / count
            sd = np.sqrt((squares - total * mean).clip(0) / (count - 1))
        table: Table = {"reward": mean, "matched": count, "reward_sd": sd, "failed_at": failed_at}
        return {name: x.reshape(*shape, *x.shape[1:]) for name, x in table.items()}

    def _chunks(self, t: int, cuts: list[int]) -> Iterator[tuple[kernel.Chunk, np.ndarray]]:
        """The stream from `t` to the last cut. No chunk lies across a cut."""
        while t < cuts[-1]:
            lap = t - t % self.events
            for batch in self.log.batches(t - lap, min(cuts[-1] - lap, self.events)):
                for start in range(0, len(batch.reward), self.length):
                    events = self.log.reader.encode(batch.part(start, start + self.length))
                    chunk, size = self._chunk(events, t - lap + 1), len(events.reward)
                    inside = [cut - t for cut in cuts if t < cut < t + size]
                    for left, right in itertools.pairwise([0, *inside, size]):
                        place = np.int32(left), np.int32(right - left)
                        yield (
                            _part_of(chunk, *place) if inside else chunk,
                            events.reward[left:right],
                        )
                    t += size

    def _chunk(self, events: Events, first: int) -> kernel.Chunk:
        def filled(values: np.ndarray, dtype: Any, *shape: int) -> np.ndarray:
            whole = np.zeros((self.length, *shape), dtype)
            whole[tuple(map(slice, values.shape))] = values
            return whole

        slots, available = self.log.slots, events.members != EMPTY
        features = np.where(available[..., None], events.features, 0).astype(self.dtype)
        chunk = kernel.Chunk(
            _contexts_of(
                filled(events.user, self.dtype, events.user.shape[-1]),
                filled(features[events.pool], self.dtype, slots, features.shape[-1]),
            ),
            filled(available[events.pool], bool, slots),
            filled(events.shown, np.int32),
            filled(events.reward, self.dtype),
            filled(self.log.floor / events.propensity, np.float32),
            np.int32(first),
            np.int32(len(events.reward)),
        )
        return jax.device_put(chunk)

    def _arguments(self, signature: Signature) -> tuple[Any, ...]:
        """The shapes of the policy's numbers, its state, the seed, the run and a chunk."""
        like, events = jax.ShapeDtypeStruct, (self.length,)
        state = jax.eval_shape(functools.partial(self._start, signature), signature.leaves)
        chunk = kernel.Chunk(
            like((*events, self.log.slots, self.dim), self.dtype),
            like((*events, self.log.slots), bool),
            *(like(events, dtype) for dtype in (np.int32, self.dtype, np.float32)),
            *[like((), np.int32)] * 2,
        )
        leaves = [like(x.shape, x.dtype) for x in state]
        return list(signature.leaves), leaves, like((2,), np.uint32), like((), np.uint32), chunk

    def _start(self, signature: Signature, settings: Any) -> list[Any]:
        return jax.tree.leaves(kernel.start(signature.build(settings)[0], self.dim))

    def _replay(self, signature: Signature, settings: Any, leaves: Any, *rest: Any) -> Any:
        (policy,) = signature.build(settings)
        run = jax.tree.unflatten(jax.tree.structure(kernel.start(policy, self.dim)), leaves)
        run, matched, failed_at = kernel.replay(policy, run, *rest)
        return jax.tree.leaves(run), matched, failed_at

    def _traceable(self, signature: Signature) -> tuple[Any, ...]:
        def both(settings: Any, *rest: Any) -> Any:
            return self._start(signature, settings), self._replay(signature, settings, *rest)

        return both, *self._shapes[signature]

    def _compile(self, signature: Signature) -> list[Any]:
        """One program serves every value and run, so that no result depends on the grid."""

        def compiled(method: Any, *shapes: Any) -> Any:
            def build() -> Any:
                function = jax.jit(functools.partial(method, signature))
                options = kernel.CPU_OPTIONS if self.device.platform == "cpu" else None
                return function.lower(*shapes).compile(options)

            return cache.compiled((self._codes[signature], method.__name__), [self.device], build)

        shapes = self._shapes[signature]
        return [compiled(self._start, shapes[0]), compiled(self._replay, *shapes)]
