"""Leave a covariate out of the plots and the land where it is on another scale than elsewhere.

``inventory/image_check.py`` recognises such faults. This module searches the plots and the blocks
of cells for them, turns them into gaps, and tells the user.

A *fault* is, for example, a cloud, or a part of a mosaic that was processed otherwise. A cell's
*residuals* are how far its bands lie from the values that its canopy metrics predict. A cell is
*judged* if it is forest and has residuals, and *suspect* if those are large. A covariate's
*amounts* are its bands that are not classes.

An ``ExpectedImage`` is the model, fitted on the forested plots, that predicts the bands from the
canopy metrics. A block is read with a margin of ``WINDOW`` cells, and the two together are its
*window*.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import shapes
from scipy import ndimage

from standwise.execution import Compute, run_all
from standwise.grid import Grid
from standwise.inventory.image_check import WINDOW, ExpectedImage, shifted_plots
from standwise.inventory.model import Inventory
from standwise.lidar.metrics.table import TERRAIN
from standwise.models.areas import Land
from standwise.models.areas.overlay import overlap_areas
from standwise.notes import Note, counted, listing
from standwise.sources.covariates import CovariateRaster
from standwise.sources.source import CellReader, Lidar

SAMPLE_SPACING = 3
"""A block is searched cell by cell only if a sample with this spacing looks suspect."""
MAX_UNFLAGGED_SHARE = 0.1
"""A stand is flagged if a covariate is left out of more than this share of it."""
JUDGED_CANOPY_QUANTILE = 0.1
"""Cells are judged if their canopy reaches this quantile of the forested plots' canopies."""
ADVICE = (
    "Is all of it processed alike, free of cloud and of one season? Sentinel-2 images since "
    "January 2022 have 1000 added to every band."
)


def without_shifted_plots(
    X: pd.DataFrame, rasters: Sequence[CovariateRaster]
) -> tuple[pd.DataFrame, list[Note]]:
    """Make gaps of a covariate's values on plots where it is on another scale than on most."""
    notes = []
    for covariate in (raster.covariate for raster in rasters):
        plots = shifted_plots(X[covariate.amounts])
        if len(plots):
            X = X.copy()
            X.loc[plots, covariate.columns] = np.nan
            fact = (
                f"The covariate {covariate.name} is on another scale on "
                f"{counted(len(plots), 'plot')} than on the others, and is left out there: "
                f"{listing(plots)}."
            )
            notes.append(Note(fact, ADVICE, is_caution=True))
    return X, notes


def without_faulty_land(
    model: Inventory,
    metrics: Sequence[str],
    lidar: Lidar,
    rasters: Sequence[CovariateRaster],
    compute: Compute,
) -> tuple[CovariateRaster, ...]:
    """Return the covariates, each with ``left_out`` set to the land on which it has a fault."""
    plots = model.plots_
    forested = plots[model.open_ground_.forest_share(plots) > 0]
    # Roads, water and clearings look like no forest, so only a canopy like the plots' is judged.
    # The keys of ``trusted_from`` are the names of the metrics of canopy height and cover.
    min_canopy = forested[list(model.open_ground_.trusted_from)].quantile(JUDGED_CANOPY_QUANTILE)
    # Only the canopy shapes an image. Terrain would hide a fault that follows the land.
    canopy = [name for name in metrics if name not in TERRAIN]
    # An estimator that screens covariates lists those that it kept.
    used_names = getattr(model.estimator_, "used_", model.covariates or ())
    screened = []
    for raster in rasters:
        expected = None
        if canopy and raster.covariate.name in used_names:
            expected = ExpectedImage.fit(forested[canopy], forested[raster.covariate.amounts])
        if expected is None:
            screened.append(raster)
            continue
        faults = _find_faults(expected, raster, min_canopy, lidar, canopy, compute)
        screened.append(replace(raster, left_out=shapely.union_all(faults)) if faults else raster)
    return tuple(screened)


def _find_faults(
    expected: ExpectedImage,
    raster: CovariateRaster,
    min_canopy: pd.Series,
    lidar: Lidar,
    canopy_metrics: list[str],
    compute: Compute,
) -> list[shapely.Geometry]:
    """Search every block, and return polygons of the land on which a raster has a fault."""
    search = partial(_search_block, expected, raster, min_canopy)
    blocks = list(lidar.blocks(canopy_metrics, WINDOW))
    results = list(run_all(search, blocks, compute, f"Checking {raster.path.name}"))
    sampled_residuals = np.vstack([sample for _, sample in results])
    if expected.has_faint_offset(sampled_residuals):
        # The whole raster is shifted, though too little for single cells to show it.
        return [shapely.box(*block.bounds) for block, _ in blocks]
    return [polygon for polygons, _ in results for polygon in polygons]


