"""``standwise trees`` on files: what it writes, and all that must not change it."""

from contextlib import suppress

import canopy_rasters
import numpy as np
import pandas as pd
import pytest
import shapely
from canopy_rasters import cone_forest, write_canopy
from clouds import SOUTH, WEST, write, write_tiles
from clusters import local_cluster
from geopandas.testing import assert_geodataframe_equal
from known_trees import scan, stand_of_cones
from scipy.spatial import KDTree

from standwise import Compute, InputError, find_trees, show_progress
from standwise.cli.app import app
from standwise.sources.canopy import trees as raster_trees
from standwise.sources.clouds import tasks, tree_blocks
from standwise.units import FOOT_M

ALONE = Compute(workers=1)
CONES = stand_of_cones()


def find(lidar, out, compute=ALONE, **settings):
    return find_trees(lidar, out, crowns=True, compute=compute, **settings)


def assert_same_trees(first, second):
    assert_geodataframe_equal(first.read_tops(), second.read_tops())
    crowns, other_crowns = first.read_crowns(), second.read_crowns()
    assert crowns.to_wkb().equals(other_crowns.to_wkb())


@pytest.fixture(scope="module")
def points():
    """A cloud that lies in four blocks, with small trees under some of the large ones."""
    above = CONES[::9].assign(height=31.0, radius=4.5)
    below = above.assign(x=above["x"] + 2, height=9.0, radius=2.0)
    return scan(pd.concat([CONES.drop(above.index), above, below]))


@pytest.fixture(scope="module")
def cloud(points, tmp_path_factory):
    return write(tmp_path_factory.mktemp("cloud") / "all.laz", points)


@pytest.fixture(scope="module")
def whole(cloud, tmp_path_factory):
    return find(cloud, tmp_path_factory.mktemp("whole"))


def test_the_layers_hold_the_true_trees(whole):
    tops, crowns = whole.read_tops(), whole.read_crowns()
    assert list(tops) == ["tree_id", "height_m", "crown_area_m2", "overtopped", "geometry"]
    assert tops["tree_id"].tolist() == crowns["tree_id"].tolist() == list(range(1, whole.count + 1))
    assert tops.crs.to_epsg() == crowns.crs.to_epsg() == 25832
    seen = tops[~tops["overtopped"]]
    distance, _ = KDTree(seen.get_coordinates()).query(CONES[["x", "y"]] + [WEST, SOUTH])
    assert np.mean(distance < 1) > 0.95
    assert len(seen) == pytest.approx(len(CONES), rel=0.05)
    assert tops["overtopped"].any()
    assert crowns.is_valid.all()
    assert crowns.covers(tops).all()
    assert crowns.area.to_numpy() == pytest.approx(tops["crown_area_m2"], abs=0.006)


def test_crowns_cross_the_edges_of_blocks_without_overlapping(whole):
    crowns = whole.read_crowns().query("not overtopped")
    assert (
        crowns.crosses(shapely.box(WEST - 100, SOUTH - 100, 500_500, 5_400_500).exterior).sum() > 8
    )
    assert crowns.union_all().area == pytest.approx(crowns.area.sum())


@pytest.mark.parametrize("buffer", [0, 7])
def test_tiles_change_nothing(points, whole, tmp_path, buffer):
    tiles = write_tiles(tmp_path / "tiles", points, x_cuts=(33.3, 81), y_cuts=(27,), buffer=buffer)
    assert_same_trees(find(tiles, tmp_path / "out"), whole)


