"""Whole commands on remote lidar, and with ``within``."""

import json
import shutil
import traceback

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from canopy_rasters import CRS, NORTH, WEST, cone_forest, write_canopy
from clusters import local_cluster
from octrees import write_ept, write_vpc
from projects import forest_project, no_report, read_band, read_table, write_project
from raster_forest import write_raster_forest
from servers import serving

from standwise import (
    apply,
    check,
    delineate,
    find_trees,
    load_model,
    load_project,
    measure_lidar,
    run,
)
from standwise.cli import main
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.las import selection
from standwise.io.remote import stream

SECRET = "hushhush"
QUERY = f"sig={SECRET}"
MODEL = {"method": "ridge", "attributes": ["basal_area"]}


@pytest.fixture(scope="module")
def site(forest, tmp_path_factory):
    """A server of the forest's tiles and of a tree of them. Two of its stands are in the folder."""
    folder = tmp_path_factory.mktemp("site")
    tiles = sorted(shutil.copytree(forest.project.parent / "tiles", folder / "tiles").iterdir())
    write_vpc(folder / "tiles.vpc", tiles)
    merged, *others = map(laspy.read, tiles)
    for las in others:
        las.change_scaling(merged.header.scales, merged.header.offsets)
    arrays = np.concatenate([las.points.array for las in (merged, *others)])
    merged.points = laspy.ScaleAwarePointRecord(
        arrays, merged.point_format, merged.header.scales, merged.header.offsets
    )
    write_ept(folder / "tree", merged)
    gpd.read_file(forest.project.parent / "stands.gpkg")[:2].to_file(folder / "stands.gpkg")
    with serving(folder, query=QUERY) as site:
        yield site


def project_on(forest, site, folder, source, **lidar):
    stands = {"file": site.folder / "stands.gpkg"}
    return forest_project(
        forest, folder, lidar={"files": source, **lidar}, stands=stands, model=MODEL
    )


@pytest.fixture(scope="module")
def local(forest, site, tmp_path_factory):
    with no_report():
        return run(
            project_on(forest, site, tmp_path_factory.mktemp("local"), site.folder / "tiles")
        ).folder


def assert_same_stands(folder, expected_folder):
    table, expected = read_table(folder, "stands"), read_table(expected_folder, "stands")
    pd.testing.assert_frame_equal(table, expected, rtol=1e-4)


def measured_cells(folder):
    with rasterio.open(folder / "metrics.tif") as raster:
        return np.column_stack(raster.xy(*np.nonzero(raster.read_masks(1))))


def assert_no_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 10
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_a_run_reads_only_its_stands_and_keeps_the_signature_secret(forest, site, local, tmp_path):
    project = project_on(forest, site, tmp_path, f"{site.url}/tree/ept.json?{QUERY}")
    audit = check(project)
    site.served.clear()
    folder = run(project).folder
    assert_same_stands(folder, local)
    pd.testing.assert_frame_equal(
        read_table(folder, "plot_metrics"), read_table(local, "plot_metrics"), rtol=1e-4
    )
    # The measured cells are those that touch the stands, and two more all around.
    cells, all_cells = measured_cells(folder), measured_cells(local)
    stands = gpd.read_file(site.folder / "stands.gpkg").union_all()
    reach = 2.5 * load_model(folder / "model.json").cell_m - 0.01
    is_near = shapely.intersects(
        stands, shapely.box(*(all_cells - reach).T, *(all_cells + reach).T)
    )
    np.testing.assert_allclose(cells, all_cells[is_near])
    assert not is_near.all()
    assert_no_secret(folder)
    assert SECRET not in f"{audit} {load_project(project)!r}"
    record = json.loads((folder / "run.json").read_text())
    assert record["settings"]["lidar"]["files"] == [f"{site.url}/tree/ept.json"]
    assert record["lidar_dates"] == json.loads((local / "run.json").read_text())["lidar_dates"]

    assert "Only the land of stands.gpkg is mapped. A run fetches about" in str(audit.facts)
    # Opening a tree of such small nodes reads some of them whole, as samples.
    nodes = {request.path: request.size for request in site.served if "ept-data" in request.path}
    assert audit.facts["lidar"]["fetch_bytes"] == pytest.approx(sum(nodes.values()), rel=0.15)


def test_apply_takes_an_address_from_the_command_line(site, local, tmp_path, capsys):
    address, stands = f"{site.url}/tiles.vpc?{QUERY}", site.folder / "stands.gpkg"
    with no_report():
        main(
            [
                "apply",
                f"{local}/model.json",
                address,
                "--stands",
                str(stands),
                "--out",
                str(tmp_path),
            ]
        )
        expected = apply(
            local / "model.json", site.folder / "tiles", tmp_path / "local", stands=stands
        )
    assert_same_stands(tmp_path, expected.folder)
    assert_no_secret(tmp_path)
    assert SECRET not in "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["metrics", "layers", "trees", "delineate", "plan --plots 3"])
