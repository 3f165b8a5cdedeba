"""The standard errors of the means of areas: stands, groups of stands and the whole inventory.

Whichever method made the maps, the errors come from the default model (a Gaussian process), by
block kriging. ``docs/stands.md`` explains the terms of the squared standard error:

- The *kriging variance*, and that of cells beyond the plots: ``AreaErrors``.
- The *distance* between the published mean and the default model's mean: ``with_distance``.
- Trees that may stand on the other side of a boundary: ``with_boundary_errors``.
- Errors in a tree mean's weights, and in the height curves: ``with_shared_errors``.

An *amount* is a per-hectare attribute, and a *tree mean* is a height or a diameter. A cell
*straddles* a boundary if only part of it lies in the area. The tables ``mean`` and ``se`` have a
row for each area and a column for each attribute.
"""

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

DISTANCE_WEIGHT = 0.85
"""The share of the squared distance from the default model that is added to the error variance.
It is below one because the default model is not always the better of the two."""
OVERHANG_SHARE = 0.2
"""About a crown's radius, as a share of a cell's side."""


@dataclass(frozen=True)
class AreaErrors:
    """Works out the errors of areas from samples of their cells, with the default model."""

    model: Inventory
    """The model that made the maps, by any method."""
    default: Inventory
    """The default model, fitted to the same plots."""

    @classmethod
    def of(cls, model: Inventory) -> Self:
        """Fit the default model to a model's plots, or to a random ``MAX_PLOTS`` of them."""
        shuffled_rows = np.random.default_rng(model.seed).permutation(len(model.plots_))
        rows = np.sort(shuffled_rows[:MAX_PLOTS])
        default = clone(model).set_params(estimator=AutoRegressor(model.seed, for_areas=True))
        return cls(model, default.fit_values(model.plots_.iloc[rows], model.observed_.iloc[rows]))

    def of_areas(self, sample: AreaSample, mapped: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return three tables, each with a row for each area of the sample.

        - ``se``: the standard error of the default model's mean of each attribute.
        - ``distance``: the map's mean minus the default model's mean.
        - ``extrapolation``: the percentages of ``Extrapolation.shares``.

        ``mapped`` has the map's values in the sample's cells.
        """
        variances = self.default.estimator_.area_variances(sample, mapped)
        variances = self.default.with_multiples(np.sqrt(variances)) ** 2
        extrapolation = Extrapolation.of(self.model, sample.cells)
        variances += extrapolation.variances(sample.weights, mapped).set_axis(sample.areas)

        # A narrow area has to use straddling cells. The part of those that lies outside the area
        # may differ from it as much as the plots differ from each other.
        plot_variances = self.model.observed_[variances.columns].var().fillna(0)
        outside_share = sample.outside_share.round(9)  # rounding error must not count as outside
        outside_variances = np.outer(outside_share**2, plot_variances)

        default_values = self.default.predict_unreconciled(sample.cells)
        return {
            "se": np.sqrt(variances + outside_variances),
            "distance": self._means(sample, mapped) - self._means(sample, default_values),
            "extrapolation": pd.DataFrame(extrapolation.shares(sample.weights), sample.areas),
        }

    def _means(self, sample: AreaSample, values: pd.DataFrame) -> pd.DataFrame:
        """Return each area's means of its sampled cells' values, with tree means weighted."""

        def average_by_area(table: pd.DataFrame) -> pd.DataFrame:
            return pd.DataFrame(sample.weights @ table.to_numpy(), sample.areas, weights.columns)

        weights = weights_of(values, self.model.attributes)
        weighted_values = average_by_area(values.fillna(0) * weights)
        area_weights = average_by_area(weights)
        return weighted_values / area_weights.where(area_weights > 0)


def with_distance(se: pd.DataFrame, distance: pd.DataFrame) -> pd.DataFrame:
    """Return the standard errors, widened by each estimate's distance from the default model.

    ``se`` describes the default model's own means. A published mean differs from those if another
    method made the map, or if it was changed to agree with other attributes or with a tree list.
    """
    return np.sqrt(se**2 + DISTANCE_WEIGHT * distance.fillna(0) ** 2)


def with_boundary_errors(
    model: Inventory,
    mean: pd.DataFrame,
    se: pd.DataFrame,
    cell_counts: Floats,
    straddling_counts: Floats,
) -> pd.DataFrame:
    """Return the standard errors, with those of amounts widened for the areas' boundaries.

    No map shows on which side of a boundary a cell's trees stand. ``cell_counts`` is the size of
    each area in cells, and ``straddling_counts`` is how much of that is in straddling cells.
    """
    amounts = mean.columns.difference(model.reconciliation_.tree_means)
    plot_sd = model.observed_[amounts].std().fillna(0)

    # Each straddling cell errs independently, by as much as the plots differ from each other, but
    # by no more than the area's own mean.
    cell_errors = np.fmin(mean[amounts].abs(), plot_sd.to_numpy())
    sum_variances = (cell_errors**2).mul(straddling_counts, axis=0)

    # Crowns hang over the rim of any area, even one with no trees or no straddling cells. The rim
    # is taken to be at least as long as two sides of a square of the area's size.
    rim_counts = np.maximum(straddling_counts, 2 * np.sqrt(cell_counts))
    sum_variances += np.outer(rim_counts, (OVERHANG_SHARE * plot_sd) ** 2)

    # From sums to means. The added cell bounds the error of an area that is smaller than a cell.
    mean_variances = sum_variances.div((cell_counts + 1) ** 2, axis=0)
    return se.assign(**np.sqrt(se[amounts] ** 2 + mean_variances))


def with_shared_errors(
    model: Inventory,
    mean: pd.DataFrame,
    se: pd.DataFrame,
    parcel_shares: sparse.coo_array,
    stand_of_parcel: Indices,
) -> pd.DataFrame:
    """Return the standard errors, widened for what tree means take from other estimates.

    A weighted tree mean errs by its weights. Even if every stand's height were known, too much
    basal area in a tall stand would raise the height of its group. By the delta method, a stand
    with the share a of the group's land adds the variance

        (a × (stand's height - group's height) × se of stand's basal area / group's basal area)²

    A height also errs by the height curves, which all plots share.

    ``parcel_shares`` is areas by parcels: each parcel's share of the area. A *parcel* is a stand,
    or what overlaps leave of it. ``stand_of_parcel`` gives the row of its stand among the areas.
    """
    # These three have an item for each parcel of each area.
    area, stand, share = parcel_shares.row, stand_of_parcel[parcel_shares.col], parcel_shares.data
    variances = se**2
    for attribute in model.attributes:
        values = mean[attribute.name].to_numpy()
        if attribute.weight in mean:
            area_weights, weight_se = mean[attribute.weight], se[attribute.weight].to_numpy()
            effects = share * (values[stand] - values[area]) * weight_se[stand]
            squared_effects = np.bincount(area, np.nan_to_num(effects) ** 2, minlength=len(se))
            variances[attribute.name] += squared_effects / area_weights.where(area_weights > 0) ** 2
        if attribute.per_tree == "height_m" and model.trees is not None:
            relative_error = shared_height_error(model.trees)
            variances[attribute.name] += (relative_error * values) ** 2
    return np.sqrt(variances)
