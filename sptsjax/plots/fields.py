"""Plots of a final value against swept fields."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap, LogNorm, to_rgb

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Label
from sptsjax.plots import style
from sptsjax.plots.look import Look, PolicyColors
from sptsjax.plots.names import PolicyLabels, PolicyOrder
from sptsjax.plots.panels import Drawn, Findings, as_tuning, drawn, matching, panels
from sptsjax.plots.statistics import Statistic, check_statistic, spread
from sptsjax.plots.variables import axis_label, wanted_log
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import Tuning, phrase

MOST_TICKS = 10


class Profile(NamedTuple):
    """One policy's final values along a field."""

    finals: dict[Label, np.ndarray]  # (runs,) for each value of the field
    chosen: Label | None = None


def sensitivity(
    findings: Findings,
    field: str | Sequence[str],
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    statistic: Statistic = "mean",
    standard_errors: float = 2,
    log: bool | None = None,
    legend: bool = True,
    where: Labels | None = None,
    colors: PolicyColors = None,
    labels: PolicyLabels = None,
    order: PolicyOrder = None,
) -> Drawn:
    """Plot the final value of the metric, or of another variable, against one swept field.

    A policy's field is shown on the tuning runs, with its other fields at their chosen values and
    a dot on the choice. An environment's field is shown on the fresh runs, with each policy tuned
    anew at every point.

    Args:
        findings: what `sweep`, `load` or `tune` returned.
        field: the field on the x axis. Policies' fields can share it, as in `["v", "gamma"]`.
        ax: the axes to draw on. By default there is a new figure.
        variable: one recorded number, such as "error" or "probs[1]". The default is the metric,
            which makes the choices in any case.
        statistic: "mean" has a band of standard errors, and "median" a band between the quartiles.
        standard_errors: how far the band of a mean reaches on each side.
        log: whether the y axis is logarithmic. By default it is if the values lie far apart,
            unless they are an observer's.
        legend: whether to draw one.
        where: values of a swept environment, as in `{"arms": 2}`. Each point left gets a panel.
        colors: a colour for each policy's name, or a list of colours in the order shown.
        labels: the text to show for each policy's name.
        order: the names of the policies to show, first to last.

    Returns:
        The axes, or an array of shape (panels,) if there are several.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
        >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> sx.plots.sensitivity(results, "v").get_ylabel()
        'final cumulative regret'
    """
    tuning = as_tuning(findings)
    results, look = tuning.results, Look(tuning.results, colors, labels, order)
    check_statistic(statistic, standard_errors)
    fields = [field] if isinstance(field, str) else list(dict.fromkeys(field))
    swept = dict.fromkeys(each for name in look.shown for each in results.fields(name))
    checks.known_keys("the sweep", fields, swept)
    of_world = [each for each in fields if each in results.schema.environment_fields]
    if of_world and len(fields) > 1:
        raise InputError(f"{of_world[0]} belongs to the environment; plot it on its own")
    variable = variable or results.metric.name
    log = wanted_log(results, [variable], log)
    source = results if of_world else tuning.search
    finals = {
        name: source.final(name, variable)
        for name in look.shown
        if set(fields) & set(results.fields(name))
    }

    worlds = matching(tuning, where, of_world)
    axes = panels(ax, worlds)
    for each, world in zip(axes, worlds):
        profiles = {
            name: (_across if of_world else _around)(tuning, name, values, fields, world)
            for name, values in finals.items()
        }
        places = _place_values(each, [x for profile in profiles.values() for x in profile.finals])
        lines, centres = [], []
        for name, (runs, chosen) in profiles.items():
            if values := sorted(runs, key=places.__getitem__):
                found = spread(np.transpose([runs[x] for x in values]), statistic, standard_errors)
                line = look.line(name) | {"marker": ".", "markersize": 3, "label": look.label(name)}
                x = [places[value] for value in values]
                lines.append((style.banded_line(each, x, found, line), look.label(name)))
                centres += found.centre.tolist()
                if chosen is not None:
                    dot = places[chosen], found.centre[values.index(chosen)]
                    each.plot(*dot, "o", color=line["color"], markeredgecolor="white", zorder=3)
        style.dress(each, " or ".join(fields), f"final {axis_label(results, variable)}")
        if not np.isfinite(centres).any():
            style.say_empty(each)
        elif style.spans_decades(centres) if log is None else log:
            style.use_log(each, "y")  # a band may reach below zero, so the lines set the limit
            each.set_ylim(bottom=min((y / 1.4 for y in centres if y > 0), default=None))
        if legend:
            style.legend(each, lines)
    return drawn(axes)


