"""Stands, groups and masks against the cells of a map."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from landscapes import all_cells, stands_of
from shapely import box

from standwise.grid import Cells, Grid
from standwise.models.areas import Land, cut_areas
from standwise.models.areas.cutting import cell_shares
from standwise.sources.columns import host_stands
from standwise.units import FOOT_M


def squares(cells):
    """Return the outline of each cell."""
    x, y = cells.grid.centres(cells.row, cells.column)
    half = cells.grid.cell / 2
    return box(x - half, y - half, x + half, y + half)


def random_polygon(random, snapped):
    """Return a polygon with parts and holes that overhangs the grid, perhaps on its lines."""
    points = random.uniform(-60, 260, (12, 2))
    points = np.round(points / 20) * 20 if snapped else points
    shape = shapely.make_valid(shapely.Polygon(points))
    return shapely.buffer(shape, 0).difference(box(75, 75, 125, 110))


@given(st.integers(0, 10**6), st.booleans())
def test_shares_equal_the_areas_of_intersection(seed, snapped):
    random = np.random.default_rng(seed)
    cells = all_cells(10, 9).take(random.permutation(90)[:70])
    shapes = np.array([random_polygon(random, snapped) for _ in range(3)])
    expected = shapely.area(shapely.intersection(shapes[:, None], squares(cells))) / 400
    np.testing.assert_allclose(cell_shares(cells, shapes).toarray(), expected, atol=2e-7)


def test_straddling_cells_do_not_leak_forest_into_a_clearcut():
    cells = all_cells(10, 10)
    stands = stands_of(box(0, 0, 90, 200), box(90, 0, 200, 200))
    basal_area = 40 * shapely.area(shapely.intersection(squares(cells), stands.geometry[1])) / 400
    areas = cut_areas(cells, stands)
    np.testing.assert_allclose(areas.weights @ basal_area, [0, 40, 22])
    np.testing.assert_allclose(areas.table["area_ha"], [1.8, 2.2, 4])


def test_small_narrow_partly_mapped_and_unmapped_stands():
    cells = all_cells(10, 10)
    tiny, strip = box(2, 182, 8, 188), box(38, 0, 50, 200)
    areas = cut_areas(cells, stands_of(tiny, strip, box(160, 0, 240, 40), box(1e6, 0, 2e6, 1e6)))
    np.testing.assert_allclose(areas.table["mapped_ha"], [0.0036, 0.24, 0.16, 0, 0.4036])
    np.testing.assert_allclose(areas.weights.sum(axis=1), [1, 1, 1, 0, 1])
    assert list(areas.weights[[0]].indices) == [0]
    assert set(cells.column[areas.weights[[1]].indices]) == {2}


def test_totals_of_groups_and_all_are_the_sums_of_their_stands():
    random = np.random.default_rng(1)
    cells = all_cells(30, 30)
    tiles = shapely.voronoi_polygons(shapely.multipoints(random.uniform(0, 600, (20, 2))))
    outlines = shapely.intersection(shapely.get_parts(tiles), box(-30, 5, 570, 590))
    group = np.array(["b", "a", None, "a"] * 5)
    areas = cut_areas(cells, stands_of(*outlines, group=group))
    totals = areas.weights @ random.uniform(0, 50, len(cells)) * areas.table["mapped_ha"]
    assert list(areas.table["name"][20:]) == ["a", "b", "all"]
    expected = [totals[:20][chosen].sum() for chosen in (group == "a", group == "b", slice(None))]
    np.testing.assert_allclose(totals[20:], expected)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_shared_land_counts_once_and_belongs_to_the_smaller_stand(order):
    cells = all_cells(10, 10)
    stands = stands_of(
        box(0, 0, 200, 100), box(0, 60, 100, 140), box(160, 0, 200, 40), group=["a", "a", "b"]
    ).iloc[order]
    areas = cut_areas(cells, stands)
    hectares = areas.table.set_index("name")["area_ha"].to_dict()
    assert hectares == pytest.approx(
        {"s0": 2, "s1": 0.8, "s2": 0.16, "a": 2.4, "b": 0.16, "all": 2.4}
    )
    np.testing.assert_allclose(areas.weights[[-1]].data, 1 / 60)
    land = Land.of(stands, None, cells.grid)
    stand = land.stand_of(land.shares(cells))
    assert (stands["stand_id"].iloc[stand[-1]], stand[0]) == ("s2", -1)


def test_a_stand_given_twice_counts_once():
    areas = cut_areas(all_cells(5, 5), stands_of(box(0, 0, 50, 50), box(0, 0, 50, 50)))
    np.testing.assert_allclose(areas.table["mapped_ha"], 0.25)


def test_land_outside_the_mask_is_left_out():
    cells = all_cells(10, 10)
    mask = shapely.Point(100, 100).buffer(70, quad_segs=2000)
    stands = stands_of(box(0, 0, 100, 200), box(90, 90, 110, 110), box(190, 190, 200, 200))
    areas = cut_areas(cells, stands, mask)
    expected = np.array([mask.area / 2, 400, 0, mask.area / 2 + 200]) / 1e4
    np.testing.assert_allclose(areas.table[["area_ha", "mapped_ha"]].T, [expected] * 2)


def test_without_stands_all_is_the_mapped_land():
    cells = all_cells(10, 10).take(slice(10, None))
    assert cut_areas(cells, None).table.to_numpy().tolist() == [["all", "all", 3.6, 3.6]]
    woodlots = shapely.union(box(-50, 0, 100, 200), box(145, 5, 155, 15))
    assert cut_areas(cells, None, woodlots).table["mapped_ha"][0] == pytest.approx(1.81)


def test_areas_are_in_hectares_when_the_crs_is_in_feet():
    areas = cut_areas(all_cells(10, 10, unit_m=FOOT_M), stands_of(box(0, 0, 300, 1000)))
    assert areas.table["area_ha"][0] == pytest.approx(300 * 1000 * FOOT_M**2 / 1e4)
    assert areas.table["mapped_ha"][0] == pytest.approx(300 * FOOT_M * 200 / 1e4)


def test_a_stand_in_two_parts_500_km_apart():
    near = all_cells(5, 5)
    grid = Grid(None, 20.0, 0, 25_005, 25_005, 25_005)
    rows, columns = np.r_[near.row + 25_000, near.row], np.r_[near.column, near.column + 25_000]
    parts = shapely.union(box(0, 0, 100, 100), box(5e5, 5e5, 5e5 + 100, 5e5 + 40))
    areas = cut_areas(Cells(grid, rows, columns), stands_of(parts))
    assert areas.table["mapped_ha"][0] == pytest.approx(1.4)
    assert areas.weights[[0]].nnz == 35


def test_a_mask_that_reaches_beyond_the_lidar_is_not_wholly_mapped():
    cells = Cells(Grid(None, 20, 0, 5, 5, 5), *np.divmod(np.arange(25), 5))
    table = cut_areas(cells, None, shapely.box(50, 0, 250, 100)).table
    assert table[["area_ha", "mapped_ha"]].iloc[0].tolist() == pytest.approx([2, 0.5])


def test_a_strip_has_the_effect_of_the_wide_stand_that_it_borders_most():
    wide, strip, alone = box(0, 0, 100, 100), box(100, 0, 110, 100), box(500, 0, 505, 100)
    assert host_stands(stands_of(box(110, 0, 200, 40), strip, wide, alone)).tolist() == [0, 2, 2, 3]
    assert host_stands(stands_of(wide)).tolist() == host_stands(stands_of(alone)).tolist() == [0]
