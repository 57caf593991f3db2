"""The runner for logs. A task streams the events once, and all of its runs replay each chunk."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sptsjax import checks
from sptsjax.engine import cache
from sptsjax.engine import signature as signatures
from sptsjax.engine.signature import Signature
from sptsjax.engine.tasks import (
    Journal,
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
from sptsjax.errors import InputError
from sptsjax.logs import kernel
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.recording import Recording
from sptsjax.round import seed_words

LANES_PER_TASK = 32  # enough to share the cost of a chunk, and few enough to answer Ctrl-C soon
MAX_NUMBERS_PER_EVENT = 2**19

_contexts_of = jax.jit(kernel.contexts_of)


class Replayer:
    metric = Metric("reward", "reward per matched event", lower_is_better=False)

    def __init__(
        self, policies: dict[str, Any], log: Recording, stops: np.ndarray, seed: int, dtype: str
    ) -> None:
        self.policies, self.log, self.stops, self.dtype = policies, log, stops, dtype
        self.seed, self.dim = seed_words(seed), log.dim()
        if self.dim > checks.MAX_DIM or log.slots * self.dim > MAX_NUMBERS_PER_EVENT:
            raise InputError(
                f"the log has pools of {log.slots:,} arms and contexts of length {self.dim:,}. The "
                f"limits are {checks.MAX_DIM:,} on the length and {MAX_NUMBERS_PER_EVENT:,} on "
                "their product; use fewer features or categories"
            )
        curve = Variable("float64", is_curve=True, missing=math.nan)
        self.variables = dict.fromkeys(["reward", "matched", "reward_sd"], curve)
        self.variables["failed_at"] = Variable("int32", False, -1)
        # Runs branch apart at every event, which suits a core and not an accelerator.
        self.device, self.workers = jax.local_devices(backend="cpu")[0], usable_cores()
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
            "uniform_reward": self.log.uniform_reward(self.stops[-1]),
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
        for names in self._groups.values():
            for runs, group in by_runs(names, wanted).items():
                lanes = min(LANES_PER_TASK, -(-len(group) * len(runs) // workers))
                width = even_size(len(group), lanes)
                parts = pieces(runs, even_size(len(runs), lanes // width))
                tasks += [Task(tuple(x), part) for part in parts for x in pieces(group, width)]
        return tasks

    def run(self, task: Task, journal: Journal) -> Table:
        signature = self._signature[task.configurations[0]]
        with precision(self.dtype), jax.default_device(self.device):
            with self._compiling[signature]:
                start, replay = self._compile(signature)
            policies = [(self.policies[key],) for key in task.configurations]
            columns = signature.stack(policies, len(policies))
            settings = [jax.device_put([x[i] for x in columns]) for i in range(len(policies))]
            lanes = [(leaves, np.uint32(run)) for leaves in settings for run in task.runs]
            table = self._run(replay, lanes, [start(leaves) for leaves, _ in lanes], journal)
        return {k: x.reshape(len(policies), len(task.runs), *x.shape[1:]) for k, x in table.items()}

    def _run(self, replay: Any, lanes: list[Any], states: list[Any], journal: Journal) -> Table:
        # For each run, the count, the sum and the sum of squares of its matched rewards.
        sums, curves = np.zeros((len(lanes), 3)), np.zeros((len(lanes), len(self.stops), 3))
        t, failed_at = 0, np.zeros(len(lanes), np.int32)

        def checkpoint() -> dict[str, Any]:
            arrays = {f"state{index}": np.stack(x) for index, x in enumerate(zip(*states))}
            return {"t": t, "sums": sums, "curves": curves, "failed_at": failed_at, **arrays}

        if saved := journal.restore():
            t, sums, curves = int(saved["t"]), saved["sums"], saved["curves"]
            failed_at, leaves = saved["failed_at"], range(len(states[0]))
            states = [[saved[f"state{i}"][lane] for i in leaves] for lane in range(len(lanes))]
            journal.advance(len(lanes) * t, checkpoint)

        seed = jax.device_put(self.seed)
        for chunk, rewards in self._chunks(t):
            powers = rewards[:, None] ** np.arange(3)
            due = slice(*np.searchsorted(self.stops, [t, t + len(rewards)], side="right"))
            for lane in np.flatnonzero(failed_at == 0):
                settings, run = lanes[lane]
                states[lane], matched, failed = replay(settings, states[lane], seed, run, chunk)
                at, failed_at[lane] = np.flatnonzero(np.asarray(matched)), np.asarray(failed)
                running = np.cumsum(np.vstack([sums[lane], powers[at]]), axis=0)
                curves[lane, due] = running[np.searchsorted(at, self.stops[due] - t)]
                sums[lane] = running[-1]
            t += len(rewards)
            journal.advance(len(lanes) * len(rewards), checkpoint)

        count, total, squares = np.moveaxis(curves, -1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):  # no match is NaN, not a zero rate
            mean = total / count
            sd = np.sqrt((squares - total * mean).clip(0) / (count - 1))
        return {"reward": mean, "matched": count, "reward_sd": sd, "failed_at": failed_at}

    def _chunks(self, t: int) -> Iterator[tuple[kernel.Chunk, np.ndarray]]:
        for batch in self.log.batches(t, self.stops[-1]):
            for start in range(0, len(batch.reward), self.length):
                events = self.log.reader.encode(batch.part(start, start + self.length))
                yield self._chunk(events, t + 1), events.reward
                t += len(events.reward)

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
                return function.lower(*shapes).compile(kernel.CPU_OPTIONS)

            return cache.compiled((self._codes[signature], method.__name__), [self.device], build)

        shapes = self._shapes[signature]
        return [compiled(self._start, shapes[0]), compiled(self._replay, *shapes)]
