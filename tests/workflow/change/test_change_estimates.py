"""The change of a simulated forest that grew and was cut, against its truth."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from clusters import local_cluster
from two_flights import ALONE, OFFSET_M, beside_truth, edited, write_two_flights

import standwise
from standwise.estimation import estimates
from standwise.sources.change import source

FIGURES = ["earlier", "later", "change", "change_se", "growth", "removed", "removed_se"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_two_flights(tmp_path_factory.mktemp("change"))


@pytest.fixture(scope="module")
def results(files):
    return standwise.run(files.project, ALONE)


def test_the_offsets_are_found_and_reported(results):
    offsets = json.loads((results.folder / "run.json").read_text())["change"]["offsets"]
    assert [offsets[name] for name in ("east_m", "north_m")] == pytest.approx(OFFSET_M[:2], abs=0.1)
    assert offsets["up_m"] == pytest.approx(OFFSET_M[2], abs=0.02)
    assert any("m east" in note and "0.3 m higher" in note for note in results.notes)
    assert not any("leaf" in caution for caution in results.cautions)


def test_growth_and_removals_are_near_the_truth(results, files):
    table = beside_truth(results, files)
    whole, stands = table.loc["all"], table[table["level"] == "stand"]
    assert whole["growth"] == pytest.approx(whole["growth_true"], rel=0.3)
    assert whole["removed_low"] < whole["removed_true"] < whole["removed_high"]
    thinned = table.loc[files.disturbances.query("kind == 'partial'")["stand_id"]]
    assert thinned["removed"].sum() == pytest.approx(thinned["removed_true"].sum(), rel=0.2)
    assert whole["change_low"] < whole["change_true"] < whole["change_high"]
    assert (stands["change"] - stands["change_true"]).abs().lt(3 * stands["change_se"]).all()
    assert (stands.loc[stands["removed_true"] == 0, "removed"] < 1).all()


def test_the_figures_add_up_and_agree_with_the_other_tables(results):
    table = results.change
    assert set(table["attribute"]) == {"basal_area", "volume", "stems"}
    np.testing.assert_allclose(table["later"] - table["earlier"], table["change"], atol=1e-9)
    np.testing.assert_allclose(table["growth"] - table["removed"], table["change"], atol=1e-9)
    np.testing.assert_allclose(table["change"] * table["area_ha"], table["total_change"])
    assert (table[["earlier", "later", "removed", "removed_low"]] >= -1e-9).all(axis=None)
    assert table["change"].between(table["change_low"], table["change_high"]).all()

    volume = table[table["attribute"] == "volume"].set_index("area")
    by_level = volume.groupby("level")[["total_change", "total_removed", "total_earlier"]].sum()
    np.testing.assert_allclose(by_level, by_level.loc[["all"] * 3], rtol=1e-6)
    stands = results.stands.set_index("stand_id")
    np.testing.assert_allclose(volume.loc[stands.index, "later"], stands["volume"])
    of_stands = volume[volume["level"] == "stand"]
    assert volume.loc["all", "total_change_se"] < of_stands["total_change_se"].sum()


def test_species_and_sizes_add_up_to_their_wholes(files):
    species = [f"basal_area:{name}" for name in files.forest.trees["species"].unique()]
    parts = {"basal_area": species, "stems": ["stems:<20", "stems:>20"]}
    names = json.dumps([*species, *parts["stems"]])[1:-1]
    table = standwise.run(edited(files, ('"qmd"', names)), ALONE).change
    figures = table.set_index(["attribute", "area"])[["earlier", "later", "growth", "removed"]]
    for whole, names in parts.items():
        summed = sum(figures.loc[name] for name in names)
        np.testing.assert_allclose(summed, figures.loc[whole], rtol=1e-4, atol=1e-3)


def test_the_stocks_follow_the_plots_where_the_inventory_is_of_another_year(results, files):
    settings = ("[lidar]", "as_of = 2018\n[growth]\npercent_per_year = 2\n[lidar]")
    of_2018 = standwise.run(edited(files, settings), ALONE)
    assert any("do not describe the year of the later flight" in note for note in of_2018.notes)
    later = [beside_truth(run, files).loc["all", "later"] for run in (of_2018, results)]
    assert later[0] == pytest.approx(later[1], rel=0.03)


def test_what_both_dates_share_cancels(results, files):
    """An uncut stand's change is better known than two independent estimates would make it."""
    table = beside_truth(results, files)
    mature = table[(table["level"] == "stand") & table["growth_true"].between(0.1, 5)]
    mature = mature[mature["removed_true"] == 0]
    of_one_date = results.stands.set_index("stand_id").loc[mature.index, "basal_area_se"]
    assert len(mature) and (mature["change_se"] ** 2).sum() < (2 * of_one_date**2).sum() / 2


