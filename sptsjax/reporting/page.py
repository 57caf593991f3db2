"""`report`."""

import os
import warnings
from importlib import resources
from pathlib import Path

from sptsjax.core.errors import InputError
from sptsjax.core.files import check_folder, write_atomically
from sptsjax.plots.style import Findings, as_tuning
from sptsjax.reporting import sections
from sptsjax.reporting.markup import Html, tag
from sptsjax.tuning.outcome import Tuning

# The page runs no script and fetches nothing, and says so to the browser.
HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
)


def report(findings: Findings | str | Path, path: str | Path | None = None) -> Path:
    """Write one self-contained HTML page about a sweep, a tuning, or the folder that stores one.

    `path` is by default report.html, in that folder or else the current one. It is returned.
    """
    folder = Path(findings) if isinstance(findings, str | os.PathLike) else None
    path = Path(folder or ".", "report.html") if path is None else Path(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"cannot write the report to {path}; name a file that ends in .html")
    check_folder(path.parent)
    tuning = Tuning.load(folder) if folder else as_tuning(findings)  # type: ignore[arg-type]
    title = f"Sweep report: {folder.resolve().name}" if folder else "Sweep report"

    with warnings.catch_warnings():
        # The browser sets the plots' text, with fonts that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        body = [
            section(tuning)
            for section in (
                sections.overview,
                sections.ranking,
                sections.curves,
                sections.fields,
                sections.heatmaps,
                sections.configurations,
                sections.provenance,
            )
        ]
    css = Html(resources.files(__package__).joinpath("page.css").read_text())
    head = tag("head", HEAD, tag("title", title), tag("style", css))
    page = tag("html", head, tag("body", tag("h1", title), body), lang="en")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, f"<!doctype html>\n{page}\n".encode(errors="replace"))
    return path
