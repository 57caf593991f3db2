"""The experiment: six environments, and the policies with the grids that they are tuned over."""

import math
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from sptsjax.core.component import Component
from sptsjax.environments.confounders import Situation
from sptsjax.environments.environment import Environment
from sptsjax.environments.presets import KIM_PAIK_CASES, kim_paik
from sptsjax.policies.action_centered_ts import ActionCenteredTS
from sptsjax.policies.base import Policy
from sptsjax.policies.bose import BOSE
from sptsjax.policies.hedged_ts import HedgedTS
from sptsjax.policies.linear_ts import LinearTS
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.sweeps.grids import Grid, grid
from sptsjax.tuning.outcome import Tuning
from sptsjax.tuning.search import tune

ARMS = [2, 6]
HORIZON = 10_000
RECORDS = 50
TUNING_RUNS = 64
NAMES = {  # by the name in the published results
    "semiparametric-ts": "Semiparametric TS (authors' program)",
    "linear-ts": "Linear TS",
    "action-centered-ts": "Action-centered TS",
    "bose": "BOSE",
}


def authors_policy(kind: str, v: float) -> Policy:
    """A policy as the authors' program sets it, for their v."""
    policies = {
        "linear-ts": LinearTS(v, intercept=True),
        "action-centered-ts": ActionCenteredTS(v, baseline="ridge"),
        "bose": BOSE(v, baseline="ridge"),
        # Their program doubles both updates, which is to halve the ridge and v^2.
        "semiparametric-ts": SemiparametricTS(v / math.sqrt(2), ridge=0.5, baseline="ridge"),
    }
    return policies[kind]


def ladder(low: float, high: float) -> list[float]:
    """Four round values to a decade, and eight above 1, where case iii's minima are sharp."""
    values = (float(f"{10 ** (step / 8):.2g}") for step in [*range(-24, 0, 2), *range(16)])
    return [value for value in values if low <= value <= high]


def contenders() -> dict[str, Grid]:
    """The grids set each constructor's own argument, so a chosen value can be typed into it.

    They reach far to the right because case iii needs 10 to 100 times the others' exploration.
    """
    semi, linear, centered, bose = (authors_policy(kind, 1.0) for kind in NAMES)
    return {
        NAMES["semiparametric-ts"]: grid(semi, v=ladder(0.03, 5)),
        NAMES["linear-ts"]: grid(linear, v=ladder(0.0015, 8)),
        NAMES["action-centered-ts"]: grid(centered, v=ladder(0.015, 4)),
        NAMES["bose"]: grid(bose, gamma=ladder(0.015, 4)),
        "Semiparametric TS (as analysed)": grid(SemiparametricTS(), v=ladder(0.03, 20)),
        "Semiparametric TS, learned baseline (ours)": grid(
            SemiparametricTS(baseline="learned"), v=ladder(0.015, 1)
        ),
        "Hedged TS (ours)": grid(HedgedTS(), v=ladder(0.05, 1.4)),
    }


class AnyCase(Component):
    """The three cases' confounders, weighted.

    That makes the case a number, so all three share one compiled program and one set of contexts.
    """

    weights: Any

    def __call__(self, key: Array, situation: Situation) -> Array:
        cases: list[Any] = list(KIM_PAIK_CASES.values())
        nus = [jnp.asarray(nu(key, situation), float) for nu in cases]
        return (jnp.stack(nus) * self.weights).sum()


def environment(arms: int, case: str) -> Environment:
    """`kim_paik(arms, case)`, in the form that is quickest to sweep over the case."""
    weights = np.array([case == each for each in KIM_PAIK_CASES], float)
    return kim_paik(arms, case).replace(confounder=AnyCase(weights))


def run_experiment(runs: int, seed: int, store: Path | None) -> Tuning:
    return tune(
        contenders(),
        grid(environment, arms=ARMS, case=list(KIM_PAIK_CASES)),
        runs=runs,
        tuning_runs=min(runs, TUNING_RUNS),
        horizon=HORIZON,
        records=RECORDS,
        seed=seed,
        store=store,
    )


def median_regrets(tuning: Tuning) -> pd.DataFrame:
    """A row for each policy, and a column for each environment."""
    rows = tuning.ranking()
    rows["setting"] = rows["arms"].astype(str) + " arms, case " + rows["case"]
    table = rows.pivot(index="policy", columns="setting", values="median")
    return table.loc[list(tuning.results)].rename_axis(columns=None).reset_index()