def test_the_polygons_match_the_cuts_and_share_out_the_removal(results, files):
    found = gpd.read_file(results.folder / "disturbances.gpkg", layer="disturbances")
    true = gpd.read_file(files.project.with_name("true_disturbances.gpkg"))
    for kind, least_overlap in [("clearcut", 0.85), ("partial", 0.7)]:
        ours, theirs = (cuts[cuts["kind"] == kind].union_all() for cuts in (found, true))
        assert ours.intersection(theirs).area > least_overlap * ours.union(theirs).area
    np.testing.assert_allclose(found["area_ha"], found.area / 1e4)
    whole = beside_truth(results, files, "volume").loc["all"]
    assert found["volume_removed"].sum() == pytest.approx(whole["total_removed"], rel=0.01)
    large = found[found["area_ha"] > 0.5]
    assert (large["volume_removed_se"] / large["volume_removed"]).between(0.03, 0.5).all()


def test_the_map_adds_up_to_about_the_table(results, files):
    with rasterio.open(results.folder / "maps/change_basal_area.tif") as raster:
        row, column = np.indices(raster.shape)
        x, y = raster.transform @ (column + 0.5, row + 0.5)
        change = raster.read(1, masked=True)
    table = beside_truth(results, files)
    for stand in gpd.read_file(files.project.with_name("stands.gpkg")).itertuples():
        inside = shapely.contains_xy(stand.geometry.buffer(-14), x, y)
        expected = table.loc[stand.stand_id]
        assert change[inside].mean() == pytest.approx(
            expected["change"], abs=2 * expected["change_se"]
        )


def test_cut_stands_are_not_flagged_and_no_figure_of_the_inventory_moves(files, monkeypatch):
    monkeypatch.setattr(estimates, "FLAGGED_PCT", 1)  # The plots are much like these cut stands.
    results = standwise.run(edited(files), ALONE)
    earlier = '[earlier]\nfiles = ["earlier/*.laz"]\ndate = 2018-07-15\n'
    alone = standwise.run(edited(files, (earlier, "")), ALONE)
    figures = alone.stands.filter(regex="basal_area|volume|stems")
    pd.testing.assert_frame_equal(results.stands[figures.columns], figures)
    is_cut = alone.stands["stand_id"].isin(files.disturbances["stand_id"])
    assert alone.stands.loc[is_cut, "flag"].str.contains("unlike").any()
    assert (results.stands.loc[is_cut, "flag"] == "").all()
    assert (results.stands.loc[is_cut, "extrapolated_pct"] < 1).all()
    later = standwise.estimate(results.folder, files.project.with_name("stands.gpkg"))
    np.testing.assert_allclose(
        later.stands["extrapolated_pct"], results.stands["extrapolated_pct"], atol=0.1
    )


def test_small_blocks_on_a_cluster_give_the_same_change(results, files, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_PIXELS", 200)
    with local_cluster(tmp_path) as (address, _):
        again = standwise.run(edited(files), standwise.Compute(scheduler=address))
    np.testing.assert_allclose(again.change[FIGURES], results.change[FIGURES], rtol=0.02, atol=0.1)
    areas = [
        gpd.read_file(run.folder / "disturbances.gpkg", layer="disturbances")["area_ha"]
        for run in (again, results)
    ]
    np.testing.assert_allclose(*areas, atol=0.01)


def test_without_stands_the_whole_scan_has_a_change(files):
    stands = '[stands]\nfile = "stands.gpkg"\nid = "stand_id"\ngroup = "owner"\n'
    masked = standwise.run(edited(files, (stands, '[stands]\nmask = "stands.gpkg"\n')), ALONE)
    whole = beside_truth(masked, files).loc["all"]
    assert set(masked.change["level"]) == {"all"}
    assert whole["change_low"] < whole["change_true"] < whole["change_high"]
    assert whole["removed"] == pytest.approx(whole["removed_true"], abs=2 * whole["removed_se"])


def test_us_units_convert_the_table_and_the_polygons(results, files):
    us = standwise.run(edited(files, ('currency = "EUR"', 'units = "us"')), ALONE)
    metric, converted = (beside_truth(run, files).loc["all"] for run in (results, us))
    assert converted["change_se"] == pytest.approx(4.356 * metric["change_se"], rel=0.02)
    assert converted["total_removed"] == pytest.approx(10.764 * metric["total_removed"], rel=1e-3)
    polygons = gpd.read_file(us.folder / "disturbances.gpkg", layer="disturbances")
    assert polygons["basal_area_removed"].sum() == pytest.approx(
        converted["total_removed"], rel=0.01
    )
