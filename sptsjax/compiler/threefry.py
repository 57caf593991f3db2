"""Scalar rules for `jax.random`: Threefry-2x32 (Salmon et al., 2011), bit for bit as JAX draws.

JAX's own lowering is a loop on the CPU, which nothing fuses with.
"""

from typing import Any, NamedTuple

import numpy as np

from sptsjax.compiler.graph import Cells, Node, Unsupported, each

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
FEWEST_ROWS = 4  # from here on, a loop over the draws is better than a copy of the code for each


class Key(NamedTuple):
    high: Node
    low: Node


def encrypt(key: Key, counter: Node | int) -> Key:
    schedule = (*key, key.high.apply("xor", key.low).apply("xor", KEY_PARITY))
    x, y = key.high, key.low + counter
    for block in range(1, 6):
        for bits in ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = y.apply("shift_left", bits).apply("or", y.apply("shift_right_logical", 32 - bits))
            y = y.apply("xor", x)
        x, y = x + schedule[block % 3], y + (schedule[(block + 1) % 3] + block)
    return Key(x, y)


def wrap(words: Cells, impl: Any, **_: Any) -> Cells:
    if impl.name != "threefry2x32":
        raise Unsupported(f"random keys of type {impl.name}")
    return each(Key, words[..., 0], words[..., 1])


def unwrap(keys: Cells, **_: Any) -> Cells:
    return np.stack([each(lambda key: key.high, keys), each(lambda key: key.low, keys)], axis=-1)


def fold_in(keys: Cells, data: Cells, **_: Any) -> Cells:
    return each(lambda key, datum: encrypt(key, datum.astype(np.uint32)), keys, data)


def split(keys: Cells, shape: tuple[int, ...], **_: Any) -> Cells:
    counters = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return each(encrypt, keys.reshape(keys.shape + (1,) * len(shape)), counters)


def bits(
    keys: Cells, bit_width: int, shape: tuple[int, ...], num_streams: int = 1, **_: Any
) -> Cells:
    if num_streams != 1:
        raise Unsupported("several streams of random bits from one key")

    def join(words: Key) -> Node:
        if bit_width < 64:
            return words.high.apply("xor", words.low).astype(f"uint{bit_width}")
        high, low = (word.astype(np.uint64) for word in words)
        return high.apply("shift_left", 32).apply("or", low)

    graph, count = keys.flat[0].high.graph, int(np.prod(shape))
    if keys.size == 1 and count >= FEWEST_ROWS:
        graph.admit(8 * count)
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
