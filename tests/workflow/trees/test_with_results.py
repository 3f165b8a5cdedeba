"""Single trees with the stands, diameters and amounts of an inventory, against simulated truth."""

import shutil
import zipfile
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from projects import forest_project, no_report, read_table, snapshot
from qgis_programs import needs_qgis, open_in_qgis

from standwise import Compute, InputError, apply, find_trees, load_model, run, write_demo
from standwise.lidar.trees.matching import match_tops
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario
from standwise.units import FOOT_M, INCH_CM
from standwise.workflow.demo_files import ORIGIN
from standwise.workflow.model_file import save_model

ALONE = Compute(workers=1)
SETTINGS = {"area_ha": 8, "stands": 10, "plots": 40, "tile_m": 200, "seed": 5, "mapped_stems": True}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inventory")
    forest = write_demo(folder / "forest", **SETTINGS)
    project = forest_project(
        forest, folder, model={"method": "ridge", "folds": 2}, plots={"search_m": 0}
    )
    with no_report():
        return run(project, ALONE).folder


@pytest.fixture(scope="module")
def tiles(results):
    return results.parent / "forest" / "tiles"


@pytest.fixture(scope="module")
def find(tiles, results):
    """Find the trees with some results. All calls share one folder, and so the cache."""
    return lambda folder: find_trees(tiles, results.parent / "trees", results=folder, compute=ALONE)


@pytest.fixture(scope="module")
def found(tiles, results):
    out = results.parent / "with crowns"
    return find_trees(tiles, out, crowns=True, results=results, compute=ALONE)


def with_plot_trees(results, folder, change):
    """Return a copy of the results in whose model the table of trees is changed."""
    model = load_model(results / "model.json")
    lists = model.inventory.tree_lists_
    model.inventory.tree_lists_ = replace(lists, trees=change(lists.trees))
    save_model(model, folder / "model.json")
    shutil.copy(results / "stands.gpkg", folder)
    return folder


def against_truth(tops):
    """Return the tops that match trees of the stands, and those trees."""
    trees = grow_forest(Scenario(**SETTINGS)).trees.query("stand >= 0 and dbh_cm >= 7.5")
    apexes = np.column_stack([tops.get_coordinates() - list(ORIGIN), tops["height_m"]])
    top, stem = match_tops(apexes, trees[["x", "y", "height_m"]].to_numpy())
    return tops.iloc[top].reset_index(), trees.iloc[stem].reset_index()


@pytest.mark.parametrize(
    ("change", "source", "max_bias"),
    [
        (lambda trees: trees, "mapped stems", 0.03),
        (lambda trees: trees.drop(columns=["east_m", "north_m"]), "tall trees", 0.03),
        (lambda trees: trees.assign(height_m=np.nan, height_measured=False), "usual height", 0.08),
    ],
)
def test_diameters_are_unbiased_and_their_errors_hold(
    find, results, tmp_path, change, source, max_bias
):
    found = find(with_plot_trees(results, tmp_path, change))
    assert any(source in note for note in found.notes)
    tops, trees = against_truth(found.read_tops())
    assert tops["dbh_cm"].mean() == pytest.approx(trees["dbh_cm"].mean(), rel=max_bias)
    # Among forests this small, the bias of the taller trees alone varies by another 2.5%.
    is_tall = trees["height_m"] > trees.groupby("stand")["height_m"].transform("median")
    tall_cm = trees["dbh_cm"][is_tall].mean()
    assert tops["dbh_cm"][is_tall].mean() == pytest.approx(tall_cm, rel=max_bias + 0.025)
    for name in ("dbh_cm", "volume_m3"):
        is_within = (tops[name] - trees[name]).abs() < 1.645 * tops[f"{name}_se"]
        assert 0.8 < is_within.mean() < 0.96


