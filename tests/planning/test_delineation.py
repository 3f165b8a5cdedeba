"""Delineated stands find true stands, cover the land exactly, and keep to their side of lines."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from standwise.grid import Cells, Grid
from standwise.planning.stands import draw_stands

GRID = Grid(None, 20, 0, 60, 60, 60)
CELLS = Cells(GRID, *np.nonzero(np.ones(GRID.shape)))
NO_LINES = np.empty(0, object)


def stand_of_each_cell(polygons, cells=CELLS):
    return shapely.STRtree(polygons).nearest(shapely.points(cells.centres_m()))


def test_true_stands_are_found_under_noise():
    rng = np.random.default_rng(0)
    truth = KDTree(rng.random((12, 2)) * 1200).query(CELLS.centres_m())[1]
    means = np.column_stack([np.arange(12) % 4 * 8, np.arange(12) // 4 * 30, np.zeros(12)])
    metrics = means[truth] + rng.normal(0, [2, 8, 5], (len(CELLS), 3))
    assigned = stand_of_each_cell(draw_stands(CELLS, metrics, 12, 0.5, None, NO_LINES).polygons)
    assert assigned.max() == 11
    agreeing = sum(np.bincount(truth[assigned == stand]).max() for stand in range(12))
    assert agreeing > 0.95 * len(CELLS)


def test_uniform_land_is_divided_into_compact_stands_of_the_size_asked_for():
    stands = draw_stands(CELLS, np.ones((len(CELLS), 2)), 6, 1, None, NO_LINES).polygons
    area = shapely.area(stands)
    assert len(stands) == 24 and area.max() < 3 * 60_000
    assert (shapely.length(stands) / (2 * np.sqrt(np.pi * area))).mean() < 1.3


@given(st.integers(0, 10_000), st.booleans())
def test_stands_tile_the_land_and_keep_to_their_side_of_lines(seed, on_cell_edges):
    rng = np.random.default_rng(seed)
    metrics = gaussian_filter(rng.normal(size=(60, 60, 2)), (2, 2, 0)).reshape(-1, 2)
    has_data = (rng.random(len(CELLS)) > 0.01) | (CELLS.column % 59 < 2) | (CELLS.row % 59 < 2)
    corners = rng.uniform(300, 900, (2, 2))
    corners = corners.round(-1)[[0, 0]] if on_cell_edges else corners
    road = shapely.LineString([(corners[0, 0], -50), *corners[:1], (corners[1, 0], 1250)])
    spur = shapely.LineString([corners[0], corners[0] + (230, 40)])
    lake = shapely.Point(rng.uniform(200, 1000, 2)).buffer(90)
    mask = shapely.Point(600, 600).buffer(680).difference(lake)
    drawn = draw_stands(CELLS.take(has_data), metrics[has_data], 4, 1, mask, np.array([road, spur]))
    stands, land = drawn.polygons, mask.intersection(shapely.box(*GRID.bounds))
    assert shapely.is_valid(stands).all() and shapely.coverage_is_valid(stands)
    assert shapely.union_all(stands).symmetric_difference(land).area < 1e-3
    assert shapely.area(stands).sum() == pytest.approx(land.area)
    assert shapely.area(stands).min() >= 10_000
    assert shapely.area(stands).mean() == pytest.approx(40_000, rel=0.15)
    west = shapely.Polygon([*road.coords, (-50, 1250), (-50, -50)])
    in_west = shapely.area(shapely.intersection(stands, west))
    strayed = np.minimum(in_west, shapely.area(stands) - in_west).sum()
    assert strayed <= drawn.across_lines_ha * 10_000 + 1e-3


def test_shared_edges_have_no_steps():
    height = (CELLS.row > CELLS.column)[:, None] * 20.0
    first, second = draw_stands(CELLS, height, 72, 1, None, NO_LINES).polygons
    assert first.intersection(second).length == pytest.approx(1190 * np.sqrt(2), rel=0.02)


def test_pieces_under_the_minimum_size_join_a_stand_and_are_counted():
    mask = shapely.box(0, 0, 600, 600).union(shapely.box(705, 5, 755, 45))
    parcel = shapely.box(100, 100, 160, 150).boundary
    drawn = draw_stands(CELLS, np.ones((len(CELLS), 1)), 9, 1, mask, np.array([parcel]))
    assert (drawn.islands_ha, drawn.across_lines_ha) == pytest.approx((0.2, 0.3))
    assert shapely.area(drawn.polygons).sum() == pytest.approx(mask.area)
    assert len(drawn.polygons) == 4
