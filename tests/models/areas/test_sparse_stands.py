"""Stands that cover little of the lidar have the same figures as with the lidar clipped to them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from landscapes import all_cells, landscape, stands_of
from shapely import affinity

from standwise.models.areas.sums import REACH
from standwise.models.ridge import ScreenedRidge

SIDE_M, CELL_M = 960, 20


def corner(random):
    width, height = random.uniform(30, 200, 2)
    x, y = random.choice([0, SIDE_M], 2)
    return [shapely.box(x - width, y - height, x + width, y + height)]


def slivers(random):
    x, y = random.uniform(100, 500, 2)
    strips = [shapely.box(x, y, x + 300, y + width) for width in (0.02, 1, 7)]
    return [affinity.rotate(strip, random.uniform(0, 180)) for strip in strips]


def far_apart(random):
    centres = random.uniform(0, 150, (2, 2)) + np.array([[0], [SIDE_M - 150]])
    return list(shapely.buffer(shapely.points(centres), random.uniform(5, 90, 2)))


def partly_off_the_lidar(random):
    y = random.uniform(0, 800)
    return [shapely.box(-90, y, 70, y + 130), shapely.box(-9000, y, -8800, y + 200)]


def on_the_seams_of_blocks(random):
    """Their edges are those of blocks, or those of the margins that blocks are read with."""
    x, y = 240 * random.integers(1, 3, 2) + CELL_M * random.integers(-REACH - 1, REACH + 2, 2)
    triangle = shapely.Polygon([(x, y), (x - 150, y), (x, y - 150)])
    return [shapely.box(x, y, x + 240, y + 240), triangle]


def overlapping(random):
    centres = random.uniform(100, 800, 2) + random.uniform(-60, 60, (4, 2))
    return list(shapely.buffer(shapely.points(centres), random.uniform(10, 100, 4)))


LAYOUTS = [corner, slivers, far_apart, partly_off_the_lidar, on_the_seams_of_blocks, overlapping]


@pytest.fixture(scope="module")
def model():
    return landscape(0).fitted(ScreenedRidge())


def lidar_of_sixteen_blocks(random, clearings):
    cells = all_cells(48, 48)
    x, y = cells.centres_m().T
    height = random.uniform(12, 30, len(cells))
    if clearings:
        height[(x // 100 + y // 140) % 3 == 0] = -8  # where the model's basal area is nearly zero
    units = pd.DataFrame({"height": height, "x": x, "y": y})
    return replace(landscape(0), cells=cells, units=units, side=12)


def clipped(lidar, outlines, margin):
    """Return the lidar within a margin of cells around the outlines, as a single block."""
    west, south, east, north = np.clip(shapely.total_bounds(outlines), 0.1, SIDE_M - 0.1)
    (top, bottom), (left, right) = lidar.grid.locate(
        np.array([west, east]), np.array([north, south])
    )
    window = lidar.grid.window(top, left, bottom - top + 1, right - left + 1).padded(margin)
    cells = lidar.cells.on(window)
    inside = cells.within_grid()
    return replace(lidar, cells=cells.take(inside), units=lidar.units[inside], side=256)


def assert_same_figures(estimates, expected):
    assert expected.areas["mapped_ha"].iloc[-1] > 0
    for table in ("areas", "mean", "se"):
        pd.testing.assert_frame_equal(
            getattr(estimates, table), getattr(expected, table), rtol=1e-5
        )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_stands_have_the_figures_of_clipped_lidar(model, layout, seed):
    # At the edge of a clearing, the cells just outside a stand tell on which side the trees are.
    random, clearings = np.random.default_rng(seed), seed % 2
    lidar, outlines = lidar_of_sixteen_blocks(random, clearings), layout(random)
    stands = stands_of(*outlines, group=random.choice(["a", "b"], len(outlines)))
    small = clipped(lidar, outlines, margin=REACH if clearings else 0)
    assert_same_figures(lidar.estimates(model, stands), small.estimates(model, stands))


@pytest.mark.parametrize("has_stands", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_random_mask_has_the_figures_of_clipped_lidar(model, layout, has_stands):
    random = np.random.default_rng(9)
    lidar, outlines = lidar_of_sixteen_blocks(random, clearings=True), layout(random)
    halves = shapely.box([0, 490], 0, [490, SIDE_M], SIDE_M)
    stands, mask = stands_of(*halves) if has_stands else None, shapely.union_all(outlines)
    small = clipped(lidar, outlines, margin=REACH)
    assert_same_figures(lidar.estimates(model, stands, mask), small.estimates(model, stands, mask))


def test_stands_that_are_all_off_the_lidar_have_no_figures(model):
    lidar = lidar_of_sixteen_blocks(np.random.default_rng(0), clearings=False)
    estimates = lidar.estimates(model, stands_of(shapely.box(-900, 0, -700, 200)))
    assert estimates.areas["area_ha"].tolist() == [4, 4]
    assert not estimates.areas["mapped_ha"].any()
    assert estimates.mean.isna().all(axis=None)
