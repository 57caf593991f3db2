"""Mean rewards other than b_i.mu."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError


class Logistic(Component):
    """Mean rewards between 0 and 1, as for clicks. Use it with `BernoulliRewards`.

        mean_i = 1 / (1 + exp(-(intercept + b_i.mu)))

    The confounder is added to this mean, and not inside the link.

    Args:
        intercept: the log-odds of an arm whose context is zero.

    Example:
        >>> print(sx.Logistic()(np.eye(2), mu=np.array([0.0, 2.0]), user=0, t=1).round(2))
        [0.5  0.88]
    """

    intercept: float = 0.0

    def __call__(self, contexts: Array, mu: Array | None, user: Array, t: Array) -> Array:
        return 1 / (1 + jnp.exp(-(self.intercept + contexts @ _needed(self, mu))))


class Drifting(Component):
    """Linear mean rewards whose mu moves, as when a treatment wears off.

        mean_i = b_i.(mu + min(t / rounds, 1) change)

    Args:
        change: (dim,), all that is added to mu in the end.
        rounds: how long that takes.

    Example:
        >>> fading = sx.Drifting(change=[0, -1], rounds=100)
        >>> print(fading(np.eye(2), mu=np.ones(2), user=0, t=25))
        [1.   0.75]
    """

    change: Any
    rounds: float

    def validate(self) -> None:
        self._set("change", checks.array("change", self.change, "dim"))
        checks.number("rounds", self.rounds, 0, strict=True)

    def __call__(self, contexts: Array, mu: Array | None, user: Array, t: Array) -> Array:
        dim = contexts.shape[1]
        checks.shape(f"change must have shape ({dim},) to match the contexts", self.change, dim)
        return contexts @ (_needed(self, mu) + jnp.minimum(t / self.rounds, 1) * self.change)


def _needed(part: Component, mu: Array | None) -> Array:
    if mu is None:
        raise InputError(f"{type(part).__name__} needs a mu; give the environment one")
    return mu
