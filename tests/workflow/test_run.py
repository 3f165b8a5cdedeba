"""Whole inventories of a simulated forest."""

import json
import shutil
import sqlite3
from contextlib import closing, nullcontext
from dataclasses import replace

import geopandas as gpd
import laspy
import numpy as np
import openpyxl
import pandas as pd
import pytest
import rasterio
import shapely
from projects import forest_project, no_report, read_band, read_table

import standwise
from standwise.models.columnwise import Columnwise
from standwise.workflow.model_file import save_model

SUMS = ["stems", "basal_area", "volume"]
ATTRIBUTES = ["stems", "basal_area", "qmd", "lorey_height", "top_height", "volume"]


@pytest.fixture(scope="module")
def runs(forest, tmp_path_factory):
    """Each method's results, made when first asked for."""
    done = {}

    def results(method):
        if method not in done:
            folder = tmp_path_factory.mktemp(method)
            settings = {"model": {"method": method}, "plots": {"sample": "random"}}
            with nullcontext() if method == "auto" else no_report():
                done[method] = standwise.run(forest_project(forest, folder, **settings))
        return done[method]

    return results


@pytest.fixture(params=["auto", "knn", "spatial", "ridge"])
def results(request, runs):
    return runs(request.param)


def test_every_output_is_written(runs):
    folder = runs("auto").folder
    tables = "plot_metrics plot_attributes plot_predictions plot_fits validation stands totals"
    tables += " validation_diameters validation_stock stock stand_tables tree_lists error_sources"
    others = (
        "report.html metrics.tif layers.tif stands.gpkg fvs.db inventory.xlsx run.json model.json"
    )
    others += " inventory.qgz plot_locations.gpkg metrics.qml layers.qml"
    maps = [*ATTRIBUTES, *(f"{name}_se" for name in ATTRIBUTES), "applicability"]
    assert {path.name for path in folder.glob("[a-z]*.*")} == {
        *(f"{name}.csv" for name in tables.split()),
        *others.split(),
    }
    species = set(runs("auto").tables["stock"]["species"]) - {"all"}
    maps += [f"share_{name}" for name in species]
    assert {path.stem for path in folder.glob("maps/*.tif")} == set(maps)
    record = json.loads((folder / "run.json").read_text())
    assert record["settings"]["lidar"]["cell"] == 20
    assert "p90" in record["settings"]["model"]["predictors"]
    assert sum(name.endswith(".laz") for name in record["inputs"]) == 9


def test_maps_and_stands_open_with_their_crs_names_and_units(runs):
    folder = runs("auto").folder
    with rasterio.open(folder / "maps/basal_area.tif") as raster:
        assert raster.crs.to_epsg() == 25832
        assert (raster.descriptions, raster.units) == (("basal_area",), ("m²/ha",))
        assert raster.nodata is not None
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    stands = gpd.read_file(folder / "stands.gpkg", layer="stands")
    assert stands.crs.to_epsg() == 25832
    assert stands["basal_area"].tolist() == pytest.approx(
        read_table(folder, "stands")["basal_area"].tolist(), rel=1e-4
    )
    with closing(sqlite3.connect(folder / "stands.gpkg")) as database:
        (description,) = database.execute("SELECT description FROM gpkg_contents").fetchone()
    assert "basal_area in m²/ha" in description


def test_estimates_follow_the_truth(results, forest):
    stands = results.stands.set_index("stand_id")
    errors = stands["basal_area"] - forest.stands["basal_area"]
    assert np.sqrt((errors**2).mean()) < 0.6 * forest.stands["basal_area"].std()
    whole = results.totals.set_index(["area", "attribute"]).loc["all"].loc[SUMS]
    assert ((whole["mean"] - forest.totals.loc["all", SUMS]).abs() < 3 * whole["mean_se"]).all()
    assert (whole["mean_se"] < 0.2 * whole["mean"]).all()


def test_tables_and_tree_lists_add_up_to_their_stands(results):
    stands = read_table(results.folder, "stands").set_index("stand_id")
    lists, tables = (read_table(results.folder, name) for name in ("tree_lists", "stand_tables"))
    stems = lists["trees_per_ha"]
    lists = lists.assign(
        stems=stems,
        basal_area=stems * np.pi * (lists["dbh_cm"] / 200) ** 2,
        volume=stems * lists["volume_m3"],
    )
    assert (stems > 0).all()
    for table in (lists, tables):
        sums = table.groupby("stand_id")[SUMS].sum().reindex(stands.index, fill_value=0)
        np.testing.assert_allclose(sums, stands[SUMS], rtol=1e-3)
    stocked = stands[stands["stems"] > 0]
    qmd = np.sqrt(stocked["basal_area"] / stocked["stems"] * 40_000 / np.pi)
    np.testing.assert_allclose(stocked["qmd"], qmd, rtol=1e-4)


