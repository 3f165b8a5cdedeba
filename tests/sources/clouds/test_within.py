"""``within`` gives the cells of some land, with the very metrics that the whole survey gives."""

import laspy
import numpy as np
import pandas as pd
import pytest
import rasterio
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
    write,
    write_land,
    write_tiles,
)
from octrees import FORMS, write_copc, write_forms

from standwise import find_trees
from standwise.cloud import DAY_S, Flight, Provenance, SortedCloud
from standwise.errors import InputError
from standwise.io.las import chunks, points
from standwise.lidar.acquisitions import split_acquisitions
from standwise.sources.clouds.job import Surfaces
from standwise.workflow.measure import measure_plots, open_lidar

POINTS = forest(width=480, depth=320, density=0.8)
LAND = shapely.Polygon([(33, 25), (135, 31), (118, 112), (80, 70), (41, 95)])
"""It lies in four blocks."""
CUTS = (120, 240, 360), (160,)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = write_forms(tmp_path_factory.mktemp("survey"), POINTS, *CUTS)
    write_land(folder / "land.gpkg", LAND)
    return folder


@pytest.fixture(scope="module")
def whole(survey, tmp_path_factory):
    return cells_of(survey / "whole.laz", tmp_path_factory.mktemp("whole"))


@pytest.fixture
def decoded(monkeypatch):
    files, read_piece = [], points.read_piece

    def record(file, *others):
        files.append(file)
        return read_piece(file, *others)

    monkeypatch.setattr(points, "read_piece", record)
    return files


def on_land(table, land=LAND, cell_m=20):
    x, y = (table.index.get_level_values(axis).to_numpy() for axis in "xy")
    cells = shapely.box(x - cell_m / 2, y - cell_m / 2, x + cell_m / 2, y + cell_m / 2)
    return table[shapely.area(shapely.intersection(cells, land)) > 0]


def assert_same(table, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-6)


@pytest.mark.parametrize("form", [*FORMS, "tiles", "tree"])
def test_every_form_gives_the_cells_that_touch_the_land(survey, whole, tmp_path, decoded, form):
    assert_same(cells_of(survey / form, tmp_path, within=survey / "land.gpkg"), on_land(whole))
    if form not in ("plain.las", "whole.laz"):
        assert sum(file.count for file in decoded) < 0.55 * len(POINTS)


@pytest.mark.parametrize("form", ["tree/ept.json", "tiles.vpc"])
def test_catalogues_and_trees_are_read_whole_without_it(survey, whole, tmp_path, form):
    assert_same(cells_of(survey / form, tmp_path), whole)


def test_an_octree_of_many_parts_has_no_node_decoded_twice(
    survey, whole, tmp_path, decoded, monkeypatch
):
    monkeypatch.setattr(chunks, "PIECE_RETURNS", 9000)
    assert_same(cells_of(survey / "tree", tmp_path), whole)
    assert len(decoded) > 10
    assert sum(file.count for file in decoded) == len(POINTS)


@pytest.mark.parametrize("is_part", [True, False])
def test_the_lands_own_flight_is_no_fault_among_the_many_others_near_a_root(is_part):
    days = np.array([2000] * 2 + [3000] * 500 + [4000] * 500, np.int16)
    columns = {"day": days, "kind": np.zeros(len(days), np.uint8)}
    cloud = SortedCloud(np.zeros(1, int), np.zeros(1, int), np.array([0, len(days)]), columns)
    flight = Flight.of([2001 * DAY_S], created=None)
    source = Provenance(0, (1, 1, 1), (0, 0, 0), "", flight, is_part)
    counts = [
        len(load().columns["day"]) for _, load in split_acquisitions([(source, lambda: cloud)])
    ]
    assert counts == ([2, 500, 500] if is_part else [500, 502])


def test_the_land_may_be_in_another_crs_and_end_on_the_edges_of_cells(survey, whole, tmp_path):
    in_degrees = write_land(tmp_path / "degrees.geojson", LAND, "EPSG:4326")
    assert_same(cells_of(survey / "tiles.vpc", tmp_path, within=in_degrees), on_land(whole))
    aligned = write_land(tmp_path / "aligned.gpkg", shapely.box(20, 20, 60, 80))
    assert len(cells_of(survey / "tiles", tmp_path, within=aligned)) == 2 * 3


def test_other_land_does_not_get_the_cached_cells_of_the_first(survey, whole, tmp_path):
    measure(survey / "whole.laz", tmp_path / "cache", within=survey / "land.gpkg")
    other = shapely.box(5, 5, 50, 50)
    land = write_land(tmp_path / "other.gpkg", other)
    cells = measure(survey / "whole.laz", tmp_path / "cache", within=land)
    assert_same(by_centre(cells), on_land(whole, other))


