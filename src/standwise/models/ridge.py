"""Ridge regression on screened predictors, as in Jaskierniak et al. (2011).

Screening looks at the response, so errors of a model screened on all plots flatter it. Here the
folds that choose the penalty and measure the error each screen afresh.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from standwise.errors import InputError
from standwise.models.folds import make_folds
from standwise.models.method import require_same_order
from standwise.models.screening import screen

Array = NDArray[np.float64]

PENALTIES = np.logspace(3, -5, 25)
"""Added to the diagonal of the predictors' correlation matrix. A tie goes to the strongest."""
GROWTHS = np.linspace(0, 0.9, 10)


@dataclass(frozen=True)
class RidgeModel:
    """A fitted regression on the columns ``kept``, each held between its limits."""

    kept: NDArray[np.intp]
    lowest: Array
    highest: Array
    coefficients: Array
    intercept: float
    floor: float
    ceiling: float
    penalty: float
    rmse: float | None
    """From the inner folds; None when the rows could not be split."""
    level: float
    variance: float | None
    growth: float
    """The error variance at a prediction m is ``variance (1 - growth + growth m / level)``."""

    def predict(self, predictors: Array) -> tuple[Array, Array]:
        """Predictions and their standard errors."""
        held = np.clip(predictors[:, self.kept], self.lowest, self.highest)
        mean = np.clip(held @ self.coefficients + self.intercept, self.floor, self.ceiling)
        variance = np.nan if self.variance is None else self.variance
        return mean, np.sqrt(variance * _relative_variance(mean, self.level, self.growth))

    def to_dict(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        state = state | {"kept": np.array(state["kept"], dtype=np.intp)}
        state |= {name: np.array(state[name]) for name in ("lowest", "highest", "coefficients")}
        return cls(**state)


@dataclass(frozen=True)
class _Path:
    """The regressions of one set of rows: a column of coefficients for each penalty."""

    kept: NDArray[np.intp]
    lowest: Array
    highest: Array
    coefficients: Array
    intercepts: Array
    floor: float
    ceiling: float

    def predict(self, x: Array) -> Array:
        held = np.clip(x[:, self.kept], self.lowest, self.highest)
        return np.clip(held @ self.coefficients + self.intercepts, self.floor, self.ceiling)


class ScreenedRidge(RegressorMixin, BaseEstimator):
    """Screen the predictors, then shrink their coefficients by a penalty that folds choose.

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
        Which predictors were kept, and the regression in their own units (0 where dropped).
    penalty_
        The chosen penalty, on the scale of the predictors' correlation matrix.
    held_out_
        Each row's prediction from the inner folds, at that penalty.
    model_
        All of the fitted state, as a ``RidgeModel``.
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

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Rows of one group stay together in the inner folds."""
        self._check_settings()
        require_same_order(X, y=y, groups=groups)
        x, response = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        response = response.astype(np.float64)
        held_out = self._held_out(x, response, groups)
        best = int(np.argmin(((held_out - response[:, None]) ** 2).sum(axis=0)))
        path = self._path(x, response)
        self.model_ = RidgeModel(
            path.kept,
            path.lowest,
            path.highest,
            path.coefficients[:, best],
            float(path.intercepts[best]),
            path.floor,
            path.ceiling,
            float(PENALTIES[best]),
            *_error_model(held_out[:, best], response),
        )
        self.held_out_ = held_out[:, best]
        self.support_ = np.isin(np.arange(x.shape[1]), path.kept)
        self.coef_ = np.zeros(x.shape[1])
        self.coef_[path.kept] = self.model_.coefficients
        self.intercept_, self.penalty_ = self.model_.intercept, self.model_.penalty
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """A response that was never negative is never predicted negative."""
        check_is_fitted(self)
        mean, se = self.model_.predict(validate_data(self, X, dtype=np.float64, reset=False))
        return (mean, se) if return_std else mean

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

    def _held_out(self, x: Array, y: Array, groups: ArrayLike | None) -> Array:
        """Each row's prediction under each penalty, screened and fitted without its fold."""
        predicted = np.full((len(y), len(PENALTIES)), np.nan)
        members = _members(x, y, groups)
        if len(y) < 2:
            return predicted
        folds = make_folds(len(y), members, self.folds, self.random_state)
        for held in (folds == fold for fold in np.unique(folds)):
            predicted[held] = self._path(x[~held], y[~held]).predict(x[held])
        return predicted

    def _path(self, x: Array, y: Array) -> _Path:
        centre = x.mean(axis=0)
        varies = np.ptp(x, axis=0) > 1e-9 * np.abs(centre)
        scale = np.where(varies, x.std(axis=0), np.inf)
        z = (x - centre) / scale
        covariance = z.T @ (y - y.mean()) / len(y)
        kept = screen(z, y, self.significance, self.redundancy)
        values, vectors = np.linalg.eigh(z[:, kept].T @ z[:, kept] / len(y))
        rotated = (vectors.T @ covariance[kept])[:, None] / (values[:, None] + PENALTIES)
        coefficients = vectors @ rotated / scale[kept, None]
        intercepts = y.mean() - centre[kept] @ coefficients
        floor, ceiling = map(float, self._limits(y))
        floor = max(floor, 0.0) if y.min() >= 0 else floor
        return _Path(kept, *self._limits(x[:, kept]), coefficients, intercepts, floor, ceiling)

    def _limits(self, values: Array) -> tuple[Array, Array]:
        slack = self.margin * np.ptp(values, axis=0)
        return values.min(axis=0) - slack, values.max(axis=0) + slack


def _members(x: Array, y: Array, groups: ArrayLike | None) -> NDArray[np.intp]:
    """Each row's group, or else its rank by value, so that the order of rows does not matter."""
    if groups is not None:
        labels = np.asarray(groups)
        if labels.shape != y.shape:
            raise InputError(f"There are {labels.size} groups for {len(y)} rows. Give one per row.")
        members = pd.factorize(labels, sort=True, use_na_sentinel=False)[0]
        if members.any():
            return members
    return np.argsort(np.lexsort([y, *x.T[::-1]]))


def _relative_variance(mean: Array, level: float, growth: float) -> Array:
    return 1 - growth + growth * mean / level if growth else np.ones_like(mean)


def _error_model(
    held_out: Array, observed: Array
) -> tuple[float | None, float, float | None, float]:
    """RMSE, level, variance and growth, by the normal likelihood of the held-out errors."""
    squares, level = (held_out - observed) ** 2, float(held_out.mean())
    if len(observed) < 2:
        return None, 0.0, None, 0.0
    growths = GROWTHS if observed.min() >= 0 and level > 0 and squares.any() else GROWTHS[:1]
    relative = np.array([_relative_variance(held_out, level, growth) for growth in growths])
    variances = (squares / relative).mean(axis=1)
    best = int(np.argmin(variances * np.exp(np.log(relative).mean(axis=1))))
    # A variance from few errors is itself uncertain: widen normal 90% intervals to Student's.
    widening = (stdtrit(len(observed) - 1, 0.95) / ndtri(0.95)) ** 2
    rmse = float(np.sqrt(squares.mean()))
    return rmse, level, float(variances[best] * widening), float(growths[best])
