"""The regret of the learned baseline and of its rivals: the tables in docs/algorithms.md.

    python benchmarks/learned_baseline.py [--runs 1000] [--tuning-runs 256] [--arms 2 6]

Each policy's exploration is chosen by median regret on the tuning runs, for each confounder, and
every figure comes from the runs after those. The exit status is 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from confounded import OneOf, show

import sptsjax as sx

CONFOUNDERS = {
    "i": sx.Constant(),
    "ii": sx.MinusBest(),
    "iii": sx.Logarithmic(),
    "sine 1": sx.Sinusoidal(),
    "sine 3": sx.Sinusoidal(amplitude=3),
    "random-walk": sx.RandomWalk(),
    "jumps": sx.Jumps(),
    "reactive": sx.Reactive(),
    "white-noise": sx.WhiteNoise(),
}
PARTS = tuple(part.__call__ for part in CONFOUNDERS.values())
LEARNED, RIDGE, LINEAR = "semiparametric, learned", "semiparametric, ridge", "linear TS"
PUBLISHED = {
    "semiparametric, authors'": (sx.SemiparametricTS(baseline="ridge", ridge=0.5), "v"),
    "action-centered, ridge": (sx.ActionCenteredTS(baseline="ridge"), "v"),
    "BOSE, ridge": (sx.BOSE(baseline="ridge"), "gamma"),
    LINEAR: (sx.LinearTS(intercept=True), "v"),
}
POLICIES = {
    LEARNED: (sx.SemiparametricTS(baseline="learned"), "v"),
    "action-centered, learned": (sx.ActionCenteredTS(baseline="learned"), "v"),
    "BOSE, learned": (sx.BOSE(baseline="learned"), "gamma"),
    "semiparametric, none": (sx.SemiparametricTS(), "v"),
    RIDGE: (sx.SemiparametricTS(baseline="ridge"), "v"),
    **PUBLISHED,
    "LinUCB": (sx.LinUCB(intercept=True), "alpha"),
    "epsilon-greedy": (sx.EpsilonGreedy(intercept=True), "epsilon"),
    "uniform": (sx.Uniform(), None),
}


class Shifted(sx.GaussianNoise):
    offset: float = 0.0

    def __call__(self, key, mean):
        return super().__call__(key, mean) + self.offset


def environment(arms, confounder, offset=0.0):
    chosen = OneOf(PARTS, float(list(CONFOUNDERS).index(confounder)))
    return sx.kim_paik(arms).replace(confounder=chosen, noise=Shifted(offset=offset))


def medians(policy, env, runs, horizon):
    results = sx.sweep({"policy": policy}, env, runs=runs, horizon=horizon, records=100)
    return results["policy"][["regret", "error"]].median("run", skipna=False)


def tuned(policy, field, env, options):
    """Search in steps of 4 on a quarter of the tuning runs, then in steps of 1.32 on them all."""

    def best(values, runs):
        curves = medians(sx.grid(policy, **{field: values}), env, runs, options.horizon)
        return float(curves["regret"].isel(t=-1).idxmin(field))

    if field is None:
        return policy
    largest = 0.25 if field == "epsilon" else 16
    coarse = best(largest / 4.0 ** np.arange(8), max(options.tuning_runs // 4, 1))
    fine = best(coarse * 2 ** np.linspace(-1.4, 1.4, 8), options.tuning_runs)
    return policy.replace(**{field: fine})


def measure(arms, options):
    """Print the tables for one number of arms. Return each target's figure and its limit."""
    fresh = range(options.tuning_runs, options.tuning_runs + options.runs)
    regret, settings, chosen, curves = pd.DataFrame(), pd.DataFrame(), {}, {}
    for name, (policy, field) in POLICIES.items():
        for confounder in CONFOUNDERS:
            env = environment(arms, confounder)
            best = chosen[name, confounder] = tuned(policy, field, env, options)
            curve = curves[name, confounder] = medians(best, env, fresh, options.horizon)
            regret.loc[name, confounder] = float(curve["regret"][-1])
            if field:
                settings.loc[name, confounder] = getattr(best, field)
    show(f"{arms} arms: median regret", regret, "{:.1f}")
    show(f"{arms} arms: chosen exploration", settings, "{:.3g}")

    errors = {}
    for name in (LEARNED, RIDGE, LINEAR):
        for confounder in ("ii", "reactive"):
            policy, env = chosen[name, confounder].replace(v=1), environment(arms, confounder)
            errors[name, confounder, "tuned"] = curves[name, confounder]["error"]
            errors[name, confounder, "v = 1"] = medians(policy, env, fresh, options.horizon)[
                "error"
            ]
    table = pd.DataFrame({row: x[[0, 9, 99]].to_pandas() for row, x in errors.items()}).T
    show(f"{arms} arms: median |mu_hat - mu|", table, "{:.3f}")

    ours, published = regret.loc[LEARNED], regret.loc[list(PUBLISHED)].min()
    limits = {"i": 0.55 if arms == 6 else 1.1, "ii": 1.1, "iii": 0.1, "white-noise": 1.1}
    limits |= dict.fromkeys(["sine 1", "sine 3", "random-walk", "jumps"], 1)
    targets = {f"{c}: over ridge": (ours[c] / regret.loc[RIDGE, c], x) for c, x in limits.items()}
    targets["iii: over the best published"] = ours["iii"] / published["iii"], 0.25
    for case in ("i", "ii", "iii"):
        env = environment(arms, case, offset=1000)
        shifted = float(medians(chosen[LEARNED, case], env, fresh, options.horizon)["regret"][-1])
        targets[f"{case}: change on adding 1,000"] = abs(shifted / ours[case] - 1), 0.1
    return {f"{arms} arms, {name}": pair for name, pair in targets.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--tuning-runs", type=int, default=256)
    parser.add_argument("--horizon", type=int, default=10_000, help="at least 100")
    parser.add_argument("--arms", type=int, nargs="+", default=[2, 6])
    options = parser.parse_args()
    targets = {}
    for arms in options.arms:
        targets |= measure(arms, options)
    table = pd.DataFrame.from_dict(targets, orient="index", columns=["measured", "limit"])
    table["met"] = table["measured"] <= table["limit"]
    show("Targets", table, "{:.3f}")
    return 0 if table["met"].all() else 1


if __name__ == "__main__":
    sys.exit(main())
