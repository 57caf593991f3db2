"""Bad input gets an error that names the argument, and a failed run is never averaged in."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx

KEY, POLICY, ENV = jax.random.key(0), sx.SemiparametricTS(), sx.kim_paik()
STATE, CONTEXTS = POLICY.init(3), np.eye(2, 3)
DECISION = sx.Decision(0, np.array([0.5, 0.5]))


def sweep(policies=POLICY, env=ENV, **options):
    return sx.sweep(policies, env, **{"runs": 2, "horizon": 5} | options)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("v must be at least 0", lambda: sx.SemiparametricTS(v=-0.1)),
        ("v must be a finite", lambda: sx.LinearTS(v=float("nan"))),
        ("v must be one number", lambda: sx.LinearTS(v=[0.1, 0.2])),
        ("v must be at least 0", lambda: sweep(sx.grid(POLICY, v=[0.1, -1]))),
        ("ridge must be above 0", lambda: sx.BOSE(ridge=0)),
        ("baseline .* did you mean 'ridge'", lambda: sx.BOSE(baseline="rigde")),
        ("p_max - p_min", lambda: sx.ActionCenteredTS(p_min=0.6, p_max=0.4)),
        ("arms must be one of .2, 3, 6, 11.", lambda: sx.kim_paik(arms=4)),
        ("case must be one of", lambda: sx.kim_paik(case="iv")),
        ("mu must be finite", lambda: ENV.replace(mu=[np.nan] * 10)),
        ("mu must have shape .10,.", lambda: sweep(env=ENV.replace(mu=[1, 2]))),
        (
            "confounder must return one",
            lambda: sweep(env=ENV.replace(confounder=lambda k, s: s.means)),
        ),
        ("dim must be at most", lambda: POLICY.init(10**6)),
        ("contexts must have shape", lambda: POLICY.act(KEY, STATE, np.ones(3))),
        ("contexts must have shape .arms, 3.", lambda: POLICY.act(KEY, STATE, np.eye(2, 4))),
        ("contexts must be finite", lambda: POLICY.act(KEY, STATE, CONTEXTS * np.nan)),
        ("available must allow", lambda: POLICY.act(KEY, STATE, CONTEXTS, [False, False])),
        ("available must be 2 booleans", lambda: POLICY.act(KEY, STATE, CONTEXTS, [0, 1])),
        ("reward must be a finite", lambda: POLICY.update(STATE, CONTEXTS, DECISION, np.nan)),
        ("decision.arm", lambda: POLICY.update(STATE, CONTEXTS, DECISION._replace(arm=2), 1)),
        ("key must be one JAX key", lambda: sx.simulate(0, POLICY, ENV, 10)),
        ("horizon must be at least 1", lambda: sx.simulate(KEY, POLICY, ENV, 0)),
        ("horizon must be at most", lambda: sweep(horizon=10**10)),
        ("runs must be a whole", lambda: sweep(runs=1e3)),
        ("seed must be at least 0", lambda: sweep(seed=-1)),
        ("dtype must be one of", lambda: sweep(dtype="float16")),
        ("policy must be an instance", lambda: sweep({"p": sx.LinearTS})),
        ("did you mean 'ridge'", lambda: sx.grid(POLICY, rigde=[1, 2])),
        ("v is an empty list", lambda: sx.grid(POLICY, v=[])),
        ("of memory", lambda: sweep(runs=10**8, horizon=10**4, records=10**4)),
    ],
)
def test_bad_input_is_named(message, call):
    with pytest.raises(sx.InputError, match=message):
        call()


def test_a_run_that_goes_non_finite_is_reported_and_left_out():
    def spike(key, now):
        return jnp.where((now.t == 7) & (jax.random.uniform(key) < 0.3), jnp.nan, 0)

    env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.5], spike)
    with pytest.warns(RuntimeWarning, match=r"policy = p, v = 0\.1, run = \d+, in round 7"):
        results = sx.sweep({"p": sx.grid(POLICY, v=[0.1])}, env, runs=32, horizon=20)
    failures, (row,) = results.failures(), results.summary().itertuples()
    assert 0 < len(failures) < 32
    assert set(failures.failed_at) == {7}
    assert row.runs == 32 - len(failures)
    assert np.isfinite(row.mean)
    assert results["p"].regret.sel(run=list(failures.run)).isnull().all()

    trace = sx.simulate(sx.run_key(0, int(failures.run[0])), POLICY, env, 20)
    assert trace.failed_at == 7
    assert np.isfinite(trace.regret[:6]).all()
    assert np.isnan(trace.regret[6:]).all()


def test_components_survive_grad_and_eval_shape():
    def p_of(policy):
        return policy.act(KEY, STATE._replace(y=jnp.array([0.1, 0, 0])), CONTEXTS).probs[0]

    assert jax.grad(p_of)(sx.SemiparametricTS(v=0.2)).v < 0  # more exploration, less of the best
    assert jax.eval_shape(lambda policy: policy, POLICY).v.shape == ()


def test_any_kind_of_number_shares_one_trace():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def first_B(policy):
        return policy.init(1).B[0, 0]

    assert [first_B(sx.LinearTS(ridge=x)) for x in (1, 2.0, np.float64(3))] == [1, 2, 3]
