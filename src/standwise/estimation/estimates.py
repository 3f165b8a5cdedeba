"""Estimate the means, standard errors and tree lists of areas from a model's maps.

An *area* is a stand, a group of stands or the whole inventory. A *parcel* is a stand, or what its
overlaps leave of it, and areas are made of parcels (``models.areas.land``).

``estimate_areas`` takes these steps:

1. Sum the map's cells by parcel and by area, and sample each area's cells (``summaries``).
2. From the samples, work out standard errors and make the stands' tree lists (``batches``).
3. Replace the map's means by the sums of the lists, and add the stands up into groups.
4. Widen the errors for that change, for boundaries, and for what tree means share (``errors``).
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from standwise.estimation.batches import BatchJob
from standwise.estimation.design_check import PlotEstimates
from standwise.estimation.errors import (
    AreaErrors,
    with_boundary_errors,
    with_distance,
    with_shared_errors,
)
from standwise.estimation.stand_lists import StandLists
from standwise.estimation.stock import Stock
from standwise.estimation.summaries import ParcelSums, summarise_blocks
from standwise.execution import Compute
from standwise.inventory.maps import CellMaps
from standwise.inventory.model import Inventory
from standwise.io.workspace import IN_MEMORY, Workspace
from standwise.models.areas import Land
from standwise.models.areas.sample import MIN_USED_SHARE, sample_sizes
from standwise.models.frame import Floats, Indices
from standwise.models.tree_lists.amounts import is_listed
from standwise.notes import Note

STOCK_TABLES_PER_READ = 2000
FLAGGED_PCT = 50
"""An area is flagged when more than this much of it is beyond the plots."""


@dataclass(frozen=True)
class Estimates:
    """The results for a set of areas, in SI units.

    The first three tables have a row for each stand, then for each group, and last for ``all``.
    """

    areas: pd.DataFrame
    """What is known of each area itself:

    - ``name``, ``kind``, ``area_ha``, ``mapped_ha``, and the mapped area in ``cells``;
    - ``listed``: it has a tree list, as mapped stands do, or ``all`` if there are no stands;
    - ``extrapolated_pct``, and the percentages of ``Extrapolation.shares``;
    - the flags ``unlike``, ``other_density``, ``moved`` and ``without_covariate``;
    - the means of the terrain metrics, where the lidar gives any.
    """
    mean: pd.DataFrame
    se: pd.DataFrame
    lists: StandLists | None = None
    """They can be read for as long as the workspace lasts."""
    stock: Stock | None = None
    list_weights: sparse.csr_array | None = None
    """Areas by areas: the weight of each listed area's trees in each area's stock table."""
    from_plots: PlotEstimates | None = None
    """The design-based estimates of a random sample, or those of a cruise if nothing is mapped."""
    notes: list[Note] = field(default_factory=list)

    def stock_tables(self, areas: Indices) -> tuple[Floats, Floats]:
        """Return some areas' stock tables and their standard errors, as ``Stock`` has them."""
        assert self.lists is not None and self.stock is not None and self.list_weights is not None
        weights, shape = self.list_weights[areas], self.stock.dispersion.shape
        used = np.intersect1d(weights.indices, self.lists.index.index)
        flat = np.zeros((len(areas), np.prod(shape)))
        for start in range(0, len(used), STOCK_TABLES_PER_READ):
            listed = used[start : start + STOCK_TABLES_PER_READ]
            flat += weights[:, listed] @ self.lists.stock(listed).reshape(len(listed), -1)
        mean = flat.reshape(-1, *shape)
        return mean, self.stock.errors(mean, self.se.loc[areas])


