"""Progressive densification of a triangulation (Axelsson 2000), from seeds that are ground."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import NEAREST_GROUND, TICKS
from standwise.lidar.classify.mesh import SPAN
from standwise.lidar.delaunay import CORNERS, edge_areas, enclosure, insert, walk

NOISE, MOST_RISE, SLACK_BELOW = 0.03 * TICKS, 1.5 * TICKS, 0.5 * TICKS
CLIMB, CLIMB_BEYOND, DESCENT, STEEPEST = 0.17, 0.1, 0.4, 1.5
"""Gradients, from the nearest corner: above a triangle, above a slope carried on, and below."""
HILL_FACTOR = 3
CLIFF_HEIGHT, CLIFF_GRADIENT = 4 * TICKS, 2.0
WAITING, CHOSEN, TAKEN = 0, 1, 2


def densify(
    points: NDArray, is_seed: NDArray, is_backed: NDArray, on_hill: NDArray
) -> NDArray[np.bool_]:
    """Which points are ground. They are rows of x, y and z, each near the one before.

    A point that is backed by others may lie any distance below the triangles, and one on a
    steep hill further above them than others.
    """
    mesh = enclosure(len(points), SPAN)
    mesh.points[CORNERS:] = points
    state = np.concatenate([np.full(CORNERS, TAKEN), is_seed * CHOSEN]).astype(np.uint8)
    _densify(mesh.points, mesh.vertex, mesh.twin, state, is_backed, on_hill)
    return state[CORNERS:] == TAKEN


@njit(cache=True, nogil=True)
def _densify(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    state: NDArray,
    is_backed: NDArray,
    on_hill: NDArray,
) -> None:
    """In each round, every triangle that has changed takes the lowest point that fits it."""
    queue = np.empty(2 * len(points) + 3, np.uint32)
    home = np.zeros(len(points), np.int64)
    changed, best = np.zeros(len(vertex) // 4, np.int32), np.zeros(len(vertex) // 4, np.int32)
    scores = np.empty(len(points))
    waiting = np.flatnonzero(state == WAITING)
    chosen, used, turn = np.flatnonzero(state == CHOSEN), 8, 0
    while len(chosen):
        turn += 1
        for new in chosen:
            first = walk(points, vertex, twin, home[new], points[new, 0], points[new, 1])
            used = insert(points, vertex, twin, queue, int(new), first, used)
            state[new] = TAKEN
            around = first
            while True:
                changed[around >> 2], best[around >> 2] = turn, 0
                around = twin[around + 1] & -4
                if around == first:
                    break
        count = first = 0
        for point in waiting:
            if state[point] == TAKEN:
                continue
            waiting[count] = point
            count += 1
            if changed[home[point] >> 2] == turn:
                start = first if turn == 1 else home[point]
                first = home[point] = walk(
                    points, vertex, twin, start, points[point, 0], points[point, 1]
                )
                scores[point] = _score(
                    points,
                    vertex,
                    twin,
                    first,
                    int(point),
                    is_backed[point - CORNERS],
                    on_hill[point - CORNERS],
                )
                rival = best[first >> 2]
                if scores[point] < (scores[rival] if rival else np.inf):
                    best[first >> 2] = point
        waiting = waiting[:count]
        triangles = used // 4
        chosen = best[:triangles][(changed[:triangles] == turn) & (best[:triangles] > 0)].astype(
            np.int64
        )


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _level(points: NDArray, vertex: NDArray, first: int, x: float, y: float) -> float:
    """The triangle's elevation at a point; NaN if it touches a corner."""
    a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
    ab, bc, ca = edge_areas(points, vertex, first, x, y)
    level = (bc * points[a, 2] + ca * points[b, 2] + ab * points[c, 2]) / (ab + bc + ca)
    return level if min(a, min(b, c)) >= CORNERS else np.nan


@njit(cache=True, nogil=True, inline="always", error_model="numpy")
def _score(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    first: int,
    point: int,
    is_backed: bool,
    on_hill: bool,
) -> float:
    """The gradient by which a point is above its triangle; infinite if it does not fit."""
    x, y, z = points[point, 0], points[point, 1], points[point, 2]
    nearest, least = 0, np.inf
    for edge in range(first, first + 3):
        corner = vertex[edge]
        squared = (points[corner, 0] - x) ** 2 + (points[corner, 1] - y) ** 2
        if squared < least:
            nearest, least = corner, squared
    distance = math.sqrt(least)
    rise = z - _level(points, vertex, first, x, y)
    up = min(NOISE + CLIMB * distance, MOST_RISE) * (HILL_FACTOR if on_hill else 1)
    down = np.inf if is_backed else SLACK_BELOW + DESCENT * distance
    if -down <= rise <= up:
        return rise / distance
    if (
        nearest < CORNERS
        or abs(z - points[nearest, 2]) > STEEPEST * distance
        or distance > NEAREST_GROUND
    ):
        return np.inf
    if not is_backed and not np.isnan(rise):
        return np.inf
    # At the edge of a cliff or of the data, the slope behind the nearest corner is carried on.
    mirror_x, mirror_y = 2 * points[nearest, 0] - x, 2 * points[nearest, 1] - y
    behind = _level(
        points, vertex, walk(points, vertex, twin, first, mirror_x, mirror_y), mirror_x, mirror_y
    )
    rise = z - points[nearest, 2] - (0 if np.isnan(behind) else points[nearest, 2] - behind)
    up = min(NOISE + CLIMB_BEYOND * distance, MOST_RISE)
    return 1 + rise / distance if -down <= rise <= up else np.inf


@njit(cache=True, nogil=True, error_model="numpy")
def cliff_tops(points: NDArray, vertex: NDArray, twin: NDArray, x: NDArray, y: NDArray) -> NDArray:
    """Return the highest corner of each place's triangle if that spans a cliff, and else NaN."""
    found, first = np.full(len(x), np.nan), 0
    for index in range(len(x)):
        first = walk(points, vertex, twin, first, x[index], y[index])
        if spans_cliff(points, vertex, first):
            a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
            found[index] = max(points[a, 2], points[b, 2], points[c, 2])
    return found


@njit(cache=True, nogil=True)
def has_cliff(points: NDArray, vertex: NDArray) -> bool:
    count = 0
    for first in range(0, len(vertex), 4):
        count += spans_cliff(points, vertex, first)
    return count > 0


@njit(cache=True, nogil=True, inline="always")
def spans_cliff(points: NDArray, vertex: NDArray, first: int) -> bool:
    """Return whether one of the triangle's edges falls further and more steeply than a slope."""
    if min(vertex[first], vertex[first + 1], vertex[first + 2]) < CORNERS:
        return False
    for edge in range(3):
        start, end = vertex[first + edge], vertex[first + (edge + 1) % 3]
        length = math.hypot(points[start, 0] - points[end, 0], points[start, 1] - points[end, 1])
        if abs(points[start, 2] - points[end, 2]) > max(CLIFF_HEIGHT, CLIFF_GRADIENT * length):
            return True
    return False


@njit(cache=True, nogil=True)
def levels(points: NDArray, vertex: NDArray, twin: NDArray, places: NDArray) -> NDArray:
    """Linear in triangles of any size, and NaN outside them."""
    found, first = np.empty(len(places)), 0
    for index, (x, y, _) in enumerate(places):
        first = walk(points, vertex, twin, first, x, y)
        found[index] = _level(points, vertex, first, x, y)
    return found
