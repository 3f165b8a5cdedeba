"""The elevation of the ground under any point, from the ground returns around it."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import NEAREST_GROUND, TRIANGLE_RADIUS
from standwise.lidar.delaunay import CORNERS, Triangulation, following, locate

NO_GROUND = -(2**30)
# Slightly off round numbers, so that rounding errors cannot decide the ties of gridded data.
TRUSTED = 4.000001 * TRIANGLE_RADIUS**2
HALF = 0.500123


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
    trusted = np.empty(len(surface.vertex) // 4, np.bool_)
    edge_from = np.empty(len(surface.points), np.int32)
    _survey(surface.points, surface.vertex, shift, seeds, trusted, edge_from)
    _interpolate(*mesh, trusted, shift, seeds, x, y, elevation)
    outside = np.flatnonzero(elevation == NO_GROUND)
    seeds[:] = -1
    _take_nearest(*mesh, edge_from, shift, seeds, x, y, outside, elevation)
    return elevation


@njit(cache=True, nogil=True)
def _survey(
    points: NDArray,
    vertex: NDArray,
    shift: int,
    seeds: NDArray,
    trusted: NDArray,
    edge_from: NDArray,
) -> None:
    """Note each triangle's trust, an edge out of each point, and a triangle in each square."""
    for first in range(0, len(vertex), 4):
        a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
        edge_from[a], edge_from[b], edge_from[c] = first, first + 1, first + 2
        bx, by = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
        cx, cy = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
        sides = (bx * bx + by * by) * (cx * cx + cy * cy) * ((bx - cx) ** 2 + (by - cy) ** 2)
        is_real = min(a, min(b, c)) >= CORNERS
        # The circumradius is the product of the sides over four times the area.
        trusted[first >> 2] = is_real and sides <= TRUSTED * (bx * cy - by * cx) ** 2
        if is_real:
            row = np.int64(points[a, 1] + (by + cy) / 3) >> shift
            seeds[row, np.int64(points[a, 0] + (bx + cx) / 3) >> shift] = first


@njit(cache=True, nogil=True, error_model="numpy")
def _interpolate(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    trusted: NDArray,
    shift: int,
    seeds: NDArray,
    x: NDArray,
    y: NDArray,
    elevation: NDArray,
) -> None:
    first = 0
    for index in range(len(x)):
        row, column = np.uint32(y[index] >> shift), np.uint32(x[index] >> shift)
        if seeds[row, column] >= 0:
            first = seeds[row, column]
        east, south = np.float64(x[index]), np.float64(y[index])
        first, ab, bc, ca = locate(points, vertex, twin, first, east, south)
        seeds[row, column] = first
        usable = trusted[first >> 2]
        if not usable and ab * bc * ca == 0:  # on an edge, either triangle's trust will do
            usable = trusted[twin[first + (0 if ab == 0 else 1 if bc == 0 else 2)] >> 2]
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
