"""The contract that every policy keeps, as a check that users can run on their own."""

import functools
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval
from jax.typing import ArrayLike

from sptsjax.core import checks, lapack
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours
from sptsjax.core.trees import types_of
from sptsjax.core.types import Key, PolicyState
from sptsjax.environments.contexts import Ball, FixedArms
from sptsjax.environments.environment import Environment
from sptsjax.environments.noise import BernoulliRewards
from sptsjax.policies.base import Policy, check_policy_type
from sptsjax.policies.choice import Decision
from sptsjax.policies.delegating import Delegating, ForUser
from sptsjax.simulation.single import Trace, simulate

__all__ = ["check_policy"]

DRAWS = 4096  # for each distribution that is checked
RUNS, HORIZON = 16, 100
ADVICE = "; if it needs indicators for contexts and rewards of 0 or 1, pass contextual=False"

# These programs run for a moment, so optimising them would take longer than it saves.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def check_policy(
    policy: Policy,
    *,
    arms: int | Sequence[int] | None = None,
    dim: int | None = None,
    contextual: bool | None = None,
) -> None:
    """Check that a policy keeps the contract on which sweeps and replay rely.

    - It runs under `jit`, `vmap` and `scan`, with its float fields traced, and stays finite.
    - `update` keeps the state's structure, shapes and dtypes.
    - `probs` is a distribution, and on average it is how often `act` and `pick` play each arm.
    - An arm that is not available is never played, and changes nothing.
    - Arms that it cannot tell apart are played equally often, though arm 0 may be special.
    - With no confounder, it plays no worse than chance, and its estimate does not oppose mu.

    The seeds are fixed, so the same policy always gets the same answer.

    Args:
        policy: the policy to check.
        arms: the number of arms to try, or several numbers. The default is the policy's own field
            `arms` if it has one, and otherwise 2 and 5.
        dim: the length of a context, which is 3 by default.
        contextual: pass False for a policy that learns about each arm by its number, as a
            Beta-Bernoulli sampler does. It then meets indicators for contexts, and rewards of 0
            or 1. By default, this is whether its choice reads the contexts.

    Raises:
        AssertionError: if the policy breaks the contract. The message names the fault.

    Example:
        >>> class Careless(sx.Uniform):
        ...     def choose(self, key, state, contexts, available):
        ...         return sx.Decision(arm=jnp.zeros(()), probs=available / available.sum())
        >>> sx.testing.check_policy(Careless())
        Traceback (most recent call last):
        AssertionError: arm must be one integer
    """
    check_policy_type(policy)
    if isinstance(policy, Delegating) and policy.needs_users:
        policy = _OneOfTwo(policy)
    arms = getattr(policy, "arms", (2, 5)) if arms is None else arms
    counts = sorted({checks.integer("arms", n, 2, 1000) for n in np.ravel(arms).tolist()})
    if not counts:
        raise InputError("arms must list at least one number of arms")
    dim = None if dim is None else checks.integer("dim", dim, 1, 256)
    if contextual is None:
        contextual = _reads_contexts(policy, counts[-1], dim or counts[-1])
    if contextual:
        _check_on_contexts(policy, counts, dim or 3)
    else:
        for count in counts:
            _check_on_numbered_arms(policy, count, max(count, dim or 0))


class _OneOfTwo(ForUser):
    """A policy that tells users apart, as the second of two neighbours meets it."""

    user: int = 1

    def start_among(self, dim: int, users: int | None, graph: Neighbours | None) -> PolicyState:
        return self.policy.init(dim, users=2, graph=1 - np.eye(2))


def _reads_contexts(policy: Policy, arms: int, dim: int) -> bool:
    def decide(contexts: jax.Array, state: PolicyState) -> Decision:
        return policy.act(jax.random.key(0), state, contexts)

    try:
        jaxpr = jax.make_jaxpr(decide)(np.zeros((arms, dim)), policy.init(dim)).jaxpr
    except (TypeError, ValueError):  # it needs contexts of another length
        return True
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return used[0]


def _check_on_contexts(policy: Policy, counts: list[int], dim: int) -> None:
    env = Environment(Ball(counts[-1], dim), np.full(dim, dim**-0.5))
    rng, fresh = np.random.default_rng(0), policy.init(dim)
    for count in counts:
        _check_shapes(policy, fresh, np.zeros((count, dim)))
    for state in (fresh, _check_runs(policy, env, _regret_of_chance(*env.shape))):
        for _ in range(3):
            contexts = rng.uniform(-1, 1, (counts[-1], dim)) / dim**0.5
            for count in counts:
                _check_choices(policy, state, contexts[:count])
                _check_ties(policy, state, contexts[np.minimum(np.arange(count), 1)])
                _plays(policy, state, np.zeros((count, dim)), np.ones(count, bool))
                _check_masking(policy, state, contexts, count)


