"""Partial pooling: each user's regression, topped up with a learned share of everyone else's."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import rows
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours
from sptsjax.core.types import PolicyState
from sptsjax.policies import factor
from sptsjax.policies.choice import Decision
from sptsjax.policies.contract import checked_update
from sptsjax.policies.delegating import Delegating
from sptsjax.policies.per_user import Roster, RowOf, UserWrapper
from sptsjax.policies.regression import State, factor_of

FIRST_WORTH = 100.0  # rounds
LEAST_WORTH, MOST_ODDS = 0.1, 100.0  # beyond these nothing changes, and the way back would be long
STEP = 0.5


class Population(NamedTuple):
    regressions: list[State]  # of everyone's rounds; one for each that the policy keeps
    log_worth: Array  # of how many of a user's own rounds the others' are worth
    squares: Array  # the sum of that number's squared gradients


class Pooled(UserWrapper):
    """Let each user learn from the others, by as much as the data show them to be alike.

    It keeps the policy's regression for each user j, and once more for all of them together. The
    user's arm is chosen from

        B = B_j + w (B_all - B_j)        y = y_j + w (y_all - y_j)

    So w = 0 is `PerUser`, and w = 1 is the bare policy, shared. Each reward moves w toward the
    value that would have predicted it best. There is no graph, and nothing to tune. Whatever else
    the policy keeps, such as a reward baseline, is each user's own. It is our own design, and has
    no proof.

    Args:
        policy: one that keeps a regression, as all the built-in ones but `Uniform` do. `grid` and
            `replace` reach its fields by their own names.

    Example:
        >>> policy, env = sx.Pooled(sx.LinUCB()), sx.kim_paik(case="i").replace(users=20)
        >>> trace = sx.simulate(jax.random.key(0), policy, env, 2000)  # all have one mu
        >>> bool(policy.share(trace.state) > 0.5)
        True
    """

    def validate(self) -> None:
        super().validate()
        if isinstance(self.policy, Delegating):
            raise InputError(
                "Pooled takes a bare policy; wrap it the other way round, as in "
                "sx.Batched(sx.Pooled(policy), every, delay)"
            )

    def share(self, state: Roster) -> Array:
        """The weight w that a user gives to another's round, from 0 to 1.

        Args:
            state: what the policy has learned so far.
        """
        return _share(state.shared)

    def roster(self, dim: int, users: int, graph: Neighbours | None) -> Roster:
        first = self.policy.init(dim)
        if not (regressions := [x._replace(baseline=()) for x in _regressions_in(first)]):
            raise InputError(
                f"Pooled needs a policy that keeps a regression, and {type(self.policy).__name__} "
                "has no sptsjax.State; use PerUser, or the bare policy"
            )
        population = Population(regressions, jnp.full((), math.log(FIRST_WORTH)), jnp.zeros(()))
        return Roster(population, rows.stacked(first, users, "users"))

    def view(self, shared: Population, row_of: RowOf, user: Array) -> PolicyState:
        own, w = row_of(user), _share(shared)
        pairs = zip(_regressions_in(own), shared.regressions)
        return _with_regressions(own, [_blend(*pair, w) for pair in pairs])

    def teach(
        self,
        shared: Population,
        own: PolicyState,
        contexts: Array,
        decision: Decision,
        reward: Array,
    ) -> tuple[Population, PolicyState]:
        learned = checked_update(self.policy, own, contexts, decision, reward)
        before, after = _regressions_in(own), _regressions_in(learned)

        # Everyone's regression learns with this user's baseline, which knows their level.
        lent = [x._replace(t=y.t, baseline=y.baseline) for x, y in zip(shared.regressions, before)]
        taught = self.policy.update(_with_regressions(own, lent), contexts, decision, reward)
        rounds = shared.regressions[0].t + (decision.arm >= 0)
        regressions = [x._replace(t=rounds, baseline=()) for x in _regressions_in(taught)]

        # This is AdaGrad, so the rewards' unit does not matter.
        gain = _gain(before[0], after[0], shared.regressions[0], _share(shared))
        squares = shared.squares + gain**2
        log_worth = shared.log_worth + STEP * jnp.where(squares > 0, gain * lax.rsqrt(squares), 0)
        most = jnp.log(MOST_ODDS * (rounds.astype(float) + FIRST_WORTH))
        log_worth = jnp.clip(log_worth, math.log(LEAST_WORTH), most)
        return Population(regressions, log_worth, squares), learned


def _share(shared: Population) -> Array:
    worth = jnp.exp(shared.log_worth)
    return worth / (worth + shared.regressions[0].t)


def _is_regression(part: object) -> bool:
    return isinstance(part, State)


def _regressions_in(state: PolicyState) -> list[State]:
    return list(filter(_is_regression, jax.tree.leaves(state, _is_regression)))


def _with_regressions(state: PolicyState, regressions: list[State]) -> PolicyState:
    others = iter(regressions)
    return jax.tree.map(
        lambda part: next(others) if _is_regression(part) else part, state, is_leaf=_is_regression
    )


def _blend(own: State, everyone: State, w: Array) -> State:
    kept = None if own.factor is None else factor.mixture(factor_of(everyone), own.factor, w)
    B, y = own.B + w * (everyone.B - own.B), own.y + w * (everyone.y - own.y)
    return own._replace(B=B, y=y, factor=kept)


def _gain(before: State, after: State, everyone: State, w: Array) -> Array:
    """How fast the fit to a user's new round improves as the log-odds of w rise.

    The round added dB and dy, so an estimate m fits it by dy.m - m.dB m / 2. And m moves by
    -(1 - w) B^-1 (y_j - B_j m).
    """
    blend = factor_of(_blend(before, everyone, w))
    old, new = (factor.residual(factor_of(x), factor.solve(blend)) for x in (before, after))
    pull, surprise = factor.coordinates(blend, jnp.stack([old, new - old]))
    return (w - 1) * (pull * surprise) @ factor.inverse_D(blend)
