"""A class that holds trees in one delivery and structures in another is read rightly in both."""

import numpy as np
import pandas as pd
import pytest
from clouds import CRS, SOUTH, WEST, cells_of, forest, reprojected_copy, slope, write, write_tiles
from pandas.testing import assert_frame_equal

from standwise.workflow.measure import open_lidar


def with_trees_in(number, points):
    return points.replace({"classification": {1: number}})


def moved(points, east):
    return points.assign(x=points["x"] + east)


def field_with(structure, number):
    """Return a bare field of 40 m, most of which is under a deck or wires, or a bit by a tower."""
    points = forest(3, width=40, depth=40, density=4, ground_share=1, terrain=slope)
    east, north = points["x"] - WEST, points["y"] - SOUTH
    is_hit, height = {
        "deck": (north < 30, 12),
        "wires": (north % 6 < 0.3, 20),
        "tower": (east.between(25, 31) & north.between(15, 21), points.index % 30 + 3),
    }[structure]
    hits = points.assign(z=points["z"] + height, classification=number)[is_hit]
    return pd.concat([points[~is_hit], hits])


def files_keeping(number, sources):
    return {file.path.name for file in open_lidar(sources).files if not file.roles[number]}


@pytest.mark.parametrize("east", [120, 5000])
@pytest.mark.parametrize("number", [15, 17])
def test_trees_are_kept_among_files_that_lack_their_class(tmp_path, number, east):
    points = forest(terrain=slope)
    others = [
        write(tmp_path / f"{n}.laz", moved(forest(n, width=40, terrain=slope), east + 40 * n))
        for n in range(9)
    ]
    odd = write(tmp_path / "3b.laz", with_trees_in(number, points))  # not first, nor last
    expected = cells_of([write(tmp_path / "clean.laz", points), *others], tmp_path)
    assert expected["cover"].min() > 60
    assert_frame_equal(cells_of([*others[:2], odd, *others[2:]], tmp_path), expected)


@pytest.mark.parametrize(
    ("structure", "east", "later_s", "point_format"),
    [("tower", 5000, 0, 1), ("tower", 120, 4e8, 1), ("tower", 120, 0, 3), ("wires", 120, 0, 1)],
)
def test_structures_are_dropped_beside_another_delivery_with_trees_in_their_class(
    tmp_path, structure, east, later_s, point_format
):
    field = moved(field_with(structure, 15), east).eval(f"gps_time = gps_time + {later_s}")
    write(tmp_path / "field.laz", field, point_format)
    write(tmp_path / "trees.laz", with_trees_in(15, forest()))
    assert files_keeping(15, tmp_path) == {"trees.laz"}
    assert "in trees.laz, and was kept" in open_lidar(tmp_path).notes[0]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_trees_and_structures_are_told_apart_in_reprojected_files(tmp_path, crs):
    fields = [field_with(structure, 15) for structure in ("deck", "wires", "tower")]
    are_kept = []
    for points in (with_trees_in(15, forest()), *fields):
        [file] = open_lidar(reprojected_copy(write(tmp_path / "a.laz", points), crs), CRS).files
        are_kept.append(not file.roles[15])
    assert are_kept == [True, False, False, False]


def test_a_tile_that_is_mostly_a_bridge_loses_it_alone_and_in_its_delivery(tmp_path):
    bridge = write(tmp_path / "in" / "bridge.laz", field_with("deck", 17))
    write(tmp_path / "in" / "forest.laz", moved(forest(terrain=slope), 40))
    assert not files_keeping(17, bridge)
    assert not files_keeping(17, tmp_path / "in")
    assert cells_of(bridge, tmp_path)["cover"].tolist() == [0] * 4


def test_tiles_with_little_of_the_class_follow_their_delivery(tmp_path):
    points = forest()
    is_overlap = (points["x"] < WEST + 82) & (points["classification"] == 1)
    odd = points.assign(classification=np.where(is_overlap, 15, points["classification"]))
    tiles = write_tiles(tmp_path / "in", odd, [40, 80], [20, 40, 60])
    assert not files_keeping(15, tiles / "tile_2_0.laz")
    expected = cells_of(write(tmp_path / "clean.laz", points), tmp_path)
    assert_frame_equal(cells_of(tiles, tmp_path), expected, atol=1e-4)
