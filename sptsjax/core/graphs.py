"""A graph of users, as each one's list of neighbours."""

from typing import Any

import numpy as np

from sptsjax.core.component import Component
from sptsjax.core.errors import InputError

NOBODY = -1
MAX_ENTRIES = 10**8  # users, times the most neighbours that any has


class Neighbours(Component):
    lists: Any  # (users, the largest degree) of int32, each filled out with NOBODY


def as_neighbours(graph: Any, users: int) -> Neighbours:
    """From a (users, users) matrix of 0 and 1, or from an (edges, 2) list of pairs."""
    if isinstance(graph, Neighbours):
        if len(graph.lists) != users:
            raise InputError(f"graph has {len(graph.lists)} users, not {users}; give one that fits")
        return graph
    pairs = _pairs(graph, users)
    if (loops := pairs[:, 0] == pairs[:, 1]).any():
        raise InputError(f"graph joins user {pairs[loops][0, 0]} to itself; remove that edge")
    user, other = np.divmod(np.unique([pairs @ (users, 1), pairs @ (1, users)]), users)
    places = np.arange(len(user)) - np.searchsorted(user, user)
    if users * (width := places.max(initial=0) + 1) > MAX_ENTRIES:
        raise InputError(
            f"graph gives one of its {users:,} users {width:,} neighbours, and the limit on that "
            f"product is {MAX_ENTRIES:,}; keep fewer edges"
        )
    lists = np.full((users, width), NOBODY, np.int32)
    lists[user, places] = other
    return Neighbours(lists)


def _pairs(graph: Any, users: int) -> np.ndarray:
    wanted = f"graph must be a ({users}, {users}) matrix of 0 and 1, or a list of pairs of users"
    try:
        array = np.asarray(graph, float)
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {type(graph).__name__}") from None
    if array.shape == (users, users):
        if not np.isin(array, (0, 1)).all():
            raise InputError(f"{wanted}; edges have no weights, so pass graph > 0")
        if (array != array.T).any():
            raise InputError(f"{wanted}; this matrix is not symmetric, so pass graph | graph.T")
        return np.argwhere(array)
    if (array.size and array.shape[-1:] != (2,)) or array.ndim > 2:
        raise InputError(f"{wanted}, not shape {array.shape}")
    if (unknown := ~np.isin(array, np.arange(users))).any():
        raise InputError(f"graph names user {array[unknown][0]:g}, but users are 0 to {users - 1}")
    return array.reshape(-1, 2).astype(int)
