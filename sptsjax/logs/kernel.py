"""Replay of one run on one chunk of events (Li, Chu, Langford and Wang, 2011): the hot loop.

The state changes only on a match. So a run picks arms for a window of events at once, from one
factor of B, jumps to the first match, and only there computes pi and learns.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.logs.keys import as_key
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision

CHUNK_NUMBERS = 1_500_000  # every run of a task reads these, so they should stay in the cache
LONGEST_CHUNK = 8192
LONGEST_WINDOW = 64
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


class Replayed(NamedTuple):
    state: Any
    matched: Array  # (events,) of bool
    failed_at: Array  # the first event with no valid arm or a state that holds NaN, or 0


def chunk_length(arms: int, dim: int) -> int:
    return max(window_length(arms), min(CHUNK_NUMBERS // (arms * dim), LONGEST_CHUNK))


def window_length(arms: int) -> int:
    """Picks beyond the first match are wasted, and a match comes about once in `arms` events."""
    return min(-(-arms // 8) * 8, LONGEST_WINDOW)


def contexts_of(user: Array, features: Array) -> Array:
    """For each event and arm, the outer product of the user's and the arm's features."""
    return (user[:, None, :, None] * features[:, :, None, :]).reshape(*features.shape[:2], -1)


@jax.default_matmul_precision("highest")
def replay(policy: Policy, state: Any, seed: Array, run: Array, chunk: Chunk) -> Replayed:
    """Each draw depends on the seed, the run and the event's number alone."""
    length, arms, _ = chunk.contexts.shape
    window, places = window_length(arms), jnp.arange(length, dtype=jnp.int32)
    streams = jax.random.split(jax.random.fold_in(as_key(seed), run))
    keys, coins = (
        jax.vmap(jax.random.fold_in, (None, 0))(stream, chunk.first + places) for stream in streams
    )
    # Keeping a match with probability floor / propensity makes every arm equally likely to count.
    coin = jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(coins)
    target = jnp.where(coin < chunk.acceptance, chunk.shown, -1)

    def learn(state: Any, at: Array) -> Any:
        contexts = chunk.contexts[at]
        probs = policy.choose(keys[at], state, contexts, chunk.available[at]).probs
        return policy.learn(state, contexts, Decision(chunk.shown[at], probs), chunk.reward[at])

    def step(carry: tuple[Array, Replayed]) -> tuple[Array, Replayed]:
        cursor, (state, matched, _) = carry
        start = jnp.minimum(cursor, length - window)
        key, contexts, available, wanted, place = (
            lax.dynamic_slice_in_dim(x, start, window)
            for x in (keys, chunk.contexts, chunk.available, target, places)
        )
        picked = jax.vmap(policy.pick, (0, None, 0, 0))(key, state, contexts, available)
        valid = (available & (picked[:, None] == jnp.arange(arms))).any(1)
        ahead = (place >= cursor) & (place < chunk.count)
        at = jnp.where(ahead & (~valid | (picked == wanted)), place, length).min()
        found, sound = at < length, valid[jnp.minimum(at - start, window - 1)]
        state = lax.cond(found & sound, learn, lambda state, _: state, state, at)
        matched = matched.at[at].set(sound, mode="drop")
        failed_at = jnp.where(found & ~sound, chunk.first + at, 0)
        return jnp.where(found, at + 1, start + window), Replayed(state, matched, failed_at)

    _, (state, matched, failed_at) = lax.while_loop(
        lambda carry: (carry[0] < chunk.count) & (carry[1].failed_at == 0),
        step,
        (jnp.int32(0), Replayed(state, jnp.zeros(length, bool), jnp.int32(0))),
    )
    has_nan = jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(state)], bool).any()
    last = chunk.first + chunk.count - 1
    return Replayed(state, matched, jnp.where((failed_at == 0) & has_nan, last, failed_at))
