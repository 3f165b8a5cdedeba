"""Find the triangles of the ground that span a cliff.

``delaunay`` describes the arrays ``points``, ``vertex`` and ``twin``.

Lengths are ticks of 0.1 mm. Each triangle has four entries in ``vertex``, of which the first three
are its points. The first ``CORNERS`` points are far corners that enclose the real ones.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS
from standwise.lidar.delaunay import CORNERS, find_triangle

MIN_CLIFF_HEIGHT, MIN_CLIFF_SLOPE = 4 * TICKS, 2.0
"""An edge spans a cliff if it drops by more than this height, and more than this rise over run."""


@njit(cache=True, nogil=True, error_model="numpy")
def cliff_tops(points: NDArray, vertex: NDArray, twin: NDArray, x: NDArray, y: NDArray) -> NDArray:
    """Return the highest Z of each point's triangle if that spans a cliff, and otherwise NaN."""
    tops, triangle = np.full(len(x), np.nan), 0
    for index in range(len(x)):
        triangle = find_triangle(points, vertex, twin, triangle, x[index], y[index])
        if _spans_cliff(points, vertex, triangle):
            a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
            tops[index] = max(points[a, 2], points[b, 2], points[c, 2])
    return tops


@njit(cache=True, nogil=True)
def has_cliff(points: NDArray, vertex: NDArray) -> bool:
    """Return whether any triangle spans a cliff."""
    count = 0
    for triangle in range(0, len(vertex), 4):
        count += _spans_cliff(points, vertex, triangle)
    return count > 0


@njit(cache=True, nogil=True, inline="always")
def _spans_cliff(points: NDArray, vertex: NDArray, triangle: int) -> bool:
    """Return whether any edge of a triangle spans a cliff."""
    if min(vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]) < CORNERS:
        return False
    for edge in range(3):
        start, end = vertex[triangle + edge], vertex[triangle + (edge + 1) % 3]
        length = math.hypot(points[start, 0] - points[end, 0], points[start, 1] - points[end, 1])
        if abs(points[start, 2] - points[end, 2]) > max(MIN_CLIFF_HEIGHT, MIN_CLIFF_SLOPE * length):
            return True
    return False
