"""Estimate the means, margins of error and tree lists of areas from a model's maps.

An *area* is a stand, a group of stands or the whole inventory. A *parcel* is a stand, or what its
overlaps leave of it, and areas are made of parcels (``models.areas.land``).

``estimate_areas`` takes these steps:

1. Sum the map's cells by parcel, and sample each stand's cells (``summaries``).
2. From the samples, draw the stands' errors and make their tree lists (``batches``).
3. Take the stands' means from their lists, and add them up into groups (``reconciliation``).
4. Add up the errors likewise (``joint_error``), and read every margin from them (``margins``).
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from standwise.estimation.area_arrays import AreaArrays
from standwise.estimation.batches import BatchJob
from standwise.estimation.design_check import PlotEstimates
from standwise.estimation.error_factors import error_factors
from standwise.estimation.error_sources import error_sources
from standwise.estimation.joint_error import Averaging, JointError
from standwise.estimation.margins import MARGIN, MarginJob, stock_tables
from standwise.estimation.reconciliation import Aggregation, reconciled_means
from standwise.estimation.stand_errors import StandErrors
from standwise.estimation.stand_lists import StandLists
from standwise.estimation.stock import Stock, StockTables
from standwise.estimation.summaries import ParcelSums, cores_of, stand_borders, summarise_blocks
from standwise.execution import Compute
from standwise.grid import Grid
from standwise.inventory.maps import CellMaps
from standwise.inventory.model import Inventory
from standwise.io.workspace import IN_MEMORY, Workspace
from standwise.models.areas import Land
from standwise.models.areas.overlay import overlap_areas
from standwise.models.areas.sample import MIN_USED_SHARE, sample_sizes
from standwise.models.frame import Floats, Indices
from standwise.notes import Note

FLAGGED_PCT = 50
"""An area is flagged when more than this much of it is beyond the plots."""


@dataclass(frozen=True)
class Summing:
    """How the stands were added up, from which ``selection`` prepares any other sum of them."""

    default: Inventory
    """The default model, whose errors the stands have."""
    land: Land
    aggregation: Aggregation
    borders: sparse.csr_array
    """The matrix of ``stand_borders``."""


@dataclass(frozen=True)
class Estimates:
    """The results for a set of areas, in SI units.

    The first five tables have a row for each stand, then for each group, and last for ``all``.
    """

    areas: pd.DataFrame
    """What is known of each area itself:

    - ``name``, ``kind``, ``area_ha``, ``mapped_ha``, and the mapped area in ``cells``;
    - ``straddling_cells``: the sum of the smaller parts of the cells that its boundary cuts;
    - ``is_drawn``: it is among ``Land.drawn``;
    - ``listed``: it has a tree list, as mapped stands do, or ``all`` if there are no stands;
    - ``extrapolated_pct``, and the percentages of ``Extrapolation.shares``;
    - the flags ``unlike``, ``other_density``, ``moved`` and ``without_covariate``;
    - the means of the terrain metrics, where the lidar gives any.
    """
    mean: pd.DataFrame
    se: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    """The limits of the 90% intervals."""
    error: JointError
    error_sources: pd.DataFrame | None
    """The table of ``error_sources``, if anything is mapped."""
    margins: AreaArrays
    """The arrays of ``MarginJob``, for the mapped areas."""
    summing: Summing
    lists: StandLists | None = None
    """The stands' tree lists. Like ``error`` and ``margins``, they can be read for as long as the
    workspace lasts."""
    stock: Stock | None = None
    from_plots: PlotEstimates | None = None
    """The design-based estimates of a random sample, or those of a cruise if nothing is mapped."""
    notes: list[Note] = field(default_factory=list)

    def stock_tables(self, areas: Indices) -> StockTables:
        """Return the stock tables of some mapped areas."""
        return stock_tables(self.margins, areas)


def estimate_areas(
    model: Inventory,
    maps: CellMaps,
    land: Land,
    class_width_cm: float,
    *,
    errors: StandErrors | None = None,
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
    errors
        The model of the errors. By default, it is fitted now.
    workspace
        Where samples and tree lists are kept, which for many stands should be a folder.
    compute
        Where the work runs. By default, in this process.
    """
    sums, straddling, blocks = summarise_blocks(
        model.attributes, model.canopy[0], maps, land, workspace, compute
    )
    areas = _area_table(land, sums, straddling, maps)
    parcel_means, area_means = _means_of_map(model, land, sums, maps.grid)
    of_map, stock = model.reconciliation_.reconcile(area_means), Stock.of(model)

    errors = errors or StandErrors.of(model)
    job = BatchJob(errors, maps.sources, maps.stand_ids, stock, class_width_cm, workspace)
    stand_arrays, described = job.run(blocks, areas, of_map, compute)

    aggregation = Aggregation.of(land, sums.cells["mapped"].to_numpy(), parcel_means)
    areas = areas.join(aggregation.of_stands(described))
    areas = _with_flags(_without_cut_land(areas, land, maps.cut_land, aggregation))
    lists = list_weights = None
    if model.trees is not None and stand_arrays.pieces:
        lists = StandLists.load(stand_arrays.pieces, areas["name"], model.trees)
        list_weights = aggregation.weights(like="basal_area")
        areas.loc[lists.index.index, "moved"] = lists.index["moved"]
    mean = reconciled_means(model, of_map, lists, aggregation)

    averaging = Averaging.of(model.attributes, aggregation.weights(), mean)
    factors = error_factors(errors, stand_arrays, averaging, areas, mean, of_map)
    error = JointError(stand_arrays, averaging, factors)
    margin_job = MarginJob(errors.default, error, mean, stock, list_weights, workspace)
    margins = margin_job.run(np.flatnonzero(areas["cells"] > 0), compute)
    se, low, high = (
        margins.table(name, mean.columns).reindex_like(mean).where(mean.notna()) for name in MARGIN
    )
    sources = error_sources(errors, error, mean, se) if areas["cells"].iloc[-1] > 0 else None
    summing = Summing(errors.default, land, aggregation, stand_borders(blocks, len(areas)))
    return Estimates(areas, mean, se, low, high, error, sources, margins, summing, lists, stock)


