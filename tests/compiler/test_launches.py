"""An accelerator's loop, with its draws made ahead, plays the rounds that a plain one does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sptsjax.compiler import launches

TABLE = np.arange(41, dtype=np.float32) ** 2


def by_formula(t):
    return jnp.float32(t) ** 2


def by_callback(t):
    return jax.pure_callback(lambda t: TABLE[t], jax.ShapeDtypeStruct((), np.float32), t)


@pytest.mark.parametrize("square", [by_formula, by_callback])
def test_whole_groups_and_what_is_left_over(square):
    def play(t, state):
        jax.jit(lambda x: None)(state[0])  # as a check of shapes does
        return [0.9 * state[0] + square(t)]

    ahead = functools.partial(launches.drawing_arrays_ahead, play)
    loop = jax.jit(functools.partial(launches.play_in_known_trips, ahead, [jnp.float32(0)]))
    for first, last in (1, 1), (1, 16), (3, 40):
        expected = np.polyval(TABLE[first : last + 1], 0.9)
        assert loop(np.int32(first), np.int32(last))[0] == pytest.approx(expected, rel=1e-5)
