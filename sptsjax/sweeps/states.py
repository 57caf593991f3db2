"""The final states that a sweep has kept."""

from collections import defaultdict

import jax
import jax.numpy as jnp

from sptsjax.core.trees import from_outline
from sptsjax.core.types import Leaves, PolicyState, Table
from sptsjax.runtime.source import STATE
from sptsjax.runtime.tasks import Task
from sptsjax.store.schema import ResultSchema


class FinalStates:
    def __init__(self, schema: ResultSchema, shapes: dict[str, PolicyState]) -> None:
        self._schema, self._shapes = schema, shapes
        self._parts: dict[str, list[tuple[range, Leaves]]] = defaultdict(list)  # by key

    def add(self, task: Task, table: Table) -> None:
        leaves = [x for name, x in table.items() if name.startswith(STATE)]
        for row, key in enumerate(task.configurations if self._schema.states else ()):
            self._parts[key].append((task.runs, [x[row] for x in leaves]))

    def get(self, key: str, run: int) -> PolicyState:
        """The run must have been computed."""
        kind = self._schema.configurations[key]["state"]
        shapes = (
            self._shapes[kind] if kind in self._shapes else from_outline(self._schema.states[kind])
        )
        runs, leaves = next(part for part in self._parts[key] if run in part[0])
        # Unless float64 is enabled, JAX would round such a state; NumPy keeps it as it is.
        arrays = [x[run - runs.start].copy() for x in leaves]
        arrays = [jnp.asarray(x) if jnp.result_type(x) == x.dtype else x for x in arrays]
        return jax.tree.unflatten(jax.tree.structure(shapes), arrays)
