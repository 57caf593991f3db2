"""The schema of a sweep's results: all that is needed to label them, as plain data."""

import itertools
import math
import re
from typing import NamedTuple, Self

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.trees import bytes_of, from_outline
from sptsjax.core.types import Json, Label, Shape
from sptsjax.runtime.source import Metric, Variable

_ENTRY = re.compile(r"(.+?)\[\s*(\d+(?:\s*,\s*\d+)*)\s*\]")


class Point(NamedTuple):
    """One configuration of a named policy."""

    key: str
    values: list[Label]  # of the swept fields


class Entry(NamedTuple):
    """A named policy: its swept fields, the environment's first, and its configurations."""

    fields: list[str]
    points: list[Point]

    def coordinates(self) -> dict[str, list[Label]]:
        columns = zip(*(point.values for point in self.points))
        return {field: list(dict.fromkeys(column)) for field, column in zip(self.fields, columns)}

    def grid_keys(self) -> list[str | None]:
        """In the order of the dataset. A store that has grown may lack some combinations."""
        found = {tuple(values): key for key, values in self.points}
        return [found.get(values) for values in itertools.product(*self.coordinates().values())]


class ResultSchema(NamedTuple):
    source: str  # its name
    settings: Json  # what every run shares, such as the seed
    runs: range
    stops: list[int]
    metric: Metric
    variables: dict[str, Variable]  # the observers' too
    observers: dict[str, Json]  # each one's description
    states: dict[str, Json]  # if final states are kept, the outline of each kind, by its digest
    environment_fields: list[str]
    policies: dict[str, Entry]
    # By key: the `policy`, the `environment` and the `code`; and where there are any, the `shapes`
    # of observers that are arrays and the digest of the `state`.
    configurations: dict[str, Json]

    def shape(self, policy: str, variable: str) -> Shape:
        """Of one value of a variable. Where configurations differ, the smaller are padded."""
        if variable not in self.observers:
            return ()
        found = (
            self.configurations[key].get("shapes", {}) for key, _ in self.policies[policy].points
        )
        shapes = {tuple(each.get(variable, ())) for each in found}
        if len(set(map(len, shapes))) > 1:
            raise InputError(
                f"observer {variable!r} has the shapes {sorted(shapes)} within policy {policy!r}; "
                "give it one number of axes, or give each policy a name of its own"
            )
        return tuple(map(max, zip(*shapes)))

    def entry(self, policy: str, name: str, what: str = "variable") -> tuple[str, Shape]:
        """For a curve of one number, such as "regret" or "probs[1]", its variable and index."""
        parts = _ENTRY.fullmatch(name) if isinstance(name, str) else None
        variable, index = (parts[1], tuple(map(int, parts[2].split(",")))) if parts else (name, ())
        checks.choice(what, variable, [key for key, x in self.variables.items() if x.is_curve])
        shape = self.shape(policy, variable)
        if len(index) != len(shape) or any(at >= size for at, size in zip(index, shape)):
            example = entry_name(variable, (0,) * len(shape))
            raise InputError(
                f"{what} must name one number, such as {example!r}, "
                f"not {name!r}; for policy {policy!r}, {variable} has the shape {shape}"
            )
        return variable, index

    def bytes_per_run(self, policy: str) -> int:
        recorded = sum(
            np.dtype(dtype).itemsize
            * (len(self.stops) * math.prod(self.shape(policy, name)) if is_curve else 1)
            for name, (dtype, is_curve, _) in self.variables.items()
        )
        kinds = {self.configurations[key].get("state") for key, _ in self.policies[policy].points}
        states = (bytes_of(from_outline(self.states[kind])) for kind in kinds if kind)
        return recorded + max(states, default=0)

    def result_bytes(self) -> int:
        return len(self.runs) * sum(
            math.prod(map(len, entry.coordinates().values())) * self.bytes_per_run(name)
            for name, entry in self.policies.items()
        )

    def to_json(self) -> Json:
        return self._asdict() | {
            "runs": [self.runs.start, self.runs.stop],
            "metric": self.metric._asdict(),
            "variables": {
                name: variable._asdict() | {"missing": str(float(variable.missing))}
                for name, variable in self.variables.items()
            },
            "policies": {name: entry._asdict() for name, entry in self.policies.items()},
        }

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(**data)._replace(
            runs=range(*data["runs"]),
            metric=Metric(**data["metric"]),
            variables={
                name: Variable(**fields | {"missing": float(fields["missing"])})
                for name, fields in data["variables"].items()
            },
            policies={
                name: Entry(entry["fields"], [Point(*point) for point in entry["points"]])
                for name, entry in data["policies"].items()
            },
        )


def entry_name(variable: str, index: Shape) -> str:
    """The name of one number of a variable, in a table, in a plot and as a metric."""
    return f"{variable}[{','.join(map(str, index))}]" if index else variable


def axis_names(variable: str, axes: int) -> list[str]:
    """The dimensions of an observer that is an array."""
    return [f"{variable}_{axis}" for axis in range(axes)]
