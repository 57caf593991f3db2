"""The contract that every policy keeps, as a check that users can run on their own."""

import functools
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from sptsjax import checks
from sptsjax.environments.contexts import Ball
from sptsjax.environments.environment import Environment
from sptsjax.errors import InputError
from sptsjax.policies.base import Policy, in_a_round
from sptsjax.policies.choice import Decision
from sptsjax.round import check_pair
from sptsjax.simulation import simulate

DRAWS = 4096  # for each distribution that is checked
RUNS, HORIZON = 16, 100

# These programs run for a moment, so optimising them would take longer than it saves.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def check_policy(policy: Policy, *, arms: int | Sequence[int] = (2, 5), dim: int = 3) -> None:
    """Raise `AssertionError`, naming the fault, unless `policy` keeps the contract:

    - it runs under `jit`, `vmap` and `scan`, with its float fields traced, and stays finite
    - `update` keeps the state's structure, shapes and dtypes
    - `probs` is a distribution, and on average it is how often `act` and `pick` play each arm
    - a masked arm is never played, and changes nothing
    - arms with equal contexts are played equally often (arm 0 may be special)
    - with no confounder, it plays no worse than chance and its estimate does not oppose mu

    The seeds are fixed. Give one number for `arms` if the policy works with no other.
    """
    counts = sorted({checks.integer("arms", n, 2, 1000) for n in np.ravel(arms).tolist()})
    if not counts:
        raise InputError("arms must list at least one number of arms")
    dim = checks.integer("dim", dim, 1, 256)
    env = Environment(Ball(counts[-1], dim), np.full(dim, dim**-0.5))
    check_pair(policy, env)

    rng = np.random.default_rng(0)
    fresh = policy.init(dim)
    for count in counts:
        _check_shapes(policy, fresh, np.zeros((count, dim)))
    for state in (fresh, _check_runs(policy, env)):
        for _ in range(3):
            contexts = rng.uniform(-1, 1, (counts[-1], dim)) / dim**0.5
            for count in counts:
                _check_choices(policy, state, contexts[:count])
                _check_masking(policy, state, contexts, count)


def _require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)


def _numbers(state: Any) -> np.ndarray:
    leaves = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.number)]
    return np.concatenate([[], *map(np.ravel, leaves)])


@in_a_round()
def _check_shapes(policy: Policy, state: Any, contexts: np.ndarray) -> None:
    decision = jax.eval_shape(Policy.act, policy, jax.random.key(0), state, contexts)
    _require(isinstance(decision, Decision), "choose must return a Decision(arm, probs)")
    arm, probs = decision
    _require(arm.shape == () and arm.dtype.kind in "iu", "arm must be one integer")
    chex.assert_shape(
        probs, contexts.shape[:1], custom_message="probs must have one entry for each arm"
    )
    before = _layout(jax.eval_shape(lambda: state))
    after = _layout(jax.eval_shape(Policy.update, policy, state, contexts, decision, 0.0))
    _require(before == after, f"learn must keep the state's layout, {before}, but gave {after}")


def _check_runs(policy: Policy, env: Environment) -> Any:
    """Simulate, and return the state in which the first run ended."""
    trace, mu_hat = jax.device_get(_simulate_often(policy, env))
    _require(
        trace.failed_at == 0,
        f"the policy must play a valid arm, but did not in round {np.max(trace.failed_at)}",
    )
    _require(~np.isnan(_numbers(trace.state)), "the state must not hold NaN")
    regret, chance = trace.regret[:, -1].mean(), HORIZON * _regret_of_chance(*env.shape)
    _require(
        regret < 1.2 * chance,
        f"the policy must not play worse than chance, but its regret over {HORIZON} rounds is "
        f"{regret:.1f} against {chance:.1f}; is a sign wrong?",
    )
    if mu_hat is not None:
        _require(np.mean(mu_hat, 0) @ env.mu > -0.05, "the estimate must not point away from mu")
    return jax.tree.map(lambda leaf: leaf[0], trace.state)


