"""Standardise predictors for the kernel, with limits on outliers and on extrapolation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from standwise.lidar.metrics.table import TERRAIN
from standwise.models.frame import Floats, predictor_values

Scaling = dict[str, list[float]]
"""The lower bound, upper bound, mean and standard deviation of each column."""

EXTRAPOLATION_MARGIN = 0.5
"""How far a predictor may pass the plots' range, as a share of it. Terrain may not pass it."""
OUTLIER_FENCE = 2.0
"""An outlier lies beyond the other plots' range by more than this many times that range."""
MIN_PLOTS_TO_WINSORISE = 10
"""With fewer plots, no value is treated as an outlier."""
PLOTS_PER_OUTLIER = 50
"""One plot at each end may be an outlier, and one more for every so many plots."""
FILL_PENALTY = 1.0
"""The ridge penalty of the regression that fills gaps in covariates."""


def fit_scaling(predictors: pd.DataFrame) -> Scaling:
    """Return the scaling of each predictor that varies among the plots."""
    values, names = _winsorise(predictor_values(predictors)), predictors.columns
    low, high = values.min(axis=0), values.max(axis=0)
    margin = np.where(names.isin(list(TERRAIN)), 0, EXTRAPOLATION_MARGIN * (high - low))
    table = np.column_stack([low - margin, high + margin, values.mean(0), values.std(0)])
    varies = high - low > 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return dict(zip(names[varies], table[varies].tolist(), strict=True))


def standardise(units: pd.DataFrame, scaling: Scaling, allow_gaps: bool = False) -> Floats:
    """Return the columns that ``scaling`` names, held within their bounds and standardised.

    They are also divided by the root of their number, so that the plots' rows have a mean squared
    length of 1 however many columns there are.
    """
    low, high, mean, sd = np.reshape(list(scaling.values()), (-1, 4)).T
    columns = units[list(scaling)]
    values = columns.to_numpy(float, na_value=np.nan) if allow_gaps else predictor_values(columns)
    return (np.clip(values, low, high) - mean) / (sd * np.sqrt(len(scaling)))


def _winsorise(values: Floats) -> Floats:
    """Pull each column's outliers in to a fence.

    Otherwise one wild value, such as a cloud's height or a no-data code, would inflate the standard
    deviation and squeeze all the other plots together.

    For example, with 30 plots the lowest and the highest are set aside. If the others run from
    10 to 30 m, the upper fence is at 30 + 2 * 20 = 70 m, and a height of 900 m counts as 70 m.
    """
    if len(values) < MIN_PLOTS_TO_WINSORISE:
        return values
    outliers = 1 + len(values) // PLOTS_PER_OUTLIER
    low, high = np.sort(values, axis=0)[[outliers, -1 - outliers]]
    reach = np.where(high > low, OUTLIER_FENCE * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


@dataclass(frozen=True)
class CovariateScaling:
    """Standardises covariates, and fills their gaps from a ridge regression on the canopy."""

    scaling: Scaling
    slopes: Floats
    """The regression's coefficients: canopy predictors by covariates."""
    residual_variances: Floats
    """The variance of each covariate that the regression leaves."""

    @classmethod
    def fit(cls, covariates: pd.DataFrame, canopy: Floats) -> Self | None:
        """Learn from the plots and their standardised ``canopy``. None if no covariate varies."""
        scaling: Scaling = {}
        for name, column in covariates.items():
            if column.count() > 1:
                scaling |= fit_scaling(column.dropna().to_frame(name))
        if not scaling:
            return None
        slopes, residual_variances = [], []
        for column in standardise(covariates, scaling, allow_gaps=True).T:
            z, known = canopy[np.isfinite(column)], column[np.isfinite(column)]
            slopes.append(np.linalg.solve(z.T @ z + FILL_PENALTY * np.eye(len(z.T)), z.T @ known))
            residual_variances.append(np.mean((known - z @ slopes[-1]) ** 2))
        return cls(scaling, np.transpose(slopes), np.array(residual_variances))

    def transform(self, units: pd.DataFrame, canopy: Floats) -> tuple[Floats, Floats]:
        """Return the units' covariates with gaps filled, and each unit's gap variance.

        The gap variance is the sum of ``residual_variances`` over the covariates that the unit
        lacks.
        """
        values = standardise(units, self.scaling, allow_gaps=True)
        gaps = np.isnan(values)
        return np.where(gaps, canopy @ self.slopes, values), gaps @ self.residual_variances
