"""SemiGraphTS (Choi, Kim, Paik and Paik, 2023)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import rows
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import NOBODY, Neighbours
from sptsjax.core.types import PyTree
from sptsjax.policies import factor, thompson
from sptsjax.policies.choice import Decision
from sptsjax.policies.per_user import Roster, RowOf, UserPolicy
from sptsjax.policies.regression import State
from sptsjax.policies.semiparametric_ts import SemiparametricTS

AT_ONCE = 6  # neighbours


class Member(NamedTuple):
    regression: State
    m: Array  # B^-1 y
    inverse: Array  # B^-1
    neighbours: Array


class _FirstField(Component):
    v: float = 0.1  # declared in a base, so that it comes before every policy's `ridge`


class SemiGraphTS(UserPolicy, _FirstField):
    """Semiparametric TS for users on a graph (Choi, Kim, Paik and Paik, 2023).

    Each user j has B_j and y_j, which learn from their own rounds as in `SemiparametricTS`. Let
    m_j = B_j^-1 y_j, let lam be the ridge, and let w = 1 / degree(j). With sums over j's
    neighbours k, the draw is from N(mu_hat, v^2 G^-1), where

        mu_hat = m_j + lam B_j^-1 sum_k w m_k
        G = B_j + lam I + lam^2 sum_k w^2 B_k^-1

    It needs an environment whose `Users` have a graph. A round reads only that user's neighbours.

    Args:
        v: the scale of the draw, in units of reward. A larger value explores more.
        ridge: lam. Each B starts from lam I, and a larger value leans more on the neighbours.
        draws: how many draws estimate pi when there are more than two arms.
        baseline: which c to subtract, as in `CentredPolicy`. The authors have none.

    Example:
        >>> policy = sx.SemiGraphTS(v=0.1, ridge=1.0)
        >>> state = policy.init(2, users=3, graph=[(0, 1)])
        >>> decision = sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
        >>> state = policy.for_user(0).update(state, np.eye(2), decision, reward=1.0)
        >>> print(policy.estimate(state)[:, 0].round(2))  # user 1 learns from user 0
        [0.5 0.5 0. ]
    """

    v: float = 0.1
    ridge: float = 1.0  # type: ignore[misc]
    _: KW_ONLY
    draws: int = thompson.DEFAULT_DRAWS
    baseline: str = "none"

    def validate(self) -> None:
        self.core  # noqa: B018  # it checks the fields

    @property
    def core(self) -> SemiparametricTS:
        return SemiparametricTS(self.v, self.draws, ridge=self.ridge, baseline=self.baseline)

    def roster(self, dim: int, users: int, graph: Neighbours | None) -> Roster:
        if graph is None:
            raise InputError(
                "SemiGraphTS needs a graph of the users, and there is none. Use Pooled, which "
                "needs none, or simulate users who have one, as in sx.Users(30, graph=pairs)"
            )
        prior = self.core.init(dim)._replace(factor=None)  # the inverse needs a new one anyway
        first = Member(prior, prior.y, jnp.eye(dim) / self.ridge, graph.lists[0])
        spare = -graph.lists.shape[1] % AT_ONCE
        lists = jnp.pad(graph.lists, [(0, 0), (0, spare)], constant_values=NOBODY)
        return Roster((), rows.stacked(first, users, "users")._replace(neighbours=lists))

    def view(self, shared: PyTree, row_of: RowOf, user: Array) -> State:
        (regression, m, inverse, neighbours), lam = row_of(user), self.ridge
        w = 1 / jnp.maximum((neighbours != NOBODY).sum(), 1).astype(float)
        means, inverses = _sums_over(neighbours, row_of, (m, inverse))
        mu_hat = m + lam * w * (inverse @ means)
        G = regression.B + lam * jnp.eye(len(m)) + (lam * w) ** 2 * inverses
        kept = factor.of(G, mu_hat)
        kept = kept._replace(theta=factor.as_theta(kept, mu_hat))
        return regression._replace(B=G, y=G @ mu_hat, factor=kept)

    def teach(
        self, shared: PyTree, own: Member, contexts: Array, decision: Decision, reward: Array
    ) -> tuple[PyTree, Member]:
        regression = self.core.update(own.regression, contexts, decision, reward)
        kept = factor.of(regression.B, regression.y)
        return shared, Member(regression, factor.solve(kept), factor.inverse(kept), own.neighbours)


def _sums_over(neighbours: Array, row_of: RowOf, like: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of their m and of their B^-1. It stops at this user's degree, whatever the largest is."""

    def add_group(group: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        for other in lax.dynamic_slice_in_dim(neighbours, group * AT_ONCE, AT_ONCE):
            _, m, inverse, _ = row_of(other)
            counts = (other != NOBODY).astype(float)  # to select would take twice as long
            sums = sums[0] + counts * m, sums[1] + counts * inverse
        return sums

    @jax.jit  # as one call, it reads whole rows of the stack even where runs are the last axis
    def sums() -> tuple[Array, Array]:
        groups = (neighbours[::AT_ONCE] != NOBODY).sum(dtype=jnp.int32)
        return lax.fori_loop(jnp.int32(0), groups, add_group, jax.tree.map(jnp.zeros_like, like))

    return sums()
