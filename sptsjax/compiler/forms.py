"""The forms in which a block of lanes can be advanced.

Each takes `settings` with a leading axis of swept values (of length 1 where nothing varies), and
`keys`, the words of each run's key. Its state is a list of arrays whose first two axes are
(values, runs). It holds only the part of the carry that a record depends on, or that is kept.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.compiler import columns, launches
from sptsjax.compiler.columns import Stack
from sptsjax.compiler.fusion import COLUMN_OPTIONS, CPU_OPTIONS, Options
from sptsjax.compiler.graph import Node, invariants
from sptsjax.compiler.kernels import Block, Lanes, compute
from sptsjax.compiler.launches import Arrays, Draws, Pairing, Play, play_in_known_trips
from sptsjax.compiler.recurrence import Carry, Recurrence
from sptsjax.compiler.scalars import ScalarStep
from sptsjax.compiler.schedule import BY_LANE, BY_RUN, BY_VALUE, SHARED
from sptsjax.compiler.tables import Table, nodes_in
from sptsjax.core import lapack
from sptsjax.core.trees import filled_out, leaves_at
from sptsjax.core.types import Leaves, PyTree, Shape

COLUMN_RUNS = 32  # LLVM would unroll a shorter loop, and then not vectorise it


class Stepper(NamedTuple):
    play: Callable[[Arrays, Array, Array], Arrays]  # (state, first step, last step)
    record: Callable[[Arrays, Array], Arrays]  # (state, step); each is (numbers, values, runs)


class Form(Protocol):
    name: str
    recurrence: Recurrence
    cpu_options: Options  # for XLA

    def pack(self, carry: Carry, block: Block) -> Arrays:
        """The state, from a carry whose leaves begin with the axes (values, runs)."""

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        """The leaves of the carry that are kept, each beginning with the axes (values, runs)."""

    def most_steps(self, block: Block) -> int:
        """How far one call of `advance` may go."""

    def advance(
        self, block: Block, settings: Arrays, keys: Array, state: Arrays, stops: Array, count: Array
    ) -> tuple[Arrays, Arrays]:
        """Go from step stops[0] to each of the next `count` stops, and record there.

        Each record has the axes (stops, numbers, values, runs), and no meaning past `count`.
        """


class XlaForm:
    """A form whose loops are XLA's own."""

    recurrence: Recurrence

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        """Compute what no step changes, and return the functions that use it."""
        raise NotImplementedError

    def most_steps(self, block: Block) -> int:
        return np.iinfo(np.int32).max

    def advance(
        self, block: Block, settings: Arrays, keys: Array, state: Arrays, stops: Array, count: Array
    ) -> tuple[Arrays, Arrays]:
        stepper = self.prepare(settings, keys, block)

        def to_stop(index: Array, carry: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
            last = stops[index + 1]
            first = last if self.recurrence.stops_at_every_step else stops[index] + 1
            state = stepper.play(carry[0], first, last)
            rows = zip(carry[1], stepper.record(state, last))
            return state, [lax.dynamic_update_index_in_dim(*x, index, 0) for x in rows]

        blank = [
            jnp.zeros((len(stops) - 1, like.size, block.values, block.runs), like.dtype)
            for like in self.recurrence.traced.records.values()
        ]
        return lax.fori_loop(jnp.int32(0), count, to_stop, (state, blank))


class ScalarForm(XlaForm):
    """The step rewritten into scalars, each of which is an array of lanes."""

    name = "scalar"
    cpu_options = CPU_OPTIONS

    def __init__(self, step: ScalarStep) -> None:
        self.step, self.recurrence = step, step.recurrence

    def pack(self, carry: Carry, block: Block) -> Arrays:
        return self._pairing(block).pair(self.step.state_of(carry))

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        return self.step.kept_of(jax.device_get(self._pairing(block).unpair(state)))

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        step = self.step
        inputs = {node: Lanes(BY_RUN, keys[None, :, i]) for i, node in enumerate(step.words)}
        for cells, array, swept in zip(step.settings, settings, self.recurrence.swept):
            axes = BY_VALUE if swept else SHARED
            if isinstance(cells, Table):
                # Not a transposition, which would go wrong without layout assignment.
                rows = jnp.concatenate([x.reshape(-1, 1, 1) for x in array], 1)
                inputs[nodes_in(cells)[0]] = Lanes(axes, rows)
            else:
                inputs |= {x: Lanes(axes, array[:, *at, None]) for at, x in np.ndenumerate(cells)}
        fixed = invariants(step.next_state + step.recorded, [*step.state, step.t])
        given = dict(zip(fixed, compute(fixed, inputs, block)))
        pairing = self._pairing(block)

        def evaluate(outputs: list[Node], state: Arrays, t: Array, draws: Draws) -> Arrays:
            now = {
                node: Lanes(BY_LANE, array)
                for node, array in zip(step.state, pairing.unpair(state))
            }
            now[step.t] = Lanes(SHARED, t.reshape(1, 1))
            results = compute(outputs, given | draws | now, block)
            return [block.widen(lanes, BY_LANE) for lanes in results]

        def draw(t: Lanes) -> Draws:
            """What a step reads that depends on neither the state nor the swept values."""
            by_value = [node for node, lanes in given.items() if lanes.axes & BY_VALUE]
            nodes = invariants(step.next_state, [*step.state, *by_value], given)
            nodes = [node for node in nodes if node not in given and node is not step.t]
            ahead = block._replace(values=len(t.array))
            return dict(zip(nodes, compute(nodes, given | {step.t: t}, ahead)))

        def record(state: Arrays, t: Array) -> Arrays:
            arrays = dict(zip(step.recorded, evaluate(step.recorded, state, t, {})))
            return [jnp.stack([arrays[node] for node in nodes]) for nodes in step.records]

        def play(state: Arrays, t: Array, draws: Draws) -> Arrays:
            return pairing.pair(evaluate(step.next_state, state, t, draws))

        if block.platform == "cpu":
            return Stepper(functools.partial(_steps, lambda t, state: play(state, t, {})), record)
        ahead = functools.partial(launches.drawing_ahead, draw, play)
        return Stepper(functools.partial(play_in_known_trips, ahead), record)

    def _pairing(self, block: Block) -> Pairing:
        return Pairing(self.step.state, self.step.next_state, block.platform)


class ArrayForm(XlaForm):
    """The step as it was written, under `vmap`."""

    name = "array"

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence
        self.cpu_options: Options = {}
        self.carried = recurrence.needed_leaves

    def pack(self, carry: Carry, block: Block) -> Arrays:
        return leaves_at(carry, self.carried)

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        return [np.asarray(state[self.carried.index(i)]) for i in self.recurrence.kept_leaves]

    def carry_of(self, state: Arrays) -> Carry:
        """What `pack` takes, with zeros for all that no record depends on."""

        def zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
            return np.broadcast_to(dtype.type(0), state[0].shape[:2] + shape)

        return filled_out(self.recurrence.carry, self.carried, jax.device_get(state), zeros)

    def over_runs(self, lane: Callable[..., PyTree], keys: Array, state: Arrays) -> PyTree:
        return jax.vmap(lane)(keys, state)

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        def over_lanes(function: Callable[..., PyTree], state: Arrays, t: Array) -> PyTree:
            @lapack.guarded
            def lane(settings: Leaves, key: Array, state: Arrays) -> PyTree:
                carry = filled_out(self.recurrence.carry, self.carried, state)
                return function(settings, key, carry, t)

            def over_runs(settings: Leaves, state: Arrays) -> PyTree:
                return self.over_runs(functools.partial(lane, settings), keys, state)

            return self.recurrence.over_values(over_runs, block.values, settings, state)

        def play(t: Array, state: Arrays) -> Arrays:
            return over_lanes(lambda *lane: self.pack(self.recurrence.step(*lane), block), state, t)

        def record(state: Arrays, t: Array) -> Arrays:
            records = over_lanes(self.recurrence.record, state, t)
            return [self.by_number(records[name]) for name in sorted(records)]

        if block.platform == "cpu":
            return Stepper(functools.partial(_steps, play), record)
        ahead = functools.partial(launches.drawing_arrays_ahead, play)
        return Stepper(functools.partial(play_in_known_trips, ahead), record)

    def by_number(self, record: Array) -> Array:
        return jnp.moveaxis(record.reshape(*record.shape[:2], -1), -1, 0)


class ColumnForm(ArrayForm):
    """The step as it was written, with the runs as the last axis of every array.

    Between calls its state is arranged as the array form's is.
    """

    name = "column"

    def __init__(self, recurrence: Recurrence) -> None:
        super().__init__(recurrence)
        self.cpu_options = COLUMN_OPTIONS
        stacks = recurrence.stacks
        self._is_stack = [leaf in stacks for leaf in self.carried]

    def over_runs(self, lane: Callable[..., PyTree], keys: Array, state: Arrays) -> PyTree:
        return columns.call(lane, keys.T, state)

    def advance(
        self, block: Block, settings: Arrays, keys: Array, state: Arrays, stops: Array, count: Array
    ) -> tuple[Arrays, Arrays]:
        inner: PyTree = [
            Stack(x) if is_stack else jnp.moveaxis(x, 1, -1)
            for x, is_stack in zip(state, self._is_stack)
        ]
        inner, records = super().advance(block, settings, keys, inner, stops, count)
        return [x.array if isinstance(x, Stack) else jnp.moveaxis(x, -1, 1) for x in inner], records

    def by_number(self, record: Array) -> Array:
        if isinstance(record, Stack):
            return super().by_number(record.array)
        return jnp.moveaxis(record.reshape(len(record), -1, record.shape[-1]), 1, 0)


def _steps(play: Play, state: Arrays, first: Array, last: Array) -> Arrays:
    return play(last, state) if first is last else lax.fori_loop(first, last + 1, play, state)
