"""Bringing a program's records to the host's tables, whose axes are (values, runs, stops, ...)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled

from sptsjax.compiler.launches import Arrays
from sptsjax.core.types import PyTree, Table
from sptsjax.runtime.program import EVERYWHERE, LANES, RECORDS, Program


class Recorder:
    """It copies each call's records at once, which suits a CPU, where they are already at hand.

    A table with no axis of stops keeps only the latest record. Lanes past a table's are padding.
    """

    def __init__(self, program: Program, tables: Table) -> None:
        self.program, self.tables = program, [tables[name] for name in program.records]

    def add(self, records: Arrays, first: int, count: int) -> None:
        """Take the `count` records that begin with that of stop number `first`."""
        for table, x in zip(self.tables, records):
            _assign(table, np.asarray(x)[:count].transpose(2, 3, 0, 1), slice(first, first + count))

    def flush(self) -> None:
        """Finish writing all that was added."""


class DeviceRecorder(Recorder):
    """It gathers records on the device, and copies them once, laid out as the tables are."""

    def __init__(self, program: Program, tables: Table, stops: int) -> None:
        super().__init__(program, tables)
        self._is_curve = [table.ndim > 2 for table in self.tables]
        self._stops, self._held, self._gathered = stops, range(0), list[Array]()
        lanes, slots = (program.values, program.runs), program.stops_per_call
        kinds = list(program.records.values())
        records = [jax.ShapeDtypeStruct((slots, x.size, *lanes), x.dtype) for x in kinds]
        # A call writes all its slots, due or not, so the last one needs room to spare.
        gathered = [
            x.update(shape=(stops + slots if is_curve else 1, *x.shape[1:]))
            for x, is_curve in zip(records, self._is_curve)
        ]

        def blank() -> Arrays:
            return [jnp.zeros(x.shape, x.dtype) for x in gathered]

        def compiled(function: Callable[..., Arrays], *how: PyTree, **options: PyTree) -> Compiled:
            lower = functools.partial(program.lowered, function, *how, **options)
            return program.compiled((function.__name__, stops, self._is_curve), lower)

        number, inputs = np.int32(0), (RECORDS, RECORDS, EVERYWHERE, EVERYWHERE)
        self._blank = compiled(blank, (), RECORDS)
        arguments = gathered, records, number, number
        self._gather = compiled(self._gathering, inputs, RECORDS, *arguments, donate=(0,))
        self._by_lane = compiled(self._transposing, (RECORDS,), LANES, gathered)

    def add(self, records: Arrays, first: int, count: int) -> None:
        gathered = self._gathered or self._blank()
        self._gathered = self._gather(gathered, records, np.int32(first), np.int32(count))
        self._held = range(self._held.start if self._held else first, first + count)

    def flush(self) -> None:
        if self._held:
            held = slice(self._held.start, self._held.stop)
            for table, x in zip(self.tables, jax.device_get(self._by_lane(self._gathered))):
                _assign(table, x[:, :, held] if table.ndim > 2 else x, held)
            self._held = range(0)

    def _gathering(self, gathered: Arrays, records: Arrays, first: Array, count: Array) -> Arrays:
        return [
            lax.dynamic_update_slice_in_dim(old, new, first, 0)
            if is_curve
            else lax.dynamic_slice_in_dim(new, count - 1, 1)
            for old, new, is_curve in zip(gathered, records, self._is_curve)
        ]

    def _transposing(self, gathered: Arrays) -> Arrays:
        return [x[: self._stops].transpose(2, 3, 0, 1) for x in gathered]


def _assign(table: np.ndarray, records: np.ndarray, stops: slice) -> None:
    """`records` has the axes (values, runs, stops, numbers)."""
    records = records[: table.shape[0], : table.shape[1]]
    if table.ndim == 2:
        table[:] = records[:, :, -1, 0]
    else:
        table[:, :, stops] = records.reshape(records.shape[:3] + table.shape[3:])
