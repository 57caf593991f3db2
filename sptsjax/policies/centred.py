"""The base of the policies that centre contexts on their mean under pi, so that nu cancels."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import Array

from sptsjax import checks
from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.baselines import NoBaseline, Outcome, RidgeBaseline
from sptsjax.policies.choice import Decision
from sptsjax.policies.regression import State


class CentredPolicy(Policy):
    """Subclasses define `choose` and `increments`. `baseline` is "none" or "ridge"."""

    _: KW_ONLY
    baseline: str = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("baseline", self.baseline, ["none", "ridge"])

    def increments(self, centred: Array, decision: Decision, excess: Array) -> tuple[Array, Array]:
        """What to add to B and y, given the rows b_i - b_bar and the reward less its baseline."""
        raise NotImplementedError(f"{type(self).__name__} must define increments")

    def start(self, dim: int) -> State:
        return regression.prior(dim, self.ridge)._replace(baseline=self._baseline().start(dim))

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        arm, probs = decision
        means, _ = regression.whiten(state, contexts)
        # A masked arm's context may hold anything, even NaN.
        in_play = (probs > 0) | (jnp.arange(len(probs)) == arm)
        means = jnp.where(in_play, means, 0)
        contexts = jnp.where(in_play[:, None], contexts, 0)
        expected = probs @ means

        baseline = self._baseline()
        excess = reward - baseline.predict(state.baseline, expected)
        dB, dy = self.increments(contexts - probs @ contexts, decision, excess)
        outcome = Outcome(state.t + 1, contexts[arm], reward, expected, means[arm] - expected)
        memory = baseline.learn(state.baseline, outcome)
        return regression.accumulate(state, dB, dy)._replace(baseline=memory)

    def _baseline(self) -> Any:
        return RidgeBaseline() if self.baseline == "ridge" else NoBaseline()
