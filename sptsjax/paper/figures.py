"""The experiment's figures, at the width of a two-column page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sptsjax import plots
from sptsjax.paper.experiment import NAMES
from sptsjax.plots import style
from sptsjax.plots.look import line_style
from sptsjax.plots.saving import save
from sptsjax.tuning.outcome import Tuning

WIDTH = 7.2  # inches
CASES = {
    "i": r"$\nu = 0$",
    "ii": r"$\nu = -\mathrm{max}_i\, b_i^\top \mu$",
    "iii": r"$\nu = \log\, t$",
}


def write_figures(tuning: Tuning, published: pd.DataFrame, folder: Path) -> None:
    save(folder, "regret", partial(regret, tuning))
    save(folder, "tuning", partial(tuning_curves, tuning))
    save(folder, "published", partial(beside_published, published))


def regret(tuning: Tuning) -> Figure:
    figure = _panels(tuning, partial(plots.curves, tuning, log=True))
    figure.supylabel("cumulative regret (median and quartiles, log scale)", fontsize="medium")
    return figure


def tuning_curves(tuning: Tuning) -> Figure:
    fields = [field for choice in tuning.choices for field in choice.settings]
    figure = _panels(tuning, partial(plots.sensitivity, tuning, fields))
    for ax in figure.axes:
        ax.set_xlabel(ax.get_xlabel() and "v (gamma for BOSE)")
    figure.supylabel("final regret on the tuning runs (mean ± 2 s.e.)", fontsize="medium")
    return figure


def beside_published(table: pd.DataFrame) -> Figure:
    figure = Figure((WIDTH, 4.6), layout="constrained")
    for index, (ax, kind) in enumerate(zip(figure.subplots(2, 2).flat, NAMES)):
        rows = table[table["policy"] == kind]
        colour = line_style(index)["color"]
        ax.fill_between(rows.v, rows.low, rows.high, color=colour, alpha=0.25, linewidth=0)
        ax.plot(rows.v, rows.ours, color=colour)
        ax.plot(rows.v, rows.published, "o", color="black", markersize=2.5)
        ax.set_title(NAMES[kind], fontsize="medium")
        style.dress(ax, "the authors' v", "median final regret")
        style.use_log(ax, "x")
    keys = [
        Line2D(
            [],
            [],
            color="black",
            marker="o",
            markersize=2.5,
            linewidth=0,
            label="the authors' published results",
        ),
        Line2D([], [], color="0.4", label="ours"),
        Patch(color="0.85", label="99.9% of medians of 50 of our runs"),
    ]
    figure.suptitle("2 arms, case ii", fontsize="medium")
    labelled = [(key, str(key.get_label())) for key in keys]
    style.legend(figure, labelled, loc="outside lower center", ncols=3, fontsize="medium")
    return figure


def _panels(tuning: Tuning, draw: Callable[..., object]) -> Figure:
    worlds = tuning.environments()
    rows = len({world["arms"] for world in worlds})
    figure = Figure((WIDTH, 0.8 + 2.1 * rows), layout="constrained")
    axes = figure.subplots(rows, len(worlds) // rows, sharex=True, squeeze=False)
    for ax, world in zip(axes.flat, worlds):
        draw(ax, where=world, legend=False)
        title = f"{world['arms']} arms, case {world['case']}: {CASES[world['case']]}"
        ax.set_title(title, fontsize="medium", parse_math=True)
        ax.set_ylabel("")
        if ax not in axes[-1]:
            ax.set_xlabel("")
    lines = [(Line2D([], [], **line_style(i)), name) for i, name in enumerate(tuning.results)]
    style.legend(figure, lines, loc="outside upper center", ncols=2, fontsize="medium")
    return figure
