"""The base of the policies that centre contexts on their mean under pi, so that nu cancels."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from sptsjax import checks
from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.baselines import Baseline, Outcome, RidgeBaseline
from sptsjax.policies.choice import Decision
from sptsjax.policies.learned import LearnedBaseline, Optimizer, check_optimizer
from sptsjax.policies.regression import State


class CentredPolicy(Policy):
    """Subclasses define `choose` and `increments`.

    baseline:      the c that is subtracted from rewards: "none", "ridge" or "learned"
    learning_rate: of the learned baseline
    optimizer:     of the learned baseline: the name of one in optax, or a function from the
                   learning rate to an `optax.GradientTransformation`
    """

    _: KW_ONLY
    baseline: str = "none"
    learning_rate: float = 0.07
    optimizer: Optimizer = "adam"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("baseline", self.baseline, ["none", "ridge", "learned"])
        checks.number("learning_rate", self.learning_rate, 0)
        check_optimizer(self.optimizer)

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
        trust = baseline.trust(outcome.t)
        return regression.accumulate(state, trust * dB, trust * dy)._replace(baseline=memory)

    def _baseline(self) -> Baseline:
        if self.baseline == "learned":
            return LearnedBaseline(self.optimizer, self.learning_rate)
        return RidgeBaseline() if self.baseline == "ridge" else Baseline()
