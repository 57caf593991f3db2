"""The sections of the report."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from sptsjax import plots
from sptsjax.plots.style import matching
from sptsjax.reporting.markup import Html, cell, join, omitted, picture, table, tag
from sptsjax.tuning.outcome import Tuning, phrase
from sptsjax.tuning.splitting import plan_of

MOST_PLOTS = 24  # in one section
MOST_CAUTIONS = 12


def overview(tuning: Tuning) -> Html:
    results, schema = tuning.results, tuning.results.schema
    fresh, searched = len(schema.runs), len(tuning.search.schema.runs)
    method = f"There was nothing to choose, so all {fresh:,} runs are reported."
    if tuning.search is not results:
        plan = plan_of(results) or {"stages": [], "elsewhere": False}
        method = (
            f"Each policy's settings were chosen by their mean on {searched:,} tuning runs"
            + " of another source" * plan["elsewhere"]
            + ", by successive halving" * (len(plan["stages"]) > 1)
            + f". The ranking and the curves come from {fresh:,} other, fresh runs."
        )
    elif fresh == 1:
        method = "There is one run, so any choice of settings is reported on the run that made it."
    cautions = tuning.cautions()
    return join(
        [
            tag(
                "p",
                f"Policies: {len(results):,}. Configurations: {len(schema.configurations):,}. "
                f"Rounds in a run: {schema.stops[-1]:,}. {method}",
            ),
            [tag("p", caution, kind="caution") for caution in cautions[:MOST_CAUTIONS]],
            omitted(len(cautions[MOST_CAUTIONS:]), "cautions; the ranking flags them all"),
        ]
    )


def ranking(tuning: Tuning) -> Html:
    metric, rows = tuning.results.metric, tuning.ranking()
    own = {field for choice in tuning.choices for field in choice.settings}
    chosen = {(c.policy, *c.environment.values()): phrase(c.settings) for c in tuning.choices}
    places = rows[["policy", *tuning.results.schema.environment_fields]].itertuples(index=False)
    rows.insert(list(rows).index("policy") + 1, "chosen settings", [chosen[x] for x in places])
    rows["difference_low"] = [
        f"{cell(low)} to {cell(high)}" if low < high else ""
        for low, high in zip(rows.difference_low, rows.difference_high)
    ]
    empty = [name for name in ("chosen settings", "at_edge", "failed_runs") if not rows[name].any()]
    rows = rows.drop(columns=[*own, "difference_high", "q25", "q75", *empty])
    rows = rows.drop(columns="enough_data", errors="ignore")  # the verdict tells
    headings = {"difference_low": "95% interval", "at_edge": "at edge", "failed_runs": "failed"}
    source = tuning.results.source
    note = (
        f"Final {metric.label}; {'lower' if metric.lower_is_better else 'higher'} is better. "
        "The difference from the best policy is paired, run by run, and the intervals of one "
        "environment hold together with 95% confidence."
    )
    if source.shared_luck and metric.name == source.metric.name:
        note += (
            f" {source.shared_luck}, so each allows for that shared luck, as does the interval of "
            "a policy's own reward (low to high)."
        )
    height = 0.5 + 0.4 * len(tuning.results)
    worlds = (
        tuning.environments() if len(tuning.results) > 1 and not tuning.results.scarcity() else []
    )
    drawings = [partial(plots.ranking, tuning, where=world) for world in worlds]
    return _section("Ranking", note, table(rows.rename(columns=headings)), _plots(drawings, height))


def curves(tuning: Tuning) -> Html:
    metric, sections = tuning.results.metric, []
    titles = {metric.name: metric.label.capitalize(), "error": "Estimation error"}
    for variable, title in (titles | {"matched": "Matched events"}).items():
        if any(variable in x and x[variable].notnull().any() for x in tuning.results.values()):
            drawings = [
                partial(plots.curves, tuning, variable=variable, where=world)
                for world in tuning.environments()
            ]
            note = "The median over runs at the chosen settings, and a band between the quartiles."
            sections.append(_section(title, note, _plots(drawings)))
    return join(sections)


def fields(tuning: Tuning) -> Html | None:
    swept = dict.fromkeys(f for name in tuning.results for f in _varied(tuning, name))
    sections = [
        [
            tag("h3", field),
            _plots(
                [
                    partial(plots.sensitivity, tuning, field, where=world)
                    for world in matching(tuning, None, [field])
                ]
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


def heatmaps(tuning: Tuning) -> Html | None:
    of_world = tuning.results.schema.environment_fields
    pairs = [
        (name, x, y)
        for name in tuning.results
        for y, x in itertools.combinations(_varied(tuning, name), 2)
    ]
    pairs.sort(key=lambda pair: sum(field in of_world for field in pair[1:]))
    drawings = [
        partial(plots.heatmap, tuning, name, x, y, where=world)
        for name, x, y in pairs
        for world in matching(tuning, None, [x, y])
    ]
    note = "The mean over runs, with other fields as chosen. Light is good; a dot marks a choice."
    return _section("Two fields at once", note, _plots(drawings)) if drawings else None


def configurations(tuning: Tuning) -> Html:
    rows = tuning.summary()
    if tuning.search is tuning.results:
        rows = rows.drop(columns="measured_on")
    listing = tag("details", tag("summary", f"{len(rows):,} rows"), table(rows))
    return _section("Every configuration", f"Final {tuning.results.metric.label}.", listing)


def provenance(tuning: Tuning) -> Html:
    results, schema = tuning.results, tuning.results.schema
    commands = pd.DataFrame(
        {key: value for key, value in entry.items() if key not in ("versions", "spec", "tuning")}
        | entry["versions"]
        for entry in results.provenance
    )
    parts: list[Any] = [table(commands)]
    for spec in dict.fromkeys(filter(None, (entry.get("spec") for entry in results.provenance))):
        parts.append(tag("details", tag("summary", "Spec"), tag("pre", spec), open=""))
    for name, entry in schema.policies.items():
        first, *others = (schema.configurations[point.key] for point in entry.points)
        fixed = [
            (part, field, str(value))
            for part in ("policy", "environment")
            for field, value in first[part].items()
            if all(other[part].get(field) == value for other in others)
        ]
        listing = table(pd.DataFrame(fixed, columns=["of", "field", "value"]))
        parts.append(tag("details", tag("summary", f"Fixed settings of {name}"), listing))
    return _section("Provenance", f"{phrase(schema.settings)}.", parts)


def _varied(tuning: Tuning, name: str) -> list[str]:
    return [field for field in tuning.results.fields(name) if tuning.results[name].sizes[field] > 1]


def _section(title: str, note: str, *content: Any) -> Html:
    return tag("section", tag("h2", title), tag("p", note, kind="note"), *content)


def _plots(drawings: list[Any], height: float = 3.6) -> Html:
    shown: list[Callable[..., Any]] = drawings[:MOST_PLOTS]
    grid = tag("div", [picture(draw, height) for draw in shown], kind="plots")
    return join([grid, omitted(len(drawings) - len(shown), "plots; sptsjax.plots draws any")])
