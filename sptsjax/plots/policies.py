"""Plots that compare policies: their curves over the rounds, and their ranking."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from sptsjax.plots import style
from sptsjax.plots.style import Findings
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import phrase
from sptsjax.tuning.selection import Choice, own_fields, points
from sptsjax.tuning.splitting import plan_of

MOST_LINES = 8
LABELS = {
    "error": "error of the estimate of \N{GREEK SMALL LETTER MU}",
    "matched": "matched events",
}


def curves(
    findings: Findings,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    where: Labels | None = None,
    best: bool | None = None,
    log: bool | None = None,
    legend: bool = True,
) -> Any:
    """The median over runs against the round, with a band between the quartiles.

    variable: the metric by default, or another curve, such as "error"
    best:     only each policy's best settings, on runs that did not choose them; by default,
              unless a plain sweep has at most eight configurations
    log:      a logarithmic y axis; by default, when one curve ends far above another
    """
    tuning = style.as_tuning(findings)
    metric, names = tuning.results.metric, list(tuning.results)
    variable = variable or metric.name
    whole = findings if isinstance(findings, Results) else tuning.search
    options = [
        (name, own) for name in whole for own in points(whole, name, own_fields(whole, name))
    ]
    if best is None:
        best = whole is not findings or len(options) > MOST_LINES or plan_of(whole) is not None

    def draw(ax: Axes, world: Labels) -> None:
        here = [choice for choice in tuning.choices if choice.environment == world]
        present = {choice.policy for choice in here}
        shown = here if best else [Choice(n, world, own) for n, own in options if n in present]
        lines, lows, ends = [], [], []
        for index, choice in enumerate(shown):
            runs = (
                (tuning.results if best else whole)
                .curve(choice.policy, variable)
                .sel(choice.labels)
            )
            table = pd.DataFrame(runs.to_numpy().astype(float))
            if not table.count().any():
                continue
            low, median, high = table.quantile([0.25, 0.5, 0.75]).to_numpy()
            look = style.line_style(names.index(choice.policy) if best else index)
            label = choice.policy + (f" ({phrase(choice.settings)})" if choice.settings else "")
            marker = "o" if len(median) == 1 else None
            lines += ax.plot(runs["t"], median, label=label, marker=marker, **look)
            ax.fill_between(runs["t"], low, high, color=look["color"], alpha=0.18, linewidth=0)
            lows += low[len(low) // 20 :].tolist()  # the first rounds would stretch a log axis
            ends += [median[-1], median[0 if variable == "error" else -1]]  # an error falls
        style.dress(
            ax,
            tuning.results.source.unit,
            metric.label if variable == metric.name else LABELS.get(variable, variable),
        )
        ax.set_xlim(0, tuning.results.schema.stops[-1])
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        if not lines:
            style.say_empty(ax)
        elif style.spans_decades(ends) if log is None else log:
            style.use_log(ax, "y")
            ax.set_ylim(bottom=min((low / 1.2 for low in lows if low > 0), default=None))
        elif not any(low < 0 for low in lows):
            ax.set_ylim(bottom=0)
        if legend:
            style.legend(ax, lines)

    return style.panels(tuning, ax, where, draw)


def ranking(findings: Findings, ax: Axes | None = None, *, where: Labels | None = None) -> Any:
    """Each policy's paired difference from the best, with its 95% interval."""
    tuning = style.as_tuning(findings)
    table, names = tuning.ranking(), list(tuning.results)

    def draw(ax: Axes, world: Labels) -> None:
        rows = table[(table[list(world)] == pd.Series(world)).all(axis=1)]
        for place, (_, row) in enumerate(rows.iterrows()):
            colour = style.line_style(names.index(row["policy"]))["color"]
            span = [row["difference_low"], row["difference_high"]]
            ax.plot(span, [place, place], color=colour, marker="|", markersize=9)
            ax.plot(row["difference"], place, "o", color=colour, markersize=4)
        ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
        ax.set_yticks(np.arange(len(rows)), rows["policy"], parse_math=False)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        style.dress(ax, f"difference in {tuning.results.metric.label}", "")

    return style.panels(tuning, ax, where, draw)