def test_small_windows_and_batches_change_nothing(cloud, whole, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MIN_WINDOW_M", 20)
    monkeypatch.setattr(tasks, "IDLE_WORKER_BYTES", 1e15)  # No window fits until it is smallest.
    monkeypatch.setattr("standwise.workflow.trees.layers.CROWNS_PER_BATCH", 1)
    assert_same_trees(find(cloud, tmp_path), whole)


def test_the_edges_of_blocks_change_nothing(points, whole, tmp_path):
    moved = write(tmp_path / "moved.laz", points.assign(x=points["x"] + 200, y=points["y"] + 200))
    in_one_block = find(moved, tmp_path / "out").read_crowns()
    outlines = in_one_block.translate(-200, -200).set_precision(0.01).normalize()
    expected = whole.read_crowns().set_precision(0.01).normalize()
    assert sorted(outlines.to_wkt()) == sorted(expected.to_wkt())


def test_workers_and_a_cluster_find_the_same_trees(cloud, whole, tmp_path):
    raster = write_canopy(tmp_path / "canopy.tif", cone_forest())
    assert_same_trees(find(cloud, tmp_path / "two", Compute(workers=2)), whole)
    with local_cluster(tmp_path) as (address, _):
        on_cluster = Compute(scheduler=address)
        assert_same_trees(find(cloud, tmp_path / "cluster", on_cluster), whole)
        from_raster = find(raster, tmp_path / "raster", on_cluster, canopy=True)
    assert_same_trees(from_raster, find(raster, tmp_path / "alone", canopy=True))


@pytest.mark.parametrize("module", [tree_blocks, raster_trees])
def test_a_stopped_run_resumes(cloud, tmp_path, monkeypatch, capsys, module):
    monkeypatch.setattr(raster_trees, "BLOCK_PIXELS", 100)
    is_raster = module is raster_trees
    lidar = write_canopy(tmp_path / "canopy.tif", cone_forest()) if is_raster else cloud
    save, saved = module.save_trees, []

    def stop_at_the_third_block(*arguments, **settings):
        if len(saved) == 2:
            raise KeyboardInterrupt
        saved.append(save(*arguments, **settings))

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(module, "save_trees", stop_at_the_third_block)
        find(lidar, tmp_path / "out", canopy=is_raster)
    assert not (tmp_path / "out" / "trees.gpkg").exists()
    with show_progress():
        resumed = find(lidar, tmp_path / "out", canopy=is_raster)
    assert "Reused 2 of 4 blocks" in capsys.readouterr().err
    assert_same_trees(resumed, find(lidar, tmp_path / "afresh", canopy=is_raster))


def test_other_settings_do_not_reuse_old_trees(cloud, whole, tmp_path):
    find_trees(cloud, tmp_path, compute=ALONE)
    assert_same_trees(find(cloud, tmp_path), whole)
    assert find(cloud, tmp_path, min_height_m=25).read_tops()["height_m"].min() >= 25


def test_a_survey_in_feet_gives_metres_and_stays_in_place(points, whole, tmp_path):
    in_feet = points.assign(**{axis: points[axis] / FOOT_M for axis in "xyz"})
    found = find(
        write(tmp_path / "feet.laz", in_feet, crs="EPSG:2992", scale=1e-4), tmp_path / "out"
    )
    tops, expected = found.read_tops(), whole.read_tops()
    distance, match = KDTree(tops.get_coordinates() * FOOT_M).query(expected.get_coordinates())
    assert np.mean(distance < 0.01) > 0.98
    assert np.median(np.abs(tops["height_m"].to_numpy()[match] - expected["height_m"])) < 0.011
    crowns = found.read_crowns()
    assert (crowns.area * FOOT_M**2).to_numpy() == pytest.approx(tops["crown_area_m2"], abs=0.006)
    assert (crowns.distance(tops) < 1e-6).all()


def test_bare_land_gives_empty_layers_and_says_so(points, tmp_path):
    found = find(write(tmp_path / "bare.laz", points.query("height == 0")), tmp_path / "out")
    assert found.count == len(found.read_tops()) == len(found.read_crowns()) == 0
    assert any("No tree of 5 m or more" in note for note in found.notes)


def test_very_sparse_lidar_gets_a_note(points, whole, tmp_path):
    found = find(write(tmp_path / "sparse.laz", points[::25]), tmp_path / "out")
    assert [any("returns per m²" in note for note in run.notes) for run in (found, whole)] == [1, 0]


def test_elevations_given_as_heights_are_refused(cloud, tmp_path):
    with pytest.raises(InputError, match="height"):
        find(cloud, tmp_path, heights="above-ground")


@pytest.mark.parametrize("pixel", [0.5, 1, 2.5])
def test_tiles_and_blocks_of_rasters_change_nothing(tmp_path, monkeypatch, pixel):
    heights = cone_forest(pixel=pixel, trees_per_ha=250 / max(pixel, 1) ** 2)
    heights[40:44, 50:120] = np.nan
    one_file = write_canopy(tmp_path / "canopy.tif", heights, pixel)
    expected = find(one_file, tmp_path / "whole", canopy=True)
    assert expected.count > 50
    tiles = canopy_rasters.write_tiles(tmp_path / "tiles", heights, side=70, pixel=pixel)
    assert_same_trees(find(tiles, tmp_path / "tiled", canopy=True), expected)

    monkeypatch.setattr(raster_trees, "BLOCK_PIXELS", 45)
    in_blocks = find(one_file, tmp_path / "blocks", canopy=True).read_crowns()
    assert sorted(in_blocks.geometry.to_wkb()) == sorted(expected.read_crowns().geometry.to_wkb())


def test_a_raster_gives_its_own_heights_at_its_own_pixels(tmp_path):
    heights = cone_forest()
    spiked = heights.copy()
    spiked[10::37, 10::41] += 40
    # The pixels' edges are not at whole metres, and the values are centimetres.
    west, north = canopy_rasters.WEST + 0.3, canopy_rasters.NORTH + 0.6
    centimetres = np.rint(spiked * 100).astype(np.int16)
    raster = write_canopy(tmp_path / "canopy.tif", centimetres, west=west, north=north)
    app(["trees", str(raster), "--canopy", "--out", str(tmp_path / "out"), "--workers", "1"])
    tops = find(raster, tmp_path / "out", canopy=True).read_tops()
    row, column = north - tops.geometry.y - 0.5, tops.geometry.x - west - 0.5
    assert np.abs(np.array([row - row.round(), column - column.round()])).max() < 1e-6
    true_m = heights[row.round().astype(int), column.round().astype(int)]
    assert len(tops) > 200
    assert tops["height_m"].to_numpy() == pytest.approx(true_m, abs=0.011)


def test_a_least_height_of_nothing_is_refused(cloud, tmp_path):
    with pytest.raises(InputError, match="1 m or more"):
        find(cloud, tmp_path, min_height_m=0)
