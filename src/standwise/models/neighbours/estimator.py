"""Nearest-neighbour imputation as a scikit-learn estimator.

A *target* is a plot or cell to be predicted, and its *donors* are the k most alike plots. The
*pool* holds the plots in a fixed order, and ``order_`` turns a position in the pool back into a row
of the table that was given to ``fit``.
"""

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
    Exclusion,
    Flags,
    id_order,
    positions_for_radius,
    stratum_names,
)
from standwise.models.neighbours.projections import ProjectedDistance, is_composition
from standwise.models.neighbours.responses import DonorValues, response_frame
from standwise.models.neighbours.weights import WEIGHTINGS, Neighbours, weigh_donors
from standwise.models.protocol import InventoryModel
from standwise.models.screening import independent_columns

HELD_OUT_FOLDS = 5
"""For the standard errors, a distance that uses responses is learned again in this many folds."""


class NeighbourImputer(MultiOutputMixin, RegressorMixin, BaseEstimator, InventoryModel):
    """Impute any number of responses, numeric or categorical, from the k most alike plots.

    Some columns of ``X`` are not predictors. ``x`` and ``y`` serve the search radius. Donors come
    from the target's ``stratum``, unless that has under ten plots. Plots of one ``group`` are held
    out together when the standard errors are measured.

    Parameters
    ----------
    distance
        "euclidean", "mahalanobis", "msn", "msn2", "gnn" or "forest".
    k
        The number of donors.
    weights
        How a donor's weight follows from its distance d: "1/(1+d)", "1/d", "1/d^2" or "equal".
    axes
        For msn, msn2 and gnn, the greatest number of axes to keep. By default msn and msn2 keep
        those that pass Rao's F test, and gnn keeps all.
    radius
        Take donors only from this near the target, in the units of x and y. A target with fewer
        than k plots in reach uses those. One with none is searched without the radius.
    trees
        For the forest distance, the number of trees per response.
    random_state
        The seed of the forests.
    n_jobs
        The number of threads for large searches. By default, one per core.

    Attributes
    ----------
    ids_
        The plots' ids, in the order given, so that ``ids_[neighbours.donors]`` names donors.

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
        """Whether plots and targets need coordinates, as they do with a search radius."""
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
        """Learn the distance, and keep the plots' values to impute from.

        Parameters
        ----------
        X
            The plots' predictors.
        y
            The values to impute, some of which may be missing. Columns of text, booleans or pandas
            categoricals are categories.
        responses
            What the distance is learned from, if not from ``y``.
        pooling
            Further weights of the plots for some columns of ``y``, as basal area is for Lorey's
            height.
        ids
            The plots' ids, by default a data frame's index. Ties go to the lower id. Rows that have
            only row numbers are ranked by their values.
        strata, xy
            Each plot's stratum and position, in place of the columns of ``X``.

        Returns
        -------
        NeighbourImputer
            This estimator, fitted.
        """
        if y is None:
            raise InputError("The imputer requires y to be passed, but the target y is None.")
        y, responses, pooling = map(from_polars, (y, responses, pooling))
        require_same_order(X, y=y, responses=responses, pooling=pooling, ids=ids)
        self.needs_strata_ = strata is not None
        plots = self._checked_units(X, strata, xy, reset=True)
        self._check_settings(len(plots))
        table = self.responses_ = response_frame(y, len(plots), "y")
        if responses is not None:
            self.responses_ = response_frame(responses, len(plots), "responses")
        self.plots_, self.donors_ = plots.copy(), DonorValues.from_responses(table, pooling)
        self.y_is_frame_, self.y_is_flat_ = isinstance(y, pd.DataFrame), np.asarray(y).ndim == 1
        self.ids_ = np.asarray(plots.index if ids is None else with_columns(plots, ids=ids)["ids"])
        predictors = predictor_values(predictors_of(plots))
        # Plots are taken in this order, so that neither ties nor rounding nor a forest's draws
        # depend on the order of the rows.
        lacks_ids = ids is None and not has_ids(plots)
        self.order_ = order = _value_order(predictors, table) if lacks_ids else id_order(self.ids_)
        # One number is drawn from a generator, so that every refit of the distance has one seed.
        seed = self.random_state
        is_number = isinstance(seed, int | np.integer)
        self.seed_: Any = seed if is_number else int(check_random_state(seed).randint(2**31))
        xy_for_radius = positions_for_radius(self.radius, plots)
        self.pool_ = DonorPool(
            predictors[order],
            self._fit_distance(predictors[order], order),
            stratum_names(plots)[order] if "stratum" in plots else None,
            None if xy_for_radius is None else xy_for_radius[order],
            self.radius,
        )
        # gnn needs parts of a whole, such as species. It scales other responses from 0 to 1, and
        # pairs each with its complement, 1 minus that. The flag is kept for ``describe``.
        self.is_paired_ = self.distance == "gnn" and not is_composition(
            response_matrix(self.responses_)
        )
        self.__dict__.pop("errors", None)  # forget what an earlier fit cached
        return self

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        *,
        strata: ArrayLike | None = None,
        xy: ArrayLike | None = None,
    ) -> Any:
        """Impute each target: its donors' weighted mean, or their weighted vote for a category.

        Parameters
        ----------
        X
            The targets' predictors.
        return_std
            Whether to return the standard errors too, which are the same for every target.
        strata, xy
            Each target's stratum and position, in place of the columns of ``X``.

        Returns
        -------
        predictions, or a pair of predictions and standard errors
            Each is a data frame if ``y`` was one, and otherwise an array shaped like ``y``.
        """
        targets = self._checked_units(X, strata, xy)
        values = np.empty((len(targets), len(self.donors_.names)))

        def fill(rows: slice) -> None:
            chunk = targets.iloc[rows]
            values[rows] = self.impute(chunk, self._search(chunk), self.weights)

        self._in_chunks(fill, len(targets))
        results = [self.donors_.decode(values, targets.index)]
        if return_std:
            errors = np.tile(self.errors, (len(targets), 1))
            results.append(pd.DataFrame(errors, targets.index, self.donors_.names, copy=False))
        shaped = [table if self.y_is_frame_ else self._as_array(table) for table in results]
        return tuple(shaped) if return_std else shaped[0]

    def impute(self, targets: pd.DataFrame, neighbours: Neighbours, weights: str) -> Floats:
        """Return targets by responses, from donors that are already found.

        Categories are given as their codes. A response that none of a target's donors has comes
        from the k nearest plots that do have it, weighted by the rule ``weights``.
        """
        donor_values, k = self.donors_, neighbours.donors.shape[1]
        columns = range(len(donor_values.names))
        values = np.column_stack([donor_values.combine(neighbours, column) for column in columns])
        columns_with_gaps = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
        for column in columns_with_gaps:
            is_missing, can_donate = np.isnan(values[:, column]), donor_values.can_donate(column)
            if can_donate.any():
                # An exclusion bars the plots that have the target's label. Every target is labelled
                # False here, which bars the plots whose ``can_donate`` is False.
                exclusion = Exclusion(np.zeros(is_missing.sum(), bool), can_donate[self.order_])
                donors, distances = self.pool_.search(targets[is_missing], k, exclusion)
                substitutes = weigh_donors(self.order_[donors], distances, weights)
                values[is_missing, column] = donor_values.combine(substitutes, column)
        return values

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean over responses of R², or for a category, of the share that is right."""
        y = from_polars(y)
        require_same_order(X, y=y)
        predicted = pd.DataFrame(self.predict(X))
        observed = response_frame(y, len(predicted), "y")
        if self.y_is_frame_ and isinstance(y, pd.DataFrame):
            observed = observed[predicted.columns]
        weights = np.ones(len(predicted)) if sample_weight is None else np.asarray(sample_weight)
        scores = []
        for column, levels in enumerate(self.donors_.levels):
            actual, imputed = observed.iloc[:, column], predicted.iloc[:, column]
            known = actual.notna().to_numpy()
            measure = r2_score if levels is None else accuracy_score
            scores.append(measure(actual[known], imputed[known], sample_weight=weights[known]))
        return float(np.mean(scores))

    def neighbours(
        self, X: ArrayLike, *, strata: ArrayLike | None = None, xy: ArrayLike | None = None
    ) -> Neighbours:
        """Find each target's donors.

        Parameters
        ----------
        X, strata, xy
            The targets, as in ``predict``.

        Returns
        -------
        Neighbours
            Their ``donors``, ``distances`` and ``weights``, each an array of targets by k. Its
            ``nearest(k)`` gives the result for any smaller k.
        """
        targets = self._checked_units(X, strata, xy)
        shape = (len(targets), self.k)
        neighbours = Neighbours(np.empty(shape, np.int64), np.empty(shape), np.empty(shape))

        def fill(rows: slice) -> None:
            for whole, part in zip(neighbours, self._search(targets.iloc[rows]), strict=True):
                whole[rows] = part

        self._in_chunks(fill, len(targets))
        return neighbours

    def donor_weights(self, X: ArrayLike) -> sparse.csr_array:
        """Return targets by fitted plots: the weight of each plot in each target's prediction."""
        return self.neighbours(X).matrix(len(self.ids_))

    def held_out_neighbours(self) -> Neighbours:
        """Return each fitted plot's donors among the plots outside its group, or all the others.

        A distance that learns from responses would put a plot beside those that share its values,
        so it is learned again without the plot, in five folds of groups.
        """
        check_is_fitted(self)
        pool, order = self.pool_, self.order_
        groups = group_numbers(self.plots_, order)
        uses_responses = DISTANCES[self.distance].uses_responses
        fold_count = HELD_OUT_FOLDS if uses_responses else 1
        folds = groups % fold_count
        donors, distances = np.empty((len(order), self.k), int), np.empty((len(order), self.k))
        for fold in np.unique(folds):
            is_test = folds == fold
            if uses_responses:
                try:
                    distance = self._fit_distance(pool.predictors[~is_test], order[~is_test])
                except InputError:  # nothing varies on the training plots, so all are equally near
                    zeros = np.zeros(self.n_features_in_)
                    distance = ProjectedDistance(centre=zeros, axes=zeros[:, None])
                pool = replace(pool, distance=distance)
            rows, exclusion = order[is_test], Exclusion(groups[is_test], groups)
            donors[rows], distances[rows] = pool.search(self.plots_.iloc[rows], self.k, exclusion)
        return weigh_donors(order[donors], distances, self.weights)

    @cached_property
    def errors(self) -> Floats:
        """Each response's standard error, which is NaN for a category.

        It is the root mean squared error of the fitted plots, when each is imputed from outside its
        own group (Ver Hoef and Temesgen 2013).
        """
        return self.donors_.errors(self.held_out_neighbours())

    def diagnostics(self, X: ArrayLike) -> dict[str, Flags]:
        """Flag the rows that cannot keep to a stratum or radius, by words to follow "N cells"."""
        return self.pool_.diagnostics(self._checked_units(X, None, None))

    def describe(self, labels: Mapping[str, str]) -> list[str]:
        """Return sentences on the search. ``labels`` has words for predictors and responses."""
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
        learned_from = f"The distance was learned from {', '.join(responses)}"
        if isinstance(pool.distance, ForestDistance):
            return [
                *sentences,
                f"{learned_from}, with {self.trees} trees for each.",
                *pool.describe_rules(),
            ]
        if distance.uses_responses:
            axes = pool.distance.axes.shape[1]
            sentences.append(f"{learned_from}, and has {axes} {'axis' if axes == 1 else 'axes'}.")
        if self.is_paired_:
            sentences.append(
                "These responses are not parts of a whole, so each was paired with its complement."
            )
        if dropped := ", ".join(np.delete(predictors, independent_columns(pool.predictors))):
            sentences.append(f"Left out as constant or implied by the other predictors: {dropped}.")
        return sentences + pool.describe_rules()

    def _fit_distance(
        self, predictors: Floats, rows: Indices
    ) -> ProjectedDistance | ForestDistance:
        """Fit the distance to some plots, given their predictors and their rows in the fit."""
        responses = self.responses_
        if DISTANCES[self.distance].uses_responses:
            responses = responses.take(rows)
        return fit_distance(self.distance, predictors, responses, self.axes, self.trees, self.seed_)

    def _search(self, targets: pd.DataFrame) -> Neighbours:
        """Return the targets' weighted donors, numbered as the rows were given to ``fit``."""
        donors, distances = self.pool_.search(targets, self.k)
        return weigh_donors(self.order_[donors], distances, self.weights)

    def _in_chunks(self, work: Callable[[slice], None], row_count: int) -> None:
        """Call ``work`` on slices that cover all rows, in several threads if the rows are many."""
        if row_count <= TARGETS_PER_CHUNK:
            return work(slice(None))
        is_limited = self.n_jobs is not None and self.n_jobs > 0
        threads = self.n_jobs if is_limited else None  # None means one for each core
        return in_threads(work, row_count, TARGETS_PER_CHUNK, threads)

    def _as_array(self, table: pd.DataFrame) -> np.ndarray:
        """Return a table of results as an array with the dimensions that ``y`` had."""
        values = table.to_numpy()
        if values.base is not None and values.dtype.kind == "f":
            values.flags.writeable = True  # pandas locks its views, but nothing else holds this one
        return values[:, 0] if self.y_is_flat_ else values

    def _checked_units(self, X: Any, strata: Any, xy: Any, reset: bool = False) -> pd.DataFrame:
        """Return ``X`` as a checked data frame, with any strata and positions as its columns."""
        require_same_order(X, strata=strata, xy=xy)
        frame = with_columns(checked_frame(self, X, reset), stratum=strata)
        has_unexpected_strata = not reset and strata is not None and self.pool_.strata is None
        if has_unexpected_strata or (self.needs_strata_ and "stratum" not in frame):
            raise InputError("Give strata for both the plots and the targets, or for neither.")
        if xy is None:
            return frame
        if np.shape(xy) != (len(frame), 2):
            raise InputError(f"xy has shape {np.shape(xy)}. It must be ({len(frame)}, 2).")
        x, y = np.asarray(xy, float).T
        return frame.assign(x=x, y=y)

    def _check_settings(self, plot_count: int) -> None:
        """Raise an error for a setting that is not valid, or that needs more plots."""
        for name, choices in (("distance", DISTANCES), ("weights", WEIGHTINGS)):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"{name} is {getattr(self, name)!r}. Choose from {', '.join(choices)}."
                )
        counts = {"k": self.k, "trees": self.trees, "axes": 1 if self.axes is None else self.axes}
        for name, value in counts.items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{name} is {value!r}. It must be a whole number, 1 or more.")
        if self.radius is not None and not self.radius > 0:
            raise InputError(f"radius is {self.radius!r}. It must be a positive length.")
        if self.k > plot_count or plot_count < 2:
            raise InputError(
                f"k is {self.k}, and there {'is' if plot_count == 1 else 'are'} only {plot_count} "
                "sample plots to draw on, not counting any that are held out. A search needs k "
                "plots, and at least two. Lower k, or add plots."
            )


def _value_order(predictors: Floats, responses: pd.DataFrame) -> Indices:
    """Return an order of the rows by their values, which settles ties where there are no ids."""
    ranks = [pd.factorize(column, sort=True)[0] for _, column in responses.items()]
    # lexsort takes its keys backwards: the first predictor decides first, and the responses last.
    return np.lexsort([*ranks, *predictors.T[::-1]])
