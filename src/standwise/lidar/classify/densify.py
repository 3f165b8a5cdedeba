"""Grow the ground from seeds, by progressive densification of a triangulation (Axelsson 2000).

The seeds are triangulated. In each round, every triangle takes the one point within it that is
lowest among those close enough to its plane, until no triangle takes any. What is close enough
grows with the point's distance from the triangle's nearest vertex, so the limits are slopes, given
as rise over run. ``delaunay`` describes the arrays ``points``, ``vertex`` and ``twin``.

Lengths are ticks of 0.1 mm. A point is *supported* if it belongs to a group of joined points that
is too large to be noise (see ``seeds``). The *corners* are four made-up points far outside, which
enclose all the others and come first in ``points``.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import NEAREST_GROUND, TICKS
from standwise.lidar.classify.mesh import WINDOW_SIDE
from standwise.lidar.delaunay import (
    CORNER_ENTRIES,
    CORNERS,
    TRIANGLE_MASK,
    Triangulation,
    edge_areas,
    empty_triangulation,
    find_triangle,
    insert_point,
)

TOLERANCE_ABOVE, SLOPE_ABOVE, MAX_ABOVE = 0.03 * TICKS, 0.17, 1.5 * TICKS
"""A point may be above its triangle by this tolerance plus this slope (about 10°), up to the
limit."""
HILL_FACTOR = 3
"""On a steep hill, a point may be this many times as far above its triangle."""
TOLERANCE_BELOW, SLOPE_BELOW = 0.5 * TICKS, 0.4
"""A point that may be noise can be below its triangle by this tolerance plus this slope."""
SLOPE_ABOVE_EXTRAPOLATED = 0.1
"""This replaces ``SLOPE_ABOVE`` where a point is compared with ground that is extrapolated."""
MAX_EXTRAPOLATED_SLOPE = 1.5
"""The ground is not extrapolated to a point that is more steeply above or below the vertex."""

WAITING, SEED, ACCEPTED = 0, 1, 2
"""The states of a point."""

EXTRAPOLATION_PENALTY = 1
"""This is added to the score of a point that fits only the extrapolated ground."""


def densify(
    points: NDArray, is_seed: NDArray, is_supported: NDArray, on_hill: NDArray
) -> NDArray[np.bool_]:
    """Return whether each point is ground. For speed, each should be near the one before it.

    A point that is supported by its neighbours may lie any distance below the triangles. One on a
    steep hill may lie further above them than other points.
    """
    mesh = empty_triangulation(len(points), WINDOW_SIDE)
    mesh.points[CORNERS:] = points
    state = np.concatenate([np.full(CORNERS, ACCEPTED), np.where(is_seed, SEED, WAITING)])
    state = state.astype(np.uint8)
    _densify(mesh.points, mesh.vertex, mesh.twin, state, is_supported, on_hill)
    return state[CORNERS:] == ACCEPTED


@njit(cache=True, nogil=True)
def _densify(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    state: NDArray,
    is_supported: NDArray,
    on_hill: NDArray,
) -> None:
    """Insert the seeds and then, round after round, each changed triangle's best point."""
    flip_queue = np.empty(2 * len(points) + 3, np.uint32)
    triangle_of = np.zeros(len(points), np.int64)
    scores = np.empty(len(points))
    # These two have an entry for each triangle, at ``triangle >> 2``. A best point of 0 is none.
    changed_in_round = np.zeros(len(vertex) // 4, np.int32)
    best_point = np.zeros(len(vertex) // 4, np.int32)
    waiting, to_insert = np.flatnonzero(state == WAITING), np.flatnonzero(state == SEED)
    used, round_number = CORNER_ENTRIES, 0
    while len(to_insert):
        round_number += 1
        # Insert the chosen points, and mark the triangles around each as changed.
        for new in to_insert:
            x, y = points[new, 0], points[new, 1]
            triangle = find_triangle(points, vertex, twin, triangle_of[new], x, y)
            used = insert_point(points, vertex, twin, flip_queue, int(new), triangle, used)
            state[new] = ACCEPTED
            # The new point is the third vertex of every triangle around it. So crossing each
            # triangle's second edge leads once round the point.
            around = triangle
            while True:
                changed_in_round[around >> 2], best_point[around >> 2] = round_number, 0
                around = twin[around + 1] & TRIANGLE_MASK
                if around == triangle:
                    break
        # Score the waiting points whose triangles have changed, and keep each triangle's best.
        waiting_count = triangle = 0
        for point in waiting:
            if state[point] == ACCEPTED:
                continue
            waiting[waiting_count] = point
            waiting_count += 1
            if changed_in_round[triangle_of[point] >> 2] == round_number:
                # Every triangle_of starts as triangle 0, which the seeds change, so round 1 scores
                # all points. Each is then sought from the triangle of the point before it.
                start = triangle if round_number == 1 else triangle_of[point]
                x, y = points[point, 0], points[point, 1]
                triangle = triangle_of[point] = find_triangle(points, vertex, twin, start, x, y)
                scores[point] = _score(
                    points,
                    vertex,
                    twin,
                    triangle,
                    int(point),
                    is_supported[point - CORNERS],
                    on_hill[point - CORNERS],
                )
                # A score of infinity never wins, not even in a triangle that has no best yet.
                rival = best_point[triangle >> 2]
                if scores[point] < (scores[rival] if rival else np.inf):
                    best_point[triangle >> 2] = point
        waiting = waiting[:waiting_count]
        best, has_changed = best_point[: used // 4], changed_in_round[: used // 4] == round_number
        to_insert = best[has_changed & (best > 0)].astype(np.int64)


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _level_in_triangle(
    points: NDArray, vertex: NDArray, triangle: int, x: float, y: float
) -> float:
    """Return a triangle's elevation at x and y, or NaN if it touches one of the far corners."""
    a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
    ab, bc, ca = edge_areas(points, vertex, triangle, x, y)
    level = (bc * points[a, 2] + ca * points[b, 2] + ab * points[c, 2]) / (ab + bc + ca)
    return level if min(a, min(b, c)) >= CORNERS else np.nan


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _score(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    triangle: int,
    point: int,
    is_supported: bool,
    on_hill: bool,
) -> float:
    """Return the slope by which a point is above its triangle, or infinity if it is not ground.

    The point with the lowest score is taken. One that fits only the extrapolated ground has a
    penalty added to its score, so that points which fit the triangle itself come first.

    For example, a point that is 2 m from the nearest vertex may be 0.03 + 0.17 * 2 = 0.37 m above
    its triangle. At 0.2 m above it, the point's score is 0.2 / 2 = 0.1.
    """
    x, y, z = points[point, 0], points[point, 1], points[point, 2]
    nearest, nearest_squared = 0, np.inf
    for edge in range(triangle, triangle + 3):
        candidate = vertex[edge]
        squared = (points[candidate, 0] - x) ** 2 + (points[candidate, 1] - y) ** 2
        if squared < nearest_squared:
            nearest, nearest_squared = candidate, squared
    distance = math.sqrt(nearest_squared)
    height = z - _level_in_triangle(points, vertex, triangle, x, y)
    max_above = min(TOLERANCE_ABOVE + SLOPE_ABOVE * distance, MAX_ABOVE)
    if on_hill:
        max_above *= HILL_FACTOR
    max_below = np.inf if is_supported else TOLERANCE_BELOW + SLOPE_BELOW * distance
    if -max_below <= height <= max_above:
        return height / distance

    # At the edge of a cliff or of the data, the triangle is no guide. The slope behind its nearest
    # vertex is then extrapolated, by mirroring the point in that vertex.
    if (
        nearest < CORNERS
        or abs(z - points[nearest, 2]) > MAX_EXTRAPOLATED_SLOPE * distance
        or distance > NEAREST_GROUND
    ):
        return np.inf
    # A point that may be noise gets this second chance only beyond the outermost ground, where its
    # triangle touches a corner and so gives no height.
    is_beyond_ground = np.isnan(height)
    if not (is_supported or is_beyond_ground):
        return np.inf
    mirror_x, mirror_y = 2 * points[nearest, 0] - x, 2 * points[nearest, 1] - y
    mirror_triangle = find_triangle(points, vertex, twin, triangle, mirror_x, mirror_y)
    mirror_level = _level_in_triangle(points, vertex, mirror_triangle, mirror_x, mirror_y)
    # If the mirrored point is beyond the ground as well, the land is taken to be level.
    expected_rise = 0 if np.isnan(mirror_level) else points[nearest, 2] - mirror_level
    height = z - points[nearest, 2] - expected_rise
    max_above = min(TOLERANCE_ABOVE + SLOPE_ABOVE_EXTRAPOLATED * distance, MAX_ABOVE)
    if -max_below <= height <= max_above:
        return EXTRAPOLATION_PENALTY + height / distance
    return np.inf


def surface_levels(surface: Triangulation, places: NDArray) -> NDArray:
    """Return a surface's elevation under each of some points, or NaN outside its triangles.

    Unlike ``ground.ground_under``, this interpolates in triangles of any size.
    """
    return _surface_levels(surface.points, surface.vertex, surface.twin, places)


@njit(cache=True, nogil=True)
def _surface_levels(points: NDArray, vertex: NDArray, twin: NDArray, places: NDArray) -> NDArray:
    levels, triangle = np.empty(len(places)), 0
    for index, (x, y, _) in enumerate(places):
        triangle = find_triangle(points, vertex, twin, triangle, x, y)
        levels[index] = _level_in_triangle(points, vertex, triangle, x, y)
    return levels
