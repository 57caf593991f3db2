"""Playing rounds in few kernels, for accelerators, where each kernel is a launch."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from sptsjax.compiler.graph import Node
from sptsjax.compiler.kernels import Lanes
from sptsjax.compiler.schedule import BY_RUN, BY_VALUE

Arrays = list[Array]
Draws = dict[Node, Lanes]

ROUNDS_AHEAD = 16


def play_drawing_ahead(
    draw: Callable[[Lanes], Draws],
    play: Callable[[Arrays, Array, Draws], Arrays],
    state: Arrays,
    first: Array,
    last: Array,
) -> Arrays:
    """Play these rounds, calling `draw` for many at once, with rounds in the place of values."""

    def play_some(index: Array, state: Arrays) -> Arrays:
        start = first + index * ROUNDS_AHEAD
        rounds = start + jnp.arange(ROUNDS_AHEAD, dtype=jnp.int32)
        draws_of = _stacked(draw(Lanes(BY_VALUE, rounds[:, None])))

        def play_one(offset: Array, state: Arrays) -> Arrays:
            return play(state, start + offset, draws_of(offset))

        count = jnp.minimum(last + 1 - start, ROUNDS_AHEAD)
        return lax.fori_loop(jnp.int32(0), count, play_one, state)

    groups = (last - first) // ROUNDS_AHEAD + 1
    return lax.fori_loop(jnp.int32(0), groups, play_some, state)


def _stacked(draws: Draws) -> Callable[[Array], Draws]:
    """A function from a round's offset to its draws, which takes one slice for each dtype."""
    alike: dict[tuple[object, ...], list[Node]] = {}
    for node, (axes, x) in draws.items():
        alike.setdefault((x.dtype, x.shape, axes), []).append(node)
    tables = [(nodes, jnp.stack([draws[n].array for n in nodes])) for nodes in alike.values()]

    def draws_of(offset: Array) -> Draws:
        return {
            node: Lanes(draws[node].axes & BY_RUN, row)
            for nodes, table in tables
            for node, row in zip(nodes, lax.dynamic_slice_in_dim(table, offset, 1, -2))
        }

    return draws_of


class Pairing:
    """On a GPU, floats travel in pairs, as complex numbers: XLA lets a kernel touch 96 arrays."""

    def __init__(self, state: list[Node], next_state: list[Node], platform: str) -> None:
        # Two values that update each other, as in a compensated sum, share a pair. Written by
        # different kernels, one of them would have to be copied first.
        position = {node: index for index, node in enumerate(state)}
        partners: dict[frozenset[int], list[int]] = {}
        for index, node in enumerate(next_state):
            if node.dtype.kind == "f" and platform == "gpu":
                near = (read for arg in node.args for read in (arg, *arg.args) if read in position)
                partners.setdefault(frozenset(map(position.__getitem__, near)), []).append(index)
        floats = [i for group in sorted(partners.values(), key=lambda g: len(g) % 2) for i in group]
        neighbours = zip(floats[::2], floats[1::2])
        self.pairs = [(i, j) for i, j in neighbours if state[i].dtype == state[j].dtype]
        self.singles = sorted(set(range(len(state))).difference(*self.pairs))

    def pair(self, state: Arrays) -> Arrays:
        pairs = [lax.complex(state[i], state[j]) for i, j in self.pairs]
        return pairs + [state[index] for index in self.singles]

    def unpair(self, packed: Arrays) -> Arrays:
        arrays = dict(zip(self.singles, packed[len(self.pairs) :]))
        for (i, j), both in zip(self.pairs, packed):
            arrays[i], arrays[j] = lax.real(both), lax.imag(both)
        return [arrays[index] for index in sorted(arrays)]