def test_totals_are_the_sums_of_the_stands(results):
    stands, totals = results.stands, results.totals.set_index(["area", "attribute"])
    mapped_ha = stands["area_ha"] * stands["mapped_pct"] / 100
    for name in SUMS:
        total = totals["total"].xs(name, level="attribute")
        assert total["all"] == pytest.approx((stands[name] * mapped_ha).sum())
        assert total["all"] == pytest.approx(total.drop("all").sum())
    assert totals.loc[("all", "qmd"), ["total", "total_se"]].isna().all()


def test_maps_are_never_negative(results):
    for name in ATTRIBUTES:
        assert np.nanmin(read_band(results.folder / f"maps/{name}.tif")) >= 0


def test_validation_sets_the_model_beside_its_baselines(results):
    scores = results.validation.set_index(["model", "attribute"])
    assert {"delivered", "knn", "regression", "mean"} <= set(results.validation["model"])
    held_out = results.tables["plot_predictions"].query("attribute == 'volume'")
    rmse = np.sqrt(((held_out["predicted"] - held_out["observed"]) ** 2).mean())
    assert scores.loc[("delivered", "volume"), "rmse"] == pytest.approx(rmse)
    assert rmse < 0.7 * scores.loc[("mean", "volume"), "rmse"]


def test_ridge_is_also_scored_by_the_bootstrap(runs):
    scores = runs("ridge").validation.set_index(["model", "attribute"])["rmse"]
    assert (scores["delivered_632plus"] / scores["delivered"])[SUMS].between(0.5, 2).all()


def test_a_random_sample_gets_the_model_assisted_check(runs):
    results = runs("knn")
    held_out = results.tables["plot_predictions"].query("attribute == 'basal_area'")
    residuals = held_out["observed"] - held_out["predicted"]
    row = results.totals.set_index(["area", "attribute"]).loc["all", "basal_area"]
    assert row["assisted_mean"] == pytest.approx(row["mean"] + residuals.mean())
    assert row["assisted_mean_se"] == pytest.approx(residuals.sem())
    assert row["assisted_total"] == pytest.approx(row["assisted_mean"] * row["area_ha"])
    assert row["plots_mean"] == pytest.approx(held_out["observed"].mean())
    assert row["plots_total_se"] == pytest.approx(held_out["observed"].sem() * row["area_ha"])
    worth = len(residuals) * held_out["observed"].var() / residuals.var()
    assert (row["plots"], row["lidar_worth_plots"]) == pytest.approx((len(residuals), worth))
    groups = results.totals.query("area != 'all' and attribute == 'basal_area'").dropna(
        subset="plots"
    )
    assert len(groups) and groups["plots"].sum() <= row["plots"]
    assert groups[["assisted_mean", "plots_mean_low"]].gt(0).all(axis=None)


