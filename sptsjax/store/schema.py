"""The schema of a sweep: all that is needed to label its results, as plain data."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sptsjax.offline.shadows import SHADOW_RUNS
from sptsjax.runtime.tasks import Metric, Variable


class Point(NamedTuple):
    """One configuration of a named policy."""

    key: str
    values: list[Any]  # of the swept fields


class Entry(NamedTuple):
    """A named policy: its swept fields, the environment's first, and its configurations."""

    fields: list[str]
    points: list[Point]

    def coordinates(self) -> dict[str, list[Any]]:
        columns = zip(*(point.values for point in self.points))
        return {field: list(dict.fromkeys(column)) for field, column in zip(self.fields, columns)}


class ResultSchema(NamedTuple):
    settings: dict[str, Any]  # what every run shares, such as the seed
    runs: range
    stops: list[int]
    metric: Metric
    variables: dict[str, Variable]
    environment_fields: list[str]
    policies: dict[str, Entry]
    configurations: dict[str, dict[str, Any]]  # by key: the policy, the environment and the code

    @property
    def on_log(self) -> bool:
        return "matched" in self.variables

    def rounds(self) -> int:
        runs = len(self.runs) + len(SHADOW_RUNS) * self.on_log
        return len(self.configurations) * runs * self.stops[-1]

    def bytes_per_run(self) -> int:
        return sum(
            np.dtype(variable.dtype).itemsize * (len(self.stops) if variable.is_curve else 1)
            for variable in self.variables.values()
        )

    def result_bytes(self) -> int:
        shapes = (map(len, entry.coordinates().values()) for entry in self.policies.values())
        return sum(map(math.prod, shapes)) * len(self.runs) * self.bytes_per_run()

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "runs": [self.runs.start, self.runs.stop],
            "metric": self.metric._asdict(),
            "variables": {
                name: variable._asdict() | {"missing": str(variable.missing)}
                for name, variable in self.variables.items()
            },
            "policies": {name: entry._asdict() for name, entry in self.policies.items()},
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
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
