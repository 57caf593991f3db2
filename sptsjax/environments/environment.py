"""The semiparametric model: r = nu(t) + b_a.mu + noise."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import checks, rows
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import Key
from sptsjax.environments.confounders import Constant
from sptsjax.environments.noise import GaussianNoise
from sptsjax.environments.users import Users


class ArmSet(NamedTuple):
    """The arms of one round."""

    contexts: Array  # (arms, dim)
    available: Array  # (arms,) of bool
    means: Array | None = None  # (arms,), where they are drawn with the contexts


class Environment(Component):
    """A simulated problem, made of parts. In round t, playing arm a gives the reward

        r = nu(t) + b_a.mu + noise

    Here b_a is the arm's context, and mu is what a policy has to learn. The confounder nu(t) is the
    same for every arm, so it does not change which arm is best.

    Each part is a built-in component or a plain JAX function. Each has its own stream of random
    numbers, so a run meets the same mu, contexts and noise whatever the policy or the confounder.

    Args:
        contexts: a function `(key, t)` that returns an (arms, dim) array. It may instead return a
            pair of that array and an (arms,) array of bool, which says which arms are available.
            If it has a further parameter named `user`, it is told whom the round serves.
        mu: a (dim,) array, or a function `(key, dim)` that draws one for each run. With users, the
            function draws one for each of them, or a (users, dim) array gives each a row.
        confounder: a function `(key, situation)` that returns nu. See `Situation`.
        noise: a function `(key, mean)` that returns the reward, where mean = nu + b_a.mu.
        means: a function `(contexts, mu, user, t)` that returns (arms,), to take the place of
            b_i.mu in rewards and in regret. `mu` may then be left out, and results have no `error`.
        users: a `Users`, or how many there are. By default there is one, numbered 0.

    Attributes:
        shape: the pair (arms, dim).
        is_linear: whether the mean rewards are b_i.mu.

    Example:
        >>> env = sx.Environment(sx.Sphere(arms=4, dim=5), sx.SphereMu(), sx.RandomWalk(sd=0.05))
        >>> env.shape, env.noise
        ((4, 5), GaussianNoise(sd=0.1))
    """

    contexts: Callable[..., Any]
    mu: Any = None
    confounder: Callable[..., Any] = Constant()
    noise: Callable[..., Any] = GaussianNoise()
    means: Callable[..., Any] | None = None
    users: Any = None

    has_separate_arms: ClassVar[bool] = False  # arm i's context is zero outside the i-th block

    def validate(self) -> None:
        self._validate_shared_parts()
        self._require_function("contexts")
        if self.means is not None:
            self._require_function("means")
        elif self.mu is None:
            raise InputError("an environment needs a value for mu, or a function for its means")
        if self.mu is not None and not callable(self.mu):
            has_rows = self.users is not None and _has_rows(self.mu)
            self._set("mu", checks.array("mu", self.mu, *["users"] * has_rows, "dim"))
            if has_rows and len(self.mu) != self.users.count:
                raise InputError(f"mu has {len(self.mu)} rows, for {self.users.count} users")

    @property
    def shape(self) -> tuple[int, int]:
        """The number of arms, and the length of a context."""
        arms = jax.eval_shape(lambda: self.offer(jax.random.key(0), jnp.int32(0), jnp.int32(1)))
        return arms.contexts.shape

    @property
    def is_linear(self) -> bool:
        """Whether there is a mu to estimate."""
        return self.mu is not None and self.means is None

    def offer(self, key: Key, user: Array, t: Array) -> ArmSet:
        """The contexts of round t, and which arms are available in it."""
        is_told = takes_user(self.contexts, unless_optional=self.users is None)
        drawn = self.contexts(key, t, **{"user": user} if is_told else {})
        contexts, available = drawn if isinstance(drawn, tuple) else (drawn, None)
        contexts = jnp.asarray(contexts, float)
        checks.shape("contexts must return shape (arms, dim)", contexts, None, None)
        checks.number("the number of arms", len(contexts), 1, checks.MAX_ARMS)
        everyone = jnp.ones(len(contexts), bool)
        return ArmSet(contexts, everyone if available is None else jnp.asarray(available))

    def draw_mu(self, key: Key) -> Callable[[Array], Array | None]:
        """One run's mu for any user. A user's own is drawn again in each round, and never kept."""
        _, dim = self.shape

        def checked(value: Any) -> Array:
            mu = jnp.asarray(value, float)
            checks.shape(f"mu must have shape ({dim},) to match the contexts", mu, dim)
            return mu

        if self.users is not None and callable(self.mu):
            return lambda user: checked(self.mu(jax.random.fold_in(key, user), dim))
        if self.mu is None:
            return lambda user: None
        if self.users is not None and self.mu.ndim == 2:
            return lambda user: checked(rows.read(jnp.asarray(self.mu), user))
        shared = checked(self.mu(key, dim) if callable(self.mu) else self.mu)
        return lambda user: shared

    def mean_rewards(self, arms: ArmSet, mu: Any, user: Array, t: Array) -> Array:
        """Of each arm, before the confounder, and -inf for one that is not available."""
        contexts, available, means = arms
        if self.means is not None:
            means = jnp.asarray(self.means(contexts, mu, user, t), float)
            wanted = f"means must return a number for each arm, so shape ({len(contexts)},)"
            checks.shape(wanted, means, len(contexts))
        return jnp.where(available, contexts @ mu if means is None else means, -jnp.inf)

    def _validate_shared_parts(self) -> None:
        self._require_function("confounder")
        self._require_function("noise")
        if self.users is not None and not isinstance(self.users, Users):
            self._set("users", Users(checks.integer("users, if not a Users,", self.users)))

    def _require_function(self, name: str) -> None:
        if not callable(part := getattr(self, name)):
            raise InputError(
                f"{name} must be a component or a function, not {type(part).__name__}; "
                "see help(sptsjax.Environment)"
            )


def _has_rows(mu: Any) -> bool:
    return np.ndim(mu[0]) > 0 if isinstance(mu, list | tuple) and mu else np.ndim(mu) > 1


def takes_user(contexts: Callable[..., Any], unless_optional: bool = False) -> bool:
    try:
        user = inspect.signature(contexts).parameters.get("user")
    except ValueError:  # it shows no signature
        return False
    return user is not None and (user.default is user.empty or not unless_optional)
