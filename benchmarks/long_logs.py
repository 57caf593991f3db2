"""Time and peak memory of `evaluate` and `infer` on long logs, and obp's time for the same job.

    python benchmarks/long_logs.py [--rows 10000000] [files] [planning] [obp]

"files" times each whole command in a fresh process. "obp" needs that package, version 0.5.7.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import sptsjax as sx

ARMS, FEATURES, USERS, AT_ONCE = 10, ["a", "b", "c"], 10_000, 10**6


def events(count, seed):
    random, logging = np.random.default_rng(seed), np.arange(1, ARMS + 1) / (ARMS * (ARMS + 1) / 2)
    arm, user = random.choice(ARMS, count, p=logging), random.random((count, 3)).round(3)
    click = random.random(count) < 0.02 + 0.1 * user[:, 0] * (arm % 2)
    columns = {"arm": arm, "reward": 1 * click, "propensity": logging[arm].round(6)}
    return columns | {"user": random.integers(USERS, size=count)} | dict(zip(FEATURES, user.T))


def write(path, rows, **options):
    with path.open("wb") as file:
        for seed in range(-(-rows // AT_ONCE)):
            table = pa.table(events(min(AT_ONCE, rows - seed * AT_ONCE), seed))
            csv.write_csv(table, file, csv.WriteOptions(**{"include_header": not seed} | options))


def timed_command(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "sptsjax", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def on_files(rows):
    with tempfile.TemporaryDirectory() as folder:
        write(headed := Path(folder, "log.csv"), rows)
        write(bare := Path(folder, "log.txt"), rows, include_header=False, delimiter=" ")
        features = "--user-features", ",".join(FEATURES)
        for name, arguments in {
            "evaluate": ("evaluate", headed, *features),
            "infer": ("infer", headed, *features),
            "infer, by user": ("infer", headed, *features, "--user-id", "user"),
            "infer, spaces": ("infer", bare, "--columns", ",".join(events(1, 0))),
        }.items():
            print(f"{rows:,} rows | {name} | {timed_command(*arguments)}", flush=True)


def beside_obp(rows=10**6):
    """All five estimates and their intervals, from arrays, with each library's own defaults."""
    from obp import ope
    from sklearn.linear_model import Ridge

    frame, random = pd.DataFrame(events(rows, 0)), np.random.default_rng(1)
    arm, reward, propensity = (frame[x].to_numpy() for x in ("arm", "reward", "propensity"))
    user, target = frame[FEATURES].to_numpy(), random.dirichlet(np.ones(ARMS), rows)
    feedback = {"context": user, "action": arm, "reward": reward, "pscore": propensity}
    estimators = [
        ope.InverseProbabilityWeighting(),
        ope.SelfNormalizedInverseProbabilityWeighting(),
        ope.DirectMethod(),
        ope.DoublyRobust(),
        ope.SelfNormalizedDoublyRobust(),
    ]

    def ours(q):
        log = sx.Log.from_arrays(np.eye(ARMS), arm, reward, propensity=propensity, user=user)
        sx.evaluate(log, target, q)

    def theirs(q):
        if q is None:
            model = ope.RegressionModel(Ridge(), ARMS)
            q = model.fit_predict(user, arm, reward, n_folds=5, random_state=0)[..., 0]
        evaluation = ope.OffPolicyEvaluation(feedback | {"position": None}, estimators)
        evaluation.summarize_off_policy_estimates(target[..., None], q[..., None], random_state=0)

    for name, q in {"given predictions": random.random((rows, ARMS)), "own model": None}.items():
        seconds = {ours: [], theirs: []}
        for job in [ours, theirs] * 2:
            began = time.perf_counter()
            job(q)
            seconds[job].append(time.perf_counter() - began)
        here, there = map(min, seconds.values())
        print(f"{name} | {here:.2f} s | obp {there:.1f} s | {there / here:.1f} times", flush=True)


def planning(horizon=3000):
    """`Inference` in a sweep, beside a bare sweep and beside a log for each run."""
    policy, env = sx.SemiparametricTS(v=1.0), sx.kim_paik()

    def swept(runs, **observe):
        sx.sweep(policy, env, runs=runs, horizon=horizon, records=3, observe=observe)

    def logged(runs):
        for run in range(runs):
            sx.infer(sx.Log.simulated(sx.run_key(0, run), policy, env, horizon))

    for name, runs, job in [
        ("bare sweep", 4096, swept),
        ("with Inference", 256, lambda runs: swept(runs, mu=sx.Inference())),
        ("a log for each run", 32, logged),
    ]:
        seconds = []
        for _ in range(3):
            began = time.perf_counter()
            job(runs)
            seconds.append(time.perf_counter() - began)
        rate = runs * horizon / min(seconds)
        print(f"{name} | {rate:,.0f} rounds/s | first call {seconds[0]:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["files", "planning"])
    parser.add_argument("--rows", type=int, default=10**7)
    options = parser.parse_args()
    if "files" in options.parts:
        on_files(options.rows)
    if "planning" in options.parts:
        planning()
    if "obp" in options.parts:
        beside_obp()
