"""A target as a table: each arm's probability, by position and by columns of the log."""

import re
from typing import Any

import numpy as np
import pandas as pd

from sptsjax.core.errors import InputError
from sptsjax.logs.events import Events
from sptsjax.logs.headers import column_key
from sptsjax.logs.names import level_name, unknown_arm
from sptsjax.logs.recording import Recording
from sptsjax.logs.rows import Rows
from sptsjax.logs.sheets import Sheet
from sptsjax.offline.targets import TOLERANCE, Play, Target

COLUMNS = ("position", "arm", "probability")
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
MAX_CELLS = 5 * 10**7
# What pandas, R and people call a column of row numbers.
_ROW_NUMBERS = re.compile(r"|unnamed:_\d+|__index_level_0__|index|x|\.\.\.1|#|row(_?number)?")

Case = tuple[float, ...]  # a position, and a value of each further column, as the log encodes it


class TableTarget(Target):
    """With no `position` column, the probabilities hold at every position."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, pd.DataFrame):
            source = source.reset_index([x for x in source.index.names if x and x not in source])
        self.sheet = Sheet(source, ["arm", "probability"])
        self.name, self.by_position = self.sheet.name, self.sheet.has("position")
        self.columns = _further_columns(self.sheet)
        self._cases: dict[Case, dict[str, float]] = {}
        self._places: dict[str, str] = {}  # where each arm is first named

    def open(self, log: Recording) -> None:
        self._reader, codes = log.reader, log.reader.codes
        self.numbers_per_event = log.slots * bool(self.columns)
        known = log.reader.extra_levels()
        self._places_in_log = list(map(list(known).index, self.columns))
        self._levels = [None if known[x] is None else dict(known[x] or {}) for x in self.columns]
        for rows in self.sheet.rows([*COLUMNS[not self.by_position :], *self.columns]):
            self._add(rows)
        self._check()
        self._index = pd.MultiIndex.from_tuples(self._cases)
        self._by_code = np.zeros((len(self._cases), len(codes) + 1))  # an empty slot reads the last
        for row, arms in zip(self._by_code, self._cases.values()):
            row[[codes[name] for name in arms]] = list(arms.values())
        self._totals = self._by_code.sum(1)

    def play(self, events: Events) -> Play:
        keys = [events.position * self.by_position, *events.extra.T[self._places_in_log]]
        case = self._index.get_indexer(pd.MultiIndex.from_arrays(keys))
        if (case < 0).any():
            lacking = self._in_words(tuple(key[case.argmin()] for key in keys))
            raise InputError(f"{self.name} has no rows for {lacking}, which the log has")
        pairs, row = np.unique(case * len(events.members) + events.pool, return_inverse=True)
        case, pool = np.divmod(pairs, len(events.members))
        probs = self._by_code[case[:, None], events.members[pool]]
        if (short := probs.sum(1) < self._totals[case] - 1e-9).any():
            wanted = np.flatnonzero(self._by_code[case[short][0]])
            absent = list(self._reader.codes)[
                np.setdiff1d(wanted, events.members[pool[short][0]])[0]
            ]
            raise InputError(
                f"{self._places[absent]}: arm {absent} is missing from some of the log's pools, "
                "so the target cannot be played there; use a part of the log that offers it"
            )
        return Play(probs, pool, row)

    def _add(self, rows: Rows) -> None:
        (names, which), values = rows.names("arm"), rows.numbers("probability")
        keys = [rows.numbers("position") if self.by_position else np.zeros(len(values))]
        for column, levels in zip(self.columns, self._levels):
            if levels is None:
                keys.append(rows.numbers(column))
            else:
                found, at = rows.names(column, required=False)
                keys.append(
                    np.array([levels.setdefault(level_name(x), len(levels)) for x in found], float)[
                        at
                    ]
                )
        rows.refuse(
            (values < 0) | (values > 1),
            lambda row: f"a probability must be from 0 to 1, not {values[row]:g}",
        )
        for line, case, index, value in zip(rows.lines, zip(*keys), which, values):
            arms, name = self._cases.setdefault(case, {}), names[index]
            if name in arms:
                raise InputError(f"{rows.place} {line}: arm {name} is listed twice{self._at(case)}")
            arms[name] = value
            self._places.setdefault(name, f"{rows.place} {line}")

    def _check(self) -> None:
        codes = self._reader.codes
        if not self._cases:
            raise InputError(f"{self.name} lists no arms")
        for case, arms in self._cases.items():
            if abs((total := sum(arms.values())) - 1) > TOLERANCE:
                raise InputError(
                    f"{self.name}: the probabilities{self._at(case)} sum to {total:g}, not 1"
                )
        if len({case[0] for case in self._cases}) > 1 and not self._reader.has_positions:
            raise InputError(
                f"{self.name} has several positions, and the log has none; name the log's column "
                "of positions, or give the target one"
            )
        for name, place in self._places.items():
            if name not in codes:
                known = ", ".join(list(codes)[:5]) + ", ..." * (len(codes) > 5)
                cause = unknown_arm(name, codes, f"; the log's arms are {known}")
                raise InputError(f"{place}: {cause}")
        if len(self._cases) * len(codes) > MAX_CELLS:
            raise InputError(
                f"{self.name} has {len(self._cases):,} cases for {len(codes):,} arms, and the "
                f"limit on that product is {MAX_CELLS:,}; give a row for each event instead"
            )

    def _at(self, case: Case) -> str:
        return f" at {words}" if (words := self._in_words(case)) else ""

    def _in_words(self, case: Case) -> str:
        words = [f"position {case[0]:g}"] * self.by_position
        for column, levels, value in zip(self.columns, self._levels, case[1:]):
            shown = f"{value:.12g}" if levels is None else repr(list(levels)[int(value)])
            words.append(f"{column} {shown}")
        return " and ".join(words)


def _further_columns(sheet: Sheet) -> tuple[str, ...]:
    """All but remarks, row numbers and empty columns. To ignore one would change the policy."""

    def matters(column: str, key: str) -> bool:
        if key in COLUMNS + REMARKS or (not key and keys.count(key) > 1):
            return False
        batches = [rows.names(column, required=False) for rows in sheet.rows([column])]
        values = [names[at] for names, which in batches for at in which if names[at]]
        may_count = key != "x" or len(set(values)) == len(values)  # x may be a feature too
        are_row_numbers = may_count and all(map(str.isdigit, values))
        return bool(values) and not (_ROW_NUMBERS.fullmatch(key) and are_row_numbers)

    keys = list(map(column_key, sheet.header))
    return tuple(key for column, key in zip(sheet.header, keys) if matters(column, key))
