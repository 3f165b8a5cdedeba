"""Clouds in degrees or Web Mercator give the metrics that they give in the project's own CRS."""

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from clouds import CRS, SOUTH, WEST, by_centre, cells_of, circles, forest, measure, write_land
from octrees import write_ept, write_vpc

from standwise.errors import InputError
from standwise.io.las.points import read_piece
from standwise.workflow.measure import measure_plots, open_lidar

# No return lies so near the edge of a cell that rounding in another CRS could move it across.
POINTS = forest(width=200, depth=120, density=1.5)
POINTS = POINTS[((POINTS["x"] + 0.025) % 20 > 0.05) & ((POINTS["y"] + 0.025) % 20 > 0.05)]
NAMES = ["returns", "height_mean", "p95", "elevation"]
SCALES = {"EPSG:3857": 0.0001, "EPSG:4326": 1e-8}


def write_moved(path, crs, points=POINTS, recorded=None, z_unit_m=1.0):
    x, y = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform(points["x"], points["y"])
    header = laspy.LasHeader(point_format=6)
    header.scales = [SCALES.get(crs, 0.001)] * 2 + [0.001]
    header.offsets = [round(x.mean(), 2), round(y.mean(), 2), 0]
    header.add_crs(pyproj.CRS(recorded or crs))
    las = laspy.LasData(header)
    las.x, las.y, las.z = x, y, points["z"].to_numpy() / z_unit_m
    for name in ("classification", "return_number", "intensity", "gps_time"):
        las[name] = points[name].to_numpy()
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    return cells_of(write_moved(folder / "a.laz", CRS), folder, names=NAMES)


def assert_close(table, expected):
    assert table.index.equals(expected.index)
    assert table["returns"].equals(expected["returns"])
    np.testing.assert_allclose(table, expected, atol=0.01)


@pytest.mark.parametrize("crs", SCALES)
def test_a_moved_file_gives_the_same_cells(tmp_path, expected, crs):
    path = write_moved(tmp_path / "a.laz", crs)
    assert_close(cells_of(path, tmp_path, names=NAMES, crs=CRS), expected)
    notes = " ".join(open_lidar(path, CRS).notes)
    assert "a.laz: reprojected from WGS 84" in notes
    assert "the metre was taken" in notes


@pytest.mark.parametrize("crs", SCALES)
def test_a_moved_tree_and_moved_tiles_are_limited_to_the_land(tmp_path, expected, crs):
    land = write_land(tmp_path / "land.gpkg", shapely.box(0, 0, 40, 40))
    tree = write_ept(tmp_path / "tree", laspy.read(write_moved(tmp_path / "a.laz", crs)))
    # These tiles overlap by 20 m.
    west, east = POINTS["x"] < WEST + 40, POINTS["x"] >= WEST + 20
    tiles = [
        write_moved(tmp_path / f"{n}.laz", crs, POINTS[at]) for n, at in enumerate((west, east))
    ]
    corner = expected.query("x < 40 and y < 40")
    for source in (tree, write_vpc(tmp_path / "a.vpc", tiles)):
        assert_close(cells_of(source, tmp_path, names=NAMES, crs=CRS, within=land), corner)


def test_a_tree_of_a_whole_province_gives_the_cells_of_one_stand(tmp_path, expected):
    """Its upper nodes are 200 km wide, with returns of later years and other elevations."""
    random = np.random.default_rng(0)
    far = forest(seed=1, width=200, depth=200, density=1).assign(gps_time=4e8)
    far[["x", "y"]] += random.uniform(-1e5, 1e5, (len(far), 2)).round()
    far = far[np.hypot(far["x"] - WEST, far["y"] - SOUTH) > 1000].assign(z=900)
    points = pd.concat([far, POINTS.assign(gps_time=3e8)])
    tree = write_ept(
        tmp_path / "tree", laspy.read(write_moved(tmp_path / "a.laz", "EPSG:3857", points))
    )
    land = write_land(tmp_path / "land.gpkg", shapely.box(40, 40, 100, 100))
    cells = measure(tree, tmp_path / "cache", NAMES, crs=CRS, within=land)
    assert cells.grid.shape == (3, 3)
    assert_close(by_centre(cells), expected.query("40 < x < 100 and 40 < y < 100"))
    assert not any("surveys overlap" in note for note in cells.notes)
    assert cells.catalog.files[0].provenance.flight.dates.first.year == 2021


def test_the_box_of_a_file_holds_its_slanted_outline(tmp_path):
    """In the next UTM zone, north lies over four degrees from that of the file."""
    catalog = open_lidar(write_moved(tmp_path / "a.laz", "EPSG:3857"), "EPSG:25833")
    [file] = catalog.files
    columns = read_piece(file, 0).columns
    assert file.box.holds(columns["x"], columns["y"]).all()
    to_zone = pyproj.Transformer.from_crs(CRS, 25833, always_xy=True)
    x, y = to_zone.transform(POINTS["x"], POINTS["y"])
    np.testing.assert_allclose(
        [columns["x"] / 1e4, -columns["y"] / 1e4], [x, y], atol=0.002, rtol=0
    )
    assert catalog.footprint.area == pytest.approx(200 * 120, rel=0.02)
    assert shapely.box(*file.bounds).area > 1.15 * catalog.footprint.area


def test_z_keeps_its_own_unit_whatever_that_of_the_projects_crs(tmp_path):
    in_feet = "+proj=utm +zone=32 +ellps=GRS80 +units=ft +type=crs"
    plots = circles((50, 50)).assign(x=(WEST + 50) / 0.3048, y=(SOUTH + 50) / 0.3048)
    unrecorded = write_moved(tmp_path / "m.laz", "EPSG:3857")
    recorded = write_moved(tmp_path / "ft.laz", "EPSG:4326", POINTS, "EPSG:4326+8228", 0.3048)
    inside = POINTS[np.hypot(POINTS["x"] - WEST - 50, POINTS["y"] - SOUTH - 50) <= 10]
    for path in (unrecorded, recorded):
        table = measure_plots(open_lidar(path, in_feet), plots, ["height_max"])
        assert table["height_max"].item() == pytest.approx(inside["height"].max(), abs=0.3)


@pytest.mark.parametrize(
    ("crs", "given", "message"),
    [
        ("EPSG:3857", None, "2.30 times too large.*--crs EPSG:32632"),
        ("EPSG:4326", None, "are degrees.*--crs EPSG:32632"),
        ("EPSG:3857", "EPSG:4326", "Give a projected CRS"),
        ("EPSG:4326", "EPSG:3857", "Give a projected CRS"),
        ("EPSG:3857", "EPSG:32638", "outside the region"),
    ],
)
def test_a_fit_crs_is_asked_for(tmp_path, crs, given, message):
    with pytest.raises(InputError, match=message):
        open_lidar(write_moved(tmp_path / "a.laz", crs), given)


def test_a_real_file_in_degrees(shared):
    path = shared / "data/las_variety/PDAL__epsg_4326.las"
    las = laspy.read(path)
    [file] = open_lidar(path, "EPSG:32615").files
    x, _ = pyproj.Transformer.from_crs(4326, 32615, always_xy=True).transform(las.x, las.y)
    np.testing.assert_allclose(read_piece(file, 0).columns["x"] / 1e4, x, atol=1e-3, rtol=0)
