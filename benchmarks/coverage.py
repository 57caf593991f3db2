"""How often each 95% interval on a log holds the truth, and how wide it is.

    python benchmarks/coverage.py [--logs 400] [SETTING ...]

A cell gives the share of logs whose interval holds the truth, and then the mean width over 3.92
standard deviations of the estimate from log to log. A missing interval counts as a miss.
"""

import argparse
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn import datasets

import sptsjax as sx
from sptsjax.tuning.outcome import Tuning
from sptsjax.tuning.splitting import some_runs

SIMULATED_RUNS = 2000


def clicks(random, mean):
    return 1.0 * (random.uniform(size=mean.shape) < mean)


def normal(random, mean):
    return mean + 0.5 * random.normal(size=mean.shape)


def skewed(random, mean):
    return mean * np.e ** (random.normal(size=mean.shape) - 0.5)


def revenue(random, mean):
    """Mostly 0, and otherwise log-normal with a mean of 1."""
    return skewed(random, clicks(random, mean))


def recoded(random, mean):
    """-1 or 25."""
    return 26 * clicks(random, (mean + 1) / 26) - 1


class Draws(NamedTuple):
    """JAX's draws under NumPy's names, so that logs and simulations share the functions above."""

    key: jax.Array

    def uniform(self, size):
        return jax.random.uniform(jax.random.fold_in(self.key, 0), size)

    def normal(self, size):
        return jax.random.normal(jax.random.fold_in(self.key, 1), size)


class World(NamedTuple):
    mu: list  # each arm's mean reward; with `arms`, the weights of normal contexts
    pay: object
    events: int
    logging: list | None = None  # uniform by default
    arms: int | None = None

    def propensities(self):
        arms = self.arms or len(self.mu)
        return np.array(self.logging or [1 / arms] * arms)

    def contexts(self, random, *events):
        if self.arms:
            return random.normal(size=(*events, self.arms, len(self.mu)))
        return np.eye(len(self.mu))

    def log(self, random):
        logging, contexts = self.propensities(), self.contexts(random, self.events)
        arm = random.choice(len(logging), self.events, p=logging)
        means = np.broadcast_to(contexts @ self.mu, (self.events, len(logging)))
        reward = self.pay(random, means[range(self.events), arm])
        return sx.Log.from_arrays(contexts, arm, reward, propensity=logging[arm])

    def online(self, policy):
        """The policy's expected mean reward over as many rounds as a replay has matches."""
        mu, rounds = jnp.array(self.mu), round(self.events * self.propensities().min())

        def play(state, key):
            offering, acting, paying = jax.random.split(key, 3)
            contexts = jnp.asarray(self.contexts(Draws(offering)))
            decision = policy.act(acting, state, contexts, jnp.ones(len(contexts), bool))
            mean = contexts[decision.arm] @ mu
            return policy.update(state, contexts, decision, self.pay(Draws(paying), mean)), mean

        def run(key):
            return jax.lax.scan(play, policy.init(len(mu)), jax.random.split(key, rounds))[1].mean()

        return float(jax.vmap(run)(jax.random.split(jax.random.key(0), SIMULATED_RUNS)).mean())


REPLAYS = {
    "clear winner": (
        World([0.1, 0.2, 0.8], clicks, 1500),
        {"uniform": sx.Uniform(), "TS, v = 0.5": sx.LinearTS(v=0.5)},
    ),
    "close arms": (
        World([0.3, 0.36, 0.42, 0.5], clicks, 2400),
        {"TS, v = 0.1": sx.LinearTS(v=0.1), "LinUCB, alpha = 0.5": sx.LinUCB(alpha=0.5)},
    ),
    "rare clicks, uneven logging": (
        World([0.005, 0.01, 0.03], clicks, 2500, [0.5, 0.3, 0.2]),
        {"TS, v = 0.03": sx.LinearTS(v=0.03), "uniform": sx.Uniform()},
    ),
    "revenue": (
        World([0.05, 0.1, 0.2], revenue, 1500),
        {"TS, v = 0.1": sx.LinearTS(v=0.1), "LinUCB, alpha = 1": sx.LinUCB(alpha=1.0)},
    ),
    "contexts": (
        World([0.3, -0.2, 0.1], normal, 1200, arms=4),
        {"semiparametric TS": sx.SemiparametricTS(v=0.3), "LinUCB": sx.LinUCB(alpha=1.0)},
    ),
}

HEAVY = [0.899, 0.1, 0.001]
EVALUATIONS = {
    "even weights, clicks": World([0.1, 0.3, 0.5], clicks, 3000),
    "mild weights, normal": World([1.0, 2.0, 3.0], normal, 3000, [0.5, 0.3, 0.2]),
    "heavy weights, rare clicks": World([0.02, 0.03, 0.08], clicks, 20_000, HEAVY),
    "heavy weights, -1 or 25": World([-0.5, 0.0, 1.0], recoded, 5000, HEAVY),
    "heavy weights, nearly all 1": World([0.98, 0.97, 0.9], clicks, 5000, HEAVY),
    "heavy weights, normal": World([1.0, 1.5, 3.0], normal, 5000, HEAVY),
    "heavy weights, revenue": World([0.05, 0.1, 0.2], revenue, 5000, HEAVY),
    "an arm due twice": World([0.1, 0.2, 0.7], clicks, 2000, HEAVY),
    "about 5 clicks": World([0.002, 0.005, 0.008], clicks, 1000),
    "about 10 purchases": World([0.005, 0.01, 0.015], revenue, 1000),
    "40 rows, clicks": World([0.1, 0.3, 0.5], clicks, 40, [0.5, 0.3, 0.2]),
    "40 rows, log-normal": World([1.0, 2.0, 3.0], skewed, 40, [0.5, 0.3, 0.2]),
}
LABELLED = {
    "digits": datasets.load_digits,
    "wine": datasets.load_wine,
    "cancer": datasets.load_breast_cancer,
}


