"""Flights of an unchanged forest that differ in every other way, and flights that do not fit."""

import json
import shutil

import geopandas as gpd
import laspy
import numpy as np
import pyproj
import pytest
import rasterio
from canopy_rasters import write_canopy
from scipy.spatial import KDTree
from two_flights import ALONE, OFFSET_M, beside_truth, edited, write_two_flights

import standwise
from standwise.errors import InputError
from standwise.simulate.scan import Scan
from standwise.workflow.demo_files import write_tiles

EARLIER, LATER = 'files = ["earlier/*.laz"]', 'files = ["tiles/*.laz"]'


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    scans = {"earlier_scan": Scan(1, offset_m=OFFSET_M), "later_scan": Scan(4)}
    return write_two_flights(tmp_path_factory.mktemp("same"), years=0, harvest=None, **scans)


@pytest.fixture(scope="module")
def results(files):
    return standwise.run(files.project, ALONE)


@pytest.fixture(scope="module")
def canopy(files):
    """The later flight's canopy raster: its heights, and its west and north edges."""
    folder, surfaces = files.project.parent, standwise.Surfaces(canopy_height=True)
    standwise.measure_lidar(folder / "tiles", folder / "chm", surfaces=surfaces, compute=ALONE)
    with rasterio.open(folder / "chm/canopy_height.tif") as raster:
        heights = raster.read(1, masked=True).filled(np.nan)
        return heights, raster.bounds.left, raster.bounds.top


def offsets(results):
    return json.loads((results.folder / "run.json").read_text())["change"]["offsets"]


def assert_no_change(results, files, max_rmse=0.5):
    table = beside_truth(results, files)
    whole, stands = table.loc["all"], table[table["level"] == "stand"]
    assert abs(whole["change"]) < 0.01 * whole["earlier"]
    assert np.sqrt((stands["change"] ** 2).mean()) < max_rmse
    assert gpd.read_file(results.folder / "disturbances.gpkg", layer="disturbances").empty


def test_four_times_the_pulses_and_an_offset_are_no_change(results, files):
    assert_no_change(results, files)
    assert not any("change" in caution for caution in results.cautions)


def test_a_flight_compared_with_itself_has_none_at_all(files):
    table = standwise.run(edited(files, (EARLIER, LATER)), ALONE).change
    assert (table["change"].abs() < 1e-3 * table["later"] + 1e-6).all()


def test_an_earlier_flight_in_another_projection_and_in_feet(files):
    folder, crs = (
        files.project.parent,
        pyproj.CRS("+proj=tmerc +lon_0=12 +ellps=GRS80 +units=us-ft"),
    )
    (folder / "feet").mkdir()
    move = pyproj.Transformer.from_crs("EPSG:25832", crs, always_xy=True).transform
    for path in (folder / "earlier").glob("*.laz"):
        old = laspy.read(path)
        x, y = move(np.array(old.x), np.array(old.y))
        new = laspy.create(point_format=6)
        new.header.offsets, new.header.scales = [x.min(), y.min(), 0], [0.01] * 3
        new.header.add_crs(crs)
        new.x, new.y, new.z = x, y, np.array(old.z) / 0.3048006096
        for name in ("return_number", "number_of_returns", "classification"):
            new[name] = np.array(old[name])
        new.write(folder / "feet" / path.name)
    results = standwise.run(edited(files, (EARLIER, 'files = ["feet"]')), ALONE)
    assert offsets(results)["up_m"] == pytest.approx(OFFSET_M[2], abs=0.03)
    assert_no_change(results, files)


def test_a_normalised_flight_is_not_given_the_relief_of_the_other(files):
    folder = files.project.parent
    for name in ("level", "rugged"):
        (folder / name).mkdir()
    for path in (folder / "earlier").glob("*.laz"):
        tile = laspy.read(path)
        places, is_ground = np.column_stack([tile.x, tile.y]), tile.classification == 2
        _, nearest = KDTree(places[is_ground]).query(places, 4)
        tile.z = np.array(tile.z) - np.array(tile.z)[is_ground][nearest].mean(axis=1)
        tile.write(folder / "level" / path.name)
    for path in (folder / "tiles").glob("*.laz"):
        tile = laspy.read(path)
        tile.z = np.array(tile.z) + 3 * np.sin(np.array(tile.x) / 10)
        tile.write(folder / "rugged" / path.name)
    sources = (EARLIER, 'files = ["level"]'), (LATER, 'files = ["rugged"]')
    results = standwise.run(edited(files, *sources), ALONE)
    assert abs(offsets(results)["up_m"]) < 0.1
    assert_no_change(results, files)


