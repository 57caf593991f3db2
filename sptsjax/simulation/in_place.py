"""Playing the lanes of a user's `vmap` in the GPU kernel, as a part of the user's own program."""

import contextlib
import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from sptsjax.compiler.choice import choose_forms, may_take_kernel
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.launches import Arrays
from sptsjax.core.types import Device, Leaves, PyTree
from sptsjax.runtime.program import STOPS_PER_CALL, Program
from sptsjax.runtime.signature import fingerprint
from sptsjax.runtime.trial import Conditions, first_that_works
from sptsjax.simulation.scans import BatchedScan, Carry, Grid, ScanRecurrence, or_else_plain_jax


class _InKernel(ScanRecurrence):
    stops_at_every_step = False  # a kernel gains nothing by that promise, and its trial breaks it
    longest_call = STOPS_PER_CALL

    def start(self, settings: Leaves) -> Carry:
        """A carry for the trial."""
        blank, start = super().start(settings), self.scan.start
        carried = jaxpr_as_fun(start)(*_stand_ins(start.in_avals))
        return blank._replace(own=_stand_ins(blank.own), carried=carried)


def kernel_in_place(scan: BatchedScan, device: Device) -> Callable[..., Leaves] | None:
    """A traceable function from the scan's operands to its wanted results, if a kernel passes its
    trial. The user's numbers are not known yet, so the trial has stand-ins for them.
    """
    if not may_take_kernel(device):
        return None
    grid = Grid(scan)
    with or_else_plain_jax(), jax.transfer_guard("allow"):
        recurrence = _InKernel(scan, grid)
        best, *others = choose_forms(recurrence, device)
        if best.name != "kernel":
            return None
        block = Block(grid.values, grid.runs, device.platform)
        code = f"in place {fingerprint(recurrence.traced.jaxpr)}"
        kernel, plain = (Program(x, code, block, np.array([[device]])) for x in (best, others[-1]))
        settings = functools.partial(_stand_ins, kernel.settings_shapes())
        conditions = Conditions(settings, "float32", contextlib.nullcontext())
        if first_that_works([kernel, plain], conditions) is kernel:
            return functools.partial(_play, recurrence, grid, kernel)
    return None


def _stand_ins(shapes: Iterable[PyTree]) -> Leaves:
    """Numbers that could each be a scale, a probability or a count."""
    random = np.random.default_rng(0)
    return [
        jnp.asarray(random.uniform(0.3, 0.7, x.shape), x.dtype)
        if jnp.issubdtype(x.dtype, jnp.floating)
        else jnp.ones(x.shape, x.dtype)
        for x in shapes
    ]


def _play(recurrence: ScanRecurrence, grid: Grid, program: Program, *operands: Array) -> Leaves:
    form, block, horizon = program.form, program.block, recurrence.scan.horizon
    arranged = [grid.arrange(*operand) for operand in enumerate(operands)]
    settings, keys, first = recurrence.first_batch(arranged, block[:2])
    steps = min(program.stops_per_call, program.most_steps)

    def call(state: Arrays, t: Array) -> tuple[Arrays, Arrays]:
        stops = t + jnp.arange(steps + 1, dtype=jnp.int32)
        return form.advance(block, settings, keys, state, stops, jnp.minimum(horizon - t, steps))

    starts = jnp.arange(0, horizon, steps, dtype=jnp.int32)
    state, records = lax.scan(call, form.pack(first, block), starts)
    curves = [
        jnp.moveaxis(x.reshape(-1, *like.shape, *block[:2])[:horizon], (-2, -1), (0, 1))
        for x, like in zip(records, program.records.values())
    ]
    wanted = [*form.unpack(state, block), *curves][: len(recurrence.scan.wanted)]
    return list(map(grid.restore, wanted))
