"""Replay against a NumPy loop, the R6A reader against split-and-float, and peak memory.

    python benchmarks/replay.py

On synthetic R6A files, with d = 36 and pools of 20, and on a wide log of 10 arms x 100 user
features. Each time is the best of three, and compilation is left out.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import sptsjax as sx

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
import synthetic_r6a

VALUES, RUNS = np.geomspace(0.01, 1, 8), 8
SPEC = """runs = 2
log = { format = "r6a", files = ["%s"] }
policies.semi = { type = "semiparametric-ts" }
"""


def split_and_float(path):
    """Each line as (shown, click, user, pool), the way that public parsers read it."""

    def features(pairs):
        values = [0.0] * 6
        for pair in pairs:
            index, value = pair.split(":")
            values[int(index) - 1] = float(value)
        return values

    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for line in file:
            visit, user, *articles = (part.split() for part in line.split("|"))
            pool = {int(name): features(pairs) for name, *pairs in articles if len(pairs) == 6}
            yield int(visit[1]), int(visit[2]), features(user[1:]), pool


def as_arrays(path):
    """The contexts are ready before the NumPy loop's clock starts."""
    return [
        (np.kron(user, list(pool.values())), list(pool).index(shown), click)
        for shown, click, user, pool in split_and_float(path)
        if shown in pool
    ]


def numpy_replay(events, v, draws, hold=False):
    """One run of semiparametric TS. B is factored, and pi computed, only on a match.

    With `hold`, mu_tilde too is drawn only after a match, much as in sptsjax's own replay.
    """
    random, dim = np.random.default_rng(0), events[0][0].shape[1]
    B, y = np.eye(dim), np.zeros(dim)
    mu_hat, spread = y.copy(), v * np.eye(dim)
    matches = clicks = 0
    mu_tilde = None
    for contexts, shown, click in events:
        if mu_tilde is None or not hold:
            mu_tilde = mu_hat + spread @ random.standard_normal(dim)
        scores = contexts @ mu_tilde
        if scores[shown] < scores[scores.argmax()]:
            continue
        if random.random() * np.count_nonzero(scores == scores[shown]) > 1:  # lost a tie
            continue
        scores = (mu_hat + random.standard_normal((draws, dim)) @ spread.T) @ contexts.T
        tops = scores == scores.max(1, keepdims=True)
        pi = (tops / tops.sum(1, keepdims=True)).mean(0)
        centred = contexts - pi @ contexts
        B += np.outer(centred[shown], centred[shown]) + (centred.T * pi) @ centred
        y += 2 * click * centred[shown]
        root = np.linalg.inv(np.linalg.cholesky(B)).T
        mu_hat, spread, mu_tilde = root @ (y @ root), v * root, None
        matches, clicks = matches + 1, clicks + click
    return matches, clicks


def numpy_linucb(users, shown, clicks, alpha, arms):
    """One run, with a regression for each arm, whose inverse Sherman and Morrison's rule keeps."""
    random, dim = np.random.default_rng(0), users.shape[1]
    inverses, y = np.tile(np.eye(dim), (arms, 1, 1)), np.zeros((arms, dim))
    matches = earned = 0
    for user, arm, click in zip(users, shown, clicks):
        turned = (inverses.reshape(-1, dim) @ user).reshape(arms, dim)
        variances = turned @ user
        scores = (turned * y).sum(1) + alpha * np.sqrt(variances)
        tops = scores == scores.max()
        if tops[arm] and random.random() * tops.sum() < 1:
            inverses[arm] -= np.outer(turned[arm], turned[arm] / (1 + variances[arm]))
            y[arm] += click * user
            matches, earned = matches + 1, earned + click
    return matches, earned


def seconds(function):
    def once():
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return min(once() for _ in range(3))


def compare(title, unit, ours, theirs, baseline):
    print(f"{title}: {ours:,.0f} {unit}/s; {baseline} {theirs:,.0f}; {ours / theirs:.1f} times")


