"""The one way by which a class reaches a later layer, as pandas reaches its plots."""

import importlib
from collections.abc import Callable
from typing import Any

OUTPUTS = {
    "curves": "sptsjax.plots.policies",
    "audit_figure": "sptsjax.plots.audit",
    "ranking_latex": "sptsjax.reporting.latex",
    "notebook_html": "sptsjax.reporting.notebook",
    "read_labelled": "sptsjax.logs.labelled",
}


def output(name: str) -> Callable[..., Any]:
    """The function of this name, imported only now: matplotlib is slow to load."""
    return getattr(importlib.import_module(OUTPUTS[name]), name)
