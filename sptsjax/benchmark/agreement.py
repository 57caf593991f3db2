"""Whether this device's sweeps give the results of the CPU's, in the form that rewrites nothing."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from sptsjax.benchmark.cells import Cell, problem
from sptsjax.benchmark.timing import ask
from sptsjax.sweeps.api import sweep

POLICIES = {  # for each number of arms
    2: ["semiparametric-ts", "linear-ts", "action-centered-ts", "bose"],
    6: ["semiparametric-ts"],
}
LEAST_SHARE = 0.9  # rounding may tip a rare choice, after which that run goes its own way


class Agreement(NamedTuple):
    platform: str
    device: str
    shares: dict[str, float]  # of the runs that end with the CPU's regret


def check_device() -> Agreement:
    with ThreadPoolExecutor(1) as pool:
        on_cpu = pool.submit(ask, ["-m", __name__], JAX_PLATFORMS="cpu", SPTSJAX_FORM="array")
        platform, device, ours = ask(["-m", __name__])
    *_, theirs = on_cpu.result()
    shares = [np.isclose(x, y, rtol=1e-3).mean() for x, y in zip(ours.values(), theirs.values())]
    return Agreement(platform, device, dict(zip(ours, shares)))


def _print_regrets() -> None:
    finals = {}
    for arms, names in POLICIES.items():
        problems = {name: problem(Cell(policy=name, arms=arms, values=4)) for name in names}
        policies, env = {name: x[0] for name, x in problems.items()}, problems[names[0]][1]
        results = sweep(policies, env, runs=64, horizon=500, progress=False)
        for name in names:
            label = f"{name}, {arms} arms, {' and '.join(results.forms)} form"
            finals[label] = results.final(name).values.tolist()
    device = jax.devices()[0]
    print(json.dumps([device.platform, f"{device.device_kind}, JAX {jax.__version__}", finals]))


if __name__ == "__main__":
    _print_regrets()
