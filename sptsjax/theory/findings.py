"""What an audit found: tables, a report in plain text, and the files of both."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sptsjax.core import checks
from sptsjax.core.files import write_atomically
from sptsjax.core.outputs import output
from sptsjax.core.tables import write_csv
from sptsjax.core.types import PathLike
from sptsjax.theory import wording
from sptsjax.theory.case import Case
from sptsjax.theory.evidence import window_ends
from sptsjax.theory.statements import STATEMENTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE = re.compile(r"bounds-\d+\.(png|pdf)")


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found. Print it for a report, or read its tables.

    Each table is a pandas DataFrame. Its first columns are the configuration's number, the policy's
    name and the swept fields.

    Attributes:
        cases: all that is known of each audited configuration. The tables are made from these.
        skipped: the name and type of each policy that the theorems are not about.

    Example:
        >>> policies = {"semi": sx.SemiparametricTS(), "chance": sx.Uniform()}
        >>> env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.5])
        >>> found = sx.audit(policies, env, runs=16, horizon=50, fit_growth=False)
        >>> found.passed, list(found.skipped)
        (True, ['chance'])
        >>> found.assumptions.query("holds == 'no'")["assumption"].tolist()  # v is too small
        ['v']
        >>> int(found.results.query("assumptions_hold")["excess"].sum()), len(found.growth)
        (0, 0)
        >>> int(found.curves["t"].max())
        50
        >>> figure = found.plot()
        >>> found.save("audit")
    """

    cases: list[Case]
    skipped: dict[str, str]  # the name and type of each policy that the theorems are not about

    @property
    def passed(self) -> bool:
        """Whether the audit found nothing wrong.

        It fails if a run went non-finite, or if a statement whose assumptions hold is violated more
        often than its probability of failure allows.
        """
        return not any(case.faults() for case in self.cases)

    @property
    def results(self) -> pd.DataFrame:
        """A table with a row for each statement of the paper, in each configuration.

        It says whether the assumptions hold, how many checks and violations there were, and the
        verdict. `slack` is the least ratio of the bound to what was observed.
        """
        return self._table(
            lambda case: (
                verdict._asdict() | {"failed_runs": case.evidence.failed_runs}
                for verdict in case.verdicts
            )
        )

    @property
    def assumptions(self) -> pd.DataFrame:
        """A table with a row for each assumption: what it requires, and what was found.

        The column `holds` is "yes", "no" or "unknown".
        """
        return self._table(lambda case: (each._asdict() for each in case.assumptions))

    @property
    def growth(self) -> pd.DataFrame:
        """A table of how mean regret grows, with a row for the horizon T and one for the length d.

        `exponent` is the fitted power, `se` is its standard error, and `bound_exponent` is the
        power at which the bound grows. The table is empty if the audit had `fit_growth=False`.
        """
        return self._table(
            lambda case: (
                {"variable": fit.variable, "from": fit.at[0], "to": fit.at[-1]}
                | {"exponent": fit.exponent, "se": fit.se, "bound_exponent": fit.bound_exponent}
                for fit in case.growth
            )
        )

    @property
    def curves(self) -> pd.DataFrame:
        """A table of each bound beside what was observed, as the rounds go by.

        It has a row for each statement and each window of rounds. The window ends at round `t`.
        """

        def rows(case: Case) -> Iterator[dict[str, Any]]:
            names = "checks", "violations", "mean", "observed", "bound"
            for column, statement in enumerate(STATEMENTS):
                for row, t in enumerate(window_ends(case.terms.T)):
                    values = {name: getattr(case.evidence, name)[row, column] for name in names}
                    yield {"statement": statement.name, "t": t} | values

        return self._table(rows)

    def __repr__(self) -> str:
        return wording.report(self.cases, self.skipped)

    def plot(self, configuration: int = 1) -> "Figure":
        """Draw each bound beside what was observed, for one configuration.

        Args:
            configuration: its number in the tables, counted from 1.

        Returns:
            A matplotlib Figure.
        """
        return output("audit_figure")(
            self.cases[checks.integer("configuration", configuration, 1, len(self.cases)) - 1]
        )

    def save(self, folder: PathLike) -> None:
        """Write the report, the four tables as CSV, and each configuration's figure as PNG and PDF.

        Args:
            folder: where to write. It is made if need be, and an earlier audit in it is replaced.
        """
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
