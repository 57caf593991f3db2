"""`simulate`: one run, as a pure function."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import checks, lapack
from sptsjax.core.errors import InputError
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds import play as one

MAX_TRACED_HORIZON = 200_000_000  # a trace keeps every round
NUMBERS_AHEAD = 512  # small draws cost less when several rounds' are made together


class Trace(NamedTuple):
    """One run. The first three have an entry for each round."""

    regret: Array  # cumulative; NaN from `failed_at` on
    arm: Array
    reward: Array
    state: Any  # the policy's, after the last round
    failed_at: Array  # the first round with no valid arm or a non-finite reward, or 0


def simulate(key: Array, policy: Policy, env: Environment, horizon: int) -> Trace:
    """Play `horizon` rounds. With `run_key(seed, k)`, this is run k of a sweep with that seed.

    It works under `jit` and `vmap`, and refuses `grad`, since choices are not differentiable.
    """
    one.check_pair(policy, env)
    horizon = checks.integer("horizon", horizon, 1, MAX_TRACED_HORIZON)
    with jax.threefry_partitionable(True):
        return _simulate(_words(key), policy, env, horizon)


def _words(key: Any) -> Array:
    """Two words of any key, so that draws do not depend on the user's default generator."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        key, dtype = jax.random.key_data(key), jnp.uint32
    if dtype != jnp.uint32 or key.ndim != 1:
        raise InputError("key must be one JAX key, such as jax.random.key(0); vmap over several")
    return key[-2:]


@functools.partial(jax.jit, static_argnames="horizon")
def _simulate(words: Array, policy: Policy, env: Environment, horizon: int) -> Trace:
    # Every number that the run reads becomes an input, be it a field or closed over by a function.
    play = lapack.guarded(functools.partial(_play, words, policy, env, horizon))
    traced, shapes = jax.make_jaxpr(play, return_shape=True)()
    inputs = [_no_gradient(x) if checks.is_traced(x) else x for x in traced.consts]
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, inputs))


@jax.custom_jvp
def _no_gradient(value: Array) -> Array:
    return value


@_no_gradient.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> Any:
    raise InputError(
        "simulate has no gradient, because choices are not differentiable: JAX would take each "
        "arm as fixed, and give 0 or a wrong slope. Compare values with sweep or tune, or pass "
        "them through jax.lax.stop_gradient"
    )


def _play(words: Array, policy: Policy, env: Environment, horizon: int) -> Trace:
    world = one.make_world(env, one.as_key(words))

    def play(run: one.Run, now: tuple[Array, one.RoundDraws]) -> tuple[one.Run, Any]:
        run, _, _ = one.play(policy, env, world, run, *now)
        return run, (jnp.where(run.failed_at == 0, run.regret, jnp.nan), run.arm, run.reward)

    def play_some(run: one.Run, rounds: Array) -> tuple[one.Run, Any]:
        return lax.scan(play, run, (rounds, jax.vmap(lambda t: one.deal(env, world, t))(rounds)))

    most = max(1, NUMBERS_AHEAD // math.prod(env.shape))
    ahead = max(count for count in range(1, most + 1) if horizon % count == 0)
    rounds = jnp.arange(1, horizon + 1, dtype=jnp.int32).reshape(-1, ahead)
    run, history = lax.scan(play_some, one.start(policy, env), rounds)
    regret, arm, reward = map(jnp.ravel, history)
    failed_at = one.record(policy, world, run, rounds[-1, -1]).failed_at  # the last state, too
    regret = regret.at[-1].set(jnp.where(failed_at == 0, regret[-1], jnp.nan))
    return Trace(regret, arm, reward, run.state, failed_at)
