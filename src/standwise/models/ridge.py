"""Ridge regression on screened predictors, as in Jaskierniak et al. (2011).

Screening looks at the response, so errors of a model screened on all plots flatter it. Here the
folds that choose the penalty and measure the error each screen afresh.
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
GROWTHS = np.linspace(0, 0.9, 10)


@dataclass(frozen=True)
class BoundedRegression:
    """A regression on the columns ``kept``, each held between its limits, as is the result.

    It may have a column of coefficients and an intercept for each of several penalties.
    """

    kept: Indices
    lowest: Floats
    highest: Floats
    coefficients: Floats
    intercept: Any
    floor: float
    ceiling: float

    def predict(self, x: Floats) -> Floats:
        held = np.clip(x[:, self.kept], self.lowest, self.highest)
        return np.clip(held @ self.coefficients + self.intercept, self.floor, self.ceiling)


class ScreenedRidge(RegressorMixin, BaseEstimator):
    """Screen the predictors, then shrink their coefficients by a penalty that folds choose.

    Of the reserved columns of ``X`` it reads group, whose plots stay together in those folds.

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
        """``groups`` fills the reserved column. ``pooling`` has the weights by which plots pool,
        as basal area is for Lorey's height."""
        self._check_settings()
        require_same_order(X, y=y, groups=groups, pooling=pooling)
        plots = checked_frame(self, X, reset=True)
        if not self.n_features_in_:
            raise InputError("Ridge regression needs at least one predictor. Name some.")
        x, response = predictor_values(predictors_of(plots)), checked_response(plots, y)
        held_out = self._held_out(x, response, _members(plots, x, response, groups))
        best = int(np.argmin(((held_out - response[:, None]) ** 2).sum(axis=0)))
        self.held_out_, self.penalty_ = held_out[:, best], float(PENALTIES[best])
        self.level_, self.variance_, self.growth_ = _error_model(self.held_out_, response)
        weights = None if pooling is None else np.asarray(pooling, float)
        path = self._path(x, response)
        self.intercept_ = float(path.intercept[best])
        self.intercept_ += pooling_shift(response - self.held_out_, weights)
        coefficients = path.coefficients[:, best]
        self.regression_ = replace(path, coefficients=coefficients, intercept=self.intercept_)
        kept = np.flatnonzero(is_predictor(plots))[path.kept]
        self.support_, self.coef_ = np.zeros(plots.shape[1], bool), np.zeros(plots.shape[1])
        self.support_[kept], self.coef_[kept] = True, coefficients
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """A response that was never negative is never predicted negative."""
        x = predictor_values(predictors_of(checked_frame(self, X, reset=False)))
        mean = self.regression_.predict(x)
        if not return_std:
            return mean
        spread = ErrorGrowth(self.growth_, 1.0, self.level_) if self.growth_ else ErrorGrowth()
        return mean, np.sqrt(self.variance_) * spread.scale(mean)

    def describe(self) -> str:
        """To follow the name of the response and a colon."""
        kept = self.regression_.kept
        if not len(kept):
            return "no predictor passed screening, so it is given the plots' mean."
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        terms = zip(self.regression_.coefficients, names[kept], strict=True)
        equation = "".join(f" {'−' if b < 0 else '+'} {abs(b):.5g} × {name}" for b, name in terms)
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

    def _held_out(self, x: Floats, y: Floats, members: Indices) -> Floats:
        """Each row's prediction under each penalty, screened and fitted without its fold."""
        predicted = np.full((len(y), len(PENALTIES)), np.nan)
        if len(y) < 2:
            return predicted
        folds = make_folds(len(y), members, self.folds, self.random_state)
        for held in (folds == fold for fold in np.unique(folds)):
            predicted[held] = self._path(x[~held], y[~held]).predict(x[held])
        return predicted

    def _path(self, x: Floats, y: Floats) -> BoundedRegression:
        centre = x.mean(axis=0)
        varies = np.ptp(x, axis=0) > 1e-9 * np.abs(centre)
        scale = np.where(varies, x.std(axis=0), np.inf)
        z = (x - centre) / scale
        covariance = z.T @ (y - y.mean()) / len(y)
        kept = screen_predictors(z, y, self.significance, self.redundancy)
        values, vectors = np.linalg.eigh(z[:, kept].T @ z[:, kept] / len(y))
        rotated = (vectors.T @ covariance[kept])[:, None] / (values[:, None] + PENALTIES)
        coefficients = vectors @ rotated / scale[kept, None]
        intercepts = y.mean() - centre[kept] @ coefficients
        floor, ceiling = map(float, self._limits(y))
        floor = max(floor, 0.0) if y.min() >= 0 else floor
        return BoundedRegression(
            kept, *self._limits(x[:, kept]), coefficients, intercepts, floor, ceiling
        )

    def _limits(self, values: Floats) -> tuple[Floats, Floats]:
        slack = self.margin * np.ptp(values, axis=0)
        return values.min(axis=0) - slack, values.max(axis=0) + slack


def _members(plots: pd.DataFrame, x: Floats, y: Floats, groups: ArrayLike | None) -> Indices:
    """Each row's group, or its rank by id or else by value, so that order does not matter.

    Given groups are numbered by their labels, and those of the column by their lowest index.
    """
    members = np.zeros(len(y), np.intp)
    if groups is not None:
        labels = with_columns(plots, groups=groups)["groups"]
        members = pd.factorize(labels, sort=True, use_na_sentinel=False)[0]
    elif "group" in plots or has_ids(plots):
        order = plots.index.argsort(kind="stable")
        members[order] = group_numbers(plots, order)
    return members if members.any() else np.argsort(np.lexsort([y, *x.T[::-1]]))


def _error_model(held_out: Floats, observed: Floats) -> tuple[float, float, float]:
    """The level, variance and growth that are likeliest for normal held-out errors.

    The variance at a prediction m is ``variance (1 - growth + growth m / level)``.
    """
    if len(observed) < 2:
        return 0.0, np.nan, 0.0
    spread = ErrorGrowth.fit(observed, held_out, GROWTHS.tolist(), [1.0])
    variance = np.mean(((held_out - observed) / spread.scale(held_out)) ** 2)
    # A variance from few errors is itself uncertain: widen normal 90% intervals to Student's.
    widening = (stdtrit(len(observed) - 1, 0.95) / ndtri(0.95)) ** 2
    return spread.typical, float(variance * widening), spread.share
