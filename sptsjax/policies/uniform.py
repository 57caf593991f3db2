"""Uniform play: the regret of learning nothing."""

from typing import Any

from jax import Array

from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision, draw, uniform_over


class Uniform(Policy):
    """Play each available arm with equal probability. It has no state and no estimate."""

    def start(self, dim: int) -> Any:
        return ()

    def choose(self, key: Array, state: Any, contexts: Array, available: Array) -> Decision:
        return draw(key, uniform_over(available))

    def learn(self, state: Any, contexts: Array, decision: Decision, reward: Array) -> Any:
        return state
