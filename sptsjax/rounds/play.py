"""One round of one run. Everything that simulates is a loop over `play`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.numerics import compensated_add
from sptsjax.environments.confounders import Situation
from sptsjax.environments.environment import ArmSet, Environment
from sptsjax.policies.base import Policy, check_policy_type, in_a_round
from sptsjax.policies.choice import Decision


class RunConstants(NamedTuple):
    """What stays fixed through a run: mu, and one key for each stream of randomness."""

    mu: Array
    keys: Array  # of the contexts, the confounder, the noise and the policy


class RoundDraws(NamedTuple):
    """The part of a round that no earlier round affects."""

    offer: ArmSet
    keys: Array  # of the confounder, the noise and the policy


class Run(NamedTuple):
    """What changes from round to round."""

    state: Any  # the policy's
    regret: Array
    regret_lost: Array
    failed_at: Array  # the first round with no valid arm or a non-finite reward, or 0
    nu: Array  # the last three describe the latest round
    arm: Array
    reward: Array


class Record(NamedTuple):
    """What a sweep keeps of a run at each recorded round."""

    regret: Array  # cumulative
    error: Array  # |mu_hat - mu|_2; NaN for a policy with no estimate of mu
    failed_at: Array


def run_key(seed: int, run: int | Array) -> Array:
    """The key of run number `run` in a sweep with this `seed`: give it to `simulate`."""
    return jax.random.fold_in(as_key(seed_words(seed)), run)


def seed_words(seed: int) -> np.ndarray:
    return np.array(divmod(checks.integer("seed", seed, 0, 2**64 - 1), 2**32), np.uint32)


def as_key(words: Any) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def check_pair(policy: Any, env: Any) -> None:
    check_policy_type(policy)
    if not isinstance(env, Environment):
        raise InputError(f"env must be an sptsjax.Environment, not {env!r}")


def make_world(env: Environment, key: Array) -> RunConstants:
    keys = jax.random.split(key, 5)
    return RunConstants(env.draw_mu(keys[0]), keys[1:])


def start(policy: Policy, env: Environment) -> Run:
    zero, none = jnp.zeros(()), jnp.zeros((), jnp.int32)
    return Run(policy.init(env.shape[1]), zero, zero, none, zero, none, zero)


@jax.default_matmul_precision("highest")
def deal(env: Environment, world: RunConstants, t: Array) -> RoundDraws:
    """Each draw of round t depends on the run's key, its stream and t alone."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(world.keys, t)
    return RoundDraws(env.offer(keys[0], t), keys[1:])


@jax.default_matmul_precision("highest")
@in_a_round()
def play(
    policy: Policy,
    env: Environment,
    world: RunConstants,
    run: Run,
    t: Array,
    dealt: RoundDraws | None = None,
) -> tuple[Run, ArmSet, Decision]:
    """Play round t, which may have been dealt beforehand."""
    offer, (confounder_key, noise_key, policy_key) = dealt or deal(env, world, t)
    contexts, available = offer
    decision = policy.act(policy_key, run.state, contexts, available)
    if not isinstance(decision, Decision):
        raise InputError(f"{type(policy).__name__} must choose a sptsjax.Decision(arm, probs)")
    means = jnp.where(available, contexts @ world.mu, -jnp.inf)
    situation = Situation(t, contexts, means, run.nu, run.arm, run.reward)
    nu = _one_number("confounder", env.confounder(confounder_key, situation))

    arm = decision.arm.astype(jnp.int32)
    mean = jnp.where(jnp.arange(len(means)) == arm, means, -jnp.inf).max()  # -inf if invalid
    reward = _one_number("noise", env.noise(noise_key, nu + mean))
    state = policy.update(run.state, contexts, decision, reward)

    loss = means.max() - mean
    regret, regret_lost = compensated_add(run.regret, run.regret_lost, loss)
    failed_at = _note_failure(run.failed_at, jnp.isfinite(reward + loss + nu), t)
    return Run(state, regret, regret_lost, failed_at, nu, arm, reward), offer, decision


@jax.default_matmul_precision("highest")
def record(policy: Policy, world: RunConstants, run: Run, t: Array) -> Record:
    mu_hat = policy.estimate(run.state)
    if mu_hat is None or jnp.shape(mu_hat) != world.mu.shape:  # as under a feature map
        error = jnp.full((), jnp.nan)
        nans = sum((jnp.isnan(leaf).sum() for leaf in jax.tree.leaves(run.state)), jnp.int32(0))
        sound = nans == 0
    else:
        error = jnp.sqrt(((mu_hat - world.mu) ** 2).sum())
        sound = jnp.isfinite(error)
    return Record(run.regret, error, _note_failure(run.failed_at, sound, t))


def _note_failure(failed_at: Array, sound: Array, t: Array) -> Array:
    return jnp.where((failed_at == 0) & ~sound, t, failed_at)


def _one_number(name: str, value: Any) -> Array:
    if jnp.shape(value) != ():
        raise InputError(f"{name} must return one number, not shape {jnp.shape(value)}")
    return jnp.asarray(value, float)
