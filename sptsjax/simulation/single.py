"""`simulate`: one run, as a pure function."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import valid_jaxtype

from sptsjax.core import checks, lapack, meshes
from sptsjax.core.captured import watching_jit
from sptsjax.core.errors import InputError
from sptsjax.core.trees import leaves_by_path, types_of
from sptsjax.core.types import Key, KeyWords, PolicyState, PyTree
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds.assessment import assess
from sptsjax.rounds.observers import Memory, Observe, add_step, as_observers, read_all
from sptsjax.rounds.play import (
    RoundDraws,
    Run,
    RunConstants,
    check_pair,
    draw_constants,
    draw_round,
    play_round,
)
from sptsjax.runtime.source import Configuration
from sptsjax.simulation.batching import scan_rounds
from sptsjax.simulation.recurrence import first_carry

MAX_TRACED_HORIZON = 200_000_000  # a trace keeps every round
MAX_OBSERVED_NUMBERS = 10**9
NUMBERS_AHEAD = 512  # small draws cost less when several rounds' are made together

_Carry = tuple[Run, dict[str, Memory]]


class Trace(NamedTuple):
    """One run, as `simulate` returns it.

    Attributes:
        regret: (horizon,), cumulative. It is NaN from `failed_at` on.
        arm: (horizon,), the arm played in each round.
        reward: (horizon,).
        state: the policy's state after the last round.
        failed_at: (), the first round with no valid arm or a non-finite reward, or else 0.
        observed: for each observer's name, (horizon,) and then the shape of its value. These too
            are NaN from `failed_at` on.

    Example:
        >>> trace = sx.simulate(jax.random.key(0), sx.LinUCB(), sx.kim_paik(), 50)
        >>> trace.arm.shape, trace.state.B.shape, int(trace.failed_at)
        ((50,), (10, 10), 0)
    """

    regret: Array
    arm: Array
    reward: Array
    state: PolicyState
    failed_at: Array
    observed: dict[str, Array]


def simulate(
    key: Key,
    policy: Policy,
    env: Environment,
    horizon: int,
    observe: Observe = None,
    state: PolicyState = None,
) -> Trace:
    """Play one run, and keep every round of it.

    This is a pure function, so it works under `jit` and `vmap`. It refuses `grad`, because choices
    are not differentiable. On a CPU or a recent GPU, a `vmap` of it runs on `sweep`'s engine.

    Args:
        key: any JAX key. With `run_key(seed, k)`, this is run k of a sweep with that seed.
        policy: what chooses the arms.
        env: what draws the contexts and the rewards.
        horizon: how many rounds to play.
        observe: a name for each function of a `Step` to record, or for a `Total` of one.
        state: where the policy starts, such as the last state of another run. By default it is
            `policy.init(dim)`. The environment starts at round 1 all the same, so pass a new key
            for new draws.

    Example:
        >>> policy, env = sx.LinUCB(), sx.kim_paik()
        >>> first = sx.simulate(jax.random.key(0), policy, env, 50)
        >>> second = sx.simulate(jax.random.key(1), policy, env, 50, state=first.state)
        >>> int(second.state.t)
        100
    """
    check_pair(policy, env)
    horizon = checks.integer("horizon", horizon, 1, MAX_TRACED_HORIZON)
    observers = as_observers(observe)
    if not all(map(valid_jaxtype, jax.tree.leaves(state))):
        raise InputError(f"state must be a policy's state, such as trace.state, not {state!r:.80}")
    with jax.threefry_partitionable(True):
        play = meshes.on_any_mesh(_simulate)
        trace = play(Configuration(policy, env, observers), _words(key), state, horizon)
    return trace._replace(observed={name: trace.observed[name] for name in observers})


def _words(key: Key) -> KeyWords:
    """Two words of any key, so that draws do not depend on the user's default generator."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        key, dtype = jax.random.key_data(key), jnp.uint32
    if dtype != jnp.uint32 or key.ndim != 1:
        raise InputError("key must be one JAX key, such as jax.random.key(0); vmap over several")
    return key[-2:]


@functools.partial(watching_jit, static=(3,))
def _simulate(
    configuration: Configuration, words: KeyWords, state: PolicyState, horizon: int
) -> Trace:
    # Every number that the run reads becomes an input, be it a field or closed over by a function.
    play = lapack.guarded(functools.partial(_play, words, configuration, state, horizon))
    traced, shapes = jax.make_jaxpr(play, return_shape=True)()
    inputs = [_no_gradient(x) if checks.is_traced(x) else x for x in traced.consts]
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, inputs))


