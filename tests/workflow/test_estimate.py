"""Any polygons are estimated from a run's results alone, as its stands were."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import rasterio
import shapely
from projects import forest_project, no_report, read_band, read_table, snapshot
from raster_forest import SOUTH, STAND_IDS, TITLE, WEST, write_raster_forest

import standwise
from standwise import InputError, estimate
from standwise.cli import main
from standwise.estimation.diagnostics import diagnose
from standwise.workflow.saved_cells.reading import SavedResults

ALONE = standwise.Compute(workers=1)
AREA_TABLES = ["stands", "totals", "error_sources", "stock", "stand_tables", "tree_lists"]
CRS = "EPSG:25832"


def box(west, south, east, north):
    """Return a rectangle in metres from the corner of the raster forest."""
    return shapely.box(WEST + west, SOUTH + south, WEST + east, SOUTH + north)


def areas_of(**polygons):
    return gpd.GeoDataFrame({"name": list(polygons)}, geometry=list(polygons.values()), crs=CRS)


def run_and_move(project, folder):
    """Run a project, and leave nothing of it but its results under another name, and its stands."""
    with no_report():
        results = standwise.run(project, ALONE).folder
    shutil.copytree(results, folder / "moved [1]", ignore=shutil.ignore_patterns(".standwise"))
    shutil.copy(standwise.load_project(project).stands.file, folder)
    shutil.rmtree(project.parent)
    return folder / "moved [1]"


def fvs_table(folder, name):
    with closing(sqlite3.connect(folder / "fvs.db")) as database:
        return pd.read_sql(f"SELECT * FROM {name}", database)


def assert_same_figures(results, out):
    for name in AREA_TABLES:
        pd.testing.assert_frame_equal(read_table(out, name), read_table(results, name), obj=name)
    for name in ("FVS_StandInit", "FVS_TreeInit"):
        pd.testing.assert_frame_equal(fvs_table(out, name), fvs_table(results, name), rtol=1e-7)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The results of the raster forest, whose lidar is 240 m square. A stand's age predicts."""
    folder = tmp_path_factory.mktemp("small")
    model = {"method": "knn", "folds": 2, "predictors": ["p95", "cover", "age"]}
    project = write_raster_forest(folder / "project", model=model)
    stands = project.with_name("stands.gpkg")
    gpd.read_file(stands).assign(age=[5, 40, 60, 90, 70]).to_file(stands)
    return run_and_move(project, folder)


