"""The elevation of the ground under any point, from the ground returns around it."""

import math
from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import NEAREST_GROUND, TRIANGLE_RADIUS
from standwise.lidar.delaunay import CORNERS, INDEX, Triangulation, edge_areas, following

NO_GROUND = -(2**30)
# Slightly off round numbers, so that rounding errors cannot decide the ties of gridded data.
TRUSTED = 4.000001 * TRIANGLE_RADIUS**2
BATCH = 128
HALF = 0.500123

Terrain = Callable[[NDArray[np.int32], NDArray[np.int32]], NDArray[np.int32]]
"""The elevation under points, or ``NO_GROUND``."""


def ground_under(
    surface: Triangulation, x: NDArray[np.int32], y: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Linear in a trusted triangle, else the nearest ground in range, else ``NO_GROUND``."""
    elevation = np.full(len(x), NO_GROUND, np.int32)
    if len(surface.points) == CORNERS or not len(x):
        return elevation
    span = int(surface.points[2, 0]) // 3
    # Walks start from what was last found in the same small square, in whatever order points come.
    squares = max(len(surface.points), len(x) // 4)
    shift = max(0, round(math.log2(span / math.sqrt(squares))))
    seeds = np.full(((span >> shift) + 1,) * 2, -1, np.int32)
    mesh = (surface.points, surface.vertex, surface.twin)
    edge_from = np.empty(len(surface.points), np.int32)
    _sow(surface.points, surface.vertex, shift, seeds, edge_from)
    found = np.empty(len(x), np.uint32)
    _locate(*mesh, shift, seeds, x, y, found, np.empty(BATCH, np.uint32))
    _interpolate(*mesh, x, y, found, elevation)
    outside = np.flatnonzero(elevation == NO_GROUND)
    seeds[:] = -1
    _take_nearest(*mesh, edge_from, shift, seeds, x, y, outside, elevation)
    return elevation


@njit(cache=True, nogil=True)
def _sow(points: NDArray, vertex: NDArray, shift: int, seeds: NDArray, edge_from: NDArray) -> None:
    """Note an edge out of each point, and a triangle in or near each square."""
    for first in range(0, len(vertex), 4):
        a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
        edge_from[a], edge_from[b], edge_from[c] = first, first + 1, first + 2
        if min(a, min(b, c)) >= CORNERS:
            column = np.uint32((points[a, 0] + points[b, 0] + points[c, 0]) * (1 / 3)) >> shift
            row = np.uint32((points[a, 1] + points[b, 1] + points[c, 1]) * (1 / 3)) >> shift
            seeds[row & INDEX, column & INDEX] = first


@njit(cache=True, nogil=True)
def _locate(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    shift: int,
    seeds: NDArray,
    x: NDArray,
    y: NDArray,
    found: NDArray,
    walking: NDArray,
) -> None:
    """Walk to the triangle of each point, named by its first edge.

    A batch of walks advances together and without branches, so the processor overlaps their steps.
    """
    first = 0
    for start in range(0, len(x), len(walking)):
        count = min(len(walking), len(x) - start)
        for slot in range(count):
            index = (start + slot) & INDEX
            seed = seeds[(y[index] >> shift) & INDEX, (x[index] >> shift) & INDEX]
            first = seed if seed >= 0 else first
            walking[slot], found[index] = index, first
        while count:
            left = 0
            for slot in range(count):
                index = walking[slot]
                first = found[index]
                ab, bc, ca = edge_areas(points, vertex, first, x[index], y[index])
                least = min(ab, min(bc, ca))
                beyond = twin[first + (ab != least) * (1 + (bc != least))] & -4
                goes_on = int(least < 0)
                found[index], walking[left & INDEX] = first + (beyond - first) * goes_on, index
                left += goes_on
            count = left
        for index in range(start, min(start + len(walking), len(x))):
            seeds[(y[index] >> shift) & INDEX, (x[index] >> shift) & INDEX] = found[index]


@njit(cache=True, nogil=True, inline="always")
def _is_trusted(points: NDArray, vertex: NDArray, first: int) -> bool:
    """The circumradius is the product of the sides over four times the area.

    The corners are too far away for any of their triangles to pass.
    """
    a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
    bx, by = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
    cx, cy = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
    sides = (bx * bx + by * by) * (cx * cx + cy * cy) * ((bx - cx) ** 2 + (by - cy) ** 2)
    return sides <= TRUSTED * (bx * cy - by * cx) ** 2


@njit(cache=True, nogil=True, error_model="numpy")
def _interpolate(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    x: NDArray,
    y: NDArray,
    found: NDArray,
    elevation: NDArray,
) -> None:
    for index in range(len(x)):
        first = found[index]
        ab, bc, ca = edge_areas(points, vertex, first, x[index], y[index])
        usable = _is_trusted(points, vertex, first)
        if not usable and ab * bc * ca == 0:  # on an edge, either triangle's trust will do
            beyond = twin[first + (0 if ab == 0 else 1 if bc == 0 else 2)] & -4
            usable = _is_trusted(points, vertex, beyond)
        if usable:
            a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
            rise = ca * (points[b, 2] - points[a, 2]) + ab * (points[c, 2] - points[a, 2])
            elevation[index] = points[a, 2] + np.floor(rise / (ab + bc + ca) + HALF)


@njit(cache=True, nogil=True)
def _take_nearest(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    edge_from: NDArray,
    shift: int,
    seeds: NDArray,
    x: NDArray,
    y: NDArray,
    chosen: NDArray,
    elevation: NDArray,
) -> None:
    """Step to ever nearer neighbours, which in a Delaunay triangulation ends at the nearest point.

    Of equally near points the first by x and then y is taken.
    """
    best = CORNERS
    for index in chosen:
        row, column = y[index] >> shift, x[index] >> shift
        if seeds[row, column] >= 0:
            best = seeds[row, column]
        best_x, best_y = points[best, 0] - x[index], points[best, 1] - y[index]
        least = best_x * best_x + best_y * best_y
        centre = -1
        while centre != best:
            centre = best
            edge = edge_from[centre]
            while True:
                other = vertex[following(edge)]
                east, south = points[other, 0] - x[index], points[other, 1] - y[index]
                distance = east * east + south * south
                is_earlier = east < best_x or (east == best_x and south < best_y)
                if distance < least or (distance == least and is_earlier):
                    best, best_x, best_y, least = other, east, south, distance
                edge = following(twin[edge])
                if edge == edge_from[centre]:
                    break
        seeds[row, column] = best
        if least <= NEAREST_GROUND**2:
            elevation[index] = points[best, 2]
