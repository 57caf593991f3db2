"""Refusing a log whose counts rule out its arms or its propensities.

An arm shown too often is proof, under any logging. An arm shown too seldom could always have had
a tiny chance that no row records, so that case needs a reason to think that it had not.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import kl_div

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs import names
from sptsjax.logs.events import EMPTY, Events, Reader
from sptsjax.logs.tally import FEW_LEVELS, SURE, Tally, rounding_slack

TAIL = 30  # this many of the smallest propensities say how much smaller the unseen ones may be
FADING = 50  # a policy whose propensities move freely may take an arm this far below the rest
NO_ROOM = 1e-6  # propensities in float32 sum to 1 more nearly than this


class Judge:
    def __init__(
        self, tally: Tally, reader: Reader, batches: Callable[[int, int], Iterator[Events]]
    ) -> None:
        self.tally, self.reader, self.batches = tally, reader, batches
        self.names = list(reader.codes)
        self.offered, self.shown = tally.offered.sum(0), tally.shown.sum(0)
        tail = tally.lowest["propensity"][:TAIL]
        # The least chance that an arm plausibly had. A thin tail may go on far below its last row.
        self.chance = min(tail[0] * (tail[0] / tail[-1]) ** 2, tally.least_left)
        self.chance *= len(tail) == TAIL
        if len(tally.levels) > FEW_LEVELS and not reader.is_uniform:
            self.chance = min(self.chance, tail[0] / FADING)
        # One arm's own propensity says nothing of another's. A floor that several arms share does,
        # and so does the end of a continuous range.
        sharing = (tally.least.min(0) <= 1.01 * tail[0]) & (self.shown > 0)
        self.binds_every_arm = sharing.sum() > 1 or len(np.unique(tail)) > TAIL // 2

    def check(self) -> None:
        if not self.reader.lists_arms:
            self._check_letter_case()
            self._check_spelling()
        self._check_smallest()
        self._check_undershown()
        self._check_overshown()
        self._check_totals()
        self._check_fixed_sums()

    def never_shown(self) -> list[str]:
        """Arms that must be rarer than any propensity in the log, which is no contradiction."""
        is_due = self.offered * self.tally.lowest["propensity"][0] > SURE
        return [self.names[arm] for arm in np.flatnonzero(is_due & (self.shown == 0))]

    def check_order(self) -> None:
        """Counts cannot tell a sorted log from a sound one, and only replay depends on which."""
        arm, start, stop = self._longest_absence()
        if self._is_too_long(stop - start) and self._had_no_chance(arm, start, stop):
            cause = f"arm {self.names[arm]!r} is not shown in the {stop - start:,} events from here"
        elif self.tally.evidence_sorted.sum(1).max() > SURE:
            cause = "from here on, most rows show the same arm as the row before"
            start = 0
        else:
            return
        raise InputError(
            f"{self.reader.place(start)}: {cause}, so the log cannot be replayed. If it was sorted "
            "by arm, put it back in the order in which it happened. If arms came and went, "
            f"{self.reader.how_to_give_pools}"
        )

    def _longest_absence(self) -> tuple[int, int, int]:
        starts, stops = self.tally.longest_absences()
        arm = int((stops - starts).argmax())
        return arm, int(starts[arm]), int(stops[arm])

    def _is_too_long(self, absence: int) -> bool:
        return absence * self.chance > SURE + math.log(self.offered.sum())

    def _check_letter_case(self) -> None:
        # Propensities vouch for two spellings if each has the weight of a whole arm.
        can_vouch = (self.offered == self.tally.events) & (not self.reader.is_uniform)
        is_whole = can_vouch & (self.shown >= TAIL) & (self._weights() > 0.8 * self.offered)
        spellings: dict[str, int] = {}
        for arm in np.lexsort([-self.offered, -self.shown]).tolist():
            if names.is_word(name := self.names[arm]):
                usual = spellings.setdefault(name.casefold(), arm)
                if usual != arm and not is_whole[arm]:
                    raise self._misspelt(name, self.names[usual])

    def _check_spelling(self) -> None:
        # A rare arm has a small propensity, and so a whole arm's weight. A slip has next to none.
        # In a short log, a rare arm may have no weight yet. Two stray rows do not excuse it.
        is_due = self.offered * self.tally.lowest["propensity"][:3][-1] > SURE
        light = np.flatnonzero(is_due & (self.shown > 0) & (self._weights() < self.offered / 100))
        shows = dict(zip(self.names, self.shown.tolist()))
        offers = dict(zip(self.names, self.offered.tolist()))
        slip = names.find_slip(shows, [self.names[arm] for arm in light], wrong_letter=True)
        if slip := slip or names.find_slip(offers, self.names):
            raise self._misspelt(*slip)

    def _misspelt(self, typed: str, meant: str) -> InputError:
        return InputError(
            f"{self.reader.first_named[typed]}: arm {typed!r} looks like a misspelling of "
            f"{meant!r}; spell it one way, or, if they are two arms, list both in a table of arms"
        )

    def _check_smallest(self) -> None:
        propensity, _, event = self.tally.lowest[0].tolist()
        if propensity * self.offered.sum() < math.exp(-SURE):
            raise InputError(
                f"{self.reader.place(event)}: a propensity of {propensity:g} is too small to have "
                f"come up in {self.tally.events:,} events; correct it, or drop the row"
            )

    def _check_undershown(self) -> None:
        tally = self.tally
        # Where the pool and each arm's propensity never change, an arm's chance is known.
        is_fixed = ((tally.shown == 0) | (tally.least == tally.greatest)).all(1, keepdims=True)
        is_fixed &= (self.offered == tally.events).all()
        is_known = is_fixed & (tally.shown > 0) & (tally.events >= TAIL)
        chances = np.where(is_known, tally.least.clip(max=tally.least_left), self.chance)
        by_cell = _shortfall(chances * tally.most_weight, chances * tally.offered)
        pooled = [
            _shortfall(self.chance * tally.most_weight.sum(x), self.chance * tally.offered.sum(x))
            for x in (0, 1, None)
        ]
        is_short = max(x.max() for x in (by_cell, *pooled)) > SURE + math.log(4 * by_cell.size)
        row, arm = map(int, np.unravel_index(by_cell.argmax(), by_cell.shape))
        start, stop = tally.longest_absences()[:, arm].tolist()
        lacking = self.offered[arm] - tally.most_weight[:, arm].sum()
        # Sorting the rows also makes long absences, but takes no weight from the arm.
        has_gone = self._is_too_long(stop - start) and pooled[0][arm] > SURE / 4
        if not (is_short or (has_gone and 2 * lacking > stop - start)):
            return
        is_away = 2 * (stop - start) > lacking
        if not is_away:
            start, stop = 0, tally.events
        if not (is_known[row, arm] or self._had_no_chance(arm, start, stop, row)):
            return
        name, pools = self.names[arm], self.reader.how_to_give_pools
        if not self.shown[arm]:
            raise InputError(
                f"{self._named(arm)}: arm {name!r} is on offer in {self.offered[arm]:,.0f} events "
                f"and never shown, which the propensities rule out{self._hint(arm)} Take it out "
                f"of the arms on offer; if it was on offer only at times, {pools}"
            )
        place = self._named(arm)
        if is_away and self.shown[arm] >= TAIL:
            place = self.reader.place(start)
            counts = f"arm {name!r} is not shown in the {stop - start:,} events from here"
        else:
            place, counts = self._first_shown(row, arm), self._counts(row, arm)
        raise InputError(
            f"{place}: {counts}, which the propensities rule out{self._hint(arm)} If it is "
            f"misspelt, correct it. If it was not always on offer, {pools}. Otherwise "
            f"{self._remedy()}"
        )

    def _had_no_chance(self, arm: int, start: int, stop: int, row: int | None = None) -> bool:
        """Whether these events leave `arm` no chance small enough to explain its absence."""
        margin = (stop - start) // 10 * (stop - start < self.tally.events)  # it may span a change
        least, greatest, count = np.ones(len(self.names)), np.zeros(len(self.names)), 0
        for arms, propensity in self._alike(arm, start + margin, stop - margin, row):
            np.minimum.at(least, arms, propensity)
            np.maximum.at(greatest, arms, propensity)
            count += len(arms)
        fixed = greatest[greatest > 0]
        if count <= 2 * len(fixed) or (least < greatest).any():
            return self.binds_every_arm
        # Each arm that was shown had one propensity, so the rest had what those leave.
        room = 1 - fixed.sum()
        even = (round(1 / len(fixed), digits) for digits in range(2, 7))  # as 0.333 for three
        if greatest[arm] or any(np.allclose(fixed, share, rtol=1e-7, atol=0) for share in even):
            return True
        slack = rounding_slack(fixed).sum()
        return bool(-slack > room or abs(room) < NO_ROOM or (room - slack) * count > SURE)

    def _alike(
        self, arm: int, start: int, stop: int, row: int | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The arms shown and their propensities, at one position and in one pool with `arm`."""
        pool: np.ndarray | None = None
        for events in self.batches(start, stop):
            rows = self.tally.rows_of(events.position)
            row = int(rows[0]) if row is None else row
            here = (rows == row) & (events.members == arm).any(1)[events.pool]
            if not here.any():
                continue
            if pool is None:
                pool = events.members[np.bincount(events.pool[here]).argmax()]
                pool = pool[pool != EMPTY]
            here &= np.isin(events.members, pool).sum(1)[events.pool] == len(pool)
            here &= events.pool_sizes() == len(pool)
            yield events.members[events.pool, events.shown][here], events.propensity[here]

    def _check_overshown(self) -> None:
        evidence = self.tally.evidence_overshown()
        bar = SURE + math.log(2 * evidence.size)
        by_cell, by_arm = evidence.max(0), evidence.sum(1).max(0)
        if max(by_cell.max(), by_arm.max()) > bar:
            arm = int(np.maximum(by_cell.max(0), by_arm).argmax())
            row = int(by_cell[:, arm].argmax())
            raise InputError(
                f"{self._first_shown(row, arm)}: {self._counts(row, arm)}, more often than its "
                f"propensities allow; {self._remedy()}. If arms came and went, "
                f"{self.reader.how_to_give_pools}"
            )

    def _check_totals(self) -> None:
        tally = self.tally
        # A short log names only some of its arms, so its weights may add up to more than those.
        missed = len(self.names) * math.exp(-tally.events * tally.lowest["propensity"][0])
        knows_pools = self.reader.lists_arms or self.reader.has_pools or missed < math.exp(-SURE)
        low, high = tally.evidence_too_low * knows_pools, tally.evidence_too_high
        for word, evidence in ("low", low), ("high", high):
            if max(evidence.max(), evidence.sum(1).max()) > SURE + math.log(2 * evidence.size):
                row = int(evidence.max(0).argmax())
                events = tally.shown[row].sum()
                raise InputError(
                    f"{self._first_shown(row, None)}: the propensities{self._at(row)} are too "
                    f"{word}: 1 / propensity averages {tally.weight[row].sum() / events:.3g}, and "
                    f"should average the {tally.offered[row].sum() / events:.3g} arms on offer; "
                    f"{self._remedy()}"
                )

    def _check_fixed_sums(self) -> None:
        """Where each arm has one propensity and the pool never changes, they cannot pass 1."""
        tally = self.tally
        is_fixed = ((tally.least == tally.greatest) & (tally.shown > 0)).all(1)
        for row in np.flatnonzero(is_fixed & (self.offered == tally.events).all()).tolist():
            each, events = tally.least[row], tally.shown[row].sum()
            slack = rounding_slack(each).sum()
            # Had some arm no chance in an event, this much would have gone to other propensities.
            left_over = 1 - (each.sum() - each.min()) - slack
            if each.sum() - slack > 1 and left_over * events > SURE:
                raise InputError(
                    f"{self._first_shown(row, None)}: the arms' propensities{self._at(row)} sum to "
                    f"{each.sum():.3g}, and should sum to 1; {self._remedy()}"
                )

    def _weights(self) -> np.ndarray:
        return self.tally.weight.sum(0)

    def _named(self, arm: int) -> str:
        return self.reader.first_named.get(self.names[arm]) or self.reader.place(0)

    def _first_shown(self, row: int, arm: int | None) -> str:
        first = 0
        for events in self.batches(0, self.tally.events):
            found = self.tally.rows_of(events.position) == row
            if arm is not None:
                found &= events.members[events.pool, events.shown] == arm
            if found.any():
                return self.reader.place(first + int(found.argmax()))
            first += len(found)
        return self._named(arm or 0)

    def _at(self, row: int) -> str:
        return "".join(f" at position {x:g}" for x, i in self.tally.positions.items() if i == row)

    def _counts(self, row: int, arm: int) -> str:
        shown, weight = self.tally.shown[row, arm], self.tally.weight[row, arm]
        typical = f", with propensities of about {shown / weight:.3g}" if shown else ""
        return (
            f"arm {self.names[arm]!r} is shown in {shown:,.0f} of the "
            f"{self.tally.offered[row, arm]:,.0f} events that offer it{self._at(row)}{typical}"
        )

    def _hint(self, arm: int) -> str:
        commoner = [self.names[x] for x in np.flatnonzero(self.shown > 10 * self.shown[arm])]
        commoner = [name for name in commoner if not name.isdecimal()]
        return checks.hint(self.names[arm], commoner) or "."

    def _remedy(self) -> str:
        instead = ' in place of "uniform"' * self.reader.is_uniform
        return (
            f"give as the propensity{instead} the probability that the arm shown had at its "
            "position, as a fraction with all its digits, and leave no arm's rows out"
        )


def _shortfall(seen: np.ndarray | float, due: np.ndarray | float) -> np.ndarray:
    """Chernoff's evidence that terms from 0 to 1, whose means sum to `due`, sum to too little."""
    return kl_div(np.minimum(seen, due), due)
