"""Interpolate the ground's elevation in a triangulated irregular network (TIN) of ground returns.

Interpolation is linear within a *small* triangle, which is one whose circumradius is at most
``TRIANGLE_RADIUS``. Larger triangles span gaps or the edge of the data, so there the nearest ground
return is used. ``delaunay`` describes the arrays ``points``, ``vertex`` and ``twin``.

A search through the triangulation starts from a *hint*: what was last found in the same cell of a
coarse grid. That keeps searches short, in whatever order the points come. A point's cell is its
coordinates shifted right by ``shift`` bits, and -1 means that a cell has no hint.

Lengths are ticks of 0.1 mm. ``& NON_NEGATIVE`` changes no index: it only spares the compiler a
test. Entries of ``points`` below ``CORNERS`` are the four far corners, and not ground returns.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import NEAREST_GROUND, TRIANGLE_RADIUS
from standwise.lidar.delaunay import (
    CORNERS,
    NON_NEGATIVE,
    TRIANGLE_MASK,
    Triangulation,
    edge_areas,
    next_edge,
)

NO_GROUND = -(2**30)
"""The elevation of a place whose ground is unknown. It is far below any real one."""
WALKS_PER_BATCH = 128
"""The number of points whose triangles ``_find_triangles`` seeks at the same time."""

# These two are slightly off round numbers, so that rounding errors cannot decide the ties that
# gridded data have.
MAX_SQUARED_DIAMETER = 4.000001 * TRIANGLE_RADIUS**2
"""The square of the largest circumcircle's diameter, for a small triangle."""
ROUNDING_HALF = 0.500123
"""Added before ``floor``, this rounds to the nearest tick."""

Terrain = Callable[[NDArray[np.int32], NDArray[np.int32]], NDArray[np.int32]]
"""A function of x and y that returns the ground's elevation there in ticks, or ``NO_GROUND``."""

QUERIES_PER_HINT = 4
"""The grid has a hint for each ground return, or for this many queried points if that is finer."""


