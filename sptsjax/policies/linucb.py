"""LinUCB (Li, Chu, Langford and Schapire, 2010), with one regression shared by all arms."""

import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.types import Key
from sptsjax.policies.choice import Decision, draw, greedy
from sptsjax.policies.linear import LinearPolicy
from sptsjax.policies.regression import State, whiten


class LinUCB(LinearPolicy):
    """LinUCB (Li, Chu, Langford and Schapire, 2010), with one regression shared by all arms.

    It plays the arm with the highest upper confidence bound,

        b_i.mu_hat + alpha sqrt(b_i^T B^-1 b_i)

    and learns as every `LinearPolicy` does, ignoring the confounder. Ties are broken uniformly.

    Args:
        alpha: the weight of uncertainty. A larger value explores more, and 0 is greedy play.
        ridge: the regression starts from B = ridge I and y = 0.
        intercept: whether to put a constant 1 before each context.

    Example:
        >>> B, y = np.diag([100.0, 1.0]), np.array([50.0, 0.0])  # arm 0 is good, arm 1 is unknown
        >>> state = sx.LinUCB().init(2)._replace(B=B, y=y)
        >>> [int(sx.LinUCB(a).act(jax.random.key(0), state, np.eye(2)).arm) for a in (0.1, 1.0)]
        [0, 1]
    """

    alpha: float = 0.1

    def validate(self) -> None:
        checks.number("alpha", self.alpha, 0)

    def choose(self, key: Key, state: State, contexts: Array, available: Array) -> Decision:
        means, white = whiten(state, self.features(contexts))
        widths = jnp.sqrt((white * white).sum(1))
        return draw(key, greedy(means + self.alpha * widths, available))
