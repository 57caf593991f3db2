"""Each user's sum of products of rows, in bounded memory."""

import numpy as np

from sptsjax.core.grouped import add_products

MOST_NUMBERS = 2**24  # past this, several users share a cluster, which is as valid
FEWEST = 32
MOST_WAITING = 2**23  # numbers; rows wait until each cluster has enough for a matrix product


class Clusters:
    """With no `users`, there is one."""

    def __init__(self, users: int | None, width: int) -> None:
        count = min(users or 1, max(MOST_NUMBERS // width**2, FEWEST))
        self._sums, self.is_seen = np.zeros((count, width, width)), np.zeros(users or 0, bool)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, rows: np.ndarray, user: np.ndarray) -> None:
        if not len(self.is_seen):
            self._sums[0] += rows.T @ rows
            return
        self.is_seen[user] = True
        self._waiting.append((np.ascontiguousarray(rows), user))
        if sum(x.size for x, _ in self._waiting) > MOST_WAITING:
            self.sums()

    def sums(self) -> np.ndarray:
        """(clusters, width, width), of all the rows so far."""
        if self._waiting:
            rows, user = map(np.concatenate, zip(*self._waiting))
            self._waiting.clear()
            add_products(self._sums, user % len(self._sums), rows, rows)
        return self._sums
