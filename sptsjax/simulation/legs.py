"""A leg of a simulation: as many runs as a program holds, from the first round to the horizon."""

import time
from contextlib import AbstractContextManager

import jax
import numpy as np

from sptsjax.core.types import Table
from sptsjax.runtime.program import Batch, Program
from sptsjax.runtime.records import DeviceRecorder, Recorder
from sptsjax.runtime.source import STATE, RunOptions

SECONDS_PER_CALL = 0.1  # the pace of progress reports, and of the answer to Ctrl-C
# A call ends with a record, which with users can cost ten rounds. So slow rounds get longer calls.
FEWEST_ROUNDS, MOST_SECONDS = 200, 0.5


class BlockOfRuns:
    """It fills `table`. It holds `turn` while the devices play, to time only its own call."""

    def __init__(
        self,
        program: Program,
        options: RunOptions,
        batch: Batch,
        table: Table,
        turn: AbstractContextManager[object],
    ) -> None:
        self.program, self.options, self.table = program, options, table
        self.t, self.end = 0, int(options.stops[-1])
        self._batch, self._turn = batch, turn
        self._recorder = (
            Recorder(program, table)
            if program.block.platform == "cpu"
            else DeviceRecorder(program, table, len(options.stops))
        )

    def advance(self) -> int:
        program, (values, runs) = self.program, next(iter(self.table.values())).shape[:2]
        reach = self.t + program.stride
        first, last = np.searchsorted(self.options.stops, [self.t, reach], side="right")
        due = self.options.stops[first:last][: program.stops_per_call].tolist()
        stops = due or [reach]
        with self._turn:
            began = time.perf_counter()
            self._batch, records = program.advance(self._batch, self.t, stops)
            jax.block_until_ready(records)
            seconds = time.perf_counter() - began
        rounds, self.t = stops[-1] - self.t, stops[-1]
        rate = rounds / seconds
        pace = int(max(SECONDS_PER_CALL * rate, min(FEWEST_ROUNDS, MOST_SECONDS * rate)))
        program.stride = max(1, min(pace, self.end, program.most_steps))
        if due:
            self._recorder.add(records, int(first), len(due))
        if self.t == self.end:
            self._recorder.flush()
            if self.options.keep_states:
                for index, leaf in enumerate(program.form.unpack(self._batch.state, program.block)):
                    self.table[f"{STATE}{index}"][:] = leaf[:values, :runs]
        return values * runs * rounds

    def state(self) -> Table:
        self._recorder.flush()
        return {str(index): np.asarray(x) for index, x in enumerate(self._batch.state)}

    def resume(self, t: int, state: Table) -> None:
        self.t = t
        self._batch = self._batch._replace(state=self.program.place(list(state.values())))
