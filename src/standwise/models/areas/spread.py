"""How the size of errors grows with the prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.spatial.covariance import Array

_SHARES = np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95])
_POWERS = (1.0, 2.0)
_OPEN_GROUND = 0.05
"""What is left of the error where the prediction has fallen to nothing."""


@dataclass(frozen=True)
class Spread:
    """The variance is in proportion to 1 - share + share (prediction / typical) ^ power."""

    share: float = 0.0
    power: float = 1.0
    typical: float = 1.0
    lowest: float = 0.0
    """The lowest prediction on a plot. Below it the map tapers to open ground."""

    @classmethod
    def fit(cls, observed: Array, predicted: Array, noise: Array) -> Self:
        """The likeliest spread for independent normal errors; constant for a signed attribute."""
        squares = (observed - predicted) ** 2 / noise
        level = np.maximum(predicted, 0)
        if observed.min() < 0 or not level.any() or not squares.any():
            return cls()
        typical, lowest = float(level.mean()), float(level.min())
        spreads = [cls(float(s), power, typical, lowest) for s in _SHARES for power in _POWERS]

        def deviance(spread: Self) -> float:
            variances = spread.scale(level) ** 2
            return np.log(variances).sum() + len(level) * np.log(np.mean(squares / variances))

        return min(spreads, key=deviance)

    def scale(self, predicted: Array) -> Array:
        """The standard deviation at these predictions, over that at a typical one."""
        level = np.maximum(predicted, 0) / self.typical
        return np.sqrt(1 - self.share + self.share * level**self.power)

    def taper(self, predicted: Array) -> Array:
        """One within the plots' range, falling to nearly nothing on open ground."""
        if not self.lowest:
            return np.ones(len(predicted))
        return np.sqrt(np.clip(predicted / self.lowest, _OPEN_GROUND**2, 1))