def heatmap(
    findings: Findings,
    policy: str,
    x: str,
    y: str,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    statistic: Statistic = "mean",
    log: bool | None = None,
    where: Labels | None = None,
    colors: PolicyColors = None,
    labels: PolicyLabels = None,
    order: PolicyOrder = None,
) -> Drawn:
    """Plot one policy's final value over two swept fields, on the tuning runs.

    Its other fields take their chosen values, and a dot marks each choice. For the metric, light is
    good. For any other variable, light is low.

    Args:
        findings: what `sweep`, `load` or `tune` returned.
        policy: the policy's name.
        x: the field that runs across.
        y: the field that runs upward.
        ax: the axes to draw on. By default there is a new figure.
        variable: one recorded number, such as "error" or "probs[1]". The default is the metric.
        statistic: "mean" or "median", over the runs.
        log: whether the colour scale is logarithmic. The default is as for `sensitivity`.
        where: values of a swept environment, as in `{"arms": 2}`. Each point left gets a panel.
        colors: a colour for each policy's name. The cells are then shades of this policy's colour.
        labels: the text to show for each policy's name.
        order: the policies that a list of `colors` stands for, as in the other plots.

    Returns:
        The axes, or an array of shape (panels,) if there are several.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2], ridge=[1.0, 2.0, 3.0])
        >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> sx.plots.heatmap(results, "semi", "v", "ridge").collections[0].get_array().shape
        (3, 2)
    """
    tuning = as_tuning(findings)
    results, look = tuning.results, Look(tuning.results, colors, labels, order)
    check_statistic(statistic)
    checks.choice("policy", policy, results)
    checks.known_keys(f"the sweep of {policy!r}", [x, y], results.fields(policy))
    if x == y:
        raise InputError(f"x and y must be two different fields, but both are {x!r}")
    variable = variable or results.metric.name
    of_world = [each for each in (x, y) if each in results.schema.environment_fields]
    # Over two of the environment's fields only the choices are shown, and they have fresh runs.
    finals = (results if len(of_world) == 2 else tuning.search).final(policy, variable)
    ticks = {field: _in_order(results[policy][field]) for field in (x, y)}
    free = {field: values for field, values in ticks.items() if field not in of_world}

    worlds = matching(tuning, where, of_world)
    axes = panels(ax, worlds)
    for each, world in zip(axes, worlds):
        cells = np.full((len(ticks[y]), len(ticks[x])), np.nan)
        for choice in tuning.choices:
            if choice.policy != policy or not world.items() <= choice.labels.items():
                continue
            spot = {f: ticks[f].index(choice.labels[f]) for f in (y, x)}
            part = tuple(slice(None) if f in free else place for f, place in spot.items())
            runs = _at(finals, choice.labels | free).transpose("run", y, x, missing_dims="ignore")
            centres = spread(runs.to_numpy().reshape(len(runs), -1), statistic).centre
            cells[part] = centres.reshape(runs.shape[1:])
            if free and np.isfinite(cells[spot[y], spot[x]]):
                each.plot(spot[x], spot[y], "o", markerfacecolor="white", markeredgecolor="black")
        palette = _palette(results, variable, look, policy)
        label = f"final {axis_label(results, variable)}"
        _paint(each, cells, palette, label, wanted_log(results, [variable], log))
        for axis, values, tilt in zip((each.xaxis, each.yaxis), ticks.values(), (45, 0)):
            places = range(0, len(values), -(-len(values) // MOST_TICKS))
            texts = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in values]
            style.label_ticks(axis, places, texts[:: places.step], tilt)
        style.dress(each, x, y)
        each.grid(False)
        style.entitle(each, look.label(policy, f"\n{phrase(world)}".rstrip()))
    return drawn(axes)


def _around(
    tuning: Tuning, policy: str, finals: xr.DataArray, fields: list[str], world: Labels
) -> Profile:
    for choice in tuning.choices:
        if choice.policy == policy and choice.environment == world:
            field = next(field for field in fields if field in choice.settings)
            others = {name: value for name, value in choice.labels.items() if name != field}
            runs = _at(finals, others).to_numpy()
            return Profile(dict(zip(finals[field].to_numpy().tolist(), runs)), choice.labels[field])
    return Profile({})


def _across(
    tuning: Tuning, policy: str, finals: xr.DataArray, fields: list[str], world: Labels
) -> Profile:
    return Profile(
        {
            choice.environment[fields[0]]: _at(finals, choice.labels).to_numpy()
            for choice in tuning.choices
            if choice.policy == policy and world.items() <= choice.environment.items()
        }
    )


def _place_values(ax: Axes, listed: list[Label]) -> dict[Label, float]:
    """Lay out the x axis for these values of a field, and say where each is."""
    values = list(dict.fromkeys(listed))
    if not all(type(value) in (int, float) for value in values):
        style.label_ticks(ax.xaxis, range(len(values)), list(map(str, values)))
        return {value: index for index, value in enumerate(values)}
    numbers = list(map(float, values))
    if style.spans_decades(numbers):
        style.use_log(ax, "x")
        # With no results yet, the limits would stay around zero, where a log has no ticks.
        room = (max(numbers) / min(numbers)) ** 0.05
        ax.set_xlim(min(numbers) / room, max(numbers) * room)
    elif all(type(value) is int for value in values):
        ax.locator_params("x", integer=True)
    return dict(zip(values, numbers))


def _palette(results: Results, variable: str, look: Look, policy: str) -> Colormap:
    dark_to_light = colormaps["viridis"]
    if policy in look.own_colours:
        colour = np.array(to_rgb(look.own_colours[policy]))
        shades = [0.6 * colour, colour, 0.9 + 0.1 * colour]
        dark_to_light = LinearSegmentedColormap.from_list("shades", shades)
    is_high_light = variable == results.metric.name and not results.metric.lower_is_better
    return dark_to_light if is_high_light else dark_to_light.reversed()


def _paint(ax: Axes, cells: np.ndarray, palette: Colormap, label: str, log: bool | None) -> None:
    is_log = style.spans_decades(cells) if log is None else log and (cells > 0).any()
    norm = LogNorm() if is_log else None
    edges = (np.arange(size + 1) - 0.5 for size in reversed(cells.shape))
    mesh = ax.pcolormesh(*edges, cells, cmap=palette, norm=norm, rasterized=cells.size > 400)
    bar = ax.figure.colorbar(mesh, ax=ax)
    bar.set_label(style.literal(label), parse_math=False)
    if norm is not None:
        style.plain_log_ticks(bar.ax.yaxis)


def _at(values: xr.DataArray, labels: Labels) -> xr.DataArray:
    """By position, as `sel` takes a list of booleans for a mask.

    A search on another source may lack the environment's fields.
    """
    known = {field: values[field].to_numpy().tolist() for field in labels if field in values.dims}
    return values.isel({f: np.vectorize(x.index)(labels[f]) for f, x in known.items()})


def _in_order(values: xr.DataArray) -> list[Label]:
    listed = values.to_numpy().tolist()
    return listed if values.dtype.kind not in "iuf" else sorted(listed)
