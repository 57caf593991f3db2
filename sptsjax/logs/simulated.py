"""A simulated run as a log. It knows every arm's probability."""

import jax.numpy as jnp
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


def _user(step: Step) -> Array:
    return jnp.where(step.present, step.user, -1)


def simulated_reader(key: Key, policy: Policy, env: Environment, horizon: int) -> ArrayReader:
    observe = {"contexts": _contexts, "available": _available, "probs": _probs, "user": _user}
    trace = simulate(key, policy, env, horizon, observe)
    if checks.is_traced(trace.failed_at):
        raise InputError("a Log holds real arrays, so make it outside jit and vmap")
    if failed_at := int(trace.failed_at):
        raise InputError(
            f"the run failed in round {failed_at:,} (a non-finite value, no arm to play, or a "
            "Bernoulli mean outside [0, 1]), so it makes no log; simulate shows what happened"
        )
    columns = list(map(np.asarray, (*trace.observed.values(), trace.arm, trace.reward)))
    if not (present := np.asarray(trace.observed["user"]) >= 0).all():
        columns = [column[present] for column in columns]
    if not present.any():
        raise InputError("no user was present in any round, so there is no log; play for longer")
    contexts, available, probs, user, arm, reward = columns
    reader = ArrayReader(contexts, arm, reward, propensity=probs.clip(0, 1), available=available)
    if env.users is not None:  # they keep their numbers, even if some were never served
        reader.users, reader.user_ids = env.users.count, user.astype(np.int32)
    return reader
