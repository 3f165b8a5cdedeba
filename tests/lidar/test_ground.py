"""The triangulation and the ground interpolated in it, against SciPy and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, KDTree

from standwise.cloud import NEAREST_GROUND, TICKS, TRIANGLE_RADIUS
from standwise.lidar.delaunay import MAX_SPAN, in_circle, triangulate
from standwise.lidar.ground import NO_GROUND, ground_under

SPAN = 200 * TICKS


def as_columns(points):
    return [np.ascontiguousarray(column, np.int32) for column in np.transpose(points)]


def surface_of(places, z=0, span=SPAN):
    return triangulate(*as_columns(places), np.broadcast_to(z, len(places)).astype(np.int32), span)


def circumradii(corners):
    """Return the circumradius of each triangle, given as three rows of x and y."""
    sides = corners - np.roll(corners, 1, axis=1)
    area = abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2
    with np.errstate(divide="ignore"):
        return np.linalg.norm(sides, axis=2).prod(axis=1) / (4 * area)


def small_triangles(corners):
    """Return the set of the triangles that are small enough to interpolate in."""
    corners = corners[circumradii(corners.astype(float)) <= TRIANGLE_RADIUS]
    return {frozenset(map(tuple, triangle)) for triangle in corners.astype(int).tolist()}


def our_triangles(places, span=SPAN):
    surface = surface_of(places, span=span)
    return small_triangles(surface.points[surface.vertex.reshape(-1, 4)[:, :3], :2])


def lattice(side, step):
    return np.indices((side, side)).reshape(2, -1).T * step


# The points with whole coordinates on a circle of radius 65.
RING = [(x, y) for x in range(-65, 66) for y in range(-65, 66) if x * x + y * y == 65**2]
DEGENERATE = {
    "square grid": lattice(25, TICKS),
    "one tick apart": lattice(12, 1) + SPAN // 2,
    "one circle": np.array(RING) * 1000 + SPAN // 2,
    "two lines": np.array([(x, y) for x in range(0, 10**6, 5000) for y in (0, 30_000)]),
    "a line and a point": np.array([(x, x) for x in range(0, 10**5, 1000)] + [(90_000, 0)]),
    "repeats": np.repeat(lattice(6, 3 * TICKS), 7, axis=0),
}


@given(st.integers(0, 10**6), st.integers(3, 600))
def test_the_triangles_match_those_of_scipy(seed, count):
    places = np.random.default_rng(seed).integers(0, SPAN // 2, (count, 2))
    assert our_triangles(places) == small_triangles(
        places[Delaunay(places - places.mean(0)).simplices]
    )


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_points_give_scipys_circles_in_any_order(name):
    places = DEGENERATE[name]
    our_set = our_triangles(places)
    unique = np.unique(places, axis=0)
    scipy_set = small_triangles(unique[Delaunay(unique - unique.mean(0)).simplices])
    # Points on one circle can be joined in many ways, but always within the same circles.
    radii = [
        np.sort(circumradii(np.array([*map(list, triangles)], float)))
        for triangles in (our_set, scipy_set)
    ]
    assert len(our_set) > 0
    np.testing.assert_allclose(*radii, rtol=1e-9)
    for seed in range(3):
        assert our_triangles(np.random.default_rng(seed).permutation(places), MAX_SPAN) == our_set


@given(st.integers(0, 10**6))
def test_the_circle_test_is_exact_a_tick_from_a_huge_circle(seed):
    random = np.random.default_rng(seed)
    ring = sorted(RING, key=lambda point: np.arctan2(point[1], point[0]))
    points = np.array(ring)[np.sort(random.choice(len(ring), 4, replace=False))] * 500_001
    points[:, random.integers(2)] += random.integers(-1, 2, 4)
    (ax, ay), (bx, by), (cx, cy) = [map(Fraction, row) for row in (points[:3] - points[3]).tolist()]
    exact = (
        (ax**2 + ay**2) * (bx * cy - by * cx)
        + (bx**2 + by**2) * (cx * ay - cy * ax)
        + (cx**2 + cy**2) * (ax * by - ay * bx)
    )
    assert exact == 0 or in_circle(*map(float, (ax, ay, bx, by, cx, cy))) == (exact > 0)


@given(st.integers(0, 10**6), st.integers(4, 300))
def test_ground_is_linear_then_nearest_then_missing(seed, count):
    random = np.random.default_rng(seed)
    places, z = random.integers(0, SPAN // 2, (count, 2)), random.integers(0, 10**6, count)
    queries = random.integers(0, SPAN * 3 // 4, (500, 2))
    mesh = Delaunay(places - SPAN / 4)
    triangle = mesh.find_simplex(queries - SPAN / 4)
    is_small = circumradii(places[mesh.simplices].astype(float)) <= TRIANGLE_RADIUS
    distance, nearest = KDTree(places).query(queries)
    expected = np.where(
        (triangle >= 0) & is_small[triangle],
        LinearNDInterpolator(mesh, z)(queries - SPAN / 4),
        np.where(distance <= NEAREST_GROUND, z[nearest], NO_GROUND),
    )
    np.testing.assert_allclose(
        ground_under(surface_of(places, z), *as_columns(queries)), expected, 0, 0.51
    )


def test_collinear_ground_gives_the_nearest_point():
    places = np.array([(x, 50 * TICKS) for x in range(0, SPAN, TICKS)])
    queries = [(73_000, 55 * TICKS), (1_508_000, 31 * TICKS), (0, 71 * TICKS), (5000, 50 * TICKS)]
    elevations = ground_under(surface_of(places, np.arange(200)), *as_columns(queries))
    assert elevations.tolist() == [7, 151, NO_GROUND, 0]


def test_the_lowest_of_repeated_ground_points_counts():
    places = np.repeat([(0, 0), (TICKS, 0), (0, TICKS)], 3, axis=0)
    surface = surface_of(places, np.array([5, 1, 9, 2, 8, 8, 7, 6, 3]))
    assert ground_under(surface, *as_columns(places[::3])).tolist() == [1, 2, 3]


def test_no_ground_returns_give_no_ground():
    assert ground_under(surface_of(np.empty((0, 2))), *as_columns([(1, 1)])).tolist() == [NO_GROUND]
