"""One compiled program: it starts a block of runs, and advances it by any number of rounds."""

import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax import checks
from sptsjax import round as one
from sptsjax.engine.forms import ArrayForm, Arrays, Form, ScalarForm, Signature
from sptsjax.engine.fusion import CPU_OPTIONS
from sptsjax.engine.graph import Unsupported
from sptsjax.engine.kernels import Block

SCALAR_LIMIT = 60_000
STOPS_PER_CALL = 32


@functools.lru_cache(maxsize=64)
def choose_form(signature: Signature, wanted: str) -> Form:
    if wanted != "array":
        try:
            return ScalarForm(signature, SCALAR_LIMIT)
        except Unsupported:
            if wanted == "scalar":
                raise
    return ArrayForm(signature)


def advance(form: Form, settings: Arrays, keys: Array, state: Arrays, stops: Array) -> Any:
    stepper = form.prepare(settings, keys)

    def to_stop(state: Arrays, span: tuple[Array, Array]) -> tuple[Arrays, one.Record]:
        after, last = span
        state = lax.fori_loop(after + 1, last + 1, lambda t, state: stepper.play(state, t), state)
        return state, stepper.record(state, last)

    return lax.scan(to_stop, state, (stops[:-1], stops[1:]))
