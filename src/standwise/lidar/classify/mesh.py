"""Points with their Delaunay neighbours. Points are rows of x, y and z in ticks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import SQUARE, SQUARE_MARGIN, TICKS
from standwise.lidar.delaunay import CORNERS, Triangulation, following, triangulate

SPAN = SQUARE + 2 * SQUARE_MARGIN


def surface_of(points: NDArray[np.int32]) -> Triangulation:
    x, y, z = np.ascontiguousarray(points.T)
    return triangulate(x, y, z, SPAN)


@dataclass(frozen=True)
class Mesh:
    """Edges inside the hull are there in both directions."""

    points: NDArray[np.int32]
    start: NDArray[np.int64]
    end: NDArray[np.int64]

    @classmethod
    def of(cls, points: NDArray[np.int32]) -> Self:
        numbered = points.copy()
        numbered[:, 2] = np.arange(len(points))
        surface = surface_of(numbered)
        return cls(points, *_edges(surface.points, surface.vertex))

    def only(self, edges: NDArray[np.bool_]) -> "Mesh":
        return Mesh(self.points, self.start[edges], self.end[edges])

    def steps(self) -> tuple[NDArray, NDArray]:
        """The length of each edge on the map, and how far it falls."""
        x, y, z = (values[self.start] - values[self.end] for values in self.points.T.astype(float))
        return np.sqrt(x * x + y * y), z

    def degrees(self) -> NDArray[np.int64]:
        return np.bincount(self.start, minlength=len(self.points))

    def components(self) -> NDArray[np.int64]:
        """A label for each point, from 0 up, that those joined by edges share."""
        roots = _roots(self.start, self.end, len(self.points))
        return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]

    def bulges(self) -> tuple[NDArray, NDArray, NDArray]:
        """How far each point is above its neighbours' plane; their distance; their roughness."""
        return _bulges(self.points, self.start, self.end)


@njit(cache=True, nogil=True)
def _edges(points: NDArray, vertex: NDArray) -> tuple[NDArray, NDArray]:
    start, end, count = np.empty(len(vertex), np.int64), np.empty(len(vertex), np.int64), 0
    for first in range(0, len(vertex), 4):
        if min(vertex[first], vertex[first + 1], vertex[first + 2]) >= CORNERS:
            for edge in range(first, first + 3):
                start[count], end[count] = (
                    points[vertex[edge], 2],
                    points[vertex[following(edge)], 2],
                )
                count += 1
    return start[:count], end[:count]


@njit(cache=True, nogil=True)
def _roots(start: NDArray, end: NDArray, count: int) -> NDArray[np.int64]:
    """Union and find. A parent comes before its child."""
    parent = np.arange(count)
    for edge in range(len(start)):
        one, other = start[edge], end[edge]
        while parent[one] != one:
            parent[one] = parent[parent[one]]
            one = parent[one]
        while parent[other] != other:
            other = parent[other]
        parent[max(one, other)] = min(one, other)
    for point in range(count):
        parent[point] = parent[parent[point]]
    return parent


@njit(cache=True, nogil=True)
def _bulges(points: NDArray, start: NDArray, end: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Least squares, in which the nearer neighbours count for more."""
    sums = np.zeros((len(points), 11))
    for edge in range(len(start)):
        one, other = start[edge], end[edge]
        x = (points[other, 0] - points[one, 0]) / TICKS
        y = (points[other, 1] - points[one, 1]) / TICKS
        z = (points[other, 2] - points[one, 2]) / TICKS
        distance = np.sqrt(x * x + y * y)
        weight = 1 / (distance + 0.5) ** 2
        for index, term in enumerate(
            (1.0, distance, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)
        ):
            sums[one, index] += weight * term
    found = np.zeros((3, len(points)))
    for point in np.flatnonzero(sums[:, 0]):
        for index in range(1, 11):
            sums[point, index] /= sums[point, 0]
        _, distance, x, y, z, xx, yy, zz, xy, xz, yz = sums[point]
        # The small addition keeps the plane of points on a line from tipping over.
        xx, yy, zz = xx - x * x + 1e-3, yy - y * y + 1e-3, zz - z * z
        xy, xz, yz = xy - x * y, xz - x * z, yz - y * z
        determinant = xx * yy - xy * xy
        rise_x, rise_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        found[0, point], found[1, point] = rise_x * x + rise_y * y - z, distance
        found[2, point] = np.sqrt(max(zz - rise_x * xz - rise_y * yz, 0))
    return found[0] * TICKS, found[1] * TICKS, found[2] * TICKS
