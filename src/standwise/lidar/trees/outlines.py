"""Draw the outlines of crowns."""

from itertools import chain

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import features

from standwise.grid import Grid
from standwise.lidar.trees.crowns import NO_CROWN
from standwise.lidar.trees.detection import WindowTrees

SEGMENTS_PER_QUARTER = 6
"""The circle of an overtopped crown has four times this many sides."""


def crown_outlines(trees: WindowTrees, pixels: Grid) -> NDArray[np.object_]:
    """Return a multipolygon in metres for each tree, with the tree's crown area.

    ``pixels`` is the grid of the window with its margin. A crown follows the edges of its pixels,
    and has several parts if some of them touch only at corners. An overtopped crown is a circle.
    """
    parts, tree_of_part = _traced(trees.crowns, pixels)
    overtopped = np.flatnonzero(trees.is_overtopped)
    # A regular polygon needs a slightly longer radius than a circle of the same area.
    sides = 4 * SEGMENTS_PER_QUARTER
    radius_m = np.sqrt(trees.crown_area_m2[overtopped] / (sides / 2 * np.sin(2 * np.pi / sides)))
    tops = shapely.points(trees.x_m[overtopped], trees.y_m[overtopped])
    parts = np.append(parts, shapely.buffer(tops, radius_m, quad_segs=SEGMENTS_PER_QUARTER))
    tree_of_part = np.append(tree_of_part, overtopped)
    order = np.argsort(tree_of_part)
    # Normalising makes the order of parts and corners the same in every window.
    return shapely.normalize(shapely.multipolygons(parts[order], indices=tree_of_part[order]))


def _traced(crowns: NDArray[np.int32], pixels: Grid) -> tuple[NDArray[np.object_], NDArray]:
    """Return a polygon for each patch of pixels with the same tree, and the number of that tree."""
    corners: list[float] = []
    ring_ends, polygon_ends, tree_of_part = [0], [0], []
    for polygon, tree in features.shapes(crowns, mask=crowns != NO_CROWN, connectivity=4):
        for ring in polygon["coordinates"]:
            corners += chain.from_iterable(ring)
            ring_ends.append(len(corners) // 2)
        polygon_ends.append(len(ring_ends) - 1)
        tree_of_part.append(int(tree))
    column, row = np.reshape(corners, (-1, 2)).T
    # A pixel's north-west corner lies half a row and half a column before its centre.
    corners_m = np.column_stack(pixels.centres(row - 0.5, column - 0.5)) * pixels.unit_m
    ends = np.array(ring_ends), np.array(polygon_ends)
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, corners_m, ends)
    return polygons, np.array(tree_of_part, np.int64)
