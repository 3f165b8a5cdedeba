"""How the size of errors grows with the prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from standwise.models.frame import Floats

_SHARES = (0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95)
_POWERS = (1.0, 2.0)


@dataclass(frozen=True)
class ErrorGrowth:
    """The variance is in proportion to 1 - share + share (prediction / typical) ^ power."""

    share: float = 0.0
    power: float = 1.0
    typical: float = 1.0
    least: float = 0.0
    most: float = 0.0
    """The range of the plots' predictions."""

    @classmethod
    def fit(
        cls,
        observed: Floats,
        predicted: Floats,
        shares: Iterable[float] = _SHARES,
        powers: Sequence[float] = _POWERS,
    ) -> Self:
        """The likeliest spread for independent normal errors; constant for a signed attribute."""
        squares, level = (observed - predicted) ** 2, np.maximum(predicted, 0)
        if observed.min() < 0 or not level.any() or not squares.any():
            return cls()

        def deviance(spread: Self) -> float:
            variances = spread.scale(level) ** 2
            return np.log(variances).sum() + len(level) * np.log(np.mean(squares / variances))

        typical = float(level.mean())
        best = min((cls(s, power, typical) for s in shares for power in powers), key=deviance)
        return replace(best, least=float(predicted.min()), most=float(predicted.max()))

    def scale(self, predicted: Floats) -> Floats:
        """The standard deviation at these predictions, over that at a typical one."""
        level = np.maximum(predicted, 0) / self.typical
        return np.sqrt(1 - self.share + self.share * level**self.power)

    def bend(self, predicted: Floats) -> Floats:
        """How far the scale is from a straight line; zero beyond the plots' predictions."""
        ends = np.array([self.least, self.most])
        line = np.interp(predicted, ends, self.scale(ends))
        return np.round(self.scale(np.clip(predicted, *ends)) - line, 12)
