"""A fixed policy to evaluate: a probability for each arm, at each position."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from sptsjax.core.errors import InputError
from sptsjax.core.types import PathLike
from sptsjax.logs.events import Events, Reader
from sptsjax.logs.names import unknown_arm
from sptsjax.logs.rows import Rows
from sptsjax.logs.sheets import Sheet, column_key

TOLERANCE = 1e-4  # on a sum of probabilities that were rounded when they were typed
COLUMNS = ("position", "arm", "probability")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
# What pandas, R and people call a column of row numbers.
_ROW_NUMBERS = re.compile(r"|unnamed:_\d+|__index_level_0__|index|x|\.\.\.1|#|row(_?number)?")


class Target:
    """A file or DataFrame with the columns `position`, `arm` and `probability`.

    With no `position` column, the probabilities hold at every position.
    """

    def __init__(self, source: PathLike | pd.DataFrame) -> None:
        if isinstance(source, str | os.PathLike) and Path(source).is_file():
            source = Path(source)
        elif not isinstance(source, pd.DataFrame):
            raise InputError(
                'the target must be "uniform" or a table with the columns position, arm and '
                f"probability, and there is no file {source}"
            )
        elif named := [x for x in source.index.names if x is not None and x not in source]:
            source = source.reset_index(named)
        sheet = Sheet(source, ["arm", "probability"])
        _refuse_other_columns(sheet)
        self.name, self.by_position = sheet.name, sheet.has("position")
        self.probabilities: dict[float, dict[str, float]] = {}
        self.places: dict[str, str] = {}  # where each arm is first named
        for rows in sheet.rows(["arm", "probability", *["position"] * self.by_position]):
            self._add(rows)
        if not self.probabilities:
            raise InputError(f"{self.name} lists no arms")
        for position, arms in self.probabilities.items():
            if abs((total := sum(arms.values())) - 1) > TOLERANCE:
                where = f" at position {position:g}" * self.by_position
                raise InputError(f"{self.name}: the probabilities{where} sum to {total:g}, not 1")

    def _add(self, rows: Rows) -> None:
        (names, which), values = rows.names("arm"), rows.numbers("probability")
        positions = rows.numbers("position") if self.by_position else np.zeros(len(values))
        rows.refuse(
            (values < 0) | (values > 1),
            lambda row: f"a probability must be from 0 to 1, not {values[row]:g}",
        )
        for line, position, index, value in zip(rows.lines, positions, which, values):
            arms, name = self.probabilities.setdefault(position, {}), names[index]
            if name in arms:
                raise InputError(f"{rows.place} {line}: arm {name} is listed twice at one position")
            arms[name] = value
            self.places.setdefault(name, f"{rows.place} {line}")

    def check(self, log: Reader) -> None:
        if len(self.probabilities) > 1 and not log.has_positions:
            raise InputError(
                f"{self.name} has several positions, and the log has none; name the log's column "
                "of positions, or give the target one"
            )
        codes = log.codes
        for name, place in self.places.items():
            if name not in codes:
                known = ", ".join(list(codes)[:5]) + ", ..." * (len(codes) > 5)
                cause = unknown_arm(name, codes, f"; the log's arms are {known}")
                raise InputError(f"{place}: {cause}")

    def of_every_arm(self, codes: dict[str, int]) -> np.ndarray:
        """By code, in a log that has no positions."""
        (arms,) = self.probabilities.values()
        return _by_code(arms, codes)[:-1]

    def of_shown(self, events: Events, codes: dict[str, int]) -> np.ndarray:
        """The target's probability of the arm that each event showed."""
        result, positions = np.empty(len(events.shown)), events.position * self.by_position
        for position in np.unique(positions):
            if (arms := self.probabilities.get(position)) is None:
                raise InputError(
                    f"{self.name} has no rows for position {position:g}, which the log has"
                )
            by_code = _by_code(arms, codes)
            here, by_slot = positions == position, by_code[events.members]
            if (short := by_slot.sum(1)[events.pool[here]] < by_code.sum() - 1e-9).any():
                members = events.members[events.pool[here][short.argmax()]]
                absent = next(x for x in arms if arms[x] and codes[x] not in members)
                raise InputError(
                    f"{self.places[absent]}: arm {absent} is missing from some of the log's pools, "
                    "so the target cannot be played there; use a part of the log that offers it"
                )
            result[here] = by_slot[events.pool[here], events.shown[here]]
        return result


def _by_code(arms: dict[str, float], codes: dict[str, int]) -> np.ndarray:
    by_code = np.zeros(len(codes) + 1)  # an empty slot reads the last
    by_code[[codes[name] for name in arms]] = list(arms.values())
    return by_code


def _refuse_other_columns(sheet: Sheet) -> None:
    """A column such as `device` would make the target another policy than the one evaluated."""
    keys = list(map(column_key, sheet.header))
    for column, key in zip(sheet.header, keys):
        if key in COLUMNS + REMARKS or (not key and keys.count(key) > 1):
            continue
        harmless = r"\d*" if _ROW_NUMBERS.fullmatch(key) else ""
        for rows in sheet.rows([column]):
            values, which = rows.names(column, required=False)
            rows.refuse(
                np.array([not re.fullmatch(harmless, value) for value in values])[which],
                lambda _, column=column: (  # type: ignore[misc]
                    f"the target has a column {column!r}, but can depend only on position. If "
                    "that is the position, name it so. If the policy depends on it, evaluate each "
                    "part of the log with its own target. Otherwise remove the column"
                ),
            )
