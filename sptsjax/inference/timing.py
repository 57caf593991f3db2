"""What was fixed before the draw is uncorrelated with X. Nothing else may be a control."""

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.inference.design import Design

SURELY, PROBABLY = 7.0, 4.5  # standard errors
NOTABLY = 0.02  # a correlation; rounded propensities give less


class OutOfOrder(Exception):
    """The rewards above a row foretell its arm, so they are not its past."""


class Timing:
    def __init__(self, design: Design) -> None:
        self.names, self.dim = design.named + [None] * design.past, len(design.features)
        self.spread = np.zeros((3, len(self.names), self.dim))  # of X^2 times 1, c and c^2

    def add(self, values: np.ndarray) -> None:
        root, controls = values[:, :1], values[:, 1 : 1 + len(self.names)]
        squares = np.square(values[:, -1 - self.dim : -1])
        for sums, factor in zip(self.spread, (root * root, root * controls, controls * controls)):
            sums += factor.T @ squares

    def check(self, sums: np.ndarray, is_identified: np.ndarray) -> None:
        at, of_X = slice(1, 1 + len(self.names)), slice(-1 - self.dim, -1)
        mean = sums[at, :1] / (sums[0, 0] or 1)
        covariance = np.square(sums[at, of_X] - mean * sums[0, of_X])
        noise = mean**2 * self.spread[0] - 2 * mean * self.spread[1] + self.spread[2]
        sizes = (sums.diagonal()[at, None] - mean * sums[at, :1]) * sums.diagonal()[of_X]
        is_notable = (covariance > NOTABLY**2 * sizes) & (sizes > 0) & is_identified
        for name, z2 in zip(
            self.names, np.where(is_notable, covariance / noise.clip(1e-300), 0).max(1)
        ):
            if name and z2 > SURELY**2:
                raise InputError(
                    f"{name} foretells the arm that was shown, beyond its probabilities. Either it "
                    "was measured after the draw, and cannot be a control, or they are wrong"
                )
            if not name and z2 > PROBABLY**2:
                raise OutOfOrder
