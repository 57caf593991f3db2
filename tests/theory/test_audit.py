import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import sptsjax as sx
from sptsjax import theory
from sptsjax.cli import main
from sptsjax.environments.contexts import Ball, FixedArms
from sptsjax.environments.noise import BernoulliRewards, StudentTNoise, UniformNoise
from sptsjax.simulation import blocks, legs
from sptsjax.specs import read_spec
from sptsjax.theory import growth
from sptsjax.theory.assumptions import judge_noise

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "audit.toml"
C1, C2, C3, C4, C5 = "Theorem C.1", *(f"Proposition C.{k}" for k in range(2, 6))
REGRET = "Regret bound"

# The bounds are at their tightest in one dimension. Every assumption holds here.
LINE = sx.Environment(FixedArms([[0.0], [1.0]]), [1.0], sx.Constant(0.5))
T, RUNS = 2000, 20
V = float(theory.theory_v(T, d=1, R=0.1))


def audit(policy=None, env=LINE, **options):
    options = {"runs": RUNS, "horizon": T, "fit_growth": False} | options
    return sx.audit(sx.SemiparametricTS(V) if policy is None else policy, env, **options)


def rows(findings):
    return findings.results.set_index("statement")


def violated(findings):
    return {name for name, verdict in rows(findings).verdict.items() if verdict == "VIOLATED"}


def unmet(findings):
    return set(findings.assumptions.query("holds != 'yes'").assumption)


def test_no_excess_violations_in_1000_runs_where_the_assumptions_hold():
    spec = read_spec(EXAMPLE)
    assert spec.options["runs"] == 1000
    findings = audit(spec.policies, spec.env, runs=1000, horizon=spec.options["horizon"])
    table = rows(findings)
    assert findings.passed and not unmet(findings)
    assert list(table.verdict) == ["holds"] * 6
    assert list(table.checks) == [10**6] * 4 + [1000] * 2
    assert list(table.allowed) == pytest.approx([50 * math.pi**2 / 6, 1, 0, 0, 0, 50], rel=1e-3)
    assert (table.slack > 1).all()


class WrongSign(sx.SemiparametricTS):
    def increments(self, centred, decision, excess):
        return super().increments(centred, decision, -excess)


class NeverExplores(sx.SemiparametricTS):
    def choose(self, key, state, contexts, available):
        return sx.Decision(jnp.int32(0), jnp.array([1.0, 0.0]))


class NeverNarrows(sx.SemiparametricTS):
    def increments(self, centred, decision, excess):
        dB, dy = super().increments(centred, decision, excess)
        return 0 * dB, 0 * dy


@pytest.mark.parametrize(
    ("kind", "broken"), [(WrongSign, {C1}), (NeverExplores, {C3, C4}), (NeverNarrows, {C5})]
)
def test_a_wrong_policy_fails_the_statements_that_it_breaks(kind, broken):
    findings = audit(kind(V))
    assert violated(findings) == broken and not findings.passed
    assert (rows(findings).slack[list(broken)] < 1).all()
    assert f"{min(broken)} is violated although its assumptions hold" in str(findings)
    assert "is a subclass" in str(findings)


def test_a_bound_fails_once_it_is_shrunk_by_more_than_its_slack():
    honest = audit()
    assert honest.passed and "PASSED" in str(honest)
    slack = rows(honest).slack
    for name in (C1, C2, C4, C5, REGRET):
        assert rows(audit(shrink=0.99 * slack[name])).violations[name] == 0
        assert rows(audit(shrink=1.01 * slack[name])).violations[name] > 0
    shrunk = audit(shrink=10 * slack[REGRET])
    assert violated(shrunk) == {C1, C2, C4, C5, REGRET} and not shrunk.passed


def test_a_violation_that_is_allowed_is_no_excess():
    row = rows(audit(shrink=1.0001 * rows(audit()).slack[REGRET])).loc[REGRET]
    assert row.violations >= 1 and row.verdict == "holds"


def test_mu_tilde_strays_as_often_as_a_normal_variable():
    # With two arms, the observed ratio is v |z|, so a bound of 2v fails when |z| > 2.
    row = rows(audit(shrink=theory.m(T, d=1, v=1) / 2)).loc[C2]
    expected = 2 * norm.sf(2) * RUNS * T
    assert abs(row.violations - expected) < 4 * math.sqrt(expected)


