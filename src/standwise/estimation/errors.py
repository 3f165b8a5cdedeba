"""The standard errors of areas' means, by one engine for every method."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from standwise.estimation.extrapolation import Extrapolation
from standwise.field.heights import shared_height_error
from standwise.inventory.model import Inventory
from standwise.models.areas.sample import AreaSample
from standwise.models.areas.sums import weights_of
from standwise.models.frame import Floats, Indices
from standwise.models.gaussian_process import MAX_PLOTS, AutoRegressor

TRUST = 0.85
"""The share of a squared distance from the default model that is put down to the estimate."""
OVERHANG = 0.2
"""About a crown's radius, as a share of a cell's side."""


@dataclass(frozen=True)
class AreaErrors:
    """The default model says what is known of an area's true mean, whichever method mapped it."""

    model: Inventory
    default: Inventory

    @classmethod
    def of(cls, model: Inventory) -> Self:
        rows = np.random.default_rng(model.seed).permutation(len(model.plots_))
        rows = np.sort(rows[:MAX_PLOTS])
        default = clone(model).set_params(estimator=AutoRegressor(model.seed, for_areas=True))
        return cls(model, default.fit_values(model.plots_.iloc[rows], model.observed_.iloc[rows]))

    def of_areas(self, sample: AreaSample, mapped: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """By area: the default model's ``se``, the map's ``distance`` from that model, and the
        shares of ``extrapolation``. ``mapped`` is the map in the sample's cells."""
        variances = self.default.estimator_.area_variances(sample, mapped)
        beyond = Extrapolation.of(self.model, sample.cells)
        variances += beyond.variances(sample.weights, mapped).set_axis(sample.areas)
        # The foreign part of a straddling cell may differ as much as the plots do.
        among_plots = self.model.observed_[variances.columns].var().fillna(0)
        own = self.default.predict_unreconciled(sample.cells)
        return {
            "se": np.sqrt(variances + np.outer(sample.outside_share.round(9) ** 2, among_plots)),
            "distance": self._means(sample, mapped) - self._means(sample, own),
            "extrapolation": pd.DataFrame(beyond.shares(sample.weights), sample.areas),
        }

    def _means(self, sample: AreaSample, values: pd.DataFrame) -> pd.DataFrame:
        weights = weights_of(values, self.model.attributes)
        sums = (sample.weights @ it.to_numpy() for it in (values.fillna(0) * weights, weights))
        total, weight = (pd.DataFrame(it, sample.areas, weights.columns) for it in sums)
        return total / weight.where(weight > 0)


def with_distance(se: pd.DataFrame, distance: pd.DataFrame) -> pd.DataFrame:
    """The default model's errors are those of its own means, each attribute taken by itself.

    An estimate that lies at a distance from that mean errs by it too, whether another method put it
    there, or its being fitted into a whole, or a tree list.
    """
    return np.sqrt(se**2 + TRUST * distance.fillna(0) ** 2)


def with_boundary_errors(
    model: Inventory, mean: pd.DataFrame, se: pd.DataFrame, cells: Floats, straddling: Floats
) -> pd.DataFrame:
    """No map shows on which side of a boundary a cell's trees stand.

    Of each area's ``cells``, so many are ``straddling``. Each of those errs on its own as much as
    the plots differ, but by no more than the stand holds. And crowns hang over the rim of any area,
    even one that holds nothing. That rim is at least twice the root of its cells.
    """
    amounts = mean.columns.difference(model.reconciliation_.tree_means)
    sd, rim = model.observed_[amounts].std().fillna(0), np.maximum(straddling, 2 * np.sqrt(cells))
    squares = (np.fmin(mean[amounts].abs(), sd.to_numpy()) ** 2).mul(straddling, axis=0)
    squares += np.outer(rim, (OVERHANG * sd) ** 2)
    return se.assign(**np.sqrt(se[amounts] ** 2 + squares.div((cells + 1) ** 2, axis=0)))


def with_shared_errors(
    model: Inventory, mean: pd.DataFrame, se: pd.DataFrame, makeup: sparse.coo_array, stand: Indices
) -> pd.DataFrame:
    """A weighted size also errs by its weights, and a height by the curves that all plots share.

    Even if every stand's height were known, too much basal area in a tall stand would raise the
    height of its group. By the delta method, a stand with the share a of the area adds the variance
    (a (its height - the group's) / the group's basal area)² times that of its own basal area.
    """
    area, own, variances = makeup.row, stand[makeup.col], se**2
    for one in model.attributes:
        size = mean[one.name].to_numpy()
        if one.weight in mean:
            moments = makeup.data * (size[own] - size[area]) * se[one.weight].to_numpy()[own]
            spread = np.bincount(area, np.nan_to_num(moments) ** 2, len(se))
            variances[one.name] += spread / mean[one.weight].where(mean[one.weight] > 0) ** 2
        if one.per_tree == "height_m" and model.trees is not None:
            variances[one.name] += (shared_height_error(model.trees) * size) ** 2
    return np.sqrt(variances)
