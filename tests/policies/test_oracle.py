"""The published policies against independent float64 NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import sptsjax as sx

DIM = 4
CASES = [
    (sx.SemiparametricTS, oracle.Semiparametric, {"v": 0.3}),
    (sx.SemiparametricTS, oracle.Semiparametric, {"v": 0.3, "ridge": 0.5, "baseline": "ridge"}),
    (sx.LinearTS, oracle.Linear, {"v": 0.3, "intercept": True}),
    (sx.ActionCenteredTS, oracle.ActionCentered, {"v": 0.3, "p_min": 0.1, "p_max": 0.8}),
    (sx.BOSE, oracle.Bose, {"gamma": 0.5, "baseline": "ridge"}),
]


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize(("ours", "theirs", "fields"), CASES)
def test_state_and_probabilities_agree_at_every_step(ours, theirs, fields, arms):
    estimated = arms > 2 and "draws" in ours.fields()
    policy = ours(**fields, **({"draws": 8192} if estimated else {}))
    truth, state = theirs(DIM, **fields), policy.init(DIM)
    rng = np.random.default_rng(arms)
    mu = rng.normal(size=DIM) / 2
    for t, key in enumerate(jax.random.split(jax.random.key(0), 20 if estimated else 100), 1):
        b = rng.normal(size=(arms, DIM)) / 2
        decision = policy.act(key, state, b)
        arm, probs = int(decision.arm), np.asarray(decision.probs, float)
        np.testing.assert_allclose(probs, truth.probs(b, probs), atol=0.012 if estimated else 2e-5)

        reward = np.sin(t) + b[arm] @ mu + 0.1 * rng.normal()
        state = policy.update(state, b, decision, reward)
        truth.update(b, arm, probs, reward)
        np.testing.assert_allclose(state.B, truth.B, atol=2e-5)
        np.testing.assert_allclose(state.y, truth.y, atol=2e-5)
        assert state.t == t


def _trained(policy, rows):
    """The policy's state and the oracle's regression, after the same observations."""
    truth, state = oracle.Regression(rows.shape[1], 1.0), policy.init(rows.shape[1])
    for row, reward in zip(rows, np.random.default_rng(1).normal(size=len(rows))):
        truth.observe(row, reward)
        state = policy.update(state, row[None], sx.Decision(0, np.ones(1)), reward)
    return state, truth


@pytest.mark.parametrize(("arms", "dim"), [(3, 8), (6, 10), (7, 3)])
@pytest.mark.slow
def test_the_default_estimate_of_pi_is_unbiased_and_arms_follow_it(arms, dim):
    rng = np.random.default_rng(dim)
    state, truth = _trained(sx.LinearTS(), rng.normal(size=(10, dim)))
    b, policy = rng.normal(size=(arms, dim)), sx.SemiparametricTS(v=1.0)
    keys = jax.random.split(jax.random.key(0), 20_000)
    played, probs = jax.vmap(lambda key: policy.act(key, state, b))(keys)
    pick = jax.jit(jax.vmap(lambda key: policy.pick(key, state, b, jnp.ones(arms, bool))))
    pi = truth.thompson(b, 1.0)
    np.testing.assert_allclose(probs.mean(0), pi, atol=0.004)
    for chosen in (played, pick(keys)):
        np.testing.assert_allclose(np.bincount(chosen, minlength=arms) / len(keys), pi, atol=0.015)


@pytest.mark.parametrize("scales", [(1, 1, 1, 1), (1e4, 1, 1, 1), (1e-4, 1, 1e4, 1), (1e4,) * 4])
@pytest.mark.parametrize("duplicated", [False, True])
def test_scores_agree_on_duplicated_and_badly_scaled_features(scales, duplicated):
    rows = np.random.default_rng(0).normal(size=(60, DIM)) * scales
    if duplicated:
        rows[:, 3] = rows[:, 0]
    policy = sx.LinearTS(v=1.0)
    state, truth = _trained(policy, rows[:50])
    np.testing.assert_allclose(rows @ policy.estimate(state), rows @ truth.mu_hat, atol=2e-4)
    for b in rows[50:].reshape(5, 2, DIM):
        probs = policy.act(jax.random.key(0), state, b).probs
        np.testing.assert_allclose(probs, truth.thompson(b, 1.0), atol=1e-3)


@pytest.mark.parametrize(("arms", "dim"), [(2, 3), (7, 13), (11, 22), (20, 36), (33, 64)])
@pytest.mark.parametrize("kind", [sx.SemiparametricTS, sx.BOSE, sx.LinUCB])
def test_rounding_never_splits_identical_arms(kind, arms, dim):
    rows = np.random.default_rng(dim).normal(size=(100, dim))
    state = kind().init(dim)._replace(B=np.eye(dim) + rows.T @ rows, y=rows[0])
    probs = kind().act(jax.random.key(0), state, np.tile(rows[1], (arms, 1))).probs
    np.testing.assert_allclose(probs, 1 / arms, rtol=1e-5)


@pytest.mark.slow
def test_only_the_semiparametric_estimate_converges_in_case_ii():
    policies = {"semi": sx.SemiparametricTS(v=1.0), "linear": sx.LinearTS(v=1.0)}
    results = sx.sweep(policies, sx.kim_paik(2, "ii"), runs=16, horizon=300_000, records=100)
    semi, linear = (results[name].error.mean("run") for name in policies)
    assert semi.sel(t=300_000) < 0.1
    assert semi.sel(t=300_000) < semi.sel(t=3000) / 2
    assert linear.sel(t=300_000) > 0.8
    assert linear.sel(t=300_000) > 0.9 * linear.sel(t=30_000)