def ground_under(
    surface: Triangulation, x: NDArray[np.int32], y: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return the ground's elevation under each point, in ticks.

    It is linear within a small triangle. Elsewhere it is that of the nearest ground return within
    ``NEAREST_GROUND``, or else ``NO_GROUND``.
    """
    elevation = np.full(len(x), NO_GROUND, np.int32)
    points, vertex, twin = surface.points, surface.vertex, surface.twin
    has_no_ground_returns = len(points) == CORNERS
    if has_no_ground_returns or not len(x):
        return elevation
    span = int(points[2, 0]) // 3  # The third corner lies at three times the span.
    hint_count = max(len(points), len(x) // QUERIES_PER_HINT)
    # A cell's side is the power of two that gives about that many cells.
    shift = max(0, round(math.log2(span / math.sqrt(hint_count))))
    hints_per_side = (span >> shift) + 1
    hints = np.full((hints_per_side, hints_per_side), -1, np.int32)
    edge_from = np.empty(len(points), np.int32)
    _index_triangles(points, vertex, shift, hints, edge_from)

    triangles, walking = np.empty(len(x), np.uint32), np.empty(WALKS_PER_BATCH, np.uint32)
    _find_triangles(points, vertex, twin, shift, hints, x, y, triangles, walking)
    _interpolate(points, vertex, twin, x, y, triangles, elevation)

    remaining = np.flatnonzero(elevation == NO_GROUND)
    hints[:] = -1  # From here on, the hints are points and not triangles.
    _take_nearest(points, vertex, twin, edge_from, shift, hints, x, y, remaining, elevation)
    return elevation


@njit(cache=True, nogil=True)
def _index_triangles(
    points: NDArray, vertex: NDArray, shift: int, hints: NDArray, edge_from: NDArray
) -> None:
    """Fill ``edge_from`` with an edge out of each point, and ``hints`` with nearby triangles."""
    for triangle in range(0, len(vertex), 4):
        a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
        edge_from[a], edge_from[b], edge_from[c] = triangle, triangle + 1, triangle + 2
        if min(a, min(b, c)) >= CORNERS:
            # The triangle becomes the hint of the cell that holds its centroid.
            column = np.uint32((points[a, 0] + points[b, 0] + points[c, 0]) * (1 / 3)) >> shift
            row = np.uint32((points[a, 1] + points[b, 1] + points[c, 1]) * (1 / 3)) >> shift
            hints[row & NON_NEGATIVE, column & NON_NEGATIVE] = triangle


@njit(cache=True, nogil=True)
def _find_triangles(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    shift: int,
    hints: NDArray,
    x: NDArray,
    y: NDArray,
    triangles: NDArray,
    walking: NDArray,
) -> None:
    """Fill ``triangles`` with the triangle that holds each point.

    This is the walk of ``delaunay.find_triangle``. A batch of walks advances together and without
    branches, so that the processor overlaps their steps. ``walking`` lists the unfinished ones.
    """
    triangle = 0
    for start in range(0, len(x), len(walking)):
        count = min(len(walking), len(x) - start)
        for slot in range(count):
            index = (start + slot) & NON_NEGATIVE
            hint = hints[(y[index] >> shift) & NON_NEGATIVE, (x[index] >> shift) & NON_NEGATIVE]
            triangle = hint if hint >= 0 else triangle
            walking[slot], triangles[index] = index, triangle
        while count:
            unfinished = 0
            for slot in range(count):
                index = walking[slot]
                triangle = triangles[index]
                ab, bc, ca = edge_areas(points, vertex, triangle, x[index], y[index])
                smallest = min(ab, min(bc, ca))
                exit_edge = (ab != smallest) * (1 + (bc != smallest))  # 0, 1, 2 for ab, bc, ca
                beyond = twin[triangle + exit_edge] & TRIANGLE_MASK
                # A negative area puts the point beyond that edge, so the walk moves on.
                goes_on = int(smallest < 0)
                triangles[index] = triangle + (beyond - triangle) * goes_on
                # A finished walk's entry is overwritten by the next.
                walking[unfinished & NON_NEGATIVE] = index
                unfinished += goes_on
            count = unfinished
        for index in range(start, min(start + len(walking), len(x))):
            row, column = (y[index] >> shift) & NON_NEGATIVE, (x[index] >> shift) & NON_NEGATIVE
            hints[row, column] = triangles[index]


@njit(cache=True, nogil=True, inline="always")
def _is_small(points: NDArray, vertex: NDArray, triangle: int) -> bool:
    """Return whether a triangle's circumradius is at most ``TRIANGLE_RADIUS``.

    The circumradius is the product of the sides over four times the area. The corners are too far
    away for any of their triangles to pass.
    """
    a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
    bx, by = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
    cx, cy = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
    squared_sides = (bx * bx + by * by) * (cx * cx + cy * cy) * ((bx - cx) ** 2 + (by - cy) ** 2)
    return squared_sides <= MAX_SQUARED_DIAMETER * (bx * cy - by * cx) ** 2


@njit(cache=True, nogil=True, error_model="numpy")
def _interpolate(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    x: NDArray,
    y: NDArray,
    triangles: NDArray,
    elevation: NDArray,
) -> None:
    """Fill ``elevation`` by linear interpolation, for the points that lie in small triangles."""
    for index in range(len(x)):
        triangle = triangles[index]
        ab, bc, ca = edge_areas(points, vertex, triangle, x[index], y[index])
        is_usable = _is_small(points, vertex, triangle)
        if not is_usable and ab * bc * ca == 0:
            # The point is on an edge, so it is enough that the triangle beyond is small.
            beyond = twin[triangle + (0 if ab == 0 else 1 if bc == 0 else 2)] & TRIANGLE_MASK
            is_usable = _is_small(points, vertex, beyond)
        if is_usable:
            a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
            # Divided by their sum, the areas ca and ab are the weights of b and c.
            rise = ca * (points[b, 2] - points[a, 2]) + ab * (points[c, 2] - points[a, 2])
            elevation[index] = points[a, 2] + np.floor(rise / (ab + bc + ca) + ROUNDING_HALF)


@njit(cache=True, nogil=True)
def _take_nearest(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    edge_from: NDArray,
    shift: int,
    hints: NDArray,
    x: NDArray,
    y: NDArray,
    indices: NDArray,
    elevation: NDArray,
) -> None:
    """Fill ``elevation`` at ``indices`` from the nearest ground return, if that is near enough.

    The search steps to ever nearer neighbours, which in a Delaunay triangulation ends at the
    nearest point. Of equally near points, the first by x and then y is taken.
    """
    best = CORNERS
    for index in indices:
        row, column = y[index] >> shift, x[index] >> shift
        if hints[row, column] >= 0:
            best = hints[row, column]
        best_dx, best_dy = points[best, 0] - x[index], points[best, 1] - y[index]
        best_squared = best_dx * best_dx + best_dy * best_dy
        centre = -1
        while centre != best:
            centre = best
            edge = edge_from[centre]
            while True:  # Go once around the centre's neighbours.
                neighbour = vertex[next_edge(edge)]
                dx, dy = points[neighbour, 0] - x[index], points[neighbour, 1] - y[index]
                squared = dx * dx + dy * dy
                is_earlier = dx < best_dx or (dx == best_dx and dy < best_dy)
                if squared < best_squared or (squared == best_squared and is_earlier):
                    best, best_dx, best_dy, best_squared = neighbour, dx, dy, squared
                edge = next_edge(twin[edge])
                if edge == edge_from[centre]:
                    break
        hints[row, column] = best
        if best_squared <= NEAREST_GROUND**2:
            elevation[index] = points[best, 2]
