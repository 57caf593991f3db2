"""Scalar rules for `jax.random`, which draw the same bits as JAX does."""

from typing import Any, NamedTuple

import numpy as np

from sptsjax.compiler.graph import Cells, Node, Unsupported, each
from sptsjax.core import threefry

FEWEST_ROWS = 4  # from here on, a loop over the draws is better than a copy of the code for each


class Key(NamedTuple):
    high: Node
    low: Node


def encrypt(key: Key, counter: Node | int) -> Key:
    return Key(*threefry.encrypt(*key, counter))


def wrap(words: Cells, impl: Any, **_: object) -> Cells:
    if impl.name != "threefry2x32":
        raise Unsupported(f"random keys of type {impl.name}")
    return each(Key, words[..., 0], words[..., 1])


def unwrap(keys: Cells, **_: object) -> Cells:
    return np.stack([each(lambda key: key.high, keys), each(lambda key: key.low, keys)], axis=-1)


def fold_in(keys: Cells, data: Cells, **_: object) -> Cells:
    return each(lambda key, datum: encrypt(key, datum.astype(np.uint32)), keys, data)


def split(keys: Cells, shape: tuple[int, ...], **_: object) -> Cells:
    counters = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return each(encrypt, keys.reshape(keys.shape + (1,) * len(shape)), counters)


def bits(
    keys: Cells, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: object
) -> Cells:
    if num_streams != 1:
        raise Unsupported("several streams of random bits from one key")

    def join(words: Key) -> Node:
        return threefry.joined(*words, bit_width)

    graph, count = keys.flat[0].high.graph, int(np.prod(shape))
    if keys.size == 1 and count >= FEWEST_ROWS:
        together = join(encrypt(keys.flat[0], graph.row_numbers(count)))
        return graph.unpack(together, keys.shape + tuple(shape))
    return each(join, split(keys, shape))


RULES: dict[str, Any] = {
    "random_wrap": wrap,
    "random_unwrap": unwrap,
    "random_fold_in": fold_in,
    "random_split": split,
    "random_bits": bits,
}
