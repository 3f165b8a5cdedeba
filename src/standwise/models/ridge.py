"""Ridge regression on screened predictors, as in Jaskierniak et al. (2011).

Screening keeps the predictors that are significantly correlated with the response. Ridge regression
then shrinks their coefficients by a penalty, which cross-validation chooses.

Screening looks at the response, so a model that was screened on all plots would seem better in
cross-validation than it is. Here each of the folds that choose the penalty and measure the error
screens afresh.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit
from sklearn.base import BaseEstimator, RegressorMixin

from standwise.errors import InputError
from standwise.models.error_growth import ErrorGrowth
from standwise.models.folds import make_folds
from standwise.models.frame import (
    Floats,
    Indices,
    checked_frame,
    checked_response,
    group_numbers,
    has_ids,
    is_predictor,
    predictor_values,
    predictors_of,
    require_same_order,
    with_columns,
)
from standwise.models.pooling import pooling_shift
from standwise.models.screening import screen_predictors

PENALTIES = np.logspace(3, -5, 25)
"""Added to the diagonal of the predictors' correlation matrix. A tie goes to the strongest."""
GROWTH_SHARES = np.linspace(0, 0.9, 10)
"""The candidates for the share of the error variance that grows with the prediction."""
MIN_RELATIVE_RANGE = 1e-9
"""A predictor whose range is a smaller share of its mean is constant, but for rounding error."""


@dataclass(frozen=True)
class BoundedRegression:
    """A linear regression whose predictors and predictions are clipped, to limit extrapolation.

    It uses the columns ``kept``, each between its lower and upper bound, and predicts between
    ``floor`` and ``ceiling``. It may have a column of coefficients and an intercept for each of
    several penalties.
    """

    kept: Indices
    lower_bounds: Floats
    upper_bounds: Floats
    coefficients: Floats
    intercept: Any
    floor: float
    ceiling: float

    def predict(self, x: Floats) -> Floats:
        """Return the predictions for an array of rows by all predictors."""
        clipped = np.clip(x[:, self.kept], self.lower_bounds, self.upper_bounds)
        return np.clip(clipped @ self.coefficients + self.intercept, self.floor, self.ceiling)


