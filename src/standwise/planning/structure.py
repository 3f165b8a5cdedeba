"""Canopy structure as a few axes, from any metrics, whether or not their meaning is known."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

MOST_AXES = 5
_TAIL = 0.002
_MOST_FITTED = 200_000


@dataclass(frozen=True)
class StructureAxes:
    """The leading principal axes of the standardised metrics, with a total variance of about 1."""

    low: NDArray
    high: NDArray
    centre: NDArray
    axes: NDArray

    @classmethod
    def fit(cls, metrics: NDArray, weights: NDArray | float = 1.0) -> Self:
        """``metrics`` has a row for each cell, and ``weights`` share the variance among them."""
        metrics = metrics[:: len(metrics) // _MOST_FITTED + 1].astype(float)
        metrics[:, np.isnan(metrics).all(axis=0)] = 0
        low, high = np.nanquantile(metrics, [_TAIL, 1 - _TAIL], axis=0)
        metrics = _within(metrics, low, high)
        spread = np.where(high > low, metrics.std(axis=0), np.inf)
        shares = weights * (high > low)
        centre, scale = metrics.mean(axis=0), np.sqrt(shares / (shares.sum() or 1)) / spread
        standard = (metrics - centre) * scale
        _, directions = np.linalg.eigh(standard.T @ standard)
        return cls(low, high, centre, scale[:, None] * directions[:, -MOST_AXES:])

    def scores(self, metrics: NDArray) -> NDArray[np.float64]:
        return (_within(metrics, self.low, self.high) - self.centre) @ self.axes


def _within(metrics: NDArray, low: NDArray, high: NDArray) -> NDArray[np.float64]:
    """A bird is no tall forest, and a height that is missing is that of open ground."""
    return np.fmin(np.fmax(metrics, low), high)
