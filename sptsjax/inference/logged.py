"""`infer`: intervals for mu from a log."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.student import interval
from sptsjax.inference import jackknife
from sptsjax.inference.clusters import Clusters
from sptsjax.inference.design import Design
from sptsjax.inference.jackknife import REFERENCES, Fit, Spread
from sptsjax.inference.timing import OutOfOrder, Timing
from sptsjax.logs.headers import column_names
from sptsjax.logs.log import Log, check_log
from sptsjax.logs.recording import Recording
from sptsjax.runtime.tasks import host_device, precision


def infer(
    log: Log,
    controls: Sequence[str] | ArrayLike = (),
    *,
    baseline: bool = True,
    cluster: bool = True,
    reference: str | None = None,
) -> pd.DataFrame:
    """Estimate each coefficient of mu, with a 95% interval that holds under any confounder.

    Let X be the shown arm's context less its mean under the probabilities that were played. The
    estimate is X's coefficient in a least-squares fit of the reward on X and the controls. X has
    mean zero given the past, so neither the confounder nor an adaptive policy can bias it.

    Args:
        log: the logged events, in the order of time.
        controls: names of the log's columns, or an (events, controls) array. They narrow the
            intervals if they predict the reward. Each must be known before the arm is drawn.
        baseline: whether to add controls of our own: means of earlier rewards, the mean context
            and the user's features.
        cluster: whether errors are clustered by user, if the log has `user_id`.
        reference: "played" centres X as above, and needs every arm's probability. "uniform" centres
            it on uniform play, and weights each event by 1 / propensity, so that users who are
            randomised less count no less. That is the default with clusters, if every arm keeps a
            real chance, and wherever the other cannot be had.

    Returns:
        A row for each `feature`, with its `estimate`, `se`, `low` and `high`, and the degrees of
        `freedom` of Student's t. They are NaN where `identified` is false.

    Example:
        >>> env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.2], sx.MinusBest())
        >>> log = sx.Log.simulated(jax.random.key(0), sx.EpsilonGreedy(0.5), env, horizon=5000)
        >>> sx.infer(log).set_index("feature")["estimate"].round(1).to_dict()
        {'x0': 0.5, 'x1': -0.2}
    """
    check_log(log)
    checks.choice("reference", reference, REFERENCES)
    for name, flag in ("baseline", baseline), ("cluster", cluster):
        checks.choice(name, flag, [True, False])
    with precision("float64"), jax.default_device(host_device()):
        recording, named = _with_controls(log, () if controls is None else controls)
        if reference is None and not (cluster and recording.reader.users):
            reference = "played"
        options = recording, named, bool(baseline), reference
        try:
            found = _conclude(design := Design(*options), cluster)
        except OutOfOrder:
            found = _conclude(design := Design(*options, past=False), cluster)
    estimate, se, freedom = map(np.asarray, found)
    if unknown := [name for name, x in zip(design.features, estimate) if np.isnan(x)]:
        warnings.warn(
            f"the log cannot identify {len(unknown)} of the coefficients, such as that of "
            f"{unknown[0]!r}: the feature is the same for all arms, or it was hardly ever "
            "randomised, or it and others add up to a constant, as an indicator for every arm "
            "does. Leave out what is redundant, or log with more exploration",
            RuntimeWarning,
            stacklevel=2,
        )
    low, high = interval(estimate, se, freedom)
    columns = {"estimate": estimate, "se": se, "low": low, "high": high, "freedom": freedom}
    return pd.DataFrame({"feature": design.features, **columns, "identified": ~np.isnan(estimate)})


def _with_controls(log: Log, controls: Any) -> tuple[Recording, np.ndarray | bool]:
    """The controls' values, or else whether they are in the events."""
    is_list = isinstance(controls, list | tuple | pd.Index)
    if isinstance(controls, str) or (is_list and all(isinstance(x, str) for x in controls)):
        names = list(dict.fromkeys(column_names("controls", controls)))
        return log.read(names), bool(names)
    values = checks.array("controls", controls, *["events", "controls"][: np.ndim(controls) or 1])
    if len(values) != log.events:
        raise InputError(f"controls has {len(values):,} rows, for {log.events:,} events")
    return log.read(), values.reshape(len(values), -1)


def _conclude(design: Design, cluster: bool) -> jackknife.Conclusion:
    users, dim = design.log.reader.users if cluster else None, len(design.features)
    clusters, timing = Clusters(users, design.columns), Timing(design)
    promised, largest, of_X = np.zeros((dim, dim)), np.zeros(dim), slice(-1 - dim, -1)
    for values, user, more in design.rows(promising=True):
        clusters.add(values, user)
        timing.add(values)
        promised += 0 if more is None else more
        if design.log.binary:
            largest = np.maximum(largest, np.square(values[:, of_X]).max(0))
    sums = clusters.sums().sum(0)
    found = jackknife.fit(sums, promised)
    timing.check(sums, np.asarray(found.is_identified))
    if users:
        seen, coefficients = int(clusters.is_seen.sum()), 1 + len(design.named) + dim
        jackknife.check_users(seen, coefficients)
        spread = jackknife.without_each_group(found, sums, clusters.sums())
        freedom = np.full(dim, float(seen - coefficients))
    else:
        spread, freedom = _without_each_row(found, design)
        freedom = freedom.clip(max=design.log.events - design.columns)
    # Arms that have had no click show no variance, but one click would have moved them this far.
    one_click = found.variance * largest / sums.diagonal()[of_X].clip(1e-300)
    return jackknife.conclude(
        found, spread._replace(changes=np.maximum(spread.changes, one_click)), freedom
    )


def _without_each_row(found: Fit, design: Design) -> tuple[Spread, np.ndarray]:
    """`jackknife.without_group` for groups of one row, by Sherman and Morrison's formula.

    It also counts how many rows each variance really rests on. They are few if the policy soon
    stopped randomising, or if rewards are rare.
    """
    theta, root, _, variance, _ = map(np.asarray, found)
    sums = np.zeros((4, dim := len(variance)))
    for values, _, _ in design.rows():
        white = root @ values.T[:-1]
        gain = 1 / np.maximum(1 - np.einsum("ij,ij->j", white, white), 1e-14)
        pull = root[-dim:, -dim:].T @ white[-dim:]  # root is lower triangular
        moved = np.square(gain * (values @ np.append(-theta, 1)))
        sums[:2] += np.array([moved, gain]) @ np.square(pull, out=pull).T
        sums[2:] += np.square([gain, moved]) @ np.square(pull, out=pull).T
    changes, losses, squared_losses, squared_changes = sums
    freedom = np.divide(
        changes**2, squared_changes, np.ones_like(changes), where=squared_changes > 0
    )
    return Spread._make([changes, losses / variance, squared_losses / variance**2]), freedom
