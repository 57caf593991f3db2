"""Seeded logs whose propensities are true, in the ways that real logging policies make them."""

import numpy as np
import pandas as pd

import sptsjax as sx

NAMES = ["item_1", "item_11", "hat", "cat", "coat", "boat", "variant a", "variant b", "a", "A"]


def uniform(random, events, arms):
    return np.ones((events, arms))


def skewed(random, events, arms):
    return np.tile(random.dirichlet(np.full(arms, 0.5)) + 1e-6, (events, 1))


def rare_arm(random, events, arms):
    return np.tile([*np.ones(arms - 1), 10 ** random.uniform(-4, -1)], (events, 1))


def by_segment(random, events, arms):
    return random.dirichlet(np.ones(arms), 3)[random.integers(3, size=events)]


def by_period(random, events, arms):
    return random.dirichlet(np.ones(arms), 5)[np.arange(events) * 5 // events]


def softmax(random, events, arms):
    scores = random.normal(size=(events, arms)) + random.normal(size=arms)
    return np.exp(scores * random.uniform(0.2, 3))


def drawn(random, weights):
    """Each row's arm and its propensity."""
    probs = weights / weights.sum(1, keepdims=True)
    arm = (random.random((len(probs), 1)) > probs.cumsum(1)[:, :-1]).sum(1)
    return arm, probs[np.arange(len(arm)), arm]


def learning(random, events, arms, weigh):
    """A policy that is refitted to its own clicks forty times."""
    rates, (shows, clicks), parts = random.uniform(0.1, 0.5, arms), np.ones((2, arms)), []
    for size in np.diff(np.geomspace(1, events + 1, 41).round().astype(int)):
        weights = np.tile(weigh(clicks, shows + 1 - clicks), (size, 1))
        arm, propensity = drawn(random, weights)
        shows += np.bincount(arm, minlength=arms)
        clicks += np.bincount(arm, random.random(size) < rates[arm], arms)
        parts.append((arm, propensity))
    return tuple(map(np.concatenate, zip(*parts)))


def epsilon_greedy(random, events, arms):
    def weigh(wins, losses):
        return 0.1 / arms + 0.9 * (np.arange(arms) == (wins / losses).argmax())

    return learning(random, events, arms, weigh)


def thompson(random, events, arms):
    def weigh(wins, losses):
        winners = random.beta(wins, losses, (200, arms)).argmax(1)
        return np.bincount(winners, minlength=arms) + 0.01

    return learning(random, events, arms, weigh)


FIXED = [uniform, skewed, rare_arm, by_segment, by_period, softmax]
KINDS = [*FIXED, epsilon_greedy, thompson]


def valid_log(kind, seed, longest=20_000):
    """As a table or as arrays, and by chance with pools, positions or rounded propensities."""
    random = np.random.default_rng(seed)
    events, arms = int(longest ** random.uniform(0.15, 1)), int(random.choice([2, 3, 5, 10, 40]))
    has_pools, has_positions, is_rounded, is_table = random.random(4) < [0.3, 0.3, 0.3, 0.5]
    position, available = random.integers(1 + 2 * has_positions, size=events), None
    if kind in FIXED:
        weights = np.array([kind(random, events, arms) for _ in range(3)])[position, range(events)]
        if has_pools:
            pools = (random.random((4, arms)) < 0.6) | np.eye(arms, dtype=bool)[0]
            available = pools[np.sort(random.integers(4, size=events))]
        arm, propensity = drawn(random, weights * available if has_pools else weights)
    else:
        arm, propensity = kind(random, events, arms)
    if is_rounded:
        digits = int(random.integers(2, 5))
        # Rounding that hides an arm's whole chance makes a log that does contradict itself.
        if kind is not rare_arm and propensity.max() < 1 - 10.0**-digits:
            propensity = np.where(propensity > 2 / 10**digits, propensity.round(digits), propensity)
    reward = random.random(events) < 0.3
    if not is_table:
        optional = {"available": available, "position": position}
        return sx.Log.from_arrays(np.eye(arms), arm, reward, propensity=propensity, **optional)
    names = np.array([*NAMES, *map(str, range(30))])[:arms]
    columns = {"arm": names[arm], "reward": reward, "propensity": propensity, "position": position}
    if available is not None:
        columns["pool"] = [names[row].tolist() for row in available]
    return sx.Log(pd.DataFrame(columns))
