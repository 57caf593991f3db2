"""What the compiler is given: a loop for one lane, written in plain JAX."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval

from sptsjax.compiler.stacks import Footprint, footprint, stacks_in
from sptsjax.core.trees import shapes_of
from sptsjax.core.types import KeyWords, Leaves, PyTree

Carry: TypeAlias = PyTree
Records: TypeAlias = dict[str, Array]


class Traced(NamedTuple):
    """The inputs are the settings, the key, the carry and t. `Recurrence.all` gives the outputs."""

    jaxpr: ClosedJaxpr
    records: dict[str, jax.ShapeDtypeStruct]


class Recurrence:
    """For t = 1, 2, ...: carry = step(settings, key, carry, t). Now and then, `record` reads it.

    A lane is one key with one value of the settings. Those that are not `swept` have the same
    value in every lane.
    """

    stops_at_every_step = False  # a promise that saves a loop between records
    longest_call = int(np.iinfo(np.int32).max)  # steps; a promise that saves a kernel memory

    def __init__(self, settings: Sequence[jax.ShapeDtypeStruct], swept: Sequence[bool]) -> None:
        self.settings, self.swept = list(settings), tuple(swept)

    def start(self, settings: Leaves) -> Carry:
        raise NotImplementedError

    def step(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Carry:
        raise NotImplementedError

    def record(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Records:
        """What to keep of the carry that step t left."""
        raise NotImplementedError

    def kept(self, carry: Carry) -> PyTree:
        """The part of the carry that is wanted at the end, even if no record depends on it."""
        return ()

    def all(
        self, settings: Leaves, key: KeyWords, carry: Carry, t: Array
    ) -> tuple[Carry, Records, Carry]:
        """The next carry, the records of this one, and the first: all that a program computes."""
        arguments = settings, key, carry, t
        return self.step(*arguments), self.record(*arguments), self.start(settings)

    @functools.cached_property
    def carry(self) -> Carry:
        """Its shapes."""
        return shapes_of(jax.eval_shape(self.start, self.settings))

    @functools.cached_property
    def traced(self) -> Traced:
        arguments = self.settings, np.zeros(2, np.uint32), self.carry, np.int32(1)
        jaxpr, (_, records, _) = jax.make_jaxpr(self.all, return_shape=True)(*arguments)
        return Traced(jaxpr, shapes_of(records))

    @functools.cached_property
    def kept_leaves(self) -> list[int]:
        """Where each leaf that is `kept` lies among the carry's."""
        leaves, tree = jax.tree.flatten(self.carry)
        return jax.tree.leaves(self.kept(jax.tree.unflatten(tree, range(len(leaves)))))

    @functools.cached_property
    def needed_leaves(self) -> list[int]:
        """The same for those that are kept, or that a record depends on."""
        jaxpr, records = self.traced
        count, last = len(jax.tree.leaves(self.carry)), len(jaxpr.in_avals) - 1  # that one is t
        return needed_leaves(jaxpr, range(last - count, last), len(records), self.kept_leaves)

    @functools.cached_property
    def stacks(self) -> set[int]:
        """The same for those of which a step rewrites one row."""
        return stacks_in(self.traced.jaxpr.jaxpr, len(jax.tree.leaves(self.carry)))

    @functools.cached_property
    def footprint(self) -> Footprint:
        return footprint(jax.tree.leaves(self.carry), self.needed_leaves, self.stacks)

    def over_values(
        self, function: Callable[..., PyTree], values: int, settings: Leaves, *rest: PyTree
    ) -> PyTree:
        """Map `function(settings, *rest)` over the leading axis, that of the swept values."""
        leaves = [x if swept else x[0] for x, swept in zip(settings, self.swept)]
        axes = [0 if swept else None for swept in self.swept]
        return jax.vmap(function, (axes, *[0] * len(rest)), axis_size=values)(leaves, *rest)


def needed_leaves(step: ClosedJaxpr, carry: range, records: int, kept: Iterable[int]) -> list[int]:
    """Which leaves of a carry are kept, or can reach a record after any number of steps.

    `carry` is their place among the step's inputs. Its results begin with the next carry, and
    then the records.
    """
    needed, recorded = set(kept), range(len(carry), len(carry) + records)
    while True:
        wanted = [at in needed or at in recorded for at in range(len(step.out_avals))]
        _, is_read = partial_eval.dce_jaxpr(step.jaxpr, wanted)
        read = {leaf for leaf, at in enumerate(carry) if is_read[at]}
        if read <= needed:
            return sorted(needed)
        needed |= read
