"""The recorded variables, as a plot names them."""

import numpy as np

from sptsjax.store.schema import entry_name
from sptsjax.sweeps.results import Results

LABELS = {
    "error": "error of the estimate of \N{GREEK SMALL LETTER MU}",
    "matched": "matched events",
    "reward_sd": "standard deviation of the rewards",
}


def axis_label(results: Results, variable: str) -> str:
    default = results.source.metric
    known = {} if variable in results.schema.observers else LABELS | {default.name: default.label}
    return known.get(variable, variable)


def entries(results: Results, policy: str, variable: str, most: int) -> list[str]:
    """The names of the first numbers of an array observer, or else only `variable` itself."""
    indices = np.ndindex(results.schema.shape(policy, variable))
    return [entry_name(variable, index) for index, _ in zip(indices, range(most))]


def wanted_log(results: Results, variables: list[str], log: bool | None) -> bool | None:
    """None leaves it to the values. An observer's may be tiny by chance, and so decide nothing."""
    has_observer = any(name.partition("[")[0] in results.schema.observers for name in variables)
    return False if log is None and has_observer else log
