"""Plots within a page."""

import io
from collections.abc import Callable, Sequence
from typing import TypeAlias

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sptsjax.reporting.markup import Html, join, omitted, tag

MOST_PLOTS = 24  # in one section

Drawing: TypeAlias = Callable[[Axes], object]


def pictures(drawings: Sequence[Drawing], height: float = 3.6) -> Html:
    grid = tag("div", [_picture(draw, height) for draw in drawings[:MOST_PLOTS]], kind="plots")
    return join([grid, omitted(len(drawings[MOST_PLOTS:]), "plots; sptsjax.plots draws any")])


def _picture(draw: Drawing, height: float) -> Html:
    """A plot as inline SVG, whose text can be searched and copied."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.image_inline": True}):
        figure, content = Figure((5.6, height)), io.StringIO()
        draw(ax := figure.add_subplot())
        if legend := ax.get_legend():  # a page has room for it below, where it hides no curve
            legend.set(loc="upper left", bbox_to_anchor=(-0.02, -0.16))
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(content, format="svg", metadata=unsigned, bbox_inches="tight")
    svg = content.getvalue()
    return tag("figure", Html(svg[svg.index("<svg") :]))
