"""The kernel form: all the steps of a call in one GPU kernel, with the state in registers.

A thread is a lane. What a step draws is the same for every swept value, so a first kernel makes
those draws once for each run, for all the call's steps in parallel, and leaves them in a table.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.compiler.graph import Node, Unsupported, ancestors, invariants
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.launches import Arrays
from sptsjax.compiler.recurrence import Carry
from sptsjax.compiler.rewrite import nodes_of
from sptsjax.compiler.scalars import ScalarStep
from sptsjax.compiler.threads import (
    THREADS,
    Known,
    Ref,
    Threads,
    Value,
    check_support,
    from_word,
    read,
    to_word,
    words_in,
    write,
)
from sptsjax.core.trees import numpy_for

MOST_CARRIED = 512  # numbers; what a thread's 255 registers cannot hold spills to memory
MOST_OPERATIONS = 15_000  # beyond this, compiling takes minutes
TABLE_WORDS = 2**28  # a gigabyte of draws
INTERPRETED_TABLE_WORDS = 2**18  # the interpreter copies the table again and again
DRAWING_BLOCKS = 4096  # enough to fill any card
FULL_CARD = 2**15  # lanes
MOST_DRAWN_IN_A_LOOP = 4096  # words; past this, reading them costs more than making them


class Tiling(NamedTuple):
    """Lanes in a row, value after value. Their runs repeat every `period` lanes, a whole number of
    thread blocks, so each block reads consecutive columns of a table that has `period` of them.
    """

    period: int
    repeats: int

    @classmethod
    def of(cls, block: Block) -> "Tiling":
        period = math.lcm(block.runs, THREADS)
        return cls(period, -(-block.values * block.runs // period))

    @property
    def lanes(self) -> int:
        return self.period * self.repeats


class Draws(NamedTuple):
    """The nodes that the table holds for each step: `before`, then every turn of each loop."""

    before: list[Node]
    in_loops: dict[Node, list[Node]]

    def first_row(self, loop: Node | None) -> int:
        """Where a loop's part begins; for None, where the next step's table does."""
        row = words_in(self.before)
        for other, nodes in self.in_loops.items():
            if other is loop:
                break
            row += other.detail.length * words_in(nodes)
        return row

    @property
    def rows(self) -> int:
        return self.first_row(None)


class KernelForm:
    """Its state is one array of words, with the axes (values, runs, numbers)."""

    name = "kernel"

    def __init__(self, step: ScalarStep, interpreted: bool) -> None:
        check_support(step.nodes)
        if len(step.state) > MOST_CARRIED or words_in(step.nodes) > MOST_OPERATIONS:
            raise Unsupported("a round too large for a kernel")
        self.step, self.recurrence, self.threads = step, step.recurrence, Threads(interpreted)
        self.cpu_options: dict[str, object] = {}
        self.words, swept = list(step.words), self.recurrence.swept
        self.by_value = nodes_of([x for x, varies in zip(step.settings, swept) if varies])
        self.shared = nodes_of([x for x, varies in zip(step.settings, swept) if not varies])

    def pack(self, carry: Carry, block: Block) -> Arrays:
        state = self.step.state_of(carry)
        words = [x.astype(np.uint32) if x.dtype == bool else x.view(np.uint32) for x in state]
        return [numpy_for(*words).stack(words, -1)]

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        xp = numpy_for(*state)
        words = zip(xp.moveaxis(xp.asarray(state[0]), -1, 0), self.step.state)
        return self.step.kept_of([x != 0 if n.dtype == bool else x.view(n.dtype) for x, n in words])

    def most_steps(self, block: Block) -> int:
        room = INTERPRETED_TABLE_WORDS if self.threads.interpreted else TABLE_WORDS
        words = self._draws(block).rows * Tiling.of(block).period
        longest = self.recurrence.longest_call
        return min(max(1, room // words), longest) if words else longest

    def advance(
        self, block: Block, settings: Arrays, keys: Array, state: Arrays, stops: Array, count: Array
    ) -> tuple[Arrays, Arrays]:
        tiling, draws, lanes = Tiling.of(block), self._draws(block), block.values * block.runs

        def by_lane(words: Array) -> Array:
            rows = jnp.broadcast_to(words, (block.values, block.runs, words.shape[-1]))
            return jnp.pad(rows.reshape(lanes, -1).T, [(0, 0), (0, tiling.lanes - lanes)], "edge")

        def by_value_and_run(rows: Array) -> Array:
            return rows[:, :lanes].reshape(-1, block.values, block.runs)

        swept = self.recurrence.swept
        by_value = _side_by_side([x for x, varies in zip(settings, swept) if varies])
        shared = _side_by_side([x for x, varies in zip(settings, swept) if not varies])
        common = [
            jnp.append(stops, count),
            jnp.tile(keys.T, (1, tiling.period // block.runs)),
            jnp.tile(shared.T, (1, THREADS)),
        ]
        table = self._draw(block, common) if draws.rows else common[1]
        inputs = [*common, by_lane(by_value[:, None]), by_lane(state[0]), table]
        after, *records = self._play(block, len(stops) - 1, inputs)
        return [jnp.moveaxis(by_value_and_run(after), 0, -1)], [
            from_word(by_value_and_run(x), like.dtype).reshape(-1, like.size, *block[:2])
            for x, like in zip(records, self.recurrence.traced.records.values())
        ]

    def _draws(self, block: Block) -> Draws:
        step = self.step
        if block.values == 1 and block.runs >= FULL_CARD:  # a table would save nothing
            return Draws([], {})
        of_lane = _descendants(step.next_state, [*step.state, *self.by_value])
        of_step = _descendants(step.next_state, [step.t])
        in_loops = {}
        for node in of_lane:
            if node.op == "loop":
                loop = node.detail
                changing = [*loop.variables, *(arg for arg in node.args if arg in of_lane)]
                found = invariants(loop.results, changing, node.args)
                nodes = [x for x in found if x not in node.args and x is not loop.counter]
                if 0 < loop.length * words_in(nodes) <= MOST_DRAWN_IN_A_LOOP:
                    in_loops[node] = nodes
        shared = invariants(step.next_state, [*step.state, *self.by_value])
        return Draws([x for x in shared if x in of_step and x is not step.t], in_loops)

    def _fixed(self, outputs: list[Node], inputs: Known) -> Known:
        """The inputs, and all that `outputs` need of what no step changes."""
        fixed = invariants(outputs, [*self.step.state, self.step.t])
        return inputs | dict(zip(fixed, self.threads.evaluate(fixed, inputs)))

    def _draw(self, block: Block, common: Arrays) -> Array:
        step, threads, draws = self.step, self.threads, self._draws(block)
        period, steps = Tiling.of(block).period, self.most_steps(block)
        tiles = period // THREADS
        turns = max(1, min(steps, 3 if threads.interpreted else DRAWING_BLOCKS // tiles))
        inside = [node for nodes in draws.in_loops.values() for node in nodes]
        counters = [loop.detail.counter for loop in draws.in_loops]
        before = [*draws.before, *invariants(inside, counters)]

        def draw(index: Array, stops: Ref, keys: Ref, shared: Ref, table: Ref) -> None:
            turn, column = lax.div(index, tiles), lax.rem(index, tiles) * THREADS
            inputs = read(keys, self.words, column) | read(shared, self.shared, 0)
            given = self._fixed(before, inputs)

            def draw_step(number: Array, _: None) -> None:
                offset = turn + number * turns
                known = given | {step.t: threads.full(stops[0] + 1 + offset, np.int32)}
                known |= dict(zip(before, threads.evaluate(before, known)))
                write(table, [known[x] for x in draws.before], column, offset * draws.rows)
                for loop, nodes in draws.in_loops.items():
                    draw_loop(loop, nodes, known, offset * draws.rows + draws.first_row(loop))

            def draw_loop(loop: Node, nodes: list[Node], known: Known, first: Array) -> None:
                def draw_turn(counter: Array, _: None) -> None:
                    now = known | {loop.detail.counter: threads.full(counter, np.int32)}
                    values = threads.evaluate(nodes, now)
                    write(table, values, column, first + counter * words_in(nodes))

                lax.fori_loop(np.int32(0), np.int32(loop.detail.length), draw_turn, None)

            wanted = stops[stops[len(stops) - 1]] - stops[0]
            lax.fori_loop(np.int32(0), lax.div(wanted - turn + turns - 1, turns), draw_step, None)

        table = jax.ShapeDtypeStruct((steps * draws.rows, period), np.uint32)
        return threads.launch(draw, tiles * turns, common, [table])[0]

    def _play(self, block: Block, slots: int, inputs: Arrays) -> Arrays:
        step, threads, draws, tiling = self.step, self.threads, self._draws(block), Tiling.of(block)

        def play(index: Array, stops: Ref, keys: Ref, shared: Ref, *refs: Ref) -> None:
            by_value, first_state, table, last_state, *records = refs
            # Blocks that run together read the same draws, which the cache then holds.
            column = lax.div(index, tiling.repeats) * THREADS
            lane = lax.rem(index, tiling.repeats) * tiling.period + column
            began = stops[0]

            def inputs() -> Known:
                settings = read(shared, self.shared, 0) | read(by_value, self.by_value, lane)
                return settings | read(keys, self.words, column)

            def now(t: Array, state: list[Value]) -> Known:
                return dict(zip(step.state, state)) | {step.t: threads.full(t, np.int32)}

            def play_step(t: Array, state: list[Value]) -> list[Value]:
                first = (t - began - 1) * draws.rows

                def in_loop(loop: Node, counter: Array) -> Known:
                    nodes = draws.in_loops.get(loop, [])
                    row = first + draws.first_row(loop) + counter * words_in(nodes)
                    return read(table, nodes, column, row)

                known = given | now(t, state) | read(table, draws.before, column, first)
                return threads.evaluate(step.next_state, known, in_loop)

            def to_stop(slot: Array, state: list[Value]) -> list[Value]:
                t = stops[slot + 1]
                state = lax.fori_loop(stops[slot] + 1, t + 1, play_step, state)
                # The inputs are read again, so that they hold no register between records.
                values = threads.evaluate(step.recorded, inputs() | now(t, state))
                recorded = dict(zip(step.recorded, values))
                for ref, nodes in zip(records, step.records):
                    write(ref, [recorded[node] for node in nodes], lane, slot * len(nodes))
                return state

            given = self._fixed(step.next_state, inputs())
            state = list(read(first_state, step.state, lane).values())
            state = lax.fori_loop(np.int32(0), stops[slots + 1], to_stop, state)
            write(last_state, state, lane)

        rows = [len(step.state), *(slots * len(nodes) for nodes in step.records)]
        outputs = [jax.ShapeDtypeStruct((count, tiling.lanes), np.uint32) for count in rows]
        return threads.launch(play, tiling.lanes // THREADS, inputs, outputs)


def _side_by_side(settings: Arrays) -> Array:
    """Words with the axes (values, numbers). A spare one keeps the array from being empty."""
    columns = [to_word(x.reshape(len(x), -1)) for x in settings if x.size]
    return jnp.hstack([*columns, jnp.zeros((len(columns[0]) if columns else 1, 1), np.uint32)])


def _descendants(outputs: list[Node], sources: Iterable[Node]) -> dict[Node, None]:
    """The sources and all that `outputs` need of what depends on them, in order."""
    found = dict.fromkeys(sources)
    for node in ancestors(outputs):
        if any(arg in found for arg in node.args):
            found[node] = None
    return found
