"""The audit's own loop over `round.play`: blocks of runs, chunks of rounds, and flat memory.

Nothing is kept of a single round. Rounds are tallied in windows that grow geometrically.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sptsjax.core import lapack
from sptsjax.core.numerics import compensated_add
from sptsjax.environments.environment import Environment
from sptsjax.policies import factor, regression
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.rounds import play as one
from sptsjax.runtime.tasks import even_size, pieces
from sptsjax.theory.statements import STATEMENTS, Limits, Terms, compare, limits_at, view_arms

WINDOWS = 48
ROUNDS_PER_CALL = 256
MOST_RUNS_PER_BLOCK = 256
NUMBERS_PER_BLOCK = 2**20


class Extremes(NamedTuple):
    """The largest |b_i|, |b_i - b_bar|, |mu| and |nu| that were met."""

    context: Any
    centred: Any
    mu: Any
    nu: Any


class Tally(NamedTuple):
    """One run's window, with an entry for each statement."""

    checks: Any
    violations: Any
    total: Any  # of what was observed in the latest chunk
    observed: Any  # the last two describe the check that came closest to its bound
    bound: Any


class Evidence(NamedTuple):
    """What all the runs showed. The first six have the shape (windows, statements)."""

    checks: np.ndarray
    violations: np.ndarray
    violating_runs: np.ndarray
    mean: np.ndarray
    observed: np.ndarray
    bound: np.ndarray
    extremes: Extremes
    failed_runs: int
    first_failure: tuple[int, int] | None  # a run and its round


class _Lane(NamedTuple):
    run: one.Run
    widths: tuple[Array, Array]  # the sum of s_a, and what rounding has kept out of it
    extremes: Extremes


def window_ends(horizon: int) -> np.ndarray:
    return np.unique(np.geomspace(1, horizon, WINDOWS).round().astype(np.int64))


def windows(horizon: int) -> list[range]:
    ends = window_ends(horizon).tolist()
    return [range(before + 1, end + 1) for before, end in zip([0, *ends], ends)]


def scan(
    policy: SemiparametricTS,
    env: Environment,
    terms: Terms,
    runs: range,
    seed: int,
    advance: Callable[[int], None],
) -> Evidence:
    """Play the runs of a sweep with this seed, and check every statement in every round."""
    spans = windows(terms.T)
    shape = len(spans), len(STATEMENTS)
    checks, violations, violating_runs = np.zeros((3, *shape), np.int64)
    total, tightest = np.zeros(shape), np.zeros((2, *shape))
    extremes, failed_runs, first_failure = np.zeros(len(Extremes._fields)), 0, None

    arms, dim = env.shape
    most = min(MOST_RUNS_PER_BLOCK, max(1, NUMBERS_PER_BLOCK // ((arms + dim) * dim)))
    size = even_size(len(runs), most)
    for block in pieces(runs, size):
        # The last block is padded with further runs, which are played and not counted.
        keys = jax.vmap(functools.partial(one.run_key, seed))(block.start + jnp.arange(size))
        lanes = _start(policy, env, keys)
        for index, window in enumerate(spans):
            tally = Tally(*np.zeros((2, size, shape[1]), np.int32), *np.zeros((3, size, shape[1])))
            for chunk in pieces(window, ROUNDS_PER_CALL):
                limits = limits_at(chunk.start + np.arange(ROUNDS_PER_CALL), terms)
                span = chunk.start, len(chunk), window[-1]
                lanes, tally = jax.device_get(_play(policy, env, keys, lanes, tally, limits, span))
                total[index] += tally.total[: len(block)].sum(0, float)
                tally = tally._replace(total=0 * tally.total)  # a long float32 sum would stall
                advance(len(block) * len(chunk))
            tally = Tally(*(x[: len(block)] for x in tally))
            checks[index] += tally.checks.sum(0)
            violations[index] += tally.violations.sum(0)
            violating_runs[index] += (tally.violations > 0).sum(0)
            pairs = np.concatenate([tightest[:, index, None], [tally.observed, tally.bound]], 1)
            closest = np.asarray(_closeness(np, *pairs)).argmax(0)
            tightest[:, index] = pairs[:, closest, np.arange(shape[1])]

        extremes = np.maximum(extremes, np.array(lanes.extremes)[:, : len(block)].max(1))
        (failed,) = np.nonzero(lanes.run.failed_at[: len(block)])
        failed_runs += len(failed)
        if len(failed) and not first_failure:
            first_failure = block[failed[0]], int(lanes.run.failed_at[failed[0]])

    mean, observed, bound = np.where(checks > 0, [total / checks.clip(1), *tightest], np.nan)
    counts = checks, violations, violating_runs
    largest = Extremes(*extremes.tolist())
    return Evidence(*counts, mean, observed, bound, largest, failed_runs, first_failure)


def _closeness(xp: Any, observed: Any, bound: Any) -> Any:
    """observed / bound. The empty tally, (0, 0), is below any check."""
    is_positive = bound > 0
    ratio = observed / xp.where(is_positive, bound, 1)
    return xp.where(is_positive, ratio, xp.where(observed > 0, xp.inf, -1))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def _start(policy: SemiparametricTS, env: Environment, key: Array) -> _Lane:
    zero = jnp.zeros(())
    return _Lane(one.start(policy, env), (zero, zero), Extremes(zero, zero, zero, zero))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0, 0, None, None))
