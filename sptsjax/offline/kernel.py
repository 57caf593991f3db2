"""Replay of one run on one chunk of events (Li, Chu, Langford and Wang, 2011): the hot loop.

The state changes only on a match. So a run picks arms for a window of events at once, from one
factor of B, jumps to the first match, and only there computes pi and learns. The next window
begins at the next event.

One key serves a whole window, so Thompson sampling draws mu_tilde once for it. That is exact: an
event counts with probability propensity * (floor / propensity) whichever arm was picked, so the
events that went by say nothing about the key, and no key meets two events that count.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import lapack
from sptsjax.core.threefry import unrolled_key
from sptsjax.core.types import Key, PolicyState
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision
from sptsjax.rounds.keys import as_key
from sptsjax.rounds.observers import Memory, Observers, add_step, blank_memories, read_all
from sptsjax.rounds.play import check_decision, check_state_is_kept
from sptsjax.rounds.step import Step

CHUNK_NUMBERS = 1_500_000  # every run of a task reads these, so they should stay in the cache
LONGEST_CHUNK = 8192
LONGEST_WINDOW = 128
CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # each core has a task of its own
    "xla_cpu_prefer_vector_width": 512,
}


class Chunk(NamedTuple):
    contexts: Any  # (events, arms, dim); zero for an arm that is not available
    available: Any  # (events, arms)
    shown: Any  # (events,)
    reward: Any  # (events,)
    acceptance: Any  # (events,): the probability of keeping a match
    first: Any  # the number of the first event in the log, counted from 1
    count: Any  # the events after these are padding


class Run(NamedTuple):
    state: PolicyState
    opened: Array  # the number of the first event of the current window
    memories: dict[str, Memory]
    observed: dict[str, Array]  # as of the latest match


class Replayed(NamedTuple):
    run: Run
    matched: Array  # (events,) of bool
    failed_at: Array  # the first event with no valid arm or a state that holds NaN, or 0


def chunk_length(arms: int, dim: int) -> int:
    return max(window_length(arms), min(CHUNK_NUMBERS // (arms * dim), LONGEST_CHUNK))


def window_length(arms: int) -> int:
    """Picks beyond the first match are wasted, and a match comes about once in `arms` events."""
    return min(2 * arms, LONGEST_WINDOW)


def start(policy: Policy, observers: Observers, arms: int, dim: int) -> Run:
    state, one = policy.init(dim), jnp.int32(1)

    def some_step() -> Step:
        offer = jnp.zeros((arms, dim)), jnp.ones(arms, bool)
        outcome = Decision(one, jnp.zeros(arms)), jnp.zeros(()), state, state
        return Step(one, *offer, *outcome, policy, as_key(jnp.zeros(2, jnp.uint32)))

    memories = blank_memories(observers, some_step)
    shapes = jax.eval_shape(lambda: read_all(observers, memories, some_step()))
    observed = {
        name: jnp.full(like.shape, observers[name].before_any_step, like.dtype)
        for name, like in shapes.items()
    }
    return Run(state, one, memories, observed)


def contexts_of(user: Array, features: Array) -> Array:
    """For each event and arm, the outer product of the user's and the arm's features."""
    return (user[:, None, :, None] * features[:, :, None, :]).reshape(*features.shape[:2], -1)


def replay(
    policy: Policy, observers: Observers, run: Run, seed: Array, number: Array, chunk: Chunk
) -> Replayed:
    """Each draw depends on the seed, the run's number and an event's number alone."""
    try:
        return _replay(policy, observers, run, unrolled_key(seed), number, chunk)
    except NotImplementedError:  # jax.random.poisson takes only JAX's own keys; the bits are alike
        return _replay(policy, observers, run, as_key(seed), number, chunk)


@jax.default_matmul_precision("highest")
@lapack.guarded
def _replay(
    policy: Policy, observers: Observers, run: Run, seed: Key, number: Array, chunk: Chunk
) -> Replayed:
    length, arms, _ = chunk.contexts.shape
    window, places = window_length(arms), jnp.arange(length, dtype=jnp.int32)
    policy_key, coin_key = jax.random.split(jax.random.fold_in(seed, number))
    coin_keys = jax.vmap(jax.random.fold_in, (None, 0))(coin_key, chunk.first + places)
    coins = jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(coin_keys)
    target = jnp.where(coins < chunk.acceptance, chunk.shown, -1)

    def learn(run: Run, key: Key, at: Array) -> Run:
        contexts, available = _rows(chunk.contexts, at, 1)[0], chunk.available[at]
        own = policy.act(key, run.state, contexts, available)
        check_decision(policy, own, arms)
        outcome = Decision(chunk.shown[at], own.probs), chunk.reward[at]
        state = policy.update(run.state, contexts, *outcome)
        check_state_is_kept(policy, run.state, state)
        t = chunk.first + at
        step = Step(t, contexts, available, *outcome, state, run.state, policy, policy_key)
        memories = add_step(observers, run.memories, step)
        return Run(state, run.opened, memories, read_all(observers, memories, step))

    def try_window(carry: tuple[Array, Replayed]) -> tuple[Array, Replayed]:
        cursor, (run, matched, _) = carry
        state, opened = run.state, run.opened
        key, closes = jax.random.fold_in(policy_key, opened), opened + window - chunk.first
        left, end = jnp.minimum(cursor, length - window), jnp.minimum(closes, chunk.count)
        contexts, available, wanted, place = (
            _rows(x, left, window) for x in (chunk.contexts, chunk.available, target, places)
        )
        picked = jax.vmap(policy.pick, (None, None, 0, 0))(key, state, contexts, available)
        valid = (available & (picked[:, None] == jnp.arange(arms))).any(1)
        at = jnp.where((place >= cursor) & (~valid | (picked == wanted)), place, end).min()
        found, sound = at < end, valid[jnp.minimum(at - left, window - 1)]
        # Most windows hold a match. A branch would factor B a second time for each of those.
        learned = learn(run, key, jnp.minimum(at, length - 1))
        run = jax.tree.map(lambda new, old: jnp.where(found & sound, new, old), learned, run)

        cursor = jnp.where(found, at + 1, end)
        # A window that the chunk cuts short goes on in the next chunk, with the same key.
        opened = jnp.where(found | (end == closes), chunk.first + cursor, opened)
        matched = matched.at[at].set(found, mode="drop")
        failed_at = jnp.where(found & ~sound, chunk.first + at, 0)
        return cursor, Replayed(run._replace(opened=opened), matched, failed_at)

    _, (run, matched, failed_at) = lax.while_loop(
        lambda carry: (carry[0] < chunk.count) & (carry[1].failed_at == 0),
        try_window,
        (jnp.int32(0), Replayed(run, jnp.zeros(length, bool), jnp.int32(0))),
    )
    has_nan = jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(run.state)], bool).any()
    last = chunk.first + chunk.count - 1
    return Replayed(run, matched, jnp.where((failed_at == 0) & has_nan, last, failed_at))


def _rows(array: Array, first: Array, count: int) -> Array:
    """array[first : first + count]. XLA's CPU back end vectorises only a flat slice."""
    width = array[0].size
    flat = lax.dynamic_slice_in_dim(array.ravel(), first * width, count * width)
    return flat.reshape(count, *array.shape[1:])
