"""The experiment of Choi, Kim, Paik and Paik (2023), on SemiGraphTS.

published_shares.csv holds their results, as measured off their Figures 1 and 2: mean regret as a
share of uniform play's.
"""

from importlib import resources
from pathlib import Path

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
from sptsjax.sweeps.grids import grid
from sptsjax.sweeps.results import Results

HORIZON, RECORDS = 50_000, 50
SMOOTHING = 5.0  # of Figure 1
OTHER_SMOOTHINGS = [0.0, 2.5, 10.0, 20.0]
OURS, UNIFORM = "Pooled with the learned baseline (ours)", "Uniform"


def contenders(case: str) -> dict[str, Policy]:
    """At the values that the authors chose for Figure 1."""
    ridge, v_own, v_shared = (1.0, 0.001, 0.01) if case == "nonstationary" else (5.0, 0.01, 0.001)
    return {
        "SemiGraphTS": SemiGraphTS(0.1, ridge),
        "Semiparametric TS per user": PerUser(SemiparametricTS(0.1)),
        "Semiparametric TS shared": SemiparametricTS(0.1),
        "Linear TS per user": PerUser(LinearTS(v_own)),
        "Linear TS shared": LinearTS(v_shared),
        OURS: Pooled(SemiparametricTS(baseline="learned")),
        UNIFORM: Uniform(),
    }


def run_experiment(runs: int, seed: int, folder: Path | None) -> dict[str, Results]:
    """Each case of Figure 1, and the rest of Figure 2, by the name of its store."""
    semiparametric = {k: x for k, x in contenders("nonstationary").items() if "Linear" not in k}
    parts = {
        "nonstationary": (contenders("nonstationary"), choi_kim("nonstationary")),
        "stationary": (contenders("stationary"), choi_kim("stationary")),
        "smoothing": (semiparametric, grid(choi_kim, smoothing=OTHER_SMOOTHINGS)),
    }
    return {
        name: sweep(
            *part,  # type: ignore[arg-type]
            runs=runs,
            horizon=HORIZON,
            records=RECORDS,
            seed=seed,
            store=folder and folder / name,
        )
        for name, part in parts.items()
    }


def shares(results: Results, policy: str) -> xr.DataArray:
    """Each run's cumulative regret, over uniform play's mean by the same round."""
    return results.curve(policy, "regret") / results.curve(UNIFORM, "regret").mean("run")


def beside_published(results: dict[str, Results]) -> pd.DataFrame:
    """A row for each point of the two figures."""
    points = [
        (1, case, SMOOTHING, policy, shares(results[case], policy))
        for case in ("nonstationary", "stationary")
        for policy in results[case]
    ]
    for policy in results["smoothing"]:
        curves = {
            x: shares(results["smoothing"], policy).sel(smoothing=x) for x in OTHER_SMOOTHINGS
        }
        curves[SMOOTHING] = shares(results["nonstationary"], policy)
        points += [(2, "nonstationary", x, policy, curves[x]) for x in sorted(curves)]
    finals = ((*point, curves.isel(t=-1).to_series()) for *point, curves in points)
    rows = [(*point, runs.mean(), runs.sem()) for *point, runs in finals if UNIFORM not in point]
    ours = pd.DataFrame(rows, columns=["figure", "case", "smoothing", "policy", "ours", "se"])
    with resources.files(__package__).joinpath("published_shares.csv").open() as file:
        return ours.merge(pd.read_csv(file), how="left")
