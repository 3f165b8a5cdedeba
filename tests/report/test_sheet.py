import re

import numpy as np
import pytest
import shapely

from standwise.grid import Cells, Grid
from standwise.report.sheet import WIDTH, sheet_for_cells, sheet_for_polygons


def rings(path):
    for ring in path.split("z")[:-1]:
        steps = np.array(re.findall(r"-?\d+", ring), dtype=float).reshape(-1, 2)
        yield shapely.Polygon(steps.cumsum(axis=0))


def test_paths_keep_holes_and_put_north_at_the_top():
    southern = shapely.box(0, 0, 100, 100).difference(shapely.box(20, 20, 70, 70))
    polygons = np.array([southern, shapely.box(0, 100, 100, 150)])
    sheet = sheet_for_polygons(polygons, 1.0)
    (shell, hole), (northern,) = (rings(path) for path in sheet.paths(polygons))
    assert (shell.area - hole.area) / sheet.scale**2 == pytest.approx(7500, rel=1e-3)
    assert northern.centroid.y < shell.centroid.y


def test_stands_500_km_apart_are_drawn_large_and_at_one_scale():
    polygons = shapely.box([0, 500_000], [0, 90_000], [400, 500_200], [400, 90_200])
    sheet = sheet_for_polygons(polygons, 1.0)
    (large,), (small,) = (rings(path) for path in sheet.paths(polygons))
    assert large.length / 4 > WIDTH / 3
    assert large.area / small.area == pytest.approx(4, rel=1e-3)
    assert not large.intersects(small)


def test_neighbouring_blocks_keep_their_true_positions():
    polygons = shapely.box([0, 900], 0, [400, 1300], 400)
    assert len(sheet_for_polygons(polygons, 1.0).frames) == 1


@pytest.mark.parametrize("patches", [1, 2, 40])
def test_every_cell_gets_a_pixel_of_its_own(patches):
    corners = np.random.default_rng(patches).integers(0, 20_000, (2, patches, 1))
    row, column = (corners + np.array(np.divmod(np.arange(9), 3))[:, None]).reshape(2, -1)
    grid = Grid(None, 26.5, 30_000, 240_000, 20_003, 20_003)
    sheet = sheet_for_cells(Cells(grid, row, column))
    pixels = sheet.place(*grid.centres(row, column)) / sheet.scale / grid.cell
    np.testing.assert_allclose(pixels % 1, 0.5, atol=1e-6)
    assert len(np.unique(pixels.astype(int), axis=0)) == len(row)
    assert 0 < pixels.min() < pixels.max() < sheet.width / grid.cell < 100
