"""Playing rounds in few kernels, for accelerators, where each kernel is a launch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Var

from sptsjax.compiler.graph import Node
from sptsjax.compiler.kernels import Lanes
from sptsjax.compiler.schedule import BY_RUN, BY_VALUE
from sptsjax.core.trees import bytes_of

Arrays = list[Array]
Draws = dict[Node, Lanes]
Play = Callable[[Array, Arrays], Arrays]

ROUNDS_AHEAD = 16
BYTES_AHEAD = 2**28  # or as many as the state has


def play_in_known_trips(
    prepare: Callable[[Arrays, Array], Play], state: Arrays, first: Array, last: Array
) -> Arrays:
    """Play these rounds in groups. `prepare(state, rounds)` plays one by its place among them.

    A loop whose length XLA does not know waits for the device in every turn, so only the rounds
    that are left over have one.
    """

    def play_group(index: Array, state: Arrays, count: Array | int = ROUNDS_AHEAD) -> Arrays:
        rounds = first + index * ROUNDS_AHEAD + jnp.arange(ROUNDS_AHEAD, dtype=jnp.int32)
        play = prepare(state, jnp.minimum(rounds, last))
        return lax.fori_loop(0, count, lambda offset, x: play(jnp.int32(offset), x), state)

    groups, left_over = divmod(last + 1 - first, ROUNDS_AHEAD)
    return play_group(groups, lax.fori_loop(jnp.int32(0), groups, play_group, state), left_over)


def drawing_ahead(
    draw: Callable[[Lanes], Draws],
    play: Callable[[Arrays, Array, Draws], Arrays],
    state: Arrays,
    rounds: Array,
) -> Play:
    """Call `draw` for a whole group at once, with rounds in the place of values."""
    draws_of = _stacked(draw(Lanes(BY_VALUE, rounds[:, None])))
    return lambda offset, state: play(state, rounds[0] + offset, draws_of(offset))


def drawing_arrays_ahead(play: Play, state: Arrays, rounds: Array) -> Play:
    """`drawing_ahead` for a round in arrays. Its draws are all that reads t and not the state."""
    start = rounds[0]
    traced = jax.make_jaxpr(play)(start, state)
    step, (t, *carried) = traced.jaxpr, traced.jaxpr.invars
    late, drawn = set(carried), set[Var]()
    for equation in step.eqns:
        read = {x for x in equation.invars if isinstance(x, Var)}
        if equation.effects or read & late:
            late.update(equation.outvars)
        elif t in read or read & drawn:
            drawn.update(equation.outvars)
    rest = [x for x in step.eqns if drawn.isdisjoint(x.outvars)]
    needed = dict.fromkeys(x for each in [*(y.invars for y in rest), step.outvars] for x in each
                           if isinstance(x, Var) and x in drawn)  # fmt: skip
    fits = ROUNDS_AHEAD * bytes_of([x.aval for x in needed]) <= max(BYTES_AHEAD, bytes_of(state))
    if not fits or "callback" in str(step):  # a callback may have no rule for `vmap`
        return lambda offset, state: play(start + offset, state)

    def part(**changes: object) -> Callable[..., Arrays]:
        return functools.partial(jax.core.eval_jaxpr, step.replace(**changes), traced.consts)

    early = [x for x in step.eqns if x.outvars and late.isdisjoint(x.outvars)]
    draw = part(invars=[t], eqns=early, outvars=list(needed), effects=set())
    draws = jax.vmap(draw)(rounds)
    finish = part(invars=[t, *carried, *needed], eqns=rest)
    return lambda offset, state: finish(start + offset, *state, *(x[offset] for x in draws))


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
