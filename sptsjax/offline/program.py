"""The compiled replay that a group of configurations share."""

import functools
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.stages import Compiled

from sptsjax.compiler.fusion import COLUMN_OPTIONS, Options
from sptsjax.compiler.recurrence import needed_leaves
from sptsjax.core.rows import IS_OLD_XLA
from sptsjax.core.trees import filled_out, leaves_at, shapes_of
from sptsjax.core.types import Device, Leaves, PyTree
from sptsjax.logs.recording import ContextShape, Recording
from sptsjax.offline import kernel
from sptsjax.offline.chunks import Chunks
from sptsjax.offline.kernel import Chunk, Run
from sptsjax.offline.learners import Learner, learner_for
from sptsjax.rounds.keys import as_key
from sptsjax.rounds.observers import Observers
from sptsjax.runtime import cache
from sptsjax.runtime.signature import Signature, fingerprint
from sptsjax.runtime.source import RunOptions

# One run's arrays are small. Handing one to another thread, or cutting a sum into a tree for a
# library, takes longer than the work, and each core has a task of its own.
_SKIPPED = "cpu-parallel-task-assigner"
if IS_OLD_XLA:  # it needs the barriers kept, and then aborts on a hoisted loop
    _SKIPPED = COLUMN_OPTIONS["xla_disable_hlo_passes"]
CPU_OPTIONS: Options = COLUMN_OPTIONS | {
    "xla_disable_hlo_passes": f"{_SKIPPED},tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


class ReplayProgram:
    """It serves one value and one run at a time, so that no result depends on the grid.

    A run passes from call to call as a list of its leaves, less those that nothing will read.
    """

    def __init__(
        self, signature: Signature, log: Recording, shape: ContextShape, options: RunOptions
    ) -> None:
        self.signature, self._shape = signature, shape
        settings = list(signature.leaves)
        self._learner, _ = self._build(settings)  # for its shapes: its policy holds no numbers
        self.chunks = Chunks(log, int(options.stops[-1]), options.dtype, self._learner)
        self.run: Run = shapes_of(jax.eval_shape(lambda x: kernel.start(*self._build(x)), settings))
        self.state = shapes_of(jax.eval_shape(self._learner.whole, self.run.state))
        self._deciding, self._carried = self._needed_leaves(options.keep_states)
        seed, number = (jax.ShapeDtypeStruct(shape, np.uint32) for shape in ((2,), ()))
        self.arguments = settings, self._pack(self.run), seed, number, self.chunks.shapes()
        both = jax.make_jaxpr(lambda *given: (self.start(given[0]), self.replay(*given)))
        self.code = fingerprint(both(*self.arguments))
        self._compiling = threading.Lock()

    def start(self, settings: Leaves) -> Leaves:
        return self._pack(kernel.start(*self._build(settings)))

    def replay(
        self, settings: Leaves, run: Leaves, seed: Array, number: Array, chunk: Chunk
    ) -> tuple[Leaves, Array, Array]:
        after, matched, failed_at = kernel.replay(
            *self._build(settings), self._unpack(run), seed, number, chunk
        )
        # Only these count, so that observing or keeping the others cannot make a run fail.
        deciding = leaves_at(after, self._deciding)
        has_nan = jnp.array([jnp.isnan(leaf).any() for leaf in deciding], bool).any()
        last = chunk.first + chunk.count - 1
        return self._pack(after), matched, jnp.where((failed_at == 0) & has_nan, last, failed_at)

    def observed(self, run: Leaves) -> dict[str, Array]:
        return self._unpack(run, lambda *_: None).observed

    def kept_state(self, run: Leaves) -> Leaves:
        return jax.tree.leaves(self._learner.whole(self._unpack(run).state))

    def compile(self, device: Device) -> tuple[Compiled, Compiled]:
        def compiled(method: Callable[..., PyTree], *shapes: PyTree) -> Compiled:
            def build() -> Compiled:
                options = CPU_OPTIONS if device.platform == "cpu" else None
                return jax.jit(functools.partial(method)).lower(*shapes).compile(options)

            return cache.compiled((self.code, method.__name__), [device], build)

        with self._compiling:
            return compiled(self.start, self.arguments[0]), compiled(self.replay, *self.arguments)

    def _build(self, settings: Leaves) -> tuple[Learner, Observers]:
        policy, _, observers = self.signature.build(settings)
        return learner_for(policy, self._shape), observers

    def _pack(self, run: Run) -> Leaves:
        return leaves_at(run, self._carried)

    def _unpack(self, run: Leaves, blank: Callable[..., PyTree] = jnp.zeros) -> Run:
        return filled_out(self.run, self._carried, run, blank)

    def _needed_leaves(self, keep_state: bool) -> tuple[list[int], list[int]]:
        """Those that a pick can depend on, and those that any result can."""

        def match(run: Run, settings: Leaves, words: Array, chunk: Chunk) -> tuple[Run, Array]:
            (learner, observers), key = self._build(settings), as_key(words)
            event = kernel.event_at(chunk, chunk.count)
            picked = learner.picker(key, run.state)(*event[:4])
            return kernel.learn(learner, observers, run, key, event), picked

        rest = self.signature.leaves, np.zeros(2, np.uint32), self.chunks.shapes()
        leaves = range(len(jax.tree.leaves(self.run)))
        kept = leaves if keep_state else leaves[len(jax.tree.leaves(self.run.state)) :]
        step = jax.make_jaxpr(match)(self.run, *rest)
        return needed_leaves(step, leaves, 1, ()), needed_leaves(step, leaves, 1, kept)
