"""The forms in which a block of runs can be advanced.

Both take `settings`, the leaves of (policy, env) with a leading axis of swept values (of length 1
where nothing varies), and `keys`, the words of each run's key. The state is a list of arrays whose
first two axes are (values, runs).
"""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array, lax

from sptsjax.compiler.fusion import CPU_OPTIONS
from sptsjax.compiler.graph import Graph, Unsupported, ancestors, cell, invariants
from sptsjax.compiler.kernels import Block, Lanes, compute
from sptsjax.compiler.launches import Arrays, Draws, Pairing, play_drawing_ahead
from sptsjax.compiler.rewrite import nodes_of, rewrite, variables
from sptsjax.compiler.schedule import BY_LANE, BY_RUN, BY_VALUE, SHARED
from sptsjax.core import checks, lapack
from sptsjax.core.errors import InputError
from sptsjax.rounds import play as one
from sptsjax.runtime.signature import Signature

SCALAR_LIMIT = 40_000  # operations; this many take about 20 s to compile
MOST_CARRIED = 2000  # numbers of state; with an array for each, more would outgrow the cache


def trace_round(signature: Signature, leaves: Any, words: Array, run: one.Run, t: Array) -> Any:
    """One round and one record: all that a program computes, as a function of arrays."""
    policy, env = signature.build(leaves)
    world = one.make_world(env, one.as_key(words))
    after, _, _ = one.play(policy, env, world, run, t)
    before, learned = (jax.tree.map(_type_of, x.state) for x in (run, after))
    if before != learned:
        raise InputError(
            f"{type(policy).__name__}'s state must keep its shapes and dtypes, but it starts as "
            f"{before} and becomes {learned}; start it with arrays such as jnp.zeros(())"
        )
    return after, one.record(policy, world, run, t)


def _type_of(leaf: Any) -> str:
    like = jax.typeof(leaf)
    if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
        raise InputError("a policy's state cannot hold a typed key; keep jax.random.key_data(key)")
    return f"{like.dtype}{list(like.shape)}"


def run_shapes(signature: Signature) -> one.Run:
    shapes = jax.eval_shape(lambda leaves: one.start(*signature.build(leaves)), signature.leaves)
    return jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), shapes)


class Stepper(NamedTuple):
    play: Callable[[Arrays, Array, Array], Arrays]  # (state, first round, last round)
    record: Callable[[Arrays, Array], one.Record]  # (state, round)


class Form(Protocol):
    cpu_options: dict[str, Any]  # for the compiler

    def pack(self, run: one.Run, block: Block) -> Arrays:
        """The state, from a `Run` whose leaves begin with the axes (values, runs)."""

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        """Compute what no round changes, and return the functions that use it."""


