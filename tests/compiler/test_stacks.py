"""A state with a row for each user gives the same results in every form, and is never copied."""

import re

import jax
import numpy as np
import pytest
from forms_of import forms_of

import sptsjax as sx
from sptsjax.compiler.kernels import Block
from sptsjax.runtime.program import Program

RING = [(user, (user + 1) % 6) for user in range(6)]
USERS = sx.Users(6, availability=0.9, graph=RING)
ENV = sx.Environment(sx.Ball(2, 2), sx.SphereMu(), sx.Reactive(), users=USERS)
SEMI = sx.SemiparametricTS(0.5)
POLICIES = {
    "late": sx.Batched(SEMI, 2, 9),
    "late pooled": sx.Batched(sx.Pooled(SEMI), 3, 5),
    "graph": sx.SemiGraphTS(0.5),
}


def copies_in_loops(compiled):
    inside = compiled.as_text().partition("\nENTRY")[0]
    assert "1777" in inside
    return re.findall(r"= (\w+\[[\d,]*1777[\d,]*\])\S* copy\(", inside)


def counts(step):
    before, after = (
        step.policy.state_of(x, step.user).t for x in (step.previous_state, step.state)
    )
    return 100 * before + after


@pytest.mark.slow
@pytest.mark.oldest_too
@pytest.mark.parametrize("form", ["scalar", "column", "array"])
@pytest.mark.parametrize("name", POLICIES)
def test_each_form_plays_the_runs_of_simulate(name, form, monkeypatch):
    monkeypatch.setenv("SPTSJAX_FORM", form)
    policy, observe = POLICIES[name], {"counts": counts}
    options = {"horizon": 60, "records": 60, "observe": observe, "keep_states": True}
    results = sx.sweep({"p": sx.grid(policy, v=[0.3, 0.5])}, ENV, runs=4, **options)
    assert results.forms == [form]
    trace, ours = (
        sx.simulate(sx.run_key(0, 3), policy, ENV, 60, observe),
        results["p"].sel(v=0.5, run=3),
    )
    np.testing.assert_allclose(ours.regret, trace.regret, atol=1e-4)
    np.testing.assert_array_equal(ours.counts, trace.observed["counts"])
    estimate = policy.estimate(results.state("p", v=0.5, run=3))
    np.testing.assert_allclose(estimate, policy.estimate(trace.state), atol=1e-3)


@pytest.mark.slow
@pytest.mark.oldest_too
def test_a_large_state_gives_the_same_runs_by_every_way():
    policy, env = sx.PerUser(SEMI), ENV.replace(users=sx.Users(2000))
    observe = {"seen": lambda step: step.state.users.t}
    results = sx.sweep({"p": policy}, env, runs=70, horizon=400, records=2, observe=observe)
    assert results.forms == ["column"]
    assert (results["p"].seen.sum("seen_0") == [200, 400]).all()
    keys = jax.vmap(sx.run_key, (None, 0))(0, np.arange(70))
    traces = jax.jit(jax.vmap(lambda key: sx.simulate(key, policy, env, 400)))(keys)
    np.testing.assert_allclose(results.final("p"), traces.regret[:, -1], atol=1e-3)


@pytest.mark.slow
@pytest.mark.oldest_too
@pytest.mark.parametrize("form", [0, 1], ids=["column", "array"])
@pytest.mark.parametrize(
    "policy", [sx.Batched(sx.PerUser(SEMI), 3, 5), sx.SemiGraphTS()], ids=["late", "graph"]
)
def test_no_round_copies_all_the_users(policy, form):
    env = ENV.replace(users=sx.Users(1777, graph=RING))
    block, devices = Block(1, (32, 2)[form]), np.array([jax.devices("cpu")[:1]])
    program = Program(forms_of(policy, env)[form], "", block, devices)
    assert copies_in_loops(program.lower().compile(program.form.cpu_options)) == []


@pytest.mark.slow
@pytest.mark.oldest_too
def test_nor_does_a_round_of_simulate():
    policy, env = sx.Batched(sx.PerUser(SEMI), 3, 5), ENV.replace(users=1777)
    play = jax.jit(lambda key: sx.simulate(key, policy, env, 500))
    assert copies_in_loops(play.lower(jax.random.key(0)).compile()) == []
