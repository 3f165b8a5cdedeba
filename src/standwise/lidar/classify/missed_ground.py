"""Smooth surfaces that densification left above the ground: steep hills, mesas and roofs.

Densification climbs by shallow angles, so it stops at the foot of a steep slope. What it leaves
is told from canopy by being a smooth, sharp floor to the returns, with no ground beneath.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.cloud import TICKS
from standwise.lidar.classify.densify import levels
from standwise.lidar.classify.mesh import Mesh, surface_of
from standwise.lidar.classify.seeds import lowest_of
from standwise.lidar.delaunay import Triangulation

CELLS = (TICKS, 2 * TICKS, 4 * TICKS, 6 * TICKS)
"""The fewer returns reach the ground, the wider the cells whose lowest ones show it."""
STEEPEST, HILLSIDE = 3.5, 0.5
"""Gradients: the most within a surface, and the least of a bare hill, which no ramp reaches."""
LEFT_ABOVE, ON_FLOOR, SHARP, TREE = TICKS // 4, TICKS // 2, 15 * TICKS // 100, 3 * TICKS
FEWEST_POINTS, SMALLEST_BARE_M2 = 12, 150
BESIDE = 6 * TICKS
STEEP, STEEP_FALL = 1.2, 6 * TICKS
WOODED = 0.15
"""Trees give this share of the lowest returns over a floor, which walls and chimneys do not."""


def missed_floors(
    points: NDArray[np.int32], is_ground: NDArray[np.bool_], surface: Triangulation
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which lowest returns are ground that ``surface`` missed, and which are roofs."""
    height = points[:, 2] - levels(surface.points, surface.vertex, surface.twin, points)
    # Beyond the outermost ground, as on a hill at the lidar's edge, the nearest ground serves.
    if len(outside := np.flatnonzero(np.isnan(height))) and is_ground.any():
        nearest = KDTree(points[is_ground, :2]).query(points[outside, :2])[1]
        height[outside] = points[outside, 2] - points[is_ground, 2][nearest]
    is_missed, is_roof = np.zeros((2, len(points)), np.bool_)
    for cell in CELLS:
        left = lowest_of(points, cell)
        left = left[_without_spikes(points[left])]
        left = left[~is_ground[left] & (height[left] > LEFT_ABOVE)]
        for sheet, gradient in _smooth_sheets(points[left], cell):
            sheet = left[sheet]
            low, high = np.quantile(height[sheet], [0.02, 0.98])
            if high < TREE:  # undergrowth can be as smooth
                continue
            above = _heights_above(points[sheet], points, cell)
            inside = np.flatnonzero(~np.isnan(above))
            above = above[inside]
            floor = np.count_nonzero(abs(above) <= ON_FLOOR)
            blur = np.count_nonzero((abs(above) > ON_FLOOR) & (above < TREE))
            is_pierced = np.sum(is_ground[inside] & (above < -TREE / 2)) > floor / 100
            if floor < FEWEST_POINTS or is_pierced or 3 * blur > floor:
                continue
            # A hill rises from the ground, and a roof stands on walls.
            is_hill = gradient > HILLSIDE and low < high / 3
            wooded = _count_scattered(points[inside[above >= TREE]]) / len(inside)
            is_large = len(sheet) * (cell / TICKS) ** 2 >= SMALLEST_BARE_M2
            is_bare = is_large and _is_sharp(points[inside], gradient)
            if wooded > WOODED or (is_hill and (is_bare or wooded > WOODED / 5)):
                is_missed[sheet] = True
            elif is_bare and low > TREE / 2:
                is_roof[sheet] = True
    return is_missed, is_roof & ~is_missed


def steep_ground(points: NDArray[np.int32], ground: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the ground points at the top of high, steep slopes, whose crests may be cut off."""
    mesh = Mesh.of(points[ground])
    length, fall = mesh.steps()
    return ground[mesh.start[(fall > STEEP_FALL) & (fall > STEEP * length)]]


def near_floors(points: NDArray[np.int32], is_floor: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the points on or beside missed floors, where the ground may bend sharply."""
    if not is_floor.any():
        return is_floor
    tree = KDTree(points[is_floor, :2])
    return np.isfinite(tree.query(points[:, :2], distance_upper_bound=BESIDE)[0])


def _without_spikes(points: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the points less those far above their neighbours: canopy, where no pulse got down."""
    kept = np.arange(len(points))
    for _ in range(2):
        bulge, distance, _ = Mesh.of(points[kept]).bulges()
        kept = kept[bulge < TICKS + distance / 4]
    return kept


def _smooth_sheets(points: NDArray[np.int32], cell: int) -> list[tuple[NDArray[np.int64], float]]:
    """Return groups of joined points that lie in their neighbours' planes, with their gradients."""
    if len(points) < FEWEST_POINTS:
        return []
    mesh = Mesh.of(points)
    length, fall = mesh.steps()
    is_link = (abs(fall) < STEEPEST * length + SHARP) & (length < 2 * cell + 2 * TICKS)
    mesh, gradient = mesh.only(is_link), (abs(fall) / length)[is_link]
    bulge, distance, roughness = mesh.bulges()
    degrees = mesh.degrees()
    steepness = np.bincount(mesh.start, gradient, len(points)) / np.maximum(degrees, 1)
    slack = TICKS / 10 + distance * (0.08 + 0.1 * np.minimum(steepness, 1))
    is_smooth = (np.maximum(abs(bulge), roughness) < slack) & (degrees >= 5)
    is_kept = is_smooth[mesh.start]
    mesh, gradient = mesh.only(is_kept), gradient[is_kept]
    label = mesh.components()
    size, smooth = np.bincount(label), np.bincount(label, is_smooth)
    # Chance makes single points smooth, and their neighbours then outnumber them.
    found = np.flatnonzero((size >= FEWEST_POINTS) & (4 * smooth >= size))
    return [
        (
            np.flatnonzero(label == each),
            float(np.quantile(gradient[label[mesh.start] == each], 0.8)),
        )
        for each in found
    ]


def _count_scattered(points: NDArray[np.int32]) -> int:
    """Count the points that are not level with their nearest, as an upper storey's would be."""
    if len(points) < 2:
        return 0
    nearest = KDTree(points[:, :2]).query(points[:, :2], 2)[1][:, 1]
    return int(np.count_nonzero(abs(points[:, 2] - points[nearest, 2]) > ON_FLOOR))


def _heights_above(sheet: NDArray[np.int32], points: NDArray[np.int32], cell: int) -> NDArray:
    """Return each point's height above a sheet, or NaN if it is not among the sheet's points."""
    low, high = sheet[:, :2].min(axis=0), sheet[:, :2].max(axis=0)
    x, y = points[:, 0], points[:, 1]
    near = np.flatnonzero((x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1]))
    near = near[KDTree(sheet[:, :2]).query(points[near, :2])[0] <= cell + TICKS / 2]
    surface, heights = surface_of(sheet), np.full(len(points), np.nan)
    level = levels(surface.points, surface.vertex, surface.twin, points[near])
    heights[near] = points[near, 2] - level
    return heights


def _is_sharp(points: NDArray[np.int32], gradient: float) -> bool:
    """Return whether the points are as smooth as bare ground is, and no canopy."""
    bulge, _, _ = Mesh.of(points).bulges()
    return bool(np.median(abs(bulge)) < SHARP / 2 * max(1, 2 * gradient))
