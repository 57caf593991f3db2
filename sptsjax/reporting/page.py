"""`report`."""

import os
import warnings
from importlib import resources
from pathlib import Path

from sptsjax.core.errors import InputError
from sptsjax.core.files import check_folder, write_atomically
from sptsjax.core.types import PathLike
from sptsjax.plots.look import Look, PolicyColors
from sptsjax.plots.names import PolicyLabels, PolicyOrder
from sptsjax.plots.panels import Findings, as_tuning
from sptsjax.plots.statistics import Statistic, check_statistic
from sptsjax.reporting.markup import Html, tag
from sptsjax.reporting.sections import Sections
from sptsjax.tuning.outcome import Tuning

# The page runs no script and fetches nothing, and says so to the browser.
HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
)


def report(
    findings: Findings | PathLike,
    path: PathLike | None = None,
    *,
    statistic: Statistic = "median",
    colors: PolicyColors = None,
    labels: PolicyLabels = None,
    order: PolicyOrder = None,
) -> Path:
    """Write one self-contained HTML page about a sweep, a tuning, or the folder that stores one.

    The page has the ranking, the curves, the observers, plots against each swept field, every
    configuration's summary, and the provenance. It runs no script and fetches nothing.

    Args:
        findings: what `sweep`, `load` or `tune` returned, or the folder of a store.
        path: the file to write. The default is report.html, in that folder or else the current one.
        statistic: what the curves show: "median" with quartiles, or "mean" with standard errors.
        colors: a colour for each policy's name, or a list of colours in the order shown.
        labels: the text to show for each policy's name.
        order: the names of the policies to show, first to last.

    Returns:
        The path of the page.

    Example:
        >>> results = sx.sweep(sx.SemiparametricTS(), sx.kim_paik(), runs=16, horizon=100)
        >>> sx.report(results, "out/semi.html", statistic="mean").name
        'semi.html'
    """
    check_statistic(statistic)
    folder = Path(findings) if isinstance(findings, str | os.PathLike) else None
    path = Path(folder or ".", "report.html") if path is None else Path(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"cannot write the report to {path}; name a file that ends in .html")
    check_folder(path.parent)
    tuning = Tuning.load(folder) if folder else as_tuning(findings)  # type: ignore[arg-type]
    look = Look(tuning.results, colors, labels, order)
    title = f"Sweep report: {folder.resolve().name}" if folder else "Sweep report"

    with warnings.catch_warnings():
        # The browser sets the plots' text, with fonts that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        body = Sections(tuning, look, statistic).all()
    css = Html(resources.files(__package__).joinpath("page.css").read_text())
    head = tag("head", HEAD, tag("title", title), tag("style", css))
    page = tag("html", head, tag("body", tag("h1", title), body), lang="en")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, f"<!doctype html>\n{page}\n".encode(errors="replace"))
    return path
