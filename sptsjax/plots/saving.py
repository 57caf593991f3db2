"""Figures that a command writes, as PNG and PDF and in one style, whatever the user's own is."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from sptsjax.core.files import write_atomically

PRINT: dict[Any, Any] = {
    "font.size": 8,
    "lines.linewidth": 1.3,
    "axes.linewidth": 0.6,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
}


def save(folder: Path, name: str, draw: Callable[[], Figure]) -> None:
    with matplotlib.style.context(["default", PRINT]):
        figure = draw()
        for ending in ("png", "pdf"):
            figure.savefig(content := io.BytesIO(), format=ending)
            write_atomically(folder / f"{name}.{ending}", content.getvalue())
