"""What the plots share: colours, axes, legends and panels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import Tuning, phrase

# Okabe and Ito's colour-blind safe palette, less its yellow, which is lost on white.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#D55E00"]
DASHES = ["-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1))]  # for grey
WIDEST_LINEAR_RATIO = 8  # past it, a linear axis flattens the smaller values
MOST_PANELS = 48

Findings = Results | Tuning


def as_tuning(findings: Findings) -> Tuning:
    if not isinstance(findings, Results | Tuning):
        raise InputError(f"give what sweep, load or tune returned, not {type(findings).__name__}")
    return findings if isinstance(findings, Tuning) else Tuning.split(findings)


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def panels(
    tuning: Tuning,
    ax: Axes | None,
    where: Labels | None,
    draw: Callable[[Axes, Labels], None],
    apart_from: Sequence[str] = (),
) -> Any:
    """Call `draw` for each point of the environment that `where` leaves.

    The fields in `apart_from` are on the plot's own axes, so they make no panels.
    """
    worlds = matching(tuning, where, apart_from)
    if len(worlds) > (MOST_PANELS if ax is None else 1):
        raise InputError(
            f"the environment has {len(worlds)} points, too many for one "
            f"{'figure' if ax is None else 'ax'}; pick one, as in where={worlds[0]}"
        )
    axes = [ax] if ax is not None else new_axes(len(worlds))
    for each, world in zip(axes, worlds):
        if world:
            each.set_title(phrase(world), fontsize="medium", parse_math=False)
        draw(each, world)
    return axes[0] if len(axes) == 1 else np.array(axes)


def matching(tuning: Tuning, where: Labels | None, apart_from: Sequence[str]) -> list[Labels]:
    kept = (tuple(x for x in w.items() if x[0] not in apart_from) for w in tuning.environments())
    worlds = [dict(items) for items in dict.fromkeys(kept)]
    checks.known_keys("where", where or {}, worlds[0])
    for field, value in (where or {}).items():
        checks.choice(field, value, dict.fromkeys(world[field] for world in worlds))
        worlds = [world for world in worlds if world[field] == value]
    return worlds


def new_axes(count: int) -> list[Axes]:
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = None if count == 1 else (4.6 * columns, 3.6 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def dress(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def legend(owner: Any, lines: Sequence[Any], **options: Any) -> None:
    """A legend whose labels stay text, even those with dollars or a leading underscore."""
    if lines:
        options = {"frameon": False, "fontsize": "small", "handlelength": 2.6} | options
        box = owner.legend(lines, ["name"] * len(lines), **options)
        for text, line in zip(box.get_texts(), lines):
            text.set(text=line.get_label(), parse_math=False)


def spans_decades(values: Any) -> bool:
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return bool(values.size and 0 < WIDEST_LINEAR_RATIO * values.min() < values.max())


def use_log(ax: Axes, axis: str) -> None:
    ax.set(**{f"{axis}scale": "log"})
    plain_log_ticks(getattr(ax, f"{axis}axis"))


def plain_log_ticks(axis: Any) -> None:
    """Label 20 as 20, and label the 2s and 5s only while the axis is short."""

    def minor(value: float, _: Any) -> str:
        low, high = sorted(axis.get_view_interval())
        roomy = high < low * (60 if axis.axis_name == "x" else 500)
        is_wanted = high < 3 * low or (roomy and f"{value:e}"[0] in "25")
        return number(value) if is_wanted else ""

    axis.set_major_formatter(ticker.FuncFormatter(number))
    axis.set_minor_formatter(ticker.FuncFormatter(minor))
    axis.set_tick_params(which="minor", pad=5)  # in line with the major ticks' labels


def number(value: float, _: Any = None) -> str:
    return f"{value:,g}"


def say_empty(ax: Axes) -> None:
    ax.text(0.5, 0.5, "no results", ha="center", va="center", color="0.4", transform=ax.transAxes)
