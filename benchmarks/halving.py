"""How well successive halving chooses from 200 configurations, and for how many rounds.

    python benchmarks/halving.py

Each seed tunes twice, with and without halving, and both choices meet the same fresh runs.
"""

import argparse

import numpy as np

import sptsjax as sx


def search_rounds(tuning):
    computed = sum(int((x["failed_at"] >= 0).sum()) for x in tuning.search.values())
    return computed * tuning.search.schema.stops[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--horizon", type=int, default=10_000)
    parser.add_argument("--tuning-runs", type=int, default=256)
    parser.add_argument("--runs", type=int, default=1024)
    options = vars(parser.parse_args())
    seeds = options.pop("seeds")

    v, ridge = np.geomspace(0.005, 2, 20), np.geomspace(0.03, 30, 10)
    policies = {"semi": sx.grid(sx.SemiparametricTS(), v=v, ridge=ridge)}
    for seed in range(seeds):
        found = {}
        for name in ("full grid", "halving"):
            tuning = sx.tune(
                policies, sx.kim_paik(), halving=name == "halving", seed=seed, records=1, **options
            )
            row, rounds = tuning.ranking().iloc[0], search_rounds(tuning)
            found[name] = np.array([row["mean"], rounds])
            print(
                f"seed {seed}, {name:>9}: v = {row['v']:.3g}, ridge = {row['ridge']:.3g}, "
                f"fresh regret {row['mean']:.2f} ± {row['se']:.2f}, {rounds:,} rounds of search"
            )
        regret, rounds = found["halving"] / found["full grid"]
        print(f"seed {seed}: regret {regret - 1:+.1%} for {rounds:.1%} of the rounds", flush=True)


if __name__ == "__main__":
    main()
