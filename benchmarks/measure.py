"""Time one cell in a process of its own, so that its compile time and peak memory are its own."""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXPLORATION = {"bose": "gamma", "linucb": "alpha", "epsilon-greedy": "epsilon", "uniform": "ridge"}
EXPLORATION["guide"] = "temperature"


class Cell(NamedTuple):
    interface: str = "sweep"  # a key of INTERFACES
    policy: str = "semiparametric-ts"
    dim: int = 10
    arms: int = 2
    runs: int = 256
    values: int = 16
    dtype: str = "float32"
    draws: int = 64
    baseline: str = "none"
    observers: tuple[str, ...] = ()  # keys of `_observers()`
    seconds: float = 1.0  # about how long each timing lasts
    repeats: int = 3


class Timing(NamedTuple):
    rate: float  # rounds per second, in the best repeat
    compile_seconds: float  # the first call, of one round, with nothing cached
    peak_megabytes: float


def measure(cell):
    with tempfile.TemporaryDirectory() as cache:
        # Before JAX 0.12, plain JAX's batched LAPACK calls can deadlock.
        output = subprocess.check_output(
            [sys.executable, __file__, json.dumps(cell)],
            env=os.environ | {"SPTSJAX_CACHE": cache},
            timeout=240,
        )
    return Timing(*json.loads(output.splitlines()[-1]))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def _values(cell):
    return [0.05 + 0.35 * index / cell.values for index in range(cell.values)]


def _guides_policy():
    guide, namespace = Path(__file__).parents[1] / "docs/guide.md", {"__name__": "guide"}
    exec(guide.read_text().split("```python")[1].split("```")[0], namespace)
    return namespace["CentredSoftmax"]


def problem(cell):
    """The cell's grid of policies, and its environment."""
    from baselines import has_blocks, true_mu

    import sptsjax as sx
    from sptsjax.specs.catalog import POLICIES

    kind = _guides_policy() if cell.policy == "guide" else POLICIES[cell.policy]
    fields = {key: getattr(cell, key) for key in ("draws", "baseline") if key in kind.fields()}
    grid = sx.grid(kind(**fields), **{EXPLORATION.get(cell.policy, "v"): _values(cell)})
    contexts = (sx.Blocks if has_blocks(cell.arms, cell.dim) else sx.Ball)(cell.arms, cell.dim)
    return grid, sx.Environment(contexts, true_mu(cell.dim), sx.MinusBest())


def _observers():
    import sptsjax as sx

    def hesitation(step):
        return 1 - step.decision.probs.max()

    return {
        "hesitation": hesitation,
        "total hesitation": sx.Total(hesitation),
        "total loss": sx.Total(lambda step: step.loss),
        "probs": lambda step: step.decision.probs,
        "estimate": lambda step: step.policy.estimate(step.state),
    }


# Each of these returns a function that plays a given number of rounds in every lane.


