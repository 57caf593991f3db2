"""One configuration's figure: each bound against what was observed, then regret's growth."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from sptsjax.plots.look import COLOURS
from sptsjax.plots.style import dress, use_log
from sptsjax.theory import bounds
from sptsjax.theory.case import Case
from sptsjax.theory.evidence import window_ends
from sptsjax.theory.growth import Growth

# Each line has a dash or a marker of its own, for print in grey.
STYLES: dict[str, dict] = {
    "bound": {"color": COLOURS[5], "linewidth": 2},
    "observed, closest to the bound": {"color": COLOURS[0], "marker": ".", "linewidth": 1},
    "observed, mean": {"color": COLOURS[4], "linestyle": "--", "linewidth": 1.8},
    "violated": {"color": "black", "marker": "x", "linestyle": ""},
    "trivial bound, 2T": {"color": "#666666", "linestyle": ":", "linewidth": 1.8},
}
BOUND, CLOSEST, MEAN, VIOLATED, TRIVIAL = STYLES.values()


def audit_figure(case: Case) -> Figure:
    figure = Figure(figsize=(13, 10.5), layout="constrained")
    axes = figure.subplots(3, 3).ravel()
    for column in range(len(case.verdicts)):
        _statement(axes[column], case, column)
    ends = window_ends(case.terms.T)
    axes[5].plot(ends, 2 * ends, **TRIVIAL)
    fits = {fit.variable: fit for fit in case.growth}
    for ax, variable in zip(axes[6:], ("T", "d")):
        _growth(ax, variable, fits.get(variable))
    _break_even(axes[8], case)

    shrunk = f"; every bound divided by {case.terms.shrink:g}" * (case.terms.shrink != 1)
    title = f"{textwrap.fill(case.title, 80, max_lines=2)} ({case.runs:,} runs{shrunk})"
    figure.suptitle(title, parse_math=False, usetex=False, fontsize=14)
    keys = [Line2D([], [], label=label, **style) for label, style in STYLES.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _statement(ax: Axes, case: Case, column: int) -> None:
    verdict, evidence, t = case.verdicts[column], case.evidence, window_ends(case.terms.T)
    bound, observed, mean = (
        x[:, column] for x in (evidence.bound, evidence.observed, evidence.mean)
    )
    is_violated = evidence.violations[:, column] > 0
    for values, style in (bound, BOUND), (observed, CLOSEST), (mean, MEAN):
        ax.plot(t, np.where(values > 0, values, np.nan), **style)  # a log axis has no zero
    ax.plot(t[is_violated], observed[is_violated], **VIOLATED)
    if not (observed > 0).any():
        _note(ax, "observed: 0 in every check" if verdict.checks else "its premise never held")
    ax.set(xlim=(0.8, 1.25 * t[-1]))
    dress(ax, "round", "")
    use_log(ax, "x")
    if (bound > 0).any():
        ax.set_yscale("log")
    ax.set_title(f"{verdict.statement}: {verdict.verdict}\n{verdict.claim}", fontsize=10)


def _growth(ax: Axes, variable: str, fit: Growth | None) -> None:
    title = f"Growth in {variable}"
    if fit is None or not np.isfinite(fit.exponent):
        _note(ax, "not fitted")
        ax.set_axis_off()
    else:
        ax.loglog(fit.at, fit.bound / fit.bound[0], **BOUND)
        ax.loglog(fit.at, fit.regret / fit.regret[0], marker="o", **MEAN)
        dress(ax, variable, f"each relative to itself at {variable} = {fit.at[0]:,}")
        use_log(ax, "y")
        ticks = fit.at if variable == "d" else fit.at[[0, len(fit.at) // 2 - 1, -1]]
        ax.set_xticks(ticks, [f"{x:,}" for x in ticks])
        ax.xaxis.set_minor_formatter(NullFormatter())
        title += f"\nregret: power {fit.exponent:.2f}; bound: power {fit.bound_exponent:.2f}"
    ax.set_title(title, fontsize=10)


def _break_even(ax: Axes, case: Case) -> None:
    _, d, R, _, delta, _ = case.terms
    crossing = bounds.break_even_horizon(d=d, R=R, delta=delta)
    T = np.geomspace(1, 1000 * crossing)
    ax.loglog(T, bounds.regret_bound(T, d=d, R=R, delta=delta), **BOUND)
    ax.loglog(T, 2 * T, **TRIVIAL)
    dress(ax, "T", "")
    ax.set_title(f"Regret bound at the theory's v\nabove 2T until T = {crossing:.1e}", fontsize=10)


def _note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.25, text, transform=ax.transAxes, ha="center", color="#444444")
