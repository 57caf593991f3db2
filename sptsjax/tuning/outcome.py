"""What tuning found: the choices, and how they did on runs that had no part in choosing them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.files import check_folder, write_atomically
from sptsjax.core.outputs import output
from sptsjax.core.tables import write_csv
from sptsjax.core.types import Json, Label, PathLike
from sptsjax.offline.bands import Band
from sptsjax.sweeps.api import load
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.comparison import compare
from sptsjax.tuning.selection import Choice, choose, edges, points
from sptsjax.tuning.splitting import has_rivals, plan_of, some_runs, some_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEARCH_FOLDER = "tuning"  # within the store, for a search on another source
PREVIEW_ROWS = 30  # of the ranking, at a prompt or in a notebook


@dataclass(frozen=True, repr=False)
class Tuning:
    """Each policy's chosen settings, for each point of the environment.

    `tune`, `Tuning.split` and `Tuning.load` make one. Printing it shows its ranking.

    Attributes:
        search: the runs that the choices were made on.
        results: the fresh runs. After `tune`, only the chosen configurations have any.
        choices: each has a `policy`, an `environment` and the chosen `settings`.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
        >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> tuning.choices
        [Choice(policy='semi', environment={}, settings={'v': 0.1})]
    """

    search: Results
    results: Results
    choices: list[Choice]

    @classmethod
    def split(cls, results: Results) -> Self:
        """Tune on a plain sweep: choose on every other run, and report on the rest.

        A sweep that leaves nothing to choose reports on all its runs, and one that `tune` made
        is split as `tune` split it.

        Args:
            results: what `sweep` or `load` returned.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
            >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> sx.Tuning.split(results).ranking()["runs"].tolist()
            [8]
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
        """Open the tuning of a stored sweep, whether `tune` or `sweep` made it, finished or not.

        Args:
            folder: the `store` of a sweep or a tuning, or the `--out` of the command.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> _ = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100, store="out/tuned")
            >>> sx.Tuning.load("out/tuned").choices[0].settings
            {'v': 0.1}
        """
        results = load(folder)
        if (plan := plan_of(results)) and plan["elsewhere"]:
            return cls.planned(load(Path(folder, SEARCH_FOLDER)), results, plan)
        return cls.split(results)

    @classmethod
    def planned(cls, search: Results, results: Results, plan: Json) -> Self:
        """Repeat a search on the results that it left. `tune` and `load` do this for you.

        Args:
            search: results that hold the tuning runs.
            results: results that hold the fresh runs. They may be the same ones.
            plan: how many runs each of the `stages` had, and how many fresh `runs` follow.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
            >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> sx.Tuning.planned(results, results, {"stages": [4], "runs": 12}).results.schema.runs
            range(4, 16)
        """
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

    def __str__(self) -> str:
        return _as_text(self.ranking())

    def __repr__(self) -> str:
        # A notebook computes this beside the HTML, so it must be as quick.
        first = preview(self).ranking().head(PREVIEW_ROWS)
        hidden = len(self.choices) - len(first)
        return _as_text(first) + f"\n... and {hidden:,} more rows; print it for all" * bool(hidden)

    def _repr_html_(self) -> str:
        return output("notebook_html")(self)

    def environments(self) -> list[Labels]:
        """List the points of the environment's grid. If nothing of it is swept, there is one.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.environments()
            [{}]
        """
        return list({tuple(c.environment.values()): c.environment for c in self.choices}.values())

    def at(self, environments: Sequence[Labels]) -> Self:
        """Keep only the choices for some points of the environment, as for a shorter table.

        Args:
            environments: points, as `environments()` lists them. One that names only some fields
                stands for every point with those values.

        Example:
            >>> envs = sx.grid(sx.kim_paik, noise_sd=[0.1, 0.2])
            >>> tuning = sx.tune(sx.SemiparametricTS(), envs, runs=16, horizon=100)
            >>> tuning.at([{"noise_sd": 0.2}]).environments()
            [{'noise_sd': 0.2}]
        """
        known = self.environments()
        if not environments or not all(isinstance(world, Mapping) for world in environments):
            raise InputError(f"give a list of points of the environment, such as {known[:1]}")
        for world in environments:
            checks.known_keys("the environment", world, known[0])
            if not any(world.items() <= point.items() for point in known):
                raise InputError(f"no point has {phrase(world)}; environments() lists them")
        kept = [
            choice
            for choice in self.choices
            if any(world.items() <= choice.environment.items() for world in environments)
        ]
        return replace(self, choices=kept)

    def fresh(self, choice: Choice) -> xr.Dataset:
        """Get the fresh runs of one choice, with the dimensions `run` and `t`.

        Args:
            choice: one of `choices`.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.fresh(tuning.choices[0])["regret"].shape
            (16, 100)
        """
        return self.results[choice.policy].sel(choice.labels)

    def ranking(self, against: str | None = None) -> pd.DataFrame:
        """One row for each choice, best first in each environment, from the fresh runs alone.

        `difference` is the mean of this policy's result minus the best one's (or `against`'s) in
        the same run. Its 95% intervals hold together for all the policies of an environment.
        `at_edge` names the chosen values that are the first or the last of their grid.

        Args:
            against: the name of the policy to compare with, in place of the best.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.ranking()[["policy", "v", "runs", "verdict"]].values.tolist()
            [['semi', 0.1, 16, 'best']]
        """
        if against is not None:
            checks.choice("against", against, self.results)
        metric, frames = self.results.metric, []
        chosen = self._chosen_values()
        summary = chosen.summary().iloc[self._rows(chosen)]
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
        """One row for each configuration: a chosen one's fresh runs, and any other's search.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.summary()["measured_on"].tolist()
            ['fresh runs', 'tuning runs']
        """
        searched = self.search.summary().assign(measured_on="tuning runs")
        fresh = self.results.summary().assign(measured_on="fresh runs")
        fresh = fresh.iloc[self._rows(self.results)]
        fresh.index = pd.Index(self._rows(self.search))
        table = pd.concat([fresh, searched.drop(fresh.index.unique())])
        if "failed_runs" in table:  # only one of the two may have had the column
            table["failed_runs"] = table["failed_runs"].fillna(0).astype(int)
        return table.sort_index(kind="stable").reset_index(drop=True)

    def cautions(self) -> list[str]:
        """What a reader of the ranking must know, in sentences.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.cautions()
            ['semi (v = 0.1) did best at the lowest v tried; widen the grid.']
        """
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
            is_sound, metric = self.fresh(choice)["failed_at"] == 0, self.results.metric
            final = self.results.final(choice.policy).sel(choice.labels)
            if undefined := int((is_sound & final.isnull()).sum()):
                found.append(
                    f"{who} has no {metric.label} in {undefined:,} fresh runs, which its figures "
                    "leave out."
                )
        return found

    def plot(self, ax: "Axes | None" = None, **options: object) -> "Axes | np.ndarray":
        """Plot the curves of the chosen configurations, on their fresh runs.

        Args:
            ax: the axes to draw on. By default there is a new figure.
            options: those of `sptsjax.plots.curves`, such as `variable`, `statistic`, `colors`,
                `labels` and `order`.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.plot(statistic="mean", labels={"semi": "Ours"}).lines[0].get_label()
            'Ours (v = 0.1)'
        """
        return output("curves")(self, ax=ax, **options)

    def to_latex(
        self,
        path: PathLike | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        order: Sequence[str] | None = None,
        against: str | None = None,
        digits: int | None = None,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        r"""Return the ranking as a LaTeX table. The document needs the package booktabs.

        A row has a policy's chosen settings, its mean with the standard error, and its paired
        difference with the 95% interval. The best mean of each environment is bold. All text is
        escaped, unless it is a `sptsjax.plots.TeX`. The `cautions` come first, as comments.

        Args:
            path: a file to write the table to as well.
            labels: the text to show for each policy's name.
            order: the names of the policies to show, top to bottom. By default the best is on top.
                Hiding a policy changes no number, nor which is the best.
            against: the name of the policy to compare with, in place of the best.
            digits: how many decimals. By default the smallest standard error gets two figures.
            caption: the table's caption. This, or `label`, puts the `tabular` in a `table`.
            label: the key by which `\ref` finds the table.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> r"Ours \& co & v = 0.1" in tuning.to_latex(labels={"semi": "Ours & co"})
            True
        """
        text = output("ranking_latex")(self, labels, order, against, digits, caption, label)
        if path is not None:
            if Path(path).suffix.lower() != ".tex" or Path(path).is_dir():
                raise InputError(f"cannot write the table to {path}; name a file that ends in .tex")
            check_folder(Path(path).parent)
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(path), text.encode(errors="replace"))
        return text

    def write(self, folder: PathLike) -> None:
        """Write ranking.csv, ranking.tex and summary.csv.

        Args:
            folder: where to write them. It is made if it does not exist.

        Example:
            >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 100.0])
            >>> tuning = sx.tune({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
            >>> tuning.write("out/tables")
            >>> import os
            >>> sorted(os.listdir("out/tables"))
            ['ranking.csv', 'ranking.tex', 'summary.csv']
        """
        Path(folder).mkdir(parents=True, exist_ok=True)
        write_csv(self.ranking(), Path(folder, "ranking.csv"))
        self.to_latex(Path(folder, "ranking.tex"))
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

    def _chosen_values(self) -> Results:
        """The fresh runs without the values that no choice has, which would slow a summary."""
        grids: dict[str, dict[str, list[Label]]] = {name: {} for name in self.results}
        for name, entry in self.results.schema.policies.items():
            labels = [choice.labels for choice in self.choices if choice.policy == name]
            has_gaps = len(entry.points) < self.results[name]["failed_at"][..., 0].size
            if labels and not has_gaps:  # a store that has grown may lack some combinations
                grids[name] = {f: list(dict.fromkeys(x[f] for x in labels)) for f in entry.fields}
        return some_values(self.results, grids)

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


def preview(tuning: Tuning) -> Tuning:
    """Only as many points of the environment as a short ranking has room for."""
    return tuning.at(tuning.environments()[: max(1, PREVIEW_ROWS // len(tuning.results))])


def rows_at(table: pd.DataFrame, environment: Labels) -> pd.DataFrame:
    """The rows of a ranking or a summary that are of this point of the environment."""
    for field, value in environment.items():
        table = table[table[field] == value]
    return table


def _as_text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, na_rep="", float_format="{:.4g}".format)


def phrase(labels: Labels) -> str:
    return ", ".join(
        f"{field} = {value:.4g}" if isinstance(value, float) else f"{field} = {value}"
        for field, value in labels.items()
    )
