"""What an operation that is awkward on vectors costs a sweep: a sort, and a rejection sampler.

python benchmarks/operations.py
"""

import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from measure import guides_policy

import sptsjax as sx
from sptsjax.benchmark import cells, timing
from sptsjax.benchmark.tables import print_header, print_row


class TopThree(guides_policy()):
    def choose(self, key, state, contexts, available):
        probs = super().choose(key, state, contexts, available).probs
        probs = jnp.where(probs >= jnp.sort(probs)[-3], probs, 0)
        return sx.draw(key, probs / probs.sum())


class BetaBernoulli(sx.Policy):
    def start(self, dim):
        return jnp.full((2, dim), self.ridge)

    def choose(self, key, state, contexts, available):
        return sx.draw(key, sx.greedy(jax.random.beta(key, *state), available))

    def learn(self, state, contexts, decision, reward):
        return state.at[:, decision.arm].add(jnp.stack([reward, 1 - reward]))


def beta_bernoulli(cell):
    rates = np.linspace(0.2, 0.7, cell.arms)
    env = sx.Environment(sx.FixedArms(np.eye(cell.arms)), rates, noise=sx.BernoulliRewards())
    return lambda horizon: sx.sweep(
        BetaBernoulli(), env, runs=cell.runs, horizon=horizon, records=10, progress=False
    )


PLAYERS = {
    "the guide's policy": lambda cell: cells.by_sweep(cell, guides_policy()),
    "the same, with a sort": lambda cell: cells.by_sweep(cell, TopThree),
    "Beta-Bernoulli TS": beta_bernoulli,
}


def main():
    print_header("policy", "M rounds/s", "x the array form", "compile (s)", "peak (MB)")
    for name in PLAYERS:
        cell = cells.Cell(name, arms=6, runs=1024, values=1)
        ours = timing.measure(cell, [__file__])
        with mock.patch.dict("os.environ", SPTSJAX_FORM="array"):
            plain = timing.measure(cell, [__file__])
        figures = f"{ours.rate / 1e6:.3g}", f"{ours.rate / plain.rate:.1f}"
        print_row(name, *figures, f"{ours.compile_seconds:.1f}", round(ours.peak_megabytes))


if __name__ == "__main__":
    timing.time_here(PLAYERS) if sys.argv[1:] else main()
