"""Keys that draw the same bits as JAX's Threefry keys, but whose rounds are written out.

JAX lowers Threefry to a loop on the CPU. Replay makes many small draws, and each would pay for a
loop that nothing fuses with.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from sptsjax.compiler.threefry import KEY_PARITY, ROTATIONS


def _encrypt(words: Array, counter: Array) -> tuple[Array, Array]:
    schedule = words[0], words[1], words[0] ^ words[1] ^ KEY_PARITY
    x, y = words[0], words[1] + counter
    for block in range(1, 6):
        for bits in ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + schedule[block % 3], y + (schedule[(block + 1) % 3] + block)
    return x, y


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(words: Array, data: Any) -> Array:
    return jnp.stack(_encrypt(words, jnp.asarray(data, jnp.uint32)), axis=-1)


def _bits(words: Array, width: int, shape: tuple[int, ...], **_: Any) -> Array:
    x, y = _encrypt(words, _counters(shape))
    return (x.astype("uint64") << 32) | y if width == 64 else (x ^ y).astype(f"uint{width}")


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda words, shape: _fold_in(words, _counters(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="sptsjax_threefry",
    tag="unrolled",
)


def as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl=_UNROLLED)
