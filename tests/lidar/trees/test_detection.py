"""The detector on trees that are known, and its compiled loops against plain versions."""

import numpy as np
import pandas as pd
import pytest
import shapely
from canopy_rasters import cone_forest
from clouds import SOUTH, WEST
from known_trees import scan, stand_of_cones
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from standwise.cloud import TICKS, Box
from standwise.grid import Grid
from standwise.lidar.trees import candidates, crowns
from standwise.lidar.trees.detection import (
    CLOUD_PIXEL,
    margin_pixels,
    trees_in_cloud,
    trees_in_raster,
)
from standwise.lidar.trees.foliage import Foliage
from standwise.lidar.trees.matching import match_tops
from standwise.lidar.trees.outlines import crown_outlines
from standwise.lidar.trees.search import NEIGHBOURHOOD_M2


def ticks(metres):
    return np.rint(np.asarray(metres) * TICKS).astype(np.int32)


def detect(points, width=120, depth=80):
    """Return the trees of a cloud, in metres from its south-west corner."""
    box = Box(0, -depth * TICKS, width * TICKS, 0).padded(margin_pixels(CLOUD_PIXEL) * CLOUD_PIXEL)
    x, y = ticks(points["x"] - WEST) - box.left, ticks(SOUTH - points["y"]) - box.top
    is_scanned = np.ones(box.grid(0.5).shape, bool)
    height = ticks(points["height"])
    return trees_in_cloud(x, y, height, is_scanned, box, min_height_m=5, ceiling=120 * TICKS)


def detect_in_raster(heights, pixel=1.0):
    margin = margin_pixels(round(pixel * TICKS))
    pixels = Grid(None, pixel, 0, 0, *heights.shape).padded(margin)
    padded = np.pad(heights.astype(np.float32), margin, constant_values=np.nan)
    return trees_in_raster(padded, pixels, min_height_m=5), pixels


def nearest_tops(found, trees):
    return KDTree(np.column_stack([found.x_m, found.y_m])).query(trees[["x", "y"]])


@pytest.mark.parametrize(("density", "false_share"), [(2, 0.2), (8, 0.04), (40, 0.04)])
def test_each_cone_is_found_at_any_density(density, false_share):
    """Among sparse pulses that fall at random, a return on a flank sometimes stands clear."""
    trees = stand_of_cones(60, 60)
    found = detect(scan(trees, 60, 60, density), 60, 60)
    distance, top = nearest_tops(found, trees)
    assert len(found.x_m) == pytest.approx(len(trees), rel=false_share)
    assert np.mean(distance < 1.5) > 0.96
    assert -1.3 < np.median(found.height_m[top] - trees["height"]) < 0
    assert np.median(found.crown_area_m2[top]) == pytest.approx(np.pi * 3**2, rel=0.2)


def test_a_wide_crown_of_a_tall_tree_is_one_tree():
    giant = pd.DataFrame({"x": [30.0], "y": [30.0], "height": [65.0], "radius": [10.0]})
    found = detect(scan(giant, 60, 60), 60, 60)
    assert found.crown_area_m2 == pytest.approx([np.pi * 10**2], rel=0.1)


@pytest.mark.parametrize(("density", "is_found"), [(15, True), (2, False)])
def test_trees_under_a_crown_are_sought_only_in_dense_lidar(density, is_found):
    above = stand_of_cones(60, 60, spacing=12).assign(height=30.0, radius=5.0)
    below = above.assign(x=above["x"] + 2, height=12.0, radius=2.5)
    found = detect(scan(pd.concat([above, below]), 60, 60, density), 60, 60)
    assert (found.height_m[nearest_tops(found, above)[1]] > 27).all()
    assert found.is_overtopped.sum() == (len(below) if is_found else 0)
    assert found.height_m[found.is_overtopped] == pytest.approx(11.5, abs=0.7)
    assert (found.tallest_near_m > 28).all()


def test_a_bird_is_no_tree_and_hides_none():
    trees = stand_of_cones(40, 40)
    points = scan(trees, 40, 40, density=15)
    bird = {"x": WEST + trees["x"][7], "y": SOUTH + trees["y"][7], "height": 45.0}
    found, with_bird = (
        detect(cloud, 40, 40) for cloud in (points, pd.concat([points, pd.DataFrame([bird])]))
    )
    assert with_bird.height_m.tolist() == found.height_m.tolist()


def test_the_order_of_returns_and_exact_copies_change_nothing():
    points = scan(stand_of_cones(40, 40), 40, 40)
    points["height"] = points["height"].round()  # Many returns are now equally high.
    found = detect(points, 40, 40)
    shuffled = detect(pd.concat([points, points]).sample(frac=1, random_state=0), 40, 40)
    assert (found.x_m.tolist(), found.y_m.tolist()) == (
        shuffled.x_m.tolist(),
        shuffled.y_m.tolist(),
    )
    assert np.array_equal(found.crowns, shuffled.crowns)