def test_a_saved_model_gives_the_same_inventory_whatever_the_order_of_stands(
    results, forest, tmp_path
):
    gpd.read_file(forest.project.parent / "stands.gpkg")[::-1].to_file(tmp_path / "turned.gpkg")
    model, metrics = results.folder / "model.json", results.folder / "metrics.tif"
    with no_report():
        again = standwise.apply(model, metrics, tmp_path, stands=tmp_path / "turned.gpkg")
    turned_back = again.stands[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(turned_back, results.stands, rtol=1e-5)
    pd.testing.assert_frame_equal(again.validation, results.validation)
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["units"] == "metric"


def test_a_saved_model_survives_being_applied_to_clouds_in_its_own_folder(runs, forest, tmp_path):
    source, first = forest.project.parent, runs("auto")
    folder = shutil.copytree(first.folder, tmp_path / "results")
    stands = source / "stands.gpkg"
    with no_report():
        again = standwise.apply(
            folder / "model.json", source / "tiles", folder, stands=stands, stand_group="owner"
        )
    for name in ("stands", "stand_tables"):
        pd.testing.assert_frame_equal(again.tables[name], first.tables[name], rtol=1e-6)
    assert (folder / "model.json").exists()


def test_lidar_without_terrain_gets_that_of_the_plots_only_under_the_default_model(runs, tmp_path):
    x, y, share = np.random.default_rng(0).random((3, 20_000))
    plots = runs("auto").tables["plot_metrics"]
    cloud = laspy.create(point_format=1)
    cloud.header.scales, cloud.header.offsets = [0.01] * 3, [5e5, 5.3e6, 0]
    cloud.x, cloud.y, cloud.z = 5e5 + 80 * x, 5.3e6 + 80 * y, np.where(share > 0.3, 25 * share, 0)
    cloud.return_number = cloud.number_of_returns = np.ones(len(x), np.uint8)
    cloud.write(tmp_path / "flat.las")
    how = {"heights": "above-ground", "crs": "EPSG:25832"}
    saved = runs("auto").folder / "model.json"
    with no_report():
        flat = standwise.apply(saved, tmp_path / "flat.las", tmp_path / "flat", **how)
    assert any("shows no terrain" in note for note in flat.notes)
    assert "elevation" in plots and flat.totals["mean"].gt(0).all()
    save_model(replace(standwise.load_model(saved), method="ridge"), tmp_path / "ridge.json")
    with pytest.raises(standwise.InputError, match="elevation"):
        standwise.apply(tmp_path / "ridge.json", tmp_path / "flat.las", tmp_path / "ridge", **how)


def test_the_report_speaks_to_the_client_and_the_notes_to_the_analyst(runs):
    results = runs("auto")
    report = results.report.read_text(encoding="utf-8")
    assert not any(words in report for words in ("FVS ", "FVS&", "fvs.db", "[fvs]"))
    assert "fvs" not in " ".join(results.notes).lower()
    assert "basal_area is" not in report
    assert str(results.folder.parent.parent) not in report


def test_open_ground_has_no_trees_though_no_plot_is_in_the_open(runs, forest, tmp_path):
    metrics = runs("auto").tables["plot_metrics"]
    thin = metrics.loc[metrics["cover"] < 30, "plot_id"].tolist()
    model = {"method": "knn", "exclude_plots": thin}
    with no_report():
        results = standwise.run(forest_project(forest, tmp_path, model=model))
    is_open = read_band(results.folder / "metrics.tif", "cover") == 0
    assert is_open.sum() > 5
    assert (read_band(results.folder / "maps/basal_area.tif")[is_open] == 0).all()
    assert np.isnan(read_band(results.folder / "maps/qmd.tif")[is_open]).all()
    clearcut = forest.stands["basal_area"].idxmin()
    assert results.stands.set_index("stand_id").loc[clearcut, "basal_area"] < 1


def test_us_units_reach_every_deliverable(runs, forest, tmp_path):
    metric = runs("knn")
    us = standwise.run(forest_project(forest, tmp_path, units="us", model={"method": "knn"}))
    per_area = {"stems": 0.404686, "basal_area": 4.356, "volume": 14.2913}
    for name, factor in (per_area | {"qmd": 0.393701, "lorey_height": 3.28084}).items():
        for column in (name, f"{name}_se"):
            np.testing.assert_allclose(us.stands[column], metric.stands[column] * factor, rtol=1e-4)
            maps = [read_band(it.folder / f"maps/{column}.tif") for it in (us, metric)]
            np.testing.assert_allclose(maps[0], maps[1] * factor, rtol=1e-4)
    ratio = (us.totals["total"] / metric.totals["total"]).groupby(us.totals["attribute"]).max()
    assert ratio[SUMS].tolist() == pytest.approx([1, 10.7639, 35.3147], rel=1e-4)
    lists, table = us.tables["tree_lists"], us.tables["stand_tables"]
    basal_area = (lists["trees_per_acre"] * 0.005454154 * lists["dbh_in"] ** 2).sum()
    assert basal_area == pytest.approx(us.stands["basal_area"].sum(), rel=1e-5)
    assert table["basal_area"].sum() == pytest.approx(basal_area, rel=1e-5)
    assert (table["dbh_class"] % 2 == 0).all()
    assert "ft²/acre" in us.report.read_text(encoding="utf-8")


def test_metrics_made_elsewhere_map_like_our_own(runs, forest, tmp_path):
    ours = runs("knn")
    plots = read_table(forest.project.parent, "plots")
    plots = plots.merge(ours.tables["plot_metrics"][["plot_id", "p30", "p90", "p95", "cover"]])
    plots.to_csv(tmp_path / "plots.csv", index=False)
    project = forest_project(
        forest,
        tmp_path,
        lidar={"rasters": [ours.folder / "metrics.tif"]},
        plots={"file": "plots.csv"},
        model={"method": "knn"},
    )
    with no_report():
        theirs = standwise.run(project)
    np.testing.assert_allclose(theirs.stands[SUMS], ours.stands[SUMS], rtol=1e-4)


def test_a_mask_and_stand_columns_limit_what_is_mapped(forest, tmp_path):
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    west, south, east, north = stands.total_bounds
    half = shapely.box(west, south, (west + east) / 2, north)
    gpd.GeoSeries([half], crs=stands.crs).to_file(tmp_path / "mask.gpkg")
    unaged = stands.intersection(half).area.idxmax()
    stands.assign(age=stands["age"].mask(stands.index == unaged)).to_file(tmp_path / "stands.gpkg")
    model = {"method": "knn", "predictors": ["p90", "age"], "strata": "forest_type"}
    model |= {"attributes": ["basal_area", "understorey_basal_area"]}
    settings = {"file": "stands.gpkg", "mask": "mask.gpkg"}
    results = standwise.run(forest_project(forest, tmp_path, stands=settings, model=model))
    masked_ha = stands.intersection(half).area / 1e4
    assert results.stands["area_ha"].tolist() == pytest.approx(masked_ha.tolist())
    assert results.stands.loc[unaged, "mapped_pct"] < 20
    assert results.totals["area_ha"][0] < masked_ha.sum() - 1
    assert "stems" not in results.stands
    assert "no value of age" in set(results.tables["plot_metrics"]["status"])
    with rasterio.open(results.folder / "maps/basal_area.tif") as raster:
        _, columns = np.nonzero(~raster.read(1, masked=True).mask)
        assert raster.xy(0, columns.max())[0] < (west + east) / 2 + 10


def test_ids_and_species_stay_text_and_no_stands_means_one_area(forest, tmp_path):
    plots, trees = (read_table(forest.project.parent, name) for name in ("plots", "trees"))
    ids = dict(
        zip(trees["plot_id"].unique(), ["=1+1", "<script>alert(1)</script>", "007"], strict=False)
    )
    species = dict(
        zip(trees["species"].value_counts().index, ["=2+2", "<script>", "NA"], strict=False)
    )
    plots.replace({"plot_id": ids}).to_csv(tmp_path / "plots.csv", index=False)
    trees.replace({"plot_id": ids, "species": species}).to_csv(tmp_path / "trees.csv", index=False)
    sheets = {"plots": {"file": "plots.csv"}, "trees": {"file": "trees.csv"}}
    project = forest_project(forest, tmp_path, stands=None, model={"method": "knn"}, **sheets)
    results = standwise.run(project)
    workbook = openpyxl.load_workbook(results.folder / "inventory.xlsx")
    cells = [*workbook["plot_attributes"]["A"], *workbook["stand_tables"]["B"]]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {*ids.values(), *species.values()} <= {cell.value for cell in cells}
    report = results.report.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in report
    assert "<script>alert" not in report
    assert set(results.tables["tree_lists"]["stand_id"]) == {"all"}
    scanned = np.isfinite(read_band(results.folder / "metrics.tif", "returns")).sum()
    assert results.totals["area_ha"][0] == pytest.approx(scanned * 0.04)


def test_values_that_no_trees_can_reach_are_moved_everywhere(forest, tmp_path, monkeypatch):
    predict = Columnwise.predict

    def with_too_much_volume(model, units, return_std=False):
        mean, se = predict(model, units, return_std=True)
        mean = mean.assign(volume=3 * mean["volume"])
        return (mean, se) if return_std else mean

    monkeypatch.setattr(Columnwise, "predict", with_too_much_volume)
    layers = ["understorey_basal_area", "overstorey_basal_area"]
    model = {"method": "spatial", "attributes": [*ATTRIBUTES, *layers]}
    with no_report():
        results = standwise.run(forest_project(forest, tmp_path, model=model))
    stands = results.stands
    assert stands["flag"].str.contains("moved").sum() >= 4
    first = stands.loc[stands["flag"].str.contains("moved"), "stand_id"].iloc[0]
    assert any(first in note for note in results.notes)
    np.testing.assert_allclose(stands[layers].sum(axis=1), stands["basal_area"], rtol=1e-6)
    test_tables_and_tree_lists_add_up_to_their_stands(results)
    test_totals_are_the_sums_of_the_stands(results)
