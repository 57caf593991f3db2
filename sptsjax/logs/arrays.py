"""A log given as arrays."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.labels import numbered
from sptsjax.logs.events import EMPTY, Events, Reader
from sptsjax.logs.rows import LARGEST, PROBABILITY

NUMBERS_PER_BATCH = 2**20
EVENTS_PER_BATCH = 16_384


class ArrayReader(Reader):
    """`Log.from_arrays` describes the arguments. Those that may be None come in `optional`."""

    how_to_give_pools = "mark each event's arms in available"

    def __init__(
        self,
        contexts: ArrayLike,
        arm: ArrayLike,
        reward: ArrayLike,
        user_id: ArrayLike | None = None,
        **optional: ArrayLike | None,
    ) -> None:
        super().__init__()
        self.contexts = as_numbers("contexts", contexts)
        if self.contexts.ndim not in (2, 3) or 0 in self.contexts.shape:
            raise InputError(
                "contexts must have shape (events, arms, dim) or (arms, dim), "
                f"not {self.contexts.shape}"
            )
        self.slots = checks.integer("arms", self.contexts.shape[-2], 1, checks.MAX_ARMS)
        self.codes = {str(slot): slot for slot in range(self.slots)}
        self.count = len(self.contexts) if self.contexts.ndim == 3 else np.size(arm)
        given = {"arm": arm, "reward": reward} | {
            k: x for k, x in optional.items() if x is not None
        }
        self.arrays = {name: as_numbers(name, values) for name, values in given.items()}
        self.has_probs = np.ndim(self.arrays.get("propensity", 1)) > 1
        self.varies_by_event = self.contexts.ndim == 3
        self.has_positions = "position" in given
        self.lists_arms, self.is_uniform, self.control = True, "propensity" not in given, "0"
        for name, values in self.arrays.items():
            width = {"available": (self.slots,), "user": np.atleast_1d(values).shape[-1:]}
            width["propensity"] = (self.slots,) * self.has_probs
            if values.shape != (shape := (self.count, *width.get(name, ()))):
                raise InputError(f"{name} must have shape {shape}, not {values.shape}")
        self.user_ids = np.broadcast_to(np.int32(0), self.count)
        if user_id is not None:
            checks.shape(
                f"user_id must have shape ({self.count},)", np.asarray(user_id), self.count
            )
            names, self.user_ids = numbered("user_id", user_id)
            self.users = len(names)

    def read(self) -> Iterator[Events]:
        size = NUMBERS_PER_BATCH // self.contexts[0].size if self.contexts.ndim == 3 else np.inf
        size = int(max(1, min(size, EVENTS_PER_BATCH)))
        for start in range(0, self.count, size):
            yield self._events(start, min(start + size, self.count))

    def _events(self, start: int, stop: int) -> Events:
        def require(good: np.ndarray, message: str) -> None:
            if not good.all():
                raise InputError(f"{self.place(start + int(np.argwhere(~good)[0, 0]))}: {message}")

        part = {name: values[start:stop].astype(float) for name, values in self.arrays.items()}
        for name, values in part.items():
            require(abs(values) < LARGEST, f"{name} is missing or not finite")
        slots, ones = np.arange(self.slots), np.ones(stop - start)
        require(np.isin(part["arm"], slots), f"unknown arm; arms are 0 to {self.slots - 1}")
        varies = self.contexts.ndim == 3 or "available" in part
        pool = np.arange(len(ones)) * varies
        available = part.get("available", np.ones((pool[-1] + 1, self.slots))) != 0
        shown = part["arm"].astype(np.int32)
        require(available[pool, shown], "the arm that was shown is not available")
        contexts = self.contexts[start:stop] if self.contexts.ndim == 3 else self.contexts
        features = np.where(available[..., None], contexts, 0.0)
        require(abs(features) < LARGEST, "contexts is missing or not finite")
        propensity = part.get("propensity", 1 / available.sum(1)[pool])
        probs = none = np.empty((len(ones), 0))
        if self.has_probs:
            probs, propensity = propensity, propensity[np.arange(len(ones)), shown]
        require((propensity > 0) & (propensity <= 1), f"propensity {PROBABILITY}")
        user, position = part.get("user", ones[:, None]), part.get("position", ones)
        members = np.where(available, slots, EMPTY)
        columns = pool, shown, part["reward"], propensity, position, self.user_ids[start:stop]
        return Events(user, *columns, probs, none, members, features)


def as_numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
