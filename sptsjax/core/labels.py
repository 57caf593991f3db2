"""Labels in an array, such as classes or users, as numbers from 0."""

import numpy as np
from numpy.typing import ArrayLike

from sptsjax.core.errors import InputError


def numbered(name: str, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in sorted order, and each entry's place among them."""
    try:
        distinct, codes = np.unique(np.asarray(labels), return_inverse=True)
    except TypeError:
        raise InputError(f"{name} must be all numbers or all names, with none missing") from None
    # Among names, NumPy has turned a NaN into text.
    if strays := [x for x in distinct.tolist() if x == "nan" or (type(x) is float and x % 1 != 0)]:
        raise InputError(f"{name} must be whole numbers or names, not {strays[-1]}")
    return distinct, codes.astype(np.int32)
