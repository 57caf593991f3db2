"""How each policy looks. It is the same in every plot, whichever others are shown beside it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import matplotlib
from matplotlib.colors import CSS4_COLORS, is_color_like
from matplotlib.mathtext import MathTextParser
from matplotlib.typing import ColorType

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.plots.names import PolicyLabels, PolicyNames, PolicyOrder
from sptsjax.plots.tex import TeX, escape

# Okabe and Ito's colour-blind safe palette, less its yellow, which is lost on white.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000", "#D55E00"]
DASHES = ["-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1))]  # for grey
MARKERS = ["none", "o", "s", "^"]  # for lines of one colour, once the dashes run out

PolicyColors: TypeAlias = Mapping[str, ColorType] | Sequence[ColorType] | None
LineStyle: TypeAlias = dict[str, Any]  # arguments of `Axes.plot`


def line_style(index: int) -> LineStyle:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


class Look(PolicyNames):
    """The user's `colors`, `labels` and `order`, checked against the policies that there are."""

    def __init__(
        self,
        policies: Iterable[str],
        colors: PolicyColors,
        labels: PolicyLabels,
        order: PolicyOrder,
    ) -> None:
        super().__init__(policies, labels, order)
        self.own_colours = {} if colors is None else self._checked_colours(colors)
        for name in self.shown:
            _check_mathtext(name, self.labels[name])

    def line(self, policy: str, variant: int = 0) -> LineStyle:
        """A policy's further lines, counted by `variant`, have its colour and other dashes."""
        index = self.policies.index(policy)
        style = line_style(index + variant)
        style["color"] = self.own_colours.get(policy, line_style(index)["color"])
        if variant >= len(DASHES):
            marker = MARKERS[variant // len(DASHES) % len(MARKERS)]
            style |= {"marker": marker, "markevery": 0.1, "markersize": 4}
        return style

    def label(self, policy: str, suffix: str = "") -> str:
        """The policy's label and some plain text after it."""
        label = self.labels[policy]
        if not isinstance(label, TeX):
            return label + suffix
        if matplotlib.rcParams["text.usetex"]:
            return TeX(f"{label}{' ' * suffix.startswith(' ')}{escape(suffix)}")
        return TeX(label + suffix.replace("$", r"\$"))

    def arguments(self) -> dict[str, Any]:
        """What gives another plot this look."""
        order = self.shown if self.is_ordered else None
        return {"colors": self.own_colours, "labels": self.labels, "order": order}

    def _checked_colours(
        self, colors: Mapping[str, ColorType] | Sequence[ColorType]
    ) -> dict[str, ColorType]:
        if isinstance(colors, str) or not isinstance(colors, Iterable):
            example = {self.policies[0]: "crimson"}
            raise InputError(
                f"colors must map policies to colours, as in {example}, or list a colour for each "
                f"policy, not {colors!r}"
            )
        if not isinstance(colors, Mapping):
            colors = dict(zip(self.shown, colors))
            if len(colors) < len(self.shown):
                raise InputError(
                    f"colors lists {len(colors)} for {len(self.shown)} policies; list one for "
                    "each, or map only some policies' names to colours"
                )
        self.check_known("colors", colors)
        for name, colour in colors.items():
            if not is_color_like(colour):
                remedy = checks.hint(colour, CSS4_COLORS) or "; try 'crimson' or '#0072B2'"
                raise InputError(f"{colour!r}, given for {name!r}, is not a colour{remedy}")
        return dict(colors)


def _check_mathtext(policy: str, label: str) -> None:
    """Matplotlib would only complain once the figure is saved."""
    if isinstance(label, TeX) and not matplotlib.rcParams["text.usetex"]:
        try:
            MathTextParser("path").parse(label.replace("\n", " "))
        except ValueError as error:
            raise InputError(
                f"matplotlib cannot set the label of {policy!r} "
                f"({str(error).strip().splitlines()[-1]}); correct it, or give it as a plain string"
            ) from None
