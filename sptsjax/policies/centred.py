"""The base of the policies that centre contexts on their mean under pi, so that nu cancels."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.baselines import Baseline, Outcome, RidgeBaseline
from sptsjax.policies.choice import Decision
from sptsjax.policies.learned import LearnedBaseline, Optimizer, check_optimizer
from sptsjax.policies.regression import State, Terms


class CentredPolicy(Policy):
    """Subclasses define `choose`, and either `terms` or `increments`.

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

    def terms(self, centred: Array, decision: Decision, excess: Array) -> Terms:
        """What the round teaches, given the rows b_i - b_bar and the reward less its baseline.

        The rows come in any basis, so each x of the result must be a combination of them.
        """
        raise NotImplementedError(f"{type(self).__name__} must define terms or increments")

    def increments(self, centred: Array, decision: Decision, excess: Array) -> tuple[Array, Array]:
        """What to add to B and y, for an update that cannot be written as `terms`."""
        return self.terms(centred, decision, excess).sums()

    def features(self, contexts: Array) -> Array:
        """The rows that the policy regresses on. Override this with `start` for a feature map."""
        return contexts

    def start(self, dim: int) -> State:
        prior = regression.prior(dim, self.ridge, factored=self._has_terms())
        return prior._replace(baseline=self._baseline().start(dim))

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        rows, baseline, t = self.features(contexts), self._baseline(), state.t + 1
        centred = _centre(rows, decision)
        mu_hat = regression.solve(state)
        outcome = Outcome(t, rows[decision.arm], centred[decision.arm], reward, mu_hat)
        c, memory = baseline.step(state.baseline, outcome)
        excess, trust = reward - c, baseline.trust(t)
        if self._has_terms():
            state = self._absorb(state, rows, decision, excess, trust)
        else:
            dB, dy = self.increments(centred, decision, excess)
            state = regression.accumulate(state, trust * dB, trust * dy)
        return state._replace(baseline=memory)

    def _absorb(
        self, state: State, rows: Array, decision: Decision, excess: Array, trust: Array | float
    ) -> State:
        def terms_of(rows: Array) -> Terms:
            x, weights, moments = self.terms(_centre(rows, decision), decision, excess)
            return Terms(x, trust * weights, trust * moments)

        if len(rows) != 2:
            return regression.absorb(state, rows, terms_of)
        # Two arms differ along one line, so any number of terms add up to one along it.
        weight, moment = terms_of(jnp.array([[0.0], [1.0]])).sums()
        both = _in_play(decision).all()
        return regression.absorb(
            state, rows[1:] - rows[0], lambda gap: Terms(jnp.where(both, gap, 0), weight[0], moment)
        )

    def _has_terms(self) -> bool:
        return type(self).increments is CentredPolicy.increments

    def _baseline(self) -> Baseline:
        if self.baseline == "learned":
            return LearnedBaseline(self.optimizer, self.learning_rate)
        return RidgeBaseline() if self.baseline == "ridge" else Baseline()


def _in_play(decision: Decision) -> Array:
    return (decision.probs > 0) | (jnp.arange(len(decision.probs)) == decision.arm)


def _centre(rows: Array, decision: Decision) -> Array:
    """b_i - b_bar. Measured from the arm played, what all arms share cancels exactly."""
    # A masked arm's context may hold anything, even NaN.
    offsets = jnp.where(_in_play(decision)[:, None], rows - rows[decision.arm], 0)
    return offsets - decision.probs @ offsets
