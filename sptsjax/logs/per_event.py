"""A number for each event of a log and each arm, such as a prediction. It is read in step."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.logs.arrays import as_numbers
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.recording import Recording
from sptsjax.logs.sheets import Sheet


def as_table(source: Any) -> Any:
    """A DataFrame, or the path of a table; None for an array or a .npy file."""
    if not isinstance(source, str | os.PathLike):
        return source if hasattr(source, "columns") else None
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"there is no file {path}")
    return None if path.suffix.lower() == ".npy" else path


class PerEvent:
    """From an (events, arms) array or .npy file, or from a table with a column for each arm."""

    def __init__(self, name: str, source: Any, log: Recording) -> None:
        self.name, self.log, self.taken = name, log, 0
        arms = list(log.reader.codes)
        if (table := as_table(source)) is not None:
            remedy = f". As {name}, a table needs a row for each event and a column for each arm"
            self._blocks = _blocks_of(Sheet(table, arms, remedy), arms)
        else:
            values = as_numbers(name, _loaded(source))
            if values.shape != (log.events, len(arms)):
                raise InputError(
                    f"{name} must have shape ({log.events}, {len(arms)}), with a row for each "
                    f"event and the arms in the order of log.arms, not {values.shape}"
                )
            self._blocks = iter([values])
        self._held = np.empty((0, len(arms)))

    def take(self, events: Events) -> np.ndarray:
        """(events, slots) for the log's next events, and zero in an empty slot."""
        count, first = len(events.reward), self.taken
        while len(self._held) < count:
            if (block := next(self._blocks, None)) is None:
                raise self._wrong_length(f"only {first + len(self._held):,} rows")
            self._held = np.concatenate([self._held, block]) if len(self._held) else block
        values, self._held, self.taken = self._held[:count], self._held[count:], first + count
        if self.taken == self.log.events and (
            len(self._held) or next(self._blocks, None) is not None
        ):
            raise self._wrong_length("more rows")
        if len(events.members) == 1:
            values = values[:, events.members[0]]
        else:
            values = np.take_along_axis(values, events.members[events.pool], 1)
        values = values.astype(float, copy=False)
        if (is_empty := events.members == EMPTY).any():
            values[is_empty[events.pool]] = 0
        self.refuse(~np.isfinite(values).all(1), "is missing or not finite")
        return values

    def refuse(self, bad: np.ndarray, fault: str) -> None:
        """Name the first of the events last taken for which `bad` holds."""
        if bad.any():
            place = self.log.reader.place(self.taken - len(bad) + int(bad.argmax()))
            raise InputError(f"for {place}, the row of {self.name} {fault}")

    def _wrong_length(self, found: str) -> InputError:
        return InputError(
            f"the log has {self.log.events:,} events, and there are {found} in {self.name}; give "
            "one row for each event, in the log's order, under a header that names the arms"
        )


def _blocks_of(sheet: Sheet, arms: list[str]) -> Iterator[np.ndarray]:
    for rows in sheet.rows(arms):
        yield np.transpose([rows.numbers(arm, blanks=True) for arm in arms])


def _loaded(source: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    try:
        return np.load(Path(source).expanduser(), mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{source} is not an array of numbers from numpy.save: {error}") from None
