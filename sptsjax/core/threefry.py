"""Threefry-2x32 (Salmon et al., 2011), bit for bit as JAX draws it, with its rounds written out.

JAX lowers Threefry to a loop on the CPU. Nothing fuses with a loop, so many small draws are slow.
"""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl

from sptsjax.core.types import Key, KeyWords, Shape

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA

Word = TypeVar("Word", bound=Any)  # uint32 arrays, or anything else with their operators


def encrypt(high: Word, low: Word, counter: Word | int) -> tuple[Word, Word]:
    schedule = high, low, high ^ low ^ KEY_PARITY
    x, y = high, low + counter
    for block in range(1, 6):
        for bits in ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + schedule[block % 3], y + (schedule[(block + 1) % 3] + block)
    return x, y


def joined(high: Word, low: Word, width: int) -> Word:
    """Random bits of this width, from the two words that `encrypt` gives."""
    if width == 64:
        return (high.astype("uint64") << 32) | low.astype("uint64")
    return (high ^ low).astype(f"uint{width}")


def unrolled_key(words: KeyWords) -> Key:
    """A key that draws the same bits as JAX's own with these words, and makes no loop."""
    return jax.random.wrap_key_data(words, impl=_UNROLLED)


def _counters(shape: Shape) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _fold_in(words: KeyWords, data: Array) -> KeyWords:
    return jnp.stack(encrypt(words[0], words[1], jnp.asarray(data, jnp.uint32)), axis=-1)


def _bits(words: KeyWords, width: int, shape: Shape, **_: object) -> Array:
    return joined(*encrypt(words[0], words[1], _counters(shape)), width)


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda words, shape: _fold_in(words, _counters(shape)),
    random_bits=_bits,
    fold_in=_fold_in,  # type: ignore[arg-type]
    name="sptsjax_threefry",
    tag="unrolled",
)