def _area_table(land: Land, sums: ParcelSums, straddling: Floats, maps: CellMaps) -> pd.DataFrame:
    """Return the first columns of ``Estimates.areas``, with no flag set."""
    size = land.members @ sums.cells["mapped"].to_numpy()
    areas = land.table(size * maps.grid.cell_area_m2 / 1e4)
    extrapolated = land.members @ sums.cells["extrapolated"]
    return areas.assign(
        cells=size,
        straddling_cells=straddling,
        moved=False,
        without_covariate=False,
        extrapolated_pct=(100 * extrapolated / np.where(size > 0, size, np.nan)).round(6),
        listed=land.is_sampled & (size > 0),
        is_drawn=areas.index.isin(land.drawn),
        sample_size=sample_sizes(land.areas["area_ha"], maps.grid, land.drawn),
    )


def _means_of_map(
    model: Inventory, land: Land, sums: ParcelSums, grid: Grid
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the map's means in each parcel, and in each area.

    A stand is set to zero if its interior has no trees of its own. Any trees in the cells on its
    boundary, and any crowns that hang over it, are then its neighbours'.
    """
    values, weights = sums.values.copy(), sums.weights.copy()
    is_bare = _is_bare(land, sums.cells, grid)
    values[is_bare] = 0.0
    weights.loc[is_bare, model.reconciliation_.tree_means] = 0.0
    area_values, area_weights = land.members @ values.to_numpy(), land.members @ weights.to_numpy()
    area_means = area_values / np.where(area_weights > 0, area_weights, np.nan)
    return values / weights.where(weights > 0), pd.DataFrame(area_means, columns=values.columns)


def _is_bare(land: Land, cells: pd.DataFrame, grid: Grid) -> pd.Series:
    """Return which parcels have no trees of their own, given their counts of ``CELL_KINDS``."""
    is_mostly_open = cells["interior_with_trees"] < cells["interior"] / 2
    # Every interior cell with trees is ``overhung``, so a neighbour's crowns may explain it.
    looks_bare = is_mostly_open & (cells["interior_with_trees"] == cells["overhung"])
    has_interior = cells["interior"] > MIN_USED_SHARE * cells["mapped"]
    # A small stand has few interior cells, so its rim must look bare too. That shows nothing of a
    # narrow stand, which a neighbour's crowns could cover.
    is_small = looks_bare & ~has_interior & (cells["wooded_rim"] == 0)
    outlines = land.parcels.loc[is_small, "outline"].to_numpy()
    core_areas = shapely.area(cores_of(outlines, grid))
    has_interior[is_small] = core_areas > MIN_USED_SHARE * shapely.area(outlines)
    return looks_bare & has_interior


def _without_cut_land(
    areas: pd.DataFrame, land: Land, cut_land: shapely.Geometry | None, aggregation: Aggregation
) -> pd.DataFrame:
    """Take the land that is known to have been cut out of the shares that are unlike the plots.

    The errors of that land stay as wide as they were, but nothing about it needs explaining.
    """
    if cut_land is None:
        return areas
    outlines = land.parcels["outline"].to_numpy()[: land.is_sampled.sum()]
    cut_pct = 100 * overlap_areas(outlines, cut_land) / shapely.area(outlines).clip(1e-9)
    shares = areas.filter(["extrapolated_pct", "unlike_pct"])
    explained = shares[land.is_sampled].clip(upper=cut_pct, axis=0)
    return areas.assign(**(shares - aggregation.of_stands(explained)).clip(0).round(6))


def _with_flags(areas: pd.DataFrame) -> pd.DataFrame:
    """Flag the areas that are mostly unlike the plots, or mostly of another pulse density."""
    shares = areas.reindex(columns=["extrapolated_pct", "unlike_pct", "other_density_pct"])
    return areas.assign(
        unlike=shares[["extrapolated_pct", "unlike_pct"]].max(axis=1) > FLAGGED_PCT,
        other_density=shares["other_density_pct"] > FLAGGED_PCT,
    )
