"""Recognise lidar files that are only clips around plots, and not part of the area to inventory.

Files are given by their *bounds*: an array with a row of west, south, east and north for each, in
the units of the CRS.
"""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.grid import Grid

MAX_PLOT_DIAMETERS = 3
"""A clip is at most this many plot diameters across."""
MAX_OFF_CENTRE = 0.15
"""A clip's plot is within this share of the clip's width from its middle."""
SIZE_TOLERANCE = 0.1
"""Files have the same size if their sides differ by less than this share of their width."""
ALIGNMENT_TOLERANCE = 0.02
"""Files are in one row or column if their edges differ by less than this share of their width."""
MAX_GAP_M = 1
"""Files that are at most this far apart are neighbours."""


def find_clips(
    bounds: NDArray[np.float64], plots: pd.DataFrame, unit_m: float
) -> NDArray[np.bool_]:
    """Return whether each file is a clip, which means that it is small and centred on a plot.

    A file of the same size that has no neighbour is a clip too. Its plot has presumably been
    removed from the sheet.
    """
    south_west, north_east = bounds[:, :2], bounds[:, 2:]
    sides = north_east - south_west
    width = sides.max(axis=1)
    is_clip = _is_small_and_centred((south_west + north_east) / 2, width, plots, unit_m)

    # List each two neighbouring files, in both orders.
    boxes = shapely.box(*bounds.T)
    file, neighbour = shapely.STRtree(boxes).query(boxes, "dwithin", distance=MAX_GAP_M / unit_m)
    is_other = file != neighbour
    file, neighbour = file[is_other], neighbour[is_other]

    # A small tile may happen to be centred on a plot, but it adjoins others like it that are not.
    size_difference = np.abs(sides[file] - sides[neighbour]).max(axis=1)
    is_same_size = size_difference < SIZE_TOLERANCE * width[file]
    # Tiles in one row share their south edge, and tiles in one column their west edge.
    misalignment = np.abs(south_west[file] - south_west[neighbour]).min(axis=1)
    is_aligned = misalignment < ALIGNMENT_TOLERANCE * width[file]
    adjoins_tile = is_same_size & is_aligned & ~is_clip[neighbour]
    is_clip[file[adjoins_tile]] = False
    if not is_clip.any():
        return is_clip

    has_no_neighbour = ~np.isin(np.arange(len(bounds)), file)
    clip_width = np.median(width[is_clip])
    has_clip_size = np.abs(sides - clip_width).max(axis=1) < SIZE_TOLERANCE * clip_width
    return is_clip | (has_no_neighbour & has_clip_size)


def clipped_land(
    bounds: NDArray[np.float64], plots: pd.DataFrame, grid: Grid
) -> shapely.Geometry | None:
    """Return the land that only clips cover, or None if there are no clips.

    The clips are widened by half a cell, so the land holds the centre of any cell that touches one.
    """
    is_clip = find_clips(bounds, plots, grid.unit_m)
    if not is_clip.any():
        return None
    widened_bounds = bounds[is_clip] + grid.cell / 2 * np.array([-1, -1, 1, 1])
    clips, tiles = shapely.box(*widened_bounds.T), shapely.box(*bounds[~is_clip].T)
    return shapely.union_all(clips) - shapely.union_all(tiles)


def _is_small_and_centred(
    middle: NDArray[np.float64], width: NDArray[np.float64], plots: pd.DataFrame, unit_m: float
) -> NDArray[np.bool_]:
    """Return whether each file has a plot near its middle, and is little wider than that plot."""
    plots = plots.dropna(subset=["x", "y"])
    plot_index = shapely.STRtree(shapely.points(plots[["x", "y"]].to_numpy()))
    file, plot = plot_index.query(
        shapely.points(middle), "dwithin", distance=MAX_OFF_CENTRE * width
    )
    diameter = 2 * np.sqrt(plots["area_m2"].to_numpy() / np.pi) / unit_m
    if "outline" in plots:
        # Subplots that lie apart reach much further than a circle of their area.
        spread = 2 * shapely.minimum_bounding_radius(plots["outline"].to_numpy())
        diameter = np.fmax(diameter, spread)
    is_small = width[file] <= MAX_PLOT_DIAMETERS * diameter[plot]
    return np.isin(np.arange(len(width)), file[is_small])
