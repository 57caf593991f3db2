"""Columns as features: a number as it is, and a category as one indicator for each level."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.events import FeatureNames
from sptsjax.logs.headers import column_key
from sptsjax.logs.names import find_slip, level_name, natural
from sptsjax.logs.rows import Rows


class Encoder:
    """One encoding for every file: `read` collects the levels, and `expand` sorts them."""

    def __init__(self, columns: Sequence[str], categories: Collection[str]) -> None:
        self.columns, self.categories = list(columns), set(map(column_key, categories))
        self.levels: dict[str, dict[str, int] | None] = {}  # None for a number
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._first_named: dict[tuple[str, str], str] = {}

    def read(self, rows: Rows) -> np.ndarray:
        """One number for each row and column: the value, or the level's code."""
        values = np.empty((len(rows.lines), len(self.columns)))
        for target, column in zip(values.T, self.columns):
            if column not in self.levels:
                is_number = column_key(column) not in self.categories and rows.has_numbers(column)
                self.levels[column] = None if is_number else {}
            if (levels := self.levels[column]) is None:
                remedy = "; if the column is a category, list it in categories"
                target[:] = rows.numbers(column, remedy=remedy)
                continue
            names, which = rows.names(column, required=False)
            names = list(map(level_name, names))
            if not levels.keys() >= set(names):
                for name, place in zip(names, rows.first_places(which)):
                    self._first_named.setdefault((column, name), place)
            for name, count in zip(names, np.bincount(which).tolist()):
                self._counts[column][name] += count
            target[:] = np.array([levels.setdefault(name, len(levels)) for name in names])[which]
            if len(levels) > checks.MAX_DIM:
                raise InputError(
                    f"{rows.place} {rows.lines[-1]}: the category {column} has more than "
                    f"{checks.MAX_DIM} levels; group them, or leave the column out"
                )
        return values

    def check_spelling(self) -> None:
        """The levels of a column that is listed in `categories` are taken as they are."""
        for column, counts in self._counts.items():
            if column_key(column) not in self.categories and (slip := find_slip(counts, counts)):
                raise InputError(
                    f"{self._first_named[column, slip[0]]}: {column} is {slip[0]!r}, which looks "
                    f"like a misspelling of {slip[1]!r}; spell it one way, or, if they are two "
                    f"levels, list {column} in categories"
                )

    def expand(self, values: np.ndarray) -> np.ndarray:
        parts = [values[..., :0]]
        for index, column in enumerate(self.columns):
            levels, part = self.levels[column], values[..., index, None]
            parts.append(part if levels is None else indicators(part, levels))
        return np.concatenate(parts, axis=-1)

    def names(self) -> FeatureNames:
        """Of what `expand` gives."""
        names: list[str | None] = []
        for column in self.columns:
            levels = self.levels[column]
            names += [column] if levels is None else contrasts(column, levels)
        return {at: name for at, name in enumerate(names) if name}


def contrasts(column: str, levels: Collection[str], base: str | None = None) -> list[str | None]:
    """A name for each of a category's indicators, and None for that of the `base`, or the first."""
    base = min(levels, key=natural) if base is None else base
    return [None if x == base else f"{column}[{x} - {base}]" for x in sorted(levels)]


def indicators(codes: np.ndarray, levels: dict[str, int]) -> np.ndarray:
    """Widen a last axis of one code into an indicator for each level, in sorted order."""
    return codes == np.array([levels[name] for name in sorted(levels)])
