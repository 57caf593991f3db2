"""Settling on a program. A kernel must first show, on this device, that it is right and fast."""

import functools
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
MARGIN = 1.5  # a narrower one would let noise decide, and two forms round differently
FASTER, SLOWER, WRONG = "is faster", "is slower", "gave other results than XLA in a trial"


def first_that_works(programs: list[Program], settings: Settings, dtype: str) -> Program:
    """Compile the first program, or else the next. The last is the standard in a trial."""
    program, *others = programs
    try:
        verdict = FASTER
        if program.form.name == "kernel" and others:
            trial = functools.partial(_trial, program, others[-1], settings, dtype)
            verdict = cache.remembered((program.identity, "trial"), program.devices, trial)
        if verdict == FASTER or (verdict == SLOWER and wanted_form() == "kernel"):
            program.compile()
            return program
    except Exception as reason:
        if not others:
            raise
        verdict = f"failed with {reason!r:.200}"
    if verdict != SLOWER:
        warnings.warn(
            f"the {program.form.name} form of this round {verdict}, so the sweep takes the slower "
            f"{others[0].form.name} form",
            RuntimeWarning,
            stacklevel=1,
        )
    return first_that_works(others, settings, dtype)


def _trial(kernel: Program, standard: Program, settings: Settings, dtype: str) -> str:
    with ThreadPoolExecutor(1) as pool:  # compilers let go of the interpreter's lock
        compiling = pool.submit(precision(dtype)(standard.compile))
        kernel.compile()
    compiling.result()
    return _verdict(kernel, standard, settings())


def _verdict(kernel: Program, standard: Program, settings: Leaves) -> str:
    stops = sorted({min(stop, kernel.most_steps) for stop in STOPS})[-kernel.stops_per_call :]
    (ours, our_seconds), (theirs, their_seconds) = (
        _play(program, settings, stops) for program in (kernel, standard)
    )
    if np.logical_and.reduce(list(map(_agree, ours, theirs))).mean() < AGREEING:
        return WRONG
    return SLOWER if our_seconds > MARGIN * their_seconds else FASTER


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
