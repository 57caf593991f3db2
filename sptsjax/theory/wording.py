"""An audit's report, in plain text."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.theory import bounds
from sptsjax.theory.case import Case

WIDTH = 100


def report(cases: list[Case], skipped: dict[str, str]) -> str:
    parts = [part for number, case in enumerate(cases, 1) for part in _section(number, case)]
    parts += [
        _wrap(f"Not audited: {name!r} is {kind}, and the theorems are about semiparametric TS.")
        for name, kind in skipped.items()
    ]
    faults = [f"FAILED: {case.title}: {fault}." for case in cases for fault in case.faults()]
    promised = [each.assumptions_hold for case in cases for each in case.verdicts]
    passed = (
        "PASSED: no excess violations where the assumptions hold, which is in "
        f"{sum(promised)} of {len(promised)} rows."
    )
    return "\n\n".join([*parts, "\n".join(faults) or passed])


def _section(number: int, case: Case) -> Iterator[str]:
    T, d, R, v, delta, shrink = case.terms
    yield (
        f"[{number}] {case.title}\n{case.runs:,} runs, T = {T:,}, d = {d}, R = {R:.4g}, "
        f"v = {v:g}, delta = {delta:g}" + (f", every bound divided by {shrink:g}" * (shrink != 1))
    )
    if case.kind is not SemiparametricTS:
        yield _wrap(
            f"{case.kind.__name__} is a subclass of semiparametric TS. It is held to the same "
            "bounds, but the theorems are about it only if it keeps the algorithm."
        )
    yield _table(["assumption", "requires", "found", "holds"], case.assumptions)
    yield _table(
        ["statement", "checks", "violations", "allowed", "p", "slack", "verdict", "unmet"],
        (
            [
                each.statement,
                f"{each.checks:,}",
                f"{each.violations:,}",
                *map(_number, (each.allowed, each.p_value, each.slack)),
                each.verdict,
                each.unmet,
            ]
            for each in case.verdicts
        ),
    )
    yield "\n".join([*_growth(case), _against_trivial(case)])


def _growth(case: Case) -> Iterator[str]:
    for fit in case.growth:
        x = fit.variable
        found = f"grows as {x}^{fit.exponent:.2f} (se {fit.se:.3f})"
        yield (
            f"From {x} = {fit.at[0]:,} to {fit.at[-1]:,}, mean regret "
            f"{found if math.isfinite(fit.exponent) else 'fits no power'}; "
            f"the bound grows as {x}^{fit.bound_exponent:.2f}."
        )
    if [fit.variable for fit in case.growth] == ["T"]:
        yield "Growth in d is not fitted: that needs contexts with a `dim`, and two values of it."


def _against_trivial(case: Case) -> str:
    T, d, R, _, delta, _ = case.terms
    bound = bounds.regret_bound(T, d=d, R=R, delta=delta)
    return _wrap(
        f"Mean regret is {_number(case.evidence.mean[-1, -1])}. At the theory's v the regret bound "
        f"is {_number(bound)}, or {_number(bound / (2 * T))} times the trivial 2T; it is below 2T "
        f"only from T = {bounds.break_even_horizon(d=d, R=R, delta=delta):.1e}."
    )


def _table(header: list[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _wrap(text: str) -> str:
    return textwrap.fill(text, WIDTH)
