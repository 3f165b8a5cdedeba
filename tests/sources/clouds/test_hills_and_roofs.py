"""Steep ground and roofs without a class are never canopy, and trees beside them stay trees."""

import numpy as np
import pytest
import shapely
from clouds import (
    CORE,
    SOUTH,
    WEST,
    by_centre,
    cells_of,
    circles,
    forest,
    measure,
    slope,
    write,
    write_tiles,
)
from pandas.testing import assert_frame_equal

from standwise.sources.clouds import tasks
from standwise.workflow.measure import measure_plots, open_lidar

TALLEST_M = 20
# Each gives the rise at a distance from the middle of a forest of 120 by 120 m.
LANDFORMS = {
    "cone": lambda radius: 1.5 * np.maximum(28 - radius, 0),
    "knoll": lambda radius: 14 * np.exp(-(radius**2) / 80),
    "dome": lambda radius: np.sqrt(np.maximum(22**2 - radius**2, 0)),
    "mesa": lambda radius: np.clip(2.5 * (35 - radius), 0, 18),
    "butte": lambda radius: 12 * (radius < 24),
}


def scan_forest(terrain, density, ground_share):
    """Return a cloud of trees up to ``TALLEST_M`` on a terrain, with 3 cm of noise."""
    random = np.random.default_rng(3)
    points = forest(3, 120, 120, density, ground_share, terrain)
    points["height"] = (points["height"] > 0) * TALLEST_M * random.beta(5, 2, len(points))
    points["z"] = terrain(points["x"], points["y"]) + points["height"]
    points["z"] += random.normal(0, 0.03, len(points))
    return points.assign(return_number=1).round({"z": 2})


def landform(name):
    """Return the terrain of a landform, as a function of x and y."""
    return lambda x, y: 300 + LANDFORMS[name](np.hypot(x - WEST - 57, y - SOUTH - 64))


@pytest.mark.parametrize(("density", "ground_share"), [(2, 0.3), (8, 0.4)])
@pytest.mark.parametrize("name", LANDFORMS)
def test_trees_on_steep_landforms_keep_their_height(tmp_path, name, density, ground_share):
    points = scan_forest(landform(name), density, ground_share).assign(classification=1)
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert len(cells) == 36
    assert cells["height_max"].max() < TALLEST_M + 2
    np.testing.assert_allclose(cells["p90"], TALLEST_M * 0.907, atol=0.8)


@pytest.mark.parametrize("name", LANDFORMS)
def test_bare_landforms_have_no_canopy(tmp_path, name):
    points = scan_forest(landform(name), 2, 1).assign(classification=1)
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    # Ground is sought once in a square metre, over which the mesa's side falls by 2.5 m.
    assert not (cells["height_max"] > 2.5).any()
    assert cells["cover"].mean() < 0.3


def with_building(points, pitch, angle=0.5, half_length=14, half_width=6):
    """Return the cloud with a gabled building of class 1 in it, and which returns are its roof."""
    east, north = points["x"] - WEST - 57, points["y"] - SOUTH - 52
    along = east * np.cos(angle) + north * np.sin(angle)
    across = north * np.cos(angle) - east * np.sin(angle)
    is_roof = (abs(along) < half_length) & (abs(across) < half_width)
    noise = np.random.default_rng(0).normal(0, 0.03, len(points))
    level = slope(WEST + 57, SOUTH + 52) + 9 + pitch * (half_width - abs(across)) + noise
    points.loc[is_roof, "z"], points.loc[is_roof, "classification"] = level.round(2), 1
    return points, is_roof


@pytest.mark.parametrize("density", [1, 10])
@pytest.mark.parametrize("pitch", [0, 0.3, 1])
@pytest.mark.parametrize("delivery", ["classified", "raw", "heights"])
def test_a_roof_without_a_class_is_open_ground(tmp_path, delivery, pitch, density):
    points, _ = with_building(scan_forest(slope, density, 1), pitch)
    if delivery == "raw":
        points["classification"] = 1
    if delivery == "heights":
        points["z"] -= slope(points["x"], points["y"])
    heights = "above-ground" if delivery == "heights" else "elevation"
    measured = measure(write(tmp_path / "a.laz", points), tmp_path, heights=heights)
    assert len(by_centre(measured)) == 36
    assert by_centre(measured)["cover"].max() < 1
    assert "such as roofs" in " ".join(measured.notes)


def test_a_roof_in_a_forest_gives_what_its_class_would_however_tiled(tmp_path, monkeypatch):
    points = scan_forest(slope, 4, 0.3)
    points, is_roof = with_building(
        points[((points[["x", "y"]] % 20).round(2) != 0).all(axis=1)], 0.6
    )
    untiled = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    classed = points.assign(classification=points["classification"].mask(is_roof, 6))
    expected = cells_of(write(tmp_path / "b.laz", classed), tmp_path)
    np.testing.assert_allclose(untiled["cover"], expected["cover"], atol=1)
    tiles = write_tiles(tmp_path / "in", points.sample(frac=1, random_state=0), [55], [47], 3)
    monkeypatch.setattr(tasks, "WINDOW_BYTES", 1e6)
    assert_frame_equal(cells_of(tiles, tmp_path), untiled)
    outline = shapely.box(WEST + 60, SOUTH + 40, WEST + 80, SOUTH + 60)
    on_plot = measure_plots(open_lidar(tiles), circles((70, 50)).assign(outline=outline), CORE)
    np.testing.assert_allclose(on_plot[list(CORE)].iloc[0], untiled.loc[(70, 50)], rtol=1e-6)


@pytest.mark.parametrize(("density", "ground_share"), [(1, 0.3), (4, 0.03), (10, 0.01)])
def test_an_even_canopy_that_pulses_pass_through_is_canopy(tmp_path, density, ground_share):
    points = scan_forest(slope, density, ground_share)
    points["z"] += np.where(points["height"] > 0, 15 - points["height"], 0)
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert cells["cover"].mean() == pytest.approx(100 * (1 - ground_share), abs=1)


def test_a_known_steep_hill_adds_nothing_to_tree_heights(shared, tmp_path):
    cells = cells_of(shared / "cases/more/steep_hill/hill.laz", tmp_path)
    assert len(cells) == 25
    assert cells["height_max"].max() <= 21


@pytest.mark.parametrize(
    ("lidar", "settings"),
    [
        ("lidar/Megaplot.laz", {"heights": "above-ground"}),
        ("lidar/bcts/bcts_1.laz", {}),
        ("farm_a/plots_laz", {"heights": "above-ground"}),
    ],
)
def test_real_forests_have_no_roofs(shared, tmp_path, lidar, settings):
    assert "roofs" not in " ".join(measure(shared / "data" / lidar, tmp_path, **settings).notes)
