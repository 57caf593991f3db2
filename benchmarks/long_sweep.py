"""What a spec and a store cost, and how a sweep scales with its runs and with cores.

    python benchmarks/long_sweep.py

Every measurement is a process of its own, pinned to its cores (Linux), with its programs already
in the cache. "work" is from reading the spec to the last file written; "whole" is the process.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

VALUES, RECORDS = 4, 200
SPEC = """
runs = {runs}
horizon = {horizon}

[environment]
type = "kim-paik"
arms = 2

[policies.semi]
type = "semiparametric-ts"
v = [0.05, 0.1, 0.2, 0.4]
"""

CHILD = """
import json, os, resource, sys, time

cores, spec, folder = json.loads(sys.argv[1])
os.sched_setaffinity(0, cores)

from sptsjax.cli import main
from sptsjax.specs import read_spec
from sptsjax.sweeps.api import sweep

began = time.perf_counter()
if folder:
    assert main(["sweep", spec, "--out", folder]) == 0
else:
    policies, env, options, *_ = read_spec(spec)
    sweep(policies, env, **options)
print(time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


class Measurement(NamedTuple):
    work: float  # seconds
    whole: float
    memory: float  # bytes, at the peak


def measure(scratch: Path, runs: int, horizon: int, cores: list[int], stored: bool) -> Measurement:
    spec, folder = scratch / "spec.toml", scratch / "store"
    spec.write_text(SPEC.format(runs=runs, horizon=horizon))
    shutil.rmtree(folder, ignore_errors=True)
    job = json.dumps([cores, str(spec), str(folder) if stored else None])
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "SPTSJAX_CACHE": str(scratch / "cache")}
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", CHILD, job], env=environment, text=True)
    work, memory = map(float, output.split()[-2:])
    return Measurement(work, time.perf_counter() - began, memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=25_600)
    parser.add_argument("--horizon", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=1, help="the median is reported")
    arguments = parser.parse_args()
    runs, horizon, two = arguments.runs, arguments.horizon, sorted(os.sched_getaffinity(0))[:2]
    if len(two) < 2:
        sys.exit("this benchmark needs two cores")
    cases = {
        "stored": (runs, two, True),
        "in memory": (runs, two, False),
        "a tenth of the runs": (runs // 10, two, True),
        "one core": (runs, two[:1], True),
    }
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for count, cores, stored in cases.values():
            if stored:  # a program does not depend on the horizon, so one round fills the cache
                measure(scratch, count, 1, cores, stored)
        repeats = [
            [measure(scratch, count, horizon, *rest) for count, *rest in cases.values()]
            for _ in range(arguments.repeats)
        ]
    medians = [Measurement(*map(statistics.median, zip(*case))) for case in zip(*repeats)]

    print(f"{'':20}{'rounds':>10}{'work, s':>10}{'whole, s':>10}{'rounds/s':>10}{'peak, MB':>10}")
    for (label, (count, _, _)), (work, whole, memory) in zip(cases.items(), medians):
        rounds = VALUES * count * horizon
        times = f"{work:10.2f}{whole:10.2f}"
        print(f"{label:20}{rounds:10.3g}{times}{rounds / work:10.3g}{memory / 1e6:10.0f}")
    stored, in_memory, tenth, one_core = medians
    results = VALUES * (runs - runs // 10) * (8 * min(RECORDS, horizon) + 4)
    print(f"\nstored speed / in-memory speed   {in_memory.work / stored.work:.1%}")
    print(f"two cores / one core             {one_core.work / stored.work:.2f} x")
    print(f"time for ten times the runs      {stored.work / tenth.work:.2f} x")
    print(
        f"memory for ten times the runs    {(stored.memory - tenth.memory) / 1e6:+.0f} MB, "
        f"where their results need {results / 1e6:+.0f} MB"
    )


if __name__ == "__main__":
    main()
