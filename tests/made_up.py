"""Results with chosen numbers in them, for testing what reads results without a simulation."""

import itertools

import numpy as np

from sptsjax.runtime.source import Metric, Variable
from sptsjax.runtime.tasks import Task
from sptsjax.store.schema import Entry, Point, ResultSchema
from sptsjax.sweeps.buffer import ResultBuffer

REGRET = Metric("regret", "cumulative regret", lower_is_better=True)
REWARD = Metric("reward", "reward per matched event", lower_is_better=False)
STOPS = [25, 50, 75, 100]


def made_up(policies, environment_fields=(), metric=REGRET, matched=None):
    """`policies[name]` is (axes, finals). Each curve rises evenly to its final value.

    A final value of NaN is a run not yet computed, and infinity is one that failed.
    """
    entries, rows = {}, {}
    for name, (axes, finals) in policies.items():
        points = [Point(f"{name}{x}", list(x)) for x in itertools.product(*axes.values())]
        entries[name] = Entry(list(axes), points)
        rows |= dict(zip((point.key for point in points), np.reshape(finals, (len(points), -1))))
    finals, rise = np.array(list(rows.values()), float), np.array(STOPS) / STOPS[-1]
    table = {metric.name: finals[..., None] * rise}
    if matched is None:
        table["error"] = finals[..., None] / STOPS
    else:
        table["matched"] = np.where(np.isnan(finals), np.nan, matched)[..., None] * rise
        table["reward_sd"] = np.sqrt(table["reward"] * (1 - table["reward"]))
    variables = dict.fromkeys(table, Variable("float64", True, np.nan))
    variables["failed_at"] = Variable("int32", False, -1)
    table["failed_at"] = np.select([np.isnan(finals), np.isinf(finals)], [-1, 7])

    runs, described = range(finals.shape[1]), {"policy": {}, "environment": {}}
    fields, configurations = list(environment_fields), dict.fromkeys(rows, described)
    settings = {"rewards": "binary", "uniform_reward": 0.01}
    source = "simulation" if matched is None else "log"
    schema = ResultSchema(
        source, settings, runs, STOPS, metric, variables, {}, {}, fields, entries, configurations
    )
    buffer = ResultBuffer(schema)
    buffer.add(Task(tuple(rows), runs), table)
    return buffer.results([])
