"""Bias, coverage and power, from the conclusions that `Inference` drew in each run."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.student import interval
from sptsjax.core.types import Json
from sptsjax.store.schema import ResultSchema


def inference_observers(schema: ResultSchema) -> list[str]:
    return [name for name, found in schema.observers.items() if found["type"] == "Inference"]


def chosen_observer(schema: ResultSchema, name: str | None) -> str:
    if not (names := inference_observers(schema)):
        raise InputError(
            'these results hold no inference; sweep with observe={"mu": sx.Inference()}'
        )
    if name is not None or len(names) > 1:
        checks.choice("observer", name, names)
    return name or names[0]


def power_table(
    dataset: xr.Dataset, schema: ResultSchema, policy: str, observer: str, mu: ArrayLike | None
) -> pd.DataFrame:
    """A row for each configuration of the policy, recorded round and feature, in that order."""
    values = dataset[observer].to_numpy().astype(float)
    estimate, se, freedom, truth = np.moveaxis(values.reshape(-1, *values.shape[-4:]), 3, 0)
    is_sound = (dataset["failed_at"].to_numpy() == 0).reshape(len(truth), -1, 1, 1)
    worlds: list[Json] = [
        schema.configurations[key]["environment"] if key else {}
        for key in schema.policies[policy].grid_keys()
    ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a mean of no runs
        for of_runs, world in zip(truth, worlds):
            if world.get("means") is not None or "means.type" in world:
                of_runs[:] = np.nan  # its mu is not what a linear fit estimates
            elif "users.count" in world:
                of_runs[:] = np.nanmean(of_runs, 0)  # each run's users are a sample of a population
        if mu is not None:
            truth = checks.array("mu", mu, "dim")
            checks.shape(f"mu must have shape ({values.shape[-1]},)", truth, values.shape[-1])
        low, high = interval(estimate, se, freedom)

        def share(holds: np.ndarray) -> np.ndarray:
            return np.nanmean(np.where(is_sound, holds, np.nan), 1)

        covers = np.where(np.isnan(truth), np.nan, (low <= truth) & (truth <= high))
        columns = {
            "mu": np.nanmean(np.broadcast_to(truth, se.shape), 1),
            "bias": np.nanmean(estimate - truth, 1),
            "se": np.nanmedian(se, 1),
            "identified": share(~np.isnan(estimate)),
            "coverage": share(covers),
            "power": share((low > 0) | (high < 0)),
        }
    _, rounds, dim = columns["se"].shape
    names = [f"x{at}" for at in range(dim)]
    labels = {
        "t": np.tile(np.repeat(schema.stops, dim), len(se)),
        "feature": names * (len(se) * rounds),
    }
    return pd.DataFrame(labels | {name: x.ravel() for name, x in columns.items()})
