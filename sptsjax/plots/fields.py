"""Plots of the final metric against swept fields."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps, colors
from matplotlib.axes import Axes

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.plots import style
from sptsjax.plots.style import Findings
from sptsjax.sweeps.grids import Labels
from sptsjax.tuning.outcome import Tuning, phrase

MOST_TICKS = 10


def sensitivity(
    findings: Findings,
    field: str | list[str],
    ax: Axes | None = None,
    *,
    where: Labels | None = None,
    legend: bool = True,
) -> Any:
    """The mean final metric against one swept field, with a band of two standard errors.

    A policy's field is shown on the tuning runs, with its other fields at their chosen values and
    a dot on the choice. List several, as in ["v", "gamma"], to share an axis. An environment's
    field is shown on the fresh runs, with each policy tuned anew at every point.
    """
    tuning = style.as_tuning(findings)
    fields = [field] if isinstance(field, str) else list(field)
    names = list(tuning.results)
    swept = dict.fromkeys(each for name in names for each in tuning.results.fields(name))
    for each in fields:
        checks.known_keys("the sweep", [each], swept)
    of_world = [each for each in fields if each in tuning.results.schema.environment_fields]
    if of_world and len(fields) > 1:
        raise InputError(f"{of_world[0]} belongs to the environment; plot it on its own")

    def draw(ax: Axes, world: Labels) -> None:
        found = _across(tuning, fields[0], world) if of_world else _around(tuning, fields, world)
        values = list(dict.fromkeys(x for table, _ in found.values() for x in table.index))
        is_numeric = all(type(value) in (int, float) for value in values)
        place = {value: value if is_numeric else index for index, value in enumerate(values)}
        lines = []
        for name, (table, chosen) in found.items():
            table = table.rename(index=place).sort_index()
            mean, margin = table.mean(axis=1), 2 * table.sem(axis=1)
            look = style.line_style(names.index(name))
            lines += ax.plot(mean.index, mean, marker=".", markersize=3, label=name, **look)
            band = mean.index, mean - margin, mean + margin
            ax.fill_between(*band, color=look["color"], alpha=0.18, linewidth=0)
            if chosen is not None:
                dot = {"color": look["color"], "markeredgecolor": "white", "zorder": 3}
                ax.plot(place[chosen], mean.loc[place[chosen]], "o", markersize=6, **dot)
        style.dress(ax, " or ".join(fields), f"final {tuning.results.metric.label}")
        if not is_numeric:
            ax.set_xticks(range(len(values)), map(str, values), parse_math=False)
        elif style.spans_decades(values):
            style.use_log(ax, "x")
            # With no results yet, the limits would stay around zero, where a log has no ticks.
            room = (max(values) / min(values)) ** 0.05
            ax.set_xlim(min(values) / room, max(values) * room)
        elif all(type(value) is int for value in values):
            ax.locator_params("x", integer=True)
        means = np.concatenate([[], *(line.get_ydata() for line in lines)])
        if not np.isfinite(means).any():
            style.say_empty(ax)
        elif style.spans_decades(means):
            style.use_log(ax, "y")
            ax.set_ylim(bottom=np.nanmin(means) / 1.4)  # a band may reach below zero
        if legend:
            style.legend(ax, lines)

    return style.panels(tuning, ax, where, draw, apart_from=of_world)


def heatmap(
    findings: Findings,
    policy: str,
    x: str,
    y: str,
    ax: Axes | None = None,
    *,
    where: Labels | None = None,
) -> Any:
    """One policy's mean final metric over two swept fields, on the tuning runs. Light is good.

    Its other fields take their chosen values, and a dot marks each choice.
    """
    tuning = style.as_tuning(findings)
    metric = tuning.results.metric
    checks.choice("policy", policy, tuning.results)
    checks.known_keys(f"the sweep of {policy!r}", [x, y], tuning.results.fields(policy))
    if x == y:
        raise InputError(f"x and y must be two different fields, but both are {x!r}")
    of_world = [each for each in (x, y) if each in tuning.results.schema.environment_fields]
    # Over two of the environment's fields only the choices are shown, and they have fresh runs.
    source = tuning.results if len(of_world) == 2 else tuning.search
    axes = {field: _in_order(tuning.results[policy][field]) for field in (x, y)}

    def draw(ax: Axes, world: Labels) -> None:
        choices = [
            c for c in tuning.choices if c.policy == policy and world.items() <= c.labels.items()
        ]
        means = _mean_over_runs(source.final(policy))
        cells = np.full((len(axes[y]), len(axes[x])), np.nan)
        for choice in choices:
            spot = {f: axes[f].index(choice.labels[f]) for f in (y, x)}
            free = {f: values for f, values in axes.items() if f not in of_world}
            part = tuple(slice(None) if f in free else place for f, place in spot.items())
            cells[part] = _at(means, choice.labels | free).transpose(y, x, missing_dims="ignore")
            if free and np.isfinite(cells[spot[y], spot[x]]):
                ax.plot(spot[x], spot[y], "o", markerfacecolor="white", markeredgecolor="black")
        is_log = style.spans_decades(cells)
        palette = colormaps["viridis_r" if metric.lower_is_better else "viridis"]
        edges = (np.arange(len(values) + 1) - 0.5 for values in axes.values())
        norm = colors.LogNorm() if is_log else None
        mesh = ax.pcolormesh(*edges, cells, cmap=palette, norm=norm, rasterized=cells.size > 400)
        bar = ax.figure.colorbar(mesh, ax=ax, label=f"final {metric.label}")
        if is_log:
            style.plain_log_ticks(bar.ax.yaxis)
        for axis, values, tilt in zip((ax.xaxis, ax.yaxis), axes.values(), (45, 0)):
            ticks = range(0, len(values), -(-len(values) // MOST_TICKS))
            labels = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in values]
            axis.set_ticks(ticks, labels[:: ticks.step], parse_math=False, rotation=tilt)
        style.dress(ax, x, y)
        ax.grid(False)
        ax.set_title(f"{policy}\n{phrase(world)}".strip(), fontsize="medium", parse_math=False)

    return style.panels(tuning, ax, where, draw, apart_from=of_world)


Lines = dict[str, tuple[pd.DataFrame, Any]]  # by policy: values by runs, and the chosen value


def _around(tuning: Tuning, fields: list[str], world: Labels) -> Lines:
    found = {}
    for choice in tuning.choices:
        field = next((field for field in fields if field in choice.settings), None)
        if field and choice.environment == world:
            others = {name: value for name, value in choice.labels.items() if name != field}
            finals = _at(tuning.search.final(choice.policy), others)
            table = pd.DataFrame(finals.to_numpy(), finals[field].to_numpy().tolist())
            found[choice.policy] = table, choice.settings[field]
    return found


def _across(tuning: Tuning, field: str, world: Labels) -> Lines:
    rows: dict[str, dict[Any, np.ndarray]] = {}
    for choice in tuning.choices:
        if world.items() <= choice.environment.items():
            finals = tuning.fresh(choice)[tuning.results.metric.name].to_numpy()[:, -1]
            rows.setdefault(choice.policy, {})[choice.environment[field]] = finals.astype(float)
    return {name: (pd.DataFrame(list(x.values()), list(x)), None) for name, x in rows.items()}


def _at(values: xr.DataArray, labels: Labels) -> xr.DataArray:
    """By position, as `sel` takes a list of booleans for a mask.

    A search on another source may lack the environment's fields.
    """
    known = {field: values[field].to_numpy().tolist() for field in labels if field in values.dims}
    return values.isel({f: np.vectorize(x.index)(labels[f]) for f, x in known.items()})


def _mean_over_runs(finals: xr.DataArray) -> xr.DataArray:
    return finals.sum("run", min_count=1) / finals.count("run")


def _in_order(values: xr.DataArray) -> list[Any]:
    listed = values.to_numpy().tolist()
    return listed if values.dtype.kind not in "iuf" else sorted(listed)
