"""Find the trees of one window of a survey, in its returns or in its canopy raster.

A *window* is a rectangle of pixels, and it owns the trees whose tops lie in it. It is searched
together with a *margin* of pixels on every side, which holds all that can change those trees.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS, Box
from standwise.grid import Grid
from standwise.lidar.metrics.surface import filter_3x3
from standwise.lidar.trees.candidates import search_reach
from standwise.lidar.trees.crowns import (
    NO_CROWN,
    SURFACE_REACH,
    closed_surface,
    crown_reach,
    grow_crowns,
    with_holes_closed,
)
from standwise.lidar.trees.foliage import NO_HEIGHT, Foliage, Ticks
from standwise.lidar.trees.search import NEIGHBOURHOOD_M2
from standwise.lidar.trees.tops import Tops, tops_in_cloud, tops_in_raster

CLOUD_PIXEL = TICKS // 2
"""The side of the pixels by which a cloud's returns are sorted, and its crowns drawn."""


@dataclass(frozen=True)
class WindowTrees:
    """The trees of a window, with the coordinates of their tops in metres east and north."""

    x_m: NDArray[np.float64]
    y_m: NDArray[np.float64]
    height_m: NDArray[np.float64]
    crown_area_m2: NDArray[np.float64]
    """The area that is seen from above. That of an overtopped tree is the circle out to the nearest
    higher foliage in its own layer."""
    is_overtopped: NDArray[np.bool_]
    tallest_near_m: NDArray[np.float64]
    """The height of the tallest tree on ``NEIGHBOURHOOD_M2`` around the tree, itself included."""
    taller_near: NDArray[np.int32]
    """The number of taller trees there."""
    crowns: NDArray[np.int32]
    """The number of the tree that each pixel belongs to, in the window and its margin. It is
    ``NO_CROWN`` in other windows' crowns too. An overtopped tree has no pixels."""


def margin_pixels(pixel: int) -> int:
    """Return the width of the margin that a window needs.

    A crown reaches out from its top, where it meets crowns whose tops are as far away again. Those
    tops depend on the foliage around them, and one more pixel is smoothed or tested for data.
    """
    return 2 * crown_reach(pixel) + max(search_reach(pixel), SURFACE_REACH) + 2


def trees_in_cloud(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    is_scanned: NDArray[np.bool_],
    box: Box,
    *,
    min_height_m: float,
    ceiling: int,
) -> WindowTrees:
    """Return the trees of a window from its returns, leaving out those above ``ceiling`` ticks.

    ``box`` is the window with its margin, and ``is_scanned`` has its pixels of ``CLOUD_PIXEL``. The
    returns lie in the box, and count ticks east and south from its north-west corner.
    """
    rows, columns = is_scanned.shape
    foliage = Foliage.of_returns(x, y, height, CLOUD_PIXEL, (rows, columns), ceiling)
    tops = tops_in_cloud(foliage, round(min_height_m * TICKS))
    surface = closed_surface(foliage.highest, is_scanned)
    east = foliage.x[tops.index].astype(np.int64) + box.left
    south = foliage.y[tops.index].astype(np.int64) + box.top
    tops_m = np.array([east, -south, foliage.height[tops.index]]) / TICKS
    return _with_crowns(foliage, tops, tops_m, surface, is_scanned)


def trees_in_raster(heights_m: NDArray, pixels: Grid, *, min_height_m: float) -> WindowTrees:
    """Return the trees of a window from the canopy heights on its pixels, with the margin."""
    foliage = Foliage.of_raster(heights_m, round(pixels.cell_m * TICKS))
    tops = tops_in_raster(foliage, round(min_height_m * TICKS))
    # Smoothing lowers a top, so its height is taken from the raster as it was.
    at_tops = foliage.y[tops.index] // foliage.pixel, foliage.x[tops.index] // foliage.pixel
    height_m = np.maximum(heights_m[at_tops].astype(np.float64), min_height_m)
    tops_m = np.array([*np.multiply(pixels.centres(*at_tops), pixels.unit_m), height_m])
    surface, is_scanned = foliage.highest, foliage.highest > NO_HEIGHT
    if not is_scanned.all():
        # A fine raster of sparse lidar has holes all over, which are not the edge of the data.
        is_scanned = with_holes_closed(is_scanned)
        surface = np.where(surface > NO_HEIGHT, surface, closed_surface(surface, is_scanned))
    return _with_crowns(foliage, tops, tops_m, surface, is_scanned)


