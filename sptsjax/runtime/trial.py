"""Settling on a program. A kernel must first show, on this device, that it is right and fast."""

import functools
import logging
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax
import numpy as np

from sptsjax.compiler.choice import wanted_form
from sptsjax.compiler.forms import ArrayForm
from sptsjax.core.types import Leaves
from sptsjax.runtime import cache
from sptsjax.runtime.program import Batch, Program
from sptsjax.runtime.tasks import precision

OPENING = 16  # steps that are left out: before anything is learned, rounding often breaks a tie
STOPS = 1, 3, 8, 16  # after those
TOLERANCE = 1e-3
AGREEING = 0.95  # of the lanes; rounding may tip a rare choice, and that run then goes its own way
TIMINGS = 3
MARGIN = 1.5  # a narrower one would let noise decide, and two forms round differently
FASTER, SLOWER, WRONG = "is faster", "is slower", "gave other results than XLA in a trial"
UNTRIED = "could not be compared, since the runs of its trial fail"


class Conditions(NamedTuple):
    """What a trial needs, if there is to be one."""

    settings: Callable[[], Leaves]
    dtype: str
    turn: AbstractContextManager[object]  # whoever holds it has the devices to itself


def first_that_works(programs: list[Program], conditions: Conditions) -> Program:
    """Compile the first program, or else the next. The last is the standard in a trial."""
    program, *others = programs
    try:
        verdict = FASTER
        if program.form.name == "kernel" and others:
            trial = functools.partial(_trial, program, others[-1], conditions)
            verdict = cache.remembered((program.identity, "trial"), program.devices, trial)
        if verdict == FASTER or (verdict == SLOWER and wanted_form() == "kernel"):
            program.compile()
            return program
    except Exception as reason:
        if not others:
            raise
        verdict = f"failed with {reason!r:.200}"
    name, substitute = program.form.name, others[0].form.name
    news = f"the {name} form of this round {verdict}, so it takes the {substitute} form"
    if verdict in (SLOWER, UNTRIED):
        logging.getLogger("sptsjax").info(news)
    else:
        remedy = f"SPTSJAX_FORM={substitute} goes straight to it"
        warnings.warn(f"{news}; {remedy}", RuntimeWarning, stacklevel=1)
    return first_that_works(others, conditions)


def _trial(kernel: Program, standard: Program, conditions: Conditions) -> str:
    with ThreadPoolExecutor(1) as pool:  # compilers let go of the interpreter's lock
        compiling = pool.submit(precision(conditions.dtype)(standard.compile))
        kernel.compile()
    compiling.result()
    settings, state = standard.start(conditions.settings())
    with conditions.turn:
        opened, _ = standard.advance(Batch(settings, standard.keys(0, 0), state), 0, [OPENING])
        return _verdict(kernel, standard, opened)


def _verdict(kernel: Program, standard: Program, opened: Batch) -> str:
    assert isinstance(standard.form, ArrayForm)
    state = kernel.place(kernel.form.pack(standard.form.carry_of(opened.state), kernel.block))
    stops = sorted({OPENING + min(x, kernel.most_steps) for x in STOPS})[-kernel.stops_per_call :]
    ours, our_seconds = _play(kernel, opened._replace(state=state), stops)
    theirs, their_seconds = _play(standard, opened, stops)
    if np.logical_and.reduce(list(map(_agree, ours, theirs))).mean() < AGREEING:
        return WRONG
    records = theirs[: len(standard.records)]
    finite = [np.isfinite(x).all(-1).mean() for x in records if x.dtype.kind == "f"]
    if max(finite, default=1) < 0.5:
        return UNTRIED
    return SLOWER if our_seconds > MARGIN * their_seconds else FASTER


def _play(program: Program, batch: Batch, stops: list[int]) -> tuple[Leaves, float]:
    """Each record and the kept state, as (values, runs, numbers), and the best time of a call."""
    seconds = []
    for _ in range(TIMINGS):
        began = time.perf_counter()
        jax.block_until_ready(program.advance(batch, OPENING, stops[-1:]))
        seconds.append(time.perf_counter() - began)
    # In two calls, so that the state must survive the passage from one to the next.
    middle, _ = program.advance(batch, OPENING, stops[:1])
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
