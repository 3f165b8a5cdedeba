"""The dissimilarity index, which shows where a map is extrapolated beyond the plots.

The index of a unit (a plot or a cell) is its distance to the nearest plot in the space of the
predictors. That distance is divided by a threshold, which comes from how far the plots lie from
each other. It resembles the area of applicability (Meyer and Pebesma 2021).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import in_threads
from standwise.models.frame import Floats, Indices, group_numbers, predictor_values, predictors_of
from standwise.models.neighbours.pool import (
    DISTANCES_PER_BATCH,
    TARGETS_PER_CHUNK,
    DonorPool,
    id_order,
)
from standwise.models.neighbours.projections import ProjectedDistance
from standwise.models.screening import varying_columns

SHRINKAGE = 0.5
"""How far the predictors' correlations are shrunk toward zero."""
MAX_REFITS = 50
"""The plots are held out in at most this many folds."""
MAX_PLOTS = 2000
"""A larger survey is judged by an even sample of its plots, which bounds the cost of a cell."""
WHISKER_LENGTH = 1.5
"""A box plot's whisker reaches this many interquartile ranges above the upper quartile."""
IDENTICAL_SQUARED_DISTANCE = 1e-18
"""Plots closer than this have the same predictors, but for rounding error."""


@dataclass(frozen=True)
class DissimilarityIndex:
    """A unit's distance to the nearest plot, divided by ``threshold``. Above 1 is extrapolation.

    The distance is Mahalanobis's, with the correlations shrunk halfway to none. Unshrunk, it is
    noise when there are nearly as many predictors as plots. Fully shrunk, it lets twenty height
    percentiles outvote one measure of cover.
    """

    predictors: list[str]
    pool: DonorPool
    threshold: float
    """The upper box-plot whisker of the plots' distances to the nearest plot of another group."""

    @classmethod
    def fit(cls, X: pd.DataFrame) -> Self:
        """Learn the distance and the threshold from a data frame of plots."""
        step = math.ceil(len(X) / MAX_PLOTS)
        X = X.iloc[id_order(X.index)[::step]]
        predictors, order = predictors_of(X), np.arange(len(X))
        values = predictor_values(predictors)
        distances = _held_out_distances(values, group_numbers(X, order))
        threshold = 1.0  # one standard deviation, if too few plots differ to hold any out
        if len(distances):
            lower, upper = np.percentile(distances, [25, 75])
            whisker = upper + WHISKER_LENGTH * (upper - lower)
            threshold = float(min(distances.max(), whisker))
        return cls(list(predictors), DonorPool(values, shrunk_mahalanobis(values)), threshold)

    def score(self, X: pd.DataFrame) -> Floats:
        """Return the index of each unit: 0 at a plot's own values, and 1 at the threshold."""
        if absent := [str(name) for name in self.predictors if name not in X]:
            raise InputError(f"The units to score lack the predictors {', '.join(absent)}.")
        distance, nearest = self.pool.distance, np.empty(len(X))
        assert isinstance(distance, ProjectedDistance)
        targets, plots = X[self.predictors], distance.coordinates(self.pool.predictors)

        def fill(rows: slice) -> None:
            units = distance.coordinates(predictor_values(targets.iloc[rows]))
            nearest[rows] = _distances_to_nearest(units, plots)

        in_threads(fill, len(X), TARGETS_PER_CHUNK, threads=None)  # one for each core
        return nearest / self.threshold


def _distances_to_nearest(units: Floats, plots: Floats) -> Floats:
    """Return the Euclidean distance from each unit to the nearest plot.

    A matrix product finds that plot, since |u - p|² is least where u·p - |p|²/2 is greatest. The
    distance itself is taken from differences, which keeps a small one exact.
    """
    half_squares, nearest = np.vecdot(plots, plots) / 2, np.empty(len(units), np.intp)
    step = max(1, DISTANCES_PER_BATCH // len(plots))
    for start in range(0, len(units), step):
        closeness = units[start : start + step] @ plots.T
        closeness -= half_squares
        nearest[start : start + step] = closeness.argmax(axis=1)
    gaps = units - plots[nearest]
    squares = np.vecdot(gaps, gaps)
    return np.sqrt(squares * (squares > IDENTICAL_SQUARED_DISTANCE))


def shrunk_mahalanobis(values: Floats) -> ProjectedDistance:
    """Return the Mahalanobis distance of plots by predictors, with their correlations shrunk."""
    centre, kept = values.mean(axis=0), varying_columns(values)
    axes = np.zeros((len(centre), max(1, kept.sum())))  # if nothing varies, all distances are zero
    if kept.any():
        sd = values[:, kept].std(axis=0, ddof=1)
        z = (values - centre)[:, kept] / sd
        variances, directions = np.linalg.eigh(z.T @ z / (len(z) - 1))
        shrunk = (1 - SHRINKAGE) * variances + SHRINKAGE
        axes[kept] = directions / np.sqrt(shrunk) / sd[:, None]
    return ProjectedDistance(centre, axes)


def _held_out_distances(values: Floats, groups: Indices) -> Floats:
    """Return each plot's distance to the nearest plot outside its group, where there is one.

    The distance is fitted again without the plot, since it suits its own plots better than it suits
    cells. Plots with exactly the same predictors are passed over: with predictors such as age
    alone, they would make every distance zero.
    """
    nearest, folds = np.empty(len(values)), groups % MAX_REFITS
    for fold in np.unique(folds):
        is_test = folds == fold
        training = values if is_test.all() else values[~is_test]  # a lone fold leaves no others
        fill_squared_distances = shrunk_mahalanobis(training).to_donors(values)
        squares = np.empty((is_test.sum(), len(values)))
        fill_squared_distances(values[is_test], squares)
        is_same_group = groups[is_test, None] == groups
        is_identical = squares < IDENTICAL_SQUARED_DISTANCE
        squares[is_same_group | is_identical] = np.inf
        nearest[is_test] = np.sqrt(squares.min(axis=1))
    return nearest[np.isfinite(nearest)]
