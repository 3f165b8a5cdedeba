"""Join points to their Delaunay neighbours, and measure how smooth the surface is at each point.

Points are rows of x, y and z in ticks, within the window of a square.

A tick is 0.1 mm. The ground is classified in *squares* of 100 m, and a square's *window* adds a
margin of 80 m.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import SQUARE, SQUARE_MARGIN, TICKS
from standwise.lidar.delaunay import CORNERS, Triangulation, next_edge, triangulate
from standwise.lidar.grouping import lowest_per_cell

WINDOW_SIDE = SQUARE + 2 * SQUARE_MARGIN
MIN_PLANE_NEIGHBOURS = 5
"""A point with fewer neighbours may lie in their plane by chance."""
SMOOTH_RESIDUAL = TICKS / 20
"""A point that is closer than this to its neighbours' plane is as smooth as a roof or bare soil."""

WEIGHT_OFFSET_M = 0.5
"""A neighbour's weight is 1 / (distance + this)², so that a very near one cannot dominate."""

EXTRA_VARIANCE_M2 = 1e-3
"""Added to the variances of x and y, this keeps the plane of points on a line from tipping over."""


def triangulate_points(points: NDArray[np.int32]) -> Triangulation:
    """Return the Delaunay triangulation of points in a window."""
    x, y, z = np.ascontiguousarray(points.T)
    return triangulate(x, y, z, WINDOW_SIDE)


def lowest_points(points: NDArray[np.int32], cell_side: int) -> NDArray[np.int64]:
    """Return the index of the lowest point of each cell that has points, row after row."""
    x, y, z = np.ascontiguousarray(points.T)
    return lowest_per_cell(x, y, z, cell_side)


class LocalPlanes(NamedTuple):
    """The fit of a plane to each point's neighbours, in ticks. A point without any has zeros."""

    residual: NDArray
    """The point's height above the plane."""
    distance: NDArray
    """The weighted mean distance to the neighbours."""
    roughness: NDArray
    """The standard deviation of the neighbours about the plane."""


@dataclass(frozen=True)
class Mesh:
    """A graph of points and directed edges. An edge inside the hull is there in both directions."""

    points: NDArray[np.int32]
    start: NDArray[np.int64]
    """The index of the point at which each edge starts."""
    end: NDArray[np.int64]

    @classmethod
    def of(cls, points: NDArray[np.int32]) -> Self:
        """Return the mesh of the points' Delaunay edges."""
        # The triangulation reorders the points, so each carries its index in place of its Z.
        numbered = points.copy()
        numbered[:, 2] = np.arange(len(points))
        triangulation = triangulate_points(numbered)
        start, end = _list_edges(triangulation.points, triangulation.vertex)
        return cls(points, start, end)

    def with_edges(self, is_kept: NDArray[np.bool_]) -> "Mesh":
        """Return the mesh of the same points with only some of the edges."""
        return Mesh(self.points, self.start[is_kept], self.end[is_kept])

    def lengths_and_drops(self) -> tuple[NDArray, NDArray]:
        """Return each edge's length on the map, and how far its end is below its start."""
        axes = self.points.T.astype(float)
        dx, dy, drop = (values[self.start] - values[self.end] for values in axes)
        return np.sqrt(dx * dx + dy * dy), drop

    def neighbour_counts(self) -> NDArray[np.int64]:
        """Return the number of edges that start at each point."""
        return np.bincount(self.start, minlength=len(self.points))

    def components(self) -> NDArray[np.int64]:
        """Return the number of each point's connected component, counted from 0."""
        roots = _find_roots(self.start, self.end, len(self.points))
        is_root = roots == np.arange(len(roots))
        number_of_root = np.cumsum(is_root) - 1
        return number_of_root[roots]

    def local_planes(self) -> LocalPlanes:
        """Fit a plane to the neighbours of each point."""
        return LocalPlanes(*_fit_local_planes(self.points, self.start, self.end))


@njit(cache=True, nogil=True)
def _list_edges(points: NDArray, vertex: NDArray) -> tuple[NDArray, NDArray]:
    """Return the indices, stored as Z, at the start and end of each edge between real points."""
    start, end, count = np.empty(len(vertex), np.int64), np.empty(len(vertex), np.int64), 0
    for triangle in range(0, len(vertex), 4):
        if min(vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]) >= CORNERS:
            for edge in range(triangle, triangle + 3):
                start[count] = points[vertex[edge], 2]
                end[count] = points[vertex[next_edge(edge)], 2]
                count += 1
    return start[:count], end[:count]


@njit(cache=True, nogil=True)
def _find_roots(start: NDArray, end: NDArray, point_count: int) -> NDArray[np.int64]:
    """Return the lowest index in each point's connected component, by union-find."""
    parent = np.arange(point_count)
    for edge in range(len(start)):
        first, second = start[edge], end[edge]
        while parent[first] != first:
            parent[first] = parent[parent[first]]
            first = parent[first]
        while parent[second] != second:
            second = parent[second]
        parent[max(first, second)] = min(first, second)
    # A parent comes before its child, so one pass takes every point to its root.
    for point in range(point_count):
        parent[point] = parent[parent[point]]
    return parent


@njit(cache=True, nogil=True)
def _fit_local_planes(
    points: NDArray, start: NDArray, end: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the arrays of ``LocalPlanes``, by least squares that favour near neighbours."""
    # Sum the weighted moments of each point's neighbours, in metres from the point.
    moments = np.zeros((len(points), 11))
    for edge in range(len(start)):
        point, neighbour = start[edge], end[edge]
        x = (points[neighbour, 0] - points[point, 0]) / TICKS
        y = (points[neighbour, 1] - points[point, 1]) / TICKS
        z = (points[neighbour, 2] - points[point, 2]) / TICKS
        distance = np.sqrt(x * x + y * y)
        weight = 1 / (distance + WEIGHT_OFFSET_M) ** 2
        for term, value in enumerate(
            (1.0, distance, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)
        ):
            moments[point, term] += weight * value
    residuals, distances, roughness = np.zeros((3, len(points)))
    # The first moment is the sum of the weights, which is zero for a point without neighbours.
    for point in np.flatnonzero(moments[:, 0]):
        for term in range(1, 11):
            moments[point, term] /= moments[point, 0]
        _, distance, x, y, z, xx, yy, zz, xy, xz, yz = moments[point]
        # Turn the means of products into variances and covariances, and solve the normal equations.
        xx, yy, zz = xx - x * x + EXTRA_VARIANCE_M2, yy - y * y + EXTRA_VARIANCE_M2, zz - z * z
        xy, xz, yz = xy - x * y, xz - x * z, yz - y * z
        determinant = xx * yy - xy * xy
        slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        residuals[point], distances[point] = slope_x * x + slope_y * y - z, distance
        roughness[point] = np.sqrt(max(zz - slope_x * xz - slope_y * yz, 0))
    return residuals * TICKS, distances * TICKS, roughness * TICKS