@pytest.mark.parametrize("ground", ["auto", "classify"])
def test_classified_ground_gets_the_wider_margin_that_it_needs(tmp_path, decoded, ground):
    """The land starts a square of classification, whose margin ends 180 m further east."""
    returns = forest(width=300, depth=60, density=1.5, ground_share=0.3)
    returns.loc[returns["x"].between(WEST + 20, WEST + 260), "classification"] = 1
    land = shapely.box(62, 22, 78, 38)
    within = write_land(tmp_path / "land.gpkg", land)
    path = write(tmp_path / "whole.laz", returns)
    expected = on_land(cells_of(path, tmp_path, ground=ground), land)
    tiles = write_tiles(tmp_path / "tiles", returns, x_cuts=(145, 245))
    decoded.clear()
    assert_same(cells_of(tiles, tmp_path, within=within, ground=ground), expected)
    assert {file.path.name for file in decoded} == {"tile_0_0.laz", "tile_1_0.laz"}
    copc = write_copc(tmp_path / "a.copc.laz", laspy.read(path), max_leaf=300)
    assert_same(cells_of(copc, tmp_path, within=within, ground=ground), expected)

    # A plot needs that margin too.
    plots = circles((70, 30))
    of_plot, of_whole = (
        measure_plots(open_lidar(source, ground=ground, within=limit), plots, CORE)
        for source, limit in ((copc, within), (path, None))
    )
    assert_same(of_plot, of_whole)


@pytest.mark.parametrize("form", ["cloud.copc.laz", "tree", "tiles.vpc", "tiles"])
def test_plots_are_measured_wherever_they_lie(survey, tmp_path, form):
    plots = circles((70, 50), (455, 290), (240, 160), (900, 900))
    expected = measure_plots(open_lidar(survey / "whole.laz"), plots, CORE)
    assert expected["status"].tolist() == ["ok", "ok", "ok", "off the lidar"]
    catalog = open_lidar(survey / form, within=survey / "land.gpkg")
    assert_same(measure_plots(catalog, plots, CORE), expected)


def test_files_far_from_the_land_are_not_opened(survey):
    catalog = open_lidar(
        survey / "tiles.vpc", within=write_land(survey / "w.gpkg", LAND.centroid.buffer(9))
    )
    assert "tile_3_1.laz" not in {file.path.name for file in catalog.files}
    assert catalog.footprint.contains(shapely.Point(WEST + 470, SOUTH + 310))


def test_surfaces_are_those_of_the_whole_survey_and_end_with_the_cells(survey, tmp_path):
    surfaces, rasters = Surfaces(terrain=True, canopy_height=True, pixel_m=2), []
    for source, within in (("tree", survey / "land.gpkg"), ("whole.laz", None)):
        cells = measure(survey / source, tmp_path / source, surfaces=surfaces, within=within)
        rasters.append(cells.write_surfaces(tmp_path / source))
    cell_count = len(on_land(by_centre(cells)))
    for limited_path, whole_path in zip(*rasters, strict=True):
        with rasterio.open(limited_path) as limited, rasterio.open(whole_path) as complete:
            values = limited.read(1, masked=True)
            expected = complete.read(1, window=complete.window(*limited.bounds))
        assert values.count() == cell_count * 100
        np.testing.assert_array_equal(values.compressed(), expected[~values.mask])


def test_trees_are_those_of_the_whole_survey_whose_tops_are_on_the_land(survey, tmp_path):
    every = find_trees(survey / "whole.laz", tmp_path / "all").read_tops()
    found = find_trees(survey / "tree", tmp_path / "some", within=survey / "land.gpkg")
    expected = every[every.translate(-WEST, -SOUTH).intersects(LAND)].reset_index(drop=True)
    assert_same(found.read_tops().drop(columns="tree_id"), expected.drop(columns="tree_id"))
    assert not any("returns per m²" in note for note in found.notes)


@pytest.mark.parametrize(
    ("within", "message"),
    [
        ("stands", "there are no stands"),
        ("absent.gpkg", "absent.gpkg does not exist"),
        ("far.gpkg", "far.gpkg: nothing in it lies on the lidar"),
    ],
)
def test_land_that_cannot_be_used(survey, tmp_path, monkeypatch, within, message):
    monkeypatch.chdir(tmp_path)
    write_land(tmp_path / "far.gpkg", shapely.box(5000, 5000, 5100, 5100))
    with pytest.raises(InputError, match=message):
        open_lidar(survey / "tiles.vpc", within=within)


def test_a_real_virtual_point_cloud_and_a_real_tree(shared, tmp_path):
    data = shared / "data"
    listed = open_lidar(data / "remote/bcts.vpc").files
    assert [file.fingerprint for file in listed] == [
        file.fingerprint for file in open_lidar(data / "lidar/bcts").files
    ]
    nodes = sorted((data / "remote/ept/ept-data").iterdir())
    expected = cells_of(nodes, tmp_path, crs="EPSG:2949")
    assert_same(cells_of(data / "remote/ept/ept.json", tmp_path), expected)
