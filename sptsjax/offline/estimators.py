"""`evaluate`: what a fixed policy would have earned on a log."""

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.floor import check_support, unsupported
from sptsjax.logs.log import Log, check_log
from sptsjax.logs.per_event import as_table
from sptsjax.logs.recording import Recording
from sptsjax.logs.sheets import NoColumn, Sheet
from sptsjax.offline.rates import CLICKS_MEAN, FEWEST_CLICKS, FEWEST_MATCHES
from sptsjax.offline.reward_models import CrossFittedRidge, GivenPredictions
from sptsjax.offline.rewards import shape_of
from sptsjax.offline.target_tables import TableTarget
from sptsjax.offline.targets import ArrayTarget, PolicyTarget, Target
from sptsjax.offline.weighted import ESTIMATORS, Gap, WeightedRows, bootstrap
from sptsjax.policies.base import Policy
from sptsjax.rounds.keys import run_key

MAX_RESAMPLES, MAX_TARGETS = 1_000_000, 1000
DIFFERENCE = ["difference", "difference_low", "difference_high"]
MAX_RESAMPLED = 10**7  # resamples times targets


def evaluate(
    log: Log,
    target: Any = "uniform",
    predictions: Any = None,
    *,
    resamples: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate from a log what a fixed policy would earn in each event.

    An event has the reward r, and the weight w = target(arm) / propensity. A model predicts q for
    each arm. Let D be the mean of q under the target, and e = r - q[arm]. Then

        ipw = mean(w r)     snipw = sum(w r) / sum(w)
        dm = mean(D)        dr = dm + mean(w e)        sndr = dm + sum(w e) / sum(w)

    For a policy that goes on learning, replay the log with `sweep`.

    Args:
        log: the logged events.
        target: "uniform"; or a file or DataFrame with the columns `arm` and `probability`, and any
            of `position` and the log's own columns; or an (events, arms) array of probabilities; or
            a pair (policy, state). To compare several, give a dictionary of them by name.
        predictions: q, as an (events, arms) array, from a model that has not seen these rewards.
            By default it comes from a cross-fitted ridge regression with user x arm interactions,
            and for dr and sndr it is then shrunk as far as that lowers the variance.
        resamples: how many the bootstrap draws.
        seed: of the bootstrap, and of a policy's own draws.

    Returns:
        A row for each `estimator`, with its `value`, the ends `low` and `high` of a 95% interval,
        and `effective_rows`. `dm` has no interval. With several targets, each row also has its
        `target`, and its `difference` from the first target's, with a paired interval.

    Example:
        >>> arm = np.random.default_rng(0).integers(2, size=4000)
        >>> log = sx.Log.from_arrays(np.eye(2), arm, reward=arm, propensity="uniform")
        >>> sx.evaluate(log, "uniform").set_index("estimator")["value"].round(1).to_dict()
        {'ipw': 0.5, 'snipw': 0.5, 'dm': 0.5, 'dr': 0.5, 'sndr': 0.5}
    """
    check_log(log)
    given = dict(target) if isinstance(target, Mapping) else {None: target}
    checks.number("the number of targets", len(given), 1, MAX_TARGETS)
    checks.integer("resamples", resamples, 100, min(MAX_RESAMPLES, MAX_RESAMPLED // len(given)))
    generator = np.random.default_rng(checks.integer("seed", seed, 0))
    targets = {name: _as_target(x, log, seed) for name, x in given.items()}
    weighed, gaps = _weigh(_read(log, targets), targets, predictions)
    resampled = bootstrap(np.array([x.sums for x in weighed]), resamples, generator)

    frames = []
    for name, rows, gap, totals in zip(given, weighed, gaps, resampled):
        _warn_if_scarce(rows, name)
        frame = pd.DataFrame({"estimator": ESTIMATORS, "value": rows.values()})
        frame[["low", "high"]], frame["effective_rows"] = rows.intervals(totals), rows.effective()
        if isinstance(target, Mapping):
            frame.insert(0, "target", [name] * len(frame))
            frame[DIFFERENCE] = (
                np.c_[gap.values(), gap.intervals(totals, resampled[0])] if gap else np.nan
            )
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _as_target(given: Any, log: Log, seed: int) -> Target:
    if isinstance(given, str) and given.lower() == "uniform":
        return Target()
    if isinstance(given, numbers.Number):
        raise InputError(
            "a dictionary names several targets; for one that gives each arm a probability, use a "
            "table with the columns arm and probability"
        )
    if isinstance(given, Policy):
        raise InputError("a policy needs the state to choose from; give the pair (policy, state)")
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], Policy):
        return PolicyTarget(given[0], given[1], run_key(seed, 0))
    if (table := as_table(given)) is None:
        return ArrayTarget(given)
    try:
        return TableTarget(table)
    except NoColumn as lacking:
        try:
            Sheet(table, log.arms)
        except NoColumn:
            raise InputError(
                f"{lacking}. A target's table has the columns arm and probability, or else a "
                "column named for each arm"
            ) from None
        return ArrayTarget(table)


def _read(log: Log, targets: dict[Any, Target]) -> Recording:
    columns = list(dict.fromkeys(x for target in targets.values() for x in target.columns))
    try:
        return log.read(columns)
    except NoColumn as lacking:
        if lacking.column not in columns:
            raise
        raise InputError(
            f"the target depends on its column {lacking.column!r}, but {lacking}. If that is the "
            "position, name it so; if the policy does not depend on it, remove it"
        ) from None


def _weigh(
    log: Recording, targets: dict[Any, Target], predictions: Any
) -> tuple[list[WeightedRows], list[Gap | None]]:
    for target in targets.values():
        target.open(log)
    shape = shape_of(log, log.events)
    model = (
        CrossFittedRidge(log, float(shape.usual))
        if predictions is None
        else GivenPredictions(predictions, log)
    )
    weighed, lacking = [WeightedRows(log.events, shape) for _ in targets], np.zeros(len(targets))
    gaps = [None, *(Gap(rows, weighed[0]) for rows in weighed[1:])]
    width = max(x.numbers_per_event for x in (model, *targets.values()))
    for events in log.parts(width):
        predicted = model.predict(events)
        for at, (target, rows, gap) in enumerate(zip(targets.values(), weighed, gaps)):
            play = target.play(events)
            w = play.probs[play.row, events.shown] / events.propensity
            rows.add(w, events.reward, predicted.under(play), events.reward - predicted.shown)
            if gap is None:
                first = w
            else:
                gap.add(w - first)
            if log.reader.has_probs:
                lacking[at] += unsupported(events.probs, play.probs[play.row], 1 / log.events)
    for name, rows, amount in zip(targets, weighed, lacking):
        if predictions is None:
            rows.recalibrate()
        check_support(amount / log.events, "the target" if name is None else f"target {name!r}")
    return weighed, gaps


def _warn_if_scarce(rows: WeightedRows, name: object) -> None:
    effective, clicks = rows.effective(), rows.clicks()
    whose = "" if name is None else f"for target {name!r}, "
    if effective < FEWEST_MATCHES or clicks < FEWEST_CLICKS:
        warnings.warn(
            f"{whose}there are too few matches or clicks to rank anything: {effective:,.0f} "
            f"effective rows and {clicks:,.0f} effective clicks ({CLICKS_MEAN}), where ranking "
            f"needs {FEWEST_MATCHES:,} and {FEWEST_CLICKS}. Use a longer log",
            RuntimeWarning,
            stacklevel=3,
        )
