"""A recurrence's step and records, rewritten into one graph of scalars. Back ends start here."""

import jax
import numpy as np
from jax import Array

from sptsjax.compiler.graph import Graph, Node, Unsupported, ancestors, cell
from sptsjax.compiler.recurrence import Carry, Records, Recurrence
from sptsjax.compiler.rewrite import nodes_of, rewrite, settings, variables
from sptsjax.core.trees import filled_out, leaves_at, numpy_for
from sptsjax.core.types import Leaves

SCALAR_LIMIT = 40_000  # operations; this many take about 20 s to compile
MOST_CARRIED = 2000  # numbers of state; with an array for each, more would outgrow the cache
MOST_BEFORE_PRUNING = 3 * MOST_CARRIED  # half of a triangle is never needed


class ScalarStep:
    """`next_state` and `recorded` are functions of `state`, `t`, the key's `words` and `settings`.

    The state holds only the numbers of the carry that a record depends on, or that are kept. The
    constructor raises `Unsupported` if there is no such graph.
    """

    def __init__(self, recurrence: Recurrence) -> None:
        graph = Graph(3 * SCALAR_LIMIT)  # much of what is built is never needed
        self.recurrence = recurrence
        self.settings = [settings(graph, leaf) for leaf in recurrence.settings]
        self.words = variables(graph, np.zeros(2, np.uint32))
        self.t = graph.variable(np.int32)
        places = recurrence.needed_leaves
        likes = leaves_at(recurrence.carry, places)
        if sum(like.size for like in likes) > MOST_BEFORE_PRUNING:
            raise Unsupported(f"a state of more than {MOST_BEFORE_PRUNING:,} numbers")
        carry = [variables(graph, like) for like in likes]

        def step(settings: Leaves, key: Array, leaves: Leaves, t: Array) -> tuple[Leaves, Records]:
            lane = settings, key, filled_out(recurrence.carry, places, leaves), t
            return leaves_at(recurrence.step(*lane), places), recurrence.record(*lane)

        after, records = rewrite(graph, step, self.settings, self.words, carry, cell(self.t))
        self.records = [nodes_of(cells) for cells in jax.tree.leaves(records)]
        self.recorded = nodes_of(records)
        self._kept = [carry[places.index(leaf)] for leaf in recurrence.kept_leaves]

        successor = dict(zip(nodes_of(carry), nodes_of(after)))
        needed: set[Node] = set()
        # Kept numbers that end as constants, or as copies of others, need not be carried for that.
        self._last = {x: successor[x] for x in nodes_of(self._kept)}
        distinct = {y: x for x, y in self._last.items() if not y.is_constant}
        pending = self.recorded + list(distinct.values())
        while pending:
            found = ancestors(pending, needed)
            needed.update(found)
            pending = [successor[node] for node in found if node in successor]
        self._is_carried = [node in needed for node in successor]
        self.state = [node for node in successor if node in needed]
        self.next_state = [successor[node] for node in self.state]
        self.nodes = _with_loop_bodies(needed)
        if len(self.nodes) > SCALAR_LIMIT:
            raise Unsupported(f"more than {SCALAR_LIMIT:,} scalar operations")
        if max(len(self.state), len(self.recorded)) > MOST_CARRIED:
            raise Unsupported(f"a state or a record of more than {MOST_CARRIED:,} numbers")

    def state_of(self, carry: Carry) -> Leaves:
        """An array for each node of `state`, from leaves that begin with (values, runs)."""
        leaves = leaves_at(carry, self.recurrence.needed_leaves)
        entries = [(x, at) for x in leaves for at in np.ndindex(x.shape[2:])]
        return [x[:, :, *at] for (x, at), carried in zip(entries, self._is_carried) if carried]

    def kept_of(self, state: Leaves) -> list[np.ndarray]:
        """The leaves of the carry that are kept, from an array for each node of `state`."""
        xp, lanes, ends = numpy_for(*state), state[0].shape, dict(zip(self.next_state, state))
        arrays = {
            x: np.broadcast_to(y.detail, lanes) if y.is_constant else ends[y]
            for x, y in self._last.items()
        }
        likes = jax.tree.leaves(self.recurrence.kept(self.recurrence.carry))
        stacks = (
            xp.array([arrays[x] for x in cells.flat], like.dtype).reshape(like.size, *lanes)
            for cells, like in zip(self._kept, likes)
        )
        return [xp.moveaxis(x, 0, -1).reshape(lanes + c.shape) for x, c in zip(stacks, self._kept)]


def _with_loop_bodies(nodes: set[Node]) -> set[Node]:
    loops = [node for node in nodes if node.op == "loop"]
    bodies = (ancestors(loop.detail.results, loop.args) for loop in loops)
    return nodes.union(*(_with_loop_bodies(set(body)) for body in bodies))