@jax.default_matmul_precision("highest")
@lapack.guarded
def _play(
    policy: SemiparametricTS,
    env: Environment,
    key: Array,
    lane: _Lane,
    tally: Tally,
    limits: Limits,
    span: tuple[int, int, int],
) -> tuple[_Lane, Tally]:
    first, count, window_end = span
    world = one.make_world(env, key)
    # No policy is given the key of round 0, so the audit's own draws leave the run as it is.
    own_key = jax.random.fold_in(world.keys[-1], 0)
    is_final = np.array([statement.is_final for statement in STATEMENTS])

    def step(index: Array, carry: tuple[_Lane, Tally]) -> tuple[_Lane, Tally]:
        (before, widths, extremes), tally = carry
        t, state = (first + index).astype(jnp.int32), before.state
        run, (contexts, available), decision = one.play(policy, env, world, before, t)
        arms = view_arms(state, contexts, available, decision.probs, world.mu)
        widths = compensated_add(*widths, arms.widths[run.arm])

        z = jax.random.normal(jax.random.fold_in(own_key, t), world.mu.shape, jnp.float32)
        jitter = factor.solve(
            regression.factor_of(state)._replace(theta=jnp.zeros_like(state.y)), policy.v * z
        )
        error = jnp.asarray(policy.estimate(state)) - world.mu
        now = Limits(*(limit[index] for limit in limits))
        observed, bound, applies = compare(arms, error, jitter, widths[0], run.regret, now)

        is_sound = (run.failed_at == 0) & jnp.isfinite(observed).all()
        run = run._replace(failed_at=jnp.where(is_sound | (run.failed_at > 0), run.failed_at, t))
        applies &= is_sound & (~is_final | (t == window_end))
        lengths = jnp.linalg.norm(contexts, axis=1), jnp.linalg.norm(arms.centred, axis=1)
        met = (
            jnp.where(available, lengths[0], 0).max(),
            lengths[1].max(),
            jnp.linalg.norm(world.mu),
            jnp.abs(run.nu),
        )
        extremes = Extremes(*map(jnp.fmax, extremes, met))
        return _Lane(run, widths, extremes), _count(tally, observed, bound, applies)

    return lax.fori_loop(0, count, step, (lane, tally))


def _count(tally: Tally, observed: Array, bound: Array, applies: Array) -> Tally:
    so_far = _closeness(jnp, tally.observed, tally.bound)
    is_closer = applies & (_closeness(jnp, observed, bound) > so_far)
    return Tally(
        tally.checks + applies,
        tally.violations + (applies & (observed > bound)),
        tally.total + jnp.where(applies, observed, 0),
        jnp.where(is_closer, observed, tally.observed),
        jnp.where(is_closer, bound, tally.bound),
    )
