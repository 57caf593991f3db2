"""A log's events as chunks of one fixed shape, which is what a compiled program takes."""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.recording import ContextShape, Recording
from sptsjax.offline.kernel import Chunk, window_length
from sptsjax.offline.learners import Learner

MAX_NUMBERS_PER_EVENT = 2**19
CHUNK_NUMBERS = 1_500_000  # every run of a task reads these, so they should stay in the cache
CHUNK_WORK = 10**9  # multiplications for one run, which sets the pace of the answer to Ctrl-C
SHORTEST_CHUNK, LONGEST_CHUNK = 32, 2048


def check_size(shape: ContextShape) -> None:
    if shape.dim > checks.MAX_DIM or shape.slots * shape.dim > MAX_NUMBERS_PER_EVENT:
        raise InputError(
            f"the log has pools of {shape.slots:,} arms and contexts of length {shape.dim:,}. The "
            f"limits are {checks.MAX_DIM:,} on the length and {MAX_NUMBERS_PER_EVENT:,} on "
            "their product; use fewer features or categories"
        )


@jax.jit
def _part_of(chunk: Chunk, start: np.int32, count: np.int32) -> Chunk:
    """Some of a chunk's events, moved to its front. This is cheaper than building them anew."""
    *columns, first, _ = chunk
    moved = [jnp.roll(column, -start, axis=-1) for column in columns]
    return Chunk._make([*moved, first + start, count])


class Chunks:
    """The first `events` of a log, over and over."""

    def __init__(self, log: Recording, events: int, dtype: str, learner: Learner) -> None:
        self.log, self.events, self.dtype, self.shape = log, events, dtype, learner.shape
        slots, of_user, of_arm, *_ = self.shape
        window, fitting = window_length(learner), CHUNK_NUMBERS // (of_user + slots * of_arm)
        quick = max(window, CHUNK_WORK // learner.work)
        self.length = min(LONGEST_CHUNK, quick, max(SHORTEST_CHUNK, fitting))
        # The last window needs room. Rows that lay a power of two apart would crowd the cache.
        self._room = (self.length + window) // 32 * 32 + 48

    def shapes(self) -> Chunk:
        def column(dtype: DTypeLike, *shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*shape, self._room), dtype)

        return Chunk(
            column(self.dtype, self.shape.of_user),
            column(self.dtype, self.shape.slots, self.shape.of_arm),
            column(bool, self.shape.slots),
            *map(column, ("int32", "int32", self.dtype, "float32")),
            *[jax.ShapeDtypeStruct((), np.int32)] * 2,
        )

    def stream(self, t: int, cuts: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each chunk from `t` to the last cut, with its rewards. None lies across a cut."""
        while t < cuts[-1]:
            lap = t - t % self.events
            for batch in self.log.batches(t - lap, min(cuts[-1] - lap, self.events)):
                for start in range(0, len(batch.reward), self.length):
                    events = self.log.reader.encode(batch.part(start, start + self.length))
                    chunk, size = self._chunk(events, t - lap + 1), len(events.reward)
                    inside = (cuts[slice(*cuts.searchsorted([t + 1, t + size]))] - t).tolist()
                    for left, right in itertools.pairwise([0, *inside, size]):
                        place = np.int32(left), np.int32(right - left)
                        part = _part_of(chunk, *place) if inside else chunk
                        yield part, events.reward[left:right]
                    t += size

    def _chunk(self, events: Events, first: int) -> Chunk:
        def filled(values: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
            whole = np.zeros(like.shape, like.dtype)
            whole[tuple(map(slice, values.shape))] = values
            return whole

        available = events.members != EMPTY
        features = np.where(available[..., None], events.features, 0).astype(self.dtype)
        by_pool = (np.moveaxis(x, 0, -1).take(events.pool, -1) for x in (features, available))
        acceptance = self.log.floor / events.propensity
        columns = events.user.T, *by_pool, events.user_id, events.shown, events.reward, acceptance
        place = np.int32(first), np.int32(len(events.reward))
        return jax.device_put(Chunk._make([*map(filled, columns, self.shapes()), *place]))
