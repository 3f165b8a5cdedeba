"""How unlike the plots a cell is, judged against how unlike each other the plots are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.models.method import Units
from standwise.models.neighbours.pool import (
    DonorPool,
    Search,
    id_order,
    predictor_values,
    separate_groups,
)
from standwise.models.neighbours.spaces import Space, varies

SHRINKAGE = 0.5
MOST_REFITS = 50


@dataclass(frozen=True)
class Applicability:
    """A unit's distance to the nearest plot over ``limit``, so that above 1 it is extrapolated.

    The distance is Mahalanobis's with the correlations shrunk halfway to none. Unshrunk, it is
    noise when there are nearly as many predictors as plots; fully shrunk, twenty height percentiles
    outvote one measure of cover.
    """

    predictors: pd.DataFrame
    space: Space
    limit: float
    """The upper whisker of the plots' distances to their nearest plot outside their own group."""

    @classmethod
    def fit(cls, plots: Units) -> Self:
        order = id_order(plots.predictors.index)
        predictors = plots.predictors.iloc[order]
        groups = separate_groups(plots, order)[order]
        values = predictor_values(predictors)
        distances = _held_out_distances(values, groups)
        if not len(distances):
            # Too few plots differ to hold any out: allow one standard deviation.
            return cls(predictors, _shrunk_space(values), 1.0)
        lower, upper = np.percentile(distances, [25, 75])
        whisker = min(distances.max(), upper + 1.5 * (upper - lower))
        return cls(predictors, _shrunk_space(values), float(whisker))

    def score(self, units: Units) -> NDArray[np.float64]:
        """0 on a plot's own values, and 1 as far out as a held-out plot ordinarily lies at most."""
        absent = self.predictors.columns.difference(units.predictors.columns)
        if len(absent):
            raise InputError(f"The units to score lack the predictors {', '.join(absent)}.")
        plots = Units(self.predictors)
        pool = DonorPool(Search(k=1), plots, np.arange(len(plots)), self.space)
        targets = replace(units, predictors=units.predictors[self.predictors.columns])
        return pool.neighbours(targets).distances[:, 0] / self.limit

    def to_dict(self) -> dict[str, Any]:
        return {
            "predictors": list(self.predictors),
            "plots": self.predictors.to_numpy(float).tolist(),
            "limit": self.limit,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        plots = np.array(state["plots"], float)
        predictors = pd.DataFrame(plots, columns=state["predictors"])
        return cls(predictors, _shrunk_space(plots), state["limit"])


def _shrunk_space(values: NDArray[np.float64]) -> Space:
    centre, kept = values.mean(axis=0), varies(values)
    axes = np.zeros((len(centre), max(1, kept.sum())))
    if kept.any():
        spread = values[:, kept].std(axis=0, ddof=1)
        z = (values - centre)[:, kept] / spread
        variances, directions = np.linalg.eigh(z.T @ z / (len(z) - 1))
        shrunk = (1 - SHRINKAGE) * variances + SHRINKAGE
        axes[kept] = directions / np.sqrt(shrunk) / spread[:, None]
    return Space(centre, axes)


def _held_out_distances(values: NDArray[np.float64], groups: NDArray) -> NDArray[np.float64]:
    """Each plot's distance to the nearest outside its group, in a space fitted without it.

    A space fits its own plots more snugly than it fits cells, hence the refits. A plot's exact
    twins are passed over: with predictors such as age alone, they would make every distance zero.
    """
    nearest = np.empty(len(values))
    for fold in np.unique(groups % MOST_REFITS):
        held = groups % MOST_REFITS == fold
        squares = np.empty((held.sum(), len(values)))
        _shrunk_space(values[~held] if (~held).any() else values).ruler(values)(
            values[held], squares
        )
        squares[(groups[held, None] == groups) | (squares < 1e-18)] = np.inf
        nearest[held] = np.sqrt(squares.min(axis=1))
    return nearest[np.isfinite(nearest)]
