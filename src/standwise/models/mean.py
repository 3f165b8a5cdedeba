"""The baseline that ignores the lidar: every plot or cell gets the plots' mean."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin

from standwise.models.protocol import InventoryModel


class PlotMean(MultiOutputMixin, BaseEstimator, InventoryModel):
    """Predicts the mean of the plots everywhere.

    It counts as an *imputer*, a model whose predictions are weighted means of real plots (its
    *donors*). Here every plot is a donor, with the same weight.
    """

    is_imputer = True

    def __init__(self) -> None:
        """It has no parameters."""

    def fit(self, X: pd.DataFrame, y: pd.DataFrame, **ignored: pd.DataFrame | None) -> Self:
        """Learn each attribute's mean, and the error of that mean as a new plot's prediction."""
        self.plot_count_, self.mean_ = len(X), y.mean()
        self.se_ = y.std() * np.sqrt(1 + 1 / y.count())
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return the same means for every unit, and if asked, their standard errors."""
        mean, se = (pd.DataFrame(row.to_dict(), X.index) for row in (self.mean_, self.se_))
        return (mean, se) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return units by plots, with the same weight for every plot."""
        return sparse.csr_array(np.full((len(X), self.plot_count_), 1 / self.plot_count_))
