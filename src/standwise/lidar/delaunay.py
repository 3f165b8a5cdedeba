"""The Delaunay triangulation of points with integer coordinates, with exact predicates.

Points are inserted one by one, and edges are flipped until no triangle has another point in its
circumcircle (Lawson's algorithm). They are inserted in rounds of growing size, each of which
follows a Hilbert curve, so that a point is found near the one before it (the biased randomised
insertion order of Amenta, Choi and Rote). Four far *corners* enclose all the points. Ties between
points on one circle are broken by position, so the result does not depend on the order.

The triangles are stored as half-edges. Each triangle has four consecutive entries in the arrays
``vertex`` and ``twin``: one for each of its edges, and an unused one that saves a division.

- A triangle is named by the index of its first edge, which is a multiple of four.
- Edge ``e`` runs from the point ``vertex[e]`` to the point ``vertex[next_edge(e)]``.
- ``twin[e]`` is the same edge in the neighbouring triangle.

Within a function, ``a``, ``b`` and ``c`` are a triangle's vertices, in order.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

MAX_SPAN = 2**26 // 5
"""With the corners, coordinates differ by under 2²⁶, so a product of two is exact in a double."""
CORNERS = 4
"""The number of corners. They come first among the points."""
CORNER_ENTRIES = 8
"""The entries used by the two triangles between the corners, before any point is inserted."""
NO_TWIN = 3
"""The twin of the outer edges between corners. It is an entry that no triangle uses."""
NON_NEGATIVE = 0xFFFFFFFF
"""A mask that tells the compiler that an index is not negative, which saves it a test."""
TRIANGLE_MASK = -4
"""``edge & TRIANGLE_MASK`` is the triangle that an edge belongs to."""
HILBERT_BITS = 12
"""The Hilbert curve runs through a grid with this many bits along each axis."""

INDEX_MASK = 0xFFFFFFFF
"""The low 32 bits of an insertion key, which hold the point's index."""

KNUTH_MULTIPLIER = 2654435761
"""Multiplying by this scatters consecutive indices evenly over the 32-bit numbers."""

RELATIVE_ROUNDING_ERROR = 1e-15
"""A bound on the error of a sum of three products in double precision, relative to their sizes."""


@dataclass(frozen=True)
class Triangulation:
    """Points and the half-edges between them, laid out as the module describes."""

    points: NDArray[np.float64]
    """Rows of x, y and z. The first four are the corners."""
    vertex: NDArray[np.uint32]
    """The point at which each edge starts."""
    twin: NDArray[np.uint32]
    """The same edge in the neighbouring triangle."""


def triangulate(x: NDArray[np.int32], y: NDArray[np.int32], z: NDArray, span: int) -> Triangulation:
    """Triangulate points with ``0 <= x, y < span``. Of points at one place, the lowest counts."""
    if span > MAX_SPAN:
        raise ValueError(f"A span of {span} is beyond the exact range of {MAX_SPAN}.")
    keys = np.empty(len(x), np.int64)
    _insertion_keys(x, y, max(0, span.bit_length() - HILBERT_BITS), keys)
    keys.sort()
    order = keys & INDEX_MASK
    mesh = empty_triangulation(len(x), span)
    for axis, values in enumerate((x, y, z)):
        mesh.points[CORNERS:, axis] = values[order]
    flip_queue = np.empty(2 * len(mesh.points) + 3, np.uint32)
    used = _insert_all(mesh.points, mesh.vertex, mesh.twin, flip_queue)
    return Triangulation(mesh.points, mesh.vertex[:used], mesh.twin[:used])


def empty_triangulation(point_count: int, span: int) -> Triangulation:
    """Return the two triangles between the corners, with room for this many more points."""
    points = np.zeros((CORNERS + point_count, 3))
    low, high = -2 * span, 3 * span
    points[:CORNERS, :2] = [(low, low), (high, low), (high, high), (low, high)]
    # There are two triangles at first, each point adds two, and each triangle has four entries.
    vertex, twin = np.zeros((2, 4 * (2 + 2 * point_count)), np.uint32)
    # The triangles are the corners (0, 1, 2) and (0, 2, 3). Their shared diagonal is edges 2 and 4.
    vertex[:CORNER_ENTRIES] = 0, 1, 2, 0, 0, 2, 3, 0
    twin[:CORNER_ENTRIES] = NO_TWIN, NO_TWIN, 4, 0, 2, NO_TWIN, NO_TWIN, 0
    return Triangulation(points, vertex, twin)


