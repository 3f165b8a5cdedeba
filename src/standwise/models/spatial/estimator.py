"""The spatial linear model as a scikit-learn regressor."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from standwise.errors import InputError
from standwise.execution import one_blas_thread
from standwise.models.folds import run_folds
from standwise.models.frame import (
    Floats,
    Indices,
    checked_frame,
    checked_response,
    require_same_order,
)
from standwise.models.pooling import pooling_shift
from standwise.models.spatial.covariance import COVARIANCES
from standwise.models.spatial.field import RandomField
from standwise.models.spatial.layout import SiteLayout
from standwise.models.spatial.search import FixedParameters, estimate_parameters
from standwise.models.spatial.summary import Summary, coefficient_table

MIN_REPEATED_STAND_PLOTS = 5
"""Plots that must share a stand with an earlier one before stands get an effect."""
MIN_STANDS = 3
"""The plots must also lie in this many stands."""
PARAMETER_LIMITS = {
    "partial_sill": (0, np.inf),
    "nugget": (0, np.inf),
    "range": (1e-12, np.inf),
    "smoothness": (0.1, 20),
}
"""A fixed parameter must be at least the first number, and below the second."""


class SpatialRegressor(RegressorMixin, BaseEstimator):
    """Linear regression with spatially correlated errors, which predicts by kriging.

    This is the spatial linear model, or universal kriging (Ver Hoef and Temesgen 2013). With no
    predictors it is ordinary kriging. Constant and collinear predictors are left out.

    Some columns of ``X`` are not predictors. ``x`` and ``y`` are the coordinates. Plots with the
    same ``stand`` may share a random effect, and a larger ``area_m2`` gives a smaller nugget.

    Parameters
    ----------
    covariance
        A key of ``COVARIANCES``; "none" is ordinary regression.
    estimation
        "reml" or "ml". Compare the AIC of different predictors only under "ml".
    partial_sill, nugget, range, smoothness
        A number fixes the parameter, and None estimates it. Only "matern" has a smoothness.
    coordinates
        The names or positions of the two coordinate columns. By default those named x and y, or
        easting and northing, in either case; in an array, the first two. With no covariance, ``()``
        says that there are none. Distances are straight lines, so project degrees first.
    amounts
        Treat the response as a project does. Its errors may grow with the prediction, and allow
        for the covariance having been estimated. It is not predicted negative unless a plot is.
        Predictors that the plots are too few for are left out, from the last.

    Attributes
    ----------
    parameters_
        The covariance parameters.
    intercept_, coef_
        A coefficient for each column of ``X``: zero for any but the predictors in use.
    deviance_, aic_
        Minus twice the log likelihood, and that plus twice the number of estimated parameters,
        which counts the coefficients only under "ml".

    Examples
    --------
    >>> plots = pd.DataFrame({"x": [0, 10, 20, 30.0], "y": 0.0})
    >>> model = SpatialRegressor(partial_sill=4, nugget=1, range=15).fit(plots, [3, 4, 8, 9])
    >>> mean, se = model.predict(pd.DataFrame({"x": [15.0], "y": 0.0}), return_std=True)
    >>> mean.round(2), se.round(2)
    (array([6.]), array([1.64]))
    """

    def __init__(
        self,
        covariance: str = "exponential",
        *,
        estimation: str = "reml",
        partial_sill: float | None = None,
        nugget: float | None = None,
        range: float | None = None,
        smoothness: float | None = None,
        coordinates: Sequence[str | int] | None = None,
        amounts: bool = False,
    ) -> None:
        self.covariance = covariance
        self.estimation = estimation
        self.partial_sill = partial_sill
        self.nugget = nugget
        self.range = range
        self.smoothness = smoothness
        self.coordinates = coordinates
        self.amounts = amounts

    @property
    def needs_positions(self) -> bool:
        """Whether plots and cells need coordinates, as they do for all but plain regression."""
        return self.covariance != "none"

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: ArrayLike, pooling: ArrayLike | None = None) -> Self:
        """Estimate the covariance parameters and the regression.

        Parameters
        ----------
        X
            The plots' coordinates and predictors.
        y
            The response on each plot.
        pooling
            Each plot's weight in a mean of the response over plots, as basal area is for Lorey's
            height. Predictions are shifted so that such means are unbiased. Plain regression
            ignores these weights.

        Returns
        -------
        SpatialRegressor
            This estimator, fitted.
        """
        fixed = self._checked_settings()
        require_same_order(X, y=y, pooling=pooling)
        table = checked_frame(self, X, reset=True)
        self.coordinates_ = self._coordinate_columns(table.columns.tolist())
        plots, values = self._with_xy(table), checked_response(table, y)
        weights = None if pooling is None else np.array(pooling, float)
        self.layout_ = SiteLayout.fit(plots, values, self.amounts, self.needs_positions)
        # Each plot's response is divided by ``scale``, the relative size of its error.
        sites, scale = self.layout_.sites(plots)

        restricted = self.estimation == "reml"
        stand_count = len(self.layout_.stands)
        plots_in_stands = (sites.stand >= 0).sum()  # a plot in no stand has -1
        repeated_plots = plots_in_stands - stand_count
        has_stand_effect = stand_count >= MIN_STANDS and repeated_plots >= MIN_REPEATED_STAND_PLOTS
        optimum = estimate_parameters(
            sites, values / scale, self.covariance, fixed, restricted, has_stand_effect
        )
        self.field_ = RandomField(sites, values / scale, optimum.parameters)
        if weights is not None and self.needs_positions:
            held_out, _ = self.field_.kriging.held_out()
            shift = pooling_shift(values - scale * held_out, weights)
            self.field_ = replace(self.field_, response=(values + shift) / scale)

        self.parameters_ = optimum.parameters
        # The second term (a Jacobian) makes this the deviance of the response before its division.
        self.deviance_ = optimum.deviance + 2 * float(np.log(scale).sum())
        parameter_count = self._count_free_parameters() + int(has_stand_effect)
        if not restricted:
            parameter_count += sites.design.shape[1]
        self.aic_ = self.deviance_ + 2 * parameter_count
        self.never_negative_ = bool(self.amounts and values.min() >= 0)
        self.training_ = table.copy(), values, weights
        return self

    @property
    def intercept_(self) -> float:
        """The regression's intercept, for predictors that are not centred."""
        centre, estimates = self.layout_.design.centre, self.field_.kriging.coefficients
        centred_intercept, slopes = estimates[0], estimates[1 : 1 + len(centre)]
        return float(centred_intercept - slopes @ centre)

    @property
    def coef_(self) -> Floats:
        """The coefficient of each column of ``X``, or zero for a column that is not used."""
        layout, estimates = self.layout_, self.field_.kriging.coefficients[1:]
        # The intercept comes first. The layout may add a last column, which is no predictor.
        by_name = dict(zip(layout.used, estimates, strict=False))
        plots, _, _ = self.training_
        return np.array([by_name.get(name, 0.0) for name in plots.columns])

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict a new observation at each row.

        Parameters
        ----------
        X
            The coordinates and predictors of the places to predict.
        return_std
            Whether to return the standard errors too.

        Returns
        -------
        array, or a pair of arrays
            The predictions, and if asked, their standard errors.
        """
        targets = self._with_xy(checked_frame(self, X, reset=False))
        sites, scale = self.layout_.sites(targets)
        mean, se = self._to_response_scale(*self.field_.predict(sites), scale)
        return (mean, se) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of the predictions for ``X`` against the observed ``y``."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict_total(
        self, X: ArrayLike, weights: ArrayLike | None = None, finite: bool = True
    ) -> tuple[float, float]:
        """Predict the sum of the response over the rows, by block kriging.

        Parameters
        ----------
        X
            The coordinates and predictors of every unit of the area.
        weights
            A factor for each row, by default 1. Weights that add up to 1 give a mean.
        finite
            Whether a row that equals a plot in every column is that plot, so that its value is
            known. This is finite-population block kriging (Ver Hoef 2008).

        Returns
        -------
        total, standard_error
            No row's prediction is cut off at zero in this sum.
        """
        require_same_order(X, weights=weights)
        targets = self._with_xy(checked_frame(self, X, reset=False))
        factors = np.ones(len(targets)) if weights is None else np.asarray(weights, np.float64)
        if factors.shape != (len(targets),) or not np.isfinite(factors).all():
            raise InputError(
                f"The weights have shape {factors.shape}; give one finite number for each of the "
                f"{len(targets)} rows."
            )
        sites, scale = self.layout_.with_stands_of(targets).sites(targets)
        total, variance = self.field_.total(sites, factors * scale, finite)
        return total, (variance * self._variance_inflation()) ** 0.5

    def leave_one_out(self) -> tuple[Floats, Floats]:
        """Predict each plot from all the others, in closed form.

        The covariance parameters stay as fitted to all plots. ``refit_by_fold`` frees them too.

        Returns
        -------
        mean, standard_error
            Arrays with a value for each plot.
        """
        check_is_fitted(self)
        mean, variance = self.field_.kriging.held_out()
        scale = 1 / self.field_.sites.design[:, 0]  # the intercept's column was divided by it
        return self._to_response_scale(mean, variance, scale)

    def refit_by_fold(self, folds: ArrayLike) -> tuple[Floats, Floats]:
        """Cross-validate: predict each plot from a new fit to the plots outside its fold.

        Parameters
        ----------
        folds
            A label for each plot. Plots with the same label are held out together.

        Returns
        -------
        mean, standard_error
            Arrays with a value for each plot.
        """
        check_is_fitted(self)
        plots, values, weights = self.training_
        require_same_order(plots, folds=folds)
        fold_numbers, labels = pd.factorize(np.ravel(folds), use_na_sentinel=False)
        if len(fold_numbers) != len(plots) or len(labels) < 2:
            raise InputError(
                f"Got {len(fold_numbers)} labels in {len(labels)} folds; give one label for each "
                f"of the {len(plots)} plots, in at least two folds."
            )

        def refit(training: Indices, test: Indices) -> tuple[Floats, Floats]:
            pooling = None if weights is None else weights[training]
            model = clone(self).fit(plots.iloc[training], values[training], pooling)
            return model.predict(plots.iloc[test], return_std=True)

        parts, order = run_folds(refit, fold_numbers)
        mean, se = np.hstack(parts)[:, order]
        return mean, se

    def variogram(self, bins: int = 15, max_distance: float | None = None) -> pd.DataFrame:
        """Return the variogram of the residuals, beside that of the fitted covariance.

        Parameters
        ----------
        bins
            The number of distance bins, which are of equal width.
        max_distance
            Where the last bin ends. By default, at half the greatest distance between plots.

        Returns
        -------
        pandas.DataFrame
            For each bin, the mean ``distance``, the ``semivariance`` of the residuals, the
            ``fitted`` semivariance and the number of ``pairs``.
        """
        check_is_fitted(self)
        return self.field_.variogram(bins, max_distance)

    def summary(self) -> Summary:
        """Return the coefficients with their errors, the covariance parameters and the AIC."""
        check_is_fitted(self)
        layout, field = self.layout_, self.field_
        plot_count, coefficient_count = field.sites.design.shape
        # This matrix turns the coefficients of centred predictors into those of the given ones.
        uncentre = np.eye(coefficient_count)
        uncentre[0, 1 : 1 + len(layout.used)] = np.negative(layout.design.centre)
        names = ["intercept", *map(_column_name, layout.used)]
        if layout.has_curvature_column:
            names.append("spread")  # see ``SiteLayout.has_curvature_column``
        table = coefficient_table(
            names,
            uncentre @ field.kriging.coefficients,
            uncentre @ field.kriging.coefficient_covariance @ uncentre.T,
            plot_count - coefficient_count,
        )
        dropped = list(map(_column_name, layout.unused))
        return Summary(
            table, dropped, self.parameters_, self.estimation, plot_count, self.deviance_, self.aic_
        )

    def describe(self) -> str:
        """Return a sentence on the fit, to follow the name of the response and a colon."""
        check_is_fitted(self)
        used = ", ".join(map(_column_name, self.layout_.used))
        unused = ", ".join(map(_column_name, self.layout_.unused))
        clauses = [f"a least-squares regression on {used or 'no predictor'}"]
        if self.needs_positions:
            clauses = [
                f"kriged with a regression on {used or 'no predictor'} and the {self.covariance} "
                f"covariance, fitted by {self.estimation.upper()}",
                self.field_.describe(),
            ]
        if self.layout_.error_growth.share:
            clauses.append("errors grow with the prediction")
        if unused:
            clauses.append(f"left out as constant, collinear or too many for the plots: {unused}")
        return "; ".join(clauses) + "."

    def _to_response_scale(
        self, mean: Floats, variance: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        """Return predictions and standard errors in the response's unit, from divided ones."""
        mean = np.maximum(mean, 0) if self.never_negative_ else mean
        return scale * mean, scale * np.sqrt(variance * self._variance_inflation())

    def _variance_inflation(self) -> float:
        """Return the factor by which estimating the covariance raises a prediction's variance.

        An estimated sill makes the error Student's t, whose variance is f / (f - 2) for f degrees
        of freedom. Each other parameter costs the prediction about one degree of freedom, and
        makes the fitted variance too small by as much again.

        With 30 degrees of freedom, a range and a nugget, the factor is (30 + 4) / (30 - 2) =
        1.21.
        """
        if not self.amounts:
            return 1.0
        plot_count, coefficient_count = self.field_.sites.design.shape
        freedom = plot_count - coefficient_count
        other_parameters = 2 if self.needs_positions else 0  # the range and the nugget's share
        if self.parameters_.stand_variance > 0:
            other_parameters += 1
        # The floor keeps the factor finite with two degrees of freedom or fewer.
        return (freedom + 2 * other_parameters) / max(freedom - 2, 0.5)

    def _with_xy(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the data frame with its coordinate columns renamed to ``x`` and ``y``."""
        if self.coordinates_ in ([], ["x", "y"]):
            return frame
        names = frame.columns.tolist()
        chosen = [names[key] if isinstance(key, int) else key for key in self.coordinates_]
        if unused := [name for name in "xy" if name in names and name not in chosen]:
            frame = frame.drop(columns=unused)
        new_names = dict(zip(chosen, "xy", strict=True))
        return frame.set_axis(
            [new_names.get(name, name) for name in frame.columns.tolist()], axis=1
        )

    def _coordinate_columns(self, names: list) -> list[str | int]:
        """Return which two of these columns are the coordinates, or none if none are needed.

        Named columns are taken by position only on request, as a predictor could pass for one.
        """
        wanted = self.coordinates
        has_names = any(isinstance(name, str) for name in names)
        if wanted is None:
            wanted = self._usual_coordinate_names(names) if has_names else (0, 1)
        labels = names if has_names else list(range(len(names)))
        # A column may be asked for by its name, or by its position from either end.
        label_by_key: dict[str | int, Any] = {_column_name(label): label for label in labels}
        label_by_key |= {place: labels[place] for place in range(-len(names), len(names))}
        columns = [label_by_key[key] for key in wanted if key in label_by_key]
        allowed_counts = (2,) if self.needs_positions else (0, 2)
        if len(set(columns)) != len(wanted) or len(wanted) not in allowed_counts:
            raise InputError(
                f"The coordinates {tuple(wanted)} are not two columns of X, which has "
                f"{len(names)} feature(s): {', '.join(map(_column_name, names))}. Name them with "
                "`coordinates`."
            )
        return columns

    def _usual_coordinate_names(self, names: list) -> list[str]:
        """Return the columns named x and y, or else easting and northing, in either case."""
        if {"x", "y"} <= set(names):
            return ["x", "y"]
        for pair in ({"x", "y"}, {"easting", "northing"}):
            matches = [name for name in names if str(name).lower() in pair]
            if len(matches) == 2:
                return matches
        if self.needs_positions:
            raise InputError(
                f"The {self.covariance} covariance needs coordinates, and there are no columns "
                f"x and y, or easting and northing, among {', '.join(map(str, names))}. Add "
                'them, name the two with `coordinates`, or set covariance = "none". Longitude '
                "and latitude must be projected first."
            )
        return []

    def _count_free_parameters(self) -> int:
        """Return how many of the nugget, partial sill, range and smoothness are estimated."""
        values = [self.nugget]
        if self.covariance != "none" and self.partial_sill != 0:
            values += [self.partial_sill, self.range]
            if self.covariance == "matern":
                values.append(self.smoothness)
        return values.count(None)

    def _checked_settings(self) -> FixedParameters:
        """Return the fixed parameters, or raise an error for a setting that is not valid."""
        for name, choices in (("covariance", tuple(COVARIANCES)), ("estimation", ("reml", "ml"))):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"There is no {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}."
                )
        fixed = FixedParameters(self.partial_sill, self.nugget, self.range, self.smoothness)
        for name, value in vars(fixed).items():
            low, high = PARAMETER_LIMITS[name]
            if value is not None and not (isinstance(value, Real) and low <= float(value) < high):
                raise InputError(
                    f"{name} is {value!r}; it must be at least {low:g} and below {high:g}, or "
                    "None to estimate it."
                )
        if self.nugget == 0 and (self.partial_sill == 0 or self.covariance == "none"):
            raise InputError("With no nugget and no partial sill there is no error. Free either.")
        return fixed


def _column_name(column: object) -> str:
    """Return a column's name, or x0, x1 and so on for the columns of an array."""
    return column if isinstance(column, str) else f"x{column}"
