"""What the plots share: text that stays text, axes, bands and legends."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from sptsjax.plots.look import LineStyle
from sptsjax.plots.statistics import Spread
from sptsjax.plots.tex import TeX, escape

WIDEST_LINEAR_RATIO = 8  # past it, a linear axis flattens the smaller values
LEGEND = {"frameon": False, "fontsize": "small", "handlelength": 2.6}
TALLEST_LEGEND = 8  # entries in a column


def literal(text: str) -> str:
    """With `parse_math=False`, what matplotlib draws as `text`, even if LaTeX sets its type."""
    if isinstance(text, TeX) or not matplotlib.rcParams["text.usetex"]:
        return text
    return "\n".join(map(escape, text.splitlines()))


def entitle(ax: Axes, title: str) -> None:
    ax.set_title(literal(title), fontsize="medium", parse_math=isinstance(title, TeX))


def dress(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(literal(x), parse_math=False)
    ax.set_ylabel(literal(y), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def label_ticks(axis: Axis, places: Sequence[int], labels: Sequence[str], tilt: int = 0) -> None:
    axis.set_ticks(places, list(map(literal, labels)), rotation=tilt)
    for tick, label in zip(axis.get_major_ticks(), labels):
        tick.label1.set_parse_math(isinstance(label, TeX))


def banded_line(ax: Axes, x: ArrayLike, spread: Spread, style: LineStyle) -> Line2D:
    [line] = ax.plot(x, spread.centre, **style)
    ax.fill_between(x, spread.low, spread.high, color=style["color"], alpha=0.18, linewidth=0)
    return line


def legend(owner: Axes | Figure, keys: Sequence[tuple[Artist, str]], **options: Any) -> None:
    """A legend whose labels stay text, even those with dollars or a leading underscore."""
    if keys:
        for name, default in LEGEND.items():
            options.setdefault(name, default)
        options.setdefault("ncols", 1 + (len(keys) > TALLEST_LEGEND))
        box = owner.legend([artist for artist, _ in keys], ["name"] * len(keys), **options)
        for text, (_, label) in zip(box.get_texts(), keys):
            text.set(text=literal(label), parse_math=isinstance(label, TeX))


def spans_decades(values: ArrayLike) -> bool:
    numbers = np.asarray(values, float)
    numbers = numbers[np.isfinite(numbers)]
    return bool(numbers.size and 0 < WIDEST_LINEAR_RATIO * numbers.min() < numbers.max())


def use_log(ax: Axes, axis: str) -> None:
    ax.set(**{f"{axis}scale": "log"})
    plain_log_ticks(getattr(ax, f"{axis}axis"))


def plain_log_ticks(axis: Axis) -> None:
    """Label 20 as 20, and label the 2s and 5s only while the axis is short."""

    def minor(value: float, _: int) -> str:
        low, high = sorted(axis.get_view_interval())
        roomy = high < low * (60 if axis is axis.axes.xaxis else 500)
        is_wanted = high < 3 * low or (roomy and f"{value:e}"[0] in "25")
        return number(value) if is_wanted else ""

    axis.set_major_formatter(ticker.FuncFormatter(number))
    axis.set_minor_formatter(ticker.FuncFormatter(minor))
    axis.set_tick_params(which="minor", pad=5)  # in line with the major ticks' labels


def number(value: float, _: int | None = None) -> str:
    return f"{value:,g}"


def say_empty(ax: Axes) -> None:
    ax.text(0.5, 0.5, "no results", ha="center", va="center", color="0.4", transform=ax.transAxes)
