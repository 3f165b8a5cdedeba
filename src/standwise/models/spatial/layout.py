"""Turn the rows of a data frame into the sites of a spatial linear model.

A *unit* is a plot or a cell. Its *site* is what the model needs of it: its position, its stand, and
its row of the *design*, which is the matrix of the regression's columns.

Where errors grow with the prediction, each row of the design and its response are divided by the
*scale* of that row's error. This is weighted least squares: the errors of the divided rows all have
one size, as the covariance assumes.
"""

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

COLLINEARITY_TOLERANCE = 1e-6
"""Metrics are held in single precision, so an exact dependence shows only to about 1e-7."""
MIN_SPARE_PLOTS = 3
"""Plots kept beyond the number of coefficients, so that the error has a finite variance."""
MIN_SPARE_PLOTS_FOR_GROWTH = 10
"""With fewer plots than this beyond the coefficients, all errors are taken to be of one size."""


@dataclass(frozen=True)
class Design:
    """An intercept, and the centred predictors that each add something to those before them."""

    kept: list[int]
    """The positions of those predictors among all."""
    centre: list[float]
    """The means of those predictors on the plots."""

    def matrix(self, predictors: Floats) -> Floats:
        """Return the design matrix for an array of units by all predictors."""
        return np.column_stack([np.ones(len(predictors)), predictors[:, self.kept] - self.centre])


@dataclass(frozen=True)
class SiteLayout:
    """How a unit (a plot or a cell) becomes a site: its regression columns, scale and stand."""

    predictors: list[Any]
    design: Design
    is_spatial: bool
    stands: list[Any]
    """The labels of the stands that may have an effect."""
    plot_area_m2: float | None
    """The typical area of a plot. The fitted nugget is that of a unit of this area."""
    error_growth: ErrorGrowth
    """Gives the scale of a unit's error from its prediction (see ``models.error_growth``)."""
    trend: Floats
    """Least-squares coefficients, whose prediction sets the size of each unit's error."""
    has_curvature_column: bool
    """Whether the design has an extra column: the departure of the scale from a straight line.

    The scale is a curved function of the prediction. A spatial error with a very long range is
    nearly the same on all divided rows, so it adds a multiple of the scale to the response. That
    is a trend, which belongs in the regression, so the design must be able to
    represent the scale. The predictors give its straight part, and this column gives the rest.
    Otherwise a very long range would stand in for the column, and leave a bias far from the plots.
    """

    @classmethod
    def fit(cls, plots: pd.DataFrame, values: Floats, amounts: bool, is_spatial: bool) -> Self:
        """Choose the predictors, and learn from the plots how errors grow with the prediction.

        ``values`` is the response. ``is_spatial`` is false for plain regression. ``amounts`` does
        two things. It drops the last predictors if the plots are too few: 10 plots keep at most 6.
        And in a spatial model with enough plots, it lets the errors grow with the prediction.
        """
        table = frame.predictors_of(plots)
        predictors = frame.predictor_values(table)
        max_predictors = max(len(plots) - 1 - MIN_SPARE_PLOTS, 0) if amounts else None
        kept = independent_columns(predictors, COLLINEARITY_TOLERANCE)[:max_predictors]
        design = Design(kept.tolist(), predictors.mean(axis=0)[kept].tolist())
        coefficient_count = 1 + len(kept)
        if len(plots) <= coefficient_count:
            raise InputError(
                f"{len(plots)} sample plots cannot fit {table.shape[1]} predictors and an "
                "intercept and still show their error. Use fewer predictors, or more plots."
            )
        error_growth, trend = ErrorGrowth(), np.zeros(coefficient_count)
        has_curvature_column = False
        has_enough_plots = len(plots) >= MIN_SPARE_PLOTS_FOR_GROWTH + coefficient_count
        # Plain regression stays ordinary least squares, with errors of one size.
        if amounts and is_spatial and has_enough_plots:
            matrix = design.matrix(predictors)
            trend[:] = np.linalg.lstsq(matrix, values)[0]
            error_growth = ErrorGrowth.fit(values, matrix @ trend)
            with_curvature = np.c_[matrix, error_growth.curvature(matrix @ trend)]
            independent = independent_columns(with_curvature, COLLINEARITY_TOLERANCE)
            has_curvature_column = coefficient_count in independent  # that is the last column
        return cls(
            predictors=table.columns.tolist(),
            design=design,
            is_spatial=is_spatial,
            stands=frame.labels_in(plots, "stand") if is_spatial else [],
            plot_area_m2=frame.typical_area_m2(plots) if is_spatial else None,
            error_growth=error_growth,
            trend=trend,
            has_curvature_column=has_curvature_column,
        )

    @property
    def used(self) -> list[Any]:
        """The names of the predictors in the regression."""
        return [self.predictors[column] for column in self.design.kept]

    @property
    def unused(self) -> list[Any]:
        """The names of the predictors that were left out."""
        return [name for name in self.predictors if name not in self.used]

    def with_stands_of(self, units: pd.DataFrame) -> Self:
        """Return a layout that also knows the stands of these units.

        In a sum, the units of a stand share its effect even if the stand has no plot.
        """
        stands = dict.fromkeys([*self.stands, *frame.labels_in(units, "stand")])
        return replace(self, stands=list(stands)) if self.is_spatial else self

    def sites(self, units: pd.DataFrame) -> tuple[Sites, Floats]:
        """Return the units as sites, and the scale by which each one's row was divided."""
        xy = frame.positions(units)
        if self.is_spatial and (xy is None or not np.isfinite(xy).all()):
            raise InputError(
                "A spatial covariance needs the x and y of every plot and cell, and some are "
                'missing (NaN) or infinite. Add them, or set covariance = "none" for plain '
                "regression."
            )
        matrix = self.design.matrix(frame.predictor_values(frame.predictors_of(units)))
        scale = np.ones(len(units))
        errors_grow = bool(self.error_growth.share)
        if errors_grow:
            predicted = matrix @ self.trend
            if self.has_curvature_column:
                matrix = np.column_stack([matrix, self.error_growth.curvature(predicted)])
            scale = self.error_growth.scale(predicted)
            matrix /= scale[:, None]
        xy = np.zeros((len(units), 2)) if xy is None else xy
        noise = frame.relative_noise(units, self.plot_area_m2)
        return Sites(xy, matrix, noise, frame.label_codes(units, "stand", self.stands)), scale
