"""Find smooth surfaces that densification left above the ground: steep hills, mesas and roofs.

Densification climbs by shallow angles, so it stops at the foot of a steep slope. What it leaves
differs from canopy in three ways: it is smooth, few returns lie just above or below it, and it has
no ground beneath. Such a surface is ground if it has trees on it or rises from the ground around.
It is a roof if it is bare and stands clear of the ground. Slopes are given as rise over run.

*Points* are rows of x, y and z in ticks of 0.1 mm, and are the lowest return of each square metre.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.cloud import TICKS
from standwise.lidar.classify.densify import surface_levels
from standwise.lidar.classify.mesh import (
    MIN_PLANE_NEIGHBOURS,
    Mesh,
    lowest_points,
    triangulate_points,
)
from standwise.lidar.delaunay import Triangulation

CELL_SIDES = (TICKS, 2 * TICKS, 4 * TICKS, 6 * TICKS)
"""Surfaces are sought among the lowest points of cells of each of these sides. The fewer returns
reach the ground, the wider the cells must be to show it."""
MIN_MISSED_HEIGHT = TICKS // 4
"""A point that is no higher above the classified ground has not been missed."""
MAX_SURFACE_SLOPE = 3.5
"""A steeper edge between two points is a wall, and does not join them into one surface."""
MIN_HILL_SLOPE = 0.5
"""A hill is steeper than this, which no ramp to a building is."""
ON_SURFACE = TICKS // 2
"""A point within this height of a surface lies on it."""
SURFACE_NOISE = 15 * TICKS // 100
"""The scatter of returns about a bare surface."""
MIN_TREE_HEIGHT = 3 * TICKS
"""Anything lower may be undergrowth."""
MIN_SURFACE_POINTS = 12
"""A group of fewer points is not taken for a surface."""
MIN_BARE_AREA_M2 = 150
"""A smaller smooth surface may be a crown."""
MIN_WOODED_SHARE = 0.15
"""Trees give this share of the lowest returns over a surface, which walls and chimneys do not."""
HILL_MARGIN = 6 * TICKS
"""Points within this distance of missed ground are densified as points on a hill."""
MIN_CREST_SLOPE, MIN_CREST_DROP = 1.2, 6 * TICKS
"""A point is on a crest if an edge drops from it more steeply and further than this."""

FOOT_AND_TOP_QUANTILES = (0.02, 0.98)
"""These quantiles of a surface's heights stand for its foot and its top, whatever the outliers."""

MIN_ON_PER_OFF, MIN_ON_PER_GROUND_BENEATH = 3, 100
"""A solid surface has this many points on it for each that is just above it or below it, and this
many for each ground point well beneath it."""

MIN_WOODED_SHARE_ON_HILL = MIN_WOODED_SHARE / 5
"""A surface that is shaped like a hill needs fewer trees to count as ground."""

SPIKE_ROUNDS = 2
"""Spikes are sought twice, because a high one can hide a lower one beside it."""

SLOPE_QUANTILE = 0.8
"""A surface's slope is this quantile of its edges' slopes, as edges along a contour are level."""

MIN_SMOOTH_SHARE = 0.25
"""At least this share of a surface's points must be smooth."""


