"""Run a function that was written for one lane with the lanes as the last axis of every array.

`vmap` puts the lanes first, and each small matrix then goes to a library by itself. With the lanes
last, every loop that XLA makes ends in one whole vector. An array that is the same in every lane
has length 1 on that axis. An operation with no rule goes through `vmap`, and costs only its time.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.interpreters import partial_eval

from sptsjax.compiler.column_rules import RULES, Column, Words
from sptsjax.compiler.decompositions import DECOMPOSITIONS, decomposed
from sptsjax.compiler.rewrite import CALLS, needed_equations, parts_of_scan, parts_of_solve
from sptsjax.compiler.rules import ELEMENTWISE
from sptsjax.core import lapack
from sptsjax.core.column_sums import at_hand, stored, widen
from sptsjax.core.operations import COLUMNS, SCALARS
from sptsjax.core.types import PyTree

Columns: TypeAlias = list[Column]
Done: TypeAlias = dict[object, Any]  # results, by the operation and its operands

# The lanes that take the branch being built. In any other, a loop might never end.
_reached = contextvars.ContextVar[Array | bool]("reached", default=True)


class Stack(NamedTuple):
    """An array that keeps its lanes first, so that each lane's row lies in one piece of memory."""

    array: Array


def call(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`function` in every lane. Each argument and each result has the lanes as its last axis.

    The exception is a `Stack`, which stays one when a row of it is written.
    """

    def of_one_lane(x: Column) -> jax.ShapeDtypeStruct:
        shape, like = (x.array.shape[1:], x.array) if _is_stack(x) else (x.shape[:-1], x)
        return jax.ShapeDtypeStruct(shape, like.dtype)

    shapes = jax.tree.map(of_one_lane, arguments, is_leaf=_is_stack)
    traced, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    inputs = list(map(_as_column, jax.tree.leaves(jax.tree.map(at_hand, arguments), _is_stack)))
    outputs = [
        x if _is_stack(x) else _in_lanes(x, _lanes_of(inputs)) for x in _evaluate(traced, inputs)
    ]
    return jax.tree.unflatten(jax.tree.structure(results), map(_as_array, outputs))


def _evaluate(
    closed: ClosedJaxpr, arguments: Sequence[Column], done: Done | None = None
) -> Columns:
    """What was `done` before is not done again. XLA cannot see that across our barriers."""
    jaxpr, known = closed.jaxpr, {} if done is None else done
    values = dict(zip(jaxpr.invars, arguments))
    for variable, constant in zip(jaxpr.constvars, closed.consts):
        values[variable] = _as_column(lax.expand_dims(constant, [-1]))

    def read(atom: Any) -> Column:
        if not isinstance(atom, Literal):
            return values[atom]
        like: Any = atom.aval
        if (key := (like, np.asarray(atom.val, like.dtype).tobytes())) not in known:
            known[key] = jnp.asarray(atom.val, like.dtype)[..., None]
        return known[key]

    for equation in jaxpr.eqns if jaxpr.effects else needed_equations(jaxpr):
        operands = list(map(read, equation.invars))
        key = equation.primitive, *equation.params.items(), *map(id, operands)
        if equation.effects or key not in known:
            known[key] = _apply(equation, operands, known), operands  # these keep their ids
        values.update(zip(equation.outvars, known[key][0]))
    return list(map(read, jaxpr.outvars))


def _apply(equation: JaxprEqn, operands: Columns, done: Done) -> Columns:
    primitive, params = equation.primitive, equation.params
    if primitive is lapack.one_at_a_time:
        primitive, params = params["routine"].primitive, dict(params["routine"].params)
    if primitive.name == "cond" and (branch := _our_branch(equation)):
        return _evaluate(branch, operands[1:], done)
    if any(map(_is_stack, operands)):
        return (_scan if _only_reads_stacks(equation, operands) else _by_vmap)(equation, operands)
    if primitive.name in CALLS:
        return _evaluate(params[CALLS[primitive.name]], operands, done)
    if primitive.name in DECOMPOSITIONS:
        return _evaluate(decomposed(equation), operands)
    results: Any = NotImplemented
    types: Any = [x.aval for x in (*equation.outvars, *equation.invars)]
    if primitive.name in CONTROL_FLOW:
        results = CONTROL_FLOW[primitive.name](equation, operands)
    elif primitive.name in RULES and all(x.size for x in types):
        results = RULES[primitive.name](primitive, types[0], params, *operands)
    if results is NotImplemented:
        return _by_vmap(equation, operands)
    return results if isinstance(results, list) else [results]


def _only_reads_stacks(equation: JaxprEqn, operands: Columns) -> bool:
    if equation.primitive.name != "scan":
        return False
    _, carry, xs = parts_of_scan(equation, operands)
    return not any(map(_is_stack, carry + xs))


def _by_vmap(equation: JaxprEqn, operands: Columns) -> Columns:
    def bind(*arrays: Array) -> list[Array]:
        inputs = {x: array for x, array in zip(equation.invars, arrays) if isinstance(x, Var)}
        alone = _EMPTY.replace(
            invars=list(inputs), outvars=equation.outvars, eqns=[equation], effects=equation.effects
        )
        return jax.core.eval_jaxpr(alone, [], *inputs.values())

    def with_axis(x: Column) -> tuple[Array, int | None]:
        if _is_stack(x):
            return x.array, 0
        return (_as_array(x), -1) if _lanes_of(x) > 1 else (_as_array(x)[..., 0], None)

    if not any(map(_is_stack, operands)):
        operands = lax.optimization_barrier(operands)
    arrays, axes = zip(*map(with_axis, operands)) if operands else ((), ())
    if equation.primitive.name == "dynamic_update_slice" and _is_stack(operands[0]):
        return [Stack(at_hand(*jax.vmap(bind, axes)(*arrays)))]
    results = jax.vmap(bind, axes, -1, axis_size=_lanes_of(operands))(*arrays)
    return lax.optimization_barrier(list(map(_as_column, results)))


_EMPTY = jax.make_jaxpr(lambda: ())().jaxpr


def _is_stack(column: object) -> bool:
    return isinstance(column, Stack)


def _as_column(array: Column) -> Column:
    if _is_stack(array):
        return array
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    if is_key and jax.random.key_impl(array) == "threefry2x32":
        return Words(*jnp.moveaxis(jax.random.key_data(array), -1, 0))
    return array


def _as_array(column: Column) -> Array:
    if isinstance(column, Words):
        return jax.random.wrap_key_data(jnp.stack(column, -1), impl="threefry2x32")
    return column


def _lanes_of(columns: PyTree) -> int:
    arrays = jax.tree.leaves(columns, _is_stack)
    return max((len(x.array) if _is_stack(x) else x.shape[-1] for x in arrays), default=1)


def _lanes_in_play(operands: Columns) -> int:
    return max(_lanes_of(operands), jnp.size(_reached.get()))


def _in_lanes(columns: PyTree, lanes: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], lanes)), columns)


def _our_branch(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Of a choice by `either`."""
    branches, platforms = (
        equation.params["branches"],
        equation.params.get("branches_platforms") or (),
    )
    ours = (x for x, names in zip(branches, platforms) if COLUMNS in (names or ()))
    return next(ours, branches[-1] if _is_ours(platforms) else None)


def _cond(equation: JaxprEqn, operands: Columns) -> Columns:
    index, *rest = operands
    branches = equation.params["branches"]
    if equation.effects or equation.params.get("branches_platforms"):
        return NotImplemented

    def taking(number: int, branch: ClosedJaxpr) -> Columns:
        _reached.set(_reached.get() & (index == number))
        return _evaluate(branch, rest)

    cases = zip(*(contextvars.copy_context().run(taking, *x) for x in enumerate(branches)))
    return [jax.tree.map(lambda *xs: _select(index, *xs), *case) for case in cases]


def _is_ours(platforms: Any) -> bool:
    return any(SCALARS in (names or ()) for names in platforms)


def _select(which: Array, *cases: Array) -> Array:
    shape = jnp.broadcast_shapes(which.shape, *(x.shape for x in cases))
    return lax.select_n(*(widen(x, shape) for x in (which, *cases)))


def _linear_solve(equation: JaxprEqn, operands: Columns) -> Columns:
    return _evaluate(*parts_of_solve(equation, operands))


def _scan(equation: JaxprEqn, operands: Columns) -> Columns:
    body, params = equation.params["jaxpr"], equation.params
    fixed, carry, xs = parts_of_scan(equation, operands)
    lanes, (fixed, xs) = _lanes_in_play(operands), jax.tree.map(stored, (fixed, xs))
    # A loop's counter stays the same in every lane, so that indexing with it costs nothing.
    is_shared = [
        _lanes_of(x) == 1 and _counts(body, len(fixed) + at, at) for at, x in enumerate(carry)
    ]

    def settle(carry: Columns) -> Columns:
        return [x if shared else _in_lanes(x, lanes) for x, shared in zip(carry, is_shared)]

    def step(carry: Columns, x: Columns) -> tuple[Columns, Columns]:
        results = _evaluate(body, [*fixed, *jax.tree.map(at_hand, carry + x)])
        return settle(results[: len(carry)]), results[len(carry) :]

    carry, ys = lax.scan(step, settle(carry), xs, params["length"], params["reverse"])
    return carry + ys


def _counts(body: ClosedJaxpr, argument: int, result: int) -> bool:
    """Whether this result is computed from that argument alone, and by no loop."""
    jaxpr = body.jaxpr
    part, is_read = partial_eval.dce_jaxpr(
        jaxpr, [at == result for at in range(len(jaxpr.outvars))]
    )
    is_plain = all(x.primitive.name in ELEMENTWISE for x in part.eqns)
    return is_plain and not any(is_read[:argument] + is_read[argument + 1 :])


def _while(equation: JaxprEqn, operands: Columns) -> Columns:
    """It goes on while any lane does, and a lane that has stopped keeps its values."""
    params, lanes = equation.params, _lanes_in_play(operands)
    if equation.effects:
        return NotImplemented
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def with_verdict(carry: Columns) -> tuple[Array, Columns]:
        (goes_on,) = _evaluate(params["cond_jaxpr"], operands[:first] + carry)
        return _in_lanes((goes_on & _reached.get(), carry), lanes)

    def step(state: tuple[Array, Columns]) -> tuple[Array, Columns]:
        goes_on, carry = state
        after = _evaluate(params["body_jaxpr"], operands[first:second] + carry)

        def unless_stopped(old: Array, new: Array) -> Array:
            # Under `vmap`, the verdict has an entry for each of the batch.
            return _select(
                jnp.expand_dims(goes_on, range(goes_on.ndim - 1, old.ndim - 1)), old, new
            )

        return with_verdict(jax.tree.map(unless_stopped, carry, after))

    return lax.while_loop(lambda state: state[0].any(), step, with_verdict(operands[second:]))[1]


CONTROL_FLOW = {"cond": _cond, "scan": _scan, "while": _while, "custom_linear_solve": _linear_solve}
