"""A ranking as a LaTeX table."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.plots.names import PolicyLabels, PolicyNames, PolicyOrder
from sptsjax.plots.tex import escape, one_line
from sptsjax.plots.variables import axis_label
from sptsjax.tuning.outcome import Tuning, phrase, rows_at

ABSENT = "--"
FIGURES_WITHOUT_ERROR = 4
MOST_FIGURES = 6  # float32 has little more
PLAIN_POWERS = range(-4, 8)  # of ten; outside these, numbers get an exponent
KEY = re.compile(r"[\w:.\-/ ]+", re.ASCII)


class Column(NamedTuple):
    heading: str
    alignment: str
    cells: list[str]


class Notation(NamedTuple):
    """How the numbers of one environment are written, so that their decimal points line up."""

    decimals: int
    exponent: int

    @classmethod
    def fitting(cls, rows: pd.DataFrame, digits: int | None) -> "Notation":
        largest = max(_powers(rows["mean"]), default=0)
        last = min(_powers(rows["se"]), default=largest - FIGURES_WITHOUT_ERROR + 2) - 1
        last = max(last, min(_powers(rows["mean"]), default=0) - MOST_FIGURES + 1)
        exponent = 0 if largest in PLAIN_POWERS else largest
        return cls(max(exponent - last, 0) if digits is None else digits, exponent)

    def write(self, form: str, *values: float, is_bold: bool = False) -> str:
        """`form` has a {} for each value."""
        if np.isnan(values).any():
            return ABSENT
        text = form.format(*map(self._number, values))
        text = rf"\mathbf{{{text}}}" if is_bold else text
        if self.exponent:
            text = rf"({text})" if r"\pm" in form else text
            text += rf" \times 10^{{{self.exponent}}}"
        return f"${text}$"

    def _number(self, value: float) -> str:
        text = f"{value / 10.0**self.exponent:z,.{self.decimals}f}"
        return text.replace(",", "{,}").replace("inf", r"\infty")


def ranking_latex(
    tuning: Tuning,
    labels: PolicyLabels,
    order: PolicyOrder,
    against: str | None,
    digits: int | None,
    caption: str | None,
    label: str | None,
) -> str:
    """The work of `Tuning.to_latex`."""
    names = PolicyNames(tuning.results, labels, order)
    if digits is not None:
        checks.integer("digits", digits, 0, 17)
    if not isinstance(caption, str | None):
        raise InputError(f"caption must be text, not {caption!r}")
    if label is not None and not (isinstance(label, str) and KEY.fullmatch(label)):
        raise InputError(
            f'label must be a key for \\ref, such as "tab:ranking", not {label!r}; to rename '
            "policies, give labels"
        )
    ranking, blocks = tuning.ranking(against), []
    settings = {(c.policy, *c.environment.values()): phrase(c.settings) for c in tuning.choices}
    metric = axis_label(tuning.results, tuning.results.metric.name)
    reference = "the best" if against is None else escape(names.labels[against])
    for world in tuning.environments():
        rows = names.arrange(rows_at(ranking, world))
        if len(rows):
            chosen = [escape(settings[name, *world.values()]) for name in rows["policy"]]
            below = [""] * (len(rows) - 1)
            blocks.append(
                [
                    *(Column(escape(f), "l", [_value(x), *below]) for f, x in world.items()),
                    Column("Policy", "l", [escape(names.labels[x]) for x in rows["policy"]]),
                    Column("Settings", "l", chosen),
                    *_statistics(rows, Notation.fitting(rows, digits), metric, reference),
                ]
            )
    lines = _tabular(blocks)
    if caption is not None or label is not None:
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(caption or f'Final {metric}.')}}}",
            *([rf"\label{{{label}}}"] if label else []),
            r"\smallskip",  # the standard classes leave no room under a caption
            *lines,
            r"\end{table}",
        ]
    direction = "lower" if tuning.results.metric.lower_is_better else "higher"
    notes = [
        r"This table needs \usepackage{booktabs}.",
        f"Final {metric}: mean and standard error; {direction} is better, and the best is bold.",
        *tuning.cautions(),
    ]
    return "\n".join([*(f"% {one_line(note)}" for note in notes), *lines, ""])


def _statistics(
    rows: pd.DataFrame, notation: Notation, metric: str, reference: str
) -> list[Column]:
    is_ranked = rows["verdict"] != "too little data"
    is_best = (rows["place"] == 1).fillna(False) & is_ranked
    is_compared = is_ranked & ~rows["verdict"].isin(["best", "reference"])
    means = [
        notation.write("{}", mean, is_bold=bold)
        if np.isnan(se)
        else notation.write(r"{} \pm {}", mean, se, is_bold=bold)
        for mean, se, bold in zip(rows["mean"], rows["se"], is_best)
    ]

    def written(form: str, *names: str, only: Iterable[bool]) -> list[str]:
        values = rows[list(names)].to_numpy(float)
        return [notation.write(form, *x) if wanted else "" for x, wanted in zip(values, only)]

    columns = [Column(escape(f"Final {metric}"), "r", means)]
    if "low" in rows:  # on a log, the standard error over runs leaves out the log's own luck
        own = written("[{}, {}]", "low", "high", only=rows["runs"] > 0)
        columns.append(Column(r"95\% interval", "r", own))
    intervals = written("[{}, {}]", "difference_low", "difference_high", only=is_compared)
    return [
        *columns,
        Column(f"Gap to {reference}", "r", written("{}", "difference", only=is_compared)),
        Column(r"95\% interval", "r", intervals),
        Column("Failed runs", "r", [str(count or "") for count in rows["failed_runs"]]),
    ]


def _tabular(blocks: list[list[Column]]) -> list[str]:
    """The blocks have the same columns. One that is empty in them all is dropped."""
    kept = [i for i in range(len(blocks[0])) if any(any(block[i].cells) for block in blocks)]
    blocks = [[block[index] for index in kept] for block in blocks]
    lines = [rf"\begin{{tabular}}{{{''.join(x.alignment for x in blocks[0])}}}", r"\toprule"]
    lines.append(_row(column.heading for column in blocks[0]))
    for block in blocks:
        lines += [r"\midrule", *map(_row, zip(*(column.cells for column in block)))]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _value(value: object) -> str:
    return escape(f"{value:g}" if isinstance(value, float) else str(value))


def _powers(values: Iterable[float]) -> list[int]:
    """The power of ten of each value's first figure."""
    return [math.floor(math.log10(abs(x))) for x in values if 0 < abs(x) < math.inf]
