import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.cli import main

ENV = sx.Environment(sx.Blocks(2, 2), [0.1, 0.0], sx.Logarithmic(), sx.GaussianNoise(0.5))
USERS = ENV.replace(mu=sx.GaussianMu(0.3, [0.3, 0.0]), users=sx.Users(12, availability=0.8))
POLICY, OBSERVE = sx.EpsilonGreedy(0.5), {"mu": sx.Inference()}


@pytest.mark.slow
@pytest.mark.oldest_too
@pytest.mark.parametrize("env", [ENV, USERS])
def test_a_run_concludes_what_infer_does_from_its_log(env):
    results = sx.sweep({"p": POLICY}, env, runs=32, horizon=600, records=2, observe=OBSERVE)
    estimate, se, freedom, _ = results["p"]["mu"].sel(run=3, t=600).to_numpy()
    table = sx.infer(sx.Log.simulated(sx.run_key(0, 3), POLICY, env, 600))
    np.testing.assert_allclose(estimate, table.estimate, atol=0.02 * table.se.min())
    np.testing.assert_allclose(se, table.se, rtol=3e-3 if env.users else 0.3)
    if env.users:
        np.testing.assert_allclose(freedom, table.freedom, rtol=0.01)


@pytest.mark.slow
def test_power_is_what_theory_says_and_is_stored(tmp_path):
    options = {"runs": 1024, "horizon": 2000, "records": 2, "observe": OBSERVE, "store": tmp_path}
    table = sx.sweep({"u": sx.Uniform()}, ENV, **options).power()
    assert table.equals(sx.load(tmp_path).power())
    assert table[["t", "feature"]].values.tolist() == [
        [t, x] for t in (1000, 2000) for x in ("x0", "x1")
    ]
    se = 0.5 / np.sqrt(table.t / 16)  # X is half of a point in the unit disc
    np.testing.assert_allclose(table.se, se, rtol=0.06)
    np.testing.assert_allclose(table.coverage, 0.95, atol=0.02)
    np.testing.assert_allclose(table.power, [0.34, 0.05, 0.59, 0.05], atol=0.045)
    assert (abs(table.bias) < 3 * se / 32).all() and (table.regret.diff()[2] > 0)


@pytest.mark.slow
def test_users_are_judged_by_their_populations_mu():
    observe = {"mu": sx.Inference(lambda step: step.contexts[1])}
    worlds = sx.grid(USERS, **{"users.count": [12, 40]})
    results = sx.sweep(
        {"p": sx.PerUser(POLICY)}, worlds, runs=512, horizon=2000, records=1, observe=observe
    )
    table = results.power()
    assert table["users.count"].tolist() == [12, 12, 40, 40]
    np.testing.assert_allclose(table.mu, [0.3, 0] * 2, atol=0.012)
    assert table.coverage.between(0.93, 0.99).all() and table.power[2] > table.power[0] + 0.2
    assert (results.power(mu=[5, 5]).coverage == 0).all()


@pytest.mark.slow
def test_float32_holds_over_a_long_run_with_large_rewards():
    env = ENV.replace(confounder=sx.Constant(1000.0), mu=[3.0, -2.0])
    table = sx.sweep(sx.Uniform(), env, runs=1, horizon=10**6, records=1, observe=OBSERVE).power()
    assert (abs(table.bias) < 3.5 * table.se).all()
    np.testing.assert_allclose(table.se, 0.002, rtol=0.3)


@pytest.mark.slow
def test_a_spec_plans_a_trial(tmp_path):
    (tmp_path / "plan.toml").write_text(
        "runs = 4\nhorizon = 500\nrecords = 1\n"
        "[observe]\nmu = { inference = { baseline = false } }\n"
        '[environment]\ntype = "kim-paik"\n[policies.u]\ntype = "uniform"\n'
    )
    assert main(["sweep", str(tmp_path / "plan.toml"), "--out", str(tmp_path / "out")]) == 0
    table = pd.read_csv(tmp_path / "out" / "power.csv")
    np.testing.assert_allclose(table.mu, sx.kim_paik().mu, rtol=1e-5)
    assert table.power[0] == 1


def test_a_mistake_is_named():
    with pytest.raises(sx.InputError, match="more users than coefficients"):
        sx.sweep(POLICY, ENV.replace(users=3), runs=1, horizon=10, observe=OBSERVE)
    with pytest.raises(sx.InputError, match="controls must be a function"):
        sx.Inference(jnp.ones(3))
