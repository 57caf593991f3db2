"""A simulated run as a log. It knows every arm's probability, so counts need prove nothing."""

import numpy as np
from jax import Array

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Key
from sptsjax.environments.environment import Environment
from sptsjax.logs.arrays import ArrayReader
from sptsjax.policies.base import Policy
from sptsjax.rounds.step import Step
from sptsjax.simulation.single import simulate


def _contexts(step: Step) -> Array:
    return step.contexts


def _available(step: Step) -> Array:
    return step.available


def _probs(step: Step) -> Array:
    return step.decision.probs


def simulated_reader(key: Key, policy: Policy, env: Environment, horizon: int) -> ArrayReader:
    observe = {"contexts": _contexts, "available": _available, "probs": _probs}
    trace = simulate(key, policy, env, horizon, observe)
    if checks.is_traced(trace.failed_at):
        raise InputError("a Log holds real arrays, so make it outside jit and vmap")
    if failed_at := int(trace.failed_at):
        raise InputError(
            f"the run failed in round {failed_at:,} (a non-finite value, no arm to play, or a "
            "Bernoulli mean outside [0, 1]), so it makes no log; simulate shows what happened"
        )
    contexts, available, probs = map(np.asarray, trace.observed.values())
    arm = np.asarray(trace.arm)
    propensity = probs[np.arange(len(arm)), arm].clip(max=1)
    reader = ArrayReader(contexts, arm, trace.reward, propensity=propensity, available=available)
    reader.probs = probs
    return reader