@dataclass(frozen=True)
class _Aggregation:
    """Works out the means of groups, and of the whole, from their stands' final values.

    A stand's weight is its parcel's share of the area, times the ratio of the parcel's mapped mean
    to the stand's. If an overlap leaves a parcel of 90 m³/ha from a stand of 100, and that parcel
    is half of a group, the stand's weight in the group is 0.5 × 0.9. Without overlaps it is 0.5.
    """

    parcel_shares: sparse.csr_array
    """Areas by parcels: each parcel's share of the area's mapped land."""
    stand_of_parcel: Indices
    """The row of each parcel's stand, which is the same among parcels and among areas."""
    parcel_means: pd.DataFrame
    """The map's means, which show how what an overlap leaves of a stand differs from all of it."""

    def weights(self, attribute: str) -> sparse.csr_array:
        """Return areas by areas: each stand's weight in each area's mean of an attribute."""
        of_parcel = self.parcel_means[attribute].to_numpy()
        of_stand = of_parcel[self.stand_of_parcel]
        ratio = np.divide(of_parcel, of_stand, out=np.ones(len(of_parcel)), where=of_stand != 0)
        entries = np.arange(len(ratio)), self.stand_of_parcel
        return self.parcel_shares @ sparse.csr_array((ratio, entries), self.parcel_shares.T.shape)

    def of_stands(self, values: Floats, like: str) -> Floats:
        """Return every area's values from the stands', which vary like the named attribute."""
        return self.weights(like) @ np.nan_to_num(values)


def estimate_areas(
    model: Inventory,
    maps: CellMaps,
    land: Land,
    class_width_cm: float,
    *,
    workspace: Workspace = IN_MEMORY,
    compute: Compute | None = None,
) -> Estimates:
    """Estimate any areas from a model's maps. By default, nothing is written to disk.

    Parameters
    ----------
    model, maps
        A fitted model and its predictions.
    land
        The areas to estimate. They need not be the stands that the maps were made with.
    class_width_cm
        The width of the diameter classes in the stand tables.
    workspace
        Where samples and tree lists are kept, which for many stands should be a folder.
    compute
        Where the work runs. By default, in this process.
    """
    sums, blocks = summarise_blocks(
        model.attributes, model.canopy[0], maps, land, workspace, compute
    )
    areas = _area_table(land, sums, maps)
    parcel_means, area_means = _means_of_map(model, land, sums)
    of_map, stock = model.reconciliation_.reconcile(area_means), Stock.of(model)

    job = BatchJob(AreaErrors.of(model), maps.sources, stock, class_width_cm, workspace)
    sampled = job.run(blocks, areas, of_map, compute)
    areas = _with_flags(areas.join(sampled.terrain).join(sampled.extrapolation))
    estimates = Estimates(areas, of_map, sampled.se.reindex_like(of_map))

    size, stand_of_parcel = areas["cells"].to_numpy(), land.parcels["stand"].to_numpy()
    per_cell = sparse.diags_array(np.nan_to_num(1 / np.where(size > 0, size, np.nan)))
    # ``land.members`` is areas by parcels, and is 1 where the parcel belongs to the area.
    parcel_shares = sparse.csr_array(per_cell @ land.members * sums.cells["mapped"].to_numpy())
    # Without stands, the one parcel is the one area.
    aggregation = _Aggregation(parcel_shares, stand_of_parcel.clip(0), parcel_means.fillna(0))
    if sampled.list_pieces:
        lists = StandLists.load(sampled.list_pieces, areas["name"], model.trees)
        estimates = _with_sums_of_lists(model, replace(estimates, stock=stock), lists, aggregation)
    mean = _with_parts_summed(model, estimates, aggregation)

    # The distance from the default model is the map's, plus the change from the map to ``mean``.
    se = with_distance(estimates.se, sampled.distance.reindex_like(mean) + mean - of_map)
    # What one stand gains at a boundary its neighbour loses, so groups are spared that error.
    straddling = (size - land.members @ sums.cells["interior"]).clip(0) * (areas["kind"] == "stand")
    se = with_boundary_errors(model, mean, se, size, straddling.to_numpy())
    se = with_shared_errors(model, mean, se, parcel_shares.tocoo(), stand_of_parcel)
    return replace(estimates, mean=mean, se=se.where(mean.notna()))


