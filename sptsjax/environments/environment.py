"""The semiparametric model: r = nu(t) + b_a.mu + noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import Key
from sptsjax.environments.confounders import Constant
from sptsjax.environments.noise import GaussianNoise


class ArmSet(NamedTuple):
    """The arms of one round."""

    contexts: Array  # (arms, dim)
    available: Array  # (arms,) of bool


class Environment(Component):
    """A simulated problem, made of four parts. In round t, playing arm a gives the reward

        r = nu(t) + b_a.mu + noise

    Here b_a is the arm's context, and mu is what a policy has to learn. The confounder nu(t) is the
    same for every arm, so it does not change which arm is best.

    Each part is a built-in component or a plain JAX function. Each has its own stream of random
    numbers, so a run meets the same mu, contexts and noise whatever the policy or the confounder.

    Args:
        contexts: a function `(key, t)` that returns an (arms, dim) array. It may instead return a
            pair of that array and an (arms,) array of bool, which says which arms are available.
        mu: a (dim,) array, or a function `(key, dim)` that draws one for each run.
        confounder: a function `(key, situation)` that returns nu. See `Situation`.
        noise: a function `(key, mean)` that returns the reward, where mean = nu + b_a.mu.

    Attributes:
        shape: the pair (arms, dim).

    Example:
        >>> env = sx.Environment(sx.Sphere(arms=4, dim=5), sx.SphereMu(), sx.RandomWalk(sd=0.05))
        >>> env.shape, env.noise
        ((4, 5), GaussianNoise(sd=0.1))
    """

    contexts: Callable[..., Any]
    mu: Any
    confounder: Callable[..., Any] = Constant()
    noise: Callable[..., Any] = GaussianNoise()

    def validate(self) -> None:
        for name in ("contexts", "confounder", "noise"):
            if not callable(part := getattr(self, name)):
                raise InputError(
                    f"{name} must be a component or a function, not {type(part).__name__}; "
                    "see help(sptsjax.Environment)"
                )
        if not callable(self.mu):
            self._set("mu", checks.array("mu", self.mu, "dim"))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of arms, and the length of a context."""
        arms = jax.eval_shape(lambda: self.offer(jax.random.key(0), jnp.int32(1)))
        return arms.contexts.shape

    def offer(self, key: Key, t: Array) -> ArmSet:
        """The contexts of round t, and which arms are available in it."""
        drawn = self.contexts(key, t)
        contexts, available = drawn if isinstance(drawn, tuple) else (drawn, None)
        contexts = jnp.asarray(contexts, float)
        checks.shape("contexts must return shape (arms, dim)", contexts, None, None)
        checks.number("the number of arms", len(contexts), 1, checks.MAX_ARMS)
        everyone = jnp.ones(len(contexts), bool)
        return ArmSet(contexts, everyone if available is None else jnp.asarray(available))

    def draw_mu(self, key: Key) -> Array:
        """One run's mu, of shape (dim,)."""
        _, dim = self.shape
        mu = jnp.asarray(self.mu(key, dim) if callable(self.mu) else self.mu, float)
        checks.shape(f"mu must have shape ({dim},) to match the contexts", mu, dim)
        return mu