def peak_memory(folder, lines):
    """Of the whole `sptsjax sweep` command, on one file and on ten copies of it."""
    (first,) = synthetic_r6a.write(folder, synthetic_r6a.Model(lines), days=1)
    for copy in range(9):
        shutil.copy(first, folder / f"copy{copy}.gz")
    peaks = []
    for index, files in enumerate([first.name, first.name, "*.gz"]):  # the first pays to compile
        (spec := folder / "spec.toml").write_text(SPEC % files)
        command = [sys.executable, "-m", "sptsjax", "sweep", spec, "--out", folder / f"out{index}"]
        environment = os.environ | {"PYTHONWARNINGS": "ignore"}
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit("the sweep failed")
        peaks.append(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
    _, small, large = peaks
    print(
        f"peak memory: {small:,.0f} MB at {lines:,} lines; {large:,.0f} MB at {10 * lines:,}; "
        f"{large / small - 1:+.1%}"
    )


def parsing(folder, lines):
    for kind in "plain", "gzipped":
        model = synthetic_r6a.Model(lines)
        (path,) = synthetic_r6a.write(folder / kind, model, days=1, compress=kind == "gzipped")
        ours = seconds(lambda path=path: sx.Log(path, "r6a").read())
        theirs = seconds(lambda path=path: sum(1 for _ in split_and_float(path)))
        compare(f"parsing, {kind}", "lines", lines / ours, lines / theirs, "split-and-float")


def replaying(folder, lines):
    (path,) = synthetic_r6a.write(folder, synthetic_r6a.Model(lines), days=1, compress=False)
    log, events, policy = sx.Log(path, "r6a"), as_arrays(path), sx.SemiparametricTS()
    policies = {"semi": sx.grid(policy, v=VALUES)}
    summary = sx.sweep(policies, log, runs=RUNS, progress=False).summary()
    ours = seconds(lambda: sx.sweep(policies, log, runs=RUNS, progress=False))
    lanes = len(VALUES) * RUNS
    for hold, baseline in (False, "NumPy loop"), (True, "NumPy loop that holds its draw"):
        theirs = seconds(lambda hold=hold: numpy_replay(events, policy.v, policy.draws, hold))
        rates = lanes * log.events / ours, len(events) / theirs
        compare(f"replay, {lanes} runs", "events x runs", *rates, baseline)
    print_outcomes(summary, *numpy_replay(events, policy.v, policy.draws))


def replaying_wide(folder, events, arms=10, dim=100):
    random, policy = np.random.default_rng(0), sx.LinUCB()
    users, shown = random.normal(size=(events, dim)) / dim**0.5, random.integers(arms, size=events)
    effects = (users * random.normal(size=(arms, dim))[shown]).sum(1)
    clicks = random.random(events) < 0.3 + 0.2 * effects
    log = sx.Log.from_arrays(np.eye(arms), shown, clicks, propensity="uniform", user=users)
    policies, lanes = sx.grid(policy, alpha=VALUES), len(VALUES) * RUNS
    summary = sx.sweep(policies, log, runs=RUNS, progress=False).summary()
    ours = seconds(lambda: sx.sweep(policies, log, runs=RUNS, progress=False))
    theirs = seconds(lambda: numpy_linucb(users, shown, clicks, policy.alpha, arms))
    rates = lanes * events / ours, events / theirs
    compare(f"wide log, {lanes} runs of LinUCB", "events x runs", *rates, "Sherman-Morrison loop")
    print_outcomes(summary, *numpy_linucb(users, shown, clicks, policy.alpha, arms))


def print_outcomes(summary, matches, clicks):
    print(
        f"  matches and reward: {summary['matched'].mean():,.0f} and {summary['mean'].mean():.3f}; "
        f"NumPy loop {matches:,} and {clicks / matches:.3f}"
    )


def main():
    # Memory comes first: a child's peak counts its parent's, and the others load JAX.
    parts = {"memory": (peak_memory, 500_000), "parsing": (parsing, 200_000)}
    parts |= {"replay": (replaying, 100_000), "wide": (replaying_wide, 20_000)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of lines")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "dropped from the log|.*too few matches")
    for name, (measure, lines) in parts.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), round(lines * arguments.scale))


if __name__ == "__main__":
    main()
