"""Plots of a sweep or a tuning. Each draws on `ax` if it is given one, and returns its axes.

With a swept environment, `where={"arms": 2}` picks points of it. Without `ax`, every point that
is left gets a panel of its own.
"""

from sptsjax.plots.fields import heatmap, sensitivity
from sptsjax.plots.policies import curves, ranking

__all__ = ["curves", "heatmap", "ranking", "sensitivity"]