class ScreenedRidge(RegressorMixin, BaseEstimator):
    """Screen the predictors, then shrink their coefficients by a penalty that folds choose.

    A column ``group`` of ``X`` is not a predictor: plots of one group stay together in the folds.

    Parameters
    ----------
    significance
        Keep a predictor whose correlation with the response, alone or given the predictors that
        forward selection took before it, passes a two-sided test at this level.
    redundancy
        Drop a predictor whose correlation with one already kept exceeds this.
    margin
        Predictors and predictions may leave their range in the fit by this share of that range.
    folds, random_state
        The inner folds that choose the penalty and measure the errors.

    Attributes
    ----------
    support_, coef_, intercept_
        Which columns of ``X`` were kept, and the regression in their own units (0 where dropped).
    penalty_
        The chosen penalty, on the scale of the predictors' correlation matrix.
    held_out_
        Each row's prediction from the inner folds, at that penalty.

    Examples
    --------
    >>> plots = pd.DataFrame({"p90": np.arange(10.0, 30), "slope": [5.0, 20, 20, 5] * 5})
    >>> model = ScreenedRidge().fit(plots, 12 * plots["p90"] + [4, 4, -4, -4] * 5)
    >>> plots.columns[model.support_].tolist()
    ['p90']
    """

    def __init__(
        self,
        significance: float = 0.05,
        redundancy: float = 0.98,
        margin: float = 0.25,
        folds: int = 10,
        random_state: int = 0,
    ) -> None:
        self.significance = significance
        self.redundancy = redundancy
        self.margin = margin
        self.folds = folds
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        pooling: ArrayLike | None = None,
    ) -> Self:
        """Screen the predictors, choose the penalty, and fit the regression and its errors.

        Parameters
        ----------
        X
            The plots' predictors.
        y
            The response on each plot.
        groups
            A label for each plot, in place of the column ``group``.
        pooling
            Each plot's weight in a mean of the response over plots, as basal area is for Lorey's
            height. The intercept is shifted so that such means are unbiased.

        Returns
        -------
        ScreenedRidge
            This estimator, fitted.
        """
        self._check_settings()
        require_same_order(X, y=y, groups=groups, pooling=pooling)
        plots = checked_frame(self, X, reset=True)
        if not self.n_features_in_:
            raise InputError("Ridge regression needs at least one predictor. Name some.")
        x, response = predictor_values(predictors_of(plots)), checked_response(plots, y)
        held_out = self._cross_validate(x, response, _fold_groups(plots, x, response, groups))
        squared_errors = (held_out - response[:, None]) ** 2  # plots by penalties
        best = int(squared_errors.sum(axis=0).argmin())
        self.held_out_, self.penalty_ = held_out[:, best], float(PENALTIES[best])
        self.typical_prediction_, self.error_variance_, self.error_growth_ = _fit_errors(
            self.held_out_, response
        )

        # Fit to all the plots, and keep the regression at the best penalty.
        regressions = self._fit_all_penalties(x, response)
        weights = None if pooling is None else np.asarray(pooling, float)
        self.intercept_ = float(regressions.intercept[best])
        self.intercept_ += pooling_shift(response - self.held_out_, weights)
        coefficients = regressions.coefficients[:, best]
        self.regression_ = replace(
            regressions, coefficients=coefficients, intercept=self.intercept_
        )

        # These two attributes count all the columns of X, and not only its predictors.
        kept_columns = np.flatnonzero(is_predictor(plots))[regressions.kept]
        self.support_, self.coef_ = np.zeros(plots.shape[1], bool), np.zeros(plots.shape[1])
        self.support_[kept_columns] = True
        self.coef_[kept_columns] = coefficients
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predict the response. One that was never negative is never predicted negative.

        Parameters
        ----------
        X
            The predictors of the rows to predict.
        return_std
            Whether to return the standard errors too.

        Returns
        -------
        array, or a pair of arrays
            The predictions, and if asked, their standard errors.
        """
        x = predictor_values(predictors_of(checked_frame(self, X, reset=False)))
        mean = self.regression_.predict(x)
        if not return_std:
            return mean
        growth = ErrorGrowth()
        if self.error_growth_:
            growth = ErrorGrowth(self.error_growth_, power=1.0, typical=self.typical_prediction_)
        return mean, np.sqrt(self.error_variance_) * growth.scale(mean)

    def describe(self) -> str:
        """Return sentences with the equation, to follow the name of the response and a colon."""
        kept = self.regression_.kept
        if not len(kept):
            return "no predictor passed screening, so it is given the plots' mean."
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        terms = zip(self.regression_.coefficients, names[kept], strict=True)
        equation = "".join(
            f" {'−' if slope < 0 else '+'} {abs(slope):.5g} × {name}" for slope, name in terms
        )
        return (
            f"a ridge regression on the {len(kept)} of {len(names)} predictors that screening "
            f"kept, with the penalty {self.penalty_:.2g} that cross-validation chose. Before any "
            f"change to US units, it is {self.regression_.intercept:.5g}{equation}."
        )

    def _check_settings(self) -> None:
        rules = {
            "significance": (0 < self.significance <= 1, "above 0 and at most 1"),
            "redundancy": (0 < self.redundancy <= 1, "above 0 and at most 1"),
            "margin": (0 <= self.margin < np.inf, "a finite number from 0 up"),
            "folds": (
                isinstance(self.folds, int | np.integer) and self.folds >= 2,
                "a whole number, 2 or more",
            ),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"'{name}' is {getattr(self, name)!r}, but it must be {rule}.")

    def _cross_validate(self, x: Floats, y: Floats, group_codes: Indices) -> Floats:
        """Return rows by penalties: predictions that are screened and fitted without their fold."""
        predicted = np.full((len(y), len(PENALTIES)), np.nan)
        if len(y) < 2:
            return predicted
        folds = make_folds(len(y), group_codes, self.folds, self.random_state)
        for fold in np.unique(folds):
            is_test = folds == fold
            regressions = self._fit_all_penalties(x[~is_test], y[~is_test])
            predicted[is_test] = regressions.predict(x[is_test])
        return predicted

    def _fit_all_penalties(self, x: Floats, y: Floats) -> BoundedRegression:
        """Screen the predictors, and return the ridge regression at each of ``PENALTIES``."""
        centre = x.mean(axis=0)
        varies = np.ptp(x, axis=0) > MIN_RELATIVE_RANGE * np.abs(centre)
        # An infinite scale turns a constant predictor into zeros, which screening never keeps.
        scale = np.where(varies, x.std(axis=0), np.inf)
        z = (x - centre) / scale
        covariance = z.T @ (y - y.mean()) / len(y)
        kept = screen_predictors(z, y, self.significance, self.redundancy)
        # In the eigenvectors of the correlation matrix, each penalty costs only a division.
        eigenvalues, eigenvectors = np.linalg.eigh(z[:, kept].T @ z[:, kept] / len(y))
        rotated = (eigenvectors.T @ covariance[kept])[:, None] / (eigenvalues[:, None] + PENALTIES)
        coefficients = eigenvectors @ rotated / scale[kept, None]
        intercepts = y.mean() - centre[kept] @ coefficients
        floor, ceiling = map(float, self._bounds(y))
        floor = max(floor, 0.0) if y.min() >= 0 else floor
        return BoundedRegression(
            kept, *self._bounds(x[:, kept]), coefficients, intercepts, floor, ceiling
        )

    def _bounds(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the minimum and maximum of each column, widened by the margin."""
        slack = self.margin * np.ptp(values, axis=0)
        return values.min(axis=0) - slack, values.max(axis=0) + slack


