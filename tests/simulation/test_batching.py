"""`simulate` under the user's `vmap`: the engine gives what the plain scan gives."""

import functools
import os
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiers import sampled

import sptsjax as sx
from sptsjax.simulation import scans

ENV = sx.Environment(sx.Ball(2, 3), [0.5, -0.5, 0.3], sx.MinusBest())
KEYS = jax.random.split(jax.random.key(1), 21)
VALUES = np.array([0.05, 0.2, 0.6], np.float32)
HORIZON = 70

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU hands over")


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(scans, "FEWEST_ROUNDS", 0)


def run(key, v=0.2, sd=0.1, **options):
    env = ENV.replace(noise=sx.GaussianNoise(sd))
    return sx.simulate(key, sx.SemiparametricTS(v=v), env, HORIZON, **options)


def calls_back(function, *arguments):
    return "callback" in jax.jit(functools.partial(function)).lower(*arguments).as_text()


def assert_as_plain(function, *arguments, lanes=1):
    """Most lanes must agree in every result: rounding may tip a rare choice."""
    assert calls_back(function, *arguments)
    ours = jax.jit(functools.partial(function))(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPTSJAX_FORM", "array")
        jax.clear_caches()
        assert not calls_back(function, *arguments)
        plain = jax.jit(functools.partial(function))(*arguments)
    jax.clear_caches()
    assert jax.tree.structure(ours) == jax.tree.structure(plain)
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(plain)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        close = np.isclose(x, y, rtol=1e-3, atol=1e-3, equal_nan=True)
        assert close.reshape(*x.shape[:lanes], -1).all(-1).mean() >= 0.9


@pytest.mark.slow
@pytest.mark.oldest_too
def test_the_whole_trace_with_observers():
    observe = {"probs": lambda step: step.decision.probs, "loss": sx.Total(lambda step: step.loss)}
    assert_as_plain(jax.vmap(functools.partial(run, observe=observe)), KEYS)


@pytest.mark.slow
def test_values_outside_and_inside_the_keys():
    def regret(key, v, sd):
        return run(key, v, sd).regret

    inner = jax.vmap(jax.vmap(regret, (None, None, 0)), (0, None, None))
    assert_as_plain(jax.vmap(inner, (None, 0, None)), KEYS, VALUES, VALUES[:2], lanes=3)


@pytest.mark.slow
@pytest.mark.oldest_too
def test_each_key_with_its_own_value_state_and_closure():
    def resumed(key, v, y):
        state = sx.SemiparametricTS().init(3)._replace(y=y)
        trace = run(key, v, state=state, observe={"shift": lambda step: step.reward + y[0]})
        return trace.state.y, trace.observed

    starts = jax.random.normal(KEYS[0], (3, 21))
    assert_as_plain(jax.vmap(resumed, (0, 0, 1)), KEYS, jnp.linspace(0.1, 1, 21), starts)


@pytest.mark.slow
def test_one_key_and_only_the_last_state():
    assert_as_plain(jax.vmap(lambda v: run(KEYS[0], v).state.B), jnp.linspace(0.1, 1, 10))


@pytest.mark.slow
def test_failed_runs_in_float64():
    def spoilt(key, now):
        return jnp.where(jax.random.uniform(key) < 0.01, jnp.nan, 0)

    def play(key):
        trace = sx.simulate(key, sx.LinUCB(), ENV.replace(confounder=spoilt), HORIZON)
        return trace.regret, trace.failed_at

    with jax.enable_x64(True):
        assert_as_plain(jax.vmap(play), KEYS)
        regret, failed_at = jax.vmap(play)(KEYS)
    assert regret.dtype == np.float64
    assert 0 < np.count_nonzero(failed_at) < len(KEYS)


@pytest.mark.slow
def test_a_round_in_columns_inside_the_users_own_loop():
    env = ENV.replace(confounder=lambda key, now: jnp.linalg.eigvalsh(jnp.diag(now.means))[0])

    def rounds(keys):
        def again(v, _):
            regret = jax.vmap(lambda key: sx.simulate(key, sx.LinearTS(v), env, 20).regret)(keys)
            return 2 * v, regret

        return jax.lax.scan(again, 0.1, length=2)[1]

    assert_as_plain(rounds, KEYS, lanes=2)


def test_a_complex_state_and_a_guard_on_transfers():
    class Turning(sx.Uniform):
        def start(self, dim):
            return jnp.zeros((), jnp.complex64)

        def learn(self, state, contexts, decision, reward):
            return state * 0.9j + reward

    states = jax.vmap(lambda key: sx.simulate(key, Turning(), ENV, 1).state)(KEYS)
    assert states.real.all()
    compiled = jax.jit(jax.vmap(lambda key: sx.simulate(key, sx.Uniform(), ENV, 5).arm))
    first = np.asarray(compiled(KEYS))
    jax.config.update("jax_transfer_guard_host_to_device", "disallow")  # for every thread
    try:
        np.testing.assert_array_equal(compiled(KEYS), first)
    finally:
        jax.config.update("jax_transfer_guard_host_to_device", None)


def test_what_only_start_reads_keeps_the_engine():
    def regret(key, rows):
        class Primed(sx.Uniform):
            def start(self, dim):
                return rows.mean(0) + jax.random.normal(key, (2,))

        return sx.simulate(key, Primed(), ENV, 5).regret

    assert calls_back(jax.vmap(regret), KEYS, np.zeros((21, 70_000, 2), np.float32))


@pytest.mark.slow
@pytest.mark.oldest_too
def test_an_exported_program_stands_alone():
    batched = jax.jit(jax.vmap(lambda words: run(words).regret[-1]))
    words = jax.random.key_data(KEYS)
    exported = jax.export.export(batched)(words)
    assert "callback" not in exported.mlir_module()
    assert np.isclose(exported.call(words), batched(words), rtol=1e-3).mean() >= 0.9


PRELUDE = """
import jax, numpy as np, sptsjax as sx
env = sx.Environment(sx.Ball(2, 3), [0.5, -0.5, 0.3])
def regrets(keys, v=0.1, horizon=1000):
    return jax.vmap(lambda key: sx.simulate(key, sx.LinearTS(v), env, horizon).regret[-1])(keys)
"""


@pytest.mark.slow
@pytest.mark.parametrize("axis", sampled(["Auto", "Explicit"], 1))
def test_sharded_keys(axis):
    script = f"""
def several_arms(keys):
    env, policy = sx.Environment(sx.Ball(3, 3), [0.5, -0.5, 0.3]), sx.SemiparametricTS()
    return jax.vmap(lambda key: sx.simulate(key, policy, env, 700).regret[-1])(keys)
keys = jax.random.split(jax.random.key(0), 32)
mesh, split = jax.make_mesh((2,), ("runs",), (jax.sharding.AxisType.{axis},)), jax.P("runs")
alone = several_arms(keys)
by_hand = jax.shard_map(several_arms, mesh=mesh, in_specs=split, out_specs=split)
for function in several_arms, by_hand:
    ours = jax.jit(function)(jax.device_put(keys, jax.NamedSharding(mesh, split)))
    assert len(ours.devices()) == 2
    assert np.isclose(np.asarray(ours), alone, rtol=1e-3).mean() >= 0.8
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", PRELUDE + script], check=True, timeout=200, env=environment
    )


@pytest.mark.slow
def test_many_at_once_do_not_wait_for_each_others_threads():
    script = """
def several(keys, x):
    return sum(regrets(keys, 0.1 + 0 * (x @ (x + k))[0, 0]) for k in range(6))
for _ in range(5):
    total = jax.jit(several)(jax.random.split(jax.random.key(0), 32), np.ones((300, 300)))
    assert (total > 0).all()
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=200)


@pytest.mark.slow
def test_ctrl_c_stops_it():
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
def forever(keys):
    add = lambda k, total: total + regrets(keys, 0.1 + k, 10**6)
    return jax.lax.fori_loop(0, 10**6, add, np.zeros(32))
keys = jax.random.split(jax.random.key(0), 32)
compiled = jax.jit(forever).lower(keys).compile()
print("ready", flush=True)
print(compiled(keys))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script], **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert not output
    assert "KeyboardInterrupt" in errors