def _search_block(
    expected: ExpectedImage,
    raster: CovariateRaster,
    min_canopy: pd.Series,
    block: Grid,
    read: CellReader,
) -> tuple[list[shapely.Geometry], NDArray]:
    """Return the faulty land of a block, and the residuals of a sample of its forest."""
    cells, metrics = read()
    window = block.padded(WINDOW)
    cells = cells.on(window)
    is_forest = (metrics.reindex(columns=min_canopy.index) >= min_canopy).all(axis=1).to_numpy()

    def residuals_at(chosen: NDArray) -> tuple[NDArray, NDArray]:
        """Return grids of the chosen cells' residuals, and of whether each can be judged."""
        subset = cells.take(chosen)
        residuals = np.full((*window.shape, len(expected.bands)), np.nan)
        is_judged = np.zeros(window.shape, bool)
        if len(subset):
            values = raster.at_cells(subset, np.empty(0))
            table = metrics[chosen].reset_index(drop=True).join(values)
            residuals[subset.row, subset.column] = expected.residuals(table)
            is_judged[subset.row, subset.column] = is_forest[chosen]
        return residuals, is_judged & ~np.isnan(residuals).any(axis=2)

    # A sparse sample of the cells is judged first, and all cells only if it points to a fault.
    is_sampled = (cells.row % SAMPLE_SPACING == 0) & (cells.column % SAMPLE_SPACING == 0)
    sampled_residuals, is_in_sample = residuals_at(is_sampled)
    sample = sampled_residuals[is_in_sample]
    is_suspect = np.zeros(window.shape, bool)
    is_suspect[is_in_sample] = expected.is_suspect(sample)
    if _are_all_isolated(is_suspect):
        return [], sample  # A fault would make neighbours in the sample suspect together.

    residuals, is_judged = residuals_at(np.ones(len(cells), bool))
    return _outlines_of(expected.faulty_cells(residuals, is_judged), window), sample


def _are_all_isolated(is_suspect: NDArray) -> bool:
    """Return whether no two suspect cells of the sample are neighbours in the sample."""
    sample_is_suspect = is_suspect[::SAMPLE_SPACING, ::SAMPLE_SPACING]
    _, patch_count = ndimage.label(sample_is_suspect, structure=np.ones((3, 3)))
    # There are as many patches as suspect cells only if every patch is a single cell.
    return bool(patch_count == is_suspect.sum())


def _outlines_of(faulty: NDArray, window: Grid) -> list[shapely.Geometry]:
    """Return a polygon for each patch of faulty cells in a window."""
    west, _, _, north = window.bounds
    transform = Affine(window.cell, 0, west, 0, -window.cell, north)
    outlines = shapes(faulty.astype(np.uint8), faulty, transform=transform)
    return [shapely.geometry.shape(outline) for outline, _ in outlines]


def flag_faulty_land(
    areas: pd.DataFrame, land: Land, faulty_land: Mapping[str, shapely.Geometry], unit_m: float
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the estimates' areas with ``without_covariate`` set, and a caution for each fault.

    ``faulty_land`` is that of ``CellMaps``, and ``unit_m`` is the length of a unit of its CRS.
    """
    is_stand = areas["kind"] == "stand"
    is_flagged, notes = pd.Series(False, areas.index), []
    for name, left_out in faulty_land.items():
        where = f"{shapely.area(left_out) * unit_m**2 / 10_000:,.0f} ha"
        if is_stand.any():
            outlines = land.stand_outlines
            faulty_area = overlap_areas(outlines, left_out)
            if not faulty_area.any():
                continue
            # The stands come first in ``areas``, so a stand's position is also its row.
            flagged = np.flatnonzero(faulty_area > MAX_UNFLAGGED_SHARE * shapely.area(outlines))
            if len(flagged):
                where = f"{counted(len(flagged), 'stand')} ({listing(areas['name'][flagged])})"
                is_flagged[flagged] = True
        fact = (
            f"{name} is far beyond the range of the plots' values, for the canopy that "
            f"the lidar shows, in {where}. It is left out there, so those figures are less precise."
        )
        notes.append(Note(fact, ADVICE, is_caution=True))
    return areas.assign(without_covariate=is_flagged), notes
