"""The stock table adds up, and every other deliverable says the same."""

import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import forest_project, no_report, read_band, read_table

import standwise
from standwise.units import ACRE_HA, INCH_CM

AMOUNTS = ["stems", "basal_area", "volume"]
PARTS = ["basal_area:Spruce", "stems:conifers:>30", "volume:10-20", "qmd:conifers"]
CONIFERS = ["Spruce", "Pine", "Fir"]
CASES = {
    "auto": {},
    "knn": {"model": {"method": "knn"}},
    "spatial": {
        "model": {"method": "spatial"},
        "stock": {"species": ["conifers", "beech"], "sizes_cm": [32.5, 12.5]},
    },
    "overlapping": {"stands": {"file": "overlapping.gpkg"}},
}


@pytest.fixture(scope="module", params=CASES)
def folder(request, forest, tmp_path_factory):
    """The files of a run. One has a further stand, which lies across the others."""
    here, settings = tmp_path_factory.mktemp("stock"), dict(CASES[request.param])
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    across = stands[:1].assign(stand_id="across", geometry=[stands.union_all().centroid.buffer(45)])
    pd.concat([stands, across]).to_file(here / "overlapping.gpkg")
    attributes = [*AMOUNTS, "lorey_height", *PARTS]
    settings["model"] = settings.get("model", {}) | {"attributes": attributes}
    project = forest_project(forest, here, trees={"groups": {"conifers": CONIFERS}}, **settings)
    with no_report():
        return standwise.run(project).folder


def close(one, other):
    one, other = one.align(other, fill_value=0)
    np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-9)


def stock_of(folder, level, column="mean"):
    stock = read_table(folder, "stock").query("level == @level")
    return stock.set_index(["area", "species", "size", "attribute"])[column].unstack()


def amounts_of(trees):
    basal_area = trees["trees_per_ha"] * np.pi * (trees["dbh_cm"] / 200) ** 2
    volume = trees["trees_per_ha"] * trees["volume_m3"]
    return trees.assign(stems=trees["trees_per_ha"], basal_area=basal_area, volume=volume)


@pytest.mark.parametrize("level", ["stand", "group", "all"])
def test_every_margin_is_the_sum_of_its_cells(folder, level):
    for column in ("mean", "total"):
        stock = stock_of(folder, level, column)
        for over, kept in (("species", "size"), ("size", "species")):
            parts = stock.drop("all", level=over).groupby(["area", kept]).sum()
            close(parts, stock.xs("all", level=over))


def test_the_wholes_are_those_of_the_stands_and_totals_with_their_errors(folder):
    stands, totals = (
        read_table(folder, "stands").set_index("stand_id"),
        read_table(folder, "totals"),
    )
    for column, end in (("mean", ""), ("mean_se", "_se"), ("total", "_total")):
        wholes = stock_of(folder, "stand", column).xs(("all", "all"), level=["species", "size"])
        close(wholes, stands[[name + end for name in AMOUNTS]].set_axis(AMOUNTS, axis=1))
    stock = read_table(folder, "stock").query("level != 'stand' and species == size == 'all'")
    columns = ["mean", "mean_se", "total", "total_se"]
    totals = totals[totals["attribute"].isin(AMOUNTS)]
    close(*(it.set_index(["area", "attribute"])[columns] for it in (stock, totals)))


def test_groups_and_the_whole_are_the_sums_of_their_stands(folder):
    stands, owner = stock_of(folder, "stand", "total"), read_table(folder, "stands")
    whole = stock_of(folder, "all", "total").loc["all"]
    summed = stands.groupby(["species", "size"]).sum()
    if "across" in set(owner["stand_id"]):  # its land counts once
        once = summed.loc["all", "all"] - stands.loc["across", "all", "all"]
        assert whole.loc["all", "all"].tolist() == pytest.approx(once.tolist(), rel=0.03)
        return
    close(summed, whole)
    groups = stands.rename(owner.set_index("stand_id")["owner"], level="area")
    close(groups.groupby(["area", "species", "size"]).sum(), stock_of(folder, "group", "total"))


def test_stand_tables_tree_lists_and_fvs_give_the_same_stock(folder):
    stock = stock_of(folder, "stand").drop("all", level="species").drop("all", level="size")
    species, sizes = (set(stock.index.get_level_values(name)) for name in ("species", "size"))
    limits = sorted({float(limit) for it in sizes for limit in it.strip("<>").split("-")})
    labels = sorted(sizes, key=lambda it: (it[0] != "<", float(it.strip("<>").split("-")[0])))

    def by_cell(trees, dbh):
        rows = trees["species"].mask(
            trees["species"].isin(CONIFERS) & ("conifers" in species), "conifers"
        )
        size = pd.cut(dbh, [0, *limits, np.inf], right=False, labels=labels).astype(str)
        keys = [trees["stand_id"], rows.where(rows.isin(species), "other"), size]
        return trees.filter(AMOUNTS).groupby(keys).sum().rename_axis(stock.index.names)

    tables, lists = read_table(folder, "stand_tables"), read_table(folder, "tree_lists")
    close(by_cell(tables, tables["dbh_class"]), stock)
    close(by_cell(amounts_of(lists), lists["dbh_cm"]), stock)
    with closing(sqlite3.connect(folder / "fvs.db")) as database:
        query = "SELECT Stand_ID stand_id, Species species, DBH, Tree_Count FROM FVS_TreeInit"
        fvs = pd.read_sql(query, database)
    fvs["stems"] = fvs["Tree_Count"] / ACRE_HA
    close(by_cell(fvs, (fvs["DBH"] * INCH_CM).round(3)), stock[["stems"]])


