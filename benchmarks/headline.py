"""Check this device's results against the CPU's, then time sptsjax, plain JAX and NumPy on it.

python benchmarks/headline.py
"""

import json
import os
import subprocess
import sys

import numpy as np
from measure import Cell, measure, print_header, print_row, problem

PUBLISHED = ["semiparametric-ts", "linear-ts", "action-centered-ts", "bose"]


def print_device_and_regrets():
    import jax

    import sptsjax as sx

    finals = {}
    for cell in [*(Cell(policy=name, values=4) for name in PUBLISHED), Cell(arms=6, values=4)]:
        results = sx.sweep({"p": problem(cell)[0]}, problem(cell)[1], runs=64, horizon=500)
        finals[f"{cell.policy}, {cell.arms} arms"] = results.final("p").values.tolist()
    device = jax.devices()[0]
    print(json.dumps([device.platform, f"{device.device_kind}, JAX {jax.__version__}", finals]))


def regrets(**variables):
    """In another process, so that this one never holds the device."""
    output = subprocess.check_output([sys.executable, __file__, "-"], env=os.environ | variables)
    return json.loads(output.splitlines()[-1])


def check_device():
    platform, description, ours = regrets()
    *_, reference = regrets(JAX_PLATFORMS="cpu", SPTSJAX_FORM="array")
    print(f"{description}, against the array form on the CPU:\n")
    print_header("check", "runs with the same final regret")
    # Rounding may tip a rare choice, after which that run goes its own way.
    shares = {name: np.isclose(ours[name], reference[name], rtol=1e-3).mean() for name in ours}
    for name, share in shares.items():
        print_row(name, f"{share:.1%}")
    if min(shares.values()) < 0.9:
        sys.exit("This device's results differ from the CPU's.")
    return platform


def main():
    two = Cell(runs=256 if check_device() == "cpu" else 16_384, seconds=2.0)
    six = two._replace(arms=6, draws=1000)
    one_value = two._replace(values=1, runs=16 * two.runs)
    numpy = {"interface": "numpy", "runs": 1, "values": 1, "seconds": 0.5}
    rows = {
        "2 arms, plain JAX": two._replace(interface="plain"),
        "2 arms, NumPy loop": two._replace(**numpy),
        "2 arms, sptsjax": two,
        "2 arms, sptsjax, one value of v": one_value,
        "2 arms, sptsjax, learned baseline": two._replace(baseline="learned"),
        "2 arms, sptsjax, linear TS": two._replace(policy="linear-ts"),
        "2 arms, sptsjax, the guide's policy": two._replace(policy="guide"),
        "6 arms, plain JAX, 1,000 draws": six._replace(interface="plain"),
        "6 arms, NumPy loop, 1,000 draws": six._replace(**numpy),
        "6 arms, sptsjax, 1,000 draws": six,
        "6 arms, sptsjax, default 64 draws": six._replace(draws=64),
    }
    print(f"\nSemiparametric TS, d = 10, {two.values} values x {two.runs} runs:\n")
    print_header("", "M rounds/s", "x plain JAX", "compile (s)", "peak host memory (MB)")
    for name, cell in rows.items():
        if cell.interface == "plain":
            # The baseline gets whichever batch suits it better.
            smaller = cell._replace(runs=cell.runs // 4)
            timing = plain = max(measure(cell), measure(smaller))
        else:
            timing = measure(cell)
        rate, ratio = f"{timing.rate / 1e6:.3g}", f"{timing.rate / plain.rate:.3g}"
        print_row(name, rate, ratio, f"{timing.compile_seconds:.1f}", round(timing.peak_megabytes))


if __name__ == "__main__":
    print_device_and_regrets() if sys.argv[1:] == ["-"] else main()
