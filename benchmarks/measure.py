"""The cells that `sptsjax.benchmark` can time, and those of every other interface."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

import sptsjax as sx
from sptsjax.benchmark import cells, timing
from sptsjax.benchmark.baselines import draw_contexts, plain_step
from sptsjax.benchmark.cells import problem

measure = functools.partial(timing.measure, program=[__file__])


def guides_policy():
    guide, namespace = Path(__file__).parents[1] / "docs/guide.md", {"__name__": "guide"}
    exec(guide.read_text().split("```python")[1].split("```")[0], namespace)
    return namespace["CentredSoftmax"]


def _observers():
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
    observe = {name: _observers()[name] for name in cell.observers}
    return cells.by_sweep(cell, guides_policy() if cell.policy == "guide" else None, observe)


def _audit(cell):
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
                f"v = {cell.explorations()}\n"
            )
            command = [sys.executable, "-m", "sptsjax", "sweep", spec, "--out", f"{folder}/out"]
            subprocess.run(command, check=True, capture_output=True)

    play.shortest = 200_000  # or start-up alone could pass for a long enough timing
    return play


def _simulate(cell):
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


def _steps(cell, ours, scanned=False):
    """A loop around one decision and update: in Python, or else inside the compiled program."""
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

    @jax.jit
    def scan(horizon):
        def turn(t, state):
            # Contexts and draws change, so that XLA can take nothing out of the loop.
            fresh = jax.vmap(jax.random.fold_in, (0, None))(keys, t)
            return step(state, fresh, contexts * jnp.cos(t))

        return jax.lax.fori_loop(0, horizon, turn, first)

    def play(horizon):
        state = first
        for _ in range(horizon):
            state = step(state, keys, contexts)
        jax.block_until_ready(state)

    return (lambda horizon: jax.block_until_ready(scan(horizon))) if scanned else play


INTERFACES = cells.INTERFACES | {
    "sweep": _sweep,
    "audit": _audit,
    "cli": _cli,
    "simulate": _simulate,
    "steps": functools.partial(_steps, ours=True),
    "plain steps": functools.partial(_steps, ours=False),
    "scan": functools.partial(_steps, ours=True, scanned=True),
    "plain scan": functools.partial(_steps, ours=False, scanned=True),
}

if __name__ == "__main__":
    timing.time_here(INTERFACES)