def _sweep(cell):
    import sptsjax as sx

    grid, env = problem(cell)
    options = {"runs": cell.runs, "progress": False}
    if cell.observers:
        options["observe"] = {name: _observers()[name] for name in cell.observers}

    def play(horizon):
        records = min(200, 1 + horizon // 50)  # the default, at the paper's horizon and beyond
        sx.sweep(grid, env, horizon=horizon, records=records, **options)

    return play


def _audit(cell):
    import sptsjax as sx

    options = {"runs": cell.runs, "fit_growth": False, "progress": False}
    return lambda horizon: sx.audit(*problem(cell), horizon=horizon, **options)


def _cli(cell):
    """The whole command, start-up and storage included, on the paper's environment."""

    def play(horizon):
        with tempfile.TemporaryDirectory() as folder:
            spec = Path(folder, "spec.toml")
            spec.write_text(
                f"runs = {cell.runs}\nhorizon = {horizon}\n"
                f'[environment]\ntype = "kim-paik"\narms = {cell.arms}\n'
                f'[policies.p]\ntype = "{cell.policy}"\n'
                f"{EXPLORATION.get(cell.policy, 'v')} = {_values(cell)}\n"
            )
            command = [sys.executable, "-m", "sptsjax", "sweep", spec, "--out", f"{folder}/out"]
            subprocess.run(command, check=True, capture_output=True)

    return play


def _simulate(cell):
    import jax

    import sptsjax as sx

    ((_, policy),), env = problem(cell)
    keys = jax.random.split(jax.random.key(0), cell.runs)

    @functools.cache
    def program(horizon):
        def run(key):
            return sx.simulate(key, policy, env, horizon).regret[-1]

        batched = jax.vmap(run) if cell.runs > 1 else lambda keys: run(keys[0])
        return jax.jit(batched).lower(keys).compile()

    def play(horizon):
        program(horizon)(keys).block_until_ready()

    play.prepare = program  # each horizon compiles anew
    return play


def _steps(cell, ours):
    """A Python loop around one jitted decision and update."""
    import jax
    import jax.numpy as jnp
    from baselines import draw_contexts, plain_step

    ((_, policy),), _ = problem(cell)
    keys = jax.random.split(jax.random.key(0), cell.runs)
    contexts = jax.vmap(lambda key: draw_contexts(key, cell.arms, cell.dim))(keys)

    def step(state, key, b):
        if ours:
            decision = policy.act(key, state, b)
            return policy.update(state, b, decision, b[decision.arm, 0])
        return plain_step(cell.policy, cell.draws, key, *state, b, 0.1, lambda arm: b[arm, 0])[:2]

    first = policy.init(cell.dim) if ours else (jnp.eye(cell.dim), jnp.zeros(cell.dim))
    if cell.runs > 1:
        step, first = jax.vmap(step), jax.vmap(lambda _: first)(keys)
    else:
        keys, contexts = keys[0], contexts[0]
    step = jax.jit(step)

    def play(horizon):
        state = first
        for _ in range(horizon):
            state = step(state, keys, contexts)
        jax.block_until_ready(state)

    return play


def _plain(cell):
    import jax
    from baselines import plain_sweep

    keys, values = jax.random.split(jax.random.key(0), cell.runs), jax.numpy.array(_values(cell))
    shape = cell.policy, cell.arms, cell.dim, cell.draws
    return lambda horizon: plain_sweep(*shape, keys, values, horizon).block_until_ready()


def _numpy(cell):
    from baselines import numpy_run

    return lambda horizon: numpy_run(cell.arms, cell.dim, cell.draws, 0.1, horizon)


INTERFACES = {
    "sweep": _sweep,
    "audit": _audit,
    "cli": _cli,
    "simulate": _simulate,
    "steps": functools.partial(_steps, ours=True),
    "plain": _plain,
    "plain steps": functools.partial(_steps, ours=False),
    "numpy": _numpy,
}


def _time_here(cell):
    os.environ["JAX_ENABLE_X64"] = str(cell.dtype == "float64")
    play = INTERFACES[cell.interface](cell)
    prepare = getattr(play, "prepare", lambda horizon: None)

    def seconds(horizon):
        began = time.perf_counter()
        play(horizon)
        return time.perf_counter() - began

    compile_seconds, horizon = seconds(1), 20
    prepare(horizon)
    while (taken := seconds(horizon)) < 0.6 * cell.seconds:
        horizon = int(horizon * min(100, cell.seconds / taken)) + 1
        horizon = int(float(f"{horizon:.2g}"))  # round, as users' horizons are
        prepare(horizon)
    best = min([taken, *(seconds(horizon) for _ in range(cell.repeats - 1))])
    usage = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(part.ru_maxrss for part in usage) / (1e6 if sys.platform == "darwin" else 1e3)
    return Timing(cell.runs * cell.values * horizon / best, compile_seconds, peak)


if __name__ == "__main__":
    print(json.dumps(_time_here(Cell(*json.loads(sys.argv[1])))))
