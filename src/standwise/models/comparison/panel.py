"""Many k-NN models as one estimator, in which one search serves every k and weighting."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin

from standwise.errors import InputError
from standwise.models.comparison.candidates import ComparedModel
from standwise.models.frame import Floats
from standwise.models.neighbours import NeighbourImputer
from standwise.models.neighbours.weights import Neighbours, weigh


def stratum_column(strata: str) -> str:
    """Where a panel finds the labels of these strata."""
    return f"stratum {strata}"


class NeighbourPanel(MultiOutputMixin, BaseEstimator):
    """Give it each target once for each model, in turn: row i is answered by model i modulo their
    number. So whatever wraps an estimator serves all the models at the price of one.

    ``shared`` has further arguments of ``NeighbourImputer``. A search that cannot be fitted is
    named in ``failures_``, and predicts nothing.
    """

    def __init__(self, models: Sequence[ComparedModel], shared: dict[str, Any]) -> None:
        self.models = models
        self.shared = shared

    def __sklearn_clone__(self) -> "NeighbourPanel":
        """The settings are never changed, and copying them in every fold would be slow."""
        return NeighbourPanel(self.models, self.shared)

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        responses: pd.DataFrame,
        pooling: pd.DataFrame | None = None,
    ) -> Self:
        self.plots_, self.names_ = len(X), y.columns
        self.imputers_: dict[ComparedModel, NeighbourImputer] = {}
        self.failures_: dict[ComparedModel, str] = {}
        self._last: Any = None
        # Of the models that share a search, the last has the largest k.
        widest = {one.search: one.k or 1 for one in sorted(self.models, key=lambda it: it.k or 1)}
        for search, k in widest.items():
            steering = responses[list(search.responses)] if search.responses else None
            imputer = NeighbourImputer(search.distance, k, **self.shared)
            try:
                self.imputers_[search] = imputer.fit(self._seen(X, search), y, steering, pooling)
            except InputError as error:
                self.failures_[search] = (
                    f"{search.distance} on {', '.join(search.predictors)} cannot be fitted. {error}"
                )
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """The standard errors are left at zero."""
        mean = pd.DataFrame(self._answer(X)[0], X.index, self.names_)
        return (mean, 0 * mean) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        return self._answer(X)[1]

    def _answer(self, X: pd.DataFrame) -> tuple[Floats, sparse.csr_array]:
        """The last answer is kept, as values and donors are asked for one after the other."""
        if self._last is not None and self._last[0].equals(X):
            return self._last[1]
        count, k = len(self.models), max(one.k or 1 for one in self.models)
        targets, values = X.iloc[::count], np.full((len(X), len(self.names_)), np.nan)
        lent = Neighbours(np.zeros((len(X), k), np.int64), *np.zeros((2, len(X), k)))
        seen = {search: self._seen(targets, search) for search in self.imputers_}
        found = {search: it.neighbours(seen[search]) for search, it in self.imputers_.items()}
        for place, one in enumerate(self.models):
            if (search := one.search) in found:
                rows, own = slice(place, None, count), slice(one.k)
                donors, distances, _ = found[search]
                fewer = weigh(donors[:, own], distances[:, own], one.weights)
                values[rows] = self.imputers_[search].impute(seen[search], fewer, one.weights)
                lent.donors[rows, own], lent.weights[rows, own] = fewer.donors, fewer.weights
        self._last = X, (values, lent.matrix(self.plots_))
        return self._last[1]

    def _seen(self, X: pd.DataFrame, search: ComparedModel) -> pd.DataFrame:
        places = ["x", "y"] if self.shared.get("radius") and "x" in X else []
        seen = X.take([X.columns.get_loc(name) for name in (*search.predictors, *places)], axis=1)
        return seen.assign(stratum=X[stratum_column(search.strata)]) if search.strata else seen
