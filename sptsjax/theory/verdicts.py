"""From evidence to a verdict on each statement."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from sptsjax.runtime.tasks import pieces
from sptsjax.theory.assumptions import Assumption
from sptsjax.theory.evidence import Evidence, windows
from sptsjax.theory.statements import STATEMENTS, Statement, Terms

LEVEL = 0.001  # the most often that a true statement is said to have excess violations
REFUTED = "VIOLATED"


class Verdict(NamedTuple):
    statement: str
    claim: str
    assumptions_hold: bool
    unmet: str  # the assumptions that fail or are unknown
    checks: int
    violations: int
    allowed: float  # the most violations to be expected
    p_value: float
    excess: bool
    slack: float  # the least bound / observed
    verdict: str


def excess_p_value(violating_runs: np.ndarray, chances: np.ndarray, runs: int) -> float:
    """An exact test that, in each window, a run has a violation with at most the given chance.

    One run's rounds depend on each other, but runs do not: the number of runs with a violation in
    a window is binomial. Bonferroni's correction then covers the windows.
    """
    tails = binom.sf(violating_runs - 1, runs, np.minimum(chances, 1))
    return min(1.0, len(tails) * float(tails.min()))


def judge(
    evidence: Evidence, assumptions: list[Assumption], terms: Terms, runs: int
) -> list[Verdict]:
    met = {each.assumption for each in assumptions if each.holds == "yes"}
    verdicts = []
    for column, statement in enumerate(STATEMENTS):
        spans = [range(terms.T, terms.T + 1)] if statement.is_final else windows(terms.T)
        cells = slice(-len(spans), None), column
        chances = np.array([_chance(statement, span, terms) for span in spans])
        p_value = excess_p_value(evidence.violating_runs[cells], chances, runs)
        unmet = [name for name in statement.needs if name not in met]
        checks, excess = int(evidence.checks[cells].sum()), p_value < LEVEL
        with np.errstate(divide="ignore", invalid="ignore"):
            slack = float(np.fmin.reduce(evidence.bound[cells] / evidence.observed[cells]))
        verdicts.append(
            Verdict(
                statement=statement.name,
                claim=statement.claim,
                assumptions_hold=not unmet,
                unmet=", ".join(unmet),
                checks=checks,
                violations=int(evidence.violations[cells].sum()),
                allowed=runs * float(chances.sum()),
                p_value=p_value,
                excess=excess,
                slack=slack,
                verdict=_word(checks, excess, is_promised=not unmet),
            )
        )
    return verdicts


def _chance(statement: Statement, rounds: range, terms: Terms) -> float:
    """The union bound on a violation in any of these rounds."""
    parts = (np.arange(part.start, part.stop, dtype=float) for part in pieces(rounds, 2**20))
    return sum(np.broadcast_to(statement.chance(t, terms), t.shape).sum() for t in parts)


def _word(checks: int, excess: bool, is_promised: bool) -> str:
    if not checks:
        return "not checked"
    if is_promised:
        return REFUTED if excess else "holds"
    return "fails, not promised" if excess else "holds, not promised"
