"""Columns as features: a number as it is, and a category as one indicator for each level."""

from collections.abc import Collection, Sequence

import numpy as np

from sptsjax import checks
from sptsjax.errors import InputError
from sptsjax.logs.rows import Rows
from sptsjax.logs.sheets import column_key


class Encoder:
    """One encoding for every file: `read` collects the levels, and `expand` sorts them."""

    def __init__(self, columns: Sequence[str], categories: Collection[str]) -> None:
        self.columns, self.categories = list(columns), set(map(column_key, categories))
        self.levels: dict[str, dict[str, int] | None] = {}  # None for a number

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
            # R writes TRUE, pandas True and Parquet true.
            names = [x.lower() if x.lower() in ("true", "false") else x for x in names]
            target[:] = np.array([levels.setdefault(name, len(levels)) for name in names])[which]
            if len(levels) > checks.MAX_DIM:
                raise InputError(
                    f"{rows.place} {rows.lines[-1]}: the category {column} has more than "
                    f"{checks.MAX_DIM} levels; group them, or leave the column out"
                )
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        parts = [values[..., :0]]
        for index, column in enumerate(self.columns):
            levels, part = self.levels[column], values[..., index, None]
            parts.append(part if levels is None else indicators(part, levels))
        return np.concatenate(parts, axis=-1)


def indicators(codes: np.ndarray, levels: dict[str, int]) -> np.ndarray:
    """Widen a last axis of one code into an indicator for each level, in sorted order."""
    return codes == np.array([levels[name] for name in sorted(levels)])
