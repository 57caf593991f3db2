"""All that is known of one audited configuration."""

from typing import Any, NamedTuple

from sptsjax.theory.assumptions import Assumption
from sptsjax.theory.evidence import Evidence
from sptsjax.theory.growth import Growth
from sptsjax.theory.statements import Terms
from sptsjax.theory.verdicts import REFUTED, Verdict


class Case(NamedTuple):
    labels: dict[str, Any]  # the policy's name, then each swept field
    kind: type
    runs: int
    terms: Terms
    evidence: Evidence
    assumptions: list[Assumption]
    verdicts: list[Verdict]
    growth: list[Growth]

    @property
    def title(self) -> str:
        (_, name), *fields = self.labels.items()
        text = ", ".join([name, *(f"{field} = {value}" for field, value in fields)])
        return "".join(x if x.isprintable() else " " for x in text)

    def faults(self) -> list[str]:
        """Why the audit fails here, if it does."""
        refuted = [each.statement for each in self.verdicts if each.verdict == REFUTED]
        faults = [f"{name} is violated although its assumptions hold" for name in refuted]
        if self.evidence.first_failure:
            run, t = self.evidence.first_failure
            faults.append(
                f"{self.evidence.failed_runs:,} runs went non-finite or had no arm to play, and "
                f"were checked only until then; the first is run {run}, in round {t}"
            )
        return faults
