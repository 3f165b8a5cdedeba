"""How the size of errors grows with the prediction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from standwise.models.spatial.covariance import Array

_SHARES = (0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95)
_POWERS = (1.0, 2.0)
_NEARLY_OPEN = 0.1
"""Below this share of the typical prediction, errors fall toward those of open ground."""
_LEAST_LEFT = 0.05**2


@dataclass(frozen=True)
class Spread:
    """The variance is in proportion to 1 - share + share (prediction / typical) ^ power."""

    share: float = 0.0
    power: float = 1.0
    typical: float = 1.0
    least: float = 0.0
    most: float = 0.0
    """The range of the plots' predictions."""
    lowest: float = 0.0
    """Below this prediction, the map is tapering to open ground."""
    left: float = _LEAST_LEFT
    """The share of the variance that is left where the prediction is zero."""

    @classmethod
    def fit(cls, observed: Array, predicted: Array) -> Self:
        """The likeliest spread for independent normal errors; constant for a signed attribute."""
        squares, level = (observed - predicted) ** 2, np.maximum(predicted, 0)
        if observed.min() < 0 or not level.any() or not squares.any():
            return cls()

        def deviance(spread: Self) -> float:
            variances = spread.scale(level) ** 2
            return np.log(variances).sum() + len(level) * np.log(np.mean(squares / variances))

        typical = float(level.mean())
        best = min((cls(s, power, typical) for s in _SHARES for power in _POWERS), key=deviance)
        least, most = float(predicted.min()), float(predicted.max())
        best = replace(best, least=least, most=most, lowest=max(least, _NEARLY_OPEN * typical))
        low = level < best.lowest
        if not low.any():
            return best
        # Plots that were predicted to have next to nothing show how far that can be trusted.
        variances = best.scale(level) ** 2
        ratio = np.mean(((observed - level) ** 2 / variances)[low]) / np.mean(squares / variances)
        return replace(best, left=float(np.clip(ratio, _LEAST_LEFT, 1)))

    def scale(self, predicted: Array) -> Array:
        """The standard deviation at these predictions, over that at a typical one."""
        level = np.maximum(predicted, 0) / self.typical
        return np.sqrt(1 - self.share + self.share * level**self.power)

    def bend(self, predicted: Array) -> Array:
        """How far the scale is from a straight line; zero beyond the plots' predictions."""
        ends = np.array([self.least, self.most])
        line = np.interp(predicted, ends, self.scale(ends))
        return np.round(self.scale(np.clip(predicted, *ends)) - line, 12)

    def taper(self, predicted: Array, forest_share: Array | None = None) -> Array:
        """A further factor for the final map: one in forest, and small on open ground.

        A prediction of nothing may be a failure of the model. Where the lidar shows that a cell is
        not forest, it is not.
        """
        left = np.ones(len(predicted))
        if self.lowest:
            left = np.clip(predicted / self.lowest, self.left, 1)
        if self.lowest and forest_share is not None:
            left = np.minimum(left, np.maximum(forest_share, _LEAST_LEFT))
        return np.sqrt(left)
