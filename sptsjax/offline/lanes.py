"""Stepping many replays through one stream of chunks, with checkpoints."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sptsjax.offline.kernel import Chunk
from sptsjax.runtime.tasks import Checkpoints, Table

Leaves = list[Any]  # of a policy's numbers, or of its state


class Lane(NamedTuple):
    """One replay. Places in the stream go on past the log's end, into its start again."""

    configuration: int  # within the task
    run: int
    begin: int
    end: int


class Program(NamedTuple):
    """What plays the lanes of one task."""

    first_states: list[Leaves]  # of each configuration
    replay: Callable[[Lane, Leaves, Chunk], tuple[Leaves, jax.Array, jax.Array]]
    chunks: Callable[[int, list[int]], Iterator[tuple[Chunk, np.ndarray]]]  # from, and cut at
    each: Callable[..., Iterable[None]]  # `map`, perhaps on several threads


# Given a lane's number, the place of a chunk, the chunk's rewards, and which of them it matched.
Record = Callable[[int, int, np.ndarray, np.ndarray], None]


class Stream:
    """A task's progress. `tallies` are the caller's arrays, which are saved and restored."""

    def __init__(self, program: Program, checkpoints: Checkpoints, tallies: Table) -> None:
        self.program, self.checkpoints, self.tallies = program, checkpoints, tallies
        self.t = self.rounds = 0
        self.states: dict[int, Leaves] = {}  # of the lanes that are under way
        if saved := checkpoints.restore():
            self.t, self.rounds = int(saved["t"]), int(saved.get("rounds", 0))
            for name, tally in tallies.items():
                tally[...] = saved[name]
            leaves = [saved[f"state{i}"] for i in range(sum(x.startswith("state") for x in saved))]
            numbers = saved.get("lanes", range(len(saved["failed_at"])))
            self.states = {int(n): [x[row] for x in leaves] for row, n in enumerate(numbers)}
            checkpoints.advance(self.rounds, self._checkpoint)

    def play(self, lanes: list[Lane], failed_at: np.ndarray, record: Record) -> None:
        """Take these lanes to their ends. They must lie beyond those of any earlier call."""

        def step(chunk: Chunk, rewards: np.ndarray, number: int) -> None:
            lane = lanes[number]
            state = self.states.pop(number, self.program.first_states[lane.configuration])
            if lane.begin:  # each lane numbers its events from 1
                chunk = chunk._replace(first=np.int32(self.t - lane.begin + 1))
            state, matched, failed = self.program.replay(lane, state, chunk)
            record(number, self.t, rewards, np.flatnonzero(np.asarray(matched)))
            failed_at[number] = np.asarray(failed)
            if self.t + len(rewards) < lane.end and not failed_at[number]:
                self.states[number] = state

        begins, ends = np.array([(lane.begin, lane.end) for lane in lanes]).T
        self.t = max(self.t, int(begins.min()))
        for chunk, rewards in self.program.chunks(self.t, np.union1d(begins, ends).tolist()):
            due = (begins <= self.t) & (self.t < ends)
            sound = np.flatnonzero(due & (failed_at == 0)).tolist()
            list(self.program.each(functools.partial(step, chunk, rewards), sound))
            self.t += len(rewards)
            self.rounds += (rounds := int(due.sum()) * len(rewards))
            self.checkpoints.advance(rounds, self._checkpoint)

    def _checkpoint(self) -> dict[str, Any]:
        states = {f"state{i}": np.stack(x) for i, x in enumerate(zip(*self.states.values()))}
        place = {"t": self.t, "rounds": self.rounds, "lanes": np.array(list(self.states), int)}
        return place | self.tallies | states
