"""Any regressor of one response, as a model of a table of attributes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter


def for_tables(estimator: BaseEstimator) -> BaseEstimator:
    """An unfitted copy that takes a data frame of responses."""
    is_joint = get_tags(estimator).target_tags.multi_output
    return clone(estimator) if is_joint else Columnwise(estimator)


def fit_with(estimator: BaseEstimator, X: Any, y: Any, rows: Any = None, **extras: Any) -> Any:
    """Fit on these rows of the tables, with whichever extras there are that it takes."""
    taken = {
        name: it
        for name, it in extras.items()
        if it is not None and has_fit_parameter(estimator, name)
    }
    if rows is not None:
        X, y, taken = (
            X.iloc[rows],
            y.iloc[rows],
            {name: it.iloc[rows] for name, it in taken.items()},
        )
    return estimator.fit(X, y, **taken)


class Columnwise(BaseEstimator):
    """A clone for each column, fitted on the plots that have it, if there are two."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def fit(self, X: pd.DataFrame, y: pd.DataFrame, pooling: pd.DataFrame | None = None) -> Self:
        self.estimators_: dict[str, Any] = dict.fromkeys(y)
        can_pool = pooling is not None and has_fit_parameter(self.estimator, "pooling")
        for name, values in zip(y, y.to_numpy(float).T, strict=True):
            if (known := np.isfinite(values)).sum() > 1:
                extra = {}
                if can_pool and pooling is not None and name in pooling:
                    extra["pooling"] = pooling[name].to_numpy()[known]
                plots = X if known.all() else X[known]
                self.estimators_[name] = clone(self.estimator).fit(plots, values[known], **extra)
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        both = np.full((2, len(X), len(self.estimators_)), np.nan)
        for column, estimator in enumerate(self.estimators_.values()):
            if estimator is not None:
                both[:, :, column] = estimator.predict(X, return_std=True)
        mean, se = (pd.DataFrame(values, X.index, list(self.estimators_)) for values in both)
        return (mean, se) if return_std else mean

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        return [
            f"{labels[name]}: {estimator.describe()}"
            if estimator is not None
            else f"{labels[name]} is known on fewer than two plots, and is not predicted."
            for name, estimator in self.estimators_.items()
            if estimator is None or hasattr(estimator, "describe")
        ]
