"""The sentences and tables that the report and the notebook both show."""

import pandas as pd

from sptsjax.plots.variables import axis_label
from sptsjax.reporting.markup import Html, cell, join, omitted, tag
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import Tuning, phrase
from sptsjax.tuning.splitting import plan_of

MOST_CAUTIONS = 12
MOST_LISTED = 12


def listed(items: list[str], most: int = MOST_LISTED) -> str:
    rest = len(items) - most
    return ", ".join(items[:most]) + f" and {rest:,} more" * (rest > 0)


def extent(results: Results, forms: list[str]) -> str:
    """How large the sweep is, what it records, and how it ran."""
    schema = results.schema
    facts = {
        "Policies": f"{len(results):,}",
        "Configurations": f"{len(schema.configurations):,}",
        f"{results.source.unit.capitalize()}s in a run": f"{schema.stops[-1]:,}",
        "Observers": listed(list(schema.observers)),
        "Forms that ran": listed(forms),  # the oldest stores do not say
    }
    return " ".join(f"{name}: {value}." for name, value in facts.items() if value)


def forms_of(tuning: Tuning) -> list[str]:
    return sorted({*tuning.search.forms, *tuning.results.forms})


def goal(results: Results) -> str:
    direction = "lower" if results.metric.lower_is_better else "higher"
    return f"Final {axis_label(results, results.metric.name)}; {direction} is better."


def method(tuning: Tuning) -> str:
    """Which runs chose, and which are reported."""
    fresh, searched = len(tuning.results.schema.runs), len(tuning.search.schema.runs)
    if tuning.search is not tuning.results:
        plan = plan_of(tuning.results) or {"stages": [], "elsewhere": False}
        return (
            f"Each policy's settings were chosen by their mean on {searched:,} tuning runs"
            + " of another source" * plan["elsewhere"]
            + ", by successive halving" * (len(plan["stages"]) > 1)
            + f". The ranking and the curves come from {fresh:,} other, fresh runs."
        )
    if fresh == 1:
        return "There is one run, so any choice of settings is reported on the run that made it."
    return f"There was nothing to choose, so all {fresh:,} runs are reported."


def cautions(sentences: list[str]) -> Html:
    shown = [tag("p", sentence, kind="caution") for sentence in sentences[:MOST_CAUTIONS]]
    rest = omitted(len(sentences) - len(shown), "cautions; the ranking flags them all")
    return join([shown, rest])


def ranking(tuning: Tuning) -> pd.DataFrame:
    """The ranking in fewer columns, with headings for a reader."""
    rows = tuning.ranking()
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
    return rows.rename(columns=headings)
