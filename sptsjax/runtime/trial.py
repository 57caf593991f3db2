"""Settling on a program. A kernel must first show, on this device, that it is right and fast."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from sptsjax.compiler.choice import wanted_form
from sptsjax.core.types import Leaves
from sptsjax.runtime import cache
from sptsjax.runtime.program import Batch, Program
from sptsjax.runtime.tasks import precision

Settings = Callable[[], Leaves]

STOPS = 1, 3, 8, 16
TOLERANCE = 1e-3
AGREEING = 0.95  # of the lanes; rounding may tip a rare choice, and that run then goes its own way
TIMINGS = 3
SLOWER = 1.5  # a narrower margin would let noise decide, and two forms round differently


def first_that_works(programs: list[Program], settings: Settings, dtype: str) -> Program:
    """Compile the first program, or else warn and take the next. `settings` are for a trial."""
    program, *others = programs
    try:
        if program.form.name == "kernel" and others:
            return _kernel_or_rival(program, others, settings, dtype)
        program.compile()
        return program
    except Exception as reason:
        if not others:
            raise
        _warn(program, others[0], f"failed with {reason!r:.200}")
    return first_that_works(others, settings, dtype)


def _kernel_or_rival(
    kernel: Program, others: list[Program], settings: Settings, dtype: str
) -> Program:
    def find_rival() -> Program:
        with precision(dtype):
            return first_that_works(others, settings, dtype)

    def try_both() -> str:
        with ThreadPoolExecutor(1) as pool:  # compilers let go of the interpreter's lock
            rival = pool.submit(find_rival)
            kernel.compile()
        return _verdict(kernel, rival.result(), settings())

    verdict = cache.remembered((kernel.identity, "trial"), kernel.devices, try_both)
    if verdict == "faster" or (verdict == "slower" and wanted_form() == "kernel"):
        kernel.compile()
        return kernel
    rival = find_rival()
    if verdict == "wrong":
        _warn(kernel, rival, "gave other results than XLA in a trial")
    return rival


def _verdict(kernel: Program, rival: Program, settings: Leaves) -> str:
    stops = sorted({min(stop, kernel.most_steps) for stop in STOPS})[-kernel.stops_per_call :]
    (ours, our_seconds), (theirs, their_seconds) = (
        _play(program, settings, stops) for program in (kernel, rival)
    )
    if np.logical_and.reduce(list(map(_agree, ours, theirs))).mean() < AGREEING:
        return "wrong"
    return "slower" if our_seconds > SLOWER * their_seconds else "faster"


def _play(program: Program, settings: Leaves, stops: list[int]) -> tuple[Leaves, float]:
    """Each record and the kept state, as (values, runs, numbers), and the best time of a call."""
    settings, state = program.start(settings)
    batch, seconds = Batch(settings, program.keys(0, 0), state), []
    for _ in range(TIMINGS):
        began = time.perf_counter()
        jax.block_until_ready(program.advance(batch, 0, stops[-1:]))
        seconds.append(time.perf_counter() - began)
    # In two calls, so that the state must survive the passage from one to the next.
    middle, _ = program.advance(batch, 0, stops[:1])
    after, records = program.advance(middle, stops[0], stops)
    lanes = program.values, program.runs, -1
    outcome = [np.asarray(x)[: len(stops)].transpose(2, 3, 0, 1).reshape(lanes) for x in records]
    if program.recurrence.kept_leaves:
        kept = program.form.unpack(after.state, program.block)
        outcome.append(np.concatenate([x.reshape(lanes) for x in kept], -1, dtype=float))
    return outcome, min(seconds)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each lane. Its largest number sets the scale, since others may be all rounding."""
    scale = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(-1, keepdims=True)
    return np.isclose(ours, theirs, 0, TOLERANCE * (scale + 0.01), equal_nan=True).all(-1)


def _warn(program: Program, substitute: Program, what: str) -> None:
    warnings.warn(
        f"the {program.form.name} form of this round {what}, so the sweep takes the slower "
        f"{substitute.form.name} form",
        RuntimeWarning,
        stacklevel=1,
    )
