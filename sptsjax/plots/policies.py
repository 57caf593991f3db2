"""Plots that compare policies: their curves over the rounds, and their ranking."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.plots import style
from sptsjax.plots.look import LineStyle, Look, PolicyColors, line_style
from sptsjax.plots.names import PolicyLabels, PolicyOrder
from sptsjax.plots.panels import Drawn, Findings, as_tuning, drawn, matching, panels
from sptsjax.plots.statistics import Spread, Statistic, check_statistic, spread
from sptsjax.plots.variables import axis_label, entries, wanted_log
from sptsjax.sweeps.grids import Labels
from sptsjax.sweeps.results import Results
from sptsjax.tuning.outcome import Tuning, phrase, rows_at
from sptsjax.tuning.selection import Choice, own_fields, points
from sptsjax.tuning.splitting import plan_of

MOST_LINES = 8  # configurations that a plain sweep shows in full
MOST_ENTRIES = 16  # of an array that is plotted whole


class Curve(NamedTuple):
    choice: Choice
    variable: str  # one number
    spread: Spread


def curves(
    findings: Findings,
    ax: Axes | None = None,
    *,
    variable: str | Sequence[str] | None = None,
    statistic: Statistic = "median",
    standard_errors: float = 1,
    best: bool | None = None,
    log: bool | None = None,
    legend: bool = True,
    where: Labels | None = None,
    colors: PolicyColors = None,
    labels: PolicyLabels = None,
    order: PolicyOrder = None,
) -> Drawn:
    """Plot a recorded variable against the round, with a band that shows how the runs vary.

    Runs that failed or are not yet computed are left out.

    Args:
        findings: what `sweep`, `load` or `tune` returned.
        ax: the axes to draw on. By default there is a new figure.
        variable: what to plot. The default is the metric. It may be "error", an observer's name,
            or one number of an array, such as "probs[1]". A whole array of up to 16 numbers, or a
            list of names, gets a line for each. Each configuration then has a panel of its own,
            unless there is an `ax`.
        statistic: "median" has a band between the quartiles, and "mean" a band of standard errors.
        standard_errors: how far the band of a mean reaches on each side.
        best: whether to show only each policy's best settings, on runs that did not choose them.
            By default that is so, unless a plain sweep has at most eight configurations.
        log: whether the y axis is logarithmic. By default it is if the curves end far apart,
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
        >>> ax = sx.plots.curves(results, statistic="mean", labels={"semi": "Ours"})
        >>> [line.get_label() for line in ax.lines]
        ['Ours (v = 0.1)', 'Ours (v = 0.2)']
    """
    tuning = as_tuning(findings)
    look = Look(tuning.results, colors, labels, order)
    check_statistic(statistic, standard_errors)
    asked = _as_list(tuning.results.metric.name if variable is None else variable)
    numbers = {name: _numbers(tuning.results, name, asked) for name in look.shown}
    has_several = any(len(each) > 1 for each in numbers.values())

    results, choices = _configurations(findings, tuning, look, best, matching(tuning, where))
    groups: dict[object, list[Choice]] = {}
    for index, choice in enumerate(choices):
        is_alone = has_several and ax is None
        groups.setdefault(index if is_alone else (*choice.environment.values(),), []).append(choice)
    axes = panels(ax, [group[0].environment for group in groups.values()])

    for each, group in zip(axes, groups.values()):
        found = [
            Curve(choice, name, spread(_runs(results, choice, name), statistic, standard_errors))
            for choice in group
            for name in numbers[choice.policy]
        ]
        keys = _keys(found, look, has_several)
        if has_several and len(group) == 1:
            world = f"\n{phrase(group[0].environment)}".rstrip()
            style.entitle(each, _label(group[0], look, world))
        _draw(each, results, found, keys, wanted_log(results, asked, log), legend)
        y = ", ".join(axis_label(results, name) for name in asked)
        style.dress(each, results.source.unit, y if len(asked) <= 2 else "")
    return drawn(axes)


def ranking(
    findings: Findings,
    ax: Axes | None = None,
    *,
    against: str | None = None,
    where: Labels | None = None,
    colors: PolicyColors = None,
    labels: PolicyLabels = None,
    order: PolicyOrder = None,
) -> Drawn:
    """Plot each policy's paired difference from the best, with its 95% interval.

    The numbers are those of `Tuning.ranking`. They do not change when `order` hides a policy.

    Args:
        findings: what `sweep`, `load` or `tune` returned.
        ax: the axes to draw on. By default there is a new figure.
        against: the name of the policy to compare with, in place of the best.
        where: values of a swept environment, as in `{"arms": 2}`. Each point left gets a panel.
        colors: a colour for each policy's name, or a list of colours.
        labels: the text to show for each policy's name.
        order: the names of the policies to show, top to bottom. By default the best is on top.

    Returns:
        The axes, or an array of shape (panels,) if there are several.

    Example:
        >>> policies = {"bold": sx.SemiparametricTS(v=100.0), "calm": sx.SemiparametricTS(v=0.1)}
        >>> results = sx.sweep(policies, sx.kim_paik(), runs=16, horizon=100)
        >>> [label.get_text() for label in sx.plots.ranking(results).get_yticklabels()]
        ['calm', 'bold']
    """
    tuning = as_tuning(findings)
    look, worlds = Look(tuning.results, colors, labels, order), matching(tuning, where)
    results, axes = tuning.results, panels(ax, worlds)
    table = tuning.at(worlds).ranking(against)
    for each, world in zip(axes, worlds):
        rows = look.arrange(rows_at(table, world))
        for place, (_, row) in enumerate(rows.iterrows()):
            colour = look.line(row["policy"])["color"]
            span = [row["difference_low"], row["difference_high"]]
            each.plot(span, [place, place], color=colour, marker="|", markersize=9)
            each.plot(row["difference"], place, "o", color=colour, markersize=4)
        each.axvline(0, color="0.5", linewidth=0.8, zorder=1)
        style.label_ticks(each.yaxis, range(len(rows)), list(map(look.label, rows["policy"])))
        each.set_ylim(max(len(rows), 1) - 0.5, -0.5)
        style.dress(each, f"difference in {axis_label(results, results.metric.name)}", "")
    return drawn(axes)


def _as_list(variable: str | Sequence[str]) -> list[str]:
    names = list(variable) if isinstance(variable, list | tuple) else [variable]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'variable must be a name, such as "error", or a list, not {variable!r}')
    return names  # type: ignore[return-value]


def _numbers(results: Results, policy: str, variables: list[str]) -> list[str]:
    """The name of each single number among these variables."""
    found = []
    for variable in variables:
        names = entries(results, policy, variable, MOST_ENTRIES + 1)
        if len(names) > MOST_ENTRIES:
            raise InputError(
                f"{variable} has the shape {results.schema.shape(policy, variable)}, too many "
                f"numbers for one plot; name some, as in variable={names[:2]}"
            )
        results.schema.entry(policy, names[0])  # refuses what was not recorded
        found += names
    return found


def _configurations(
    findings: Findings, tuning: Tuning, look: Look, best: bool | None, worlds: list[Labels]
) -> tuple[Results, list[Choice]]:
    """The configurations to show, in order, and the results to take their runs from."""
    checks.choice("best", best, [None, False, True])
    whole = findings if isinstance(findings, Results) else tuning.search
    options = {name: points(whole, name, own_fields(whole, name)) for name in look.shown}
    if best is None:
        is_plain = whole is findings and plan_of(whole) is None
        best = not is_plain or sum(map(len, options.values())) > MOST_LINES
    chosen = {(x.policy, *x.environment.values()): x.settings for x in tuning.choices}
    choices = [
        Choice(name, world, settings)
        for world in worlds
        for name in look.shown
        if (place := (name, *world.values())) in chosen
        for settings in ([chosen[place]] if best else options[name])
    ]
    if not choices:
        raise InputError(f"{look.shown} did not run where {phrase(worlds[0])}; pick another point")
    return tuning.results if best else whole, choices


def _runs(results: Results, choice: Choice, variable: str) -> np.ndarray:
    """With the shape (runs, recorded rounds)."""
    return results.curve(choice.policy, variable).sel(choice.labels).to_numpy()


def _label(choice: Choice, look: Look, suffix: str = "") -> str:
    settings = f" ({phrase(choice.settings)})" if choice.settings else ""
    return look.label(choice.policy, settings + suffix)


def _keys(found: list[Curve], look: Look, has_several: bool) -> list[tuple[str, LineStyle]]:
    """Each curve's label and style. Colour tells policies apart, where there is more than one."""
    first, keys, seen = found[0].choice, [], Counter[str]()
    if has_several and all(curve.choice == first for curve in found):
        return [(curve.variable, line_style(index)) for index, curve in enumerate(found)]
    is_free = len(look.policies) == 1 and not look.own_colours
    for index, (choice, variable, _) in enumerate(found):
        line = line_style(index) if is_free else look.line(choice.policy, seen[choice.policy])
        keys.append((_label(choice, look, f": {variable}" * has_several), line))
        seen[choice.policy] += 1
    return keys


