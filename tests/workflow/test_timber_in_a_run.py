"""Products, carbon and top height as attributes, from the plots to the deliverables."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from fvs_engine import table as fvs_table
from projects import forest_project, no_report, read_band, read_table
from sheets import inputs_of
from timber_sheets import SAW_AND_PULP, sheet_of

import standwise
from standwise.attributes import ATTRIBUTES, timber
from standwise.field.attributes import plot_attributes
from standwise.inventory.open_ground import OpenGround
from standwise.inventory.reconciliation import Reconciliation
from standwise.workflow.inputs.column_meanings import plot_column

PRODUCTS = {
    "veneer": {"min_dbh_cm": 300, "top_cm": 60},
    "sawlog": SAW_AND_PULP["sawlog"] | {"price": 90},
    "pulp": SAW_AND_PULP["pulp"] | {"price": 30},
}
PARTS = [f"{name}_volume" for name in PRODUCTS]


@pytest.fixture(scope="module")
def results(forest, tmp_path_factory):
    trees = {"equations": "us", "region": "M220", "species": {"Beech": "American beech"}}
    attributes = {"bark": {"per_tree": "0.1 * volume_m3", "unit": "m3"}}
    folder = tmp_path_factory.mktemp("timber")
    sections = {"trees": trees, "products": PRODUCTS, "attributes": attributes, "units": "us"}
    return standwise.run(forest_project(forest, folder, **sections))


def test_products_add_up_within_the_volume_everywhere(results):
    names = ["volume", "merchantable_volume", *PARTS]
    maps = {name: read_band(results.folder / f"maps/{name}.tif").ravel() for name in names}
    predictions = read_table(results.folder, "plot_predictions")
    stock = read_table(results.folder, "stock")
    for table in (
        pd.DataFrame(maps).dropna(),
        results.stands,
        results.totals.pivot(index="area", columns="attribute", values="total"),
        predictions.pivot(index="plot_id", columns="attribute", values="predicted"),
        stock.pivot(index=["level", "area", "species", "size"], columns="attribute", values="mean"),
        read_table(results.folder, "stand_tables"),
        read_table(results.folder, "tree_lists").rename(
            columns=lambda column: column.removesuffix("_ft3")
        ),
    ):
        whole = table["merchantable_volume"]
        assert whole.sum() > 0 and (whole <= table["volume"] * (1 + 1e-5)).all()
        np.testing.assert_allclose(table[PARTS].sum(axis=1), whole, rtol=1e-3, atol=1e-2)


def test_every_amount_is_in_the_deliverables_units(results):
    units = results.totals.groupby("attribute")["unit"].first()
    expected = {"carbon": "tons/acre", "bark": "ft³/acre", "top_height": "ft", "value": "per acre"}
    assert units[list(expected)].to_dict() == expected
    assert "board_feet_international" in units and "board_feet_doyle" not in units
    lists, tables = (read_table(results.folder, name) for name in ("tree_lists", "stand_tables"))
    for column, name in (("carbon_tons", "carbon"), ("value", "value"), ("bark", "bark")):
        summed = (lists[column] * lists["trees_per_acre"]).sum()
        assert summed == pytest.approx(tables[name].sum(), rel=1e-3)
        assert summed == pytest.approx(results.stands[name].sum(), rel=1e-3)
    stands = results.stands
    priced = (90 * stands["sawlog_volume"] + 30 * stands["pulp_volume"]) * 0.3048**3
    assert stands["value"].sum() == pytest.approx(priced.sum(), rel=1e-3)


def test_the_report_names_species_and_fvs_gets_their_codes(forest, tmp_path):
    codes = {"Spruce": "PIRU", "Fir": "12", "Beech": "AB", "Oak": "Quercus montana"}
    trees = pd.read_csv(forest.project.parent / "trees.csv", dtype=str).replace({"species": codes})
    trees.to_csv(tmp_path / "coded.csv", index=False)
    settings = {"file": tmp_path / "coded.csv", "equations": "us", "region": "M220"}
    undated = tmp_path / "undated.csv"
    read_table(forest.project.parent, "plots").drop(columns="date").to_csv(undated, index=False)
    sections = {"plots": {"file": undated}, "trees": settings, "fvs": {"variant": "NE"}}
    results = standwise.run(forest_project(forest, tmp_path, **sections))
    assert any("until it has a year" in note for note in results.notes)
    applied = tmp_path / "applied"
    standwise.apply(results.folder / "model.json", [results.folder / "metrics.tif"], applied)
    pages = [(folder / "report.html").read_text("utf-8") for folder in (results.folder, applied)]
    assert all(">Red spruce (PIRU)<" in page and ">PIRU<" not in page for page in pages)
    # Only the run has stands to select. Their saved CSV file has the codes, as stock.csv does.
    assert [page.count('"PIRU"') for page in pages] == [1, 0]
    saved_codes = json.loads(re.search(r'"csvSpecies": ?(\[.*?\])', pages[0])[1])
    assert set(saved_codes) == set(read_table(results.folder, "stock")["species"])
    assert "PIRU" in set(read_table(results.folder, "stock")["species"])
    written = set(fvs_table(results.folder / "fvs.db", "FVS_TreeInit")["Species"])
    assert written == {"PIRU", "012", "AB", "CO", "OP", "370"}


def test_the_report_and_the_record_name_the_equations(results, forest, tmp_path):
    with no_report():
        standwise.apply(results.folder / "model.json", [results.folder / "metrics.tif"], tmp_path)
    texts = [results.report.read_text("utf-8")]
    for folder in (results.folder, tmp_path):
        record = json.loads((folder / "run.json").read_text())
        texts.append(" ".join(record["equations"]))
    for text in texts:
        assert "Westfall" in text and "to a top of 18 cm" in text and "errors leave out" in text


def test_every_quantity_follows_the_heights_of_a_fold(tmp_path):
    dbh = np.tile(np.linspace(26, 50, 12), 3)
    height = np.repeat([1.0, 1.4, np.nan], 12) * 4 * dbh**0.5
    trees = pd.DataFrame({"plot_id": np.repeat([1, 2, 3], 12), "dbh_cm": dbh, "height_m": height})
    sheets = (
        "plot_id,area_m2,p\n1,400,1\n2,400,2\n3,400,3\n",
        trees.assign(spcd=97).to_csv(index=False),
    )
    settings = {"trees": {"equations": "us", "region": "210"}, "products": SAW_AND_PULP}
    inputs = inputs_of(tmp_path, *sheets, **settings)
    whole, fold = (
        survey.observed(inputs.attributes)
        for survey in (inputs.survey, inputs.survey.without(["2"]))
    )
    following = ["top_height", "sawlog_volume", "board_feet_international", "biomass", "carbon"]
    assert (fold.loc["3", following] < 0.97 * whole.loc["3", following]).all()
    pd.testing.assert_series_equal(fold.loc["1"], whole.loc["1"])


def test_top_height_is_that_of_the_hundred_thickest():
    trees = pd.DataFrame(
        [
            *(("a", 20, 99, 500), ("a", 40, 30, 60), ("a", 30, 20, 40), ("a", 30, 26, 40)),
            *(("few", 50, 30, 10), ("few", 10, 10, 30)),
        ],
        columns=["plot_id", "dbh_cm", "height_m", "trees_per_ha"],
    )
    heights = plot_attributes(trees, ["few", "none", "a"])["top_height"]
    np.testing.assert_allclose(heights, [15, np.nan, 0.6 * 30 + 0.4 * 23])


def test_a_plot_column_keeps_its_meaning_only_where_it_is_named(tmp_path):
    plots = "plot_id,area_m2,top_height,p\n1,400,77,1\n"
    trees = sheet_of({"dbh_cm": [30], "height_m": [20]})

    def top_heights(**model):
        inputs = inputs_of(tmp_path, plots, trees, model={"predictors": ["p"]} | model)
        return inputs.survey.observed(inputs.attributes).filter(["top_height"]).iloc[0].tolist()

    assert top_heights() == [20] and top_heights(attributes=["top_height"]) == [77]
    assert top_heights(predictors=["top_height"]) == []


def test_regeneration_has_no_timber_unless_a_plot_shows_some():
    attributes = [plot_column("V_ha"), plot_column("Vmerch_ha")]
    plots, cells = pd.DataFrame({"p95": [2.5, 9, 20]}), pd.DataFrame({"p95": [3.9, 5, 6]})
    predicted = pd.DataFrame(10.0, cells.index, ["V_ha", "Vmerch_ha"])

    def mapped(lowest_plot):
        observed = pd.DataFrame({"V_ha": [1, 50, 300], "Vmerch_ha": [lowest_plot, 20, 280]})
        rule = OpenGround.fit(plots, observed, attributes, "p95", None)
        return rule.blend(predicted, predicted, cells, [])[0].to_dict("list")

    assert mapped(0) == {"V_ha": [10, 10, 10], "Vmerch_ha": [0, 5, 10]}
    assert mapped(0.5)["Vmerch_ha"] == [10, 10, 10]


def test_products_agree_in_whatever_order_they_are_asked_for():
    parts = [timber(name, name, "merchantable_volume", "products") for name in ("saw", "pulp")]
    attributes = [*parts, ATTRIBUTES["merchantable_volume"], ATTRIBUTES["volume"]]
    names = [attribute.name for attribute in attributes]
    agreement = Reconciliation.fit(pd.DataFrame([[6, 2, 8, 9]], columns=names), attributes)
    predicted = pd.DataFrame([[3.0, 1, 12, 8], [0, 0, 2, 5]], columns=names)
    assert agreement.reconcile(predicted).to_numpy().tolist() == [[6, 2, 8, 8], [0, 2, 2, 5]]


@pytest.mark.parametrize(("place", "name"), [("24.3,61.8", "finland"), ("7.9,48", None)])
def test_init_suggests_a_set_but_chooses_none(tmp_path, place, name):
    (tmp_path / "plots.csv").write_text(f"plot_id,longitude,latitude,area_m2\n1,{place},400\n")
    (tmp_path / "trees.csv").write_text("plot_id,dbh_cm\n1,30\n")
    lines = [line for line in standwise.init(tmp_path).lines if "equations =" in line]
    assert [line.split('"')[:2] for line in lines] == [["# equations = ", name]] * bool(name)
