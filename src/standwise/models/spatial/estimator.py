"""The spatial linear model as a scikit-learn regressor."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from standwise.errors import InputError
from standwise.models.method import require_same_order
from standwise.models.spatial.covariance import COVARIANCES, Array, Sites
from standwise.models.spatial.design import Design
from standwise.models.spatial.kriging import Kriging
from standwise.models.spatial.search import Fixed, estimate
from standwise.models.spatial.summary import Summary, coefficient_table
from standwise.models.spatial.totals import predict_total
from standwise.models.spatial.variogram import residual_variogram


class SpatialRegressor(RegressorMixin, BaseEstimator):
    """Linear regression with spatially correlated errors, which predicts by kriging.

    Two columns of ``X`` are coordinates, and the others are predictors. With no others this is
    ordinary kriging. Constant and collinear predictors are left out.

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

    Attributes
    ----------
    parameters_
        The covariance parameters.
    intercept_, coef_
        A coefficient for each column of ``X``: zero for coordinates and predictors left out.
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
    ) -> None:
        self.covariance = covariance
        self.estimation = estimation
        self.partial_sill = partial_sill
        self.nugget = nugget
        self.range = range
        self.smoothness = smoothness
        self.coordinates = coordinates

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        fixed = self._checked_settings()
        require_same_order(X, y=y)
        table, response = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2, copy=True
        )
        self._rows = X.iloc[:, :0] if isinstance(X, pd.DataFrame) else None
        self._coordinates = self._coordinate_columns()
        self._predictors = np.setdiff1d(np.arange(table.shape[1]), self._coordinates)
        self._design = Design.fit(table[:, self._predictors])
        self._table, response = table, np.array(response, dtype=np.float64)
        sites = self._sites(table)
        if len(sites) <= sites.design.shape[1]:
            raise InputError(
                f"{len(sites)} plots cannot fit {len(self._predictors)} predictors and an "
                "intercept and still show their error. Use fewer predictors, or more plots."
            )
        restricted = self.estimation == "reml"
        optimum = estimate(sites, response, self.covariance, fixed, restricted)
        self._kriging = Kriging(sites, response, optimum.parameters)
        self.parameters_, self.deviance_ = optimum.parameters, optimum.deviance
        estimated = self._free_parameters() + (0 if restricted else sites.design.shape[1])
        self.aic_ = self.deviance_ + 2 * estimated
        coefficients = self._design.uncentring() @ self._kriging.coefficients
        self.intercept_, self.coef_ = float(coefficients[0]), np.zeros(table.shape[1])
        self.coef_[self._predictors[self._design.kept]] = coefficients[1:]
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict a new observation at each row, with its standard error if asked."""
        targets = self._targets(X)
        mean, variance = self._kriging.predict(targets)
        return (mean, np.sqrt(variance)) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict_total(
        self, X: ArrayLike, weights: ArrayLike | None = None, finite: bool = True
    ) -> tuple[float, float]:
        """The sum of the response over the rows, or a weighted sum, and its standard error.

        With ``finite``, a row with the very coordinates and predictors of a plot is that plot, and
        its value is known: finite-population block kriging (Ver Hoef 2008).
        """
        require_same_order(X, weights=weights)
        targets = self._targets(X)
        factors = np.ones(len(targets)) if weights is None else np.asarray(weights, np.float64)
        if factors.shape != (len(targets),) or not np.isfinite(factors).all():
            raise InputError(
                f"The weights have shape {factors.shape}; give one finite number for each of the "
                f"{len(targets)} rows."
            )
        total, variance = predict_total(self._kriging, targets, factors, finite)
        return total, variance**0.5

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each plot's prediction from the others and its standard error, in closed form.

        The covariance parameters stay as fitted to all plots; ``refit_by_fold`` frees them too.
        """
        check_is_fitted(self)
        mean, variance = self._kriging.leave_one_out()
        return mean, np.sqrt(variance)

    def refit_by_fold(self, folds: ArrayLike) -> tuple[Array, Array]:
        """Each plot's prediction and standard error from a new fit without its fold."""
        check_is_fitted(self)
        require_same_order(self._rows, folds=folds)
        table, response = self._table, self._kriging.response
        numbers, labels = pd.factorize(np.ravel(folds), use_na_sentinel=False)
        if len(numbers) != len(table) or len(labels) < 2:
            raise InputError(
                f"Got {len(numbers)} labels in {len(labels)} folds; give one label for each of the "
                f"{len(table)} plots, in at least two folds."
            )
        model = clone(self).set_params(coordinates=self._coordinates)
        mean, se = np.empty((2, len(table)))
        for held in (numbers == fold for fold in np.unique(numbers)):
            model.fit(table[~held], response[~held])
            mean[held], se[held] = model.predict(table[held], return_std=True)
        return mean, se

    def variogram(self, bins: int = 15, max_distance: float | None = None) -> pd.DataFrame:
        """``distance``, ``semivariance`` of the residuals, ``fitted`` and ``pairs``, by bin.

        The bins reach half the greatest distance between plots, unless told otherwise.
        """
        check_is_fitted(self)
        xy, residuals = self._kriging.sites.xy, self._kriging.residuals
        return residual_variogram(xy, residuals, self.parameters_, bins, max_distance)

    def summary(self) -> Summary:
        """The coefficients with their errors, the covariance parameters and the AIC."""
        check_is_fitted(self)
        names = [self._names()[column] for column in self._predictors]
        kept = [names[position] for position in self._design.kept]
        raw, plots = self._design.uncentring(), len(self._table)
        table = coefficient_table(
            ["intercept", *kept],
            raw @ self._kriging.coefficients,
            raw @ self._kriging.coefficient_covariance @ raw.T,
            plots - len(raw),
        )
        dropped = [name for name in names if name not in kept]
        return Summary(
            table, dropped, self.parameters_, self.estimation, plots, self.deviance_, self.aic_
        )

    def _targets(self, X: ArrayLike) -> Sites:
        check_is_fitted(self)
        return self._sites(validate_data(self, X, dtype=np.float64, reset=False))

    def _sites(self, table: Array) -> Sites:
        xy = table[:, self._coordinates] if self._coordinates else np.zeros((len(table), 2))
        return Sites.at(np.ascontiguousarray(xy), self._design.matrix(table[:, self._predictors]))

    def _names(self) -> list[str]:
        numbered = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _coordinate_columns(self) -> list[int]:
        names = self._names()
        wanted = self._default_coordinates() if self.coordinates is None else self.coordinates
        positions: dict[str | int, int] = {name: column for column, name in enumerate(names)}
        positions |= {column: column for column in range(-len(names), len(names))}
        columns = [positions[key] % len(names) for key in wanted if key in positions]
        sizes = (0, 2) if self.covariance == "none" else (2,)
        if len(set(columns)) != len(wanted) or len(wanted) not in sizes:
            raise InputError(
                f"The coordinates {tuple(wanted)} are not two columns of X, which has "
                f"{len(names)} feature(s): {', '.join(names)}. Name them with `coordinates`."
            )
        return columns

    def _default_coordinates(self) -> Sequence[str | int]:
        """Named columns are never taken by position: a predictor would pass for a coordinate."""
        if not hasattr(self, "feature_names_in_"):
            return (0, 1)
        names = self._names()
        for pair in (("x", "y"), ("easting", "northing")):
            if len(named := [name for name in names if name.lower() in pair]) == 2:
                return named
        if self.covariance == "none":
            return ()
        raise InputError(
            f"X has no columns x and y, or easting and northing, among {', '.join(names)}. Name "
            "the two with `coordinates`. Longitude and latitude must be projected first."
        )

    def _free_parameters(self) -> int:
        values = [self.nugget]
        if self.covariance != "none" and self.partial_sill != 0:
            values += [self.partial_sill, self.range]
            values += [self.smoothness] if self.covariance == "matern" else []
        return values.count(None)

    def _checked_settings(self) -> Fixed:
        for name, known in (("covariance", tuple(COVARIANCES)), ("estimation", ("reml", "ml"))):
            if getattr(self, name) not in known:
                raise InputError(
                    f"There is no {name} {getattr(self, name)!r}. Choose from {', '.join(known)}."
                )
        fixed = Fixed(self.partial_sill, self.nugget, self.range, self.smoothness)
        for name, value in vars(fixed).items():
            least, most = _LIMITS[name]
            if value is not None and not (isinstance(value, Real) and least <= float(value) < most):
                raise InputError(
                    f"{name} is {value!r}; it must be at least {least:g} and below {most:g}, or "
                    "None to estimate it."
                )
        if self.nugget == 0 and (self.partial_sill == 0 or self.covariance == "none"):
            raise InputError("With no nugget and no partial sill there is no error. Free either.")
        return fixed


_LIMITS = {
    "partial_sill": (0, np.inf),
    "nugget": (0, np.inf),
    "range": (1e-12, np.inf),
    "smoothness": (0.1, 20),
}
