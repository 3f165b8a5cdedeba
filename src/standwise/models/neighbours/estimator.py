"""Nearest-neighbour imputation as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from standwise.errors import InputError
from standwise.models.method import Units, require_same_order
from standwise.models.neighbours.distances import FOREST_TREES, is_category
from standwise.models.neighbours.imputation import Offer, impute
from standwise.models.neighbours.pool import DonorPool, Search, id_order, predictor_values
from standwise.models.neighbours.weights import Neighbours


class NeighbourImputer(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Impute any number of responses, numeric or categorical, from the k most alike plots.

    Parameters
    ----------
    distance : a key of ``DISTANCES``.
    k : the number of donors.
    weights : a key of ``WEIGHTINGS``.
    axes : for msn, msn2 and gnn, the most axes to keep. By default msn and msn2 keep those that
        pass Rao's F test, and gnn keeps all.
    radius : take donors only from this near the target, in the units of ``xy``. A target with
        fewer than k plots in reach uses those; one with none is searched without the radius.
    trees : for the forest distance, the number of trees per response.
    random_state : the seed of the forests.
    n_jobs : threads for large searches. By default, one per core.

    Attributes
    ----------
    ids_ : the plots' ids, in the order given, so that ``ids_[neighbours.donors]`` names donors.

    Examples
    --------
    >>> plots = pd.DataFrame({"p90": [10.0, 20, 30]}, index=["a", "b", "c"])
    >>> field = pd.DataFrame({"volume": [80.0, 200, 400], "kind": ["pine", "fir", "fir"]})
    >>> model = NeighbourImputer(k=2, weights="equal").fit(plots, field.set_index(plots.index))
    >>> target = pd.DataFrame({"p90": [27.0]})
    >>> model.predict(target)
       volume kind
    0   300.0  fir
    >>> model.ids_[model.neighbours(target).donors].tolist()
    [['c', 'b']]
    """

    def __init__(
        self,
        distance: str = "mahalanobis",
        k: int = 3,
        *,
        weights: str = "1/(1+d)",
        axes: int | None = None,
        radius: float | None = None,
        trees: int = FOREST_TREES,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.distance = distance
        self.k = k
        self.weights = weights
        self.axes = axes
        self.radius = radius
        self.trees = trees
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        responses: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        xy: ArrayLike | None = None,
    ) -> Self:
        """Learn the distance from predictors ``X``, and keep ``y`` to impute from.

        Columns of ``y`` that hold text, booleans or pandas categoricals are categories, and values
        may be missing. ``responses`` steer the distance in place of ``y``. Ties go to the lower of
        ``ids``, by default a data frame's index; rows that have only row numbers are ranked by
        their values. With ``strata``, donors come from the target's own stratum, unless it has
        under ten plots.
        """
        if y is None:
            raise InputError("The imputer requires y to be passed, but the target y is None.")
        require_same_order(X, ids=ids)
        plots = self._units(X, strata, xy, reset=True)
        plots = replace(plots, predictors=plots.predictors.copy())
        table = _response_frame(y, X, len(plots), "y")
        steering = (
            table if responses is None else _response_frame(responses, X, len(plots), "responses")
        )
        self.ids_ = (
            np.asarray(plots.predictors.index) if ids is None else _per_row(ids, len(plots), "ids")
        )
        self.offers_ = {name: Offer.of(column) for name, column in table.items()}
        self.y_is_frame_, self.y_is_flat_ = isinstance(y, pd.DataFrame), np.asarray(y).ndim == 1
        index = plots.predictors.index
        named = ids is not None or index.name is not None or index.dtype.kind not in "iu"
        order = id_order(pd.Index(self.ids_)) if named else _value_order(plots, table)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = int(check_random_state(seed).randint(2**31))
        search = Search(
            self.distance, self.k, self.weights, self.axes, self.radius, seed, self.trees
        )
        workers = self.n_jobs if self.n_jobs and self.n_jobs > 0 else None
        self.pool_ = replace(DonorPool.fit(search, plots, steering, order), workers=workers)
        self.responses_ = steering
        return self

    def predict(
        self, X: ArrayLike, *, strata: ArrayLike | None = None, xy: ArrayLike | None = None
    ) -> Any:
        """Weighted means, and for categories the largest summed weight.

        The result is a data frame if ``y`` was one, and otherwise an array shaped like ``y``.
        """
        targets = self._targets(X, strata, xy)
        table = impute(self.pool_, self.offers_, targets)
        if self.y_is_frame_:
            return table
        values = table.to_numpy()
        if values.base is not None and values.dtype.kind == "f":
            values.flags.writeable = True  # pandas locks its views, but nothing else holds this one
        return values[:, 0] if self.y_is_flat_ else values

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean over the responses of R², or for a category, of the share that is right."""
        predicted = pd.DataFrame(self.predict(X))
        observed = _response_frame(y, X, len(predicted), "y")
        if self.y_is_frame_ and isinstance(y, pd.DataFrame):
            observed = observed[predicted.columns]
        weights = np.ones(len(predicted)) if sample_weight is None else np.asarray(sample_weight)
        scores = []
        for (_, truth), (_, guess) in zip(observed.items(), predicted.items(), strict=True):
            known, measure = (
                truth.notna().to_numpy(),
                accuracy_score if is_category(truth) else r2_score,
            )
            scores.append(measure(truth[known], guess[known], sample_weight=weights[known]))
        return float(np.mean(scores))

    def neighbours(
        self, X: ArrayLike, *, strata: ArrayLike | None = None, xy: ArrayLike | None = None
    ) -> Neighbours:
        """Each target's donors, distances and weights. ``.nearest(k)`` serves any smaller k."""
        targets = self._targets(X, strata, xy)
        return self.pool_.neighbours(targets)

    def own_neighbours(self, groups: ArrayLike | None = None) -> Neighbours:
        """Each fitted plot's donors among the other plots, or those outside its group.

        A distance that uses responses is learned anew without the plot, in five folds.
        """
        check_is_fitted(self)
        group = None if groups is None else _per_row(groups, len(self.ids_), "groups")
        pool = replace(self.pool_, plots=replace(self.pool_.plots, group=group))
        return pool.own_neighbours(self.responses_)

    def _targets(self, X: ArrayLike, strata: ArrayLike | None, xy: ArrayLike | None) -> Units:
        check_is_fitted(self)
        if (strata is None) != (self.pool_.plots.stratum is None):
            raise InputError("Give strata for both the plots and the targets, or for neither.")
        return self._units(X, strata, xy, reset=False)

    def _units(self, X: Any, strata: ArrayLike | None, xy: ArrayLike | None, reset: bool) -> Units:
        # Values are converted and checked a chunk at a time, so no copy of the targets is made.
        is_frame = isinstance(X, pd.DataFrame)
        require_same_order(X, strata=strata, xy=xy)
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, ensure_all_finite=False)
        frame = X if is_frame else pd.DataFrame(X, copy=False)
        coordinates = None if xy is None else np.asarray(xy, float)
        if coordinates is not None and coordinates.shape != (len(frame), 2):
            raise InputError(f"xy has shape {coordinates.shape}. It must be ({len(frame)}, 2).")
        stratum = None if strata is None else _per_row(strata, len(frame), "strata")
        return Units(frame, xy_m=coordinates, stratum=stratum)


