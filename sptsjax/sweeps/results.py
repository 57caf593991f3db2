"""Labelled results: one xarray Dataset for each named policy."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from sptsjax.core import checks
from sptsjax.offline.rates import Rates, scarcity
from sptsjax.offline.rewards import RewardShape
from sptsjax.offline.shadows import Shadows, unshadowed
from sptsjax.store.schema import ResultSchema


class Results(Mapping[str, xr.Dataset]):
    """`results[name]` has a dimension for each swept field, then `run` and the round `t`.

    regret      cumulative regret
    error       |mu_hat - mu|_2
    failed_at   the round at which a run went non-finite; 0 if it did not, -1 if not yet computed

    On a log, `t` counts events, and these take the place of `regret` and `error`:

    matched     how many events have counted so far
    reward      their mean reward; NaN until the first
    reward_sd   the standard deviation of their rewards

    The curves of a run that failed or is not yet computed are NaN.
    """

    def __init__(
        self,
        datasets: dict[str, xr.Dataset],
        schema: ResultSchema,
        provenance: list[dict[str, Any]],
        shadows: Mapping[str, np.ndarray],
    ) -> None:
        self._datasets, self.schema, self.provenance = datasets, schema, provenance
        self.metric = schema.metric
        self.shadows = shadows  # on a log, what each configuration's shadow replays found, by key

    def __getitem__(self, name: str) -> xr.Dataset:
        if name not in self._datasets:
            raise KeyError(f"there is no policy named {name!r}{checks.hint(name, self)}")
        return self._datasets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __repr__(self) -> str:
        lines = (f"  {name}: {dict(dataset.sizes)}" for name, dataset in self.items())
        return "\n".join(["Results", *lines])

    def fields(self, name: str) -> list[str]:
        """The fields swept for this policy, the environment's first."""
        return self.schema.policies[name].fields

    def final(self, name: str) -> xr.DataArray:
        """The metric at the horizon, for each configuration and run."""
        return self[name][self.metric.name].isel(t=-1, drop=True).astype(float)

    def summary(self) -> pd.DataFrame:
        """One row for each configuration: statistics of the final metric over its sound runs.

        If any run failed, `failed_runs` says how many each row leaves out.
        """
        frames, failed = [], {name: (x["failed_at"] > 0).sum("run") for name, x in self.items()}
        any_failed = any(counts.any() for counts in failed.values())
        for name in self:
            finals = pd.DataFrame(self.final(name).to_numpy().reshape(-1, self[name].sizes["run"]))
            q25, median, q75 = finals.quantile([0.25, 0.5, 0.75], axis=1).to_numpy()
            statistics = {
                "runs": finals.count(axis=1),
                **({"failed_runs": failed[name].to_numpy().ravel()} if any_failed else {}),
                "mean": finals.mean(axis=1),
                "se": finals.sem(axis=1),
                "median": median,
                "q25": q25,
                "q75": q75,
            }
            if self.schema.on_log:
                statistics |= self.rates(name).columns(self.schema.settings["uniform_reward"])
            frames.append(self._labels(name).assign(**statistics))
        return self._join(frames)

    def rates(self, name: str) -> Rates:
        """On a log, this policy's runs with their shadows, in the order of `summary()`."""
        entry, settings = self.schema.policies[name], self.schema.settings
        absent = unshadowed(settings["rewards"] == "binary", settings["uniform_reward"])
        found = {tuple(values): self.shadows.get(key, absent) for key, values in entry.points}
        grid = itertools.product(*entry.coordinates().values())
        fields, cut = np.array([found.get(values, absent) for values in grid]).T, len(Shadows())
        return Rates(self[name], Shadows(*fields[:cut]), RewardShape(*fields[cut:]))

    def scarcity(self) -> str | None:
        """For a log with too few matches or clicks to rank anything, a sentence that says so."""
        return scarcity([self.rates(name) for name in self]) if self.schema.on_log else None

    def failures(self) -> pd.DataFrame:
        """One row for each run that went non-finite: its configuration, `run` and `failed_at`."""
        frames = []
        for name, dataset in self.items():
            failed_at = dataset["failed_at"].to_numpy().reshape(-1, dataset.sizes["run"])
            rows, runs = np.nonzero(failed_at > 0)
            found = {"run": dataset["run"].to_numpy()[runs], "failed_at": failed_at[rows, runs]}
            frames.append(self._labels(name).iloc[rows].assign(**found))
        return self._join(frames)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """The median curves with their quartiles; see `sptsjax.plots.curves`."""
        from sptsjax import plots

        return plots.curves(self, ax=ax, **options)

    def export(self, path: str | Path) -> None:
        """Write every recorded value to a .csv, .parquet or .nc file."""
        from sptsjax.store.export import export

        export(self, Path(path))

    def _labels(self, name: str) -> pd.DataFrame:
        axes = {"policy": [name]} | {f: self[name][f].to_numpy() for f in self.fields(name)}
        return pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)

    def _join(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(frames, ignore_index=True)
        labels = dict.fromkeys(["policy", *(field for name in self for field in self.fields(name))])
        return table[[*labels, *(column for column in table if column not in labels)]]
