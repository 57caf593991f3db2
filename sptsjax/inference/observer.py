"""`Inference`: the estimator of `infer`, as an observer that each run of a sweep carries."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import checks, rows
from sptsjax.core.errors import InputError
from sptsjax.core.numerics import compensated_add
from sptsjax.core.trees import bytes_of
from sptsjax.inference import jackknife
from sptsjax.inference.baseline import Means, blank_means, foresee
from sptsjax.inference.jackknife import REFERENCES
from sptsjax.rounds.observers import Observer, OfFunction
from sptsjax.rounds.step import Step

GROUPS = 47  # without users, rounds are dealt to these in turn; a prime, so that no cycle lines up


class Evidence(NamedTuple):
    groups: Array  # a stack: each one's sum of its rows' products
    groups_lost: Array  # what rounding has kept out of those so far
    means: Means
    origin: Array  # the first round's controls
    promised: Array
    totals: Array  # of 1, the weight, its square and mu
    totals_lost: Array


class Inference(Observer):
    """An observer that draws the conclusion of `infer` from each run, in each recorded round.

    Its value has the shape (4, dim). The rows are the estimate, its standard error, the degrees of
    freedom, and the true mu. `Results.power` turns them into bias, coverage and power. A run keeps
    no rows, so without users the jackknife leaves out 47 interleaved groups of rounds in turn.

    Args:
        controls: a function of one `Step` that returns a number or a vector. It may read only what
            was known before the arm was drawn.
        baseline, cluster, reference: as for `infer`. If the reference is uniform, as it is by
            default with users, a run that gave some arms no real chance identifies nothing.

    Example:
        >>> env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.2], sx.MinusBest())
        >>> trace = sx.simulate(jax.random.key(0), sx.Uniform(), env, 500, {"mu": sx.Inference()})
        >>> print(trace.observed["mu"][-1, 0].round(1))
        [ 0.5 -0.2]
    """

    controls: Callable[..., Any] | None = None
    _: KW_ONLY
    baseline: bool = True
    cluster: bool = True
    reference: str | None = None

    before_any_step = float("nan")

    def validate(self) -> None:
        checks.choice("reference", self.reference, REFERENCES)
        if self.controls is not None and not callable(self.controls):
            raise InputError(f"controls must be a function of one Step, not {self.controls!r}")

    def memory_like(self, step: Step) -> Evidence:
        means, mu = blank_means(step.users), step.contexts[0]
        controls = self._controls(step, foresee(means, step.user, step.reward, step.present)[1], mu)
        if self._by_user(step):
            jackknife.check_users(self._count(step), self._coefficients(step))
        group = _products(jnp.concatenate([controls, mu, jnp.ones(2)]))
        rows.check_size(2 * self._count(step) * bytes_of(group), "the sums of its users' rounds")
        groups = jnp.zeros((self._count(step), *group.shape))
        totals = jnp.zeros(3 + len(mu))
        return Evidence(groups, groups, means, controls, jnp.outer(mu, mu), totals, totals)

    def add(self, memory: Evidence, step: Step) -> Evidence:
        (arm, probs), counts, is_first = step.decision, step.present, memory.means.rewards == 0
        is_shown, weight = jnp.arange(len(probs)) == arm, counts.astype(float)
        if self.reference == "uniform" or (self.reference is None and self._by_user(step)):
            propensity, probs = (probs * is_shown).sum(), step.available / step.available.sum()
            weight *= probs.max() / propensity
        gaps = step.contexts - (played := (step.contexts * is_shown[:, None]).sum(0))
        X = -probs @ gaps  # exactly zero for what all arms share

        means, past = foresee(memory.means, step.user, step.reward, counts)
        controls = self._controls(step, past, played - X)
        origin = jnp.where(is_first, controls, memory.origin)
        excess = step.reward - past[0] if self.baseline else step.reward
        row = jnp.concatenate([jnp.ones(1), controls - origin, X, excess[None]])
        totals = counts * jnp.concatenate([jnp.array([1, weight, weight**2]), _mu_of(step)])
        totals, totals_lost = compensated_add(memory.totals, memory.totals_lost, totals)
        promised = memory.promised + ((gaps + X).T * (counts * probs)) @ (gaps + X)

        weight = jnp.where(is_first & self.baseline, 0, weight)  # it has no past
        at = step.user if self._by_user(step) else (step.t - 1) % GROUPS
        group, lost = rows.read(memory[:2], at)
        groups, lost = rows.written(
            memory[:2], at, compensated_add(group, lost, _products(row, weight))
        )
        return Evidence(groups, lost, means, origin, promised, totals, totals_lost)

    def read(self, memory: Evidence, step: Step) -> Array:
        over_groups = functools.partial(jackknife.over_groups, groups=memory.groups)
        sums, seen = over_groups(lambda group: (group, (group[0, 0] > 0).astype(float)))
        found = jackknife.fit(sums := _unfolded(sums), memory.promised)
        spread = over_groups(lambda group: jackknife.without_group(found, sums, _unfolded(group)))
        freedom = seen - (self._coefficients(step) if self._by_user(step) else 1)
        freedom *= ~jackknife.lacks_support(*memory.totals[:3])
        mu = memory.totals[3:] / memory.totals[0]
        return jnp.stack([*jackknife.conclude(found, spread, freedom), mu])

    def _named(self, step: Step) -> Array:
        return OfFunction(self.controls).value(step).ravel() if self.controls else jnp.zeros(0)

    def _controls(self, step: Step, past: Array, mean_context: Array) -> Array:
        return jnp.concatenate([self._named(step), *[past[1:], mean_context] * self.baseline])

    def _coefficients(self, step: Step) -> int:
        return 1 + len(self._named(step)) + step.contexts.shape[1]

    def _by_user(self, step: Step) -> bool:
        return self.cluster and step.users is not None

    def _count(self, step: Step) -> int:
        return (self.cluster and step.users) or GROUPS


def _mu_of(step: Step) -> Array:
    return getattr(step, "mu", jnp.full_like(step.contexts[0], jnp.nan))


def _products(row: Array, weight: Any = 1.0) -> Array:
    """Half of the outer product, which is half the memory to move: entry (s, i) has i and i + s."""
    twice, count = jnp.tile(row, 2), len(row)
    return weight * row * jnp.stack([twice[s : s + count] for s in range(count // 2 + 1)])


def _unfolded(products: Array) -> Array:
    count = products.shape[1]
    i, j = np.indices((count, count))
    is_ahead = (j - i) % count <= count // 2
    return products.ravel()[
        np.where(is_ahead, (j - i) % count * count + i, (i - j) % count * count + j)
    ]