@pytest.fixture(scope="module")
def intricate(tmp_path_factory):
    """Results in US units and nine blocks, with a mask and a covariate with gaps.

    The mask is the land south of 200 m, and the stands leave out that west of 60 m.
    """
    folder = tmp_path_factory.mktemp("intricate")
    inputs = folder / "project"
    stands = {"file": "stands.gpkg", "id": "unit", "group": "owner", "mask": "mask.gpkg"}
    project = write_raster_forest(
        inputs,
        units="us",
        stands=stands,
        model={"folds": 2, "predictors": ["p95", "cover"]},
    )
    project.write_text(project.read_text() + '\n[[covariates]]\nfile = "image.tif"\n')
    table = gpd.read_file(inputs / "stands.gpkg").rename(columns={"stand_id": "unit"})[1:]
    table.set_geometry(table.rotate(7, origin=box(0, 0, 240, 240).centroid)).to_file(
        inputs / "stands.gpkg"
    )
    areas_of(mask=box(0, 0, 1000, 200)).to_file(inputs / "mask.gpkg")
    with rasterio.open(inputs / "lidar.tif") as lidar:
        image = lidar.read(1) / 3 + np.random.default_rng(1).normal(0, 0.3, lidar.shape)
        image[4:6, 5:9] = np.nan
        profile = lidar.profile | {"count": 1, "dtype": "float64", "nodata": np.nan}
    with rasterio.open(inputs / "image.tif", "w", **profile) as raster:
        raster.write(image, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("standwise.io.metric_rasters.BLOCK_CELLS", 4)
        # So small a forest cannot show a fault in its image, and is told of one.
        fault = [box(180, 0, 240, 80)]
        patch.setattr("standwise.workflow.covariate_faults.ExpectedImage.fit", lambda *_: True)
        patch.setattr("standwise.workflow.covariate_faults._find_faults", lambda *_: fault)
        return run_and_move(project, folder)


@pytest.fixture(scope="module")
def scanned(forest, tmp_path_factory):
    """The results of the default model on point clouds."""
    folder = tmp_path_factory.mktemp("scanned")
    return run_and_move(forest_project(forest, folder / "project", model={"folds": 2}), folder)


@pytest.mark.parametrize("name", ["small", "intricate", "scanned"])
def test_the_runs_own_stands_get_the_runs_own_figures(name, request, tmp_path, monkeypatch):
    results = request.getfixturevalue(name)
    before = snapshot(results)
    monkeypatch.setattr("standwise.estimation.stand_errors.StandErrors.of", None)  # No refit.
    group = [] if name == "small" else ["--group", "owner"]
    main(
        ["estimate", str(results), str(results.parent / "stands.gpkg"), f"--out={tmp_path}", *group]
    )
    assert_same_figures(results, tmp_path)
    assert snapshot(results) == before and not (results / ".standwise").exists()


def test_a_stand_alone_has_the_figures_that_it_has_among_the_others(scanned):
    stands = read_table(scanned, "stands").set_index("stand_id")
    for chosen in stands["area_ha"].agg(["idxmin", "idxmax"]):
        alone = estimate(scanned, scanned / "stands.gpkg", where={"stand_id": chosen}).stands.iloc[
            0
        ]
        figures = ["stems", "basal_area", "volume", "volume_se", "volume_low", "volume_high"]
        assert alone[figures].tolist() == pytest.approx(stands.loc[chosen, figures].tolist(), 1e-4)
    assert list(alone.index) == ["stand_id", *stands.columns]  # The old figures are dropped.


@pytest.mark.parametrize("count", [3, 8])
def test_the_same_land_has_the_same_total_and_error_however_it_is_cut(scanned, count):
    stands = gpd.read_file(scanned.parent / "stands.gpkg")
    stands = stands.loc[stands.distance(stands.centroid[0]).nsmallest(count).index]
    whole = stands.union_all()
    west, south, east, north = whole.bounds
    edges = np.linspace(west, east, 8)
    strips = gpd.GeoSeries(shapely.box(edges[:-1], south, edges[1:], north)).intersection(whole)
    expected = estimate(scanned, stands).totals.set_index("attribute")
    for areas in (whole, strips[strips.area > 0]):
        totals = estimate(scanned, areas).totals.set_index("attribute")
        for name in ("stems", "basal_area", "volume"):
            assert totals["total"][name] == pytest.approx(expected["total"][name], rel=0.01)
            assert totals["total_se"][name] == pytest.approx(expected["total_se"][name], rel=0.1)


def test_a_stand_is_known_again_in_another_crs_and_under_another_name(scanned, tmp_path):
    stands = gpd.read_file(scanned.parent / "stands.gpkg")
    stands.geometry.to_crs(4326).to_file(tmp_path / "a.geojson", COORDINATE_PRECISION=7)
    given = gpd.read_file(tmp_path / "a.geojson").to_crs(stands.crs).assign(stand_id=stands.index)
    given.loc[2, "geometry"] = given.geometry[2].buffer(-1)
    assert SavedResults.open(scanned).land_of(given).drawn == {2}


def test_tall_trees_count_in_a_part_of_a_drawn_polygon_that_has_no_whole_cell(small):
    """The whole cells are 3 m high. A tail of half a cell's width lies in the forest."""
    polygon = box(0, 0, 60, 240).union(box(190, 0, 200, 240))
    (area,) = estimate(small, polygon).stands.itertuples()
    on_map = read_band(small / "maps/basal_area.tif")[:, [0, 1, 2, 9]] @ [1, 1, 1, 0.5]
    assert area.basal_area == pytest.approx(on_map.mean() / 3.5, rel=0.01)
    assert area.lorey_height > 15


def test_the_results_of_apply_serve_too(scanned, tmp_path):
    stands = scanned.parent / "stands.gpkg"
    metrics = [shutil.copy(scanned / name, tmp_path) for name in ("metrics.tif", "layers.tif")]
    with no_report():
        applied = standwise.apply(
            scanned / "model.json",
            metrics,
            tmp_path / "a",
            stands=stands,
            units="us",
            compute=ALONE,
        )
    for path in metrics:
        Path(path).unlink()
    estimated = estimate(applied, stands, tmp_path / "out")
    assert_same_figures(applied.folder, estimated.folder)
    assert any("applied to other lidar" in note for note in estimated.notes)


def test_land_without_a_covariate_is_flagged(intricate):
    areas = areas_of(faulty=box(180, 0, 240, 80), sound=box(100, 0, 160, 80))
    flags = estimate(intricate, areas).stands["flag"]
    assert flags.str.contains("a covariate is left out").tolist() == [True, False]


def test_the_runs_cautions_are_repeated(tmp_path, monkeypatch):
    def disputing(*tables, **more_tables):
        return replace(diagnose(*tables, **more_tables), design_disagreements=["basal_area"])

    with monkeypatch.context() as patch:
        patch.setattr("standwise.workflow.publish.report_content.diagnose", disputing)
        results = run_and_move(write_raster_forest(tmp_path / "project"), tmp_path)
    estimated = estimate(results, box(100, 40, 200, 140), tmp_path / "sale")
    assert any("in doubt: Basal area" in caution for caution in estimated.cautions)
    assert "in doubt: Basal area" in estimated.report.read_text(encoding="utf-8")


def test_a_large_job_on_disk_gives_the_same_figures(intricate, tmp_path, monkeypatch):
    monkeypatch.setattr("standwise.workflow.estimate.MAX_CELLS_IN_MEMORY", 0)
    monkeypatch.setattr("standwise.workflow.publish.long_tables.MAX_ROWS_IN_MEMORY", 0)
    stands = intricate.parent / "stands.gpkg"
    written = estimate(intricate, stands, tmp_path, group="owner", compute=ALONE)
    assert_same_figures(intricate, tmp_path)
    in_memory = estimate(intricate, stands, group="owner", compute=ALONE)
    assert len(in_memory.tables["tree_lists"]) == len(written.tables["tree_lists"]) > 0


def test_whole_cells_have_the_mean_of_the_published_map(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimated = estimate(small, box(100, 40, 200, 140))
    on_map = read_band(small / "maps/basal_area.tif")[5:10, 5:10]
    (area,) = estimated.stands.itertuples()
    assert (area.stand_id, area.area_ha) == ("1", pytest.approx(1))
    assert area.basal_area == pytest.approx(on_map.mean(), rel=1e-3)
    assert area.basal_area_low < area.basal_area < area.basal_area_high
    assert estimated.folder is None and not list(tmp_path.iterdir())
    with pytest.raises(standwise.StandwiseError, match="No report"):
        estimated.report  # noqa: B018


def test_only_the_blocks_under_the_polygons_are_needed(intricate, tmp_path):
    results = shutil.copytree(intricate, tmp_path / "results")
    blocks = sorted(results.glob("cells/block_*.parquet"))
    assert len(blocks) == 9
    for path in blocks[:-1]:
        path.unlink()
    corner = box(170, 10, 230, 70)
    pd.testing.assert_frame_equal(
        estimate(results, corner).stands, estimate(intricate, corner).stands
    )


def test_overlapping_and_unmapped_polygons(small):
    areas = areas_of(a=box(80, 0, 180, 100), b=box(140, 0, 300, 100), off=box(900, 900, 1000, 1000))
    estimated = estimate(small, areas)
    stands, whole = estimated.stands.set_index("stand_id"), estimated.totals.iloc[0]
    assert stands["area_ha"].tolist() == pytest.approx([1, 1.6, 1])
    assert stands["mapped_pct"].tolist() == pytest.approx([100, 62.5, 0])
    assert np.isnan(stands["stems"]["off"])
    assert stands["stems_total"]["b"] == pytest.approx(stands["stems"]["b"])  # One mapped hectare.
    assert whole["area_ha"] == pytest.approx(1.6)
    assert any("1.00 ha of off, 0.600 ha of b" in caution for caution in estimated.cautions)


def test_the_mask_holds_but_the_stands_do_not_bound_the_land(intricate, tmp_path):
    areas = areas_of(north=box(140, 160, 200, 240), west=box(0, 60, 20, 160))
    estimated = estimate(intricate, areas, tmp_path)
    assert estimated.stands["area_ha"].tolist() == pytest.approx([0.24, 0.2])
    assert estimated.stands["mapped_pct"].tolist() == [100, 100]
    assert any("mask" in note and "0.593 acres of north" in note for note in estimated.cautions)
    assert any("stands is counted: at least 0.494 acres of west" in n for n in estimated.notes)
    page = estimated.report.read_text(encoding="utf-8")
    assert page.count("A further 0.593 acres lies outside the forest mask") == 1


@pytest.mark.parametrize(
    ("results", "polygon", "message"),
    [
        ("small", box(5000, 0, 5100, 100), "nothing in it lies on the lidar"),
        ("small", box(240, 0, 300, 100), "no area has any mapped land"),
        ("intricate", box(100, 210, 200, 230), "outside the run's mask"),
        ("small", box(0, 0, 9, 9).centroid, "holds no polygons"),
    ],
)
def test_polygons_without_mapped_land_are_refused(results, polygon, message, request, tmp_path):
    with pytest.raises(InputError, match=message):
        estimate(request.getfixturevalue(results), polygon, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("form", ["frame", "dissolved", "a.geojson", "a.shp", "a.kml", "a.fgb"])
def test_any_format_and_crs_gives_the_same_figures(small, tmp_path, form):
    areas = areas_of(Höhe=box(70, 30, 150, 170), other=box(150, 30, 215, 90))
    given = areas.to_crs(4326 if form in ("a.geojson", "a.kml") else 3035)
    if form == "dissolved":
        given = given.dissolve("name").force_3d(5).rename("shape").to_frame()
    elif form != "frame":
        given.to_file(tmp_path / form)
        given = tmp_path / form
    found, expected = (estimate(small, it).stands.set_index("stand_id") for it in (given, areas))
    columns = ["area_ha", "basal_area", "basal_area_se"]
    pd.testing.assert_frame_equal(found.loc[expected.index, columns], expected[columns], rtol=1e-3)


def test_the_options_choose_name_and_group_the_features(small, tmp_path, capsys):
    strips = [box(60 + 40 * n, 0, 100 + 40 * n, 100) for n in range(4)]
    columns = {"sale": list("xxyz"), "year": [27, 27, 27, 28], "buyer": "B", "id": [1, 1, 2, 2]}
    areas = gpd.GeoDataFrame(columns, geometry=strips, crs=CRS)
    for layer in ("old", "new"):
        areas.to_file(tmp_path / "sales.gpkg", layer=layer)
    command = ["estimate", str(small), str(tmp_path / "sales.gpkg"), f"--out={tmp_path / 'out'}"]
    for options, message in [
        ([], '--layer "old"'),
        (["--layer=new", "--id=sales"], "Set --id to one of its columns: sale, year"),
        (["--layer=new", "--where=year=29"], "Set --where to what it has: 27, 28"),
    ]:
        with pytest.raises(SystemExit):
            main(command + options)
        assert message in capsys.readouterr().err
    main([*command, "--layer=new"])
    assert read_table(tmp_path / "out", "stands")["stand_id"].tolist() == list("1234")
    main([*command, "--layer=new", "--id=sale", "--group=buyer", "--where=year=27"])
    stands = read_table(tmp_path / "out", "stands")
    assert stands[["stand_id", "area_ha"]].to_numpy().tolist() == [["x", 0.8], ["y", 0.4]]
    assert set(read_table(tmp_path / "out", "totals")["area"]) == {"all", "B"}


def test_the_sheets_show_the_tables_figures_and_keep_text_as_text(small, tmp_path):
    estimated = estimate(small, small.parent / "stands.gpkg", tmp_path)
    page = estimated.report.read_text(encoding="utf-8")
    assert page.count('<section class="area"') == len(STAND_IDS)
    assert TITLE not in page and "<i>1</i>" not in page and "&lt;i&gt;1&lt;/i&gt;" in page
    area = estimated.stands.iloc[2]
    low, high = area[["stems_low", "stems_high"]] * area["area_ha"]
    assert f"<b>{area['stems_total']:,.0f}</b>" in page and f"{low:,.0f} to {high:,.0f}" in page
    assert "This area is not mapped" in page


@pytest.mark.parametrize("within", [".", "sale", "maps/../sale/2027"])
def test_the_results_folder_is_never_written_to(small, within):
    before = sorted(small.rglob("*"))
    with pytest.raises(InputError, match="never writes there"):
        estimate(small, box(100, 40, 200, 140), small / within)
    assert sorted(small.rglob("*")) == before


def test_the_results_of_another_run_are_not_replaced(small, tmp_path):
    other = shutil.copytree(small, tmp_path / "other")
    with pytest.raises(InputError, match="never overwrites"):
        estimate(small, box(100, 40, 200, 140), other)
    assert snapshot(other) == snapshot(small)


def edit_metrics(results):
    with rasterio.open(results / "metrics.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as raster:
        band = raster.descriptions.index("p95") + 1
        raster.write(raster.read(band) * 1.001, band)


def edit_block(results):
    path = results / "cells/block_1.parquet"
    table = pl.read_parquet(path.read_bytes())
    table.with_columns(pl.col("map volume") * 2).write_parquet(path)


def edit_json(name, **changes):
    def edit(results):
        (results / name).write_text(json.dumps(json.loads((results / name).read_text()) | changes))

    return edit


def cut_short(name):
    return lambda results: os.truncate(results / name, (results / name).stat().st_size // 2)


def as_of_0_2(results):
    shutil.rmtree(results / "cells")
    edit_json("run.json", outputs={})(results)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_metrics, r"metrics\.tif.* has been changed"),
        (cut_short("metrics.tif"), r"metrics\.tif.* has been changed"),
        (lambda results: (results / "layers.tif").unlink(), r"lack .*layers\.tif"),
        (edit_block, r"block_1\.parquet.* has been changed"),
        (cut_short("cells/block_1.parquet"), r"block_1\.parquet.* has been changed"),
        (cut_short("cells/stands_1.wkb"), r"stands_1\.wkb has been changed"),
        (cut_short("cells/index.json"), r"index\.json has been changed"),
        (edit_json("cells/index.json", cells={}), r"index\.json has been changed"),
        (edit_json("cells/index.json", format_version=99), "Upgrade Standwise"),
        (edit_json("model.json", written_by="another run"), r"model\.json has been changed"),
        (lambda results: shutil.rmtree(results / "cells"), r"lack .*index\.json"),
        (as_of_0_2, r"0\.2\.0 and earlier did not write it"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_changed_or_incomplete_results_are_named(scanned, tmp_path, damage, message):
    results = shutil.copytree(scanned, tmp_path / "results")
    damage(results)
    with pytest.raises(InputError, match=message):
        estimate(results, scanned.parent / "stands.gpkg")


def test_the_metrics_are_not_saved_twice_and_the_maps_are_not_needed(scanned, tmp_path):
    columns = pl.read_parquet((scanned / "cells/block_1.parquet").read_bytes()).columns
    assert not {"metrics p95", "metrics cover", "metrics overstorey_top"} & set(columns)
    shutil.copytree(scanned / "cells", tmp_path / "cells")
    for name in ("model.json", "metrics.tif", "layers.tif"):
        shutil.copy(scanned / name, tmp_path)
    assert estimate(tmp_path, scanned.parent / "stands.gpkg").stands["volume"].notna().all()
