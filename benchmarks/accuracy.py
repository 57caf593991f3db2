"""What the two defaults that buy speed cost: 64 draws for pi, and float32.

python benchmarks/accuracy.py [draws] [float32]
"""

import sys

import numpy as np

import sptsjax as sx
from sptsjax.benchmark.tables import print_header, print_row
from sptsjax.specs.catalog import POLICIES


def draws(runs=2048):
    default = sx.SemiparametricTS().draws
    policy = sx.grid(sx.SemiparametricTS(v=0.2), draws=[default, 4096])
    final = sx.sweep({"p": policy}, sx.kim_paik(6, "ii"), runs=runs, horizon=10_000).final("p")
    few, many = final.to_numpy()
    excess, margin = (few - many).mean(), 1.96 * (few - many).std(ddof=1) / np.sqrt(runs)
    print(
        f"Mean regret over {runs} paired runs: {few.mean():.2f} with {default} draws, and "
        f"{many.mean():.2f} with 4,096: {excess / many.mean():+.2%} +- {margin / many.mean():.2%}"
    )


def float32(horizon=10**7):
    policies = {name: kind() for name, kind in POLICIES.items()}
    policies["learned baseline"] = sx.SemiparametricTS(baseline="learned")
    options = {"runs": 16, "horizon": horizon, "records": 1}
    single, double = (
        sx.sweep(policies, sx.kim_paik(2, "ii"), dtype=dtype, **options)
        for dtype in ("float32", "float64")
    )
    print_header("policy", "regret, float64", "float32 minus that", "error", "float32 minus that")
    for name in policies:
        cells = []
        for variable in ("regret", "error"):
            exact, rounded = (r[name][variable].to_numpy().ravel() for r in (double, single))
            gaps = rounded - exact
            se = gaps.std(ddof=1) / np.sqrt(len(gaps))
            cells += [f"{exact.mean():.5g}", f"{gaps.mean():+.2g} +- {se:.2g}"]
        print_row(name, *cells)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["draws", "float32"]:
        {"draws": draws, "float32": float32}[part]()
