"""Lidar files that are only clips around plots, and so are not part of the area to inventory."""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.grid import Grid

MOST_DIAMETERS = 3
"""A clip is at most this many plot diameters across."""
OFF_CENTRE = 0.15
"""Its plot is within this share of its width from its middle."""
SAME_SIZE = 0.1


def find_clips(
    bounds: NDArray[np.float64], plots: pd.DataFrame, unit_m: float
) -> NDArray[np.bool_]:
    """Which of the files, given by their bounds, are small and centred on a plot.

    Lone files of the same size are clips too: those of plots that have left the sheet.
    """
    middle, size = (bounds[:, :2] + bounds[:, 2:]) / 2, bounds[:, 2:] - bounds[:, :2]
    width = size.max(axis=1)
    plots = plots.dropna(subset=["x", "y"])
    points = shapely.points(plots[["x", "y"]].to_numpy())
    file, plot = shapely.STRtree(points).query(
        shapely.points(middle), "dwithin", distance=OFF_CENTRE * width
    )
    diameter = 2 * np.sqrt(plots["area_m2"].to_numpy() / np.pi) / unit_m
    if "outline" in plots:
        # Subplots that lie apart reach much further than a circle of their area.
        spread = 2 * shapely.minimum_bounding_radius(plots["outline"].to_numpy())
        diameter = np.fmax(diameter, spread)
    is_clip = np.isin(np.arange(len(bounds)), file[width[file] <= MOST_DIAMETERS * diameter[plot]])
    boxes = shapely.box(*bounds.T)
    first, second = shapely.STRtree(boxes).query(boxes, "dwithin", distance=1 / unit_m)
    alike = (np.abs(size[first] - size[second]).max(axis=1) < SAME_SIZE * width[first]) & (
        first != second
    )
    # Small tiles may happen to be centred on a plot, but they adjoin others like them that are not.
    is_clip[first[alike & ~is_clip[second] & _adjoin(bounds[first], bounds[second])]] = False
    if not is_clip.any():
        return is_clip
    is_lone = ~np.isin(np.arange(len(bounds)), first[first != second])
    usual = np.median(width[is_clip])
    return is_clip | (is_lone & (np.abs(size - usual).max(axis=1) < SAME_SIZE * usual))


def clipped_land(
    bounds: NDArray[np.float64], plots: pd.DataFrame, grid: Grid
) -> shapely.Geometry | None:
    """Where the centres lie of the cells that touch a clip and are in no other file."""
    is_clip = find_clips(bounds, plots, grid.unit_m)
    if not is_clip.any():
        return None
    clips = shapely.box(*(bounds[is_clip] + grid.cell / 2 * np.array([-1, -1, 1, 1])).T)
    return shapely.union_all(clips) - shapely.union_all(shapely.box(*bounds[~is_clip].T))


def _adjoin(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each pair lies in one row or column, as tiles do."""
    width = (one[:, 2:] - one[:, :2]).max(axis=1)
    return np.abs(one[:, :2] - other[:, :2]).min(axis=1) < 0.02 * width
