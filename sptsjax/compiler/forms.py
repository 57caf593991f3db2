"""The forms in which a block of lanes can be advanced.

Each takes `settings` with a leading axis of swept values (of length 1 where nothing varies), and
`keys`, the words of each run's key. Its state is a list of arrays whose first two axes are
(values, runs). It holds only the part of the carry that a record depends on, or that is kept.
"""

import functools
import logging
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import partial_eval

from sptsjax.compiler.fusion import CPU_OPTIONS, Options
from sptsjax.compiler.graph import Graph, Node, Unsupported, ancestors, cell, invariants
from sptsjax.compiler.kernels import Block, Lanes, compute
from sptsjax.compiler.launches import Arrays, Draws, Pairing, play_drawing_ahead
from sptsjax.compiler.recurrence import Carry, Recurrence
from sptsjax.compiler.rewrite import nodes_of, rewrite, variables
from sptsjax.compiler.schedule import BY_LANE, BY_RUN, BY_VALUE, SHARED
from sptsjax.core import checks, lapack
from sptsjax.core.types import Leaves, PyTree

SCALAR_LIMIT = 40_000  # operations; this many take about 20 s to compile
MOST_CARRIED = 2000  # numbers of state; with an array for each, more would outgrow the cache


class Stepper(NamedTuple):
    play: Callable[[Arrays, Array, Array], Arrays]  # (state, first step, last step)
    record: Callable[[Arrays, Array], Arrays]  # (state, step); each is (numbers, values, runs)


class Form(Protocol):
    name: str
    recurrence: Recurrence
    cpu_options: Options  # for XLA

    def pack(self, carry: Carry, block: Block) -> Arrays:
        """The state, from a carry whose leaves begin with the axes (values, runs)."""

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        """The leaves of the carry that are kept, each beginning with the axes (values, runs)."""

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        """Compute what no step changes, and return the functions that use it."""


class ScalarForm:
    """The step rewritten into scalars. The constructor raises `Unsupported` if it cannot be."""

    name = "scalar"
    cpu_options = CPU_OPTIONS

    def __init__(self, recurrence: Recurrence, limit: int) -> None:
        graph = Graph(3 * limit)  # much of what is built is never needed
        self.recurrence = recurrence
        self.settings = [variables(graph, leaf) for leaf in recurrence.settings]
        self.words = variables(graph, np.zeros(2, np.uint32))
        self.t = graph.variable(np.int32)
        carry = jax.tree.map(lambda like: variables(graph, like), recurrence.carry)
        after, records = rewrite(
            graph,
            lambda *lane: (recurrence.step(*lane), recurrence.record(*lane)),
            self.settings,
            self.words,
            carry,
            cell(self.t),
        )
        self.records = [nodes_of(cells) for cells in jax.tree.leaves(records)]
        self.recorded = nodes_of(records)
        self.kept = jax.tree.leaves(recurrence.kept(carry))

        successor = dict(zip(nodes_of(carry), nodes_of(after)))
        needed: set[Node] = set()
        pending = self.recorded + nodes_of(self.kept)
        while pending:
            found = ancestors(pending, needed)
            needed.update(found)
            pending = [successor[node] for node in found if node in successor]
        self.is_carried = [node in needed for node in successor]
        self.state = [node for node in successor if node in needed]
        self.next_state = [successor[node] for node in self.state]
        in_loops = [x for node in needed if node.op == "loop" for x in node.detail.results]
        self.operations = len(needed.union(ancestors(in_loops)))
        if self.operations > limit:
            raise Unsupported(f"more than {limit:,} scalar operations")
        if max(len(self.state), len(self.recorded)) > MOST_CARRIED:
            raise Unsupported(f"a state or a record of more than {MOST_CARRIED:,} numbers")

    def pack(self, carry: Carry, block: Block) -> Arrays:
        entries = [(x, at) for x in jax.tree.leaves(carry) for at in np.ndindex(x.shape[2:])]
        state = [x[:, :, *at] for (x, at), carried in zip(entries, self.is_carried) if carried]
        return self._pairing(block).pair(state)

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        arrays = dict(zip(self.state, jax.device_get(self._pairing(block).unpair(state))))
        lanes = state[0].shape
        stacks = (np.reshape([arrays[x] for x in c.flat], (c.size, *lanes)) for c in self.kept)
        return [np.moveaxis(x, 0, -1).reshape(lanes + c.shape) for x, c in zip(stacks, self.kept)]

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        inputs = {node: Lanes(BY_RUN, keys[None, :, i]) for i, node in enumerate(self.words)}
        for cells, array, swept in zip(self.settings, settings, self.recurrence.swept):
            for at, node in np.ndenumerate(cells):
                inputs[node] = Lanes(BY_VALUE if swept else SHARED, array[:, *at, None])
        fixed = invariants(self.next_state + self.recorded, [*self.state, self.t])
        given = dict(zip(fixed, compute(fixed, inputs, block)))
        pairing = self._pairing(block)

        def evaluate(outputs: list[Node], state: Arrays, t: Array, draws: Draws) -> Arrays:
            now = {
                node: Lanes(BY_LANE, array)
                for node, array in zip(self.state, pairing.unpair(state))
            }
            now[self.t] = Lanes(SHARED, t.reshape(1, 1))
            results = compute(outputs, given | draws | now, block)
            return [block.widen(lanes, BY_LANE) for lanes in results]

        def draw(t: Lanes) -> Draws:
            """What a step reads that depends on neither the state nor the swept values."""
            by_value = [node for node, lanes in given.items() if lanes.axes & BY_VALUE]
            nodes = invariants(self.next_state, [*self.state, *by_value], given)
            nodes = [node for node in nodes if node not in given and node is not self.t]
            ahead = block._replace(values=len(t.array))
            return dict(zip(nodes, compute(nodes, given | {self.t: t}, ahead)))

        def record(state: Arrays, t: Array) -> Arrays:
            arrays = dict(zip(self.recorded, evaluate(self.recorded, state, t, {})))
            return [jnp.stack([arrays[node] for node in nodes]) for nodes in self.records]

        def play(state: Arrays, t: Array, draws: Draws) -> Arrays:
            return pairing.pair(evaluate(self.next_state, state, t, draws))

        if block.platform == "cpu":
            return Stepper(functools.partial(_steps, lambda t, state: play(state, t, {})), record)
        return Stepper(functools.partial(play_drawing_ahead, draw, play), record)

    def _pairing(self, block: Block) -> Pairing:
        return Pairing(self.state, self.next_state, block.platform)


