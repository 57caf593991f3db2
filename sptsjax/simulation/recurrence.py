"""A simulated run, as the recurrence that the compiler takes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sptsjax.compiler.recurrence import Records, Recurrence
from sptsjax.core.types import KeyWords, Leaves, PolicyState, PyTree
from sptsjax.rounds.assessment import assess
from sptsjax.rounds.observers import Memory, add_step, blank_memories, read_all
from sptsjax.rounds.play import (
    Run,
    draw_constants,
    draw_round,
    play_round,
    start_run,
    step_of,
)
from sptsjax.rounds.step import Step
from sptsjax.runtime.signature import Signature
from sptsjax.runtime.source import Configuration


class Carry(NamedTuple):
    """With the last two, a record can rebuild its round's `Step`, so that an observer costs nothing
    in the rounds between records. The compiler drops whatever no observer reads.
    """

    run: Run
    memories: dict[str, Memory]
    probs: Array | None = None
    previous_state: PolicyState = None


class SimulatedRun(Recurrence):
    """Its settings are the leaves of a `Configuration`."""

    def __init__(self, signature: Signature, keep_state: bool = False) -> None:
        super().__init__(signature.leaves, signature.swept)
        self.signature, self.keep_state = signature, keep_state
        self._identity = signature, keep_state

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SimulatedRun) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def start(self, settings: Leaves) -> Carry:
        return first_carry(self.signature.build(settings))

    def step(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Carry:
        policy, env, observers = self.signature.build(settings)
        constants = draw_constants(env, key)
        draws = draw_round(env, constants, t)
        run, step = play_round(policy, env, constants, draws, carry.run, t)
        if not observers:
            return Carry(run, {})
        memories = add_step(observers, carry.memories, step)
        return Carry(run, memories, jnp.asarray(step.decision.probs, float), step.previous_state)

    def record(self, settings: Leaves, key: KeyWords, carry: Carry, t: Array) -> Records:
        policy, env, observers = configuration = self.signature.build(settings)
        error, failed_at = assess(policy, env, draw_constants(env, key), carry.run, t)
        records = {"regret": carry.run.regret, "error": error, "failed_at": failed_at}
        if observers:
            step = _latest_step(configuration, key, carry, t)
            records |= read_all(observers, carry.memories, step)
        return records

    def kept(self, carry: Carry) -> PyTree:
        return carry.run.state if self.keep_state else ()


def first_carry(configuration: Configuration) -> Carry:
    policy, env, observers = configuration
    run = start_run(policy, env)
    if not observers:
        return Carry(run, {})
    carry = Carry(run, {}, jnp.zeros(env.shape[0]), run.state)
    memories = blank_memories(
        observers,
        lambda: _latest_step(configuration, jnp.zeros(2, jnp.uint32), carry, run.failed_at),
    )
    return carry._replace(memories=memories)


def _latest_step(configuration: Configuration, key: KeyWords, carry: Carry, t: Array) -> Step:
    policy, env, _ = configuration
    constants = draw_constants(env, key)
    draws = draw_round(env, constants, t)
    assert carry.probs is not None
    return step_of(policy, env, constants, draws, carry.run, carry.probs, carry.previous_state, t)
