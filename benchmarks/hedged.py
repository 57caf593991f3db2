"""The regret of hedged TS beside the learned baseline's: the tables in docs/hedged.md.

    python benchmarks/hedged.py [paper] [others] [long] [--runs 1000] [--tuning-runs 128]

Where v is tuned, it is chosen for each environment on the tuning runs, and every figure comes from
the runs after those.
"""

import argparse
import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
from confounded import OneOf, show

import sptsjax as sx

HORIZON = 10_000
HEDGED, LEARNED = sx.HedgedTS(), sx.SemiparametricTS(baseline="learned")


def twist(now):
    """Linear in the contexts, so a linear policy takes it for a part of mu."""
    return now.contexts.sum(0) @ jnp.cos(jnp.arange(now.contexts.shape[1], dtype=float))


def mirror(now):
    """Against all the arms' means together."""
    return -now.means.sum()


# The policy's constants were chosen under these, with the paper's contexts.
SEEN = {
    "i": sx.Constant(),
    "ii": sx.MinusBest(),
    "iii": sx.Logarithmic(),
    "sine 3": sx.Sinusoidal(3.0),
    "random walk": sx.RandomWalk(),
    "jumps": sx.Jumps(),
    "reactive": sx.Reactive(),
    "white noise": sx.WhiteNoise(),
    "flip": sx.MinusBest(3.0),
    "late flip": lambda key, now: -3 * now.means.max() * (now.t > 3000),
    "twist": lambda key, now: 0.5 * twist(now),
    "late twist": lambda key, now: 2 * twist(now) * (now.t > 3000),
    "small twist": lambda key, now: 0.12 * twist(now),
    "slow twist": lambda key, now: 0.3 * twist(now) * now.t / HORIZON,
    "on and off": lambda key, now: -2 * now.means.max() * (now.t // 500 % 2),
}
UNSEEN = {
    "sine 1": sx.Sinusoidal(),
    "mirror": lambda key, now: mirror(now),
    "early flip": lambda key, now: -3 * now.means.max() * (now.t > 40),
    "flip that stops": lambda key, now: -3 * now.means.max() * (now.t < 300),
    "slow flip": lambda key, now: -4 * now.means.max() * now.t / HORIZON,
    "spite": lambda key, now: 2 * mirror(now) * (now.last_arm > 0),
    "echo": lambda key, now: -0.8 * now.last_reward,
    "noise at ties": lambda key, now: sx.WhiteNoise()(key, now) * (jnp.ptp(now.means) < 0.2),
}
CONFOUNDERS = SEEN | UNSEEN | {"a third of ii": sx.MinusBest(1 / 3)}  # which keeps a mean above 0
FEW = ["i", "ii", "iii", "reactive", "flip", "small twist", "late twist", "mirror"]
FIXED = ["i", "iii", "sine 3", "jumps", "reactive", "white noise"]


def fixed_arms(seed, *shape):
    rows = np.random.default_rng(seed).normal(size=shape) / 2
    return sx.Environment(sx.FixedArms(rows), sx.SphereMu())


# Only the last two took part in choosing the constants.
WORLDS = {
    "sphere, 2 x 20": (sx.Environment(sx.Sphere(2, 20), sx.SphereMu()), FEW),
    "Gaussian, 4 x 5": (sx.Environment(sx.GaussianContexts(4, 5), sx.SphereMu()), FEW),
    "noise 0.01": (sx.kim_paik().replace(noise=sx.GaussianNoise(0.01)), FEW),
    "noise 1": (sx.kim_paik().replace(noise=sx.GaussianNoise(1.0)), FEW),
    "t, 2 degrees": (sx.kim_paik().replace(noise=sx.StudentTNoise(2.0)), FEW),
    "Bernoulli, simplex": (
        sx.Environment(sx.Simplex(3, 4), [0.3, 0.5, 0.7, 0.9], noise=sx.BernoulliRewards()),
        ["i", "a third of ii"],
    ),
    "Bernoulli, 5 arms": (
        sx.Environment(
            sx.FixedArms(np.eye(5)), np.linspace(0.3, 0.7, 5), noise=sx.BernoulliRewards()
        ),
        ["i"],
    ),
    "5 separate arms": (sx.Environment(sx.FixedArms(np.eye(5)), sx.SphereMu()), FIXED),
    "6 fixed arms in 4": (fixed_arms(1, 6, 4), FIXED),
    "5 fixed arms in 3": (fixed_arms(0, 5, 3), ["iii", "reactive"]),
    "8 separate arms, noise 0.03": (
        sx.Environment(sx.FixedArms(np.eye(8)), sx.SphereMu(), noise=sx.GaussianNoise(0.03)),
        ["iii", "reactive"],
    ),
}


@functools.cache
def parts(names):
    return tuple(CONFOUNDERS[name].__call__ for name in names)


def regrets(world, names, name, policy, runs, horizon=HORIZON, records=1, **options):
    """Under the confounder `name`. All of `names` share a program."""
    env = world.replace(confounder=OneOf(parts(tuple(names)), float(names.index(name))))
    options |= {"runs": runs, "horizon": horizon, "records": records, "progress": False}
    return sx.sweep({"p": policy}, env, **options)["p"].regret.squeeze("t" if records == 1 else ())


def tuned(policy, play, runs, statistic):
    """In steps of 2.5, then of 1.26."""

    def best(values):
        finals = play(sx.grid(policy, v=values), runs)
        return float(finals.reduce(statistic, "run").idxmin("v"))

    coarse = best(0.005 * 2.5 ** np.arange(8))
    return policy.replace(v=best(coarse * 1.26 ** np.arange(-3, 5)))


def against_learned(world, names, options):
    fresh, rows = range(options.tuning_runs, options.tuning_runs + options.runs), {}
    for name in names:
        play = functools.partial(regrets, world, names, name)
        rival = play(tuned(LEARNED, play, options.tuning_runs, np.mean), fresh).values
        ours = play(HEDGED, fresh).values
        rows[name] = [ours.mean(), rival.mean(), ours.mean() / rival.mean()]
        rows[name] += [np.percentile(ours, 99), np.percentile(rival, 99)]
    titles = ["hedged", "learned", "ratio", "hedged, 99th", "learned, 99th"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=titles)


def paper(options):
    fresh, cases = range(options.tuning_runs, options.tuning_runs + options.runs), [*SEEN][:3]
    for arms in 2, 6:
        world, medians = sx.kim_paik(arms), pd.DataFrame()
        for case in cases:
            play = functools.partial(regrets, world, cases, case)
            best = tuned(HEDGED, play, options.tuning_runs, np.median)
            finals = (np.median(play(policy, fresh)) for policy in (best, HEDGED))
            medians[case] = pd.Series([best.v, *finals], ["v", "tuned", "untuned"])
        show(f"{arms} arms: median regret", medians, "{:.2f}")
        for title, names in ("seen", SEEN), ("unseen", UNSEEN):
            table = against_learned(world, list(names), options)
            show(f"{arms} arms, {title} confounders: mean regret", table, "{:.2f}")


def others(options):
    for title, (world, names) in WORLDS.items():
        show(f"{title}: mean regret", against_learned(world, names, options), "{:.2f}")


def long(options, runs=32):
    names, rows = ["ii", "flip", "late flip", "twist", "late twist", "small twist"], {}
    for name in names:
        single, double = (
            regrets(sx.kim_paik(), names, name, HEDGED, runs, 10**6, 100, dtype=dtype)
            for dtype in ("float32", "float64")
        )
        means, gaps = single.mean("run").sel(t=[10**4, 10**5, 10**6]), (single - double)[:, -1]
        rows[name] = [*means.values, float(np.log10(means[2] / means[1]))]
        rows[name] += [float(gaps.mean()), float(gaps.std(ddof=1)) / runs**0.5]
    titles = ["10^4", "10^5", "10^6", "last exponent", "float32 - float64", "its s.e."]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=titles)
    show(f"2 arms: mean regret of {runs} runs", table, "{:.2f}")


if __name__ == "__main__":
    sections = {section.__name__: section for section in (paper, others, long)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="|".join(sections))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--tuning-runs", type=int, default=128)
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](arguments)