class ArrayForm:
    """The step as it was written, under `vmap`."""

    name = "array"

    def __init__(self, recurrence: Recurrence) -> None:
        self.recurrence = recurrence
        self.cpu_options: Options = {}
        self.carried = _needed_leaves(recurrence)

    def pack(self, carry: Carry, block: Block) -> Arrays:
        leaves = jax.tree.leaves(carry)
        return [leaves[index] for index in self.carried]

    def unpack(self, state: Arrays, block: Block) -> list[np.ndarray]:
        return [np.asarray(state[self.carried.index(i)]) for i in self.recurrence.kept_leaves]

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        shapes, tree = jax.tree.flatten(self.recurrence.carry)

        def over_lanes(function: Callable[..., PyTree], state: Arrays, t: Array) -> PyTree:
            @lapack.guarded
            def lane(settings: Leaves, key: Array, state: Arrays) -> PyTree:
                carried = dict(zip(self.carried, state))
                leaves = [carried.get(i, jnp.zeros(x.shape, x.dtype)) for i, x in enumerate(shapes)]
                return function(settings, key, jax.tree.unflatten(tree, leaves), t)

            def over_runs(settings: Leaves, state: Arrays) -> PyTree:
                return jax.vmap(lane, (None, 0, 0))(settings, keys, state)

            return self.recurrence.over_values(over_runs, settings, state)

        def play(t: Array, state: Arrays) -> Arrays:
            return over_lanes(lambda *lane: self.pack(self.recurrence.step(*lane), block), state, t)

        def record(state: Arrays, t: Array) -> Arrays:
            records = jax.tree.leaves(over_lanes(self.recurrence.record, state, t))
            return [jnp.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0) for x in records]

        return Stepper(functools.partial(_steps, play), record)


def _needed_leaves(recurrence: Recurrence) -> list[int]:
    """Which leaves of the carry are kept, or can reach a record after any number of steps."""
    jaxpr, records = recurrence.traced
    leaves = range(len(jax.tree.leaves(recurrence.carry)))
    needed = set(recurrence.kept_leaves)
    while True:
        wanted = [i in needed for i in leaves] + [True] * len(records) + [False] * len(leaves)
        _, is_read = partial_eval.dce_jaxpr(jaxpr.jaxpr, wanted)
        read = {i for i in leaves if is_read[i - len(leaves) - 1]}  # only t comes after them
        if read <= needed:
            return sorted(needed)
        needed |= read


def _steps(
    play: Callable[[Array, Arrays], Arrays], state: Arrays, first: Array, last: Array
) -> Arrays:
    return lax.fori_loop(first, last + 1, play, state)


def wanted_form() -> str:
    wanted = os.environ.get("SPTSJAX_FORM", "auto")
    checks.choice("SPTSJAX_FORM", wanted, ["auto", "array"])
    return wanted


def choose_form(recurrence: Recurrence) -> Form:
    """The scalar form if there is one, unless the variable SPTSJAX_FORM says "array"."""
    if wanted_form() == "auto":
        try:
            return ScalarForm(recurrence, SCALAR_LIMIT)
        except Exception as reason:  # the array form runs whatever JAX can trace
            logging.getLogger("sptsjax").info("Using the array form, because of %r", reason)
    return ArrayForm(recurrence)
