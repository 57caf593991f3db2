"""How regret grows with T and with d, fitted on ordinary sweeps, beside how its bound grows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.environments.contexts import Blocks, RandomContexts
from sptsjax.environments.environment import Environment
from sptsjax.environments.mu import SphereMu
from sptsjax.policies.base import Policy
from sptsjax.sweeps.api import sweep
from sptsjax.theory import bounds
from sptsjax.theory.statements import Terms

RECORDS = 10  # so the fit in T spans a factor of ten


class Growth(NamedTuple):
    """Mean regret as a power of T or of d. The bound is taken at each point's theory's v."""

    variable: str
    at: np.ndarray
    regret: np.ndarray
    bound: np.ndarray
    exponent: float
    se: float
    bound_exponent: float


def fit(variable: str, at: np.ndarray, regret: np.ndarray, bound: np.ndarray) -> Growth:
    """The least-squares slope of log mean regret on log `at`. `regret` is (runs, points)."""
    regret = regret[np.isfinite(regret).all(1)].astype(float)
    mean = regret.mean(0) if len(regret) else np.full(len(at), math.nan)
    centred = np.log(at) - np.log(at).mean()
    weights = centred / (centred @ centred)
    exponent = se = math.nan
    if (mean > 0).all():
        exponent = weights @ np.log(mean)
        if len(regret) > 1:
            # The delta method. Going run by run allows for the points' sharing their runs.
            se = (regret @ (weights / mean)).std(ddof=1) / math.sqrt(len(regret))
    return Growth(variable, at, mean, bound, exponent, se, weights @ np.log(bound))


def resized(env: Environment, dims: Sequence[int] | None) -> dict[int, Environment]:
    """The environment at each d, by default about half, once and twice its own, if d can change.

    A given mu has one d, so a random one of the same length takes its place.
    """
    contexts = env.contexts
    if not isinstance(contexts, RandomContexts):
        if dims:
            raise InputError("dims cannot change the length of these contexts; leave it out")
        return {}
    if dims is None:
        step = contexts.arms - contexts.control if isinstance(contexts, Blocks) else 1
        dims = [step * math.ceil(contexts.dim * factor / step) for factor in (0.5, 1, 2)]
    mu = env.mu if callable(env.mu) else SphereMu(float(np.linalg.norm(env.mu)))
    return {d: env.replace(contexts=contexts.replace(dim=d), mu=mu) for d in sorted(set(dims))}


def measure(
    policies: dict[str, Policy],
    env: Environment,
    by_dim: dict[int, Environment],
    terms: Terms,
    options: dict[str, Any],
) -> dict[str, list[Growth]]:
    """Each policy's growth in T, and in d if `by_dim` has any. `options` go to `sweep`."""
    T, d, R, _, delta, _ = terms
    growths: dict[str, list[Growth]] = {name: [] for name in policies}
    if T > 1:
        for name, data in sweep(policies, env, records=RECORDS, **options).items():
            t = data["t"].to_numpy()
            bound = bounds.regret_bound(t, d=d, R=R, delta=delta)
            growths[name].append(fit("T", t, data["regret"].to_numpy(), bound))
    if by_dim:
        dims = np.array(list(by_dim))
        bound = bounds.regret_bound(T, d=dims, R=R, delta=delta)
        sweeps = [sweep(policies, other, records=1, **options) for other in by_dim.values()]
        for name in policies:
            regret = np.stack([results.final(name) for results in sweeps], axis=1)
            growths[name].append(fit("d", dims, regret, bound))
    return growths