def _area_table(land: Land, sums: ParcelSums, maps: CellMaps) -> pd.DataFrame:
    """Return the first columns of ``Estimates.areas``, with no flag set."""
    size = land.members @ sums.cells["mapped"].to_numpy()
    areas = land.table(size * maps.grid.cell_area_m2 / 1e4)
    extrapolated = land.members @ sums.cells["extrapolated"]
    return areas.assign(
        cells=size,
        moved=False,
        without_covariate=False,
        extrapolated_pct=(100 * extrapolated / np.where(size > 0, size, np.nan)).round(6),
        listed=((areas["kind"] == "stand") | (len(areas) == 1)) & (size > 0),
        sample_size=sample_sizes(land.areas["area_ha"], maps.grid),
    )


def _means_of_map(
    model: Inventory, land: Land, sums: ParcelSums
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the map's means in each parcel, and in each area.

    A stand is set to zero if its interior has no trees of its own. Any trees in the cells on its
    boundary, and any crowns that hang over it, are then its neighbours'.
    """
    values, weights, cells = sums.values.copy(), sums.weights.copy(), sums.cells
    has_interior = cells["interior"] > MIN_USED_SHARE * cells["mapped"]
    is_mostly_open = cells["interior_with_trees"] < cells["interior"] / 2
    # Bare: every interior cell with trees is ``overhung``, so a neighbour's crowns may explain it.
    is_bare = has_interior & is_mostly_open & (cells["interior_with_trees"] == cells["overhung"])
    values[is_bare] = 0.0
    weights.loc[is_bare, model.reconciliation_.tree_means] = 0.0
    area_values, area_weights = land.members @ values.to_numpy(), land.members @ weights.to_numpy()
    area_means = area_values / np.where(area_weights > 0, area_weights, np.nan)
    return values / weights.where(weights > 0), pd.DataFrame(area_means, columns=values.columns)


def _with_flags(areas: pd.DataFrame) -> pd.DataFrame:
    """Flag the areas that are mostly unlike the plots, or mostly of another pulse density."""
    shares = areas.reindex(columns=["extrapolated_pct", "unlike_pct", "other_density_pct"])
    return areas.assign(
        unlike=shares[["extrapolated_pct", "unlike_pct"]].max(axis=1) > FLAGGED_PCT,
        other_density=shares["other_density_pct"] > FLAGGED_PCT,
    )


def _with_sums_of_lists(
    model: Inventory, estimates: Estimates, lists: StandLists, aggregation: _Aggregation
) -> Estimates:
    """Take from the tree lists every attribute that they give, so that no two tables disagree."""
    areas, mean, listed = estimates.areas.copy(), estimates.mean.copy(), lists.index.index
    areas.loc[listed, "moved"] = lists.index["moved"]

    def of_every_area(table: pd.DataFrame) -> pd.DataFrame:
        values = aggregation.of_stands(table.reindex(areas.index).to_numpy(), like="basal_area")
        return pd.DataFrame(values, columns=table.columns)

    sums, weights = of_every_area(lists.sums), of_every_area(lists.weights)
    for attribute in model.attributes:
        if (name := attribute.name) in sums:
            mean[name] = sums[name].where(areas["cells"] > 0)
            if attribute.is_size:  # a tree mean, whose power is 2 if it is a quadratic mean
                weight = weights[name].where(weights[name] > 0)
                mean[name] = (mean[name] / weight) ** (1 / attribute.power)
    list_weights = aggregation.weights("basal_area")
    return replace(estimates, areas=areas, mean=mean, lists=lists, list_weights=list_weights)


def _with_parts_summed(
    model: Inventory, estimates: Estimates, aggregation: _Aggregation
) -> pd.DataFrame:
    """Return the means, with the parts that no tree list gives fitted into each stand's wholes.

    Canopy layers are such parts. Groups and the whole then get the sums of their stands' parts.
    """
    mean = model.reconciliation_.reconcile(estimates.mean)
    for attribute in model.attributes:
        is_from_lists = estimates.lists is not None and is_listed(attribute)
        if attribute.whole and not is_from_lists:
            values = mean[attribute.name]
            summed = aggregation.of_stands(values.to_numpy(), like=attribute.name)
            mean[attribute.name] = values.mask(values.notna(), summed)
    return mean
