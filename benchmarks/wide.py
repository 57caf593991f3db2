"""Time sptsjax against plain JAX on the same work, over many shapes, policies and interfaces.

python benchmarks/wide.py [SECTION ...] [--seed N]
"""

import argparse
import random

from measure import measure

from sptsjax.benchmark.cells import Cell
from sptsjax.benchmark.tables import print_header, print_row

POLICIES = ["semiparametric-ts", "linear-ts", "action-centered-ts", "bose"]
POLICIES += ["linucb", "epsilon-greedy", "uniform"]
BASE = Cell(runs=128, values=8, seconds=2.5, repeats=1)


def shapes(seed):
    for dim in (2, 10, 20, 36, 64, 128):
        for arms in (2, 3, 6, 20, 100):
            yield BASE._replace(dim=dim, arms=arms)


def policies(seed):
    return [BASE._replace(policy=name, arms=arms) for name in POLICIES[1:] for arms in (2, 6)]


def sizes(seed):
    yield from (BASE._replace(runs=runs, values=1) for runs in (1, 30, 1000, 100_000))
    yield from (BASE._replace(runs=1, values=100), BASE._replace(runs=1, values=1, dim=36, arms=6))
    yield from (BASE._replace(dtype="float64", arms=arms) for arms in (2, 6))


def interfaces(seed):
    yield BASE._replace(interface="cli", seconds=8.0)
    for interface in ("simulate", "steps"):
        for runs, arms in [(1, 2), (1, 6), (1000, 2), (1000, 6)]:
            yield BASE._replace(interface=interface, runs=runs, values=1, arms=arms)
    for arms in 2, 6:
        yield BASE._replace(interface="scan", runs=1000, values=1, arms=arms)


def at_random(seed):
    choose = random.Random(seed)
    for _ in range(6):
        dim, arms = round(2 * 64 ** choose.random()), round(2 * 50 ** choose.random())
        runs, values = round(3000 ** choose.random()), choose.choice([1, 3, 7])
        policy = choose.choice(POLICIES)
        yield BASE._replace(policy=policy, dim=dim, arms=arms, runs=runs, values=values)


SECTIONS = {each.__name__: each for each in (shapes, policies, sizes, interfaces, at_random)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=0, help="of the shapes picked at random")
    arguments = parser.parse_args()
    shown = ["interface", "policy", "dim", "arms", "runs", "values", "dtype"]
    print_header(*shown, "M rounds/s", "x plain JAX", "compile (s)", "peak (MB)")
    for section in arguments.sections or SECTIONS:
        for cell in SECTIONS[section](arguments.seed):
            rival = f"plain {cell.interface}" if cell.interface in ("steps", "scan") else "plain"
            ours, plain = measure(cell), measure(cell._replace(interface=rival, seconds=0.5))
            figures = f"{ours.rate / 1e6:.3g}", f"{ours.rate / plain.rate:.1f}"
            costs = f"{ours.compile_seconds:.1f}", round(ours.peak_megabytes)
            print_row(*(getattr(cell, field) for field in shown), *figures, *costs)


if __name__ == "__main__":
    main()