def _regret_of_chance(arms: int, dim: int) -> float:
    """Of uniform play in one round, for contexts in the unit ball and a unit mu."""
    # A coordinate of a point in the ball is a stretched Beta((dim + 1) / 2, (dim + 1) / 2).
    means = 2 * np.random.default_rng(0).beta((dim + 1) / 2, (dim + 1) / 2, (DRAWS, arms)) - 1
    return means.max(1).mean()


@_jit
def _simulate_often(policy: Policy, env: Environment) -> Any:
    def run(key: jax.Array) -> Any:
        trace = simulate(key, policy, env, HORIZON)
        return trace, policy.estimate(trace.state)

    return jax.vmap(run)(jax.random.split(jax.random.key(0), RUNS))


@_jit
def _decide_often(policy: Policy, state: Any, contexts: Any, available: Any) -> Any:
    def decide(key: jax.Array) -> Any:
        picked = policy.pick(key, state, jnp.where(available[:, None], contexts, 0), available)
        return *policy.act(key, state, contexts, available), picked

    return jax.vmap(decide)(jax.random.split(jax.random.key(1), DRAWS))


def _plays(policy: Policy, state: Any, contexts: np.ndarray, available: np.ndarray) -> np.ndarray:
    """Check many decisions on one offer, and return the arms played as one-hot rows."""
    arms, probs, picks = map(np.asarray, _decide_often(policy, state, contexts, available))
    _require(np.isfinite(probs), f"probs must be finite, but is not for contexts\n{contexts}")
    _require(probs >= 0, "probs must not be negative")
    _require(abs(probs.sum(1) - 1) < 1e-4, f"probs must sum to 1, not {probs[0].sum():.5f}")
    _require(probs[:, ~available] == 0, "a masked arm must have probability 0")
    for method, chosen in (("pick", picks), ("choose", arms)):
        _require(np.isin(chosen, np.flatnonzero(available)), f"{method} must play an available arm")
        played = (chosen[:, None] == np.arange(len(contexts))).astype(float)
        _require(
            _agree(played, probs),
            f"probs must be the distribution of the arm, but averages {probs.mean(0).round(3)} "
            f"where {method} plays {played.mean(0).round(3)}",
        )
    return played


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether paired samples of numbers in [0, 1] have equal means, to five standard errors."""
    gaps = first - second
    return bool(np.all(abs(gaps.mean(0)) <= 5 * gaps.std(0) / DRAWS**0.5 + 15 / DRAWS))


def _check_choices(policy: Policy, state: Any, contexts: np.ndarray) -> None:
    index = np.arange(len(contexts))
    for available in (index >= 0, index == 0, index == index[-1], index % 2 == 0):
        _plays(policy, state, contexts, available)
    _plays(policy, state, np.zeros_like(contexts), index >= 0)
    tied = _plays(policy, state, contexts[np.minimum(index, 1)], index > 0)[:, 1:]
    _require(
        _agree(tied, tied[:, :1]),
        f"ties must be broken uniformly, but equal arms are played {tied.mean(0).round(3)}",
    )


def _check_masking(policy: Policy, state: Any, contexts: np.ndarray, count: int) -> None:
    """Masking all but the first `count` arms must be the same as leaving them out."""
    available = np.arange(len(contexts)) < count
    if not available.all():
        masked = _plays(policy, state, contexts, available)[:, :count]
        absent = _plays(policy, state, contexts[:count], available[:count])
        _require(_agree(masked, absent), "masked arms must not change how the others are played")

    available[-1] = False
    decision = policy.act(jax.random.key(2), state, contexts, available)
    other = np.where(available[:, None], contexts, 100.0)
    one, two = (_numbers(policy.update(state, x, decision, 0.5)) for x in (contexts, other))
    _require(np.allclose(one, two, 1e-4, 1e-6), "a masked arm's context must not affect learning")
