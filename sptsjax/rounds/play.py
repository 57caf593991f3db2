"""One round of one run. Everything that simulates is a loop over `play_round`."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core.errors import InputError
from sptsjax.core.numerics import compensated_add
from sptsjax.core.trees import types_of
from sptsjax.core.types import Key, KeyWords, PolicyState
from sptsjax.environments.confounders import Situation
from sptsjax.environments.environment import ArmSet, Environment
from sptsjax.policies.base import Policy, check_policy_type
from sptsjax.policies.choice import Decision, Played
from sptsjax.rounds.keys import as_key
from sptsjax.rounds.step import Step, Truth, mean_of


class RunConstants(NamedTuple):
    """What stays fixed through a run: mu, and one key for each stream of randomness."""

    mu: Array
    keys: Key  # of the contexts, the confounder, the noise and the policy


class RoundDraws(NamedTuple):
    """The part of a round that no earlier round affects."""

    arms: ArmSet
    keys: Key  # of the confounder, the noise and the policy


class Run(NamedTuple):
    """What changes from round to round."""

    state: PolicyState
    regret: Array
    regret_lost: Array
    failed_at: Array  # the first round with no valid arm or a non-finite reward, or 0
    nu: Array  # the last three describe the latest round
    arm: Array
    reward: Array


def check_pair(policy: object, env: object) -> None:
    check_policy_type(policy)
    if not isinstance(env, Environment):
        raise InputError(f"env must be an sptsjax.Environment, not {env!r}")


def draw_constants(env: Environment, words: KeyWords) -> RunConstants:
    keys = jax.random.split(as_key(words), 5)
    return RunConstants(env.draw_mu(keys[0]), keys[1:])


def start_run(state: PolicyState) -> Run:
    zero, none = jnp.zeros(()), jnp.zeros((), jnp.int32)
    return Run(state, zero, zero, none, zero, none, zero)


@jax.default_matmul_precision("highest")
def draw_round(env: Environment, constants: RunConstants, t: Array) -> RoundDraws:
    """Each draw of round t depends on the run's key, its stream and t alone."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(constants.keys, t)
    return RoundDraws(env.offer(keys[0], t), keys[1:])


@jax.default_matmul_precision("highest")
def play_round(
    policy: Policy, env: Environment, constants: RunConstants, draws: RoundDraws, run: Run, t: Array
) -> tuple[Run, Step]:
    (contexts, available), (confounder_key, noise_key, policy_key) = draws
    decision = policy.act(policy_key, run.state, contexts, available)
    check_decision(policy, decision, len(contexts))
    means = _means(draws.arms, constants.mu)
    situation = Situation(t, contexts, means, run.nu, run.arm, run.reward)
    nu = _one_number("confounder", env.confounder(confounder_key, situation))

    arm = decision.arm.astype(jnp.int32)
    mean = mean_of(arm, means)
    reward = _one_number("noise", env.noise(noise_key, nu + mean))
    # With no arm the run has failed, and its state no longer matters.
    state = policy.update(run.state, contexts, Played(jnp.maximum(arm, 0), decision.probs), reward)
    check_state_is_kept(policy, run.state, state)

    loss = means.max() - mean
    regret, regret_lost = compensated_add(run.regret, run.regret_lost, loss)
    failed_at = note_failure(run.failed_at, jnp.isfinite(reward + loss + nu), t)
    after = Run(state, regret, regret_lost, failed_at, nu, arm, reward)
    return after, step_of(policy, constants, draws.arms, after, decision.probs, run.state, t)


@jax.default_matmul_precision("highest")
def step_of(
    policy: Policy,
    constants: RunConstants,
    arms: ArmSet,
    run: Run,
    probs: Array,
    previous_state: PolicyState,
    t: Array,
) -> Step:
    """Round t as observers see it, from the `run` that it left."""
    truth = Truth(constants.mu, _means(arms, constants.mu), run.nu)
    outcome = Decision(run.arm, probs), run.reward, run.state, previous_state
    contexts = jnp.where(arms.available[:, None], arms.contexts, 0)  # as the policy saw them
    return Step(t, contexts, arms.available, *outcome, policy, constants.keys[-1], truth)


@jax.default_matmul_precision("highest")
def assess(policy: Policy, mu: Array, run: Run, t: Array) -> tuple[Array, Array]:
    """|mu_hat - mu|, or NaN with no estimate; and `failed_at`, allowing for a spoilt state."""
    mu_hat = policy.estimate(run.state)
    if mu_hat is None or jnp.shape(mu_hat) != mu.shape:  # as under a feature map
        error = jnp.full((), jnp.nan)
        nans = sum((jnp.isnan(leaf).sum() for leaf in jax.tree.leaves(run.state)), jnp.int32(0))
        sound = nans == 0
    else:
        error = jnp.sqrt(((mu_hat - mu) ** 2).sum())
        sound = jnp.isfinite(error)
    return error, note_failure(run.failed_at, sound, t)


def note_failure(failed_at: Array, sound: Array, t: Array) -> Array:
    return jnp.where((failed_at == 0) & ~sound, t, failed_at)


def check_decision(policy: Policy, decision: Decision, arms: int) -> None:
    fault = f"{type(policy).__name__} must choose a sptsjax.Decision(arm, probs)"
    if not isinstance(decision, Decision):
        raise InputError(fault)
    fault += ", with one arm and a probability for each."
    chex.assert_shape(
        list(decision), [(), (arms,)], custom_message=fault, exception_type=InputError
    )


def check_state_is_kept(policy: Policy, state: PolicyState, learned: PolicyState) -> None:
    dtypes = (jax.typeof(leaf).dtype for leaf in jax.tree.leaves(state))
    if any(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes):
        raise InputError("a policy's state cannot hold a typed key; keep jax.random.key_data(key)")
    if (before := types_of(state)) != (after := types_of(learned)):
        raise InputError(
            f"{type(policy).__name__}'s state must keep its shapes and dtypes, but it starts as "
            f"{before} and becomes {after}; start it with arrays such as jnp.zeros(())"
        )


def _means(arms: ArmSet, mu: Array) -> Array:
    return jnp.where(arms.available, arms.contexts @ mu, -jnp.inf)


def _one_number(name: str, value: Array) -> Array:
    if jnp.shape(value) != ():
        raise InputError(f"{name} must return one number, not shape {jnp.shape(value)}")
    return jnp.asarray(value, float)
