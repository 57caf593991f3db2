"""Figures 1 and 2 of Choi, Kim, Paik and Paik (2023): our lines, and their values as rings."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sptsjax.paper.figures import WIDTH
from sptsjax.paper.semigraph import HORIZON, Point, shares
from sptsjax.plots import style
from sptsjax.plots.look import line_style
from sptsjax.plots.saving import save
from sptsjax.sweeps.results import Results

SHARE = "mean regret, as a share of uniform play's"
RING: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "linestyle": "none"}


def write_figures(results: dict[Point, Results], table: pd.DataFrame, folder: Path) -> None:
    looks = {policy: line_style(at) for at, policy in enumerate(table.policy.unique())}
    save(folder, "figure-1", partial(over_time, results, table[table.figure == 1], looks))
    save(folder, "figure-2", partial(over_smoothing, table[table.figure == 2], looks))


def over_time(results: dict[Point, Results], table: pd.DataFrame, looks: dict[str, Any]) -> Figure:
    figure = Figure((WIDTH, 3.6), layout="constrained")
    for ax, (case, rows) in zip(figure.subplots(1, 2, sharey=True), table.groupby("case")):
        for policy, smoothing, published in zip(rows.policy, rows.smoothing, rows.published):
            curve = shares(results[str(case), smoothing], policy).mean("run")
            ax.plot(curve.t, curve, **looks[policy])
            ax.plot(HORIZON, published, color=looks[policy]["color"], **RING)
        ax.set_title(str(case), fontsize="medium")
        style.dress(ax, "round", SHARE if ax is figure.axes[0] else "")
    return _with_legend(figure, table, looks)


def over_smoothing(table: pd.DataFrame, looks: dict[str, Any]) -> Figure:
    figure = Figure((WIDTH, 3.6), layout="constrained")
    ax = figure.subplots()
    for policy, rows in table.groupby("policy"):
        ax.plot(rows.smoothing, rows.ours, marker=".", **looks[str(policy)])
        ax.plot(rows.smoothing, rows.published, color=looks[str(policy)]["color"], **RING)
    style.dress(ax, "smoothing: how alike neighbours are", SHARE)
    style.use_log(ax, "y")
    return _with_legend(figure, table, looks)


def _with_legend(figure: Figure, table: pd.DataFrame, looks: dict[str, Any]) -> Figure:
    keys = [(Line2D([], [], **looks[policy]), policy) for policy in table.policy.unique()]
    keys.append((Line2D([], [], color="0.5", **RING), "the authors' published results"))
    style.legend(figure, keys, loc="outside upper center", ncols=3, fontsize="medium")
    return figure
