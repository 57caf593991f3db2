"""Stepping many replays through one stream of chunks."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from sptsjax.core.types import Leaves, Table
from sptsjax.offline.kernel import Chunk


class Lane(NamedTuple):
    """One replay. Places in the stream go on past the log's end, into its start again."""

    configuration: int  # within the task
    run: int
    begin: int
    end: int


class LaneProgram(NamedTuple):
    """What plays the lanes of one task. A lane's state is the leaves of a `kernel.Run`."""

    first_states: list[Leaves]  # of each configuration
    replay: Callable[[Lane, Leaves, Chunk], tuple[Leaves, jax.Array, jax.Array]]
    chunks: Callable[[int, np.ndarray], Iterator[tuple[Chunk, np.ndarray]]]  # from, and cut at
    each: Callable[..., Iterable[None]]  # `map`, perhaps on several threads


class Played(NamedTuple):
    """What one lane made of one chunk."""

    lane: int
    t: int  # the chunk's place in the stream
    rewards: np.ndarray  # of all its events
    matches: np.ndarray  # which of them counted
    state: Leaves


class Stream:
    """A leg of a job: it takes these lanes to their ends, and no chunk lies across a cut."""

    def __init__(
        self,
        program: LaneProgram,
        lanes: list[Lane],
        failed_at: np.ndarray,
        record: Callable[[Played], None],
        cuts: Sequence[int] = (),
    ) -> None:
        self.program, self.lanes, self.failed_at, self.record = program, lanes, failed_at, record
        self.begins, self.ends = np.array([(lane.begin, lane.end) for lane in lanes]).T
        self.cuts = np.unique(np.concatenate([self.begins, self.ends, np.array(cuts, int)]))
        self.t, self.end = int(self.cuts[0]), int(self.cuts[-1])
        self._under_way: dict[int, Leaves] = {}

    @functools.cached_property
    def _chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        return self.program.chunks(self.t, self.cuts)

    def advance(self) -> int:
        chunk, rewards = next(self._chunks)
        due = (self.begins <= self.t) & (self.t < self.ends)
        sound = np.flatnonzero(due & (self.failed_at == 0)).tolist()
        list(self.program.each(functools.partial(self._replay, chunk, rewards), sound))
        self.t += len(rewards)
        return int(due.sum()) * len(rewards)

    def _replay(self, chunk: Chunk, rewards: np.ndarray, number: int) -> None:
        lane = self.lanes[number]
        state = self._under_way.pop(number, self.program.first_states[lane.configuration])
        if lane.begin:  # each lane numbers its events from 1
            chunk = chunk._replace(first=np.int32(self.t - lane.begin + 1))
        state, matched, failed = self.program.replay(lane, state, chunk)
        self.record(Played(number, self.t, rewards, np.flatnonzero(np.asarray(matched)), state))
        self.failed_at[number] = np.asarray(failed)
        if self.t + len(rewards) < lane.end and not self.failed_at[number]:
            self._under_way[number] = state

    def state(self) -> Table:
        leaves = {str(i): np.stack(x) for i, x in enumerate(zip(*self._under_way.values()))}
        return {"lanes": np.array(list(self._under_way), int)} | leaves

    def resume(self, t: int, state: Table) -> None:
        numbers, *leaves = state.values()
        self.t = t
        self._under_way = {int(n): [x[row] for x in leaves] for row, n in enumerate(numbers)}