@njit(cache=True, nogil=True)
def _insertion_keys(x: NDArray, y: NDArray, shift: int, keys: NDArray[np.int64]) -> None:
    """Fill ``keys`` so that sorting them gives the order of insertion.

    From its high bits down, a key holds the point's round, its place on the Hilbert curve, and its
    index. ``shift`` is the number of bits by which coordinates are coarsened to the curve's grid.
    """
    for index in range(len(x)):
        column, row, place = x[index] >> shift, y[index] >> shift, 0
        for bit in range(HILBERT_BITS - 1, -1, -1):
            is_right, is_lower = (column >> bit) & 1, (row >> bit) & 1
            quadrant = (3 * is_right) ^ is_lower  # 0 to 3, in the order that the curve visits them
            place = (place << 2) | quadrant
            # Turn the quadrant to the curve's standard orientation. Masks replace branches.
            mirror = -(is_right & (1 - is_lower))
            swap = (column ^ row) & (is_lower - 1)
            column, row = column ^ mirror ^ swap, row ^ mirror ^ swap
        # Knuth's multiplicative hash deals the points into rounds that grow about eightfold.
        draw = (index * KNUTH_MULTIPLIER) & 0xFFFFFFFF
        round_number = (draw > 2**20) + (draw > 2**23) + (draw > 2**26) + (draw > 2**29)
        keys[index] = (round_number << 56) | (place << 32) | index


@njit(cache=True, nogil=True)
def next_edge(edge: int) -> int:
    """Return the next edge of the same triangle. The third is followed by the first."""
    is_third = (edge >> 1) & 1  # A triangle's edges are its entries 0, 1 and 2.
    return (edge + 1 - 3 * is_third) & NON_NEGATIVE


@njit(cache=True, nogil=True, inline="always")
def edge_areas(
    points: NDArray, vertex: NDArray, triangle: int, x: float, y: float
) -> tuple[float, float, float]:
    """Return twice the signed area between a point and each of the edges ab, bc and ca.

    An area is negative if the point lies beyond that edge. Divided by their sum, the areas are the
    point's barycentric weights for c, a and b.
    """
    a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
    ax, ay = points[a, 0] - x, points[a, 1] - y
    bx, by = points[b, 0] - x, points[b, 1] - y
    cx, cy = points[c, 0] - x, points[c, 1] - y
    return ax * by - ay * bx, bx * cy - by * cx, cx * ay - cy * ax


