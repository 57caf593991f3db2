"""The scalar rewrite and the columns compute what JAX computes."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from sptsjax.compiler import columns
from sptsjax.compiler.fusion import COLUMN_OPTIONS, CPU_OPTIONS
from sptsjax.compiler.graph import Graph, Unsupported
from sptsjax.compiler.kernels import Block, Lanes, compute
from sptsjax.compiler.rewrite import nodes_of, rewrite, variables
from sptsjax.compiler.schedule import BY_LANE, BY_RUN, Limits, schedule

RUNS = 16
RNG = np.random.default_rng(0)
INPUTS = (
    RNG.normal(size=(RUNS, 3, 3)).astype(np.float32),
    RNG.normal(size=(RUNS, 3)).astype(np.float32),
    RNG.integers(-4, 5, RUNS, np.int32),  # in range, negative and out of range
    RNG.integers(0, 2**32, (RUNS, 2), np.uint32),
)


def in_scalars(function):
    """Each number that it returns, as a vector of runs."""
    graph = Graph(100_000)
    cells = [variables(graph, array[0]) for array in INPUTS]
    outputs = nodes_of(rewrite(graph, function, *cells))

    def rewritten(vectors):
        known = {node: Lanes(BY_RUN, vector) for node, vector in zip(nodes_of(cells), vectors)}
        block = Block(1, RUNS)
        return [block.widen(lanes, BY_LANE)[0] for lanes in compute(outputs, known, block)]

    vectors = [vector[None] for array in INPUTS for vector in array.reshape(RUNS, -1).T]
    return jax.jit(rewritten).lower(vectors).compile(CPU_OPTIONS)(vectors)


def in_columns(function):
    inputs = [np.moveaxis(array, 0, -1) for array in INPUTS]
    lowered = jax.jit(functools.partial(columns.call, function)).lower(*inputs)
    results = jax.tree.leaves(lowered.compile(COLUMN_OPTIONS)(*inputs))
    return [vector for array in results for vector in np.reshape(array, (-1, RUNS))]


def assert_agrees(form, function):
    def wrapped(a, x, i, words):
        return function(a, x, i, jax.random.wrap_key_data(words))

    ours = form(wrapped)
    plain = jax.tree.leaves(jax.jit(lambda *xs: lax.map(lambda x: wrapped(*x), xs))(*INPUTS))
    theirs = [column for array in plain for column in np.reshape(array, (RUNS, -1)).T]
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs):
        assert mine.dtype == expected.dtype
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(mine, expected, rtol=2e-4, atol=2e-5)
        else:
            np.testing.assert_array_equal(mine, expected)


def linear_algebra(a, x, i, key):
    B = a @ a.T + jnp.eye(3)
    L = jnp.linalg.cholesky(B)
    solves = [
        lax.linalg.triangular_solve(
            B, a, left_side=left, lower=lower, transpose_a=transpose, unit_diagonal=left == lower
        )
        for left in (False, True)
        for lower in (False, True)
        for transpose in (False, True)
    ]
    pivoted = jnp.linalg.solve(B[::-1], x), jnp.linalg.inv(B)
    products = jnp.einsum("ij,ij->i", a, B), jnp.einsum("ij,k->kji", a, x)
    return L, jsl.cho_solve((L, True), x), solves, pivoted, products


def indexing(a, x, i, key):
    reads = a[i], a[:, i], a[i, i], x.at[i].get(mode="fill", fill_value=7), a[jnp.array([2, 0])]
    writes = x.at[i].set(9), a.at[i].add(x), a.at[:, i].set(x, mode="clip")
    windows = lax.dynamic_slice(a, (i, 1), (2, 2)), lax.dynamic_update_slice(x, a[0, :2], (i,))
    along = jnp.take_along_axis(a, a.argmax(1)[:, None], 1)
    return reads, writes, windows, along, jnp.diag(a), jnp.diag(x), jax.nn.one_hot(i, 3)


def shapes_and_reductions(a, x, i, key):
    shaped = jnp.pad(a, 1), jnp.tile(x, 2), a[::-1, ::2], jnp.roll(x, 1), jnp.split(x, [1]), [*a]
    reduced = a.sum(0), a.prod(), a.min(1), (a > 0).any(0), a.argmin(0), x.var(), a.cumsum(1)
    return shaped, reduced, lax.cummax(x, reverse=True), jax.nn.softmax(x), jnp.tril(a)


def control_flow(a, x, i, key):
    looped = lax.fori_loop(0, 5, lambda k, y: jnp.tanh(a @ y) + k, x)
    scanned = lax.scan(lambda total, row: (total + row, total @ row), x, a, reverse=True)
    switched = lax.switch(i, [jnp.sin, jnp.cos, jnp.negative], x)
    return looped, scanned, switched, lax.cond(i > 0, lambda: x, lambda: a[0]), 0.9**i, x**-2


def randomness(a, x, i, key):
    first, second = jax.random.split(jax.random.fold_in(key, i + 4))
    bits = jax.random.bits(first, (2, 3)), jax.random.bits(first, (2,), jnp.uint8)
    floats = jax.random.normal(second, (5,)) * x[0], jax.random.uniform(second)
    choices = jax.random.randint(key, (4,), 0, 7), jax.random.categorical(key, x)
    return bits, floats, choices, jax.random.bernoulli(key, 0.3, (6,))


def not_finite(a, x, i, key):
    nan, inf = jnp.log(x), 1 / (x * (i > 0))
    hidden = nan * 0, inf * 0, nan - nan, inf - inf, jnp.eye(3) @ nan, 1 / (0 - 0 * x)
    compared = nan.max(), nan.min(), nan.argmax(), jnp.maximum(nan, -jnp.inf), jnp.clip(nan, 0, 1)
    indefinite = jnp.linalg.cholesky(a @ a.T - 0.2 * jnp.eye(3))
    return hidden, compared, jnp.where(x > 0, nan * 0, 1), indefinite


def sorting(a, x, i, key):
    tied = jnp.round(jnp.append(a, jnp.log(x)))  # with -0 and NaN
    ranks = jnp.argsort(tied), jnp.argsort(a, 0, descending=True), jnp.lexsort((x, x > 0))
    found = jnp.searchsorted(jnp.sort(tied), x), jnp.interp(x, jnp.arange(-2.0, 3), tied[:5])
    return (
        jnp.sort(tied),
        ranks,
        jnp.median(a),
        lax.top_k(jnp.where(a > 1, -np.nan, jnp.round(a)).ravel(), 4),
        found,
        jnp.tile(x, 7).argsort(),
    )


def open_ended_loops(a, x, i, key):
    def halve(y):
        return lax.while_loop(lambda y: jnp.abs(y).max() > 0.1, lambda y: y / 2, y)

    counted = lax.fori_loop(0, i, lambda k, total: total + k * x, a[0])
    return (
        halve(x),
        jax.vmap(halve)(a),
        counted,
        lax.while_loop(lambda k: k < 3, lambda k: k + 1, 0),
    )


def a_loop_that_its_guard_skips(a, x, i, key):
    def doubled():
        return lax.while_loop(lambda y: y < 5, lambda y: 2 * y, x[0])

    def in_a_scan():
        return lax.fori_loop(0, 3, lambda k, y: lax.while_loop(lambda y: y < k, jnp.exp, y), 0.0)

    return lax.cond(x[0] > 0, doubled, in_a_scan)


def rejection_and_choice(a, x, i, key):
    draws = jax.random.beta(key, 0.5 + x * x, 2.0), jax.random.t(key, 3.0)
    weights = jax.nn.softmax(x)
    chosen = jax.random.choice(key, a, p=weights), jax.random.choice(key, 6, (2,), replace=False)
    return draws, chosen, jax.random.permutation(key, x)


TABLE = RNG.normal(size=(5000, 3)).astype(np.float32)


def large_tables(a, x, i, key):
    table, rows = jnp.asarray(TABLE), jax.random.randint(key, (4,), 0, 5000)
    looped = lax.fori_loop(0, 3, lambda k, total: total + table[rows[0] - k], x)
    return table[rows] @ x, table[i, 1], table[7], looped, jnp.asarray(TABLE[:100]).T @ TABLE[:100]


def special_functions(a, x, i, key):
    p, n = jax.nn.sigmoid(x), i.astype(np.uint32)
    plain = jnp.round, jnp.exp2, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.cosh
    more = jnp.arcsinh, jnp.arctanh, jnp.cbrt, lax.lgamma, lax.digamma, lax.round
    scattered = x.at[i].mul(2), x.at[i].max(0), a.at[i].min(x)
    others = (
        jnp.arccosh(p + 1),
        lax.population_count(n),
        lax.clz(n),
        jnp.round(i / 2),
        lax.round(i / 2),
    )
    more += (
        lax.bessel_i0e,
        lax.bessel_i1e,
        lambda p: lax.igamma(p, p + 1),
        lambda p: lax.igammac(p, p),
    )
    of_rows = jnp.sinh(jax.random.normal(key, (5,)))
    return [function(p) for function in plain + more], scattered, others, of_rows


FAMILIES = [linear_algebra, indexing, shapes_and_reductions, control_flow, randomness, not_finite]
FAMILIES += [a_loop_that_its_guard_skips]
FAMILIES += [sorting, open_ended_loops, rejection_and_choice, large_tables, special_functions]


@pytest.mark.parametrize("function", FAMILIES)
@pytest.mark.parametrize("form", [in_scalars, pytest.param(in_columns, marks=pytest.mark.slow)])
def test_each_family_of_rules(function, form):
    assert_agrees(form, function)


def long_axes(a, x, i, key):
    """Past one panel and one group of terms, with some left over."""
    rows = jax.random.normal(key, (19, 27))
    B = rows @ rows.T + jnp.eye(19)
    L = jnp.linalg.cholesky(B)
    solves = jsl.solve_triangular(L, rows, lower=True), jsl.cho_solve((L, True), rows[:, 0])
    sums = rows.sum(1), rows.argmax(1), rows.cumsum(1), lax.cumsum(rows, 0, reverse=True)
    return L, solves, sums, rows[i], jnp.linalg.cholesky(B - 4 * jnp.eye(19))[0, 0] > 0


def libraries(a, x, i, key):
    B = a @ a.T + jnp.eye(3)
    other_key = jax.random.wrap_key_data(jnp.tile(jax.random.key_data(key), 2), impl="rbg")
    return (
        jnp.linalg.eigvalsh(B),
        abs(jnp.fft.fft(x)),
        lax.cumlogsumexp(a, 1),
        jax.random.key_data(other_key),
    )


@pytest.mark.parametrize("function", [long_axes, libraries])
@pytest.mark.slow
def test_columns_take_what_scalars_cannot(function):
    assert_agrees(in_columns, function)


STEPS = [
    lambda a, x, i: (a, jnp.tanh(a @ x)),
    lambda a, x, i: (a.T * 0.5 + jnp.outer(x, x) / 4, x),
    lambda a, x, i: (jnp.triu(a), x - x.mean()),
    lambda a, x, i: (a, a[i] * jnp.array([0.0, 1.0, -1.0])),
    lambda a, x, i: (a.at[i].set(x), x[::-1]),
    lambda a, x, i: (jnp.linalg.cholesky(a @ a.T + jnp.eye(3)), x),
    lambda a, x, i: (a - a[0], jnp.where(i > 0, x, 0)),
    lambda a, x, i: (jnp.clip(a, -1, 1), lax.fori_loop(0, 3, lambda _, y: jnp.sin(y + a[0]), x)),
]


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=8))
@pytest.mark.slow
def test_random_programs(steps):
    def program(a, x, i, key):
        for step in steps:
            a, x = step(a, x, i)
        return a, x

    assert_agrees(in_scalars, program)
    assert_agrees(in_columns, program)


def test_kernels_keep_to_their_limits_and_read_only_what_is_ready():
    graph = Graph(100_000)
    cells = variables(graph, np.zeros((12, 12), np.float32))
    outputs = nodes_of(rewrite(graph, jnp.linalg.cholesky, cells))
    ready = set(cells.flat)
    for kernel in schedule(outputs, dict.fromkeys(ready, BY_LANE), Limits(100, 40)):
        operands = {a for node in kernel.nodes for a in node.args if not a.is_constant}
        operands -= set(kernel.nodes)
        assert operands <= ready
        assert len(kernel.nodes) <= 100
        assert len(operands) + len(kernel.results) <= 40 + 3  # one operation's worth of slack
        ready.update(kernel.results)
    assert all(node in ready or node.is_constant for node in outputs)


@pytest.mark.parametrize("function", [jnp.fft.fft, lambda x: jnp.outer(jnp.tile(x, 999), x).sum()])
def test_what_has_no_scalar_form_is_declined(function):
    graph = Graph(1000)
    with pytest.raises(Unsupported):
        rewrite(graph, function, variables(graph, np.zeros(30, np.float32)))