def find_missed_surfaces(
    points: NDArray[np.int32], is_ground: NDArray[np.bool_], ground: Triangulation
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return whether each point is ground that densification missed, and whether it is a roof.

    ``is_ground`` and its triangulation ``ground`` are what densification found.
    """
    height = _heights_above_ground(points, is_ground, ground)
    is_missed, is_roof = np.zeros((2, len(points)), np.bool_)
    for cell_side in CELL_SIDES:
        candidates = lowest_points(points, cell_side)
        candidates = candidates[_without_spikes(points[candidates])]
        candidates = candidates[~is_ground[candidates] & (height[candidates] > MIN_MISSED_HEIGHT)]
        for members, slope in _smooth_surfaces(points[candidates], cell_side):
            surface = candidates[members]
            kind = _identify_surface(surface, slope, cell_side, points, height, is_ground)
            if kind == "ground":
                is_missed[surface] = True
            elif kind == "roof":
                is_roof[surface] = True
    return is_missed, is_roof & ~is_missed


def crest_points(points: NDArray[np.int32], ground: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return those of the ``ground`` indices that are at the top of a high, steep slope.

    The crest beside such a point may have been cut off.
    """
    mesh = Mesh.of(points[ground])
    length, drop = mesh.lengths_and_drops()
    return ground[mesh.start[(drop > MIN_CREST_DROP) & (drop > MIN_CREST_SLOPE * length)]]


def near_missed_ground(
    points: NDArray[np.int32], is_missed: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return whether each point is on or beside missed ground, where the land may bend sharply."""
    if not is_missed.any():
        return is_missed
    tree = KDTree(points[is_missed, :2])
    distance, _ = tree.query(points[:, :2], distance_upper_bound=HILL_MARGIN)
    return np.isfinite(distance)


def _heights_above_ground(points: NDArray, is_ground: NDArray, ground: Triangulation) -> NDArray:
    """Return each point's height above the classified ground, or NaN if there is no ground."""
    height = points[:, 2] - surface_levels(ground, points)
    # Beyond the outermost ground, as on a hill at the lidar's edge, the nearest ground is used.
    outside = np.flatnonzero(np.isnan(height))
    if len(outside) and is_ground.any():
        _, nearest = KDTree(points[is_ground, :2]).query(points[outside, :2])
        height[outside] = points[outside, 2] - points[is_ground, 2][nearest]
    return height


def _identify_surface(
    surface: NDArray[np.int64],
    slope: float,
    cell_side: int,
    points: NDArray,
    height: NDArray,
    is_ground: NDArray,
) -> Literal["ground", "roof", "vegetation"]:
    """Return what a smooth surface is. ``surface`` has the indices of its points.

    ``height`` is each point's height above the classified ground.

    The first of these cases that applies decides:

    1. A surface that is low, has few points on it, has ground beneath or is diffuse is vegetation.
    2. One with many trees on it is ground.
    3. One that is shaped like a hill is ground if it is bare or has a few trees.
    4. One that is bare, and whose foot stands clear of the ground, is a roof.
    5. Any other is vegetation.
    """
    foot_height, top_height = np.quantile(height[surface], FOOT_AND_TOP_QUANTILES)
    if top_height < MIN_TREE_HEIGHT:  # Undergrowth can be just as smooth.
        return "vegetation"
    above = _heights_above_surface(points[surface], points, cell_side)
    inside = np.flatnonzero(~np.isnan(above))
    above = above[inside]
    on_count = np.count_nonzero(abs(above) <= ON_SURFACE)
    off_count = np.count_nonzero((abs(above) > ON_SURFACE) & (above < MIN_TREE_HEIGHT))
    ground_beneath = np.sum(is_ground[inside] & (above < -MIN_TREE_HEIGHT / 2))
    is_over_ground = ground_beneath > on_count / MIN_ON_PER_GROUND_BENEATH
    is_diffuse = MIN_ON_PER_OFF * off_count > on_count
    if on_count < MIN_SURFACE_POINTS or is_over_ground or is_diffuse:
        return "vegetation"

    # A hill rises from the ground, so its foot is in the lowest third of its height.
    is_hill = slope > MIN_HILL_SLOPE and foot_height < top_height / 3
    wooded_share = _count_scattered(points[inside[above >= MIN_TREE_HEIGHT]]) / len(inside)
    is_large = len(surface) * (cell_side / TICKS) ** 2 >= MIN_BARE_AREA_M2
    is_bare = is_large and _is_bare(points[inside], slope)
    if wooded_share > MIN_WOODED_SHARE:
        return "ground"
    if is_hill and (is_bare or wooded_share > MIN_WOODED_SHARE_ON_HILL):
        return "ground"
    stands_on_walls = foot_height > MIN_TREE_HEIGHT / 2
    return "roof" if is_bare and stands_on_walls else "vegetation"


def _without_spikes(points: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the indices of the points that are not far above the plane of their neighbours.

    Such spikes are canopy, in cells where no pulse reached the ground. Far is 1 m plus a quarter of
    the distance to the neighbours.
    """
    kept = np.arange(len(points))
    for _ in range(SPIKE_ROUNDS):
        residual, distance, _ = Mesh.of(points[kept]).local_planes()
        kept = kept[residual < TICKS + distance / 4]
    return kept


def _smooth_surfaces(
    points: NDArray[np.int32], cell_side: int
) -> list[tuple[NDArray[np.int64], float]]:
    """Return the indices and the slope of each group of joined points that is smooth.

    A point is smooth if it lies in the plane of its neighbours. A group's slope is the 80th
    percentile of those of its edges.
    """
    if len(points) < MIN_SURFACE_POINTS:
        return []
    mesh = Mesh.of(points)
    length, drop = mesh.lengths_and_drops()
    # Join the points that no wall parts, and that are at most two cells and 2 m apart.
    is_link = abs(drop) < MAX_SURFACE_SLOPE * length + SURFACE_NOISE
    is_link &= length < 2 * cell_side + 2 * TICKS
    mesh, edge_slope = mesh.with_edges(is_link), (abs(drop) / length)[is_link]

    residual, distance, roughness = mesh.local_planes()
    neighbours = mesh.neighbour_counts()
    mean_slope = np.bincount(mesh.start, edge_slope, len(points)) / np.maximum(neighbours, 1)
    # The tolerance is 0.1 m, plus from 8% of the distance on the flat to 18% of it at 45°.
    tolerance = TICKS / 10 + distance * (0.08 + 0.1 * np.minimum(mean_slope, 1))
    is_smooth = np.maximum(abs(residual), roughness) < tolerance
    is_smooth &= neighbours >= MIN_PLANE_NEIGHBOURS

    # A group is some smooth points that are joined, with their neighbours.
    starts_smooth = is_smooth[mesh.start]
    mesh, edge_slope = mesh.with_edges(starts_smooth), edge_slope[starts_smooth]
    label = mesh.components()
    size, smooth_count = np.bincount(label), np.bincount(label, is_smooth)
    surfaces = []
    # Chance makes single points smooth, but their neighbours then far outnumber them.
    for group in np.flatnonzero(
        (size >= MIN_SURFACE_POINTS) & (smooth_count >= MIN_SMOOTH_SHARE * size)
    ):
        slope = float(np.quantile(edge_slope[label[mesh.start] == group], SLOPE_QUANTILE))
        surfaces.append((np.flatnonzero(label == group), slope))
    return surfaces


def _count_scattered(points: NDArray[np.int32]) -> int:
    """Count the points that are not level with their nearest neighbour.

    Returns from trees are scattered in this way, and those from a building's upper storey are not.
    """
    if len(points) < 2:
        return 0
    _, self_and_nearest = KDTree(points[:, :2]).query(points[:, :2], 2)
    nearest = self_and_nearest[:, 1]
    return int(np.count_nonzero(abs(points[:, 2] - points[nearest, 2]) > ON_SURFACE))


def _heights_above_surface(
    surface_points: NDArray[np.int32], points: NDArray[np.int32], cell_side: int
) -> NDArray:
    """Return each point's height above a surface, or NaN if it is not over or under the surface."""
    surface_xy = surface_points[:, :2]
    (left, top), (right, bottom) = surface_xy.min(axis=0), surface_xy.max(axis=0)
    x, y = points[:, 0], points[:, 1]
    near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
    distance, _ = KDTree(surface_xy).query(points[near, :2])
    # The surface has a point in each cell, so a point that is much further lies beyond its edge.
    near = near[distance <= cell_side + TICKS / 2]
    level = surface_levels(triangulate_points(surface_points), points[near])
    heights = np.full(len(points), np.nan)
    heights[near] = points[near, 2] - level
    return heights


def _is_bare(points: NDArray[np.int32], slope: float) -> bool:
    """Return whether points are as smooth as bare ground of this slope, which no canopy is."""
    residual = Mesh.of(points).local_planes().residual
    # Errors of position become errors of height on a slope, so the limit grows above a slope of
    # 0.5.
    max_residual = SURFACE_NOISE / 2 * max(1, 2 * slope)
    return bool(np.median(abs(residual)) < max_residual)
