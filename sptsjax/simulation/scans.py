"""A scan under the user's `vmap`s, as the lanes and the recurrence that the engine takes."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from sptsjax.compiler.recurrence import Records, Recurrence
from sptsjax.core.trees import numpy_for
from sptsjax.core.types import AnyArray, KeyWords, Leaves, Shape
from sptsjax.simulation import blocks

# With fewer lanes a vector is mostly padding. With fewer rounds, the engine takes longer to start.
FEWEST_LANES, FEWEST_ROUNDS = 4, 20_000


@contextlib.contextmanager
def or_else_plain_jax() -> Iterator[None]:
    """Build for the engine while the user's program is lowered. A failure only ends the block."""
    try:
        with jax.core.eval_context():
            yield
    except Exception as reason:
        logging.getLogger("sptsjax").info("simulate stays in plain JAX, because of %r", reason)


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
    start: ClosedJaxpr  # from inputs of its own, the first carry of a policy that starts afresh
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

    @property
    def is_worth_the_engine(self) -> bool:
        lanes = math.prod(self.batch)
        return lanes >= FEWEST_LANES and lanes * self.horizon >= FEWEST_ROUNDS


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

    def arrange(self, operand: int, x: AnyArray) -> AnyArray:
        """With the axes (values, runs) first, each of length 1 unless it varies."""
        xp = numpy_for(x)
        x = xp.expand_dims(x, [at for at, y in enumerate(self.levels) if not y.mapped[operand]])
        own = x.shape[len(self.levels) :]
        sizes = [
            [self.levels[at].size if varies else 1 for at in axis]
            for axis, varies in zip(self.axes, self.varies(operand))
        ]
        x = xp.moveaxis(x, self.order, range(len(self.levels)))
        x = xp.broadcast_to(x, (*sizes[0], *sizes[1], *own))
        return x.reshape(*map(math.prod, sizes), *own)

    def restore(self, x: AnyArray) -> AnyArray:
        """With an axis for each level, in place of (values, runs)."""
        x = x.reshape(*(self.levels[at].size for at in self.order), *x.shape[2:])
        return numpy_for(x).moveaxis(x, range(len(self.order)), self.order)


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
        in_order = map(given.get, sorted(given))
        results = jaxpr_as_fun(self.scan.step)(*in_order, key, *carry.carried, t)
        return Carry(carry.own, results[: self.scan.carried], [results[at] for at in self.outputs])

    def record(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Records:
        return {f"{at:06}": x for at, x in zip(self.outputs, carry.outputs)}

    def kept(self, carry: Carry) -> Leaves:
        return [carry.carried[at] for at in self.scan.wanted if at < self.scan.carried]

    def first_batch(self, operands: Leaves, lanes: Shape) -> tuple[Leaves, AnyArray, Carry]:
        """The settings, keys and carry of these (values, runs), from their arranged operands."""
        xp, words = numpy_for(*operands), self.scan.settings

        def by_lane(at: int) -> Array:
            return xp.broadcast_to(operands[at], lanes + operands[at].shape[2:])

        first = Carry(
            list(map(by_lane, self.own)),
            list(map(by_lane, range(words + 1, len(operands)))),
            [xp.zeros(lanes + x.shape, x.dtype) for x in self.carry.outputs],
        )
        return [operands[at][:, 0] for at in self.shared], by_lane(words)[0], first
