"""The plots that may donate, the rules on who may donate to whom, and the search among them."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.models.method import Units
from standwise.models.neighbours.distances import DISTANCES, FOREST_TREES, fit_distance
from standwise.models.neighbours.forest import Forest
from standwise.models.neighbours.kernels import (
    Floats,
    Integers,
    smallest_in_rows,
    squared_distances,
)
from standwise.models.neighbours.spaces import Ruler, Space
from standwise.models.neighbours.weights import WEIGHTINGS, Neighbours, weigh

SMALL_STRATUM = 10
"""A stratum with fewer plots than this draws on all plots (Strunk et al. 2017)."""
CHUNK_TARGETS = 16_384
BLOCK_DISTANCES = 400_000


@dataclass(frozen=True)
class Search:
    """The settings of a search, as ``NeighbourImputer`` documents them."""

    distance: str = "mahalanobis"
    k: int = 3
    weights: str = "1/(1+d)"
    axes: int | None = None
    radius: float | None = None
    seed: int = 0
    trees: int = FOREST_TREES

    def __post_init__(self) -> None:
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


@dataclass(frozen=True)
class DonorPool:
    """Plots and a fitted distance. Inside, plots are taken in ``order``, so that neither ties nor
    rounding nor a forest's draws depend on the order of the rows."""

    search: Search
    plots: Units
    order: Integers
    measure: Space | Forest
    workers: int | None = None

    @classmethod
    def fit(
        cls, search: Search, plots: Units, responses: pd.DataFrame, order: Integers | None = None
    ) -> Self:
        """Learn the distance. Ties go to the lower plot id, unless another order is given."""
        if search.k > len(plots) or len(plots) < 2:
            raise InputError(
                f"k is {search.k}, and there {'is' if len(plots) == 1 else 'are'} only "
                f"{len(plots)} sample plots to draw on, not counting any that are held out. A "
                "search needs k plots, and at least two. Lower k, or add plots."
            )
        _check_coordinates(plots, search)
        order = id_order(plots.predictors.index) if order is None else order
        predictors = predictor_values(plots.predictors)[order]
        measure = fit_distance(
            search.distance,
            predictors,
            responses.iloc[order],
            search.axes,
            search.trees,
            search.seed,
        )
        return cls(search, plots, order, measure)

    def neighbours(self, targets: Units, apart: bool = False) -> Neighbours:
        """Each target's donors. With ``apart``, plots of its own group may not donate."""
        shape = (len(targets), self.search.k)
        found = Neighbours(np.empty(shape, np.int64), np.empty(shape), np.empty(shape))

        def store(rows: slice, chunk: Units) -> None:
            for whole, part in zip(found, self.search_chunk(chunk, apart), strict=True):
                whole[rows] = part

        self.in_chunks(targets, store)
        return found

    def in_chunks(self, targets: Units, work: Callable[[slice, Units], None]) -> None:
        """Do the work on a chunk of targets at a time, which bounds memory, on several threads."""
        if len(targets) <= CHUNK_TARGETS:
            return work(slice(None), targets)
        starts = range(0, len(targets), CHUNK_TARGETS)
        chunks = (slice(start, start + CHUNK_TARGETS) for start in starts)
        with ThreadPoolExecutor(self.workers or cpu_count()) as threads:
            list(threads.map(lambda rows: work(rows, targets.take(rows)), chunks))
        return None

    def search_chunk(
        self, targets: Units, apart: bool = False, only: NDArray[np.bool_] | None = None
    ) -> Neighbours:
        """The search itself. ``only`` marks the plots that may donate at all."""
        _check_coordinates(targets, self.search)
        predictors = predictor_values(targets.predictors)
        allowed = self._rules(targets, apart, only)
        columns = np.empty((len(targets), self.search.k), np.int64)
        squares = np.empty(columns.shape)
        step = max(1, BLOCK_DISTANCES // len(self.order))
        scratch = np.empty((min(step, len(targets)), len(self.order)))
        for start in range(0, len(targets), step):
            rows = slice(start, start + step)
            block = scratch[: len(columns[rows])]
            self._ruler(predictors[rows], block)
            if allowed is not None:
                np.putmask(block, ~allowed(rows), np.inf)
            smallest_in_rows(block, columns[rows], squares[rows])
        if allowed is not None:
            columns = np.where(np.isinf(squares), columns[:, :1], columns)
        return weigh(self.order[columns], np.sqrt(squares), self.search.weights)

    def own_neighbours(self, responses: pd.DataFrame, folds: int = 5) -> Neighbours:
        """Each plot's donors among the plots outside its group, or among all others.

        A distance that learns from responses would put a plot beside those that share its values,
        so it is learned anew without the plot, for a fold of groups at a time.
        """
        group = separate_groups(self.plots, self.order)
        pool = replace(self, plots=replace(self.plots, group=group))
        found = pool.neighbours(pool.plots, apart=True)
        if not DISTANCES[self.search.distance].uses_responses:
            return found
        for fold in np.unique(group % folds):
            held = group % folds == fold
            rest = self.order[~held[self.order]]
            settings = (self.search.axes, self.search.trees, self.search.seed)
            predictors = predictor_values(self.plots.predictors)[rest]
            try:
                measure = fit_distance(
                    self.search.distance, predictors, responses.iloc[rest], *settings
                )
            except InputError:  # nothing varies in the rest, so all of it is equally near
                measure = Space(np.zeros(predictors.shape[1]), np.zeros((predictors.shape[1], 1)))
            refitted = replace(pool, measure=measure).neighbours(pool.plots.take(held), apart=True)
            for whole, part in zip(found, refitted, strict=True):
                whole[held] = part
        return found

    def large_strata(self) -> list[str]:
        """The strata that have enough plots to keep to themselves."""
        counts = pd.Series(stratum_names(self.plots)).value_counts()
        return sorted(name for name in counts.index[counts >= SMALL_STRATUM] if name)

    @cached_property
    def _ruler(self) -> Ruler:
        return self.measure.ruler(predictor_values(self.plots.predictors)[self.order])

    def _rules(
        self, targets: Units, apart: bool, only: NDArray[np.bool_] | None
    ) -> Callable[[slice], NDArray[np.bool_]] | None:
        """Which plots may donate to some rows of the targets, or None if all may."""
        plots, order, radius = self.plots, self.order, self.search.radius
        stratified = plots.stratum is not None and targets.stratum is not None
        if not (stratified or apart or radius or only is not None):
            return None
        if stratified:
            names = pd.Index(self.large_strata())
            own, theirs = (names.get_indexer(stratum_names(units)) for units in (targets, plots))
            theirs = np.where(theirs < 0, -2, theirs)[order]

        def allowed(rows: slice) -> NDArray[np.bool_]:
            may = np.ones((len(range(len(targets))[rows]), len(order)), bool)
            if only is not None:
                may &= only[order]
            if apart and targets.group is not None and plots.group is not None:
                may &= targets.group[rows, None] != plots.group[order]
            if stratified:
                may = _narrowed(may, own[rows, None] == theirs, SMALL_STRATUM)
            if radius and targets.xy_m is not None and plots.xy_m is not None:
                may = _narrowed(may, within(targets.xy_m[rows], plots.xy_m[order], radius), 1)
            return may

        return allowed


def _narrowed(may: NDArray[np.bool_], rule: NDArray[np.bool_], least: int) -> NDArray[np.bool_]:
    """Apply a rule to the targets that it leaves at least so many donors."""
    narrow = may & rule
    too_few = narrow.sum(axis=1, dtype=np.int32) < least
    narrow[too_few] = may[too_few]
    return narrow


def within(targets_xy: Floats, plots_xy: Floats, radius: float) -> NDArray[np.bool_]:
    """Targets by plots: whether they lie at most ``radius`` apart."""
    squares = np.empty((len(targets_xy), len(plots_xy)))
    squared_distances(
        np.array(targets_xy, float, order="C"), plots_xy.T.astype(float, "C"), squares
    )
    return squares <= radius**2


def separate_groups(plots: Units, order: Integers) -> NDArray[Any]:
    """A number for each plot's group. With no groups, or only one, each plot is its own."""
    codes = np.full(len(plots), -1) if plots.group is None else pd.factorize(plots.group[order])[0]
    if (codes == codes[0]).all():
        codes[:] = -1
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return codes[np.argsort(order)]


def stratum_names(units: Units) -> NDArray[np.object_]:
    """Strata as text, empty where missing. The number 1.0 in a sheet is the 1 of a polygon."""
    if units.stratum is None:
        return np.full(len(units), "", object)
    codes, labels = pd.factorize(units.stratum)
    names = [
        str(int(label)) if isinstance(label, float) and label.is_integer() else str(label).strip()
        for label in labels
    ]
    return np.array([*names, ""], object)[codes]


def id_order(ids: pd.Index) -> Integers:
    """Positions from the lowest id to the highest. Digits count by value: P9 is below P10."""
    if ids.dtype.kind in "iuf":
        return np.argsort(ids.to_numpy(), kind="stable")
    keys = [_natural_key(str(name)) for name in ids.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


@lru_cache(maxsize=8192)
def _natural_key(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def predictor_values(predictors: pd.DataFrame) -> Floats:
    """The predictors as an array of finite numbers, or an error that names one that is not."""
    try:
        values = predictors.to_numpy(float)
    except (TypeError, ValueError) as error:
        text = ", ".join(map(str, predictors.select_dtypes(exclude=["number", "bool"])))
        raise InputError(
            f"Predictors must be numbers, and these are not: {text}. Use a category as the strata."
        ) from error
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"Predictor '{predictors.columns[column]}' is missing (NaN) or infinite in row "
            f"'{predictors.index[row]}'. Fill it, or leave out that row or that predictor."
        )
    return values


def _check_coordinates(units: Units, search: Search) -> None:
    if search.radius is not None and (units.xy_m is None or not np.isfinite(units.xy_m).all()):
        raise InputError(
            f"A search radius ({search.radius:g}) needs the x and y of every plot and target. "
            "Give the coordinates, or remove the radius."
        )