def _with_crowns(
    foliage: Foliage, tops: Tops, tops_m: NDArray, surface: Ticks, is_scanned: NDArray[np.bool_]
) -> WindowTrees:
    """Grow the crowns of all the tops, and return the trees that the window owns.

    ``tops_m`` has a row for each of the tops' x, y and height.
    """
    pixel, (rows, columns) = foliage.pixel, surface.shape
    row, column = foliage.y[tops.index] // pixel, foliage.x[tops.index] // pixel
    place = row.astype(np.int64) * columns + column
    seen = np.flatnonzero(~tops.is_overtopped)
    crowns = grow_crowns(surface, pixel, place[seen], foliage.height[tops.index[seen]])
    area_m2 = np.pi * tops.layer_clearance_m**2
    pixel_counts = np.bincount(crowns.ravel() - NO_CROWN, minlength=len(seen) + 1)[1:]
    area_m2[seen] = pixel_counts * (pixel / TICKS) ** 2

    # A maximum on the very edge of the data is most often the flank of a tree that stands beyond.
    is_owned = filter_3x3(is_scanned.ravel(), columns, np.logical_and)[place]
    margin = margin_pixels(pixel)
    is_owned &= (margin <= row) & (row < rows - margin)
    is_owned &= (margin <= column) & (column < columns - margin)
    # The appended number serves the pixels without a crown, whose index is -1.
    numbers = np.append(np.where(is_owned, np.cumsum(is_owned) - 1, NO_CROWN)[seen], NO_CROWN)
    radius = np.sqrt(NEIGHBOURHOOD_M2 / np.pi) * TICKS / pixel
    tallest_near_m, taller_near = _taller_neighbours(row, column, tops_m[2], radius, columns)
    x_m, y_m, height_m = tops_m[:, is_owned]
    return WindowTrees(
        x_m=x_m,
        y_m=y_m,
        height_m=height_m,
        crown_area_m2=area_m2[is_owned],
        is_overtopped=tops.is_overtopped[is_owned],
        tallest_near_m=tallest_near_m[is_owned],
        taller_near=taller_near[is_owned],
        crowns=numbers.astype(np.int32)[crowns],
    )


@njit(cache=True, nogil=True)
def _taller_neighbours(
    row: NDArray, column: NDArray, height_m: NDArray, radius: float, columns: int
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return the greatest height within a radius of each top, and the number of taller tops there.

    The radius is in pixels, and the tops are in the order of their pixels.
    """
    place = row.astype(np.int64) * columns + column
    tallest, taller = height_m.copy(), np.zeros(len(place), np.int32)
    # Each pair is met once, from the top that comes first.
    for down in range(int(radius) + 1):
        half_width = int(np.sqrt(radius**2 - down**2))
        # The stretch of pixels moves on with each top, and so does the first top within it.
        first = 0
        for top in range(len(place)):
            middle = place[top] + down * columns
            while first < len(place) and place[first] < middle - half_width:
                first += 1
            other = max(first, top + 1)
            while other < len(place) and place[other] <= middle + half_width:
                tallest[top] = max(tallest[top], height_m[other])
                tallest[other] = max(tallest[other], height_m[top])
                taller[top] += height_m[other] > height_m[top]
                taller[other] += height_m[top] > height_m[other]
                other += 1
    return tallest, taller
