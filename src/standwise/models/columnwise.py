"""Make any regressor of one response into a model of a whole table of attributes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from standwise.models.frame import Indices
from standwise.models.protocol import InventoryModel


def as_inventory_model(estimator: BaseEstimator) -> InventoryModel:
    """Return an unfitted copy of an estimator that takes a data frame of attributes."""
    return clone(estimator) if isinstance(estimator, InventoryModel) else Columnwise(estimator)


def fit_on_rows(
    model: InventoryModel,
    X: pd.DataFrame,
    y: pd.DataFrame,
    rows: Indices,
    pooling: pd.DataFrame | None = None,
    responses: pd.DataFrame | None = None,
) -> InventoryModel:
    """Fit a model to some rows of the tables that ``InventoryModel.fit`` takes."""
    return model.fit(
        X.iloc[rows],
        y.iloc[rows],
        pooling=None if pooling is None else pooling.iloc[rows],
        responses=None if responses is None else responses.iloc[rows],
    )


class Columnwise(BaseEstimator, InventoryModel):
    """Fits a copy of a regressor to each attribute, on the plots that have that attribute.

    The regressor's ``predict`` must take ``return_std``. It may also have a ``pooling`` parameter
    in ``fit``, a ``needs_positions`` property, and a ``describe()`` that returns one sentence.
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    @property
    def needs_positions(self) -> bool:
        """Whether the wrapped regressor needs ``x`` and ``y``."""
        return getattr(self.estimator, "needs_positions", False)

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        pooling: pd.DataFrame | None = None,
        responses: pd.DataFrame | None = None,
    ) -> Self:
        """Fit every attribute that is known on at least two plots."""
        if pooling is not None and not has_fit_parameter(self.estimator, "pooling"):
            pooling = None
        self.estimators_: dict[str, Any] = dict.fromkeys(y)
        for name, values in zip(y, y.to_numpy(float).T, strict=True):
            known = np.isfinite(values)
            if known.sum() < 2:
                continue
            weights = {}
            if pooling is not None and name in pooling:
                weights["pooling"] = pooling[name].to_numpy()[known]
            plots = X if known.all() else X[known]
            self.estimators_[name] = clone(self.estimator).fit(plots, values[known], **weights)
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return each attribute's predictions, which are missing for one that was not fitted."""
        means, errors = np.full((2, len(X), len(self.estimators_)), np.nan)
        for column, estimator in enumerate(self.estimators_.values()):
            if estimator is not None:
                means[:, column], errors[:, column] = estimator.predict(X, return_std=True)
        mean, se = (
            pd.DataFrame(table, X.index, list(self.estimators_)) for table in (means, errors)
        )
        return (mean, se) if return_std else mean

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Return sentences for the report on each attribute's regressor."""
        sentences = []
        for name, estimator in self.estimators_.items():
            if estimator is None:
                sentences.append(
                    f"{labels[name]} is known on fewer than two plots, and is not predicted."
                )
            elif hasattr(estimator, "describe"):
                sentences.append(f"{labels[name]}: {estimator.describe()}")
        return sentences
