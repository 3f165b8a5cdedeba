"""From the rows of a data frame to the sites of a spatial linear model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.models import frame
from standwise.models.error_growth import ErrorGrowth
from standwise.models.frame import Floats
from standwise.models.screening import independent_columns
from standwise.models.spatial.covariance import Sites

_COLLINEAR = 1e-6
"""Metrics are held in single precision, so an exact dependence shows only to about 1e-7."""
_SPARE_PLOTS = 3
"""Plots kept beyond the number of coefficients, so that the error has a finite variance."""
_PLOTS_FOR_SPREAD = 10
"""With fewer plots than this beyond the coefficients, all errors are taken to be of one size."""


@dataclass(frozen=True)
class Design:
    """An intercept, and the centred predictors that each add something to those before them."""

    kept: list[int]
    centre: list[float]

    def matrix(self, predictors: Floats) -> Floats:
        return np.column_stack([np.ones(len(predictors)), predictors[:, self.kept] - self.centre])


@dataclass(frozen=True)
class SiteLayout:
    """The regression's columns and the size of the errors, by which the columns are divided."""

    predictors: list[Any]
    design: Design
    is_spatial: bool
    stands: list[Any]
    plot_area_m2: float | None
    """The area whose nugget is the model's."""
    spread: ErrorGrowth
    trend: Floats
    """Least-squares coefficients, whose prediction sets the size of each unit's error."""
    is_bent: bool
    """An error that all plots share is in proportion to the spread, so the design must span the
    spread: it spans the trend, and gains the spread's bend. Otherwise a very long range would stand
    in for that column, and leave a bias far from the plots."""

    @classmethod
    def fit(cls, plots: pd.DataFrame, values: Floats, amounts: bool, is_spatial: bool) -> Self:
        table = frame.predictors_of(plots)
        predictors = frame.predictor_values(table)
        most = max(len(plots) - 1 - _SPARE_PLOTS, 0) if amounts else None
        kept = independent_columns(predictors, _COLLINEAR)[:most]
        design = Design(kept.tolist(), predictors.mean(axis=0)[kept].tolist())
        width = 1 + len(kept)
        if len(plots) <= width:
            raise InputError(
                f"{len(plots)} sample plots cannot fit {table.shape[1]} predictors and an "
                "intercept and still show their error. Use fewer predictors, or more plots."
            )
        spread, trend, is_bent = ErrorGrowth(), np.zeros(width), False
        if amounts and is_spatial and len(plots) >= _PLOTS_FOR_SPREAD + width:
            matrix = design.matrix(predictors)
            trend[:] = np.linalg.lstsq(matrix, values)[0]
            spread = ErrorGrowth.fit(values, matrix @ trend)
            bent = np.c_[matrix, spread.bend(matrix @ trend)]
            is_bent = width in independent_columns(bent, _COLLINEAR)
        stands = frame.labels_in(plots, "stand") if is_spatial else []
        area_m2 = frame.typical_area_m2(plots) if is_spatial else None
        names = table.columns.tolist()
        return cls(names, design, is_spatial, stands, area_m2, spread, trend, is_bent)

    @property
    def used(self) -> list[Any]:
        return [self.predictors[column] for column in self.design.kept]

    @property
    def unused(self) -> list[Any]:
        return [name for name in self.predictors if name not in self.used]

    def with_stands_of(self, units: pd.DataFrame) -> Self:
        """In a sum, the units of a stand share its effect even if it has no plot."""
        stands = dict.fromkeys([*self.stands, *frame.labels_in(units, "stand")])
        return replace(self, stands=list(stands)) if self.is_spatial else self

    def sites(self, units: pd.DataFrame) -> tuple[Sites, Floats]:
        """The units on the model's scale, and what they were divided by."""
        xy = frame.positions(units)
        if self.is_spatial and (xy is None or not np.isfinite(xy).all()):
            raise InputError(
                "A spatial covariance needs the x and y of every plot and cell, and some are "
                'missing (NaN) or infinite. Add them, or set covariance = "none" for plain '
                "regression."
            )
        matrix = self.design.matrix(frame.predictor_values(frame.predictors_of(units)))
        scale = np.ones(len(units))
        if self.spread.share:
            level = matrix @ self.trend
            matrix = np.column_stack([matrix, self.spread.bend(level)]) if self.is_bent else matrix
            scale = self.spread.scale(level)
            matrix /= scale[:, None]
        xy = np.zeros((len(units), 2)) if xy is None else xy
        noise = frame.relative_noise(units, self.plot_area_m2)
        return Sites(xy, matrix, noise, frame.label_codes(units, "stand", self.stands)), scale
