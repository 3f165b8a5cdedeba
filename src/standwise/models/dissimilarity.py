"""How unlike the plots a cell is, judged against how unlike each other the plots are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import in_threads
from standwise.models.frame import Floats, Indices, group_numbers, predictor_values, predictors_of
from standwise.models.neighbours.pool import TARGETS_PER_CHUNK, DonorPool, id_order
from standwise.models.neighbours.projections import ProjectedDistance
from standwise.models.screening import varying_columns

SHRINKAGE = 0.5
MOST_REFITS = 50
MAX_PLOTS = 2000
"""A larger survey is judged by an even sample of its plots, which bounds the cost of a cell."""


@dataclass(frozen=True)
class DissimilarityIndex:
    """A unit's distance to the nearest plot over ``limit``, so that above 1 it is extrapolated.

    The distance is Mahalanobis's with the correlations shrunk halfway to none. Unshrunk, it is
    noise when there are nearly as many predictors as plots; fully shrunk, twenty height percentiles
    outvote one measure of cover.
    """

    predictors: list[str]
    pool: DonorPool
    limit: float
    """The upper whisker of the plots' distances to their nearest plot outside their own group."""

    @classmethod
    def fit(cls, X: pd.DataFrame) -> Self:
        X = X.iloc[id_order(X.index)[:: -(-len(X) // MAX_PLOTS)]]
        predictors, order = predictors_of(X), np.arange(len(X))
        values = predictor_values(predictors)
        distances = _held_out_distances(values, group_numbers(X, order))
        limit = 1.0  # one standard deviation, if too few plots differ to hold any out
        if len(distances):
            lower, upper = np.percentile(distances, [25, 75])
            limit = float(min(distances.max(), upper + 1.5 * (upper - lower)))
        return cls(list(predictors), DonorPool(values, shrunk_mahalanobis(values)), limit)

    def score(self, X: pd.DataFrame) -> Floats:
        """0 on a plot's own values, and 1 as far out as a held-out plot ordinarily lies at most."""
        if absent := [str(name) for name in self.predictors if name not in X]:
            raise InputError(f"The units to score lack the predictors {', '.join(absent)}.")
        targets, nearest = X[self.predictors], np.empty(len(X))

        def fill(rows: slice) -> None:
            nearest[rows] = self.pool.search(targets.iloc[rows], 1)[1][:, 0]

        in_threads(fill, len(X), TARGETS_PER_CHUNK, None)
        return nearest / self.limit


def shrunk_mahalanobis(values: Floats) -> ProjectedDistance:
    centre, kept = values.mean(axis=0), varying_columns(values)
    axes = np.zeros((len(centre), max(1, kept.sum())))
    if kept.any():
        spread = values[:, kept].std(axis=0, ddof=1)
        z = (values - centre)[:, kept] / spread
        variances, directions = np.linalg.eigh(z.T @ z / (len(z) - 1))
        shrunk = (1 - SHRINKAGE) * variances + SHRINKAGE
        axes[kept] = directions / np.sqrt(shrunk) / spread[:, None]
    return ProjectedDistance(centre, axes)


def _held_out_distances(values: Floats, groups: Indices) -> Floats:
    """Each plot's distance to the nearest outside its group, in a space fitted without it.

    A space fits its own plots more snugly than it fits cells, hence the refits. A plot's exact
    twins are passed over: with predictors such as age alone, they would make every distance zero.
    """
    nearest = np.empty(len(values))
    for fold in np.unique(groups % MOST_REFITS):
        held = groups % MOST_REFITS == fold
        squares = np.empty((held.sum(), len(values)))
        shrunk_mahalanobis(values[~held] if (~held).any() else values).ruler(values)(
            values[held], squares
        )
        squares[(groups[held, None] == groups) | (squares < 1e-18)] = np.inf
        nearest[held] = np.sqrt(squares.min(axis=1))
    return nearest[np.isfinite(nearest)]
