"""The margins of stock tables, and of other parts, agree with those of their wholes."""

import numpy as np
import pandas as pd
import pytest
from patchy_forest import write_patchy_forest
from projects import no_report

from standwise import run, write_demo
from standwise.execution import Compute

LIMITS = ["mean_se", "mean_low", "mean_high"]
KEYS = ["area", "species", "size", "attribute"]
WHOLES = {
    "merchantable_volume": "volume",
    "sawlog_volume": "merchantable_volume",
    "pulp_volume": "merchantable_volume",
    "carbon": "biomass",
}
PARTS = ["volume:Spruce", "volume:Spruce:>27.5", "sawlog_volume:>30", "basal_area:<17.5"]


@pytest.fixture(scope="module", params=[("auto", 21), ("knn", 22)], ids=str)
def results(request, tmp_path_factory):
    method, seed = request.param
    size = {"area_ha": 12, "stands": 12, "plots": 40, "pulse_density": 0.5}
    demo = write_demo(tmp_path_factory.mktemp(method), seed=seed, **size)
    attributes = ["stems", "basal_area", "qmd", "volume", "biomass", *WHOLES, *PARTS]
    with demo.project.open("a", encoding="utf-8") as project:
        project.write(f'[model]\nmethod = "{method}"\nfolds = 2\nattributes = {attributes}\n')
    with no_report():
        return run(demo.project, Compute(workers=1))


@pytest.fixture(scope="module")
def stock(results):
    return results.tables["stock"].astype(dict.fromkeys(KEYS, str))


def beside(stock, **whole):
    """Each row, and the row that has these keys in place of its own."""
    keys = pd.MultiIndex.from_frame(stock[KEYS].assign(**whole))
    return stock, stock.set_index(KEYS).reindex(keys).set_axis(stock.index)


def test_every_interval_holds_its_estimate_and_none_is_negative(results, stock):
    for table in (stock, results.totals):
        assert table[LIMITS].notna().all(axis=None) and (table["mean_low"] >= 0).all()
        assert table["mean"].between(table["mean_low"] - 1e-3, table["mean_high"] + 1e-3).all()
    assert (stock["mean_low"] == 0).any() and (stock["mean_low"] > 0).any()


def test_no_part_reaches_higher_than_its_whole(results, stock):
    wholes = [
        {"species": "all"},
        {"size": "all"},
        {"attribute": stock["attribute"].replace(WHOLES)},
    ]
    for whole in wholes:
        part, of_whole = beside(stock, **whole)
        for limit in ("mean_low", "mean_high"):
            assert (part[limit] <= of_whole[limit] * (1 + 1e-6)).all()
    stands = results.stands
    for part, whole in (WHOLES | {name: name.rsplit(":", 1)[0] for name in PARTS}).items():
        assert (stands[f"{part}_high"] <= stands[f"{whole}_high"] * (1 + 1e-6)).all()


def test_an_entry_that_is_all_of_its_species_has_that_species_interval(stock):
    entry, species = beside(stock[stock["species"] != "all"], size="all")
    is_all = np.isclose(entry["mean"], species["mean"], rtol=1e-9) & (entry["mean"] > 0)
    is_all &= entry["size"] != "all"
    assert is_all.sum() > 10
    np.testing.assert_allclose(entry.loc[is_all, LIMITS], species.loc[is_all, LIMITS], 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("volume", ("all", "all", "volume")),
        ("sawlog_volume", ("all", "all", "sawlog_volume")),
        ("volume:Spruce", ("Spruce", "all", "volume")),
        ("basal_area:<17.5", ("all", "<17.5", "basal_area")),
    ],
)
def test_the_tables_of_stands_totals_and_stock_give_one_margin(results, stock, name, row):
    columns = [name + ending for ending in ("_se", "_low", "_high")]
    stands = results.stands.set_index("stand_id")[columns].set_axis(LIMITS, axis=1)
    totals = results.totals.query("attribute == @name").set_index("area")[LIMITS]
    in_stock = stock[(stock[KEYS[1:]] == list(row)).all(axis=1)].set_index("area")[LIMITS]
    assert len(in_stock) >= 15
    np.testing.assert_allclose(
        pd.concat([stands, totals]).loc[in_stock.index], in_stock, 1e-5, 1e-6
    )


def test_what_is_estimated_as_nothing_has_an_upper_limit_if_it_may_be_there(stock):
    nothing = stock[(stock["mean"] == 0) & (stock["level"] == "stand")]
    absent = nothing[(nothing["attribute"] == "basal_area") & (nothing["size"] != "all")]
    assert len(absent) and (absent["mean_high"] > 0).all()
    thin_sawlogs = stock[(stock["attribute"] == "sawlog_volume") & (stock["size"] == "<17.5")]
    assert len(thin_sawlogs) and (thin_sawlogs["mean_high"] == 0).all()


def test_the_sources_of_each_total_add_up(results):
    sources = results.tables["error_sources"].set_index("attribute")
    whole = results.totals.query("area == 'all'").set_index("attribute").loc[sources.index]
    assert "qmd" not in sources.index and "volume" in sources.index
    np.testing.assert_allclose(sources["se_pct"], 100 * whole["total_se"] / whole["total"])
    shares = sources.drop(columns=sources.filter(like="se_pct").columns)
    np.testing.assert_allclose(shares.sum(axis=1), 100, atol=0.01)


def test_the_trees_that_a_low_canopy_may_hide_are_thin_ones(tmp_path):
    attributes = ["stems", "basal_area", "volume", "stems:>30"]
    project = write_patchy_forest(tmp_path, 12, model={"folds": 2, "attributes": attributes})
    with no_report():
        results = run(project, Compute(workers=1))
    low = results.stands.iloc[2]
    assert low["stems_high"] > low["stems"] + 500 and low["stems:>30_high"] < 150
    forest = results.tables["stock"].query("area == 'all' and species == 'all'")
    relative = forest.set_index(["size", "attribute"]).eval("mean_se / mean").unstack()
    assert relative.loc["<17.5", "stems"] > 1.5 * relative.loc["<17.5", "basal_area"]
    assert relative.loc["27.5-47.5", "stems"] < 1.5 * relative.loc["27.5-47.5", "basal_area"]
