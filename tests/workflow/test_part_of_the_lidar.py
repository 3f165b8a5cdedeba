"""Whole runs whose stands or mask cover only a part of the lidar."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import forest_project, no_report, write_project

import standwise

ALONE = standwise.Compute(workers=1)
PARTLY_MAPPED = "Only part of the stands is mapped"


def write_lidar(path, values, west, north, crs):
    size = {"count": 2, "height": values.shape[1], "width": values.shape[2], "dtype": "float32"}
    corner = rasterio.Affine(20, 0, west, 0, -20, north)
    with rasterio.open(path, "w", crs=crs, transform=corner, **size) as raster:
        raster.write(values)
        raster.descriptions = "p90", "cover"
    return path


@pytest.fixture(scope="module")
def strip(forest, tmp_path_factory):
    """A strip of three blocks that holds the forest's plots, and a model fitted on it."""
    folder = tmp_path_factory.mktemp("strip")
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    west, _, _, north = stands.total_bounds // 20 * 20 + np.array([0, 0, 0, 20])
    values = np.random.default_rng(0).uniform([5, 0.3], [30, 1], (24, 600, 2)).transpose(2, 0, 1)
    lidar = write_lidar(folder / "lidar.tif", values, west, north, stands.crs)
    with no_report():
        project = forest_project(forest, folder, lidar={"rasters": [lidar]}, model={"folds": 2})
        model = standwise.run(project, ALONE).folder / "model.json"
    return model, lidar, values, west, north, stands.crs


def write_polygons(path, outlines, crs):
    ids = [f"s{number}" for number in range(len(outlines))]
    gpd.GeoDataFrame({"stand_id": ids}, geometry=list(outlines), crs=crs).to_file(path)
    return path


def test_a_sale_area_has_every_table_of_the_lidar_clipped_to_it(strip, tmp_path):
    model, _, values, west, north, crs = strip
    # The run's own file would be known by its year, and the clip would not.
    lidar = write_lidar(tmp_path / "strip.tif", values[:, :, :-1], west, north, crs)
    x, y = west + 256 * 20, north - 240
    outlines = [
        shapely.Point(x, y).buffer(130),
        shapely.box(x + 200, y - 100, x + 203, y + 150),
        shapely.box(x, y + 5000, x + 100, y + 5100),
    ]
    stands = write_polygons(tmp_path / "sale.gpkg", outlines, crs)
    clip = write_lidar(tmp_path / "clip.tif", values[:, :, 245:270], west + 245 * 20, north, crs)
    with no_report():
        found, expected = (
            standwise.apply(model, raster, tmp_path / raster.stem, stands=stands, compute=ALONE)
            for raster in (lidar, clip)
        )
    assert found.stands["mapped_pct"].tolist() == [100, 100, 0]
    for name in ("stands", "totals", "stock", "stand_tables", "tree_lists"):
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], rtol=1e-5)


@pytest.mark.parametrize("lacks_lidar", [False, True])
def test_only_land_within_the_mask_can_be_unmapped(strip, tmp_path, lacks_lidar):
    model, lidar, _, west, north, crs = strip
    # The lake is off the lidar. The mask overlaps it by a millimetre, as after reprojection.
    wood = shapely.box(west, north - 200, west + 400, north)
    lake = shapely.box(west, north, west + 400, north + 200)
    mask = shapely.box(west, north - 200, west + 300, north + (100 if lacks_lidar else 0.001))
    results = standwise.apply(
        model,
        lidar,
        tmp_path / "out",
        stands=write_polygons(tmp_path / "stands.gpkg", [wood, lake], crs),
        mask=write_polygons(tmp_path / "mask.gpkg", [mask], crs),
        compute=ALONE,
    )
    page = results.report.read_text(encoding="utf-8")
    assert results.stands["area_ha"].tolist() == pytest.approx([6, 3 if lacks_lidar else 0])
    assert (PARTLY_MAPPED in page) == lacks_lidar
    assert ("outside the forest mask" in page) != lacks_lidar


