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
from sptsjax.policies.centred import CentredPolicy
from sptsjax.policies.choice import Decision
from sptsjax.policies.contract import checked_update
from sptsjax.policies.delegating import Delegating
from sptsjax.policies.factor import Factor
from sptsjax.policies.per_user import Roster, RowOf, UserWrapper
from sptsjax.policies.regression import State, factor_of, residual, solve

FIRST_WORTH = 1.0  # rounds; a user who starts out too sure stops exploring, and never finds out
WORTH_OF_HALF_PULL = 3.0
LEAST_WORTH, MOST_ODDS = 0.1, 100.0  # beyond these nothing changes, and the way back would be long


class Population(NamedTuple):
    regressions: list[State]  # of everyone's rounds; one for each that the policy keeps
    log_worth: Array  # of how many of a user's own rounds the others' are worth
    squares: Array  # the sum of that number's squared gradients


class Pooled(UserWrapper):
    """Let each user learn from the others, by as much as the data show them to be alike.

    It keeps the policy's regression for each user j, and once more for all of them together. The
    user's arm is chosen from

        B = w B_all + (1 - w) B_j        y = w y_all + (1 - w) (y_j + ridge m)

    The ridge pulls toward m, which is everyone's estimate if users are alike, and fades to zero if
    they are not. So w = 0 is `PerUser`, and w = 1 is the bare policy. Each reward moves w toward
    the value that would have predicted it best. There is no graph, and nothing to tune. Whatever
    else the policy keeps, such as a reward baseline, is each user's own. It is our own design, and
    has no proof.

    Args:
        policy: one that keeps a regression, as all the built-in ones but `Uniform` do. `grid` and
            `replace` reach its fields by their own names.

    Example:
        >>> policy, env = sx.Pooled(sx.LinUCB()), sx.kim_paik(case="i").replace(users=20)
        >>> worlds = env, env.replace(mu=sx.SphereMu())  # one mu for all, or one each
        >>> traces = [sx.simulate(jax.random.key(0), policy, x, 2000) for x in worlds]
        >>> [bool(policy.share(trace.state) > 0.01) for trace in traces]
        [True, False]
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
        if not (priors := _regressions_in(first)):
            raise InputError(
                f"Pooled needs a policy that keeps a regression, and {type(self.policy).__name__} "
                "has no sptsjax.State; use PerUser, or the bare policy"
            )
        if isinstance(self.policy, CentredPolicy):
            # No feature's mean is left to swamp a rounded B, and to blend that is far quicker.
            priors = [x._replace(factor=None) for x in priors]
        everyone = [x._replace(baseline=()) for x in priors]
        population = Population(everyone, jnp.full((), math.log(FIRST_WORTH)), jnp.zeros(()))
        return Roster(population, rows.stacked(_with_regressions(first, priors), users, "users"))

    def view(self, shared: Population, row_of: RowOf, user: Array) -> PolicyState:
        own = row_of(user)
        return _with_regressions(own, _blends(shared, own, self._pulls(shared)))

    def teach(
        self,
        shared: Population,
        own: PolicyState,
        contexts: Array,
        decision: Decision,
        reward: Array,
    ) -> tuple[Population, PolicyState]:
        before, pulls = _regressions_in(own), self._pulls(shared)
        blends = list(map(factor_of, _blends(shared, own, pulls)))

        def learn(regressions: list[State]) -> PolicyState:
            """With this user's baseline, which knows their level. It may need a factor."""
            lent = [
                x._replace(t=mine.t, baseline=mine.baseline, factor=x.factor or blend)
                for x, mine, blend in zip(regressions, before, blends)
            ]
            state = _with_regressions(own, lent)
            state = checked_update(self.policy, state, contexts, decision, reward)
            pairs = zip(regressions, _regressions_in(state))
            returned = [new._replace(factor=old.factor and new.factor) for old, new in pairs]
            return _with_regressions(state, returned)

        learned, rounds = learn(before), shared.regressions[0].t + (decision.arm >= 0)
        everyone = _regressions_in(learn(shared.regressions))
        gain = _gain(before[0], _regressions_in(learned)[0], blends[0], pulls[0])
        everyone = [x._replace(t=rounds, baseline=()) for x in everyone]
        return _climbed(shared, gain)._replace(regressions=everyone), learned

    def _pulls(self, shared: Population) -> list[Array]:
        strength = self.policy.ridge / (1 + WORTH_OF_HALF_PULL * jnp.exp(-shared.log_worth))
        return [strength * solve(everyone) for everyone in shared.regressions]


def _blends(shared: Population, own: PolicyState, pulls: list[Array]) -> list[State]:
    parts = zip(_regressions_in(own), shared.regressions, pulls)
    return [_blend(*part, _share(shared)) for part in parts]


def _share(shared: Population) -> Array:
    worth = jnp.exp(shared.log_worth)
    return worth / (worth + shared.regressions[0].t)


def _climbed(shared: Population, gain: Array) -> Population:
    """A step of AdaGrad, to which the rewards' unit does not matter."""
    slope = (1 - _share(shared)) * gain
    squares = shared.squares + slope**2
    log_worth = shared.log_worth + jnp.where(squares > 0, slope * lax.rsqrt(squares), 0)
    most = jnp.log(MOST_ODDS * (shared.regressions[0].t + FIRST_WORTH))
    log_worth = jnp.clip(log_worth, math.log(LEAST_WORTH), most)
    return shared._replace(log_worth=log_worth, squares=squares)


def _is_regression(part: object) -> bool:
    return isinstance(part, State)


def _regressions_in(state: PolicyState) -> list[State]:
    return list(filter(_is_regression, jax.tree.leaves(state, _is_regression)))


def _with_regressions(state: PolicyState, regressions: list[State]) -> PolicyState:
    others = iter(regressions)
    return jax.tree.map(
        lambda part: next(others) if _is_regression(part) else part, state, is_leaf=_is_regression
    )


def _blend(own: State, everyone: State, pull: Array, w: Array) -> State:
    B, y = w * everyone.B + (1 - w) * own.B, w * everyone.y + (1 - w) * (own.y + pull)
    kept = own.factor and factor.mixture(factor_of(everyone), factor.plus_y(own.factor, pull), w)
    return own._replace(B=B, y=y, factor=kept)


def _gain(before: State, after: State, blend: Factor, pull: Array) -> Array:
    """How fast the fit to a user's new round improves as log w rises.

    The round added dB and dy, so an estimate x fits it by dy.x - x.dB x / 2. And x moves by
    -B^-1 (y_j + pull - B_j x).
    """
    old, new = (residual(state, factor.solve(blend)) for state in (before, after))
    away, surprise = factor.coordinates(blend, jnp.stack([old + pull, new - old]))
    # A user with no data has next to no slope, and AdaGrad would magnify its rounding.
    return jnp.where(before.y.any(), -(away * surprise) @ factor.inverse_D(blend), 0)
