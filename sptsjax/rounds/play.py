"""One round of one run. Everything that simulates is a loop over `play_round`."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import rows
from sptsjax.core.errors import InputError
from sptsjax.core.numerics import compensated_add
from sptsjax.core.trees import types_of
from sptsjax.core.types import Key, KeyWords, PolicyState, PyTree
from sptsjax.environments.confounders import Situation
from sptsjax.environments.environment import ArmSet, Environment
from sptsjax.environments.users import Visit
from sptsjax.policies.base import Policy, check_policy_type
from sptsjax.policies.by_arm import by_arm_if_quicker
from sptsjax.policies.choice import Decision, Played
from sptsjax.policies.contract import check_decision, checked_update
from sptsjax.rounds.keys import as_key
from sptsjax.rounds.step import Step, Truth, mean_of


class RunConstants(NamedTuple):
    """What stays fixed through a run: mu, and one key for each stream of randomness."""

    mu_of: Callable[[Array], Array | None]  # each user
    keys: Key  # of the contexts, the confounder, the noise and the policy
    users_key: Key


class RoundDraws(NamedTuple):
    """The part of a round that no earlier round affects."""

    visit: Visit
    arms: ArmSet
    keys: Key  # of the confounder, the noise and the policy


class Past(NamedTuple):
    """What a confounder knows of a user's previous round."""

    nu: Array
    arm: Array
    reward: Array
    memory: PyTree


class Run(NamedTuple):
    """What changes from round to round."""

    state: PolicyState
    regret: Array
    regret_lost: Array
    failed_at: Array  # the first round with no valid arm or a non-finite reward, or 0
    latest: Past
    by_user: Past | None  # a stack, if there are users


def check_pair(policy: object, env: object) -> None:
    check_policy_type(policy)
    if not isinstance(env, Environment):
        raise InputError(f"env must be an sptsjax.Environment, not {env!r}")


def draw_constants(env: Environment, words: KeyWords) -> RunConstants:
    keys = jax.random.split(as_key(words), 6)
    return RunConstants(env.draw_mu(keys[0]), keys[1:5], keys[5])


def start_run(policy: Policy, env: Environment) -> Run:
    (_, dim), zero, none = env.shape, jnp.zeros(()), jnp.zeros((), jnp.int32)
    memory = jax.tree.map(jnp.asarray, (_first_memory(env) or tuple)())
    past = Past(zero, none, zero, memory)
    if env.users is None:
        return Run(policy.init(dim), zero, zero, none, past, None)
    state = policy.init(dim, users=env.users.count, graph=env.users.graph)
    return Run(state, zero, zero, none, past, rows.stacked(past, env.users.count, "users"))


@jax.default_matmul_precision("highest")
def draw_round(env: Environment, constants: RunConstants, t: Array) -> RoundDraws:
    """Each draw of round t depends on the run's key, its stream and t alone."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(constants.keys, t)
    visit = Visit(jnp.zeros((), jnp.int32))
    if env.users is not None:
        visit = env.users.visit(jax.random.fold_in(constants.users_key, t), t)
    arms = env.offer(keys[0], visit.user, t)
    if visit.present is not None:
        is_control = jnp.arange(len(arms.available)) == 0
        available = jnp.where(visit.present, arms.available, is_control)
        arms = arms._replace(available=available & visit.is_sound)
    return RoundDraws(visit, arms, keys[1:])


@jax.default_matmul_precision("highest")
def play_round(
    policy: Policy,
    env: Environment,
    constants: RunConstants,
    draws: RoundDraws,
    run: Run,
    t: Array,
    began_afresh: bool = True,
) -> tuple[Run, Step]:
    (user, present, _), (contexts, available, _), (confounder_key, noise_key, policy_key) = draws
    served = policy.for_user(user)
    if began_afresh and env.has_separate_arms:  # a B that was given may be any matrix
        served = by_arm_if_quicker(served, contexts.shape[1])
    decision = served.act(policy_key, run.state, contexts, available)
    check_decision(policy, decision, len(contexts))
    means = env.mean_rewards(draws.arms, constants.mu_of(user), user, t)
    past = run.latest if run.by_user is None else rows.read(run.by_user, user)
    situation = Situation(t, contexts, means, past.nu, past.arm, past.reward, user, past.memory)
    nu, memory = _confound(env, confounder_key, situation)

    arm = decision.arm.astype(jnp.int32)
    mean = mean_of(arm, means)
    reward = _one_number("noise", env.noise(noise_key, nu + mean))
    # With no arm the run has failed, and its state no longer matters.
    lesson: Decision = Played(jnp.maximum(arm, 0), decision.probs)
    if present is not None:
        lesson = Decision(jnp.where(present, arm, -1), decision.probs)
    state = checked_update(served, run.state, contexts, lesson, reward)

    loss = means.max() - mean
    regret, regret_lost = compensated_add(run.regret, run.regret_lost, loss)
    failed_at = note_failure(run.failed_at, jnp.isfinite(reward + loss + nu), t)
    latest = Past(nu, arm, reward, memory)
    by_user = run.by_user and rows.written(run.by_user, user, latest, past)
    after = Run(state, regret, regret_lost, failed_at, latest, by_user)
    return after, step_of(policy, env, constants, draws, after, decision.probs, run.state, t)


@jax.default_matmul_precision("highest")
def step_of(
    policy: Policy,
    env: Environment,
    constants: RunConstants,
    draws: RoundDraws,
    run: Run,
    probs: Array,
    previous_state: PolicyState,
    t: Array,
) -> Step:
    """Round t as observers see it, from the `run` that it left."""
    (user, present, _), arms, _ = draws
    nu, arm, reward, _ = run.latest
    mu = constants.mu_of(user)
    truth = Truth(mu, env.mean_rewards(arms, mu, user, t), nu)
    outcome = Decision(arm, probs), reward, run.state, previous_state
    contexts = jnp.where(arms.available[:, None], arms.contexts, 0)  # as the policy saw them
    visit = user, jnp.bool(True) if present is None else present, env.users and env.users.count
    return Step(t, contexts, arms.available, *outcome, policy, constants.keys[-1], *visit, truth)


def note_failure(failed_at: Array, sound: Array, t: Array) -> Array:
    return jnp.where((failed_at == 0) & ~sound, t, failed_at)


def _first_memory(env: Environment) -> Callable[[], PyTree] | None:
    start = getattr(env.confounder, "start", None)
    return start if inspect.ismethod(start) else None  # a field may have that name


def _confound(env: Environment, key: Key, situation: Situation) -> tuple[Array, PyTree]:
    returned = env.confounder(key, situation)
    if not _first_memory(env):
        returned = returned, ()
    elif not isinstance(returned, tuple) or len(returned) != 2:
        raise InputError("a confounder that has a method start must return the pair (nu, memory)")
    if (before := types_of(situation.memory)) != (after := types_of(returned[1])):
        raise InputError(
            f"the confounder's memory must keep its shapes and dtypes, but it starts as {before} "
            f"and becomes {after}; start it with arrays such as jnp.zeros(())"
        )
    return _one_number("confounder", returned[0]), returned[1]


def _one_number(name: str, value: Array) -> Array:
    if jnp.shape(value) != ():
        raise InputError(f"{name} must return one number, not shape {jnp.shape(value)}")
    return jnp.asarray(value, float)
