"""What tuning found: the choices, and how they did on runs that had no part in choosing them."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from sptsjax.core import checks
from sptsjax.core.outputs import output
from sptsjax.core.tables import write_csv
from sptsjax.core.types import Json, PathLike
from sptsjax.offline.bands import Band
from sptsjax.sweeps.api import load
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.comparison import compare
from sptsjax.tuning.selection import Choice, choose, edges, points
from sptsjax.tuning.splitting import has_rivals, plan_of, some_runs, some_values

SEARCH_FOLDER = "tuning"  # within the store, for a search on another source


@dataclass(frozen=True, repr=False)
class Tuning:
    """Each policy's chosen settings, for each point of the environment.

    search    the runs that the choices were made on
    results   the fresh runs; after `tune`, only the chosen configurations have any
    choices   each has a `policy`, an `environment` and the chosen `settings`
    """

    search: Results
    results: Results
    choices: list[Choice]

    @classmethod
    def split(cls, results: Results) -> Self:
        """Tune on a plain sweep: choose on every other run, and report on the rest.

        A sweep that leaves nothing to choose reports on all its runs, and one that `tune` made
        is split as `tune` split it.
        """
        plan, runs = plan_of(results), results.schema.runs
        if plan and runs.start == 0 and runs.stop > plan["stages"][-1]:
            return cls.planned(results, results, plan)
        if len(runs) == 1 or not has_rivals(results):
            return cls(results, results, choose(results, [len(runs)]))
        search = some_runs(results, runs[::2])
        return cls(search, some_runs(results, runs[1::2]), choose(search, [len(runs[::2])]))

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """The tuning of a stored sweep, whether `tune` or `sweep` made it, finished or not."""
        results = load(folder)
        if (plan := plan_of(results)) and plan["elsewhere"]:
            return cls.planned(load(Path(folder, SEARCH_FOLDER)), results, plan)
        return cls.split(results)

    @classmethod
    def planned(cls, search: Results, results: Results, plan: Json) -> Self:
        """The outcome of the search that `plan` describes."""
        used = plan["stages"][-1]
        if "grids" in plan:  # a store also keeps what earlier commands tried
            search, results = map(some_values, (search, results), plan["grids"])
        search = some_runs(search, range(used))
        results = some_runs(results, range(used, used + plan["runs"]))
        found = {
            (choice.policy, *choice.environment.values()): choice.settings
            for choice in choose(search, plan["stages"])
        }
        choices = [
            Choice(name, world, found[place])
            for name in results
            for world in points(results, name, results.schema.environment_fields)
            if (place := (name, *(world[f] for f in search.schema.environment_fields))) in found
        ]
        return cls(search, results, choices)

    def __repr__(self) -> str:
        return self.ranking().to_string(index=False, na_rep="", float_format="{:.4g}".format)

    def environments(self) -> list[Labels]:
        """The points of the environment's grid; `[{}]` if it has none."""
        return list({tuple(c.environment.values()): c.environment for c in self.choices}.values())

    def fresh(self, choice: Choice) -> xr.Dataset:
        """The fresh runs of one choice."""
        return self.results[choice.policy].sel(choice.labels)

    def ranking(self, against: str | None = None) -> pd.DataFrame:
        """One row for each choice, best first in each environment, from the fresh runs alone.

        `difference` is the mean of this policy's result minus the best one's (or `against`'s) in
        the same run. Its 95% intervals hold together for all the policies of an environment.
        `at_edge` names the chosen values that are the first or the last of their grid.
        """
        if against is not None:
            checks.choice("against", against, self.results)
        metric, frames = self.results.metric, []
        summary = self.results.summary().iloc[self._rows(self.results)]
        for world in self.environments():
            here = [i for i, choice in enumerate(self.choices) if choice.environment == world]
            choices = [self.choices[i] for i in here]
            final = {c.policy: self.results.final(c.policy).sel(c.labels) for c in choices}
            finals = pd.DataFrame({name: x.to_numpy() for name, x in final.items()})
            finals = finals.astype(float).reindex(columns=list(self.results))
            table = summary.iloc[here].assign(
                at_edge=[", ".join(edges(self.search, choice)) for choice in choices],
                failed_runs=[int((self.fresh(c)["failed_at"] > 0).sum()) for c in choices],
            )
            bands = functools.partial(self._bands, choices)
            compared = compare(finals, metric.lower_is_better, against, bands)
            frames.append(table.join(compared, on="policy").sort_values("place", kind="stable"))
        table = pd.concat(frames, ignore_index=True)
        if "enough_data" in table and not table["enough_data"].all():
            table["verdict"] = "too little data"
        first, last = [*self.results.schema.environment_fields, "place"], ["at_edge", "failed_runs"]
        return table[[*first, *table.columns.drop(first + last), *last]]

    def summary(self) -> pd.DataFrame:
        """One row for each configuration: a chosen one's fresh runs, and any other's search."""
        searched = self.search.summary().assign(measured_on="tuning runs")
        fresh = self.results.summary().assign(measured_on="fresh runs")
        fresh = fresh.iloc[self._rows(self.results)]
        fresh.index = pd.Index(self._rows(self.search))
        table = pd.concat([fresh, searched.drop(fresh.index.unique())])
        if "failed_runs" in table:  # only one of the two may have had the column
            table["failed_runs"] = table["failed_runs"].fillna(0).astype(int)
        return table.sort_index(kind="stable").reset_index(drop=True)

    def cautions(self) -> list[str]:
        """What a reader of the ranking must know, in sentences."""
        found = [f"{scarcity}."] if (scarcity := self.results.scarcity()) else []
        source = self.results.source
        found += source.cautions(list(map(self.results.sample, self.results)), self.results.metric)
        plan, expected = plan_of(self.results), [self.fresh(choice) for choice in self.choices]
        if plan and plan["elsewhere"]:
            if scarcity := self.search.scarcity():
                found.append(f"On the log that they were tuned on, {scarcity}.")
        elif source.shared_luck and has_rivals(self.search):
            found.append(
                "The fresh runs replay the events that chose the settings, which flatters them. "
                "Tune on other files."
            )
        if plan is None:
            expected = [*self.search.values(), *self.results.values()]
        if any((dataset["failed_at"] < 0).any() for dataset in expected):
            found.append("Some runs are not computed yet; the figures use only those that are.")
        for choice in self.choices:
            who = f"{choice.policy} ({phrase(choice.labels)})" if choice.labels else choice.policy
            if at_edge := edges(self.search, choice):
                found.append(
                    f"{who} did best at the {' and '.join(at_edge)} tried; widen the grid."
                )
            if failed := int((self.fresh(choice)["failed_at"] > 0).sum()):
                found.append(f"{who} failed in {failed:,} fresh runs, which its figures leave out.")
        return found

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """The chosen configurations' curves; see `sptsjax.plots.curves`."""
        return output("curves")(self, ax=ax, **options)

    def write(self, folder: PathLike) -> None:
        """Write ranking.csv and summary.csv."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        write_csv(self.ranking(), Path(folder, "ranking.csv"))
        write_csv(self.summary(), Path(folder, "summary.csv"))

    def _bands(self, choices: list[Choice], name: str, tail: float) -> list[Band]:
        """The intervals of the policy's choice, if the source has any of its own."""
        source = self.results.source
        if self.results.metric.name != source.metric.name:
            return []
        labels = next(choice.labels for choice in choices if choice.policy == name)
        row = points(self.results, name, self.results.fields(name)).index(labels)
        bands = source.bands(self.results.sample(name), tail)
        return [Band(*np.array(band)[:, row]) for band in bands]

    def _rows(self, results: Results) -> list[int]:
        """Where each choice is in `results.summary()`."""
        everything = [
            (name, *labels.values())
            for name in results
            for labels in points(results, name, results.fields(name))
        ]
        row = {configuration: index for index, configuration in enumerate(everything)}
        return [
            row[c.policy, *(c.labels[field] for field in results.fields(c.policy))]
            for c in self.choices
        ]


def phrase(labels: Labels) -> str:
    return ", ".join(
        f"{field} = {value:.4g}" if isinstance(value, float) else f"{field} = {value}"
        for field, value in labels.items()
    )
