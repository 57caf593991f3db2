"""`Step`: all that happened in one round of one run, as an observer sees it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core.errors import InputError
from sptsjax.core.types import Key, PolicyState
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision


class Truth(NamedTuple):
    """What only a simulation knows of a round."""

    mu: Array | None
    means: Array
    nu: Array


class NotLogged(InputError, AttributeError):
    """As an `AttributeError`, it lets `hasattr(step, "mu")` tell a log from a simulation."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Step:
    """One round of one run. An observer is a JAX function of this.

    On a log, a step is an event that the policy matched, and `t` is the number of that event. A log
    does not say what `mu`, `means`, `nu` and `loss` were, so reading one raises `InputError`.

    Attributes:
        t: (), the round, counted from 1.
        user: (), whom the round served. It is 0 where there are no users.
        users: how many there are, or None.
        present: () of bool. If false, the user could not be treated, and nothing was learned.
        contexts: (arms, dim), and zero for an arm that is not on offer.
        available: (arms,) of bool, the arms on offer.
        decision: the `arm` that was played, and `probs` (arms,), the probability of each.
        reward: ().
        state: the policy's state after it has learned from this round.
        previous_state: the state from which it chose.
        policy: the policy, at this run's values of its swept fields.
        mu: (dim,), the true coefficients, which are this user's.
        means: (arms,), b_i.mu or else the true mean of each arm, and -inf if it is not on offer.
        nu: (), the confounder, so that reward = nu + means[arm] + noise.
        loss: (), this round's regret, max(means) - means[arm].
        key: a random key for the observers' own draws, which leave the run as it is.

    Example:
        >>> def best(step):
        ...     return step.decision.arm == step.means.argmax()
        >>> policy, env = sx.Uniform(), sx.kim_paik()
        >>> trace = sx.simulate(jax.random.key(0), policy, env, 50, observe={"best": best})
        >>> trace.observed["best"].shape
        (50,)
    """

    t: Array
    contexts: Array
    available: Array
    decision: Decision
    reward: Array
    state: PolicyState
    previous_state: PolicyState
    policy: Policy
    _policy_stream: Key
    user: Array
    present: Array
    users: int | None = field(metadata={"static": True})
    _truth: Truth | None = None

    @property
    def mu(self) -> Array:
        if (mu := self._known("mu").mu) is None:
            raise NotLogged("step.mu does not exist, as the environment has none. Use step.means")
        return mu

    @property
    def means(self) -> Array:
        return self._known("means").means

    @property
    def nu(self) -> Array:
        return self._known("nu").nu

    @property
    def loss(self) -> Array:
        means = self._known("loss").means
        return means.max() - mean_of(self.decision.arm, means)

    @property
    def key(self) -> Key:
        # Rounds count from 1, so no policy is ever given the key of round 0.
        return jax.random.fold_in(jax.random.fold_in(self._policy_stream, 0), self.t)

    def _known(self, name: str) -> Truth:
        if self._truth is None:
            raise NotLogged(
                f"step.{name} does not exist on a log, because only a simulation knows mu, means, "
                "nu and loss. Use t, contexts, available, decision, reward and state"
            )
        return self._truth


def mean_of(arm: Array, means: Array) -> Array:
    """means[arm], and -inf if there is no such arm."""
    return jnp.where(jnp.arange(len(means)) == arm, means, -jnp.inf).max()