def by_hand(trace, b, mu, v, horizon):
    """(observed, bound) of five statements in each round of a two-armed run, in NumPy."""
    d, p = len(mu), theory.p
    B, y, widths, regret = np.eye(d), np.zeros(d), 0, 0
    g, gaps = theory.g(horizon, d=d, R=0.1, v=v), (b @ mu).max() - b @ mu
    for t, (arm, reward) in enumerate(zip(np.array(trace.arm), np.array(trace.reward)), 1):
        inverse, step = np.linalg.inv(B), b[1] - b[0]
        z = step @ inverse @ y / (v * math.sqrt(step @ inverse @ step))
        pi = np.array([norm.sf(z), norm.cdf(z)])
        x = np.outer([-pi[1], pi[0]], step)
        s = np.sqrt(np.diag(x @ inverse @ x.T))
        error = abs(step @ (inverse @ y - mu)) / math.sqrt(step @ inverse @ step)  # for either arm
        saturated = gaps > g * s
        widths, regret = widths + s[arm], regret + gaps[arm]
        yield {
            C1: (error, theory.l(t, d=d, R=0.1)),
            C3: (pi @ saturated, pi @ ~saturated / p + 1 / (p * horizon**2)),
            C4: (pi @ gaps, 5 * g / p * pi @ s + 3 * g / (p * horizon**2)),
            C5: (widths, theory.width_bound(t, d=d)),
            REGRET: (regret, theory.regret_bound(t, d=d, R=0.1, v=v)),
        }
        B += np.outer(x[arm], x[arm]) + (x.T * pi) @ x
        y += 2 * x[arm] * reward


def test_the_tallies_agree_with_numpy_on_the_runs_of_a_sweep(monkeypatch):
    monkeypatch.setattr(blocks, "CPU_LANES", 16)  # several tasks, the last one padded
    monkeypatch.setattr(legs, "SECONDS_PER_CALL", 0)  # calls end inside the windows
    b, mu = np.array([[0.1, -0.3], [0.6, 0.5]]), np.array([0.3, 0.4])
    # Noise is drawn in float32. Batching may change its last bit, and so small a v amplifies that.
    env = sx.Environment(FixedArms(b), mu, sx.Constant(-1.0), sx.GaussianNoise(0))
    policy, runs, horizon, shrink = sx.SemiparametricTS(0.2), range(5, 40), 100, 60
    findings = audit(
        policy, env, runs=runs, horizon=horizon, seed=7, dtype="float64", R=0.1, shrink=shrink
    )
    with jax.enable_x64(True):
        traces = [sx.simulate(sx.run_key(7, k), policy, env, horizon) for k in runs]
    truth = [list(by_hand(trace, b, mu, policy.v, horizon)) for trace in traces]

    table = rows(findings)
    for name in (C1, C3, C4, C5, REGRET):
        pairs = np.array([[each[name] for each in run] for run in truth])
        counted = pairs[:, -1:] if name in (C5, REGRET) else pairs
        observed, bound = counted[..., 0], counted[..., 1] / shrink
        assert table.checks[name] == observed.size
        assert table.violations[name] == (observed > bound).sum()
        assert 1 / table.slack[name] == pytest.approx((observed / bound).max(), rel=1e-4)
        before, last = findings.curves.query("statement == @name").iloc[-2:].itertuples()
        assert last.mean == pytest.approx(observed[:, before.t - horizon :].mean())
    assert all(0 < table.violations[name] < table.checks[name] for name in (C1, C3, C4))


@pytest.mark.parametrize(
    ("policy", "env", "broken", "promised"),
    [
        ({"v": 0.999 * V}, {}, {"v"}, {C1, C2, C5}),
        ({"ridge": 0.5}, {}, {"ridge"}, {C2, C3}),
        ({"baseline": "ridge"}, {}, {"baseline"}, {C2, C3, C4, C5}),
        ({}, {"mu": [1.01]}, {"mu"}, {C2, C3, C5}),
        ({}, {"confounder.level": -1.01}, {"confounder"}, {C2, C3, C4, C5}),
        ({}, {"contexts.rows": [[1.0], [1.01]]}, {"contexts"}, {C2, C3, C5}),
        ({}, {"contexts.rows": [[-1.0], [1.0]]}, {"centred contexts"}, {C2, C3}),
        ({}, {"noise.sd": 0.2}, {"v"}, {C1, C2, C5}),
    ],
)
def test_each_assumption_is_checked_and_voids_only_its_own_statements(
    policy, env, broken, promised
):
    findings = audit(sx.SemiparametricTS(V).replace(**policy), LINE.replace(**env))
    assert unmet(findings) == broken
    assert set(rows(findings).query("assumptions_hold").index) == promised


def test_violations_outside_the_assumptions_are_reported_but_refute_nothing():
    findings = audit(sx.SemiparametricTS(0.01), LINE.replace(confounder=sx.Constant(-1.0)))
    assert rows(findings).verdict[C3] == "fails, not promised"
    assert findings.passed


def test_masked_arms_break_no_assumption():
    def contexts(key, t):
        return jnp.array([[0.0], [1.0], [jnp.nan], [50.0]]), jnp.array([True, True, False, False])

    findings = audit(sx.SemiparametricTS(V, draws=8), LINE.replace(contexts=contexts), horizon=50)
    assert unmet(findings) == {"exact pi"}
    assert findings.passed and list(rows(findings).checks) == [50 * RUNS] * 4 + [RUNS] * 2


def own_noise(key, mean):
    return mean + 0.3 * jax.random.rademacher(key, ())