@jax.custom_jvp
def _no_gradient(value: Array) -> Array:
    return value


@_no_gradient.defjvp
def _refuse_gradient(primals: PyTree, tangents: PyTree) -> PyTree:
    raise InputError(
        "simulate has no gradient, because choices are not differentiable: JAX would take each "
        "arm as fixed, and give 0 or a wrong slope. Compare values with sweep or tune, or pass "
        "them through jax.lax.stop_gradient"
    )


def _play(words: KeyWords, configuration: Configuration, state: PolicyState, horizon: int) -> Trace:
    policy, env, observers = configuration

    def play(
        constants: RunConstants, carry: _Carry, now: tuple[RoundDraws, Array]
    ) -> tuple[_Carry, PyTree]:
        draws, t = now
        run, step = play_round(policy, env, constants, draws, carry[0], t, state is None)
        memories = add_step(observers, carry[1], step)
        curves = run.regret, read_all(observers, memories, step)
        _check_size(curves[1], horizon)
        _, arm, reward, _ = run.latest
        return (run, memories), (_unless_failed(run.failed_at, curves), arm, reward)

    def play_one(words: KeyWords, carry: _Carry, t: Array) -> tuple[_Carry, PyTree]:
        constants = draw_constants(env, words)
        return play(constants, carry, (draw_round(env, constants, t), t))

    def play_all(words: KeyWords, carry: _Carry) -> tuple[_Carry, PyTree]:
        constants = draw_constants(env, words)

        def play_some(carry: _Carry, rounds: Array) -> tuple[_Carry, PyTree]:
            draws = jax.vmap(lambda t: draw_round(env, constants, t))(rounds)
            return meshes.scan(functools.partial(play, constants), carry, (draws, rounds))

        most = max(1, NUMBERS_AHEAD // math.prod(env.shape))
        ahead = max(count for count in range(1, most + 1) if horizon % count == 0)
        rounds = jnp.arange(1, horizon + 1, dtype=jnp.int32).reshape(-1, ahead)
        carry, history = meshes.scan(play_some, carry, rounds)
        return carry, jax.tree.map(lambda x: x.reshape(horizon, *x.shape[2:]), history)

    def start() -> _Carry:
        return first_carry(configuration)[:2]

    run, memories = start()
    if state is not None:
        run = run._replace(state=_conformed(state, run.state, policy))
    last, (curves, arm, reward) = scan_rounds(play_all, play_one, start, words, (run, memories))
    run = last[0]

    constants = draw_constants(env, words)
    _, failed_at = assess(policy, env, constants, run, jnp.int32(horizon))  # the last state, too
    regret, observed = jax.tree.map(
        lambda x: x.at[-1].set(_unless_failed(failed_at, x[-1])), curves
    )
    return Trace(regret, arm, reward, run.state, failed_at, observed)


def _unless_failed(failed_at: Array, values: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.where(failed_at == 0, x, jnp.nan), values)


def _check_size(observed: dict[str, Array], horizon: int) -> None:
    if (numbers := horizon * sum(x.size for x in observed.values())) > MAX_OBSERVED_NUMBERS:
        raise InputError(
            f"the observers would keep {numbers:,} numbers, and the limit is "
            f"{MAX_OBSERVED_NUMBERS:,}; use sweep, which keeps only some of the rounds"
        )


def _conformed(state: PolicyState, first: PolicyState, policy: Policy) -> PolicyState:
    """`state` in the classes and dtypes of `first`, which one from a store may not have."""
    given, models = leaves_by_path(state), leaves_by_path(first)

    def fits(x: Array, model: Array) -> bool:
        is_float, wants_float = (
            jnp.issubdtype(jnp.result_type(y), jnp.inexact) for y in (x, model)
        )
        return jnp.shape(x) == jnp.shape(model) and (wants_float or not is_float)

    if given.keys() != models.keys() or not all(fits(given[at], x) for at, x in models.items()):
        raise InputError(
            f"state must be like the one that {type(policy).__name__} starts with in this "
            f"environment, {types_of(first)}, and not {types_of(state)}; take it from a run of "
            "this policy, or change fields of policy.init(dim) with _replace"
        )
    leaves = [jnp.asarray(given[at], jnp.result_type(y)) for at, y in models.items()]
    return jax.tree.unflatten(jax.tree.structure(first), leaves)
