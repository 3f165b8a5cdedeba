"""Many k-NN models as one estimator, so that they can share their searches for neighbours.

Models that differ only in k or in the weighting need one search, for the largest k. Presenting all
models as a single estimator also lets ``Inventory`` apply its own steps, such as the rule for open
ground, once for all of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin

from standwise.errors import InputError
from standwise.models.comparison.candidates import ComparedModel
from standwise.models.frame import Floats, stratum_column
from standwise.models.neighbours import NeighbourImputer
from standwise.models.neighbours.weights import Neighbours, weigh_donors
from standwise.models.protocol import InventoryModel


class _Imputed(NamedTuple):
    """A panel's predicted values and donor weights for the rows of ``X``."""

    X: pd.DataFrame
    values: Floats
    donor_weights: sparse.csr_array


class NeighbourPanel(MultiOutputMixin, BaseEstimator, InventoryModel):
    """An estimator that predicts with several k-NN models in turn.

    To predict, repeat each plot's row once for each model. Row i is then predicted by model number
    ``i % len(models)``.

    ``shared`` holds further arguments of ``NeighbourImputer``, which apply to every model. If a
    search cannot be fitted, the reason is stored in ``failures_`` and its models predict NaN.

    For example, two models and the plots A and B need the rows A, A, B, B.
    """

    is_imputer = True

    def __init__(self, models: Sequence[ComparedModel], shared: dict[str, Any]) -> None:
        self.models = models
        self.shared = shared

    def __sklearn_clone__(self) -> "NeighbourPanel":
        """Return an unfitted panel with the same settings, which would be slow to copy."""
        return NeighbourPanel(self.models, self.shared)

    def fit(
        self,
        X: pd.DataFrame,
        y: pd.DataFrame,
        responses: pd.DataFrame | None = None,
        pooling: pd.DataFrame | None = None,
    ) -> Self:
        """Fit one imputer for each distinct search.

        ``y`` holds the attributes to predict, and ``responses`` every response that any of the
        distances is trained on.
        """
        self.plot_count_, self.names_ = len(X), y.columns
        self.imputers_: dict[ComparedModel, NeighbourImputer] = {}
        self.failures_: dict[ComparedModel, str] = {}
        self._last_result: _Imputed | None = None
        # In ascending order of k, each search's entry ends up with the largest k of its models.
        by_k = sorted(self.models, key=lambda model: model.k or 1)
        largest_k = {model.search: model.k or 1 for model in by_k}
        for search, k in largest_k.items():
            used_responses = None
            if search.responses and responses is not None:
                used_responses = responses[list(search.responses)]
            imputer = NeighbourImputer(search.distance, k, **self.shared)
            try:
                self.imputers_[search] = imputer.fit(
                    self._search_inputs(X, search), y, used_responses, pooling
                )
            except InputError as error:
                self.failures_[search] = (
                    f"{search.distance} on {', '.join(search.predictors)} cannot be fitted. {error}"
                )
        return self

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Return the predictions and, with ``return_std``, placeholder standard errors of zero."""
        mean = pd.DataFrame(self._impute(X).values, X.index, self.names_)
        return (mean, 0 * mean) if return_std else mean

    def donor_weights(self, X: pd.DataFrame) -> sparse.csr_array:
        """Return the donors' weights, with a row per row of ``X`` and a column per fitted plot."""
        return self._impute(X).donor_weights

    def _impute(self, X: pd.DataFrame) -> _Imputed:
        """Find each row's donors by that row's model, and impute their values.

        The last result is cached, because callers ask for values and then for donors.
        """
        if self._last_result is not None and self._last_result.X.equals(X):
            return self._last_result
        model_count, max_k = len(self.models), max(model.k or 1 for model in self.models)
        targets = X.iloc[::model_count]  # each plot's row is repeated once for each model
        inputs = {search: self._search_inputs(targets, search) for search in self.imputers_}
        nearest = {
            search: imputer.neighbours(inputs[search]) for search, imputer in self.imputers_.items()
        }

        values = np.full((len(X), len(self.names_)), np.nan)
        combined = Neighbours(
            donors=np.zeros((len(X), max_k), np.int64),
            distances=np.zeros((len(X), max_k)),
            weights=np.zeros((len(X), max_k)),
        )
        for position, model in enumerate(self.models):
            search = model.search
            if search in self.failures_:
                continue
            rows, first_k = slice(position, None, model_count), slice(model.k)
            donors, distances, _ = nearest[search]
            neighbours = weigh_donors(donors[:, first_k], distances[:, first_k], model.weights)
            values[rows] = self.imputers_[search].impute(inputs[search], neighbours, model.weights)
            combined.donors[rows, first_k] = neighbours.donors
            combined.weights[rows, first_k] = neighbours.weights
        self._last_result = _Imputed(X, values, combined.matrix(self.plot_count_))
        return self._last_result

    def _search_inputs(self, X: pd.DataFrame, search: ComparedModel) -> pd.DataFrame:
        """Return the columns that a search uses: predictors, and any coordinates and stratum."""
        coordinates = ["x", "y"] if self.shared.get("radius") and "x" in X else []
        inputs = X.take(
            [X.columns.get_loc(name) for name in (*search.predictors, *coordinates)], axis=1
        )
        return inputs.assign(stratum=X[stratum_column(search.strata)]) if search.strata else inputs
