"""Users: who is served in each round, and whether they can be treated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.graphs import as_neighbours
from sptsjax.core.types import Key
from sptsjax.environments.sampling import open_uniform


class Visit(NamedTuple):
    user: Array  # int32, counted from 0
    present: Array | None = None  # None where nobody is ever absent
    is_sound: Array | bool = True  # false if their availability is no probability


class Users(Component):
    """The users of an environment. Each round is one decision for one of them.

    A user is absent before entering the trial, after leaving it, and when not available. The round
    then still passes: arm 0, "do nothing", is played at no regret, and nothing is learned from it.
    So `count` rounds are always one decision for each user, exactly or on average.

    Args:
        count: how many users. They are numbered from 0.
        order: "random" draws each round's user uniformly. "in-turn" serves 0, 1, 2 and so on.
        availability: the probability that a user is available at a decision, or a JAX function
            `(user, t)` that returns it. By default they always are.
        stagger: the number of rounds between one user's entry and the next one's. By default all
            enter at once.
        stay: for how many rounds after entering a user stays. By default they never leave.
        graph: which users are neighbours, for `SemiGraphTS`. Give a symmetric (count, count) matrix
            of 0 and 1, or a list of pairs.

    Example:
        >>> env = sx.kim_paik().replace(users=sx.Users(3, "in-turn", stagger=3))
        >>> observe = {"served": lambda step: jnp.where(step.present, step.user, -1)}
        >>> trace = sx.simulate(jax.random.key(0), sx.Uniform(), env, 9, observe)
        >>> print(trace.observed["served"].astype(int))
        [ 0 -1 -1  0  1 -1  0  1  2]
    """

    count: int
    order: str = "random"
    availability: float | Callable[..., Any] | None = None
    stagger: float | None = None
    stay: float | None = None
    graph: Any = None

    def validate(self) -> None:
        checks.number("count", self.count, 1, checks.MAX_USERS)
        checks.choice("order", self.order, ["random", "in-turn"])
        if self.availability is not None and not callable(self.availability):
            self._set("availability", checks.real("availability", self.availability))
            checks.number("availability", self.availability, 0, 1, strict=True)
        if self.stagger is not None:
            checks.number("stagger", self.stagger, 0)
        if self.stay is not None:
            checks.number("stay", self.stay, 1)
        if self.graph is not None:
            self._set("graph", as_neighbours(self.graph, self.count))

    def visit(self, key: Key, t: Array) -> Visit:
        user_key, coin_key = jax.random.split(key)
        user = (t - 1) % self.count
        if self.order == "random":
            user = jax.random.randint(user_key, (), 0, self.count, jnp.int32)
        since_entry = t - 1 - user * (0 if self.stagger is None else self.stagger)
        conditions = [] if self.stagger is None else [since_entry >= 0]
        if self.stay is not None:
            conditions.append(since_entry < self.stay)
        is_sound: Array | bool = True
        chance: Any = self.availability
        if chance is not None:
            if callable(chance):
                is_sound = abs((chance := jnp.asarray(chance(user, t), float)) - 0.5) <= 0.5
            checks.shape("availability must return one probability, of shape ()", jnp.array(chance))
            conditions.append(open_uniform(coin_key) < chance)
        return Visit(user, jnp.array(conditions).all() if conditions else None, is_sound)
