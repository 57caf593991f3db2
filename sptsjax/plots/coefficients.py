"""What `infer` found, as a forest plot."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sptsjax.core.errors import InputError
from sptsjax.plots import style
from sptsjax.plots.look import COLOURS
from sptsjax.plots.panels import panels

COLUMNS = "feature", "estimate", "low", "high"
WIDTH, INCHES_PER_ROW = 6.4, 0.22
LONGEST_LABEL = 48


def intervals(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each coefficient's estimate and its 95% interval.

    Args:
        table: what `infer` returned, or some of its rows.
        ax: where to draw. By default it makes a figure.

    Example:
        >>> log = sx.Log.simulated(jax.random.key(0), sx.Uniform(), sx.kim_paik(), horizon=500)
        >>> sx.plots.intervals(sx.infer(log)).get_yticklabels()[0].get_text()
        'x0'
    """
    if not isinstance(table, pd.DataFrame) or not set(COLUMNS) <= set(table):
        raise InputError(
            f"give the table that infer returned, with the columns {', '.join(COLUMNS)}"
        )
    [axes], places = panels(ax, [{}]), np.arange(len(table))
    if ax is None:
        axes.get_figure(root=True).set_size_inches(*_size(table))  # type: ignore[union-attr]
    axes.axvline(0, color="0.5", linewidth=0.8)
    axes.hlines(places, table["low"], table["high"], color=COLOURS[0])
    axes.plot(table["estimate"], places, "o", color=COLOURS[0], markersize=4)
    for place in places[table["estimate"].isna()]:
        axes.text(
            0.01,
            place,
            "not identified",
            transform=axes.get_yaxis_transform(),
            va="center",
            color="0.4",
            fontsize="small",
        )
    labels = [textwrap.fill(str(name), LONGEST_LABEL, max_lines=2) for name in table["feature"]]
    style.label_ticks(axes.yaxis, places.tolist(), labels)
    axes.set_ylim(len(table) - 0.5, -0.6)
    style.dress(axes, "coefficient, with its 95% interval", "")
    return axes


def coefficients_figure(table: pd.DataFrame) -> Figure:
    figure = Figure(_size(table), layout="constrained")
    intervals(table, figure.subplots())
    return figure


def _size(table: pd.DataFrame) -> tuple[float, float]:
    return WIDTH, 1.2 + INCHES_PER_ROW * len(table)
