"""The sections of the report."""

import itertools
import math
from functools import partial

import pandas as pd

from sptsjax import plots
from sptsjax.plots.look import Look
from sptsjax.plots.panels import matching
from sptsjax.plots.statistics import DESCRIPTIONS, Statistic, spread
from sptsjax.plots.variables import entries
from sptsjax.reporting import tables
from sptsjax.reporting.markup import Child, Html, join, omitted, table, tag
from sptsjax.reporting.pictures import Drawing, pictures
from sptsjax.tuning.outcome import Tuning, phrase, rows_at

MOST_OBSERVERS = 12
MOST_ENTRIES = 10  # of one array
TITLES = {"error": "Estimation error", "matched": "Matched events"}


class Sections:
    def __init__(self, tuning: Tuning, look: Look, statistic: Statistic) -> None:
        self.tuning, self.results, self.look = tuning, tuning.results, look
        self.statistic = statistic
        self.choices = [
            choice for name in look.shown for choice in tuning.choices if choice.policy == name
        ]
        self.tuning_shown = Tuning(tuning.search, tuning.results, self.choices)

    def all(self) -> list[Html | None]:
        return [
            self.overview(),
            self.ranking(),
            self.curves(),
            self.observers(),
            self.fields(),
            self.heatmaps(),
            self.configurations(),
            self.provenance(),
        ]

    def overview(self) -> Html:
        extent = tables.extent(self.results, tables.forms_of(self.tuning))
        paragraphs = [tag("p", extent), tag("p", tables.method(self.tuning))]
        return join([paragraphs, tables.cautions(self.tuning.cautions())])

    def ranking(self) -> Html:
        results, source = self.results, self.results.source
        note = (
            f"{tables.goal(results)} The difference from the best policy is paired, run by run, "
            "and the intervals of one environment hold together with 95% confidence."
        )
        if source.shared_luck and results.metric.name == source.metric.name:
            note += (
                f" {source.shared_luck}, so each allows for that shared luck, as does the interval "
                "of a policy's own reward (low to high)."
            )
        ranking, worlds = tables.ranking(self.tuning), self.tuning_shown.environments()
        rows = pd.concat([self._labelled(rows_at(ranking, world)) for world in worlds])
        drawings = [
            partial(plots.ranking, self.tuning, where=world, **self.look.arguments())
            for world in (worlds if len(results) > 1 and not results.scarcity() else [])
        ]
        height = 0.5 + 0.4 * len(self.look.shown)
        return _section("Ranking", note, table(rows), pictures(drawings, height))

    def curves(self) -> Html:
        """The metric, and then whatever else the source records."""
        sections, note = [], f"{DESCRIPTIONS[self.statistic]}, at the chosen settings."
        metric, default = self.results.metric.name, self.results.source.metric
        titles = {default.name: default.label.capitalize()} | TITLES
        recorded = self.results.schema.variables.keys() - self.results.schema.observers.keys()
        for variable in dict.fromkeys([metric, *(name for name in titles if name in recorded)]):
            curves = (self.results.curve(name, variable) for name in self.look.shown)
            if any(curve.notnull().any() for curve in curves):
                title = titles[variable] if variable in recorded else variable
                sections.append(_section(title, note, pictures(self._compared(variable))))
        return join(sections)

    def observers(self) -> Html | None:
        names = list(self.results.schema.observers)
        note = (
            f"{DESCRIPTIONS[self.statistic]}, at the chosen settings. The tables have the final "
            "values."
        )
        parts = [self._observer(name) for name in names[:MOST_OBSERVERS]]
        rest = omitted(len(names) - len(parts), "observers; sptsjax.plots draws any")
        return _section("Observers", note, parts, rest) if names else None

    def fields(self) -> Html | None:
        swept = dict.fromkeys(field for name in self.look.shown for field in self._varied(name))
        draw = partial(plots.sensitivity, self.tuning, **self.look.arguments())
        sections = [
            [
                tag("h3", field),
                pictures(
                    [partial(draw, field, where=x) for x in matching(self.tuning, None, [field])]
                ),
            ]
            for field in swept
        ]
        note = (
            "The mean, and a band of two standard errors. A policy's field is shown on the tuning "
            "runs, with its other fields as chosen and a dot on the choice. An environment's field "
            "is shown on the fresh runs, with each policy tuned anew at every point."
        )
        return _section("Against each swept field", note, sections) if sections else None

    def heatmaps(self) -> Html | None:
        of_world = self.results.schema.environment_fields
        pairs = [
            (name, x, y)
            for name in self.look.shown
            for y, x in itertools.combinations(self._varied(name), 2)
        ]
        pairs.sort(key=lambda pair: sum(field in of_world for field in pair[1:]))
        drawings = [
            partial(plots.heatmap, self.tuning, name, x, y, where=world, **self.look.arguments())
            for name, x, y in pairs
            for world in matching(self.tuning, None, [x, y])
        ]
        note = (
            "The mean over runs, with other fields as chosen. Light is good; a dot marks a choice."
        )
        return _section("Two fields at once", note, pictures(drawings)) if drawings else None

    def configurations(self) -> Html:
        rows = self._labelled(self.tuning.summary())
        if self.tuning.search is self.results:
            rows = rows.drop(columns="measured_on")
        listing = tag("details", tag("summary", f"{len(rows):,} rows"), table(rows))
        return _section("Every configuration", tables.goal(self.results), listing)

    def provenance(self) -> Html:
        results, schema = self.results, self.results.schema
        commands = pd.DataFrame(
            {k: v for k, v in entry.items() if k not in ("versions", "spec", "tuning")}
            | {"forms": ", ".join(entry["forms"])}
            | entry["versions"]
            for entry in results.provenance
        )
        parts = [table(commands)]
        for spec in dict.fromkeys(filter(None, (x.get("spec") for x in results.provenance))):
            parts.append(tag("details", tag("summary", "Spec"), tag("pre", spec), open=""))
        for name in self.look.shown:
            first, *others = (schema.configurations[x.key] for x in schema.policies[name].points)
            fixed = [
                (part, field, str(value))
                for part in ("policy", "environment")
                for field, value in first[part].items()
                if all(other[part].get(field) == value for other in others)
            ]
            listing = table(pd.DataFrame(fixed, columns=["of", "field", "value"]))
            title = f"Fixed settings of {self.look.labels[name]}"
            parts.append(tag("details", tag("summary", title), listing))
        return _section("Provenance", f"{phrase(schema.settings)}.", parts)

    def _observer(self, variable: str) -> list[Child]:
        results, shown = self.results, self.look.shown
        numbers = {name: entries(results, name, variable, MOST_ENTRIES) for name in shown}
        size = max(math.prod(results.schema.shape(name, variable)) for name in shown)
        if size == 1:  # the metric has its plots above
            drawings = [] if variable == results.metric.name else self._compared(variable)
        else:
            drawings = [
                self._curves(
                    variable=variable if size <= MOST_ENTRIES else numbers[choice.policy],
                    where=choice.environment,
                    order=[choice.policy],
                )
                for choice in self.choices
            ]
        finals = self._finals(numbers)
        return [
            tag("h3", variable),
            pictures(drawings),
            omitted(max(size - MOST_ENTRIES, 0), "of its numbers; sptsjax.plots draws any"),
            tag("details", tag("summary", "Final values"), table(finals)),
        ]

    def _finals(self, numbers: dict[str, list[str]]) -> pd.DataFrame:
        """Statistics of each policy's numbers at the horizon, for its choices."""
        rows = []
        pairs = [(choice, number) for choice in self.choices for number in numbers[choice.policy]]
        for choice, number in pairs:
            runs = self.results.final(choice.policy, number).sel(choice.labels).to_numpy()[:, None]
            (_, mean, high), (q25, median, q75) = spread(runs, "mean"), spread(runs, "median")
            found = {"mean": mean, "se": high - mean, "median": median, "q25": q25, "q75": q75}
            names = {"policy": self.look.labels[choice.policy], "variable": number}
            rows.append(choice.environment | names | {k: float(x[0]) for k, x in found.items()})
        return pd.DataFrame(rows)

    def _compared(self, variable: str) -> list[Drawing]:
        """Every policy's curve, for each point of the environment."""
        return [self._curves(variable=variable, where=x) for x in self.tuning_shown.environments()]

    def _curves(self, **options: object) -> Drawing:
        options = self.look.arguments() | {"statistic": self.statistic} | options
        return lambda ax: self.tuning.plot(ax, **options)

    def _labelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = self.look.arrange(rows)
        return rows.assign(policy=rows["policy"].map(self.look.labels))

    def _varied(self, name: str) -> list[str]:
        return [field for field in self.results.fields(name) if self.results[name].sizes[field] > 1]


def _section(title: str, note: str, *content: Child) -> Html:
    return tag("section", tag("h2", title), tag("p", note, kind="note"), *content)