def score(rows, truth):
    """Coverage and relative width, from a row of (estimate, low, high) for each log."""
    estimate, low, high = np.array(rows, float).T
    held = (low <= truth) & (truth <= high)
    return held.mean(), np.nanmean(high - low) / (3.92 * np.nanstd(estimate))


def replay_scores(world, policies, logs, runs=(1, 4, 16)):
    """For each policy, and for the first minus the second, a score for each number of runs."""
    first, second = policies
    truths = {name: world.online(policy) for name, policy in policies.items()}
    truths["difference"] = truths[first] - truths[second]
    found = {name: {count: [] for count in runs} for name in truths}
    for seed in range(logs):
        log = world.log(np.random.default_rng(seed))
        results = sx.sweep(policies, log, runs=max(runs), seed=seed, records=1)
        for count in runs:  # the first runs of a sweep are those of a smaller one
            ranking = Tuning.split(some_runs(results, range(count))).ranking(against=second)
            rows = {row["policy"]: row for row in ranking.to_dict("records")}
            for name in policies:
                found[name][count].append([rows[name][x] for x in ("mean", "low", "high")])
            ends = [rows[first][f"difference{x}"] for x in ("", "_low", "_high")]
            found["difference"][count].append(ends)
    return {
        name: {f"runs = {count}": score(rows, truths[name]) for count, rows in by_runs.items()}
        for name, by_runs in found.items()
    }


def evaluate_scores(world, logs):
    """For each estimator, the score of its interval for uniform play, and for a gap from that."""
    tilt = np.array([-0.1, 0, 0.1])
    targets = {
        "uniform": "uniform",
        "tilted": pd.DataFrame({"arm": range(3), "probability": 1 / 3 + tilt}),
    }
    table = pd.concat(
        sx.evaluate(world.log(np.random.default_rng(seed)), targets, resamples=100, seed=seed)
        for seed in range(logs)
    )
    scores = {}
    for name, rows in table[table.estimator != "dm"].groupby("estimator", sort=False):
        scores[name] = score(rows[["value", "low", "high"]][::2], np.mean(world.mu))
        scores[f"{name} gap"] = score(rows.filter(like="difference")[1::2], tilt @ world.mu)
    return scores


def labelled_scores(load, logs, events=3000):
    """Logs as obp makes them of labelled data. The target trusts a weaker classifier, and more."""
    features, labels = load(return_X_y=True)
    arms, scaled = (
        np.eye(labels.max() + 1),
        (features - features.mean(0)) / (features.std(0) + 1e-9),
    )

    def play(examples, trust):
        centres = np.array([scaled[labels == x][:examples].mean(0) for x in range(len(arms))])
        return trust * arms[((scaled[:, None] - centres) ** 2).sum(2).argmin(1)] + (
            1 - trust
        ) / len(arms)

    logging, target, tables = play(5, 0.8), play(1, 0.9), []
    for random in map(np.random.default_rng, range(logs)):
        rows = random.integers(len(labels), size=events)
        arm = (random.random((events, 1)) > logging[rows].cumsum(1)).sum(1)
        log = sx.Log.from_arrays(
            arms, arm, arm == labels[rows], propensity=logging[rows], user=features[rows]
        )
        tables.append(sx.evaluate(log, target[rows], resamples=200))
    truth = target[range(len(labels)), labels].mean()
    for name, rows in pd.concat(tables).groupby("estimator", sort=False):
        held, error = ((rows.low <= truth) & (truth <= rows.high)).mean(), (rows.value - truth)
        yield f"{name}: {held:.1%}, error {(error**2).mean() ** 0.5:.4f}"


def show(labels, scores):
    cells = [f"{name}: {held:.1%}, {width:.2f}" for name, (held, width) in scores.items()]
    print(" | ".join([*labels, *cells]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", nargs="*", default=[*EVALUATIONS, *LABELLED, *REPLAYS])
    parser.add_argument("--logs", type=int, default=400)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*too few matches|.*never shows")
    for setting in options.settings:
        if setting in EVALUATIONS:
            show([setting], evaluate_scores(EVALUATIONS[setting], options.logs))
        elif setting in LABELLED:
            print(setting, *labelled_scores(LABELLED[setting], options.logs), sep=" | ", flush=True)
        else:
            for name, scores in replay_scores(*REPLAYS[setting], options.logs).items():
                show([setting, name], scores)


if __name__ == "__main__":
    main()
