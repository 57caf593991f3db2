"""The forms in which a block of runs can be advanced.

Both take `settings`, the leaves of (policy, env) with a leading axis of swept values (of length 1
where nothing varies), and `keys`, the words of each run's key. The state is a list of arrays whose
first two axes are (values, runs).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax import round as one
from sptsjax.engine.graph import Graph, ancestors, cell, invariants
from sptsjax.engine.kernels import BY_LANE, BY_RUN, BY_VALUE, SHARED, Block, Lanes, compute
from sptsjax.engine.rewrite import nodes_of, rewrite, variables

Arrays = list[Array]


class Signature(NamedTuple):
    """What configurations must share to be run by one program."""

    tree: Any  # of (policy, env)
    leaves: tuple[jax.ShapeDtypeStruct, ...]  # of one configuration
    swept: tuple[bool, ...]  # whether each leaf may differ between configurations

    def build(self, leaves: Any) -> Any:
        return jax.tree.unflatten(self.tree, leaves)

    def run_shapes(self) -> one.Run:
        return jax.eval_shape(lambda leaves: one.start(*self.build(leaves)), self.leaves)

    def over_values(self, function: Callable[..., Any], settings: Arrays, *rest: Any) -> Any:
        """Map `function(policy, env, *rest)` over the swept values."""
        leaves = [x if swept else x[0] for x, swept in zip(settings, self.swept)]
        axes = [0 if swept else None for swept in self.swept]
        mapped = jax.vmap(lambda xs, *ys: function(*self.build(xs), *ys), (axes, *[0] * len(rest)))
        return mapped(leaves, *rest)


class Stepper(NamedTuple):
    play: Callable[[Arrays, Array], Arrays]
    record: Callable[[Arrays, Array], one.Record]


class Form(Protocol):
    def pack(self, run: one.Run) -> Arrays:
        """The state, from a `Run` whose leaves begin with the axes (values, runs)."""

    def prepare(self, settings: Arrays, keys: Array) -> Stepper:
        """Compute what no round changes, and return the functions of (state, t)."""


class ScalarForm:
    """The round rewritten into scalars. The constructor raises `Unsupported` if it cannot be."""

    def __init__(self, signature: Signature, limit: int) -> None:
        def play_and_record(leaves: Any, words: Array, run: one.Run, t: Array) -> Any:
            policy, env = signature.build(leaves)
            world = one.make_world(env, one.as_key(words))
            return one.play(policy, env, world, run, t)[0], one.record(policy, world, run, t)

        graph = Graph(limit)
        self.swept = signature.swept
        self.settings = [variables(graph, leaf) for leaf in signature.leaves]
        self.words = variables(graph, np.zeros(2, np.uint32))
        self.t = graph.variable(np.int32)
        run = jax.tree.map(lambda like: variables(graph, like), signature.run_shapes())
        after, record = rewrite(
            graph, play_and_record, self.settings, self.words, run, cell(self.t)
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
        self.operations = len(needed)

    def pack(self, run: one.Run) -> Arrays:
        entries = [(x, at) for x in jax.tree.leaves(run) for at in np.ndindex(x.shape[2:])]
        return [x[:, :, *at] for (x, at), kept in zip(entries, self.kept) if kept]

    def prepare(self, settings: Arrays, keys: Array) -> Stepper:
        block = Block(max(map(len, settings)), len(keys))
        inputs = {node: Lanes(BY_RUN, keys[None, :, i]) for i, node in enumerate(self.words)}
        for cells, array, swept in zip(self.settings, settings, self.swept):
            for at, node in np.ndenumerate(cells):
                inputs[node] = Lanes(BY_VALUE if swept else SHARED, array[:, *at, None])
        fixed = invariants(self.next_state + self.recorded, [*self.state, self.t])
        given = dict(zip(fixed, compute(fixed, inputs, block)))

        def evaluate(outputs: Any, state: Arrays, t: Array) -> Arrays:
            now = {node: Lanes(BY_LANE, array) for node, array in zip(self.state, state)}
            now[self.t] = Lanes(SHARED, t.reshape(1, 1))
            return [block.widen(lanes, BY_LANE) for lanes in compute(outputs, given | now, block)]

        return Stepper(
            lambda state, t: evaluate(self.next_state, state, t),
            lambda state, t: one.Record(*evaluate(self.recorded, state, t)),
        )


class ArrayForm:
    """The round as it was written, under `vmap`."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.tree = jax.tree.structure(signature.run_shapes())

    def pack(self, run: one.Run) -> Arrays:
        return jax.tree.leaves(run)

    def prepare(self, settings: Arrays, keys: Array) -> Stepper:
        def over_lanes(function: Callable[..., Any], state: Arrays) -> Any:
            def over_runs(policy: Any, env: Any, run: one.Run) -> Any:
                def single(words: Array, run: one.Run) -> Any:
                    return function(policy, env, one.make_world(env, one.as_key(words)), run)

                return jax.vmap(single)(keys, run)

            return self.signature.over_values(over_runs, settings, self.tree.unflatten(state))

        def play(state: Arrays, t: Array) -> Arrays:
            return jax.tree.leaves(over_lanes(lambda *lane: one.play(*lane, t)[0], state))

        def record(state: Arrays, t: Array) -> one.Record:
            return over_lanes(lambda policy, _, *lane: one.record(policy, *lane, t), state)

        return Stepper(play, record)
