"""Summarise canopy structure as the principal components of any metrics.

The metrics need not have known names or meanings.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

MAX_AXES = 5
WINSORISED_SHARE = 0.002
"""This share of the cells at each end of a metric's range is treated as outliers."""
MAX_FITTED_CELLS = 200_000
"""The axes of a larger forest are fitted to an even sample of its cells."""


@dataclass(frozen=True)
class StructureAxes:
    """The leading principal axes of the standardised metrics, with a total variance of about 1."""

    low: NDArray
    high: NDArray
    """Each metric is winsorised at its ``low`` and ``high``."""
    centre: NDArray
    axes: NDArray
    """A matrix with a row per metric and a column per axis. Multiplying the centred metrics by it
    standardises, weights and rotates them."""

    @classmethod
    def fit(cls, metrics: NDArray, weights: NDArray | float = 1.0) -> Self:
        """Find the axes of an array of cells by metrics.

        Each metric's share of the total variance is in proportion to its weight.
        """
        stride = len(metrics) // MAX_FITTED_CELLS + 1
        metrics = metrics[::stride].astype(float)
        metrics[:, np.isnan(metrics).all(axis=0)] = 0
        low, high = np.nanquantile(metrics, [WINSORISED_SHARE, 1 - WINSORISED_SHARE], axis=0)
        metrics = _winsorise(metrics, low, high)
        # A constant metric gets no share of the variance, and so a scale of zero.
        varies = high > low
        sd = np.where(varies, metrics.std(axis=0), np.inf)
        shares = weights * varies
        centre, scale = metrics.mean(axis=0), np.sqrt(shares / (shares.sum() or 1)) / sd
        standardised = (metrics - centre) * scale
        # eigh sorts by rising variance, so the leading axes are the last columns.
        _, directions = np.linalg.eigh(standardised.T @ standardised)
        return cls(low, high, centre, scale[:, None] * directions[:, -MAX_AXES:])

    def scores(self, metrics: NDArray) -> NDArray[np.float64]:
        """Return cells by axes: the position of each cell on each axis."""
        return (_winsorise(metrics, self.low, self.high) - self.centre) @ self.axes


def _winsorise(metrics: NDArray, low: NDArray, high: NDArray) -> NDArray[np.float64]:
    """Return the metrics clipped to their limits, with each missing value at the lower limit.

    Clipping keeps an outlier, such as a bird, from passing for tall forest. A height is missing on
    open ground, for which the lower limit is right.
    """
    return np.fmin(np.fmax(metrics, low), high)
