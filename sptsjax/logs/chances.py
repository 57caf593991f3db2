"""A log that states every arm's probability in every event: reading those, and checking them."""

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.logs.events import Events, Reader
from sptsjax.logs.headers import column_key
from sptsjax.logs.names import plain_name
from sptsjax.logs.rows import Rows
from sptsjax.logs.sheets import Sheet
from sptsjax.logs.tally import SURE, TOLERANCE

ROUNDING, MOST_ROUNDING = 0.005, 0.05  # of each probability, and of their sum


class ChanceColumns:
    """A table's columns of probabilities. Each is named by a prefix and an arm, as `p_hat` is."""

    def __init__(self, prefix: str, sheet: Sheet) -> None:
        self.prefix, start = prefix, column_key(f"{prefix}.")[:-1]
        self.names = [name for name in sheet.header if column_key(name).startswith(start)]
        arms = (plain_name(column_key(name).removeprefix(start)) for name in self.names)
        self._places = {arm: at for at, arm in enumerate(arms)}

    def read(self, rows: Rows, arms: list[str], which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every column, and the propensity. Row i showed `arms[which[i]]`."""
        shown = self._columns_of(arms)[which]
        rows.refuse(
            shown == len(self.names),
            lambda row: f"there is no column {self.prefix + arms[which[row]]!r} for this row's arm",
        )
        values = np.zeros((len(shown), len(self.names)))  # the sums show if a blank is not zero
        for target, name in zip(values.T, self.names):
            if rows.has_numbers(name):  # other columns may begin alike
                target[:] = np.nan_to_num(rows.numbers(name, blanks=True))
        return values, values[np.arange(len(values)), shown]

    def by_slot(self, events: Events, codes: dict[str, int]) -> np.ndarray:
        columns = np.append(self._columns_of(list(codes)), len(self.names))[events.members]
        return np.take_along_axis(np.pad(events.probs, [(0, 0), (0, 1)]), columns[events.pool], 1)

    def _columns_of(self, arms: list[str]) -> np.ndarray:
        return np.array([self._places.get(column_key(arm), len(self.names)) for arm in arms])


class Calibration:
    """Under any logging policy, an arm is shown about as often as its probabilities add up to."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.events = reader, 0
        self.shown, self.due = np.zeros((2, len(reader.codes)))

    def add(self, events: Events) -> None:
        probs, members = events.probs, events.members[events.pool]
        totals = np.where(members >= 0, probs, 0).sum(1)
        slack = min(ROUNDING * probs.shape[1], MOST_ROUNDING) + 1e-9
        if (is_bad := (abs(totals - 1) > slack) | (probs.min(1) < 0)).any():
            at = int(is_bad.argmax())
            fault = f"sum to {totals[at]:g}, not 1; if an arm is never shown, list it in `arms`"
            raise InputError(
                f"{self.reader.place(self.events + at)}: the probabilities of the arms on offer "
                + (f"include {probs[at].min():g}" if probs[at].min() < 0 else fault)
            )
        self.events += len(probs)
        self.shown += np.bincount(events.arms(), minlength=len(self.shown))
        self.due += np.bincount(members[members >= 0], probs[members >= 0], len(self.due))

    def check(self) -> None:
        # Bernstein's bound, and what rounding to two decimals may hide.
        noise = np.sqrt(2 * SURE * self.due) + SURE + TOLERANCE * self.due + ROUNDING * self.events
        if (is_off := abs(self.shown - self.due) > noise).any():
            at = int(is_off.argmax())
            raise InputError(
                f"arm {list(self.reader.codes)[at]} is shown {self.shown[at]:,.0f} times, but its "
                f"probabilities add up to {self.due[at]:,.0f}; give each arm its own column, and "
                "keep every arm's rows"
            )
