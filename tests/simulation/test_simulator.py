"""The forms agree, programs are few and small, and everything lowers for accelerators."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms_of import forms_of
from tiers import sampled

import sptsjax as sx
from sptsjax.compiler.forms import ArrayForm, ScalarForm
from sptsjax.compiler.kernels import Block
from sptsjax.runtime import cache
from sptsjax.runtime.program import Program
from sptsjax.simulation import legs
from sptsjax.specs import catalog
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import make_plan

SMALL = sx.Environment(sx.Blocks(3, 4), [0.5, -0.5, 0.3, 0.1], sx.MinusBest())
SEMI = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2, 0.4])


def program_for(policy, env, platform="cpu", choice=0):
    devices = np.array([jax.devices()[:1]])
    return Program(forms_of(policy, env)[choice], "", Block(2, 16, platform), devices)


def assert_mostly_equal(ours, theirs):
    """Rounding may tip a rare choice, and that run then goes its own way."""
    close = np.isclose(ours, theirs, rtol=1e-3, atol=1e-4).all(-1)
    assert close.mean() >= 0.9


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (sx.SemiparametricTS(), sx.kim_paik(2, "ii")),
        pytest.param(sx.SemiparametricTS(baseline="ridge"), SMALL, marks=pytest.mark.slow),
        pytest.param(sx.LinearTS(intercept=True), SMALL, marks=pytest.mark.slow),
        pytest.param(sx.ActionCenteredTS(), SMALL, marks=pytest.mark.slow),
        pytest.param(sx.BOSE(), SMALL, marks=pytest.mark.slow),
    ],
)
def test_a_sweep_plays_the_runs_that_simulate_plays(policy, env):
    assert isinstance(program_for(policy, env).form, ScalarForm)
    swept = sx.sweep({"p": policy}, env, runs=32, horizon=200, seed=7)["p"]
    keys = jax.vmap(sx.run_key, (None, 0))(7, jnp.arange(32))
    trace = jax.jit(jax.vmap(lambda key: sx.simulate(key, policy, env, 200)))(keys)
    assert_mostly_equal(swept.regret, trace.regret)
    error = np.linalg.norm(jax.vmap(policy.estimate)(trace.state) - env.mu, axis=1)
    assert_mostly_equal(swept.error[:, -1:], error[:, None])


@pytest.mark.parametrize("name", catalog.POLICIES)
def test_one_feature_has_a_scalar_form(name):
    env = sx.Environment(sx.Ball(2, 1), [0.5])
    assert isinstance(forms_of(catalog.POLICIES[name](), env)[0], ScalarForm)


@pytest.fixture(scope="module")
def reference():
    return sx.sweep({"p": SEMI}, SMALL, runs=32, horizon=100, records=4)["p"]


def test_the_array_form_agrees(reference, monkeypatch):
    monkeypatch.setenv("SPTSJAX_FORM", "array")
    assert isinstance(program_for(sx.LinearTS(), SMALL).form, ArrayForm)
    results = sx.sweep({"p": SEMI}, SMALL, runs=32, horizon=100, records=4)["p"]
    assert_mostly_equal(results.regret, reference.regret)
    assert_mostly_equal(results.error, reference.error)


@pytest.mark.slow
@pytest.mark.oldest_too
@pytest.mark.parametrize("form", ["scalar", "array"])
def test_the_program_for_a_gpu_agrees_when_run_on_the_cpu(reference, form, monkeypatch):
    """Its 25 rounds between records are a whole group and some left over."""
    monkeypatch.setenv("SPTSJAX_FORM", form)
    plan = make_plan({"p": SEMI}, SMALL, runs=32, horizon=100, records=4)
    plan.runner.platform = "gpu"
    with Execution(plan) as execution:
        execution.compute()
        assert_mostly_equal(execution.results()["p"].regret, reference.regret)


def test_float64_meets_the_same_draws(reference):
    results = sx.sweep({"p": SEMI}, SMALL, runs=32, horizon=100, records=4, dtype="float64")["p"]
    assert results.regret.dtype == np.float64
    assert_mostly_equal(results.regret, reference.regret)


def test_a_run_does_not_depend_on_the_grid_the_run_count_or_jax_settings(reference):
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        policy = sx.SemiparametricTS(v=0.2)
        alone = sx.sweep({"p": policy}, SMALL, runs=range(5, 8), horizon=100, records=4)["p"]
    np.testing.assert_array_equal(alone.regret, reference.regret.sel(v=0.2, run=[5, 6, 7]))


def test_seeds_that_share_their_low_bits_differ():
    finals = [
        sx.sweep({"p": SEMI}, SMALL, runs=32, horizon=100, seed=seed).final("p")
        for seed in (1, 2**32 + 1)
    ]
    assert (finals[0] != finals[1]).all()


def test_new_numbers_a_new_seed_and_a_new_horizon_compile_nothing(reference):
    before = set(cache._in_memory)
    other = sx.grid(sx.SemiparametricTS(v=1), ridge=[0.5, 2, 3])
    sx.sweep({"p": other}, SMALL.replace(**{"noise.sd": 1}), runs=32, horizon=3000, seed=3)
    assert set(cache._in_memory) == before


def test_a_new_process_finds_its_programs_on_disk(reference, monkeypatch):
    monkeypatch.setattr(cache, "_in_memory", {})
    monkeypatch.setattr(Program, "lowered", None)  # so that any compilation fails
    again = sx.sweep({"p": SEMI}, SMALL, runs=32, horizon=100, records=4)["p"]
    assert again.identical(reference)


def test_a_changed_closure_is_never_answered_from_the_cache():
    def final(level):
        table = np.full(5, level)
        env = SMALL.replace(confounder=lambda key, now: jnp.asarray(table)[now.t % 5])
        return sx.sweep({"p": sx.BOSE()}, env, runs=4, horizon=50)["p"].error[:, -1]

    assert (final(0.0) != final(5.0)).all()


@pytest.mark.parametrize(("runs", "form"), [(4, "array"), (40, "column")])
@pytest.mark.slow
def test_an_operation_with_no_scalar_rule_still_runs(runs, form):
    def minus_best(key, now):
        return -jnp.linalg.eigvalsh(jnp.diag(now.means))[-1]

    env = SMALL.replace(confounder=minus_best)
    ours, built_in = (sx.sweep({"p": sx.BOSE()}, e, runs=runs, horizon=50) for e in (env, SMALL))
    assert ours.forms == [form]
    assert_mostly_equal(ours["p"].regret, built_in["p"].regret)


@pytest.mark.slow
@pytest.mark.oldest_too
def test_large_factorisations_on_every_core_do_not_deadlock():
    script = """
