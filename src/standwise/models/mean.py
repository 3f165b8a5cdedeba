"""The baseline that ignores the lidar: every unit gets the plots' mean."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin


class PlotMean(MultiOutputMixin, BaseEstimator):
    def fit(self, X: pd.DataFrame, y: pd.DataFrame) -> Self:
        self.plots_, self.mean_, self.se_ = len(X), y.mean(), y.std() * np.sqrt(1 + 1 / y.count())
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        mean, se = (pd.DataFrame(it.to_dict(), X.index) for it in (self.mean_, self.se_))
        return (mean, se) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        return sparse.csr_array(np.full((len(X), self.plots_), 1 / self.plots_))
