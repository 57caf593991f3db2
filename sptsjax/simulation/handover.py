"""Playing the lanes of a user's `vmap` on the engine, while the user's own program waits."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxlib import xla_client

from sptsjax.compiler.choice import choose_forms
from sptsjax.compiler.recurrence import Records, Recurrence
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Device, KeyWords, Leaves, Shape
from sptsjax.runtime.loop import HostLoop, Job
from sptsjax.runtime.program import Program
from sptsjax.runtime.signature import fingerprint
from sptsjax.runtime.source import STATE, RunOptions
from sptsjax.runtime.tasks import Task, pieces, precision, usable_cores
from sptsjax.simulation import blocks
from sptsjax.simulation.legs import BlockOfRuns

# With fewer lanes a vector is mostly padding. With fewer rounds, handing over takes longer.
FEWEST_LANES, FEWEST_ROUNDS = 4, 20_000


class Level(NamedTuple):
    """One `vmap`."""

    size: int
    mapped: tuple[bool, ...]  # for each operand


class BatchedScan(NamedTuple):
    """Its operands are the settings, the key's words and the first carry.

    Its results are the last carry, and then each of a step's outputs over all the rounds.
    """

    whole: ClosedJaxpr
    step: ClosedJaxpr  # it takes t as well
    settings: int  # how many
    levels: tuple[Level, ...]  # the outermost first
    wanted: tuple[int, ...]  # of the results

    @property
    def batch(self) -> Shape:
        return tuple(level.size for level in self.levels)

    @property
    def carried(self) -> int:
        return len(self.whole.in_avals) - self.settings - 1

    @property
    def horizon(self) -> int:
        return self.whole.out_avals[-1].shape[0]


class Grid:
    """The levels as the engine's two axes. Those that map the key are runs, and the rest values."""

    def __init__(self, scan: BatchedScan) -> None:
        self.levels = levels = scan.levels
        by_run = [at for at, level in enumerate(levels) if level.mapped[scan.settings]]
        if math.prod(levels[at].size for at in by_run) < blocks.VECTOR:  # runs fill the vectors
            by_run = list(range(len(levels)))
        self.axes = [at for at in range(len(levels)) if at not in by_run], by_run
        self.order = self.axes[0] + self.axes[1]
        self.values, self.runs = (math.prod(levels[at].size for at in x) for x in self.axes)

    def varies(self, operand: int) -> list[bool]:
        """Whether it does with the values, and whether with the runs."""
        return [any(self.levels[at].mapped[operand] for at in axis) for axis in self.axes]

    def arrange(self, operand: int, x: np.ndarray) -> np.ndarray:
        """With the axes (values, runs) first, each of length 1 unless it varies."""
        x = np.expand_dims(x, [at for at, y in enumerate(self.levels) if not y.mapped[operand]])
        own = x.shape[len(self.levels) :]
        sizes = [
            [self.levels[at].size if varies else 1 for at in axis]
            for axis, varies in zip(self.axes, self.varies(operand))
        ]
        x = np.moveaxis(x, self.order, range(len(self.levels)))
        return np.broadcast_to(x, (*sizes[0], *sizes[1], *own)).reshape(
            *map(math.prod, sizes), *own
        )

    def restore(self, x: np.ndarray) -> np.ndarray:
        """With an axis for each level, in place of (values, runs)."""
        x = x.reshape(*(self.levels[at].size for at in self.order), *x.shape[2:])
        return np.moveaxis(x, range(len(self.order)), self.order)


class Carry(NamedTuple):
    own: Leaves  # the settings that vary between runs, which the compiler's own settings cannot
    carried: Leaves
    outputs: Leaves  # of the latest step


class ScanRecurrence(Recurrence):
    stops_at_every_step = True

    def __init__(self, scan: BatchedScan, grid: Grid) -> None:
        self.scan = scan
        self.own = [at for at in range(scan.settings) if grid.varies(at)[1]]
        self.shared = [at for at in range(scan.settings) if at not in self.own]
        self.inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in scan.step.in_avals]
        self.outputs = [at for at in scan.wanted if at >= scan.carried] or [scan.carried]
        swept = [grid.varies(at)[0] for at in self.shared]
        super().__init__([self.inputs[at] for at in self.shared], swept)

    def start(self, settings: Leaves) -> Carry:
        """Only its shapes count: the caller gives the first carry."""
        own, results = [self.inputs[at] for at in self.own], self.scan.step.out_avals
        shapes = Carry(own, results[: self.scan.carried], [results[at] for at in self.outputs])
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    def step(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Carry:
        given = dict(zip(self.shared + self.own, [*settings, *carry.own]))
        results = jaxpr_as_fun(self.scan.step)(
            *map(given.get, sorted(given)), key, *carry.carried, t
        )
        return Carry(carry.own, results[: self.scan.carried], [results[at] for at in self.outputs])

    def record(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Records:
        return {f"{at:06}": x for at, x in zip(self.outputs, carry.outputs)}

    def kept(self, carry: Carry) -> Leaves:
        return [carry.carried[at] for at in self.scan.wanted if at < self.scan.carried]


def compile_for_engine(scan: BatchedScan) -> Callable[..., list[np.ndarray]] | None:
    """A function from the scan's operands to its wanted results, unless the engine is no faster."""
    lanes = math.prod(scan.batch)
    if lanes < FEWEST_LANES or lanes * scan.horizon < FEWEST_ROUNDS:
        return None
    grid, dtype = Grid(scan), "float64" if jax.enable_x64.value else "float32"
    try:
        with precision(dtype), jax.core.eval_context():
            recurrence = ScanRecurrence(scan, grid)
            form, *others = choose_forms(recurrence, _own_device(), grid.runs)
            if not others:
                return None
            lane_bytes = 4 * bytes_of(recurrence.carry)
            block = blocks.cpu_block(form, lane_bytes, grid.values, grid.runs, usable_cores())
            code = fingerprint(recurrence.traced.jaxpr)
            program = Program(form, f"handed over {code}", block, np.array([[_own_device()]]))
            program.compile()
    except Exception as reason:
        logging.getLogger("sptsjax").info("simulate stays in plain JAX, because of %r", reason)
        return None
    return lambda *operands: _Handover(recurrence, grid, program, dtype, operands).results()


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
        value, run, words = int(task.configurations[0]), task.runs.start, recurrence.scan.settings

        def by_value(at: int) -> np.ndarray:
            return self.operands[at].take(range(value, value + program.values), 0, mode="clip")

        def by_lane(at: int) -> np.ndarray:
            x = self.operands[at][value if len(self.operands[at]) > 1 else 0 :][: program.values]
            x = x.take(range(run, run + program.runs), 1, mode="clip")
            return x.take(range(program.values), 0, mode="clip")

        settings = [
            by_value(at)[:, 0] if swept else self.operands[at][0]
            for at, swept in zip(recurrence.shared, recurrence.swept)
        ]
        lanes = program.values, program.runs
        first = Carry(
            list(map(by_lane, recurrence.own)),
            list(map(by_lane, range(words + 1, len(self.operands)))),
            [np.zeros(lanes + x.shape, x.dtype) for x in recurrence.carry.outputs],
        )
        here = np.s_[value : value + program.values, run : task.runs.stop]
        part = {name: x[here] for name, x in self.table.items()}
        with precision(self.options.dtype), jax.transfer_guard("allow"):
            batch = program.batch(settings, by_lane(words)[0], first)
            leg = BlockOfRuns(program, self.options, batch, part, contextlib.nullcontext())
            yield Job(program.form.name, "", part, iter([leg]), lambda: part)
