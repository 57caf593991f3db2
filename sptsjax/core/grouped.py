"""Sums of outer products, kept apart by group, in NumPy."""

import numpy as np
from scipy import sparse

FEWEST_FOR_BLAS = 5000  # multiplications for each group; below this, a call costs more than they do


def add_products(sums: np.ndarray, group: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """For each row i, sums[group[i]] += the outer product of left[i] and right[i]."""
    used, place = np.unique(group, return_inverse=True)
    count, width = left.shape
    if width * right.size >= FEWEST_FOR_BLAS * len(used):
        order, ends = np.argsort(place), np.cumsum(np.bincount(place))[:-1]
        for at, a, b in zip(used, np.split(left[order], ends), np.split(right[order], ends)):
            sums[at] += a.T @ b
    else:
        entries = left.ravel(), (place[:, None] * width + np.arange(width)).ravel()
        spread = sparse.csc_array(
            (*entries, np.arange(count + 1) * width), (len(used) * width, count)
        )
        sums[used] += (spread @ right).reshape(len(used), width, -1)


def outer_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row's outer product, flattened as a context is."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