@njit(cache=True, nogil=True)
def in_circle(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> bool:
    """Return whether the origin is inside the circle through anticlockwise points a, b and c."""
    a_squared, b_squared, c_squared = ax * ax + ay * ay, bx * bx + by * by, cx * cx + cy * cy
    bc, ca, ab = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    determinant = a_squared * bc + b_squared * ca + c_squared * ab
    max_rounding_error = RELATIVE_ROUNDING_ERROR * (
        a_squared * abs(bc) + b_squared * abs(ca) + c_squared * abs(ab)
    )
    if abs(determinant) > max_rounding_error:
        return determinant > 0
    # The six factors are exact, and a sum this small fits 64 bits: overflows of its terms cancel.
    exact = np.int64(
        np.uint64(a_squared) * np.uint64(np.int64(bc))
        + np.uint64(b_squared) * np.uint64(np.int64(ca))
        + np.uint64(c_squared) * np.uint64(np.int64(ab))
    )
    if exact != 0:
        return bool(exact > 0)
    # All four are on the circle. Decide as if the last of them, by x and then y, lay just outside.
    last_x, last_y, is_inside = 0.0, 0.0, False
    for x, y, area in ((ax, ay, bc), (bx, by, ca), (cx, cy, ab)):
        if x > last_x or (x == last_x and y > last_y):
            last_x, last_y, is_inside = x, y, area > 0
    return is_inside


@njit(cache=True, nogil=True)
def _insert_all(points: NDArray, vertex: NDArray, twin: NDArray, flip_queue: NDArray) -> int:
    """Insert every point in order, and return the number of entries that are used."""
    used, triangle = CORNER_ENTRIES, 0
    for point in range(CORNERS, len(points)):
        triangle = find_triangle(points, vertex, twin, triangle, points[point, 0], points[point, 1])
        used = insert_point(points, vertex, twin, flip_queue, point, triangle, used)
    return used


@njit(cache=True, nogil=True, inline="always")
def find_triangle(
    points: NDArray, vertex: NDArray, twin: NDArray, triangle: int, x: float, y: float
) -> int:
    """Return the triangle that holds a point, by walking to it from the given triangle."""
    while True:
        ab, bc, ca = edge_areas(points, vertex, triangle, x, y)
        smallest = min(ab, min(bc, ca))
        if smallest >= 0:
            return triangle
        # Cross the edge with the most negative area. The product is 0, 1 or 2 for ab, bc or ca.
        triangle = twin[triangle + (ab != smallest) * (1 + (bc != smallest))] & TRIANGLE_MASK


@njit(cache=True, nogil=True, inline="always")
def insert_point(
    points: NDArray,
    vertex: NDArray,
    twin: NDArray,
    flip_queue: NDArray,
    point: int,
    triangle: int,
    used: int,
) -> int:
    """Insert a point into the triangle that holds it, and return the number of entries now used.

    Every triangle around the new point has that point as its third vertex, so only its first edge
    can need a flip. ``flip_queue`` is working space.
    """
    x, y = points[point, 0], points[point, 1]
    ab, bc, ca = edge_areas(points, vertex, triangle, x, y)
    if (ab == 0) + (bc == 0) + (ca == 0) == 2:
        # The point is on two edges, and so on the vertex opposite the only area that is not zero.
        existing = vertex[triangle + (0 if bc else 1 if ca else 2)]
        # That vertex keeps the lower of the two elevations.
        points[existing, 2] = min(points[existing, 2], points[point, 2])
        return used
    # Split the triangle in three. A point on an edge leaves a flat one, which a flip removes.
    a, b, c = vertex[triangle], vertex[triangle + 1], vertex[triangle + 2]
    second, third = used & NON_NEGATIVE, (used + 4) & NON_NEGATIVE
    vertex[triangle + 2] = point
    vertex[second], vertex[second + 1], vertex[second + 2] = b, c, point
    vertex[third], vertex[third + 1], vertex[third + 2] = c, a, point
    # Join the two new triangles to the old neighbours, and all three to each other.
    beyond_bc, beyond_ca = twin[triangle + 1], twin[triangle + 2]
    twin[second], twin[beyond_bc] = beyond_bc, second
    twin[third], twin[beyond_ca] = beyond_ca, third
    twin[triangle + 1], twin[second + 2] = second + 2, triangle + 1
    twin[second + 1], twin[third + 2] = third + 2, second + 1
    twin[third + 1], twin[triangle + 2] = triangle + 2, third + 1
    flip_queue[0], flip_queue[1], flip_queue[2] = triangle, second, third
    _flip_edges(points, vertex, twin, flip_queue, x, y)
    return used + 8  # two new triangles of four entries


@njit(cache=True, nogil=True, inline="always")
def _flip_edges(
    points: NDArray, vertex: NDArray, twin: NDArray, flip_queue: NDArray, x: float, y: float
) -> None:
    """Flip edges until no triangle around the new point at x, y has a point in its circle.

    The queue starts with the three edges that face the new point.
    """
    head, tail = 0, 3
    while head < tail:
        edge = flip_queue[head & NON_NEGATIVE]
        head += 1
        twin_edge = twin[edge]
        if twin_edge == NO_TWIN:
            continue
        # The edge runs from a to b, and "far" is the third vertex of the triangle beyond it.
        a_to_far = next_edge(twin_edge)
        far_to_b = next_edge(a_to_far)
        a, b, far = vertex[edge], vertex[edge + 1], vertex[far_to_b]
        if in_circle(
            points[b, 0] - x,
            points[b, 1] - y,
            points[a, 0] - x,
            points[a, 1] - y,
            points[far, 0] - x,
            points[far, 1] - y,
        ):
            # The two triangles become (a, far, new point) and (far, b, new point).
            other = twin_edge & TRIANGLE_MASK
            beyond_a, beyond_b, beside = twin[a_to_far], twin[far_to_b], twin[edge + 1]
            vertex[edge + 1] = far
            vertex[other], vertex[other + 1], vertex[other + 2] = far, b, vertex[edge + 2]
            twin[edge], twin[beyond_a] = beyond_a, edge
            twin[other], twin[beyond_b] = beyond_b, other
            twin[other + 1], twin[beside] = beside, other + 1
            twin[edge + 1], twin[other + 2] = other + 2, edge + 1
            flip_queue[tail & NON_NEGATIVE], flip_queue[(tail + 1) & NON_NEGATIVE] = edge, other
            tail += 2
