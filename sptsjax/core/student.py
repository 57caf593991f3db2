"""The 95% interval of Student's t."""

import numpy as np
from scipy.special import stdtrit

TAIL = 0.025  # on each side


def interval(
    centre: np.ndarray, se: np.ndarray, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    margin = stdtrit(freedom, 1 - TAIL) * se
    return centre - margin, centre + margin
