"""The semiparametric model: r = nu(t) + b_a.mu + noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.environments.confounders import Constant
from sptsjax.environments.noise import GaussianNoise


class ArmSet(NamedTuple):
    """The arms of one round."""

    contexts: Array  # (arms, dim)
    available: Array  # (arms,) of bool


class Environment(Component):
    """Four parts, each a built-in component or a plain JAX function.

    contexts:   (key, t) -> (arms, dim) array, or that array and a mask of available arms
    mu:         (dim,) array, or (key, dim) -> (dim,) array, drawn once for each run
    confounder: (key, situation) -> nu; see `Situation`
    noise:      (key, mean) -> reward, where mean = nu + b_a.mu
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
        """(arms, dim)."""
        offer = jax.eval_shape(lambda: self.offer(jax.random.key(0), jnp.int32(1)))
        return offer.contexts.shape

    def offer(self, key: Array, t: Array) -> ArmSet:
        drawn = self.contexts(key, t)
        contexts, available = drawn if isinstance(drawn, tuple) else (drawn, None)
        contexts = jnp.asarray(contexts, float)
        if contexts.ndim != 2:
            raise InputError(f"contexts must return shape (arms, dim), not {contexts.shape}")
        checks.number("the number of arms", len(contexts), 1, checks.MAX_ARMS)
        everyone = jnp.ones(len(contexts), bool)
        return ArmSet(contexts, everyone if available is None else jnp.asarray(available))

    def draw_mu(self, key: Array) -> Array:
        _, dim = self.shape
        mu = jnp.asarray(self.mu(key, dim) if callable(self.mu) else self.mu, float)
        if mu.shape != (dim,):
            raise InputError(f"mu must have shape ({dim},) to match the contexts, not {mu.shape}")
        return mu