class ScalarForm:
    """The round rewritten into scalars. The constructor raises `Unsupported` if it cannot be."""

    cpu_options = CPU_OPTIONS

    def __init__(self, signature: Signature, limit: int) -> None:
        graph = Graph(3 * limit)  # much of what is built is never needed
        self.swept = signature.swept
        self.settings = [variables(graph, leaf) for leaf in signature.leaves]
        self.words = variables(graph, np.zeros(2, np.uint32))
        self.t = graph.variable(np.int32)
        run = jax.tree.map(lambda like: variables(graph, like), run_shapes(signature))
        after, record = rewrite(
            graph,
            functools.partial(trace_round, signature),
            self.settings,
            self.words,
            run,
            cell(self.t),
        )
        self.recorded = nodes_of(record)

        # Carry only what can reach a record. That drops, for one, the upper triangle of B.
        successor = dict(zip(nodes_of(run), nodes_of(after)))
        needed: set[Any] = set()
        pending = self.recorded
        while pending:
            found = ancestors(pending, needed)
            needed.update(found)
            pending = [successor[node] for node in found if node in successor]
        self.kept = [node in needed for node in successor]
        self.state = [node for node in successor if node in needed]
        self.next_state = [successor[node] for node in self.state]
        in_loops = [x for node in needed if node.op == "loop" for x in node.detail.results]
        self.operations = len(needed.union(ancestors(in_loops)))
        if self.operations > limit:
            raise Unsupported(f"more than {limit:,} scalar operations")
        if len(self.state) > MOST_CARRIED:
            raise Unsupported(f"a state of more than {MOST_CARRIED:,} numbers")

    def pack(self, run: one.Run, block: Block) -> Arrays:
        entries = [(x, at) for x in jax.tree.leaves(run) for at in np.ndindex(x.shape[2:])]
        state = [x[:, :, *at] for (x, at), kept in zip(entries, self.kept) if kept]
        return Pairing(self.state, self.next_state, block.platform).pair(state)

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        inputs = {node: Lanes(BY_RUN, keys[None, :, i]) for i, node in enumerate(self.words)}
        for cells, array, swept in zip(self.settings, settings, self.swept):
            for at, node in np.ndenumerate(cells):
                inputs[node] = Lanes(BY_VALUE if swept else SHARED, array[:, *at, None])
        fixed = invariants(self.next_state + self.recorded, [*self.state, self.t])
        given = dict(zip(fixed, compute(fixed, inputs, block)))

        pairing = Pairing(self.state, self.next_state, block.platform)

        def evaluate(outputs: Any, state: Arrays, t: Array, draws: Draws) -> Arrays:
            now = {
                node: Lanes(BY_LANE, array)
                for node, array in zip(self.state, pairing.unpair(state))
            }
            now[self.t] = Lanes(SHARED, t.reshape(1, 1))
            results = compute(outputs, given | draws | now, block)
            return [block.widen(lanes, BY_LANE) for lanes in results]

        def draw(t: Lanes) -> Draws:
            """What a round reads that depends on neither the state nor the swept values."""
            by_value = [node for node, lanes in given.items() if lanes.axes & BY_VALUE]
            nodes = invariants(self.next_state, [*self.state, *by_value], given)
            nodes = [node for node in nodes if node not in given and node is not self.t]
            ahead = block._replace(values=len(t.array))
            return dict(zip(nodes, compute(nodes, given | {self.t: t}, ahead)))

        def record(state: Arrays, t: Array) -> one.Record:
            return one.Record(*evaluate(self.recorded, state, t, {}))

        def play(state: Arrays, t: Array, draws: Draws) -> Arrays:
            return pairing.pair(evaluate(self.next_state, state, t, draws))

        if block.platform == "cpu":
            return Stepper(functools.partial(_rounds, lambda t, state: play(state, t, {})), record)
        return Stepper(functools.partial(play_drawing_ahead, draw, play), record)


class ArrayForm:
    """The round as it was written, under `vmap`."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.cpu_options: dict[str, Any] = {}
        self.tree: Any = jax.tree.structure(run_shapes(signature))

    def pack(self, run: one.Run, block: Block) -> Arrays:
        return jax.tree.leaves(run)

    def prepare(self, settings: Arrays, keys: Array, block: Block) -> Stepper:
        def over_lanes(function: Callable[..., Any], state: Arrays, t: Array) -> Any:
            @lapack.guarded
            def lane(policy: Any, env: Any, words: Array, run: one.Run, t: Array) -> Any:
                return function(policy, env, one.make_world(env, one.as_key(words)), run, t)

            def over_runs(policy: Any, env: Any, run: one.Run) -> Any:
                return jax.vmap(lane, (None, None, 0, 0, None))(policy, env, keys, run, t)

            return self.signature.over_values(over_runs, settings, self.tree.unflatten(state))

        def play(t: Array, state: Arrays) -> Arrays:
            return jax.tree.leaves(over_lanes(lambda *lane: one.play(*lane)[0], state, t))

        def record(state: Arrays, t: Array) -> one.Record:
            return over_lanes(lambda policy, _, *lane: one.record(policy, *lane), state, t)

        return Stepper(functools.partial(_rounds, play), record)


def _rounds(
    play: Callable[[Array, Arrays], Arrays], state: Arrays, first: Array, last: Array
) -> Arrays:
    return lax.fori_loop(first, last + 1, play, state)


def choose_form(signature: Signature) -> Form:
    """The scalar form if there is one, unless the variable SPTSJAX_FORM says "array"."""
    wanted = os.environ.get("SPTSJAX_FORM", "auto")
    checks.choice("SPTSJAX_FORM", wanted, ["auto", "array"])
    if wanted == "auto":
        try:
            return ScalarForm(signature, SCALAR_LIMIT)
        except Exception as reason:  # the array form runs whatever JAX can trace
            logging.getLogger("sptsjax").info("Using the array form, because of %r", reason)
    return ArrayForm(signature)
