"""The experiment of Choi, Kim, Paik and Paik (2023), on SemiGraphTS.

published_shares.csv holds their results, as measured off their Figures 1 and 2: mean regret as a
share of uniform play's.
"""

from importlib import resources
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import xarray as xr

from sptsjax.environments.presets import choi_kim
from sptsjax.policies.base import Policy
from sptsjax.policies.linear_ts import LinearTS
from sptsjax.policies.per_user import PerUser
from sptsjax.policies.pooled import Pooled
from sptsjax.policies.semigraph_ts import SemiGraphTS
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.policies.uniform import Uniform
from sptsjax.sweeps.api import sweep
from sptsjax.sweeps.results import Results

Point: TypeAlias = tuple[str, float]  # a case and a smoothing

HORIZON, RECORDS = 50_000, 50
FIGURES = {
    1: [("nonstationary", 5.0), ("stationary", 5.0)],
    2: [("nonstationary", smoothing) for smoothing in (0.0, 2.5, 5.0, 10.0, 20.0)],
}
OURS, UNIFORM = "Pooled with the learned baseline (ours)", "Uniform"


def contenders(case: str, figure: int) -> dict[str, Policy]:
    """At the values that the authors chose for Figure 1."""
    ridge, v_own, v_shared = (1.0, 0.001, 0.01) if case == "nonstationary" else (5.0, 0.01, 0.001)
    linear = {
        "Linear TS per user": PerUser(LinearTS(v_own)),
        "Linear TS shared": LinearTS(v_shared),
    }
    return {
        OURS: Pooled(SemiparametricTS(baseline="learned")),
        "SemiGraphTS": SemiGraphTS(0.1, ridge),
        "Semiparametric TS per user": PerUser(SemiparametricTS(0.1)),
        "Semiparametric TS shared": SemiparametricTS(0.1),
        **(linear if figure == 1 else {}),
        UNIFORM: Uniform(),
    }


def run_experiment(runs: int, seed: int, folder: Path) -> dict[Point, Results]:
    results: dict[Point, Results] = {}
    for figure, points in FIGURES.items():
        for case, smoothing in (point for point in points if point not in results):
            results[case, smoothing] = sweep(
                contenders(case, figure),
                choi_kim(case, smoothing),
                runs=runs,
                horizon=HORIZON,
                records=RECORDS,
                seed=seed,
                store=folder / f"{case}-{smoothing:g}",
            )
    return results


def shares(results: Results, policy: str) -> xr.DataArray:
    """Each run's cumulative regret, over uniform play's mean by the same round."""
    return results.curve(policy, "regret") / results.curve(UNIFORM, "regret").mean("run")


def beside_published(results: dict[Point, Results]) -> pd.DataFrame:
    """A row for each policy at each point of the two figures."""
    rows = []
    for figure, points in FIGURES.items():
        for point in points:
            for policy in filter(UNIFORM.__ne__, contenders(point[0], figure)):
                finals = shares(results[point], policy).isel(t=-1).to_series()
                rows.append((figure, *point, policy, finals.mean(), finals.sem()))
    ours = pd.DataFrame(rows, columns=["figure", "case", "smoothing", "policy", "ours", "se"])
    with resources.files(__package__).joinpath("published_shares.csv").open() as file:
        return ours.merge(pd.read_csv(file), how="left")
