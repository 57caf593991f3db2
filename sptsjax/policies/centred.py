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
    """The base of the policies that centre the contexts, so that the confounder cancels.

    Let pi_i be the probability of playing arm i, and a the arm that was played. Then

        b_bar = sum_i pi_i b_i        X = b_a - b_bar

    X has mean zero given the past. So in a sum of X (r - c), the confounder averages out. Here r is
    the reward, and c is a baseline that is fixed before the arm is drawn. A good baseline removes
    most of the variance of the estimate.

    A subclass defines `choose`, and either `terms` or `increments`. This class does the centring,
    keeps the baseline and updates the regression.

    Args:
        ridge: the regression starts from B = ridge I and y = 0.
        baseline: which c to subtract. "none" is 0, as in the algorithms that the papers analyse.
            "ridge" is the intercept of a ridge regression of past rewards on the played contexts.
            "learned" is an online forecast, which follows a confounder that drifts.
        learning_rate: the step size of the learned baseline.
        optimizer: what trains the learned baseline. Give the name of an optimiser in optax, or a
            function from the learning rate to an `optax.GradientTransformation`.

    Example:
        >>> class Explorer(sx.CentredPolicy):
        ...     def choose(self, key, state, contexts, available):
        ...         return sx.draw(key, available / available.sum())
        ...
        ...     def increments(self, centred, decision, excess):
        ...         x = centred[decision.arm]
        ...         return jnp.outer(x, x), x * excess
        >>> policy, decision = Explorer(), sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
        >>> print(policy.update(policy.init(2), np.eye(2), decision, reward=4.0).y)
        [ 2. -2.]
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
        """Say what one round adds to B and y, as a weighted sum over some rows.

        The rows may come in any basis, and so with any length. Each x of the result must therefore
        be a linear combination of them. In return, the update is faster and more accurate than
        `increments`.

        Args:
            centred: (arms, dim), the rows b_i - b_bar.
            decision: what `choose` returned.
            excess: (), the reward less its baseline, r - c.

        Returns:
            The `Terms` to add.

        Example:
            >>> centred = np.array([[0.5, -0.5], [-0.5, 0.5]])
            >>> decision = sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
            >>> terms = sx.BOSE().terms(centred, decision, excess=np.array(4.0))
            >>> print(terms.x, terms.weights, terms.moments)
            [[ 0.5 -0.5]] [1.] [4.]
        """
        raise NotImplementedError(f"{type(self).__name__} must define terms or increments")

    def increments(self, centred: Array, decision: Decision, excess: Array) -> tuple[Array, Array]:
        """Say what one round adds to B and y. Override this if `terms` cannot express it.

        Args:
            centred: (arms, dim), the rows b_i - b_bar.
            decision: what `choose` returned.
            excess: (), the reward less its baseline, r - c.

        Returns:
            What to add to B, (dim, dim), and what to add to y, (dim,).

        Example:
            >>> centred = np.array([[0.5, -0.5], [-0.5, 0.5]])
            >>> decision = sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
            >>> dB, dy = sx.BOSE().increments(centred, decision, excess=np.array(4.0))
            >>> dB.tolist(), dy.tolist()
            ([[0.25, -0.25], [-0.25, 0.25]], [2.0, -2.0])
        """
        return self.terms(centred, decision, excess).sums()

    def features(self, contexts: Array) -> Array:
        """The rows that the policy regresses on. By default they are the contexts.

        For a feature map, override this, and override `start` to give the state the new length.

        Args:
            contexts: (arms, dim).

        Returns:
            (arms, features).

        Example:
            >>> class Quadratic(sx.SemiparametricTS):
            ...     def features(self, contexts):
            ...         return jnp.hstack([contexts, contexts**2])
            ...
            ...     def start(self, dim):
            ...         return super().start(2 * dim)
            >>> Quadratic().features(np.array([[2.0], [3.0]])).tolist()
            [[2.0, 4.0], [3.0, 9.0]]
        """
        return contexts

    def start(self, dim: int) -> State:
        prior = regression.prior(dim, self.ridge, factored=self._has_terms())
        return prior._replace(baseline=self._baseline().start(dim))

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        rows, baseline, t = self.features(contexts), self._baseline(), state.t + 1
        centred = centre(rows, decision)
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
            x, weights, moments = self.terms(centre(rows, decision), decision, excess)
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


def centre(rows: Array, decision: Decision) -> Array:
    """b_i - b_bar. Measured from the arm played, what all arms share cancels exactly."""
    # A masked arm's context may hold anything, even NaN.
    offsets = jnp.where(_in_play(decision)[:, None], rows - rows[decision.arm], 0)
    return offsets - decision.probs @ offsets
