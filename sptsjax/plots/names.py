"""Which policies a figure or a table shows, in what order, and under what labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from sptsjax.core import checks
from sptsjax.core.errors import InputError

PolicyLabels: TypeAlias = Mapping[str, str] | None
PolicyOrder: TypeAlias = Sequence[str] | None


class PolicyNames:
    """The user's `labels` and `order`, checked against the policies that there are."""

    def __init__(self, policies: Iterable[str], labels: PolicyLabels, order: PolicyOrder) -> None:
        self.policies, self.is_ordered = list(policies), order is not None
        self.shown = self.policies if order is None else self._checked_order(order)
        self.labels = {name: name for name in self.policies} | self._checked_labels(labels)
        if repeated := _repeated(self.labels[name] for name in self.shown):
            raise InputError(f"two policies would be labelled {repeated[0]!r}; give each its own")

    def check_known(self, argument: str, names: Iterable[str]) -> None:
        for name in names:
            checks.choice(f"a policy in {argument}", name, self.policies)

    def arrange(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows of the policies shown. They keep their order unless the user gave one."""
        if not self.is_ordered:
            return rows
        kept = rows[rows["policy"].isin(self.shown)]
        return kept.sort_values("policy", key=lambda x: x.map(self.shown.index), kind="stable")

    def _checked_order(self, order: Sequence[str]) -> list[str]:
        is_list = isinstance(order, Iterable) and not isinstance(order, str | set | frozenset)
        if not is_list or not (names := list(order)):
            raise InputError(
                f"order must list policies, as in order={self.policies[:2]}, not {order!r}"
            )
        self.check_known("order", names)
        if repeated := _repeated(names):
            raise InputError(f"order lists {repeated[0]!r} more than once; list each policy once")
        return names

    def _checked_labels(self, labels: PolicyLabels) -> dict[str, str]:
        if labels is None:
            return {}
        if not isinstance(labels, Mapping):
            example = {self.policies[0]: "Ours"}
            raise InputError(f"labels must map policies to text, as in {example}, not {labels!r}")
        self.check_known("labels", labels)
        for name, label in labels.items():
            if not isinstance(label, str) or not label.strip():
                raise InputError(f"the label of {name!r} must be some text, not {label!r}")
        return dict(labels)


def _repeated(values: Iterable[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]
