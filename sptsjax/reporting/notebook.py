"""How results and tunings look in a notebook: short, and quick however large the sweep."""

import itertools

import numpy as np
import pandas as pd

from sptsjax.reporting import tables
from sptsjax.reporting.markup import Html, cell, join, omitted, table, tag
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import PREVIEW_ROWS, Tuning, preview
from sptsjax.tuning.splitting import plan_of

MOST_VALUES = 4  # of one field
MOST_SORTED = 10**6  # runs; a summary sorts them for its quartiles

# Colours are inherited or translucent, to suit a dark theme too.
CSS = Html(
    ".sptsjax p { margin: 0.4em 0; max-width: 60em; overflow-wrap: anywhere; }"
    ".sptsjax .note { opacity: 0.75; }"
    ".sptsjax .caution { border-left: 4px solid #e69f00; background: #e69f0022; "
    "padding: 0.3em 0.7em; }"
    ".sptsjax .scroll { overflow-x: auto; margin: 0.5em 0; }"
    ".sptsjax table { border-collapse: collapse; table-layout: auto; font-size: 12px; }"
    ".sptsjax th, .sptsjax td { padding: 0.25em 0.6em; border-bottom: 1px solid #8884; }"
    ".sptsjax table .text { text-align: left; }"
    ".sptsjax table .number { text-align: right; white-space: nowrap; }"
)
# Without these classes, a notebook sets whatever is between two dollar signs as mathematics.
CLASSES = "sptsjax tex2jax_ignore mathjax_ignore"


def notebook_html(findings: Results | Tuning) -> str:
    body = _of_tuning(findings) if isinstance(findings, Tuning) else _of_results(findings)
    return str(tag("div", tag("style", CSS), body, kind=CLASSES))


def _of_tuning(tuning: Tuning) -> Html:
    first, results = preview(tuning), tuning.results
    rows = tables.ranking(first).head(PREVIEW_ROWS)
    return join(
        [
            tag("p", tag("b", "Tuning."), " ", tables.extent(results, tables.forms_of(tuning))),
            tag("p", f"{tables.goal(results)} {tables.method(tuning)}", kind="note"),
            table(rows),
            omitted(len(tuning.choices) - len(rows), "rows; ranking() has them all"),
            tables.cautions(first.cautions()),
        ]
    )


def _of_results(results: Results) -> Html:
    parts = [
        tag("p", tag("b", "Results."), " ", tables.extent(results, results.forms)),
        tag("p", tables.goal(results), kind="note"),
    ]
    runs = sum(dataset["failed_at"].size for dataset in results.values())
    warnings = tables.cautions(_warnings(results, runs))
    if runs <= min(PREVIEW_ROWS * len(results.schema.runs), MOST_SORTED):
        return join([parts, table(results.summary().dropna(axis=1, how="all")), warnings])
    policies = pd.DataFrame(_policy(results, x) for x in itertools.islice(results, PREVIEW_ROWS))
    return join(
        [
            parts,
            table(policies),
            omitted(len(results) - len(policies), "policies"),
            tag("p", "summary() has a row for each configuration.", kind="note"),
            warnings,
        ]
    )


def _policy(results: Results, name: str) -> dict[str, object]:
    """One row for a whole grid: its values, and the range of its configurations' means."""
    dataset, finals = results[name], results.final(name).to_numpy()
    finals = finals.reshape(-1, finals.shape[-1])
    counts = np.isfinite(finals).sum(1)
    means = finals.sum(1, where=np.isfinite(finals))[counts > 0] / counts[counts > 0]
    swept = (f"{x}: {_values(dataset[x].to_numpy().tolist())}" for x in results.fields(name))
    return {
        "policy": name,
        "swept": "; ".join(swept),
        "configurations": len(finals),
        "runs": finals.shape[1],
        "lowest mean": means.min() if means.size else np.nan,
        "highest mean": means.max() if means.size else np.nan,
    }


def _values(values: list[object]) -> str:
    if len(values) <= MOST_VALUES:
        return ", ".join(map(cell, values))
    return f"{cell(values[0])}, \N{HORIZONTAL ELLIPSIS}, {cell(values[-1])} ({len(values):,})"


def _warnings(results: Results, runs: int) -> list[str]:
    states = [dataset["failed_at"].to_numpy() for dataset in results.values()]
    failed, absent = sum((x > 0).sum() for x in states), sum((x < 0).sum() for x in states)
    why = "; a tuning gives fresh runs only to its choices" if plan_of(results) else " yet"
    found = [f"{scarcity}."] if (scarcity := results.scarcity()) else []
    if absent:
        found.append(f"{absent:,} of {runs:,} runs are not computed{why}.")
    if failed:
        found.append(f"{failed:,} of {runs:,} runs failed and are left out; see failures().")
    return found
