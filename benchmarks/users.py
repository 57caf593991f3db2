"""Time and memory with many users, beside the same policy with one. About 10 minutes.

python benchmarks/users.py           # every row
python benchmarks/users.py 3000      # those whose name holds this text
"""

import functools
import sys

import sptsjax as sx
from sptsjax.benchmark import timing
from sptsjax.benchmark.cells import Cell
from sptsjax.benchmark.tables import print_header, print_row

AUTHORS_RATE = 178  # rounds a second, of their program for SemiGraphTS
DEGREE = 12  # as in their graph of 30 users
FEW_RUNS = 4  # where a block holds one run anyway
SEMI = sx.SemiparametricTS()
POLICIES = {
    "bare": SEMI,
    "PerUser": sx.PerUser(SEMI),
    "Pooled": sx.Pooled(SEMI),
    "SemiGraphTS": sx.SemiGraphTS(),
}
# The first row of each shape is its baseline.
ROWS = {
    "choi_kim": [
        "bare 1",
        *(f"{name} 30" for name in ("PerUser", "Pooled", "SemiGraphTS")),
        *(f"{name} {users}" for users in (300, 3000) for name in ("PerUser", "SemiGraphTS")),
    ],
    "kim_paik": ["bare 1", "PerUser 30", "PerUser 3000"],
}


def environment(shape, users):
    if shape == "kim_paik":
        return sx.kim_paik().replace(users=users if users > 1 else None)
    env = sx.choi_kim(users=users, edge_probability=min(1, DEGREE / users))
    return env if users > 1 else env.replace(mu=env.mu[0], users=None)


def player(cell):
    shape, name, users = cell.policy.split()
    env, options = environment(shape, int(users)), {"records": 10, "progress": False}

    def play(horizon):
        sx.sweep(POLICIES[name], env, runs=cell.runs, horizon=horizon, **options)

    if cell.runs == FEW_RUNS:  # or the time would all go on making the users' first states
        play.shortest = 5 * int(users)
    return play


def main(wanted=""):
    measure = functools.partial(timing.measure, program=[__file__])
    titles = "rounds/s", "share of one user's", "x their program", "compile (s)", "peak (MB)"
    print_header("shape", "policy", "users", *titles)
    for shape, (first, *others) in ROWS.items():
        for row in [first, *(row for row in others if wanted in f"{shape} {row}")]:
            runs = 256 if shape == "kim_paik" else FEW_RUNS if "3000" in row else 64
            cell = Cell(policy=f"{shape} {row}", values=1, runs=runs, seconds=5.0, repeats=2)
            rate, seconds, peak = measure(cell)
            if row == first:
                alone = rate
            theirs = round(rate / AUTHORS_RATE) if "SemiGraphTS" in row else ""
            figures = f"{rate:,.0f}", f"{rate / alone:.2f}", theirs, round(seconds), round(peak)
            print_row(shape, *row.split(), *figures)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("["):  # a cell, from `measure`
        timing.time_here({"sweep": player})
    else:
        main(*sys.argv[1:])
