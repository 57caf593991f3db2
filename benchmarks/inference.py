"""How often the 95% intervals of `infer` hold mu, beside those of two simpler estimators.

    python benchmarks/inference.py [--logs 1000] [--arms 2 6] [paper] [users]

Coverage is over all the coefficients, and a missing interval counts as a miss.
"""

import argparse
import functools
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import sptsjax as sx

HORIZON, AT_ONCE = 3000, 50
LOGGERS = {
    "clipped": sx.ActionCenteredTS(v=0.1, p_min=0.1, p_max=0.9),
    "v = 1": sx.SemiparametricTS(v=1.0),
    "v = 0.1": sx.SemiparametricTS(v=0.1),
}
OBSERVE = {
    "contexts": lambda step: step.contexts,
    "probs": lambda step: step.decision.probs.clip(0, 1),
    "user": lambda step: step.user,
}


@functools.partial(jax.jit, static_argnames="horizon")
def _runs(numbers, policy, env, horizon):
    def run(number):
        trace = sx.simulate(sx.run_key(0, number), policy, env, horizon, OBSERVE)
        return trace.arm, trace.reward, *(trace.observed[name] for name in OBSERVE)

    return jax.vmap(run)(numbers)


def runs(policy, env, count, horizon=HORIZON):
    """Each one's arms, rewards, contexts, probabilities and users."""
    for first in range(0, count, AT_ONCE):
        yield from zip(*map(np.asarray, _runs(first + jnp.arange(AT_ONCE), policy, env, horizon)))


def sandwich(X, y):
    bread = np.linalg.pinv(X.T @ X)
    estimate = bread @ X.T @ y
    scores = (X * (y - X @ estimate)[:, None]) @ bread
    return estimate, 1.96 * np.sqrt((scores**2).sum(0))


def inferred(log, **options):
    table = sx.infer(log, **options)
    return table.estimate.to_numpy(), (table.high - table.estimate).to_numpy()


def on_the_papers_problem(policy, env, logs):
    """For each method, its estimates and their margins in each log."""
    found = {"infer": [], "plain sandwich": [], "least squares": []}
    for arm, reward, contexts, probs, _ in runs(policy, env, logs):
        log = sx.Log.from_arrays(contexts, arm, reward, propensity=probs)
        shown, reward = contexts[np.arange(len(arm)), arm].astype(float), reward.astype(float)
        centred = shown - (probs[:, None] @ contexts)[:, 0]
        running_mean = np.r_[0, reward.cumsum()[:-1] / np.arange(1, len(arm))]
        ordinary = sandwich(np.c_[shown, np.ones(len(arm))], reward)
        found["infer"].append(inferred(log))
        found["plain sandwich"].append(sandwich(centred, reward - running_mean))
        found["least squares"].append([x[:-1] for x in ordinary])
    return found


def with_users(policy, env, logs):
    found = {"played": [], None: []}
    for arm, reward, contexts, probs, user in runs(policy, env, logs, 100 * env.users.count):
        log = sx.Log.from_arrays(contexts, arm, reward, propensity=probs, user_id=user)
        for reference, rows in found.items():
            rows.append(inferred(log, reference=reference))
    return {reference or "default": rows for reference, rows in found.items()}


def scores(found, mu):
    """Coverage, the median margin, and the largest bias of any coefficient."""
    estimate, margin = np.transpose(found, (1, 0, 2))
    bias = abs(np.nanmean(estimate, 0) - mu).max()
    return (abs(estimate - mu) <= margin).mean(), np.nanmedian(margin), bias


def show(labels, found, mu):
    cells = ("{}: {:.1%}, {:.3f}, bias {:.3f}".format(k, *scores(x, mu)) for k, x in found.items())
    print(" | ".join([*map(str, labels), *cells]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["paper", "users"])
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--arms", type=int, nargs="+", default=[2, 6])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*cannot identify")
    if "paper" in options.parts:
        for name, arms, case in itertools.product(LOGGERS, options.arms, ("i", "ii", "iii")):
            env = sx.kim_paik(arms, case)
            show(
                [name, arms, case], on_the_papers_problem(LOGGERS[name], env, options.logs), env.mu
            )
    if "users" in options.parts:
        clipped, free = sx.ActionCenteredTS(v=0.3, p_min=0.2, p_max=0.8), sx.SemiparametricTS(v=1.0)
        mu = np.array([0.4, -0.2])
        env = sx.Environment(sx.Blocks(2, 2), sx.GaussianMu(0.5, mu), sx.Reactive(), users=50)
        for name, policy in {"clipped": clipped, "v = 1": free}.items():
            for pooling, learner in {"shared": policy, "per user": sx.PerUser(policy)}.items():
                show([name, pooling], with_users(learner, env, options.logs), mu)


if __name__ == "__main__":
    main()
