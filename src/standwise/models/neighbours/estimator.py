"""Nearest-neighbour imputation as a scikit-learn estimator."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted, check_random_state

from standwise.errors import InputError
from standwise.execution import in_threads
from standwise.models.frame import (
    Floats,
    Indices,
    checked_frame,
    from_polars,
    group_numbers,
    has_ids,
    predictor_values,
    predictors_of,
    require_same_order,
    with_columns,
)
from standwise.models.neighbours.distances import DISTANCES, fit_distance, response_matrix
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.pool import (
    TARGETS_PER_CHUNK,
    DonorPool,
    Flags,
    id_order,
    positions_for,
    stratum_names,
)
from standwise.models.neighbours.projections import ProjectedDistance, is_composition
from standwise.models.neighbours.responses import DonorValues, response_frame
from standwise.models.neighbours.weights import WEIGHTINGS, Neighbours, weigh_donors
from standwise.models.protocol import InventoryModel
from standwise.models.screening import independent_columns

OWN_FOLDS = 5


class NeighbourImputer(MultiOutputMixin, RegressorMixin, BaseEstimator, InventoryModel):
    """Impute any number of responses, numeric or categorical, from the k most alike plots.

    Of the reserved columns of ``X`` it reads x and y for a radius; stratum, to which donors keep
    unless it has under ten plots; and group, for the standard errors.

    Parameters
    ----------
    distance : a key of ``DISTANCES``.
    k : the number of donors.
    weights : a key of ``WEIGHTINGS``.
    axes : for msn, msn2 and gnn, the most axes to keep. By default msn and msn2 keep those that
        pass Rao's F test, and gnn keeps all.
    radius : take donors only from this near the target, in the units of x and y. A target with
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

    is_imputer = True

    def __init__(
        self,
        distance: str = "mahalanobis",
        k: int = 3,
        *,
        weights: str = "1/(1+d)",
        axes: int | None = None,
        radius: float | None = None,
        trees: int = 50,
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

    @property
    def needs_positions(self) -> bool:
        return self.radius is not None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        responses: ArrayLike | None = None,
        pooling: pd.DataFrame | None = None,
        *,
        ids: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        xy: ArrayLike | None = None,
    ) -> Self:
        """Learn the distance from predictors ``X``, and keep ``y`` to impute from.

        Columns of ``y`` that hold text, booleans or pandas categoricals are categories, and values
        may be missing. ``responses`` steer the distance in place of ``y``. ``pooling`` has further
        weights for some columns of ``y``, as basal area is for Lorey's height. Ties go to the lower
        of ``ids``, by default a data frame's index; rows that have only row numbers are ranked by
        their values. ``strata`` and ``xy`` fill the reserved columns.
        """
        if y is None:
            raise InputError("The imputer requires y to be passed, but the target y is None.")
        y, responses, pooling = map(from_polars, (y, responses, pooling))
        require_same_order(X, y=y, responses=responses, pooling=pooling, ids=ids)
        self.needs_strata_ = strata is not None
        plots = self._frame(X, strata, xy, reset=True)
        self._check_settings(len(plots))
        table = self.responses_ = response_frame(y, len(plots), "y")
        if responses is not None:
            self.responses_ = response_frame(responses, len(plots), "responses")
        self.plots_, self.donors_ = plots.copy(), DonorValues.of(table, pooling)
        self.y_is_frame_, self.y_is_flat_ = isinstance(y, pd.DataFrame), np.asarray(y).ndim == 1
        self.ids_ = np.asarray(plots.index if ids is None else with_columns(plots, ids=ids)["ids"])
        predictors = predictor_values(predictors_of(plots))
        # Plots are taken in this order, so that neither ties nor rounding nor a forest's draws
        # depend on the order of the rows.
        is_numbered = ids is None and not has_ids(plots)
        self.order_ = order = (
            _value_order(predictors, table) if is_numbered else id_order(self.ids_)
        )
        seed = self.random_state
        is_fixed = isinstance(seed, int | np.integer)
        self.seed_: Any = seed if is_fixed else int(check_random_state(seed).randint(2**31))
        places = positions_for(self.radius, plots)
        self.pool_ = DonorPool(
            predictors[order],
            self._measure(predictors[order], order),
            stratum_names(plots)[order] if "stratum" in plots else None,
            None if places is None else places[order],
            self.radius,
        )
        self.is_paired_ = self.distance == "gnn" and not is_composition(
            response_matrix(self.responses_)
        )
        self.__dict__.pop("errors", None)
        return self

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        *,
        strata: ArrayLike | None = None,
        xy: ArrayLike | None = None,
    ) -> Any:
        """Weighted means, and for categories the largest summed weight; with ``errors`` if asked.

        A result is a data frame if ``y`` was one, and otherwise an array shaped like ``y``.
        """
        targets = self._frame(X, strata, xy)
        values = np.empty((len(targets), len(self.donors_.names)))

        def fill(rows: slice) -> None:
            chunk = targets.iloc[rows]
            values[rows] = self.impute(chunk, self._search(chunk), self.weights)

        self._in_chunks(fill, len(targets))
        results = [self.donors_.decoded(values, targets.index)]
        if return_std:
            errors = np.tile(self.errors, (len(targets), 1))
            results.append(pd.DataFrame(errors, targets.index, self.donors_.names, copy=False))
        shaped = [table if self.y_is_frame_ else self._as_array(table) for table in results]
        return tuple(shaped) if return_std else shaped[0]

    def impute(self, targets: pd.DataFrame, found: Neighbours, weights: str) -> Floats:
        """Targets by responses, from donors that are already found. Categories are numbered.

        A response that none of the donors has comes from as many of the nearest plots that do.
        """
        offered, k = self.donors_, found.donors.shape[1]
        values = np.column_stack([offered.combine(found, j) for j in range(len(offered.names))])
        for column in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
            lacking, has = np.isnan(values[:, column]), offered.can_give(column)
            if has.any():
                unlike = np.zeros(lacking.sum(), bool), has[self.order_]
                donors, distances = self.pool_.search(targets[lacking], k, unlike)
                others = weigh_donors(self.order_[donors], distances, weights)
                values[lacking, column] = offered.combine(others, column)
        return values

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean over the responses of R², or for a category, of the share that is right."""
        y = from_polars(y)
        require_same_order(X, y=y)
        predicted = pd.DataFrame(self.predict(X))
        observed = response_frame(y, len(predicted), "y")
        if self.y_is_frame_ and isinstance(y, pd.DataFrame):
            observed = observed[predicted.columns]
        weights = np.ones(len(predicted)) if sample_weight is None else np.asarray(sample_weight)
        scores = []
        for column, levels in enumerate(self.donors_.levels):
            truth, guess = observed.iloc[:, column], predicted.iloc[:, column]
            known, measure = (
                truth.notna().to_numpy(),
                r2_score if levels is None else accuracy_score,
            )
            scores.append(measure(truth[known], guess[known], sample_weight=weights[known]))
        return float(np.mean(scores))

    def neighbours(
        self, X: ArrayLike, *, strata: ArrayLike | None = None, xy: ArrayLike | None = None
    ) -> Neighbours:
        """Each target's donors, distances and weights. ``.nearest(k)`` serves any smaller k."""
        targets = self._frame(X, strata, xy)
        shape = (len(targets), self.k)
        found = Neighbours(np.empty(shape, np.int64), np.empty(shape), np.empty(shape))

        def fill(rows: slice) -> None:
            for whole, part in zip(found, self._search(targets.iloc[rows]), strict=True):
                whole[rows] = part

        self._in_chunks(fill, len(targets))
        return found

    def donor_weights(self, X: ArrayLike) -> sparse.csr_array:
        """Targets by fitted plots: the weight of each plot's trees in the target's tree list."""
        return self.neighbours(X).matrix(len(self.ids_))

    def held_out_neighbours(self) -> Neighbours:
        """Each fitted plot's donors among the plots outside its group, or among all others.

        A distance that learns from responses would put a plot beside those that share its values,
        so it is learned anew without the plot, in five folds of groups.
        """
        check_is_fitted(self)
        pool, order = self.pool_, self.order_
        group = group_numbers(self.plots_, order)
        is_steered = DISTANCES[self.distance].uses_responses
        folds = group % (OWN_FOLDS if is_steered else 1)
        donors, distances = np.empty((len(order), self.k), int), np.empty((len(order), self.k))
        for held in (folds == fold for fold in np.unique(folds)):
            if is_steered:
                try:
                    measure = self._measure(pool.predictors[~held], order[~held])
                except InputError:  # nothing varies in the rest, so all of it is equally near
                    nowhere = np.zeros(self.n_features_in_)
                    measure = ProjectedDistance(nowhere, nowhere[:, None])
                pool = replace(pool, distance=measure)
            rows = order[held]
            found = pool.search(self.plots_.iloc[rows], self.k, (group[held], group))
            donors[rows], distances[rows] = found
        return weigh_donors(order[donors], distances, self.weights)

    @cached_property
    def errors(self) -> Floats:
        """Each response's standard error: the root mean squared error of the fitted plots, imputed
        from outside their own groups (Ver Hoef and Temesgen 2013). A category has none."""
        return self.donors_.errors(self.held_out_neighbours())

    def diagnostics(self, X: ArrayLike) -> dict[str, Flags]:
        """The rows that cannot keep to a stratum or the radius, by words to follow "N cells"."""
        return self.pool_.diagnostics(self._frame(X, None, None))

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Sentences on the search. ``labels`` has words for any predictors and responses."""
        check_is_fitted(self)
        predictors, responses = (
            [labels.get(name, str(name)) for name in table]
            for table in (predictors_of(self.plots_), self.responses_)
        )
        pool, distance = self.pool_, DISTANCES[self.distance]
        donors = "most alike plot" if self.k == 1 else f"{self.k} most alike plots"
        weighted = "equally" if self.weights == "equal" else f"by {self.weights}"
        sentences = [
            f"Each cell takes its values from the {donors} of {len(self.ids_)}, weighted "
            f"{weighted}, by the {distance.label} distance d on {', '.join(predictors)}."
        ]
        steered = f"The distance was learned from {', '.join(responses)}"
        if isinstance(pool.distance, ForestDistance):
            return [*sentences, f"{steered}, with {self.trees} trees for each.", *pool.rules()]
        if distance.uses_responses:
            axes = pool.distance.axes.shape[1]
            sentences.append(f"{steered}, and has {axes} {'axis' if axes == 1 else 'axes'}.")
        if self.is_paired_:
            sentences.append(
                "These responses are not parts of a whole, so each was paired with its complement."
            )
        if dropped := ", ".join(np.delete(predictors, independent_columns(pool.predictors))):
            sentences.append(f"Left out as constant or implied by the other predictors: {dropped}.")
        return sentences + pool.rules()

    def _measure(self, predictors: Floats, rows: Indices) -> ProjectedDistance | ForestDistance:
        responses = self.responses_
        if DISTANCES[self.distance].uses_responses:
            responses = responses.take(rows)
        return fit_distance(self.distance, predictors, responses, self.axes, self.trees, self.seed_)

    def _search(self, targets: pd.DataFrame) -> Neighbours:
        donors, distances = self.pool_.search(targets, self.k)
        return weigh_donors(self.order_[donors], distances, self.weights)

    def _in_chunks(self, work: Callable[[slice], None], rows: int) -> None:
        if rows <= TARGETS_PER_CHUNK:
            return work(slice(None))
        return in_threads(work, rows, TARGETS_PER_CHUNK, max(self.n_jobs or 0, 0) or None)

    def _as_array(self, table: pd.DataFrame) -> np.ndarray:
        values = table.to_numpy()
        if values.base is not None and values.dtype.kind == "f":
            values.flags.writeable = True  # pandas locks its views, but nothing else holds this one
        return values[:, 0] if self.y_is_flat_ else values

    def _frame(self, X: Any, strata: Any, xy: Any, reset: bool = False) -> pd.DataFrame:
        require_same_order(X, strata=strata, xy=xy)
        frame = with_columns(checked_frame(self, X, reset), stratum=strata)
        unwanted = not reset and strata is not None and self.pool_.strata is None
        if unwanted or (self.needs_strata_ and "stratum" not in frame):
            raise InputError("Give strata for both the plots and the targets, or for neither.")
        if xy is None:
            return frame
        if np.shape(xy) != (len(frame), 2):
            raise InputError(f"xy has shape {np.shape(xy)}. It must be ({len(frame)}, 2).")
        return frame.assign(**dict(zip("xy", np.asarray(xy, float).T, strict=True)))

    def _check_settings(self, plots: int) -> None:
        for name, known in (("distance", DISTANCES), ("weights", WEIGHTINGS)):
            if getattr(self, name) not in known:
                raise InputError(
                    f"{name} is {getattr(self, name)!r}. Choose from {', '.join(known)}."
                )
        counts = {"k": self.k, "trees": self.trees, "axes": 1 if self.axes is None else self.axes}
        for name, value in counts.items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{name} is {value!r}. It must be a whole number, 1 or more.")
        if self.radius is not None and not self.radius > 0:
            raise InputError(f"radius is {self.radius!r}. It must be a positive length.")
        if self.k > plots or plots < 2:
            raise InputError(
                f"k is {self.k}, and there {'is' if plots == 1 else 'are'} only {plots} sample "
                "plots to draw on, not counting any that are held out. A search needs k plots, and "
                "at least two. Lower k, or add plots."
            )


def _value_order(predictors: Floats, responses: pd.DataFrame) -> Indices:
    """With no ids to settle ties, rank rows by what they hold rather than where they stand."""
    ranks = [pd.factorize(column, sort=True)[0] for _, column in responses.items()]
    return np.lexsort([*ranks, *predictors.T[::-1]])
