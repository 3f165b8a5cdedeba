"""A variance function: how the size of errors grows with the prediction (heteroscedasticity)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from standwise.models.frame import Floats

CANDIDATE_SHARES = (0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95)
CANDIDATE_POWERS = (1.0, 2.0)


@dataclass(frozen=True)
class ErrorGrowth:
    """An error variance in proportion to 1 - share + share (prediction / typical) ^ power.

    ``share`` is the part of the variance that grows, so the default of zero is a constant variance.
    ``typical`` is the plots' mean prediction, at which the expression is 1.

    For example, with a share of 0.5 and a power of 1, a prediction of three times the typical
    one has twice the typical variance. Its *scale*, the ratio of standard deviations, is 1.41.
    """

    share: float = 0.0
    power: float = 1.0
    typical: float = 1.0
    min_prediction: float = 0.0
    max_prediction: float = 0.0
    """The range of the plots' predictions."""

    @classmethod
    def fit(
        cls,
        observed: Floats,
        predicted: Floats,
        shares: Iterable[float] = CANDIDATE_SHARES,
        powers: Sequence[float] = CANDIDATE_POWERS,
    ) -> Self:
        """Return the likeliest of the candidate shares and powers, for independent normal errors.

        An attribute that can be negative gets a constant variance.
        """
        squared_errors, predictions = (observed - predicted) ** 2, np.maximum(predicted, 0)
        has_nothing_to_fit = not predictions.any() or not squared_errors.any()
        if observed.min() < 0 or has_nothing_to_fit:
            return cls()

        def deviance(growth: Self) -> float:
            """Return minus twice the log likelihood, but for a constant."""
            relative_variances = growth.scale(predictions) ** 2
            typical_variance = np.mean(squared_errors / relative_variances)
            return np.log(relative_variances).sum() + len(predictions) * np.log(typical_variance)

        typical = float(predictions.mean())
        candidates = [cls(share, power, typical) for share in shares for power in powers]
        best = min(candidates, key=deviance)
        return replace(
            best, min_prediction=float(predicted.min()), max_prediction=float(predicted.max())
        )

    def scale(self, predicted: Floats) -> Floats:
        """Return the error's standard deviation at these predictions, over the typical one."""
        relative_prediction = np.maximum(predicted, 0) / self.typical
        return np.sqrt(1 - self.share + self.share * relative_prediction**self.power)

    def curvature(self, predicted: Floats) -> Floats:
        """Return how far the scale is from a straight line across the plots' predictions.

        It is zero at both ends of their range, and beyond.
        """
        ends = np.array([self.min_prediction, self.max_prediction])
        line = np.interp(predicted, ends, self.scale(ends))
        curve = self.scale(np.clip(predicted, *ends))
        return np.round(curve - line, 12)  # so that a straight scale gives exactly zero