def test_clearances_are_those_of_a_full_search():
    random = np.random.default_rng(0)
    x, y, height = ticks(random.uniform([7, 7, 5], [27, 27, 30], (2500, 3)).T)
    foliage = Foliage.of_returns(x, y, height, CLOUD_PIXEL, (68, 68), ceiling=120 * TICKS)
    found = candidates.find_candidates(foliage, 5 * TICKS, is_searched_below=True)

    places = np.column_stack([foliage.x, foliage.y])
    distance, rise = cdist(places, places), foliage.height - foliage.height[:, None]
    clearance = np.where(rise > 0, distance, np.inf).min(axis=1)
    in_layer = np.where((rise > 0) & (rise < candidates.HEADROOM), distance, np.inf).min(axis=1)
    assert found.index.tolist() == np.flatnonzero(in_layer >= candidates.MIN_CLEARANCE).tolist()
    assert found.clearance_m == pytest.approx(np.minimum(clearance[found.index] / TICKS, 6))
    # The wide circle is made of whole pixels, and so is exact only well inside its radius.
    assert found.layer_clearance_m.clip(max=2.3) == pytest.approx(
        np.minimum(in_layer[found.index] / TICKS, 2.3)
    )


def test_each_pixel_goes_to_the_top_with_the_cheapest_path():
    random = np.random.default_rng(0)
    surface = ticks(random.uniform(18, 20, (30, 30)))
    inner = np.arange(900).reshape(30, 30)[1:-1, 1:-1].ravel()
    tops = np.sort(random.choice(inner, 4, replace=False))
    grown = crowns.grow_crowns(surface, TICKS, tops, surface.ravel()[tops])

    places, heights = np.column_stack(np.divmod(inner, 30)), surface.ravel()[inner]
    length = cdist(places, places)
    climb = crowns.CLIMB_COST * (heights - heights[:, None]).clip(0) // crowns.COST_STEP
    steps = np.where((length > 0) & (length < 1.5), np.rint(10 * length) + climb, 0)
    cost = dijkstra(sparse.csr_array(steps), indices=np.searchsorted(inner, tops))
    expected = np.where(cost.min(axis=0) <= crowns.MAX_COST, cost.argmin(axis=0), crowns.NO_CROWN)
    assert set(expected) == {crowns.NO_CROWN, 0, 1, 2, 3}
    assert grown.ravel()[inner].tolist() == expected.tolist()


def test_outlines_have_the_crowns_areas_and_do_not_overlap():
    found, pixels = detect_in_raster(cone_forest())
    outlines = crown_outlines(found, pixels)
    assert shapely.is_valid(outlines).all()
    assert shapely.contains_xy(outlines, found.x_m, found.y_m).all()
    assert shapely.area(outlines) == pytest.approx(found.crown_area_m2)
    assert shapely.union_all(outlines).area == pytest.approx(found.crown_area_m2.sum())


def test_the_tallest_neighbour_is_that_of_a_full_search():
    heights = np.pad(cone_forest(), 2)  # No top is on the edge, where it would not be listed.
    found, _ = detect_in_raster(heights)
    places = np.column_stack([found.x_m, found.y_m])
    is_near = np.pi * cdist(places, places) ** 2 <= NEIGHBOURHOOD_M2
    assert found.tallest_near_m == pytest.approx((is_near * found.height_m).max(axis=1))
    is_taller = found.height_m > found.height_m[:, None]
    assert found.taller_near.tolist() == (is_near & is_taller).sum(axis=1).tolist()


def test_a_level_top_in_whole_metres_is_one_tree():
    y, x = np.indices((41, 41)) - 20
    dome = np.where(np.hypot(x, y) < 6, np.round(20 - 0.1 * (x**2 + y**2)), 0)
    found, _ = detect_in_raster(dome)
    assert found.height_m.tolist() == [20]
    assert np.hypot(found.x_m - 20.5, found.y_m + 20.5) < 1.5


def test_holes_in_a_raster_are_not_its_edge():
    heights = cone_forest(pixel=0.5)
    holed = np.where(np.random.default_rng(0).random(heights.shape) < 0.3, np.nan, heights)
    whole, with_holes = (detect_in_raster(values, 0.5)[0] for values in (heights, holed))
    assert len(with_holes.x_m) == pytest.approx(len(whole.x_m), rel=0.1)
    assert with_holes.crown_area_m2.sum() == pytest.approx(whole.crown_area_m2.sum(), rel=0.15)


def test_the_flank_of_a_tree_beyond_the_edge_is_no_tree():
    y, x = np.indices((30, 30))
    found, _ = detect_in_raster((25 - 2 * np.hypot(x + 2, y - 15)).clip(0))
    assert len(found.x_m) == 0


def test_the_closest_pairs_match_first_and_each_tree_once():
    stems = np.array([[0.0, 0, 20], [4, 0, 20], [50, 0, 10]])
    # The limit is 4.9 m for a tree of 20 m, and 3.5 m for one of 10 m.
    tops = np.array([[1.5, 0, 20], [0.5, 0, 20], [50, 0, 13.6], [-3, 0, 20]])
    assert dict(zip(*match_tops(tops, stems), strict=True)) == {1: 0, 0: 1}
    assert len(match_tops(tops[:0], stems)[0]) == len(match_tops(tops, stems[:0])[0]) == 0