@pytest.mark.parametrize("owner", [1, 3])
def test_each_owner_of_romeo_malette_alone(shared, tmp_path, owner):
    data = shared / "data/romeo_malette"
    bands = ["avg", "cov", "std", "p10", "p20", "p50", "p70", "p95", "p99", "d0", "d2", "d4", "dns"]
    project = write_project(
        tmp_path,
        lidar={"rasters": [data / "metrics.tif"], "bands": bands},
        plots={"file": [data / "plots.csv", data / "plot_metrics.csv"], "area_m2": 400},
        stands={
            "file": data / "stands.gpkg",
            "id": "POLYID",
            "where": {"OWNER": owner},
            "mask_where": {"POLYTYPE": "FOR"},
        },
        model={"attributes": ["ba_ha", "V_ha"], "folds": 3},
    )
    results = standwise.run(project, ALONE)
    owned = gpd.read_file(data / "stands.gpkg").query(f"OWNER == '{owner}'")
    forest = owned[owned["POLYTYPE"] == "FOR"]
    assert len(results.stands) == len(owned)
    assert results.stands["area_ha"].sum() == pytest.approx(forest.area.sum() / 1e4, rel=1e-4)
    total = results.totals.set_index("attribute").loc["V_ha", "total"]
    assert results.stands["V_ha_total"].sum() == pytest.approx(total, rel=1e-4)
    names = ["report.html", "inventory.xlsx", "stands.gpkg", "totals.csv", "validation.csv"]
    for name in [*names, "model.json", "run.json", "maps/V_ha.tif", "maps/V_ha_se.tif"]:
        assert (results.folder / name).stat().st_size > 0


def test_stands_on_a_gap_in_the_lidar_get_a_report_without_totals(strip, tmp_path):
    model, _, values, west, north, crs = strip
    values = np.where(np.arange(600) // 100 == 3, np.nan, values)
    lidar = write_lidar(tmp_path / "gap.tif", values, west, north, crs)
    outline = shapely.box(west + 6500, north - 300, west + 6900, north - 100)
    stands = write_polygons(tmp_path / "stands.gpkg", [outline], crs)
    results = standwise.apply(model, lidar, tmp_path / "out", stands=stands, compute=ALONE)
    assert results.stands["mapped_pct"].tolist() == [0]
    assert results.totals["total"].isna().all()
    assert "No area is mapped" in results.report.read_text(encoding="utf-8")


def test_plots_beyond_the_limit_of_the_lidar_are_no_sample_of_the_mapped_stands(tmp_path):
    crs, west, north = "EPSG:32632", 500_000, 5_000_400
    random = np.random.default_rng(0)
    values = random.uniform([8, 0.5], [16, 1], (20, 40, 2)).transpose(2, 0, 1)
    values[0, :, 20:] += 15  # The eastern stand is far taller.
    row, column = np.divmod(random.choice(800, 40, replace=False), 40)
    plots = pd.DataFrame({"x": west + 20 * column + 10, "y": north - 20 * row - 10})
    plots["volume"] = 15 * values[0, row, column] + random.normal(0, 10, 40)
    plots.to_csv(tmp_path / "plots.csv", index_label="plot_id")
    halves = [shapely.box(x, north - 400, x + 400, north) for x in (west, west + 400)]
    project = write_project(
        tmp_path,
        lidar={
            "rasters": [write_lidar(tmp_path / "lidar.tif", values, west, north, crs)],
            "within": write_polygons(tmp_path / "sale.gpkg", halves[:1], crs),
        },
        plots={"file": tmp_path / "plots.csv", "area_m2": 400, "sample": "random"},
        stands={"file": write_polygons(tmp_path / "owned.gpkg", halves, crs)},
        model={"attributes": ["volume"], "folds": 2},
    )
    with no_report():
        whole = standwise.run(project, ALONE).totals.iloc[0]
    assert whole["plots"] == (column < 20).sum()
    assert whole["plots_mean"] == pytest.approx(plots["volume"][column < 20].mean(), rel=1e-3)
