"""Which slot each arm of a table has. The names decide, and never the order of the rows."""

import numpy as np

from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.names import natural

_LAST = np.iinfo(np.int32).max


class Slots:
    """`codes` numbers the arms in the order of their names, with the control arm first."""

    def __init__(self, as_read: dict[str, int], control: str | None) -> None:
        names = sorted(as_read, key=lambda name: (name != control, natural(name)))
        self.codes = {name: code for code, name in enumerate(names)}
        self._has_control = control is not None
        # An empty slot reads the last entry, and sorts to the end.
        self._recoded = np.array([*(self.codes[name] for name in as_read), _LAST], np.int32)

    def arrange(self, events: Events) -> Events:
        """Sort each pool. Slot 0 is kept for the control arm, and is empty if a pool lacks it."""
        keys, features = self._recoded[events.members], events.features
        if self._has_control:
            keys = np.c_[keys, np.where((keys == 0).any(1), _LAST, EMPTY)]
            features = np.pad(features, [(0, 0), (0, 1), (0, 0)])
        order = np.argsort(keys, axis=1, kind="stable")
        shown = np.argsort(order, axis=1)[events.pool, events.shown]
        order = order[:, : (keys != _LAST).sum(1).max()]
        pools = np.arange(len(keys))[:, None]
        members = np.where(keys == _LAST, EMPTY, keys)[pools, order]
        return events._replace(shown=shown, members=members, features=features[pools, order])
