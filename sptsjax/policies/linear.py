"""The base of the policies that regress the reward on the played context, ignoring nu."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from sptsjax.policies import regression
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision
from sptsjax.policies.regression import State


class LinearPolicy(Policy):
    """The base of the policies that regress the reward on the played context.

    They ignore the confounder. That makes them learn fast where there is none, and can mislead
    them where there is one. After playing arm a and receiving r,

        B += b_a b_a^T
        y += b_a r

    A subclass defines only `choose`.

    Args:
        ridge: the regression starts from B = ridge I and y = 0.
        intercept: whether to put a constant 1 before each context. B and y are then one longer,
            and `estimate` leaves the constant's coefficient out.

    Example:
        >>> class Greedy(sx.LinearPolicy):
        ...     def choose(self, key, state, contexts, available):
        ...         return sx.draw(key, sx.greedy(contexts @ self.estimate(state), available))
        >>> policy, decision = Greedy(), sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
        >>> state = policy.update(policy.init(2), np.eye(2), decision, reward=1.0)
        >>> print(policy.estimate(state).round(2))
        [0.5 0. ]
    """

    _: KW_ONLY
    intercept: bool = False

    def start(self, dim: int) -> State:
        return regression.prior(dim + self.intercept, self.ridge, factored=True)

    def features(self, contexts: Array) -> Array:
        """The rows that the policy regresses on: the contexts, after a 1 if there is an intercept.

        For a feature map, override this, and override `start` to give the state the new length.

        Args:
            contexts: (arms, dim).

        Returns:
            (arms, features).

        Example:
            >>> sx.LinUCB(intercept=True).features(np.array([[2.0], [3.0]])).tolist()
            [[1.0, 2.0], [1.0, 3.0]]
        """
        return jnp.pad(contexts, [(0, 0), (int(self.intercept), 0)], constant_values=1)

    def learn(self, state: State, contexts: Array, decision: Decision, reward: Array) -> State:
        return regression.regress(state, self.features(contexts)[decision.arm], reward)

    def estimate(self, state: State) -> Array:
        return regression.solve(state)[int(self.intercept) :]
