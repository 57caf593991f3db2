"""HTML in which plain strings are always text."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import pandas as pd

MOST_ROWS = 2000


class Html(str):
    """Markup. Any other string is escaped on its way into a page."""


Child: TypeAlias = "str | Sequence[Child] | None"


def tag(name: str, *children: Child, **attributes: str) -> Html:
    """`kind` is the class attribute. A child may be a list of children, or None."""
    pairs = (
        f' {"class" if key == "kind" else key}="{html.escape(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{''.join(pairs)}>{join(children)}</{name}>")


def join(children: Iterable[Child]) -> Html:
    def markup(child: Child) -> str:
        if isinstance(child, list):
            return join(child)
        return child if isinstance(child, Html) else html.escape(str(child))

    return Html("".join(markup(child) for child in children if child is not None))


def table(frame: pd.DataFrame) -> Html:
    kinds = [
        "number" if pd.api.types.is_numeric_dtype(column) else "text" for _, column in frame.items()
    ]
    head = tag("tr", [tag("th", name, kind=kind) for name, kind in zip(frame.columns, kinds)])
    rows = [
        tag("tr", [tag("td", cell(value), kind=kind) for value, kind in zip(row, kinds)])
        for row in frame.head(MOST_ROWS).itertuples(index=False)
    ]
    whole = tag("div", tag("table", tag("thead", head), tag("tbody", rows)), kind="scroll")
    return join([whole, omitted(len(frame) - len(rows), "rows; summary.csv has them all")])


def cell(value: object) -> str:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return str(value)


def omitted(count: int, what: str) -> Html | None:
    return tag("p", f"This leaves out {count:,} more {what}.", kind="note") if count else None
