"""Rewrite a traced JAX function into a graph of scalars, one primitive at a time."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from sptsjax.compiler.decompositions import DECOMPOSITIONS, decomposed
from sptsjax.compiler.graph import (
    Cells,
    Graph,
    Loop,
    Node,
    Unsupported,
    cell,
    each,
    invariants,
)
from sptsjax.compiler.indexing import select
from sptsjax.compiler.rules import RULES
from sptsjax.compiler.tables import LARGEST_IN_CELLS, Table, Value, cells_of, nodes_in
from sptsjax.compiler.threefry import Key
from sptsjax.core import lapack
from sptsjax.core.types import PyTree

# Primitives that only call another function, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}


def rewrite(graph: Graph, function: Callable[..., Any], *arguments: PyTree) -> PyTree:
    """Call `function` on pytrees of cells, and return its result as a pytree of cells."""
    shapes = jax.tree.map(lambda c: jax.ShapeDtypeStruct(c.shape, _dtype(c)), arguments)
    traced, result = jax.make_jaxpr(function, return_shape=True)(*shapes)
    outputs = _evaluate(graph, traced, jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(result), map(cells_of, outputs))


def variables(graph: Graph, like: jax.Array | np.ndarray | jax.ShapeDtypeStruct) -> Cells:
    """Fresh inputs with the shape and dtype of `like`."""
    graph.admit(8 * like.size)
    return each(lambda _: graph.variable(_plain(like.dtype)), np.empty(like.shape))


def settings(graph: Graph, like: jax.ShapeDtypeStruct) -> Value:
    """`variables`, for an input that no step changes."""
    if like.size > LARGEST_IN_CELLS:
        return Table.variable(graph, like.shape, _plain(like.dtype))
    return variables(graph, like)


def nodes_of(tree: PyTree) -> list[Node]:
    return [node for value in jax.tree.leaves(tree) for node in nodes_in(value)]


def _dtype(value: Value) -> Any:
    if isinstance(value, Table):
        return value.dtype
    return value.flat[0].dtype if value.size else np.float32


def _constant(graph: Graph, value: Any, like: jax.core.ShapedArray) -> Value:
    table = Table(graph, like.shape, _plain(like.dtype), np.asarray(value, like.dtype))
    return table if like.size > LARGEST_IN_CELLS else table.cells


def _type_of(atom: Literal | Var) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, atom.aval)


def _plain(dtype: object) -> np.dtype:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype == np.float16:
        raise Unsupported(f"values of type {dtype}")
    return dtype


def _evaluate(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    if jaxpr.effects:
        raise Unsupported("a side effect")
    values = dict(zip(jaxpr.invars, arguments))
    for variable, constant in zip(jaxpr.constvars, closed.consts):
        values[variable] = _constant(graph, constant, _type_of(variable))

    def read(atom: Literal | Var) -> Value:
        if isinstance(atom, Literal):
            return _constant(graph, atom.val, _type_of(atom))
        return values[atom]

    for equation in needed_equations(jaxpr):
        results = _apply(graph, equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results))
    return [read(atom) for atom in jaxpr.outvars]


def needed_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that the outputs depend on."""
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _apply(graph: Graph, equation: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
    name, params = equation.primitive.name, equation.params
    if equation.primitive is lapack.one_at_a_time:
        name, params = params["routine"].primitive.name, dict(params["routine"].params)
    if name in CALLS:
        return _evaluate(graph, params[CALLS[name]], operands)
    if name in DECOMPOSITIONS:
        return _evaluate(graph, decomposed(equation), operands)
    if name in CONTROL_FLOW:
        return CONTROL_FLOW[name](graph, equation, operands)
    if name not in RULES:
        raise Unsupported(f"the operation {name}")
    aval = _type_of(equation.outvars[0])
    if not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        _plain(aval.dtype)
    if any(0 in operand.shape for operand in operands) and name not in ("concatenate", "pad"):
        raise Unsupported("an empty array")
    if name == "convert_element_type" and _dtype(operands[0]) == aval.dtype:
        return operands
    whole = int(name in ("gather", "dynamic_slice"))  # these read a table as it is
    context = {"graph": graph, "dtype": aval.dtype, "out_shape": aval.shape}
    result = RULES[name](*operands[:whole], *map(cells_of, operands[whole:]), **(params | context))
    return result if isinstance(result, list) else [result]


def _cond(graph: Graph, equation: JaxprEqn, operands: list[Any]) -> list[Value]:
    """Runs take different branches, so compute every branch and select."""
    index, *rest = operands
    if index.item().is_constant:
        return _evaluate(graph, equation.params["branches"][int(index.item().detail)], rest)
    branches, reached = [], graph.reached
    for number, branch in enumerate(equation.params["branches"]):
        graph.reached = reached.apply("and", index.item().apply("eq", number))
        branches.append(_evaluate(graph, branch, rest))
    graph.reached = reached
    return [RULES["select_n"](index, *map(cells_of, cases)) for cases in zip(*branches)]


def _linear_solve(graph: Graph, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    return _evaluate(graph, *parts_of_solve(equation, operands))


def parts_of_solve(equation: JaxprEqn, operands: list[Any]) -> tuple[ClosedJaxpr, list[Any]]:
    """The function that solves a `custom_linear_solve`, and its arguments."""
    counts = equation.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    arguments = operands[first : first + counts.solve] + operands[sum(counts) :]
    return equation.params["jaxprs"].solve, arguments


def parts_of_scan(equation: JaxprEqn, operands: list[Any]) -> tuple[list[Any], ...]:
    """Its constants, its first carry, and what it scans over."""
    body = equation.params["jaxpr"]
    # Inputs and outputs that are scanned over have one more axis outside the body than inside.
    scanned = sum(_type_of(x).ndim > y.ndim for x, y in zip(equation.invars, body.in_avals))
    carried = sum(_type_of(x).ndim == y.ndim for x, y in zip(equation.outvars, body.out_avals))
    end = len(operands) - scanned
    return operands[: end - carried], operands[end - carried : end], operands[end:]


def _scan(graph: Graph, equation: JaxprEqn, operands: list[Value]) -> list[Cells]:
    """Keep a long scan over a counter as a loop. Write out any other."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    fixed, carry, xs = parts_of_scan(equation, operands)
    carried, carry, xs = len(carry), list(map(cells_of, carry)), list(map(cells_of, xs))

    steps = range(length)[:: -1 if equation.params["reverse"] else 1]
    counts = all(x.ndim == 1 and all(map(Node.equals, x, steps)) for x in xs if _is_numeric(x))
    simple = all(map(_is_numeric, carry + xs)) and carried == len(body.out_avals)
    if length > 2 and counts and simple and not equation.params["reverse"]:

        def turn(counter: Node, now: list[Cells]) -> list[Cells]:
            return _in_cells(
                graph, body, fixed + now + [cell(counter.astype(_dtype(x))) for x in xs]
            )

        return _loop(graph, length, carry, turn)
    if length == 0:
        raise Unsupported("an empty scan")
    graph.admit(8 * length)
    ys = {}
    for step in steps:
        results = _in_cells(graph, body, fixed + carry + [x[step, ...] for x in xs])
        carry, ys[step] = results[:carried], results[carried:]
    return carry + [np.stack(y) for y in zip(*(ys[step] for step in range(length)))]


def _while(graph: Graph, equation: JaxprEqn, operands: list[Value]) -> list[Cells]:
    """It goes on while any run does, and a run that has stopped keeps its values."""
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def with_verdict(carry: list[Cells]) -> list[Cells]:
        (goes_on,) = _in_cells(graph, params["cond_jaxpr"], operands[:first] + carry)
        goes_on = each(lambda x: x.apply("and", graph.reached), goes_on)  # elsewhere it may not end
        return [RULES["reduce_or"](goes_on, range(goes_on.ndim)), goes_on, *carry]

    def turn(counter: Node, now: list[Cells]) -> list[Cells]:
        _, goes_on, *carry = now  # under `vmap`, it has an entry for each of the batch
        after = _in_cells(graph, params["body_jaxpr"], operands[first:second] + carry)
        return with_verdict([each(select, goes_on.T, x.T, y.T).T for x, y in zip(after, carry)])

    return _loop(graph, None, with_verdict(list(map(cells_of, operands[second:]))), turn)[2:]


def _loop(
    graph: Graph,
    length: int | None,
    carry: list[Cells],
    turn: Callable[[Node, list[Cells]], list[Cells]],
) -> list[Cells]:
    def each_word(function: Callable[[Node], Node], cells: Cells) -> Cells:
        return each(lambda x: Key(*map(function, x)) if isinstance(x, Key) else function(x), cells)

    def words(arrays: list[Cells]) -> tuple[Node, ...]:
        return tuple(jax.tree.leaves(nodes_of(arrays)))

    counter = graph.variable(np.int32)
    inner = [each_word(lambda node: graph.variable(node.dtype), cells) for cells in carry]
    loop = Loop(length, counter, words(inner), words(turn(counter, inner)))
    outside = invariants(loop.results, (counter, *loop.variables))
    node = Node(graph, "loop", (*words(carry), *outside), None, loop)
    items = {
        variable: Node(graph, "item", (node,), variable.dtype, position)
        for position, variable in enumerate(loop.variables)
    }
    return [each_word(items.__getitem__, cells) for cells in inner]


def _in_cells(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Cells]:
    return list(map(cells_of, _evaluate(graph, closed, arguments)))


def _is_numeric(cells: Cells) -> bool:
    return all(isinstance(entry, Node) for entry in cells.flat)


CONTROL_FLOW: dict[str, Callable[..., Sequence[Value]]] = {
    "cond": _cond,
    "scan": _scan,
    "while": _while,
    "custom_linear_solve": _linear_solve,
}