def _fold_groups(plots: pd.DataFrame, x: Floats, y: Floats, groups: ArrayLike | None) -> Indices:
    """Return a number for each row, such that rows with one number stay together in a fold.

    The numbers decide the folds, so they must not depend on the order of the rows:

    1. The ``groups`` argument is numbered by its sorted labels.
    2. The column ``group`` is numbered by each group's lowest plot id.
    3. With plot ids but no groups, each row gets its rank by id.
    4. With none of these, or with one label throughout ``groups``, each row gets its rank by value.
    """
    if groups is not None:
        labels = with_columns(plots, groups=groups)["groups"]  # this checks their number
        group_codes, distinct_labels = pd.factorize(labels, sort=True, use_na_sentinel=False)
        if len(distinct_labels) > 1:
            return group_codes
    elif "group" in plots or has_ids(plots):
        by_id = plots.index.argsort(kind="stable")
        group_codes = np.empty(len(y), np.intp)
        group_codes[by_id] = group_numbers(plots, by_id)  # a row in no group is its own group
        return group_codes
    # Sort by the first predictor, then the next, and last by y. lexsort takes its keys backwards.
    by_value = np.lexsort([y, *x.T[::-1]])
    return np.argsort(by_value)  # each row's place in that order


def _fit_errors(held_out: Floats, observed: Floats) -> tuple[float, float, float]:
    """Return the typical prediction, the error variance there, and the share of it that grows.

    These are fitted by maximum likelihood, with the held-out errors taken as normal. The variance
    at a prediction m is ``variance * (1 - share + share * m / typical)``.
    """
    if len(observed) < 2:
        return 0.0, np.nan, 0.0
    growth = ErrorGrowth.fit(observed, held_out, shares=GROWTH_SHARES.tolist(), powers=[1.0])
    variance = np.mean(((held_out - observed) / growth.scale(held_out)) ** 2)
    # A variance from few errors is itself uncertain: widen normal 90% intervals to Student's.
    student_quantile, normal_quantile = stdtrit(len(observed) - 1, 0.95), ndtri(0.95)
    widening = (student_quantile / normal_quantile) ** 2
    return growth.typical, float(variance * widening), growth.share
