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
from standwise.models.spatial.search import Fixed, estimate
from standwise.models.spatial.summary import Summary, coefficient_table

_LEAST_REPEATS = 5
"""Plots that must share a stand with an earlier one before stands get an effect."""


class SpatialRegressor(RegressorMixin, BaseEstimator):
    """Linear regression with spatially correlated errors, which predicts by kriging.

    Of the reserved columns of ``X`` it reads x and y; stand, whose plots may share an effect; and
    area_m2, as a large plot has a small nugget. With no predictors this is ordinary kriging.
    Constant and collinear predictors are left out.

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
        return self.covariance != "none"

    @one_blas_thread()
    def fit(self, X: ArrayLike, y: ArrayLike, pooling: ArrayLike | None = None) -> Self:
        """``pooling`` has the weights by which plots pool, as basal area is for Lorey's height.

        Plain regression ignores them.
        """
        fixed = self._checked_settings()
        require_same_order(X, y=y, pooling=pooling)
        given = checked_frame(self, X, reset=True)
        self.coordinates_ = self._coordinate_columns(given.columns.tolist())
        plots, values = self._positioned(given), checked_response(given, y)
        weights = None if pooling is None else np.array(pooling, float)
        self.layout_ = SiteLayout.fit(plots, values, self.amounts, self.needs_positions)
        sites, scale = self.layout_.sites(plots)
        restricted = self.estimation == "reml"
        has_stands = 2 < len(self.layout_.stands) <= (sites.stand >= 0).sum() - _LEAST_REPEATS
        optimum = estimate(sites, values / scale, self.covariance, fixed, restricted, has_stands)
        self.field_ = RandomField(sites, values / scale, optimum.parameters)
        if weights is not None and self.needs_positions:
            shift = pooling_shift(values - scale * self.field_.kriging.held_out()[0], weights)
            self.field_ = replace(self.field_, response=(values + shift) / scale)
        self.parameters_, self.deviance_ = optimum.parameters, optimum.deviance
        self.deviance_ += 2 * float(np.log(scale).sum())
        estimated = self._free_parameters() + has_stands + (not restricted) * sites.design.shape[1]
        self.aic_ = self.deviance_ + 2 * estimated
        self.never_negative_ = bool(self.amounts and values.min() >= 0)
        self.training_ = given.copy(), values, weights
        return self

    @property
    def intercept_(self) -> float:
        centre, estimates = self.layout_.design.centre, self.field_.kriging.coefficients
        return float(estimates[0] - estimates[1 : 1 + len(centre)] @ centre)

    @property
    def coef_(self) -> Floats:
        layout, estimates = self.layout_, self.field_.kriging.coefficients[1:]
        by_name = dict(zip(layout.used, estimates, strict=False))
        return np.array([by_name.get(name, 0.0) for name in self.training_[0].columns])

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict a new observation at each row, with its standard error if asked."""
        targets = self._positioned(checked_frame(self, X, reset=False))
        sites, scale = self.layout_.sites(targets)
        mean, se = self._unscaled(*self.field_.predict(sites), scale)
        return (mean, se) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions."""
        require_same_order(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict_total(
        self, X: ArrayLike, weights: ArrayLike | None = None, finite: bool = True
    ) -> tuple[float, float]:
        """The sum of the response over the rows, or a weighted sum, and its standard error.

        With ``finite``, a row that is in every column the same as a plot is that plot, and its
        value is known: finite-population block kriging (Ver Hoef 2008). No row is cut off at zero.
        """
        require_same_order(X, weights=weights)
        targets = self._positioned(checked_frame(self, X, reset=False))
        factors = np.ones(len(targets)) if weights is None else np.asarray(weights, np.float64)
        if factors.shape != (len(targets),) or not np.isfinite(factors).all():
            raise InputError(
                f"The weights have shape {factors.shape}; give one finite number for each of the "
                f"{len(targets)} rows."
            )
        sites, scale = self.layout_.with_stands_of(targets).sites(targets)
        total, variance = self.field_.total(sites, factors * scale, finite)
        return total, (variance * self._inflation()) ** 0.5

    def leave_one_out(self) -> tuple[Floats, Floats]:
        """Each plot's prediction from the others and its standard error, in closed form.

        The covariance parameters stay as fitted to all plots; ``refit_by_fold`` frees them too.
        """
        check_is_fitted(self)
        # The intercept's column is one over the scale.
        return self._unscaled(*self.field_.kriging.held_out(), 1 / self.field_.sites.design[:, 0])

    def refit_by_fold(self, folds: ArrayLike) -> tuple[Floats, Floats]:
        """Each plot's prediction and standard error from a new fit without its fold."""
        check_is_fitted(self)
        plots, values, weights = self.training_
        require_same_order(plots, folds=folds)
        numbers, labels = pd.factorize(np.ravel(folds), use_na_sentinel=False)
        if len(numbers) != len(plots) or len(labels) < 2:
            raise InputError(
                f"Got {len(numbers)} labels in {len(labels)} folds; give one label for each of the "
                f"{len(plots)} plots, in at least two folds."
            )

        def refit(kept: Indices, held: Indices) -> tuple[Floats, Floats]:
            pooling = None if weights is None else weights[kept]
            model = clone(self).fit(plots.iloc[kept], values[kept], pooling)
            return model.predict(plots.iloc[held], return_std=True)

        parts, order = run_folds(refit, numbers)
        mean, se = np.hstack(parts)[:, order]
        return mean, se

    def variogram(self, bins: int = 15, max_distance: float | None = None) -> pd.DataFrame:
        """``distance``, ``semivariance`` of the residuals, ``fitted`` and ``pairs``, by bin.

        The bins reach half the greatest distance between plots, unless told otherwise.
        """
        check_is_fitted(self)
        return self.field_.variogram(bins, max_distance)

    def summary(self) -> Summary:
        """The coefficients with their errors, the covariance parameters and the AIC."""
        check_is_fitted(self)
        layout, field = self.layout_, self.field_
        plots, width = field.sites.design.shape
        raw = np.eye(width)
        raw[0, 1 : 1 + len(layout.used)] = np.negative(layout.design.centre)
        table = coefficient_table(
            ["intercept", *map(_name, layout.used), "spread"][:width],
            raw @ field.kriging.coefficients,
            raw @ field.kriging.coefficient_covariance @ raw.T,
            plots - width,
        )
        dropped = list(map(_name, layout.unused))
        return Summary(
            table, dropped, self.parameters_, self.estimation, plots, self.deviance_, self.aic_
        )

    def describe(self) -> str:
        """One sentence, to follow the name of the response and a colon."""
        check_is_fitted(self)
        used, unused = (
            ", ".join(map(_name, it)) for it in (self.layout_.used, self.layout_.unused)
        )
        clauses = [f"a least-squares regression on {used or 'no predictor'}"]
        if self.needs_positions:
            clauses = [
                f"kriged with a regression on {used or 'no predictor'} and the {self.covariance} "
                f"covariance, fitted by {self.estimation.upper()}",
                self.field_.describe(),
            ]
        if self.layout_.spread.share:
            clauses.append("errors grow with the prediction")
        if unused:
            clauses.append(f"left out as constant, collinear or too many for the plots: {unused}")
        return "; ".join(clauses) + "."

    def _unscaled(self, mean: Floats, variance: Floats, scale: Floats) -> tuple[Floats, Floats]:
        mean = np.maximum(mean, 0) if self.never_negative_ else mean
        return scale * mean, scale * np.sqrt(variance * self._inflation())

    def _inflation(self) -> float:
        """What estimating the covariance adds to the variance of a prediction.

        The sill makes the error Student's t. Each parameter of the shape costs about one degree of
        freedom in the prediction, and flatters the fitted variance by as much again.
        """
        plots, width = self.field_.sites.design.shape
        shapes = 2 * self.needs_positions + (self.parameters_.stand_variance > 0)
        return (plots - width + 2 * shapes) / max(plots - width - 2, 0.5) if self.amounts else 1.0

    def _positioned(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with its coordinates in the reserved columns."""
        if self.coordinates_ in ([], ["x", "y"]):
            return frame
        names = frame.columns.tolist()
        chosen = [names[key] if isinstance(key, int) else key for key in self.coordinates_]
        if unused := [name for name in "xy" if name in names and name not in chosen]:
            frame = frame.drop(columns=unused)
        axes = dict(zip(chosen, "xy", strict=True))
        return frame.set_axis([axes.get(name, name) for name in frame.columns.tolist()], axis=1)

    def _coordinate_columns(self, names: list) -> list[str | int]:
        """Named columns are not taken by position unasked: a predictor would pass for one."""
        wanted = self.coordinates
        is_named = any(isinstance(name, str) for name in names)
        if wanted is None and is_named:
            pairs = ({"x", "y"}, {"easting", "northing"})
            found = ([name for name in names if str(name).lower() in pair] for pair in pairs)
            wanted = next((pair for pair in found if len(pair) == 2), [])
            wanted = ["x", "y"] if {"x", "y"} <= set(names) else wanted
            if not wanted and self.needs_positions:
                raise InputError(
                    f"The {self.covariance} covariance needs coordinates, and there are no columns "
                    f"x and y, or easting and northing, among {', '.join(map(str, names))}. Add "
                    'them, name the two with `coordinates`, or set covariance = "none". Longitude '
                    "and latitude must be projected first."
                )
        wanted = (0, 1) if wanted is None else wanted
        labels = names if is_named else list(range(len(names)))
        known: dict[str | int, Any] = {_name(label): label for label in labels}
        known |= {place: labels[place] for place in range(-len(names), len(names))}
        columns = [known[key] for key in wanted if key in known]
        sizes = (2,) if self.needs_positions else (0, 2)
        if len(set(columns)) != len(wanted) or len(wanted) not in sizes:
            raise InputError(
                f"The coordinates {tuple(wanted)} are not two columns of X, which has "
                f"{len(names)} feature(s): {', '.join(map(_name, names))}. Name them with "
                "`coordinates`."
            )
        return columns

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


def _name(column: object) -> str:
    return column if isinstance(column, str) else f"x{column}"


_LIMITS = {
    "partial_sill": (0, np.inf),
    "nugget": (0, np.inf),
    "range": (1e-12, np.inf),
    "smoothness": (0.1, 20),
}
