"""Sums of outer products, kept apart by group, in NumPy."""

import numpy as np
from scipy import sparse

FEWEST_FOR_BLAS = 5000  # multiplications for each group; below this, a call costs more than they do


def add_products(sums: np.ndarray, group: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """For each row i, sums[group[i]] += the outer product of left[i] and right[i]."""
    used, place = np.unique(group, return_inverse=True)
    count, width = left.shape
    if width * right.size >= FEWEST_FOR_BLAS * len(used):
        order, ends = np.argsort(place), np.cumsum(np.bincount(place)).tolist()
        for at, start, stop in zip(used, [0, *ends], ends):
            own = left[rows := order[start:stop]]
            sums[at] += own.T @ (own if right is left else right[rows])
    else:
        entries = left.ravel(), (place[:, None] * width + np.arange(width)).ravel()
        spread = sparse.csc_array(
            (*entries, np.arange(count + 1) * width), (len(used) * width, count)
        )
        sums[used] += (spread @ right).reshape(len(used), width, -1)


def outer_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row's outer product, flattened as a context is. The long axis is the inner loop."""
    left, right = np.ascontiguousarray(left.T), np.ascontiguousarray(right.T)
    return (left[:, None] * right).reshape(-1, left.shape[1]).T