def test_each_tree_has_its_stand_and_the_shares_are_their_sums(found, results):
    tops, stands = found.read_tops(), gpd.read_file(results / "stands.gpkg", layer="stands")
    joined = tops.sjoin(stands[["stand_id", "geometry"]], how="left", rsuffix="true")
    assert joined["stand_id_left"].fillna("").equals(joined["stand_id_true"].fillna(""))
    assert tops["stand_id"].isna().any()
    assert found.read_crowns()["dbh_cm"].equals(tops["dbh_cm"])

    shares = read_table(found.path.parent, "detected_shares").set_index("stand_id")
    sums = tops.groupby("stand_id")["volume_m3"].agg(stems="size", volume="sum")
    for name in ("stems", "volume"):
        total = read_table(results, "stands").set_index("stand_id")[f"{name}_total"]
        expected = 100 * sums[name].reindex(total.index, fill_value=0) / total.where(total > 0)
        assert shares[f"detected_{name}_pct"].to_numpy() == pytest.approx(
            expected.to_numpy(), rel=1e-3, nan_ok=True
        )
    assert shares["detected_stems_pct"].median() < shares["detected_volume_pct"].median() < 120


def test_stands_beyond_the_given_lidar_get_no_shares(found, tiles, results, tmp_path):
    corner = sorted(tiles.iterdir())[0]
    part = find_trees(corner, tmp_path, results=results, compute=ALONE)
    has_share = part.shares["detected_stems_pct"].notna()
    assert 0 < has_share.sum() < len(has_share) - 1
    assert part.shares["detected_stems"][has_share].to_numpy() == pytest.approx(
        found.shares["detected_stems"][has_share], rel=0.06
    )
    assert any("no detected shares" in note for note in part.notes)


def test_the_results_of_apply_in_us_units_give_the_same_shares(find, found, results, tmp_path):
    stands = results.parent / "forest" / "stands.gpkg"
    with no_report():
        model, metrics = results / "model.json", results / "metrics.tif"
        apply(model, metrics, tmp_path, stands=stands, units="us", compute=ALONE)
    in_us_units = find(tmp_path)
    tops = in_us_units.read_tops()
    for us_name, name, unit in [
        ("dbh_in", "dbh_cm", INCH_CM),
        ("height_ft", "height_m", FOOT_M),
        ("volume_ft3_se", "volume_m3_se", FOOT_M**3),
    ]:
        assert (tops[us_name] * unit).to_numpy() == pytest.approx(tops[name], rel=2e-3)
    shares = ["detected_stems_pct", "detected_volume_pct"]
    pd.testing.assert_frame_equal(in_us_units.shares[shares], found.shares[shares], rtol=0.02)


def test_too_few_plots_give_stands_but_no_diameters(find, results, tmp_path):
    def lose_heights(trees):
        is_kept = trees["plot_id"].isin(trees["plot_id"].unique()[:3])
        return trees.assign(height_m=trees["height_m"].where(is_kept))

    found = find(with_plot_trees(results, tmp_path, lose_heights))
    assert "dbh_cm" not in found.read_tops()
    assert list(found.shares)[1:] == ["detected_stems", "estimated_stems", "detected_stems_pct"]
    assert any("no diameters" in note for note in found.notes)


def test_the_results_folder_can_take_the_trees_and_stays_as_it_was(tiles, results, tmp_path):
    folder = shutil.copytree(results, tmp_path / "results")
    before = snapshot(folder)
    find_trees(sorted(tiles.iterdir())[0], folder, results=folder, compute=ALONE)
    after = snapshot(folder)
    assert set(after) - set(before) == {"trees.gpkg", "trees.qgz", "detected_shares.csv"}
    assert {name: after[name] for name in before} == before
    with zipfile.ZipFile(folder / "trees.qgz") as project:
        assert b"./stands.gpkg|layername=stands" in project.read("trees.qgs")


def test_a_folder_without_results_is_refused_before_the_work(tiles, tmp_path):
    with pytest.raises(InputError, match=r"holds no model\.json"):
        find_trees(tiles, tmp_path / "out", results=tmp_path)
    assert not (tmp_path / "out").exists()


@needs_qgis
def test_qgis_shows_the_trees_over_the_inventory(found, tmp_path):
    seen = open_in_qgis(tmp_path, found.path.with_suffix(".qgz"))
    layers = {layer["name"]: layer for layer in seen["layers"]}
    assert {"Tree tops", "Crowns", "Stands"} <= set(layers)
    assert all(layer["is_valid"] for layer in layers.values())
    tallest = found.read_tops().nlargest(1, "height_m").iloc[0]
    drawn_as = layers["Tree tops"]["drawn_as"]
    assert [len(labels) for labels in drawn_as.values()] == [1] * found.count
    assert 30 < tallest["height_m"] <= 40
    assert drawn_as[str(tallest["tree_id"])] == ["30 to 40 m"]
