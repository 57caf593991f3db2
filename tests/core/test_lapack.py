"""A guarded function computes the same, and calls LAPACK on one matrix at a time."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx
from sptsjax.core import lapack

ROWS = np.random.default_rng(0).normal(size=(4, 5, 3, 3)).astype(np.float32)
MATRICES = ROWS @ ROWS.mT + np.eye(3, dtype=np.float32)

pytestmark = pytest.mark.skipif(not lapack.CAN_DEADLOCK, reason="this JAX needs no guard")


def batched_calls(function, *arguments):
    calls = re.findall(r"custom_call @lapack.*", jax.jit(function).lower(*arguments).as_text())
    assert calls
    return [call for call in calls if re.search(r"tensor<(\d+x){3,}", call)]


def several_routines(B):
    def step(total, _):
        return total + jnp.linalg.solve(B, jnp.linalg.cholesky(B)).sum(), None

    return jax.lax.scan(step, jnp.linalg.eigvalsh(B).sum(), length=2)[0]


@pytest.mark.parametrize("transform", [jax.vmap, lambda f: jax.vmap(jax.grad(f))])
def test_values_and_gradients_are_kept(transform):
    plain, guarded = transform(several_routines), transform(lapack.guarded(several_routines))
    np.testing.assert_allclose(jax.jit(guarded)(MATRICES), jax.jit(plain)(MATRICES), atol=1e-4)
    assert batched_calls(plain, MATRICES)
    assert not batched_calls(guarded, MATRICES)


@pytest.mark.parametrize("side", [{"left_side": True}, {"transpose_a": True}])
def test_many_small_triangles_need_no_library(side):
    def solve(B, rows):
        return jax.lax.linalg.triangular_solve(jnp.linalg.cholesky(B), rows, lower=True, **side)

    rows = np.random.default_rng(0).normal(size=(10, 7, 11, 11)).astype(np.float32)
    matrices = rows @ rows.mT + np.eye(11, dtype=np.float32)
    matrices[0, 0, 4, 4] = -1
    guarded = jax.jit(jax.vmap(lapack.guarded(solve)))
    assert "lapack" not in guarded.lower(matrices, rows).as_text()
    np.testing.assert_allclose(guarded(matrices, rows), solve(matrices, rows), atol=1e-4)


def test_single_steps_under_vmap_make_no_batched_call():
    policy = sx.SemiparametricTS(baseline="ridge")

    def step(state, contexts):
        decision = policy.act(jax.random.key(0), state, contexts)
        return policy.estimate(policy.update(state, contexts, decision, 1.0))

    states = jax.vmap(lambda _: policy.init(3))(ROWS[0])
    assert not batched_calls(jax.vmap(step), states, ROWS[0])
