"""What is plotted, and its division into panels."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.plots.style import entitle
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import Tuning, phrase

MOST_PANELS = 48

Findings: TypeAlias = Results | Tuning
Drawn: TypeAlias = Axes | np.ndarray  # one panel, or a flat array of several


def as_tuning(findings: Findings) -> Tuning:
    if not isinstance(findings, Results | Tuning):
        raise InputError(f"give what sweep, load or tune returned, not {type(findings).__name__}")
    return findings if isinstance(findings, Tuning) else Tuning.split(findings)


def matching(tuning: Tuning, where: Labels | None, apart_from: Sequence[str] = ()) -> list[Labels]:
    """The points of the environment that `where` leaves.

    The fields in `apart_from` are on the plot's own axes, so they make no panels.
    """
    kept = (tuple(x for x in w.items() if x[0] not in apart_from) for w in tuning.environments())
    worlds = [dict(items) for items in dict.fromkeys(kept)]
    if not isinstance(where, Mapping | None):
        raise InputError(f"where must map fields to values, as in {worlds[0]}, not {where!r}")
    checks.known_keys("where", where or {}, worlds[0])
    for field, value in (where or {}).items():
        checks.choice(field, value, dict.fromkeys(world[field] for world in worlds))
        worlds = [world for world in worlds if world[field] == value]
    return worlds


def panels(ax: Axes | None, worlds: list[Labels]) -> list[Axes]:
    """A titled panel for each of these points of the environment."""
    if not isinstance(ax, Axes | None):
        raise InputError(f"ax must be one matplotlib Axes, such as axes[0], not {ax!r:.60}")
    if len(worlds) > (MOST_PANELS if ax is None else 1):
        remedy = f"where={worlds[0]}" if worlds[0] else "order=[name] or best=True"
        raise InputError(
            f"this needs {len(worlds)} panels, too many for one "
            f"{'figure' if ax is None else 'ax'}; pick one, as in {remedy}"
        )
    axes = [ax] if ax is not None else _new_axes(len(worlds))
    for each, world in zip(axes, worlds):
        if world:
            entitle(each, phrase(world))
    return axes


def drawn(axes: list[Axes]) -> Drawn:
    return axes[0] if len(axes) == 1 else np.array(axes)


def _new_axes(count: int) -> list[Axes]:
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = None if count == 1 else (4.6 * columns, 3.6 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
