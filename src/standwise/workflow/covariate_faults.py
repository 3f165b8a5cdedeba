"""Covariates left out of the plots and the land where they are on another scale."""

from collections.abc import Sequence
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
from standwise.grid import Cells, Grid
from standwise.inventory.image_check import WINDOW, ExpectedImage, shifted_plots
from standwise.inventory.model import Inventory
from standwise.lidar.metrics.table import TERRAIN
from standwise.models.areas import Land
from standwise.notes import Note, counted, listing
from standwise.sources.covariates import CovariateRaster
from standwise.sources.source import AddedSource, CellReader, Lidar

STRIDE = 3
"""A block is searched cell by cell only if a sample with this spacing looks suspect."""
FLAGGED_SHARE = 0.1
"""A stand is flagged if a covariate is left out of more than this share of it."""
CURE = (
    "Is all of it processed alike, free of cloud and of one season? Sentinel-2 images since "
    "January 2022 have 1000 added to every band."
)


def without_shifted_plots(
    X: pd.DataFrame, rasters: Sequence[CovariateRaster]
) -> tuple[pd.DataFrame, list[Note]]:
    """Make gaps of a covariate's values on plots where it is on another scale than on most."""
    notes = []
    for covariate in (raster.covariate for raster in rasters):
        if len(plots := shifted_plots(X[covariate.amounts])):
            X = X.copy()
            X.loc[plots, covariate.columns] = np.nan
            fact = (
                f"The covariate {covariate.name} is on another scale on "
                f"{counted(len(plots), 'plot')} than on the others, and is left out there: "
                f"{listing(plots)}."
            )
            notes.append(Note(fact, CURE, is_caution=True))
    return X, notes


def without_faulty_land(
    model: Inventory,
    metrics: Sequence[str],
    lidar: Lidar,
    rasters: Sequence[CovariateRaster],
    compute: Compute,
) -> tuple[CovariateRaster, ...]:
    """Return the covariates, each with the land on which it disagrees with plots and lidar."""
    plots, screened = model.plots_, []
    forested = plots[model.open_ground_.forest_share(plots) > 0]
    # Roads, water and clearings look like no forest, so only a canopy like the plots' is judged.
    least_canopy = forested[list(model.open_ground_.trusted_from)].quantile(0.1)
    # Only the canopy shapes an image. Terrain would hide a fault that follows the land.
    canopy = [name for name in metrics if name not in TERRAIN]
    for raster in rasters:
        is_used = raster.covariate.name in getattr(
            model.estimator_, "used_", model.covariates or ()
        )
        bands = forested[raster.covariate.amounts]
        expected = ExpectedImage.fit(forested[canopy], bands) if is_used and canopy else None
        if expected is None:
            screened.append(raster)
            continue
        job = partial(_search_block, expected, raster, least_canopy)
        blocks = list(lidar.blocks(canopy, WINDOW))
        found = list(run_all(job, blocks, compute, f"Checking {raster.path.name}"))
        faults = [polygon for polygons, _ in found for polygon in polygons]
        if expected.has_faint_offset(np.vstack([sample for _, sample in found])):
            faults = [shapely.box(*block.bounds) for block, _ in blocks]
        screened.append(replace(raster, left_out=shapely.union_all(faults)) if faults else raster)
    return tuple(screened)


def _search_block(
    expected: ExpectedImage,
    raster: CovariateRaster,
    least_canopy: pd.Series,
    block: Grid,
    read: CellReader,
) -> tuple[list[shapely.Geometry], NDArray]:
    """Return the faulty land of a block, and the residuals of a sample of its forest."""
    cells, metrics = read()
    window = block.padded(WINDOW)
    cells = cells.on(window)
    is_forest = (metrics.reindex(columns=least_canopy.index) >= least_canopy).all(axis=1).to_numpy()

    def residuals_at(chosen: NDArray) -> tuple[NDArray, NDArray]:
        some: Cells = cells.take(chosen)
        residuals = np.full((*window.shape, len(expected.bands)), np.nan)
        is_judged = np.zeros(window.shape, bool)
        if len(some):
            values = raster.at_cells(some, np.empty(0))
            table = metrics[chosen].reset_index(drop=True).join(values)
            residuals[some.row, some.column] = expected.residuals(table)
            is_judged[some.row, some.column] = is_forest[chosen]
        return residuals, is_judged & ~np.isnan(residuals).any(axis=2)

    residuals, is_judged = residuals_at((cells.row % STRIDE == 0) & (cells.column % STRIDE == 0))
    sample, beyond = residuals[is_judged], np.zeros(window.shape, bool)
    beyond[is_judged] = expected.is_beyond(sample)
    if ndimage.label(beyond[::STRIDE, ::STRIDE], np.ones((3, 3)))[1] == beyond.sum():
        return [], sample  # no two neighbours in the sample are beyond the limit
    faulty = expected.faulty(*residuals_at(np.ones(len(cells), bool)))
    west, _, _, north = window.bounds
    place = Affine(window.cell, 0, west, 0, -window.cell, north)
    outlines = shapes(faulty.astype(np.uint8), faulty, transform=place)
    return [shapely.geometry.shape(outline) for outline, _ in outlines], sample


def flag_faulty_land(
    areas: pd.DataFrame, land: Land, sources: Sequence[AddedSource]
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the estimates' areas with ``without_covariate`` set, and a caution for each fault."""
    is_stand = areas["kind"] == "stand"
    is_flagged, notes = pd.Series(False, areas.index), []
    for raster in sources:
        if not isinstance(raster, CovariateRaster) or raster.left_out is None:
            continue
        where = f"{shapely.area(raster.left_out) * raster.unit_m**2 / 10_000:,.0f} ha"
        if is_stand.any():
            outlines, parts = land.stand_outlines, shapely.get_parts(raster.left_out)
            stand, part = shapely.STRtree(parts).query(outlines, predicate="intersects")
            overlaps = shapely.area(shapely.intersection(outlines[stand], parts[part]))
            faulty_area = np.bincount(stand, overlaps, len(outlines))
            if not faulty_area.any():
                continue
            flagged = np.flatnonzero(faulty_area > FLAGGED_SHARE * shapely.area(outlines))
            if len(flagged):
                where = f"{counted(len(flagged), 'stand')} ({listing(areas['name'][flagged])})"
                is_flagged[flagged] = True
        fact = (
            f"{raster.path.name} is far beyond the range of the plots' values, for the canopy that "
            f"the lidar shows, in {where}. It is left out there, so those figures are less precise."
        )
        notes.append(Note(fact, CURE, is_caution=True))
    return areas.assign(without_covariate=is_flagged), notes