def test_the_users_parts_and_sizes_are_those_of_the_tree_lists(folder):
    stands = read_table(folder, "stands").set_index("stand_id")
    trees = amounts_of(read_table(folder, "tree_lists")).set_index("stand_id")
    dbh, conifers = trees["dbh_cm"], trees["species"].isin(CONIFERS)

    def total(values, chosen=True):
        return (values * chosen).groupby("stand_id").sum()

    basal_area = trees["basal_area"]
    close(total(basal_area, trees["species"] == "Spruce"), stands["basal_area:Spruce"])
    close(total(trees["stems"], conifers & (dbh >= 30)), stands["stems:conifers:>30"])
    close(total(trees["volume"], (dbh >= 10) & (dbh < 20)), stands["volume:10-20"])
    qmd = np.sqrt(total(trees["stems"] * dbh**2, conifers) / total(trees["stems"], conifers))
    close(qmd.dropna(), stands["qmd:conifers"].dropna())
    height = total(basal_area * trees["height_m"]) / total(basal_area)
    close(height, stands["lorey_height"].dropna())


def test_stands_are_named_by_their_species_and_no_row_is_a_trace(folder):
    stands, tables = (
        read_table(folder, "stands").set_index("stand_id"),
        read_table(folder, "stand_tables"),
    )
    by_species = tables.groupby(["stand_id", "species"])["basal_area"].sum().unstack()
    leading, share = by_species.idxmax(axis=1), by_species.max(axis=1) / by_species.sum(axis=1)
    assert stands.loc[leading.index, "leading_species"].tolist() == leading.tolist()
    first = stands.loc[leading.index, "composition"].str.extract(r"(\w+) (\d+)%")
    assert first[0].tolist() == leading.tolist()
    np.testing.assert_allclose(first[1].astype(float), 100 * share, atol=0.51)
    shares = tables[["stems", "basal_area"]] / tables.groupby("stand_id")[
        ["stems", "basal_area"]
    ].transform("sum")
    assert shares.max(axis=1).min() > 2e-4
    errors = read_table(folder, "stock").query("mean > 0")["mean_se"]
    assert (errors > 0).all()


def test_the_species_shares_are_mapped_and_the_totals_are_the_maps(folder):
    basal_area = read_band(folder / "maps/basal_area.tif")
    shares = {
        path.stem.removeprefix("share_"): read_band(path)
        for path in folder.glob("maps/share_*.tif")
    }
    np.testing.assert_allclose(sum(shares.values())[basal_area > 0], 100, rtol=1e-5)
    with rasterio.open(folder / "maps/basal_area.tif") as raster:
        centres = shapely.points(*raster.xy(*np.indices(raster.shape).reshape(2, -1)))
    squares = shapely.buffer(centres, 10, cap_style="square").reshape(basal_area.shape)
    stands = gpd.read_file(folder / "stands.gpkg", layer="stands")
    amounts = basal_area * shapely.area(shapely.intersection(squares, stands.union_all())) / 1e4
    # The clearcut takes none of the trees beyond the forest's edge, nor overhanging crowns.
    amounts *= shapely.intersects(squares, stands[stands["basal_area"] > 0].union_all())
    stock = stock_of(folder, "all", "total").loc["all"].xs("all", level="size")["basal_area"]
    assert stock["all"] == pytest.approx(np.nansum(amounts), rel=0.008)
    for name, share in shares.items():
        assert stock[name] == pytest.approx(
            np.nansum(share * amounts) / 100, abs=0.02 * stock["all"]
        )


def test_validation_sets_species_and_sizes_beside_the_plain_mix(forest, tmp_path):
    """Species are dealt at random, so only sizes can be told from the lidar."""
    trees = read_table(forest.project.parent, "trees")
    trees["species"] = np.random.default_rng(0).choice(["Ash", "Elm"], len(trees))
    trees.to_csv(tmp_path / "trees.csv", index=False)
    project = forest_project(forest, tmp_path, trees={"file": "trees.csv"}, model={"folds": 8})
    results = standwise.run(project)
    scores = results.tables["validation_stock"].set_index(["species", "size"])
    assert not scores.loc[["Ash", "Elm"], "lidar_helps"].any()
    assert (
        scores.loc[("all", "<17.5"), "rmse"] < 0.8 * scores.loc[("all", "<17.5"), "plain_mix_rmse"]
    )
    assert "the lidar adds nothing" in results.report.read_text(encoding="utf-8")


def test_us_units_divide_the_sizes_where_the_stand_tables_do(forest, tmp_path):
    with no_report():
        project = forest_project(forest, tmp_path, units="us", model={"method": "knn"})
        tables = standwise.run(project).tables
    stock = tables["stock"].query("level == 'stand' and species == 'all' and attribute == 'stems'")
    assert set(stock["size"]) == {"<7", "7-11", "11-19", ">19", "all"}
    thin = tables["stand_tables"].query("dbh_class < 7")["stems"].sum()
    assert stock.query("size == '<7'")["mean"].sum() == pytest.approx(thin)


@pytest.mark.parametrize(
    ("species", "words"),
    [(["Spruce", "Sprucee"], "no species or group"), (["Fir", "conifers"], "Fir twice")],
)
def test_species_that_cannot_divide_the_stock(forest, tmp_path, species, words):
    groups = {"groups": {"conifers": CONIFERS}}
    project = forest_project(forest, tmp_path, trees=groups, stock={"species": species})
    assert words in standwise.check(project).errors[0]


def test_sizes_that_would_share_a_label_are_refused(forest, tmp_path):
    audit = standwise.check(forest_project(forest, tmp_path, stock={"sizes_cm": [20, 20.001]}))
    assert "20 and 20.001 are all but the same" in audit.errors[0]