def test_land_that_only_the_later_flight_covers_has_no_change_and_is_counted(results, files):
    folder = files.project.parent
    (folder / "half").mkdir()
    tiles = sorted((folder / "earlier").glob("*.laz"))
    for path in tiles[: len(tiles) // 2]:
        shutil.copy(path, folder / "half")
    half = standwise.run(edited(files, (EARLIER, 'files = ["half"]')), ALONE)
    table = beside_truth(half, files)
    uncovered = table[table["compared_pct"] == 0]
    assert len(uncovered) and uncovered[["earlier", "change", "total_change"]].isna().all(axis=None)
    missing_ha = 16 - table.loc["all", "area_ha"]
    assert 2 < missing_ha < 12
    assert any(
        f"No change is given for {round(missing_ha, 1):g} ha" in caution
        for caution in half.cautions
    )
    covered = table.dropna(subset="change")
    assert (covered["change"].abs() < 3 * covered["change_se"]).all()
    assert covered.loc[covered["compared_pct"] > 50, "change"].abs().max() < 1
    assert half.totals.equals(results.totals)


def test_canopy_rasters_are_registered_and_carry_a_caution(files, canopy):
    heights, west, north = canopy
    folder = files.project.parent
    write_canopy(
        folder / "old.tif", heights + 0.3, west=west + 2, north=north - 1, crs="EPSG:25832"
    )
    sources = (EARLIER, 'canopy = ["old.tif"]'), (LATER, 'canopy = ["chm/canopy_height.tif"]')
    results = standwise.run(edited(files, *sources), ALONE)
    found = [offsets(results)[name] for name in ("east_m", "north_m", "up_m")]
    assert found == pytest.approx([2, -1, 0.3], abs=0.05)
    assert_no_change(results, files, max_rmse=0.1)
    assert any("Only two laser point clouds" in caution for caution in results.cautions)
    assert any("time between the flights is unknown" in caution for caution in results.cautions)


def test_a_coarse_raster_against_a_cloud_is_within_its_wide_margin(files, canopy):
    heights, west, north = canopy
    rows, columns = np.array(heights.shape) // 2
    coarse = np.fmax.reduce(heights[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2), (1, 3))
    write_canopy(files.project.with_name("coarse.tif"), coarse, 2, west, north, "EPSG:25832")
    results = standwise.run(edited(files, (EARLIER, 'canopy = ["coarse.tif"]')), ALONE)
    whole = beside_truth(results, files).loc["all"]
    assert abs(whole["change"]) < 0.02 * whole["later"] < 0.05 * whole["later"] < whole["change_se"]


def test_bare_crowns_give_a_caution_and_margins_that_hold(results, files):
    write_tiles(files.project.with_name("bare"), files.earlier, Scan(2, pattern=5, leaf_off=True))
    bare = standwise.run(edited(files, (EARLIER, 'files = ["bare"]')), ALONE)
    assert any("deeper into the same crowns" in caution for caution in bare.cautions)
    table, with_leaves = beside_truth(bare, files), beside_truth(results, files)
    assert (table["change_low"] <= 0).all() and (table["change_high"] >= 0).all()
    assert table.loc["all", "change_se"] > 5 * with_leaves.loc["all", "change_se"]


def test_a_winter_date_against_a_summer_one_does_so_too(results, files):
    winter = standwise.run(edited(files, ("date = 2023-07-15", "date = 2023-02-01")), ALONE)
    assert any("leaf-on and the other leaf-off" in caution for caution in winter.cautions)
    assert (winter.change["change_se"].iloc[:3] > 3 * results.change["change_se"].iloc[:3]).all()


def test_heights_in_feet_taken_for_metres_are_refused(files, canopy):
    heights, west, north = canopy
    write_canopy(
        files.project.with_name("feet.tif"),
        (heights / 0.3048).clip(0, 99),
        1,
        west,
        north,
        "EPSG:25832",
    )
    project = edited(files, (EARLIER, 'canopy = ["feet.tif"]\ncanopy_unit = "m"'))
    with pytest.raises(InputError, match=r"times as high in \[earlier\]"):
        standwise.run(project, ALONE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "date = 2023-07-15",
            "date = 2026",
            r"\[earlier\] \(2026\) is later than that in \[lidar\]",
        ),
        (EARLIER, 'files = ["nowhere"]', "Earlier flight: .*nowhere"),
        (EARLIER, 'canopy = ["far.tif"]', "no land in common"),
        (EARLIER, 'rasters = ["chm/metrics.tif"]', "ready-made metrics"),
        ('"basal_area", "volume", "stems", ', "", "only heights and diameters"),
        (f"[lidar]\n{LATER}", "", "needs a later flight"),
    ],
)
def test_flights_that_cannot_be_compared_are_refused_at_once(files, canopy, old, new, message):
    write_canopy(files.project.with_name("far.tif"), canopy[0], crs="EPSG:25832", west=3e5)
    with pytest.raises(InputError, match=message):
        standwise.run(edited(files, (old, new)), ALONE)
