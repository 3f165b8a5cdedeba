"""A project whose lidar covers only its plots gets a cruise: the estimates of the plots alone."""

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import pytest
import shapely
from projects import forest_project, no_report

import standwise
from standwise.workflow.summary import summary

KEYS = ["area", "species", "size", "attribute"]
TIMBER = {
    "model": {"method": "knn", "folds": 2},
    "products": {
        "veneer": {"min_dbh_cm": 190, "top_cm": 80},
        "sawlog": {"min_dbh_cm": 25, "top_cm": 18},
    },
    "attributes": {"volume": {"error_pct": 10}},
}


@pytest.fixture(scope="module")
def clips(forest, tmp_path_factory):
    """The section [lidar] for a file of returns around each plot."""
    folder, source = tmp_path_factory.mktemp("clips"), forest.project.parent
    tiles = [laspy.read(path) for path in sorted((source / "tiles").glob("*.laz"))]
    for plot in pd.read_csv(source / "plots.csv").itertuples():
        with laspy.open(folder / f"{plot.plot_id}.las", "w", header=tiles[0].header) as clip:
            for tile in tiles:
                is_near = np.hypot(np.array(tile.x) - plot.x, np.array(tile.y) - plot.y) < 14
                clip.write_points(tile.points[is_near])
    return {"files": [folder]}


@pytest.fixture(scope="module")
def cruise(forest, clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cruise")
    plots = {"sample": "random"}
    return standwise.run(forest_project(forest, folder, lidar=clips, plots=plots, **TIMBER))


def test_the_totals_are_the_plots_means_on_the_stands_area(cruise, forest):
    plots = cruise.tables["plot_attributes"]
    totals = cruise.totals.query("area == 'all'").set_index("attribute")
    area_ha = gpd.read_file(forest.project.parent / "stands.gpkg").area.sum() / 1e4
    assert totals.at["stems", "total"] == pytest.approx(plots["stems"].mean() * area_ha, rel=1e-3)
    assert totals.at["stems", "mean_se"] == pytest.approx(plots["stems"].sem())
    volume = plots["volume"]
    assert totals.at["volume", "mean_se"] == pytest.approx(
        np.hypot(volume.sem(), volume.mean() / 10)
    )
    lorey = (plots["lorey_height"] * plots["basal_area"]).sum() / plots["basal_area"].sum()
    qmd = 200 * np.sqrt(plots["basal_area"].sum() / plots["stems"].sum() / np.pi)
    assert totals.loc[["lorey_height", "qmd"], "mean"].tolist() == pytest.approx([lorey, qmd])
    assert (totals["mapped_pct"] == 0).all() and not cruise.cautions
    assert 0 == totals.at["veneer_volume", "mean"] < totals.at["veneer_volume", "mean_high"]


def test_the_stock_adds_up_and_no_part_is_limited_above_its_whole(cruise):
    stock = cruise.tables["stock"]
    whole = stock.query("species == 'all' and size == 'all'")
    both = whole.merge(cruise.totals, on=["area", "attribute"], suffixes=("", "_of_totals"))
    for name in ("mean", "mean_se", "mean_low", "mean_high", "total_high"):
        np.testing.assert_allclose(both[name], both[f"{name}_of_totals"])
    entries = stock.query("species != 'all' and size != 'all'")
    sums = entries.groupby(["area", "attribute"])["mean"].sum()
    pd.testing.assert_series_equal(
        sums, whole.set_index(["area", "attribute"])["mean"].sort_index()
    )
    assert stock["area"].nunique() > 1
    assert stock.eval("0 <= mean_low <= mean <= mean_high").all()
    high = stock.set_index(KEYS)["total_high"]
    wholes = [stock.assign(**{key: "all"}) for key in ("area", "species", "size")]
    wholes.append(stock.replace({"attribute": {"sawlog_volume": "volume"}}))
    for of_whole in wholes:
        limit = high[pd.MultiIndex.from_frame(of_whole[KEYS])].to_numpy()
        assert (high.to_numpy() <= limit * (1 + 1e-9)).all()


def test_an_entry_that_is_all_of_its_species_has_its_interval(cruise):
    stock = cruise.tables["stock"].query("species != 'all' and mean > 0")
    pairs = stock[stock["size"] != "all"].merge(
        stock[stock["size"] == "all"], on=["area", "species", "attribute", "mean"]
    )
    assert len(pairs)
    np.testing.assert_allclose(pairs.filter(regex="mean_.*_x"), pairs.filter(regex="mean_.*_y"))


def test_the_cruise_is_in_the_report_the_workbook_and_the_summary(cruise):
    page = cruise.report.read_text(encoding="utf-8")
    volume = cruise.totals.set_index(["area", "attribute"]).loc["all", "volume"]
    interval = f"{volume['total_low']:,.0f} to {volume['total_high']:,.0f}"
    assert "Cruise summary" in page and "no totals" not in page
    assert f"({interval.replace(' to ', '–')})" in page and interval in summary(cruise)
    sheets = pd.read_excel(cruise.folder / "inventory.xlsx", ["stock", "totals"], engine="openpyxl")
    assert len(sheets["stock"]) == len(cruise.tables["stock"])


def test_plots_chosen_by_hand_get_a_caution_and_without_an_area_no_totals(forest, clips, tmp_path):
    project = forest_project(
        forest, tmp_path, lidar=clips, stands=None, units="us", model=TIMBER["model"]
    )
    with no_report():
        results = standwise.run(project)
    basal_area = results.totals.set_index("attribute").loc["basal_area"]
    assert basal_area["mean"] == pytest.approx(
        results.tables["plot_attributes"]["basal_area"].mean()
    )
    assert results.totals["total"].isna().all()
    assert "not declared a random sample" in " ".join(results.cautions)


def test_strata_of_the_stands_are_weighted_by_their_areas(forest, clips, tmp_path):
    plots = {"sample": "random", "strata": "owner"}
    with no_report():
        results = standwise.run(
            forest_project(forest, tmp_path, lidar=clips, plots=plots, model=TIMBER["model"])
        )
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    sheet = pd.read_csv(forest.project.parent / "plots.csv")
    table = results.tables["plot_attributes"].merge(sheet)
    located = gpd.GeoDataFrame(table, geometry=shapely.points(table[["x", "y"]]), crs=stands.crs)
    by_owner = located.sjoin(stands[["owner", "geometry"]]).groupby("owner")["stems"]
    shares = stands.area.groupby(stands["owner"]).sum() / stands.area.sum()
    row = results.totals.set_index(["area", "attribute"]).loc["all", "stems"]
    assert row["mean"] == pytest.approx(by_owner.mean() @ shares, rel=1e-4)
    assert row["mean_se"] == pytest.approx(np.linalg.norm(by_owner.sem() * shares), rel=1e-4)