def _draw(
    ax: Axes,
    results: Results,
    found: list[Curve],
    keys: list[tuple[str, LineStyle]],
    log: bool | None,
    legend: bool,
) -> None:
    t, lines, lows, ends, has_negatives = results.schema.stops, [], [], [], False
    for (_, variable, values), (label, line) in zip(found, keys):
        if not (known := np.isfinite(values.centre).sum()):
            continue
        line = line | {"label": label} | ({"marker": "o", "markevery": 1} if known == 1 else {})
        lines.append((style.banded_line(ax, t, values, line), label))
        # The first rounds would stretch a log axis. One run has a mean, but no band.
        lows += np.fmin(values.low, values.centre)[len(t) // 20 :].tolist()
        ends += [values.centre[-1], values.centre[0 if variable == "error" else -1]]  # it falls
        has_negatives |= bool((values.centre < 0).any())
    ax.set_xlim(0, t[-1])
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if not lines:
        style.say_empty(ax)
    elif style.spans_decades(ends) and not has_negatives if log is None else log:
        style.use_log(ax, "y")
        ax.set_ylim(bottom=min((low / 1.2 for low in lows if low > 0), default=None))
    elif not has_negatives and not any(low < 0 for low in lows) and any(ends):
        ax.update_datalim([(0, 0)])  # so that a flat line gets its margin on top
        ax.autoscale(axis="y")
        ax.set_ylim(bottom=0)
    if legend:
        style.legend(ax, lines)
