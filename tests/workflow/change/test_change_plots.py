"""Change with plots at the earlier date, at both dates, and with no dates at all."""

import json

import pandas as pd
import pytest
from two_flights import ALONE, beside_truth, edited, write_two_flights

import standwise


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_two_flights(tmp_path_factory.mktemp("both"), plots_at="both")


def with_first_visit(files):
    """Return the replacements that leave a project only the earlier visit to its plots."""
    folder = files.project.parent
    trees, plots = (pd.read_csv(folder / f"{name}.csv", dtype=str) for name in ("trees", "plots"))
    trees[trees["date"] < "2020"].to_csv(folder / "old_trees.csv", index=False)
    plots.assign(date="2018-07-15").to_csv(folder / "old_plots.csv", index=False)
    return [(f'"{name}.csv"', f'"old_{name}.csv"') for name in ("trees", "plots")]


def facts(results):
    return json.loads((results.folder / "run.json").read_text())["change"]


@pytest.fixture(scope="module")
def from_old_plots(files):
    return standwise.run(edited(files, *with_first_visit(files)), ALONE)


def test_old_plots_go_with_the_old_flight_even_where_they_were_cut_since(from_old_plots, files):
    assert facts(from_old_plots)["plots"] == {"earlier": 48}
    whole = beside_truth(from_old_plots, files).loc["all"]
    assert whole["earlier"] == pytest.approx(whole["earlier_true"], rel=0.08)
    assert whole["later"] == pytest.approx(whole["later_true"], rel=0.08)
    assert whole["change_low"] < whole["change_true"] < whole["change_high"]
    assert any(
        "do not describe the year of the later flight" in note for note in from_old_plots.notes
    )


def test_old_plots_that_are_grown_through_a_thinning_are_named(files):
    growing = ("[lidar]", "as_of = 2024\n[growth]\npercent_per_year = 2.5\n[lidar]")
    results = standwise.run(edited(files, *with_first_visit(files), growing), ALONE)
    (caution,) = (text for text in results.cautions if "flights show a cut" in text)
    named = set(json.loads(caution[caution.rindex("[") : -1]))
    trees = pd.read_csv(files.project.with_name("trees.csv"))
    assert len(named) > 1 and named <= set(trees.loc[trees["status"] == "cut", "plot_id"])


def test_remeasured_plots_narrow_the_margin_of_growth(from_old_plots, files):
    results = standwise.run(files.project, ALONE)
    assert facts(results)["remeasured_plots"] > 30
    assert not any("flights show a cut" in caution for caution in results.cautions)
    both, old = (beside_truth(run, files).loc["all"] for run in (results, from_old_plots))
    # Plots narrow only the errors that all stands share, and eight stands have much of their own.
    assert both["growth_se"] / old["growth_se"] == pytest.approx(0.76, abs=0.03)
    assert both["growth"] == pytest.approx(both["growth_true"], abs=2.5 * both["growth_se"])


def test_undated_plots_with_only_their_basal_area_and_another_amount(files):
    folder = files.project.parent
    trees = pd.read_csv(folder / "trees.csv").query("date > '2020' and status == 'live'")
    sums = (
        trees.assign(G=7.854e-5 * trees["dbh_cm"] ** 2).groupby("plot_id")[["G", "volume_m3"]].sum()
    )
    plots = pd.read_csv(folder / "plots.csv", index_col="plot_id").drop(columns="date")
    plots[["basal_area", "wood"]] = 25 * sums.reindex(plots.index, fill_value=0)
    plots.to_csv(folder / "summed.csv")
    project = folder / "summed.toml"
    project.write_text(
        'output = "summed"\ncrs = "EPSG:25832"\n[lidar]\nfiles = ["tiles"]\n'
        '[earlier]\nfiles = ["earlier"]\n[plots]\nfile = "summed.csv"\n'
        '[stands]\nfile = "stands.gpkg"\n[attributes.wood]\nkind = "amount"\n'
        '[model]\nfolds = 2\nattributes = ["basal_area", "wood"]\n'
    )
    results = standwise.run(project, ALONE)
    assert set(facts(results)["plots"]) == {"later"}
    wood = results.change.set_index(["attribute", "area"]).loc["wood", "all"]
    true = files.change.set_index(["attribute", "area"]).loc["volume", "all"]
    assert wood["growth"] == pytest.approx(true["growth"], rel=0.35)
    assert wood["change_low"] < true["change"] < wood["change_high"]
