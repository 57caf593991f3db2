"""Rewrite a traced JAX function into a graph of scalars, one primitive at a time."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from sptsjax.compiler.graph import Cells, Graph, Loop, Node, Unsupported, cell, each, invariants
from sptsjax.compiler.rules import RULES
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
    return jax.tree.unflatten(jax.tree.structure(result), outputs)


def variables(graph: Graph, like: jax.Array | np.ndarray | jax.ShapeDtypeStruct) -> Cells:
    """Fresh inputs with the shape and dtype of `like`."""
    graph.admit(8 * like.size)
    return each(lambda _: graph.variable(_plain(like.dtype)), np.empty(like.shape))


def nodes_of(tree: PyTree) -> list[Node]:
    return [node for cells in jax.tree.leaves(tree) for node in cells.flat]


def _dtype(cells: Cells) -> Any:
    return cells.flat[0].dtype if cells.size else np.float32


def _type_of(atom: Literal | Var) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, atom.aval)


def _plain(dtype: object) -> np.dtype:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype == np.float16:
        raise Unsupported(f"values of type {dtype}")
    return dtype


def _evaluate(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Cells]) -> list[Cells]:
    jaxpr = closed.jaxpr
    if jaxpr.effects:
        raise Unsupported("a side effect")
    values = dict(zip(jaxpr.invars, arguments))
    for variable, constant in zip(jaxpr.constvars, closed.consts):
        values[variable] = graph.constants(constant, _plain(_type_of(variable).dtype))

    def read(atom: Literal | Var) -> Cells:
        if isinstance(atom, Literal):
            return graph.constants(atom.val, _plain(_type_of(atom).dtype))
        return values[atom]

    for equation in _needed(jaxpr):
        results = _apply(graph, equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results))
    return [read(atom) for atom in jaxpr.outvars]


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that the outputs depend on."""
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _apply(graph: Graph, equation: JaxprEqn, operands: list[Cells]) -> list[Cells]:
    name, params = equation.primitive.name, equation.params
    if equation.primitive is lapack.one_at_a_time:
        name, params = params["routine"].primitive.name, dict(params["routine"].params)
    if name in CALLS:
        return _evaluate(graph, params[CALLS[name]], operands)
    if name in CONTROL_FLOW:
        return CONTROL_FLOW[name](graph, equation, operands)
    if name not in RULES:
        raise Unsupported(f"the operation {name}")
    aval = _type_of(equation.outvars[0])
    if not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        _plain(aval.dtype)
    if any(operand.size == 0 for operand in operands) and name not in ("concatenate", "pad"):
        raise Unsupported("an empty array")
    context = {"graph": graph, "dtype": aval.dtype, "out_shape": aval.shape}
    result = RULES[name](*operands, **(params | context))
    return result if isinstance(result, list) else [result]


def _cond(graph: Graph, equation: JaxprEqn, operands: list[Cells]) -> list[Cells]:
    """Runs take different branches, so compute every branch and select."""
    index, *rest = operands
    if index.item().is_constant:
        return _evaluate(graph, equation.params["branches"][int(index.item().detail)], rest)
    branches = [_evaluate(graph, branch, rest) for branch in equation.params["branches"]]
    return [RULES["select_n"](index, *cases) for cases in zip(*branches)]


def _linear_solve(graph: Graph, equation: JaxprEqn, operands: list[Cells]) -> list[Cells]:
    counts = equation.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    arguments = operands[first : first + counts.solve] + operands[sum(counts) :]
    return _evaluate(graph, equation.params["jaxprs"].solve, arguments)


def _scan(graph: Graph, equation: JaxprEqn, operands: list[Cells]) -> list[Cells]:
    """Keep a long scan over a counter as a loop. Write out any other."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    # Inputs and outputs that are scanned over have one more axis outside the body than inside.
    scanned = sum(x.ndim > aval.ndim for x, aval in zip(operands, body.in_avals))
    carried = sum(_type_of(x).ndim == y.ndim for x, y in zip(equation.outvars, body.out_avals))
    end = len(operands) - scanned
    fixed, carry, xs = operands[: end - carried], operands[end - carried : end], operands[end:]

    steps = range(length)[:: -1 if equation.params["reverse"] else 1]
    counts = all(x.ndim == 1 and all(map(Node.equals, x, steps)) for x in xs if _is_numeric(x))
    simple = all(map(_is_numeric, carry + xs)) and carried == len(body.out_avals)
    if length > 2 and counts and simple and not equation.params["reverse"]:
        return _loop(graph, body, length, fixed, carry, xs)
    if length == 0:
        raise Unsupported("an empty scan")
    graph.admit(8 * length)
    ys = {}
    for step in steps:
        results = _evaluate(graph, body, fixed + carry + [x[step, ...] for x in xs])
        carry, ys[step] = results[:carried], results[carried:]
    return carry + [np.stack(y) for y in zip(*(ys[step] for step in range(length)))]


def _loop(
    graph: Graph,
    body: ClosedJaxpr,
    length: int,
    fixed: list[Cells],
    carry: list[Cells],
    xs: list[Cells],
) -> list[Cells]:
    counter = graph.variable(np.int32)
    inner = [each(lambda node: graph.variable(node.dtype), cells) for cells in carry]
    outputs = _evaluate(graph, body, fixed + inner + [cell(counter.astype(_dtype(x))) for x in xs])
    loop = Loop(length, counter, tuple(nodes_of(inner)), tuple(nodes_of(outputs)))
    outside = invariants(loop.results, (counter, *loop.variables))
    node = Node(graph, "loop", (*nodes_of(carry), *outside), None, loop)
    items = {
        variable: Node(graph, "item", (node,), variable.dtype, position)
        for position, variable in enumerate(loop.variables)
    }
    return [each(items.get, cells) for cells in inner]


def _is_numeric(cells: Cells) -> bool:
    return all(isinstance(entry, Node) for entry in cells.flat)


CONTROL_FLOW = {"cond": _cond, "scan": _scan, "custom_linear_solve": _linear_solve}