def test_every_command_takes_an_address_and_within(site, tmp_path, capsys, command):
    far = save_box(tmp_path / "far.gpkg", 400_000, 5e6, 400_100, 5e6 + 100, "EPSG:25832")
    arguments = [f"{site.url}/tiles.vpc?{QUERY}", "--within", str(far), "--out", str(tmp_path)]
    with pytest.raises(SystemExit):
        main([*command.split(), *arguments])
    assert "far.gpkg: nothing in it lies on the lidar" in capsys.readouterr().err


def test_check_refuses_too_much_lidar_without_stands(forest, site, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_REMOTE_GB", 1e-5)
    lidar = {"files": f"{site.url}/tiles.vpc?{QUERY}"}
    [error] = check(forest_project(forest, tmp_path, lidar=lidar, stands=None)).errors
    assert "nothing says which land to read" in error
    lidar["within"] = "all"
    size = check(forest_project(forest, tmp_path, lidar=lidar)).facts["lidar"]["fetch_bytes"]
    tiles = (site.folder / "tiles").iterdir()
    assert size == pytest.approx(sum(tile.stat().st_size for tile in tiles), rel=0.02)


@pytest.mark.parametrize(
    "lidar",
    [
        {"canopy": "ADDRESS"},
        {"files": "ADDRESS", "ground": "ADDRESS"},
        {"files": "ADDRESS", "within": "ADDRESS"},
        {"files": {"url": "ADDRESS"}},
        {"files": "ADDRESS", "cell": "ADDRESS"},
        {"files": "ADDRESS", "rasters": "a.tif"},
    ],
)
def test_a_faulty_project_file_does_not_repeat_a_signature(site, tmp_path, lidar):
    lidar = json.loads(json.dumps(lidar).replace("ADDRESS", f"{site.url}/a.laz?{QUERY}"))
    with pytest.raises(InputError) as failure:
        load_project(write_project(tmp_path, lidar=lidar, plots={"file": "plots.csv"}))
    assert SECRET not in "".join(traceback.format_exception(failure.value))


def test_the_workers_of_a_cluster_fetch_their_own_points(site, local, tmp_path, monkeypatch):
    spans, fetch = [], stream.fetch
    monkeypatch.setattr(
        stream, "fetch", lambda *request: spans.append(request[1]) or fetch(*request)
    )
    site.served.clear()
    with local_cluster(tmp_path) as (scheduler, _):
        address, compute = f"{site.url}/tiles.vpc?{QUERY}", Compute(scheduler=scheduler)
        _, table = measure_lidar(address, tmp_path / "remote", compute=compute).table()
    _, expected = measure_lidar(site.folder / "tiles", tmp_path / "local").table()
    pd.testing.assert_frame_equal(table, expected)
    tile_bytes = sum(tile.stat().st_size for tile in (site.folder / "tiles").iterdir())
    assert site.bytes_sent - sum(stop - start for start, stop in spans) > 0.8 * tile_bytes


def save_box(path, west, south, east, north, crs):
    gpd.GeoSeries([shapely.box(west, south, east, north)], crs=crs).to_file(path)
    return path


def test_without_stands_the_totals_are_for_the_polygon(tmp_path):
    land = save_box(tmp_path / "land.gpkg", 500_065, 5_000_005, 500_165, 5_000_105, "EPSG:25832")
    lidar = {"rasters": ["lidar.tif"], "within": "land.gpkg"}
    with no_report():
        folder = run(write_raster_forest(tmp_path, lidar=lidar, stands=None)).folder
    assert set(read_table(folder, "totals")["area_ha"]) == {1.0}
    assert np.isfinite(read_band(folder / "maps/basal_area.tif")).sum() <= 6 * 6
    assert str(land) in json.loads((folder / "run.json").read_text())["inputs"]
    stands = delineate(tmp_path / "lidar.tif", tmp_path / "drawn", mean_ha=0.5, within=land).stands
    assert stands["area_ha"].sum() == pytest.approx(1.0)


def test_canopy_rasters_are_limited_too(tmp_path):
    raster = write_canopy(tmp_path / "chm.tif", cone_forest())
    land = save_box(tmp_path / "land.gpkg", WEST + 25, NORTH - 75, WEST + 70, NORTH - 30, CRS)
    cells, table = measure_lidar(raster, tmp_path / "some", canopy=True, within=land).table()
    all_cells, expected = measure_lidar(raster, tmp_path / "all", canopy=True).table()
    is_wanted = np.isin(all_cells.row, [1, 2, 3]) & np.isin(all_cells.column, [1, 2, 3])
    np.testing.assert_array_equal(cells.centres_m(), all_cells.centres_m()[is_wanted])
    np.testing.assert_array_equal(table, expected[is_wanted])

    every = find_trees(raster, tmp_path / "all", canopy=True).read_tops()
    found = find_trees(raster, tmp_path / "some", canopy=True, within=land).read_tops()
    on_land = every[every.intersects(gpd.read_file(land).geometry[0])]
    assert len(found) > 10
    assert found["height_m"].tolist() == on_land["height_m"].tolist()
