"""Hedged Thompson sampling: a linear regression, trusted as far as a centred one bears it out."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import checks
from sptsjax.core.numerics import ratio
from sptsjax.core.types import Key
from sptsjax.policies import factor, regression, thompson, tracking
from sptsjax.policies.base import Policy
from sptsjax.policies.centred import centre
from sptsjax.policies.choice import Decision, draw
from sptsjax.policies.regression import State, factor_of, solve, whiten_gaps
from sptsjax.policies.tracking import Level, Noise

# The shares of safe's variance in the draw. A little of it keeps bold under watch.
TRUSTING, DOUBTING = 0.01, 0.64


class Hedge(NamedTuple):
    safe: State  # the centred regression, which no confounder can bias
    bold: State  # the ordinary regression, on changes from the level
    scatter: Array  # (dim,): roughly the variance of safe's y, along its factor's coordinates
    level: Level
    noise: Noise

    @property
    def t(self) -> Array:
        return self.safe.t


class HedgedTS(Policy):
    """Thompson sampling that is linear where that is safe, and semiparametric where it is not.

    This is the policy to pick if you do not know the confounder, and it needs no tuning. It is our
    own design, and has no proof. It keeps two regressions:

        bold:  r - level on b_a - level, where the level is a running mean of (b_a, r)
        safe:  r - c on X = b_a - b_bar, where c is bold's forecast for b_bar

    Bold learns from every round, and is biased if the confounder depends on the contexts. Safe is
    never biased, and learns only when the choice is random. Arm i is played with the probability
    that it tops b_i.mu_tilde, where mu_tilde is normal about

        trust x bold's estimate + (1 - trust) x safe's

    Multiplying the rewards by a positive number changes no decision, up to rounding. Nor does
    adding a constant to the rewards or to a feature. Its `estimate` is safe's.

    Args:
        v: the scale of the draw, as a multiple of the policy's own estimate of the noise. A larger
            value explores more. It must be above 0, since safe learns only from random choices.
        draws: how many draws estimate the probabilities when there are more than two arms. The arm
            is drawn from the estimate.
        ridge: both regressions start from B = ridge I and y = 0. That suits features that vary by
            0.1 or more; for smaller ones, lower it with the square of their size.

    Example:
        >>> policy, env = sx.HedgedTS(), sx.kim_paik(case="iii")
        >>> trace = sx.simulate(jax.random.key(0), policy, env, 1000)
        >>> bool(trace.regret[-1] < 20), trace.state.safe.B.shape
        (True, (10, 10))
    """

    v: float = 1.0
    draws: int = thompson.DEFAULT_DRAWS
    _: KW_ONLY
    ridge: float = 0.4

    def validate(self) -> None:
        checks.number("v", self.v, 0, strict=True)
        checks.number("draws", self.draws, 4, thompson.MAX_DRAWS)

    def start(self, dim: int) -> Hedge:
        prior = regression.prior(dim, self.ridge, factored=True)
        return Hedge(prior, prior, jnp.zeros(dim), tracking.no_level(dim + 1), tracking.no_noise())

    def trust(self, state: Hedge) -> Array:
        """How far the randomised rounds bear the bold regression out.

        Trust falls if bold's estimate misses safe's data by more than noise would, or if those
        data have yet to show that it points the right way.

        Args:
            state: what the policy has learned so far.

        Returns:
            (), from 0 to 1.

        Example:
            >>> policy = sx.HedgedTS()
            >>> print(f"{policy.trust(policy.init(3)):.1f}")
            0.4
        """
        safe, bold_mu = factor_of(state.safe), solve(state.bold)
        claim, shrunk = factor.as_theta(safe, bold_mu), factor.coordinates(safe, bold_mu[None])[0]
        miss = safe.D * (safe.theta - claim) + self.ridge * shrunk  # sum w X (r - c - X.bold_mu)
        allowed = 2 * state.scatter @ factor.inverse_D(safe) + state.noise.typical
        misfit = ratio(miss**2 @ factor.inverse_D(safe), allowed)

        way = ratio(claim, abs(claim).max())
        support = ratio((safe.D * safe.theta) @ way, jnp.sqrt(state.scatter @ way**2))
        return 1 / (1 + misfit**4 + 1.5 * jnp.exp(-2 * support))

    def choose(self, key: Key, state: Hedge, contexts: Array, available: Array) -> Decision:
        # It has no `pick`. Centred on an estimate of pi that the arm was not drawn from, safe would
        # take in some of bold's bias through c.
        trust, (pi_key, arm_key) = self.trust(state), jax.random.split(key)
        (safe, safe_white), (bold, bold_white) = (whiten_gaps(fit, contexts) for fit in state[:2])
        gaps = safe + trust * (bold - safe)
        white = jnp.hstack([safe_white, bold_white]) * self._widths(state, trust)
        pi = thompson.arm_probabilities(pi_key, gaps, white, self.v, available, self.draws)
        return draw(arm_key, pi)

    def learn(self, state: Hedge, contexts: Array, decision: Decision, reward: Array) -> Hedge:
        t, bold_mu, safe = state.t + 1, solve(state.bold), factor_of(state.safe)
        played, X = (
            jnp.append(contexts[decision.arm], reward),
            centre(contexts, decision)[decision.arm],
        )
        change = jnp.where(t > 1, played - state.level.mean, 0)
        error = change[-1] - change[:-1] @ bold_mu
        excess = error + X @ bold_mu  # r - c

        weight = jnp.where(t > 1, tracking.weight(state.noise), 0)  # fixed before the draw
        p = factor.coordinates(safe, X[None])[0]
        noise = tracking.add_error(state.noise, error, weight, t)
        return Hedge(
            regression.regress(state.safe, X, excess, weight),
            regression.regress(state.bold, change[:-1], change[-1], weight),
            state.scatter + (weight * (excess - p @ safe.theta) * p) ** 2,
            tracking.follow(state.level, played, change, error, noise),
            noise,
        )

    def estimate(self, state: Hedge) -> Array:
        return solve(state.safe)

    def _widths(self, state: Hedge, trust: Array) -> Array:
        """The draw's standard deviation along each of safe's whitened coordinates, then bold's."""
        # Early errors could hide an arm for good, so what is still mostly prior keeps their scale.
        untried = 0.7 * jnp.log1p(state.t.astype(float)) * state.noise.worst
        shares = DOUBTING + trust * (TRUSTING - DOUBTING), trust
        priors = (self.ridge * factor.inverse_D(factor_of(fit)) for fit in state[:2])
        variances = (0.8 * state.noise.typical + untried * prior**2 for prior in priors)
        return lax.sqrt(jnp.concatenate([share * x for share, x in zip(shares, variances)]))
