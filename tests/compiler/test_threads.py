"""In a kernel, every scalar operation gives what XLA gives on the CPU, at the edges too."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sptsjax.compiler import threads
from sptsjax.compiler.graph import Graph
from sptsjax.compiler.kernels import operate
from sptsjax.compiler.rules import ELEMENTWISE

INF, NAN = np.inf, np.nan
EDGES = {
    "float32": [
        0,
        1e-9,
        -1e-6,
        0.3,
        -0.5,
        0.9999,
        -0.999999,
        1,
        -1,
        2.5,
        -7,
        9,
        3e9,
        INF,
        -INF,
        NAN,
    ],
    "int32": [0, 1, -1, 2, -2, 3, 5, -7, 31, 32, 33, 100, 10**9, -(10**9), 2**31 - 1, 1 - 2**31],
    "uint32": [0, 1, 2, 3, 5, 7, 9, 16, 31, 32, 33, 100, 10**9, 2**31, 2**31 + 5, 2**32 - 1],
    "bool": [False, True] * 8,
}
BITWISE = {"and", "or", "xor", "not"}
SHIFTS = {op for op in ELEMENTWISE if op.startswith("shift")}
ORDER = {"eq", "ne", "lt", "le", "gt", "ge", "max", "min"}
ARITHMETIC = {"add", "sub", "mul", "div", "rem"}
BINARY = ORDER | ARITHMETIC | SHIFTS | {"and", "or", "xor", "atan2", "nextafter", "pow"}
OPERATIONS = {
    "float32": {*ELEMENTWISE, "pow"} - BITWISE - SHIFTS - {"rem"},
    "int32": ORDER | ARITHMETIC | BITWISE | SHIFTS | {"neg", "abs", "sign"},
    "uint32": ORDER | ARITHMETIC | BITWISE | SHIFTS | {"neg", "sign"},
    "bool": ORDER | BITWISE,
}


def kernel_of_every_operation(dtype, interpreted):
    graph, lanes = Graph(10_000), threads.Threads(interpreted)
    x, y = graph.variable(dtype), graph.variable(dtype)
    nodes = [x.apply(op, *[y] * (op in BINARY)) for op in sorted(OPERATIONS[dtype])]
    nodes += [x.astype(other) for other in EDGES if other != dtype]
    if dtype != "bool":
        others = [other for other in EDGES if other not in (dtype, "bool")]
        nodes += [graph.apply("bitcast", x, dtype=other) for other in others]

    def body(index, given, results):
        lane = index * threads.THREADS
        threads.write(results, lanes.evaluate(nodes, threads.read(given, [x, y], lane)), lane)

    def run(operands):
        results = jax.ShapeDtypeStruct((len(nodes), 256), np.uint32)
        return lanes.launch(body, 2, [threads.to_word(operands)], [results])[0]

    return nodes, jax.jit(run), np.array(list(itertools.product(EDGES[dtype], repeat=2)), dtype).T


@pytest.mark.parametrize("dtype", EDGES)
def test_every_operation_agrees_with_xla(dtype):
    nodes, run, operands = kernel_of_every_operation(dtype, jax.default_backend() == "cpu")
    wrong = []
    for node, words in zip(nodes, np.asarray(run(operands))):
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(
                operate(node, list(jnp.array(operands[: len(node.args)])), (256,))
            )
        found = words != 0 if node.dtype == bool else words.view(node.dtype)
        is_rounded = node.dtype.kind == "f" and node.op not in ("nextafter", "bitcast")
        same = np.isclose(found, expected, 5e-6 * is_rounded, 0, equal_nan=True)
        wrong += [(node.op, *x) for x in zip(*operands[:, ~same], found[~same], expected[~same])][
            :4
        ]
    assert not wrong, "\n".join(" ".join(map(str, case)) for case in wrong)