def _per_row(values: ArrayLike, rows: int, name: str) -> NDArray:
    array = np.asarray(values)
    if array.shape != (rows,):
        raise InputError(f"{name} has shape {array.shape}. Give one for each of the {rows} rows.")
    return array


def _response_frame(given: Any, X: Any, rows: int, name: str) -> pd.DataFrame:
    labelled = isinstance(given, pd.DataFrame | pd.Series)
    table = pd.DataFrame(given if labelled else np.array(given)).infer_objects()
    if len(table) != rows or not table.shape[1] or not table.columns.is_unique:
        raise InputError(
            f"{name} has shape {table.shape}. It needs {rows} rows like X, and distinct columns."
        )
    require_same_order(X, **{name: given})
    for label, column in table.items():
        if column.isna().all() or (not is_category(column) and np.isinf(column).any()):
            raise InputError(
                f"Column '{label}' of {name} is infinite somewhere, or missing (NaN) throughout. "
                "Correct it or leave it out."
            )
    return table


def _value_order(plots: Units, responses: pd.DataFrame) -> NDArray[np.int64]:
    """With no ids to settle ties, rank rows by what they hold rather than where they stand."""
    ranks = [pd.factorize(column, sort=True)[0] for _, column in responses.items()]
    return np.lexsort([*ranks, *predictor_values(plots.predictors).T[::-1]])
