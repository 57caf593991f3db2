"""Finding the stacks in a carry: arrays of which a step rewrites a row and leaves the rest."""

from typing import NamedTuple, cast

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr

from sptsjax.core.trees import bytes_of

MOST_HELD = 2**29  # bytes of stacks in one block on a CPU, unless a single lane has more
FEWEST_ROWS = 5  # among fewer, selecting is quicker than looking up


def stacks_in(jaxpr: Jaxpr, count: int) -> set[int]:
    """Their places among the carry's `count` leaves, and those of any leaf that copies one."""
    before, after = jaxpr.invars[-1 - count : -1], jaxpr.outvars[:count]
    origins = {id(x): at for at, x in enumerate(before)}
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dynamic_update_slice":
            whole, part = (cast(ShapedArray, x.aval).shape for x in equation.invars[:2])
            is_row = part == (1, *whole[1:]) and whole[0] >= FEWEST_ROWS
            if is_row and id(equation.invars[0]) in origins:
                origins[id(equation.outvars[0])] = origins[id(equation.invars[0])]
    rewritten = {
        at for at, x in enumerate(after) if origins.get(id(x)) == at and x is not before[at]
    }
    return {at for at, x in enumerate(after) if origins.get(id(x)) in rewritten}


class Footprint(NamedTuple):
    """In bytes, of the part of one lane's carry that is needed."""

    held: int
    touched: int  # by a step, which reads one row of each stack
    widest: int  # of those rows and the other arrays


def footprint(leaves: list[jax.ShapeDtypeStruct], needed: list[int], stacks: set[int]) -> Footprint:
    sizes = {at: bytes_of(leaves[at]) for at in needed}
    rows = [size // leaves[at].shape[0] if at in stacks else size for at, size in sizes.items()]
    return Footprint(sum(sizes.values()), sum(rows), max(rows, default=0))
