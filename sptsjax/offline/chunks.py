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
from sptsjax.logs.recording import Recording
from sptsjax.offline import kernel
from sptsjax.offline.kernel import Chunk

MAX_NUMBERS_PER_EVENT = 2**19

_contexts_of = jax.jit(kernel.contexts_of)


@jax.jit
def _part_of(chunk: Chunk, start: np.int32, count: np.int32) -> Chunk:
    """Some of a chunk's events, moved to its front. This is cheaper than building them anew."""
    *columns, first, _ = chunk
    moved = [jnp.roll(column, -start, axis=0) for column in columns]
    return Chunk._make([*moved, first + start, count])


class Chunks:
    """The first `events` of a log, over and over."""

    def __init__(self, log: Recording, events: int, dtype: str) -> None:
        self.log, self.events, self.dtype, self.dim = log, events, dtype, log.dim()
        if self.dim > checks.MAX_DIM or log.slots * self.dim > MAX_NUMBERS_PER_EVENT:
            raise InputError(
                f"the log has pools of {log.slots:,} arms and contexts of length {self.dim:,}. The "
                f"limits are {checks.MAX_DIM:,} on the length and {MAX_NUMBERS_PER_EVENT:,} on "
                "their product; use fewer features or categories"
            )
        self.length = kernel.chunk_length(log.slots, self.dim)

    def shapes(self) -> Chunk:
        like, events = jax.ShapeDtypeStruct, (self.length,)
        return Chunk(
            like((*events, self.log.slots, self.dim), self.dtype),
            like((*events, self.log.slots), bool),
            *(like(events, dtype) for dtype in (np.int32, self.dtype, np.float32)),
            *[like((), np.int32)] * 2,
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
        def filled(values: np.ndarray, dtype: DTypeLike, *shape: int) -> np.ndarray:
            whole = np.zeros((self.length, *shape), dtype)
            whole[tuple(map(slice, values.shape))] = values
            return whole

        slots, available = self.log.slots, events.members != EMPTY
        features = np.where(available[..., None], events.features, 0).astype(self.dtype)
        chunk = Chunk(
            _contexts_of(
                filled(events.user, self.dtype, events.user.shape[-1]),
                filled(features[events.pool], self.dtype, slots, features.shape[-1]),
            ),
            filled(available[events.pool], bool, slots),
            filled(events.shown, np.int32),
            filled(events.reward, self.dtype),
            filled(self.log.floor / events.propensity, np.float32),
            np.int32(first),
            np.int32(len(events.reward)),
        )
        return jax.device_put(chunk)
