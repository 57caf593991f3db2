"""What the audit records of a run. Nothing is kept of a single round."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core.component import Component
from sptsjax.rounds.observers import Memory, Observer, Observers, Total
from sptsjax.rounds.play import note_failure
from sptsjax.rounds.step import Step
from sptsjax.theory.statements import EVERY_ROUND, Limits, check_round, closeness, view_arms


def audit_observers(limits: Limits, window_starts: np.ndarray) -> Observers:
    return {
        "counts": Counts(limits),
        "sums": Total(Observed(limits)),
        "closest": Closest(limits, window_starts),
        "unsound": FirstUnsound(limits),
        "widths": Total(_played_width),
        "extremes": Largest(),
    }


class _Tally(Observer):
    """Each of these asks for the round's checks, and the compiler computes them once."""

    limits: Limits

    def read(self, memory: Memory, step: Step) -> Array:
        return memory


class Counts(_Tally):
    """(2, statements): how many checks there have been, and how many violations."""

    def memory_like(self, step: Step) -> Memory:
        return jnp.zeros((2, EVERY_ROUND), jnp.int32)

    def add(self, memory: Memory, step: Step) -> Memory:
        observed, bound, applies, _ = check_round(step, self.limits)
        return memory + jnp.stack([applies, applies & (observed > bound)])


class Observed(Component):
    """(statements,): what the round's checks observe, or 0 where one does not apply."""

    limits: Limits

    def __call__(self, step: Step) -> Array:
        observed, _, applies, _ = check_round(step, self.limits)
        return jnp.where(applies, observed, 0)


class Closest(_Tally):
    """(2, statements): what was observed, and its bound, in this window's closest check."""

    window_starts: np.ndarray

    def memory_like(self, step: Step) -> Memory:
        return jnp.zeros((2, EVERY_ROUND))

    def add(self, memory: Memory, step: Step) -> Memory:
        observed, bound, applies, _ = check_round(step, self.limits)
        memory = jnp.where((step.t == self.window_starts).any(), 0, memory)
        is_closer = closeness(jnp, observed, bound) > closeness(jnp, *memory)
        return jnp.where(applies & is_closer, jnp.stack([observed, bound]), memory)


class FirstUnsound(_Tally):
    """The first round in which a check met a number that is not finite, or 0."""

    def memory_like(self, step: Step) -> Memory:
        return jnp.int32(0)

    def add(self, memory: Memory, step: Step) -> Memory:
        return note_failure(memory, check_round(step, self.limits).is_sound, step.t)


class Largest(Observer):
    """(4,): the largest |b_i|, |b_i - b_bar|, |mu| and |nu| so far."""

    def memory_like(self, step: Step) -> Memory:
        return jnp.zeros(4)

    def add(self, memory: Memory, step: Step) -> Memory:
        contexts = jnp.linalg.norm(step.contexts, axis=1)
        centred = jnp.linalg.norm(view_arms(step).centred, axis=1)
        met = contexts.max(), centred.max(), jnp.linalg.norm(step.mu), jnp.abs(step.nu)
        return jnp.fmax(memory, jnp.stack(met))

    def read(self, memory: Memory, step: Step) -> Array:
        return memory


def _played_width(step: Step) -> Array:
    return view_arms(step).widths[step.decision.arm]
