"""What an audit found: tables, a report in plain text, and the files of both."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sptsjax.core import checks
from sptsjax.core.files import write_atomically
from sptsjax.core.outputs import output
from sptsjax.core.tables import write_csv
from sptsjax.theory import wording
from sptsjax.theory.case import Case
from sptsjax.theory.evidence import window_ends
from sptsjax.theory.statements import STATEMENTS

FIGURE = re.compile(r"bounds-\d+\.(png|pdf)")


@dataclass(frozen=True, repr=False)
class Audit:
    """The findings. `print` it for a report; each table starts with the configuration's labels."""

    cases: list[Case]
    skipped: dict[str, str]  # the name and type of each policy that the theorems are not about

    @property
    def passed(self) -> bool:
        """No excess violations where the assumptions hold, and no run that went non-finite."""
        return not any(case.faults() for case in self.cases)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each statement: its assumptions, violations, slack and verdict."""
        return self._table(
            lambda case: (
                verdict._asdict() | {"failed_runs": case.evidence.failed_runs}
                for verdict in case.verdicts
            )
        )

    @property
    def assumptions(self) -> pd.DataFrame:
        """A row for each assumption: what it requires, and what was found."""
        return self._table(lambda case: (each._asdict() for each in case.assumptions))

    @property
    def growth(self) -> pd.DataFrame:
        """A row for T and one for d: the fitted power of mean regret, and that of its bound."""
        return self._table(
            lambda case: (
                {"variable": fit.variable, "from": fit.at[0], "to": fit.at[-1]}
                | {"exponent": fit.exponent, "se": fit.se, "bound_exponent": fit.bound_exponent}
                for fit in case.growth
            )
        )

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each statement and window of rounds, which ends at `t`."""

        def rows(case: Case) -> Iterator[dict[str, Any]]:
            names = "checks", "violations", "mean", "observed", "bound"
            for column, statement in enumerate(STATEMENTS):
                for row, t in enumerate(window_ends(case.terms.T)):
                    values = {name: getattr(case.evidence, name)[row, column] for name in names}
                    yield {"statement": statement.name, "t": t} | values

        return self._table(rows)

    def __repr__(self) -> str:
        return wording.report(self.cases, self.skipped)

    def plot(self, configuration: int = 1) -> Any:
        """A matplotlib Figure of bound against observation. Configurations count from 1."""
        return output("audit_figure")(
            self.cases[checks.integer("configuration", configuration, 1, len(self.cases)) - 1]
        )

    def save(self, folder: str | Path) -> None:
        """Write the report, the four tables, and each configuration's figure as PNG and PDF."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "audit.txt", f"{self}\n".encode())
        write_csv(self.results, folder / "audit.csv")
        for name in ("assumptions", "growth", "curves"):
            write_csv(getattr(self, name), folder / f"{name}.csv")
        written = set()
        for number in range(1, len(self.cases) + 1):
            figure = self.plot(number)
            for kind in ("png", "pdf"):
                figure.savefig(content := io.BytesIO(), format=kind, dpi=130)
                write_atomically(path := folder / f"bounds-{number}.{kind}", content.getvalue())
                written.add(path)
        for path in set(folder.iterdir()) - written:
            if FIGURE.fullmatch(path.name):  # an earlier audit's would pass for this one's
                path.unlink()

    def _table(self, rows: Callable[[Case], Iterator[dict[str, Any]]]) -> pd.DataFrame:
        found = [(n, case, row) for n, case in enumerate(self.cases, 1) for row in rows(case)]
        labels = [{"configuration": number} | case.labels for number, case, _ in found]
        head = pd.DataFrame(labels) if found else pd.DataFrame(columns=["configuration", "policy"])
        body = pd.DataFrame([row for *_, row in found])
        return head.rename(columns={name: f"{name} (swept)" for name in body}).join(body)
