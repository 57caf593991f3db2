"""Our medians beside the authors' published ones.

published_regret.csv is the work of G.-S. Kim and M. C. Paik: the median regret over 50
runs of four policies at 11 values each, for two arms and case ii, as they published it
for "Contextual Multi-armed Bandit Algorithm for Semiparametric Reward Model" (ICML 2019).
"""

from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from sptsjax.environments.presets import kim_paik
from sptsjax.paper.experiment import HORIZON, authors_policy
from sptsjax.sweeps.api import sweep
from sptsjax.sweeps.grids import grid

AUTHORS_RUNS = 50
COVERAGE = 0.999
RESAMPLES = 20_000  # which leaves ten beyond each end of the range


def published_medians() -> pd.DataFrame:
    with resources.files(__package__).joinpath("published_regret.csv").open() as file:
        return pd.read_csv(file)


def compare_with_published(runs: int, seed: int = 0, store: Path | None = None) -> pd.DataFrame:
    """Each published median, ours, and the range that holds 99.9% of medians of 50 of our runs."""
    table = published_medians().rename(columns={"median_regret": "published"})
    policies = {
        kind: grid(partial(authors_policy, kind), v=rows["v"].tolist())
        for kind, rows in table.groupby("policy")
    }
    env = kim_paik(arms=2, case="ii")
    results = sweep(policies, env, runs=runs, horizon=HORIZON, records=1, seed=seed, store=store)
    finals = [results.final(kind).sel(v=v).to_numpy() for kind, v in zip(table.policy, table.v)]
    return with_ranges(table, np.array(finals), seed)


def with_ranges(table: pd.DataFrame, finals: np.ndarray, seed: int) -> pd.DataFrame:
    """`finals` has a row of runs for each row of `table`."""
    picks = np.random.default_rng(seed).integers(finals.shape[1], size=(RESAMPLES, AUTHORS_RUNS))
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    low, high = np.transpose([np.quantile(np.median(row[picks], axis=1), tails) for row in finals])
    table = table.assign(ours=np.median(finals, axis=1), low=low, high=high)
    return table.assign(within=table["published"].between(low, high))
