"""Each kind of job as a user meets it: in a process of its own, with a cold and a warm cache."""

import os
import subprocess
import sys

import pytest

PREAMBLE = """
import jax, jax.numpy as jnp, numpy as np, sptsjax as sx
def show(results):
    print(results.summary()["mean"].tolist())
"""
CACHED_JOBS = {
    "scalar form": "show(sx.sweep(sx.Uniform(), sx.kim_paik(), runs=4, horizon=20))",
    "array form": """
env = sx.Environment(sx.Sphere(2, 128), sx.SphereMu())
show(sx.sweep(sx.LinUCB(), env, runs=4, horizon=20))
""",
    "replay": """
arm = np.random.default_rng(0).integers(3, size=300)
log = sx.Log.from_arrays(np.eye(3), arm, 1.0 * (arm == 1), propensity="uniform")
show(sx.sweep(sx.LinUCB(), log, runs=2))
""",
}


def run(script, cache):
    command = [sys.executable, "-W", "ignore", "-c", PREAMBLE + script]
    environment = os.environ | {"SPTSJAX_CACHE": str(cache), "XLA_FLAGS": ""}
    return subprocess.check_output(command, env=environment, text=True, timeout=150)


def entries(cache):
    return {path: path.read_bytes() for path in cache.glob("*.xla")}


@pytest.mark.parametrize("job", CACHED_JOBS)
@pytest.mark.slow
@pytest.mark.oldest_too
def test_a_warm_cache_gives_the_cold_ones_results(job, tmp_path):
    cold = run(CACHED_JOBS[job], tmp_path)
    files = {path: path.stat().st_ino for path in entries(tmp_path)}
    assert run(CACHED_JOBS[job], tmp_path) == cold
    assert files
    assert {path: path.stat().st_ino for path in entries(tmp_path)} == files  # none was rewritten


@pytest.mark.slow
def test_a_damaged_entry_is_compiled_again_and_never_run(tmp_path):
    cold = run(CACHED_JOBS["scalar form"], tmp_path)
    for path, content in entries(tmp_path).items():
        middle = len(content) // 2
        path.write_bytes(content[:middle] + b"\x0f\x0b" * 64 + content[middle + 128 :])
    damaged = entries(tmp_path)
    assert run(CACHED_JOBS["scalar form"], tmp_path) == cold
    assert all(content != damaged[path] for path, content in entries(tmp_path).items())


@pytest.mark.slow
@pytest.mark.oldest_too
def test_batched_factorisations_do_not_deadlock(tmp_path):
    script = """
class PerArm(sx.Policy):
    def start(self, dim):
        return jnp.tile(jnp.eye(dim), (2, 64, 1, 1))

    def choose(self, key, state, contexts, available):
        solved = (jnp.linalg.solve(B, contexts[..., None])[..., 0] for B in state)
        return sx.draw(key, sx.greedy(sum(solved).sum(1), available))

    def learn(self, state, contexts, decision, reward):
        return state.at[:, decision.arm].add(jnp.outer(*[contexts[decision.arm]] * 2))

wide = sx.Environment(sx.Ball(64, 40), sx.SphereMu())
keys = jax.random.split(jax.random.key(0), 2000)
semi = sx.SemiparametricTS(baseline="ridge")
show(sx.sweep(PerArm(), wide, runs=4, horizon=30))
for policy, env, runs in (PerArm(), wide, 4), (semi, sx.kim_paik(6), 2000):
    print(jax.vmap(lambda key: sx.simulate(key, policy, env, 30).regret[-1])(keys[:runs]).mean())
"""
    assert "nan" not in run(script, tmp_path)
