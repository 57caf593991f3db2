"""A log as it was read. Text is parsed once, into a compressed temporary file that runs share."""

import hashlib
import itertools
import math
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sptsjax.core.errors import InputError
from sptsjax.logs.chances import Calibration
from sptsjax.logs.contradictions import Judge
from sptsjax.logs.events import Events, Reader
from sptsjax.logs.floor import check_floor, check_support, replay_floor, unsupported
from sptsjax.logs.tally import Tally

NUMBERS_PER_PART = 2**19  # larger arrays cost more in page faults than they save in calls


class ContextShape(NamedTuple):
    """A context is the outer product of the user's features and the arm's."""

    slots: int
    of_user: int
    of_arm: int
    one_feature_each: bool  # no arm has two that are not zero, as when they only say which it is
    users: int | None = None  # how many, if the log names them

    @property
    def dim(self) -> int:
        return self.of_user * self.of_arm


def _replayed(events: Events, has_users: bool) -> list[np.ndarray]:
    return [*events[:6], *[events.user_id] * has_users, events.members, events.features]


class Recording:
    """The events, and what can be known only once all of them have been seen.

    events        how many there are
    slots         the size of the largest pool
    floor         the smallest propensity, but for a few stray rows that may lie under it
    binary        whether every reward is 0 or 1
    digest        of all that replay depends on
    never_shown   the arms that are often on offer, but too rare to have been shown
    """

    def __init__(self, reader: Reader, name: str) -> None:
        self.reader = reader
        # Only this object can reach the file, so what is unpickled is what it pickled.
        self._file = tempfile.TemporaryFile(prefix="sptsjax-log-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._seeking = threading.Lock()
        self._index: list[tuple[int, int, int]] = []  # offset, and size packed and unpacked
        counts = [self._append(events) for events in reader.read() if len(events.reward)]
        self._starts = [0, *itertools.accumulate(counts)]
        self.events = self._starts[-1]
        if not self.events:
            raise InputError(f"{name} holds no events")

        self.slots, self.floor, self.binary, self._one_feature_each = 0, 1.0, True, True
        digest = hashlib.sha256(repr((reader.codes, reader.encoding())).encode())
        self._tally = Tally(len(reader.codes), reader.has_positions)
        calibration = Calibration(reader)
        for events in self.batches():
            if reader.states_propensities:
                self._tally.add(events)
            self.slots = max(self.slots, events.members.shape[1])
            self.floor = min(self.floor, float(events.propensity.min()))
            self.binary &= bool(((events.reward == 0) | (events.reward == 1)).all())
            self._one_feature_each &= reader.has_one_feature_each(events)
            if reader.has_probs:
                calibration.add(events)
            for array in _replayed(events, bool(reader.users)):
                digest.update(repr(array.shape).encode() + array.tobytes())
        self.digest = digest.hexdigest()[:16]
        self.never_shown: list[str] = []
        if reader.states_propensities:
            self.floor = replay_floor(self._tally)
        if reader.has_probs:  # so counts need not prove which arms were on offer
            calibration.check()
        elif reader.states_propensities:
            judge = Judge(self._tally, reader, self.batches)
            judge.check()
            self.never_shown = judge.never_shown()

    def check_replayable(self) -> None:
        """Refuse what misleads replay and not `evaluate`: sorted rows, or a starving floor."""
        if self.reader.has_probs:
            lacking = sum(
                unsupported(x.probs, x.uniform_play()[x.pool], self.floor) for x in self.batches()
            )
            check_support(lacking / self.events, "a uniform policy")
        if self.reader.states_propensities:
            Judge(self._tally, self.reader, self.batches).check_order()
            check_floor(self.floor, self._tally, self.reader)

    def batches(self, start: int = 0, stop: float = math.inf) -> Iterator[Events]:
        """Events `start` to `stop`, counted from 0. Several threads may read at once."""
        for (first, last), place in zip(itertools.pairwise(self._starts), self._index):
            if start < last and first < stop:
                events = self.reader.complete(self._load(*place))
                if first < start or stop < last:
                    events = events.part(max(start - first, 0), int(min(stop, last)) - first)
                yield events

    def parts(self, numbers_per_event: int, numbers_per_pool: int = 0) -> Iterator[Events]:
        """The batches, cut short enough for a caller that makes so many numbers of them."""
        for events in self.batches():
            count = len(events.reward)
            numbers = count * numbers_per_event + len(events.members) * numbers_per_pool
            if numbers <= NUMBERS_PER_PART:
                yield events
                continue
            each = numbers_per_event + numbers_per_pool * (len(events.members) > 1)
            length = max(1, NUMBERS_PER_PART // each)
            yield from (events.part(at, at + length) for at in range(0, count, length))

    def context_shape(self) -> ContextShape:
        first = next(self.batches(0, 1))
        one_arm = first._replace(members=first.members[:, :1], features=first.features[:, :1])
        encoded = self.reader.encode(one_arm)
        lengths = encoded.user.shape[-1], encoded.features.shape[-1]
        return ContextShape(self.slots, *lengths, self._one_feature_each, self.reader.users)

    def uniform_reward(self, stop: int) -> float:
        """The self-normalised estimate of uniform play's reward on the first `stop` events."""
        sums = np.zeros(2)
        for events in self.batches(0, stop):
            weights = 1 / (events.pool_sizes() * np.maximum(events.propensity, self.floor))
            sums += (weights * events.reward).sum(), weights.sum()
        return float(f"{sums[0] / sums[1]:.12g}")  # the last digits vary with the machine

    def _append(self, events: Events) -> int:
        content = pickle.dumps(events, pickle.HIGHEST_PROTOCOL)
        packed = pa.compress(content, "lz4")
        self._index.append((self._file.tell(), packed.size, len(content)))
        self._file.write(packed)
        return len(events.reward)

    def _load(self, offset: int, packed: int, size: int) -> Events:
        with self._seeking:
            self._file.seek(offset)
            content = self._file.read(packed)
        return pickle.loads(pa.decompress(content, size, "lz4"))