def _check_on_numbered_arms(policy: Policy, arms: int, dim: int) -> None:
    contexts, rates = np.eye(arms, dim), np.linspace(0.2, 0.8, arms)
    env = Environment(FixedArms(contexts), rates @ contexts, noise=BernoulliRewards())
    fresh = policy.init(dim)
    _check_shapes(policy, fresh, contexts)
    _check_ties(policy, fresh, contexts)  # later, their rewards tell the arms apart
    for state in (fresh, _check_runs(policy, env, rates.max() - rates.mean())):
        _check_choices(policy, state, contexts)
        _check_masking(policy, state, contexts, arms)


def _require(holds: ArrayLike, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def _numbers(state: PolicyState) -> np.ndarray:
    leaves = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.number)]
    return np.concatenate([[], *map(np.ravel, leaves)])


def _check_shapes(policy: Policy, state: PolicyState, contexts: np.ndarray) -> None:
    decision = jax.eval_shape(Policy.act, policy, jax.random.key(0), state, contexts)
    _require(isinstance(decision, Decision), "choose must return a Decision(arm, probs)")
    arm, probs = decision
    _require(arm.shape == () and arm.dtype.kind in "iu", "arm must be one integer")
    chex.assert_shape(
        probs, contexts.shape[:1], custom_message="probs must have one entry for each arm"
    )
    before = types_of(jax.eval_shape(lambda: state))
    after = types_of(jax.eval_shape(Policy.update, policy, state, contexts, decision, 0.0))
    _require(before == after, f"learn must keep the state's layout, {before}, but gave {after}")


def _check_runs(policy: Policy, env: Environment, loss_by_chance: float) -> PolicyState:
    """Simulate, and return the state in which the first run ended."""
    trace, mu_hat = jax.device_get(_simulate_often(policy, env))
    _require(
        trace.failed_at == 0,
        f"the policy must play a valid arm, but did not in round {np.max(trace.failed_at)}"
        + ADVICE * isinstance(env.contexts, Ball),
    )
    _require(~np.isnan(_numbers(trace.state)), "the state must not hold NaN")
    regret, chance = trace.regret[:, -1].mean(), HORIZON * loss_by_chance
    _require(
        regret < 1.2 * chance,
        f"the policy must not play worse than chance, but its regret over {HORIZON} rounds is "
        f"{regret:.1f} against {chance:.1f}; is a sign wrong?",
    )
    if mu_hat is not None and mu_hat.shape[1:] == env.mu.shape:
        _require(np.mean(mu_hat, 0) @ env.mu > -0.05, "the estimate must not point away from mu")
    return jax.tree.map(lambda leaf: leaf[0], trace.state)


def _regret_of_chance(arms: int, dim: int) -> float:
    """Of uniform play in one round, for contexts in the unit ball and a unit mu."""
    # A coordinate of a point in the ball is a stretched Beta((dim + 1) / 2, (dim + 1) / 2).
    means = 2 * np.random.default_rng(0).beta((dim + 1) / 2, (dim + 1) / 2, (DRAWS, arms)) - 1
    return means.max(1).mean()


@_jit
@lapack.guarded
def _simulate_often(policy: Policy, env: Environment) -> tuple[Trace, jax.Array | None]:
    def run(key: Key) -> tuple[Trace, jax.Array | None]:
        trace = simulate(key, policy, env, HORIZON)
        return trace, policy.estimate(trace.state)

    return jax.vmap(run)(jax.random.split(jax.random.key(0), RUNS))


@_jit
@lapack.guarded
def _decide_often(
    policy: Policy, state: PolicyState, contexts: jax.Array, available: jax.Array
) -> tuple[jax.Array, ...]:
    def decide(key: Key) -> tuple[jax.Array, ...]:
        picked = policy.pick(key, state, jnp.where(available[:, None], contexts, 0), available)
        return *policy.act(key, state, contexts, available), picked

    return jax.vmap(decide)(jax.random.split(jax.random.key(1), DRAWS))


def _plays(
    policy: Policy, state: PolicyState, contexts: np.ndarray, available: np.ndarray
) -> np.ndarray:
    """Check many decisions on one set of arms, and return the arms played as one-hot rows."""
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


def _check_choices(policy: Policy, state: PolicyState, contexts: np.ndarray) -> None:
    index = np.arange(len(contexts))
    for available in (index >= 0, index == 0, index == index[-1], index % 2 == 0):
        _plays(policy, state, contexts, available)


def _check_ties(policy: Policy, state: PolicyState, contexts: np.ndarray) -> None:
    tied = _plays(policy, state, contexts, np.arange(len(contexts)) > 0)[:, 1:]
    _require(
        _agree(tied, tied[:, :1]),
        f"ties must be broken uniformly, but equal arms are played {tied.mean(0).round(3)}",
    )


def _check_masking(policy: Policy, state: PolicyState, contexts: np.ndarray, count: int) -> None:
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
