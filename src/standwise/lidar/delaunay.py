"""The Delaunay triangulation of points with integer coordinates, with exact predicates.

Points are inserted one by one, with Lawson's flips, in rounds that each follow a Hilbert curve
(Amenta, Choi and Rote's biased randomised order). Four far corners enclose them all. Ties between
points on one circle are broken by position, so the result does not depend on the order.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

MAX_SPAN = 2**26 // 5
"""With the corners, coordinates differ by under 2²⁶, so a product of two is exact in a double."""
CORNERS = 4
OUTSIDE = 3
"""The twin of the edges between corners: an entry that no triangle uses."""
INDEX = 0xFFFFFFFF
"""A mask that tells the compiler that an index is not negative, which saves it a test."""


@dataclass(frozen=True)
class Triangulation:
    """Edge ``e`` belongs to triangle ``e // 4`` and runs from ``vertex[e]`` to the next vertex.

    Every fourth entry is unused, which saves a division at each step of a walk.
    """

    points: NDArray[np.float64]
    """Rows of x, y and z. The first four are the corners."""
    vertex: NDArray[np.uint32]
    twin: NDArray[np.uint32]
    """The same edge in the triangle next door."""


def triangulate(x: NDArray[np.int32], y: NDArray[np.int32], z: NDArray, span: int) -> Triangulation:
    """Triangulate points in ``0 <= x, y < span``. Of points at one place, the lowest counts."""
    if span > MAX_SPAN:
        raise ValueError(f"A span of {span} is beyond the exact range of {MAX_SPAN}.")
    keys = np.empty(len(x), np.int64)
    _insertion_keys(x, y, max(0, span.bit_length() - 12), keys)
    keys.sort()
    order = keys & 0xFFFFFFFF
    mesh = enclosure(len(x), span)
    for axis, values in enumerate((x, y, z)):
        mesh.points[CORNERS:, axis] = values[order]
    used = _insert_all(
        mesh.points, mesh.vertex, mesh.twin, np.empty(2 * len(mesh.points) + 3, np.uint32)
    )
    return Triangulation(mesh.points, mesh.vertex[:used], mesh.twin[:used])


def enclosure(count: int, span: int) -> Triangulation:
    """The two triangles of the corners, which use eight entries, with room for so many points."""
    points = np.zeros((CORNERS + count, 3))
    low, high = -2 * span, 3 * span
    points[:CORNERS, :2] = [(low, low), (high, low), (high, high), (low, high)]
    vertex, twin = np.zeros((2, 4 * (2 + 2 * count)), np.uint32)
    vertex[:8] = 0, 1, 2, 0, 0, 2, 3, 0
    twin[:8] = OUTSIDE, OUTSIDE, 4, 0, 2, OUTSIDE, OUTSIDE, 0
    return Triangulation(points, vertex, twin)


@njit(cache=True, nogil=True)
def _insertion_keys(x: NDArray, y: NDArray, shift: int, keys: NDArray[np.int64]) -> None:
    """Round, place on the Hilbert curve and index, packed so that one sort orders them."""
    for index in range(len(x)):
        across, down, place = x[index] >> shift, y[index] >> shift, 0
        for bit in range(11, -1, -1):
            right, lower = across >> bit & 1, down >> bit & 1
            place = place << 2 | (3 * right) ^ lower
            mirror = -(right & (1 - lower))
            swap = (across ^ down) & (lower - 1)
            across, down = across ^ mirror ^ swap, down ^ mirror ^ swap
        draw = index * 2654435761 & 0xFFFFFFFF
        stage = (draw > 2**20) + (draw > 2**23) + (draw > 2**26) + (draw > 2**29)
        keys[index] = stage << 56 | place << 32 | index


@njit(cache=True, nogil=True)
def following(edge: int) -> int:
    return (edge + 1 - 3 * (edge >> 1 & 1)) & INDEX


@njit(cache=True, nogil=True, inline="always")
def edge_areas(
    points: NDArray, vertex: NDArray, first: int, x: float, y: float
) -> tuple[float, float, float]:
    """Twice the area between a point and each edge of a triangle; negative beyond that edge."""
    a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
    ax, ay = points[a, 0] - x, points[a, 1] - y
    bx, by = points[b, 0] - x, points[b, 1] - y
    cx, cy = points[c, 0] - x, points[c, 1] - y
    return ax * by - ay * bx, bx * cy - by * cx, cx * ay - cy * ax


@njit(cache=True, nogil=True)
def in_circle(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> bool:
    """Whether the origin is inside the circle through the anticlockwise points a, b and c."""
    a, b, c = ax * ax + ay * ay, bx * bx + by * by, cx * cx + cy * cy
    bc, ca, ab = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    determinant = a * bc + b * ca + c * ab
    if abs(determinant) > 1e-15 * (a * abs(bc) + b * abs(ca) + c * abs(ab)):
        return determinant > 0
    # The six factors are exact, and a sum this small fits 64 bits: overflows of its terms cancel.
    exact = np.int64(
        np.uint64(a) * np.uint64(np.int64(bc))
        + np.uint64(b) * np.uint64(np.int64(ca))
        + np.uint64(c) * np.uint64(np.int64(ab))
    )
    if exact != 0:
        return bool(exact > 0)
    # On the circle: decide as if the last point, by x and then y, lay a hair outside it.
    last_x, last_y, inside = 0.0, 0.0, False
    for x, y, area in ((ax, ay, bc), (bx, by, ca), (cx, cy, ab)):
        if x > last_x or (x == last_x and y > last_y):
            last_x, last_y, inside = x, y, area > 0
    return inside


@njit(cache=True, nogil=True)
def _insert_all(points: NDArray, vertex: NDArray, twin: NDArray, queue: NDArray) -> int:
    used, first = 8, 0
    for new in range(CORNERS, len(points)):
        first = walk(points, vertex, twin, first, points[new, 0], points[new, 1])
        used = insert(points, vertex, twin, queue, new, first, used)
    return used


@njit(cache=True, nogil=True, inline="always")
def walk(points: NDArray, vertex: NDArray, twin: NDArray, first: int, x: float, y: float) -> int:
    """From one triangle to the one that holds a point. Both are named by their first edge."""
    while True:
        ab, bc, ca = edge_areas(points, vertex, first, x, y)
        least = min(ab, min(bc, ca))
        if least >= 0:
            return first
        first = twin[first + (ab != least) * (1 + (bc != least))] & -4


@njit(cache=True, nogil=True, inline="always")
def insert(
    points: NDArray, vertex: NDArray, twin: NDArray, queue: NDArray, new: int, first: int, used: int
) -> int:
    """Put a point into the triangle that holds it, and give the number of entries now used.

    Every triangle round the new point has it as third vertex, so its first edge is in doubt.
    """
    x, y = points[new, 0], points[new, 1]
    ab, bc, ca = edge_areas(points, vertex, first, x, y)
    if (ab == 0) + (bc == 0) + (ca == 0) == 2:
        same = vertex[first + (0 if bc else 1 if ca else 2)]
        points[same, 2] = min(points[same, 2], points[new, 2])
        return used
    # A point on an edge leaves a flat triangle, which the first flip removes.
    a, b, c = vertex[first], vertex[first + 1], vertex[first + 2]
    second, third = used & INDEX, (used + 4) & INDEX
    vertex[first + 2] = new
    vertex[second], vertex[second + 1], vertex[second + 2] = b, c, new
    vertex[third], vertex[third + 1], vertex[third + 2] = c, a, new
    beyond_b, beyond_c = twin[first + 1], twin[first + 2]
    twin[second], twin[beyond_b] = beyond_b, second
    twin[third], twin[beyond_c] = beyond_c, third
    twin[first + 1], twin[second + 2] = second + 2, first + 1
    twin[second + 1], twin[third + 2] = third + 2, second + 1
    twin[third + 1], twin[first + 2] = first + 2, third + 1
    queue[0], queue[1], queue[2] = first, second, third
    _restore(points, vertex, twin, queue, x, y)
    return used + 8


@njit(cache=True, nogil=True, inline="always")
def _restore(
    points: NDArray, vertex: NDArray, twin: NDArray, queue: NDArray, x: float, y: float
) -> None:
    """Flip edges until no triangle round the new point has another point in its circle."""
    head, tail = 0, 3
    while head < tail:
        edge = queue[head & INDEX]
        head += 1
        across = twin[edge]
        if across == OUTSIDE:
            continue
        onward = following(across)
        back = following(onward)
        a, b, far = vertex[edge], vertex[edge + 1], vertex[back]
        if in_circle(
            points[b, 0] - x,
            points[b, 1] - y,
            points[a, 0] - x,
            points[a, 1] - y,
            points[far, 0] - x,
            points[far, 1] - y,
        ):
            other = across & -4
            beyond_a, beyond_b, beside = twin[onward], twin[back], twin[edge + 1]
            vertex[edge + 1] = far
            vertex[other], vertex[other + 1], vertex[other + 2] = far, b, vertex[edge + 2]
            twin[edge], twin[beyond_a] = beyond_a, edge
            twin[other], twin[beyond_b] = beyond_b, other
            twin[other + 1], twin[beside] = beside, other + 1
            twin[edge + 1], twin[other + 2] = other + 2, edge + 1
            queue[tail & INDEX], queue[(tail + 1) & INDEX] = edge, other
            tail += 2