@pytest.mark.parametrize(
    ("noise", "given", "R", "holds"),
    [
        (sx.GaussianNoise(0.3), None, 0.3, "yes"),
        (sx.GaussianNoise(0.3), 0.2, 0.2, "no"),
        (UniformNoise(3.0), None, math.sqrt(3), "yes"),
        (BernoulliRewards(), None, 0.5, "yes"),
        (StudentTNoise(), 9.0, 9.0, "no"),
        (own_noise, None, 0.3, "unknown"),
        (own_noise, 0.3, 0.3, "yes"),
        (own_noise, 0.1, 0.1, "no"),
    ],
)
def test_the_noises_R(noise, given, R, holds):
    found, assumption = judge_noise(noise, given)
    assert (found, assumption.holds) == (pytest.approx(R, rel=1e-3), holds)


def test_a_run_that_goes_non_finite_fails_the_audit():
    env = LINE.replace(confounder=lambda key, now: jnp.where(now.t == 7, jnp.nan, 0.0))
    findings = audit(env=env, horizon=30)
    assert not findings.passed and not violated(findings)
    assert "20 runs went non-finite" in str(findings) and "run 0, in round 7" in str(findings)
    assert rows(findings).checks[C1] == 6 * RUNS
    assert rows(findings).verdict[REGRET] == "not checked"
    assert len(findings.plot().axes) == 9


def test_growth_is_fitted_in_T_and_in_d():
    # At a huge v play is uniform, and a round costs E|b.mu| / 2: 1/4 for d = 1, 3/16 for d = 3.
    env = sx.Environment(sx.Blocks(2, 1), [1.0])
    findings = audit(
        sx.SemiparametricTS(1e6), env, runs=100, horizon=200, fit_growth=True, dims=[3, 1]
    )
    in_T, in_d = findings.growth.itertuples()
    assert abs(in_T.exponent - 1) < 4 * in_T.se < 0.1
    assert abs(in_d.exponent - math.log(3 / 4, 3)) < 4 * in_d.se < 0.1
    low, high = theory.regret_bound(200, d=[1, 3], R=0.1)
    assert in_d.bound_exponent == pytest.approx(math.log(high / low, 3))
    assert 0.5 < in_T.bound_exponent < 1
    assert "bound: power" in findings.plot().axes[7].get_title()


def test_the_default_dims_suit_the_contexts():
    assert list(growth.resized(sx.kim_paik(arms=6), None)) == [5, 10, 20]
    assert list(growth.resized(sx.Environment(sx.Blocks(4, 3), [1, 0, 0]), None)) == [3, 6]
    assert growth.resized(sx.Environment(Ball(2, 2), [3, 4]), None)[4].mu.radius == 5
    assert growth.resized(LINE, None) == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": sx.LinearTS()}, "about semiparametric TS alone, and 'LinearTS' is LinearTS"),
        ({"env": "log.csv"}, "needs a simulated environment"),
        ({"delta": 1}, "delta must be"),
        ({"R": -1}, "R must be"),
        ({"shrink": 0}, "shrink must be above 0"),
        ({"dims": [4, 4]}, "at least two values"),
        ({"dims": [2, 4], "fit_growth": True}, "dims cannot change"),
        ({"runs": 10**6, "horizon": 10**6}, "limits are"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(sx.InputError, match=message):
        audit(**options)


NAME = r"=$\frac{a$ ../b"
SPEC = f"""
runs = {RUNS}
horizon = {T}
[environment]
type = "custom"
contexts = {{ type = "fixed", rows = [[0.0], [1.0]] }}
mu = [1.0]
[policies.'{NAME}']
type = "semiparametric-ts"
v = VALUES
[policies.rival]
type = "linear-ts"
"""


def test_the_command_writes_its_findings_and_its_status_says_whether_they_pass(tmp_path, capsys):
    spec, out = tmp_path / "spec.toml", tmp_path / "out"
    command = ["audit", str(spec), "--out", str(out), "--no-growth"]
    spec.write_text(SPEC.replace("VALUES", "[0.5, 30]"))
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert f"[2] {NAME}, v = 30.0" in printed and "times the trivial 2T" in printed
    assert "Not audited: 'rival' is LinearTS" in printed
    assert (out / "audit.txt").read_text() in printed
    table = pd.read_csv(out / "audit.csv")
    assert set(table.policy) == {f"'{NAME}"}  # so a spreadsheet shows it as text
    assert table.groupby("v").assumptions_hold.sum().to_dict() == {0.5: 3, 30: 6}
    assert (out / "bounds-2.png").read_bytes().startswith(b"\x89PNG")
    assert (out / "bounds-2.pdf").read_bytes().startswith(b"%PDF")

    spec.write_text(SPEC.replace("VALUES", "30"))
    assert main([*command, "--shrink", "100"]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert {path.name for path in out.glob("bounds*")} == {"bounds-1.png", "bounds-1.pdf"}

    assert main(["audit", str(spec), "--out", str(spec)]) == 2
    assert "must be a folder" in capsys.readouterr().err