import sptsjax as sx
policy = sx.grid(sx.SemiparametricTS(baseline="ridge"), v=[0.1 * k for k in range(1, 9)])
env = sx.Environment(sx.Ball(6, 64), sx.SphereMu())
assert (sx.sweep(policy, env, runs=32, horizon=100, records=5).summary()["runs"] == 32).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


@pytest.mark.slow
def test_short_calls_and_many_blocks_give_the_same_bits(reference, monkeypatch):
    monkeypatch.setattr(legs, "SECONDS_PER_CALL", 0)  # one round to a call
    many = sx.sweep({"p": SEMI}, SMALL, runs=3000, horizon=100, records=4)["p"]
    assert many.isel(run=slice(32)).identical(reference)


@pytest.mark.parametrize("name", sampled(catalog.POLICIES, 0, 4))
@pytest.mark.parametrize(("platform", "target"), [("gpu", "cuda"), ("tpu", "tpu")])
@pytest.mark.slow
def test_every_policy_lowers_for_accelerators(name, platform, target):
    policy = catalog.POLICIES[name]()
    scalar = program_for(policy, SMALL, platform).lower((target,)).as_text()
    assert not re.search(r"custom_call|dot_general|mhlo\.fusion", scalar)

    array = program_for(policy, SMALL, platform, -1).lower((target,)).as_text()
    dots = re.findall(r"stablehlo\.dot_general.*", array)
    assert dots
    assert all("precision = [HIGHEST, HIGHEST]" in dot for dot in dots)


def test_the_program_does_not_grow_with_the_horizon():
    def size(horizon):
        run = jax.jit(lambda key: sx.simulate(key, sx.BOSE(), SMALL, horizon))
        return run.lower(jax.random.key(0)).as_text().count("\n")

    assert size(10**7) == size(100)


def test_importing_starts_no_back_end_and_loads_no_heavy_library():
    script = """
import os, sys
flags = os.environ.get("XLA_FLAGS")
import sptsjax as sx
assert "jax" not in sys.modules
sx.SemiparametricTS(v=0.2), sx.kim_paik()
assert not {"pandas", "matplotlib"} & set(sys.modules)
assert os.environ.get("XLA_FLAGS") == flags
import jax
jax.config.update("jax_num_cpu_devices", 3)  # an error once a back end has started
assert len(jax.devices()) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
