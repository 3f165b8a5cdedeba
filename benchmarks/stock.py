"""The stock table of a fully mapped forest, from random samples of its cells, beside the truth.

python benchmarks/stock.py [--samples 32] [--plots 50] [--method auto] [--first-seed 0]
"""

import argparse

import numpy as np
import pandas as pd
from populations import traunstein

from standwise.field.stand_tables import species_mix, stand_table
from standwise.field.stock import StockClasses
from standwise.models.methods import METHODS
from standwise.models.scores import Z90
from standwise.project.model import ModelSettings

NAMED = {"spruce": "Fichte", "beech": "Buche", "fir": "Tanne", "sycamore": "Bergahorn"}
LARGER_SHARE = 0.05
"""A larger cell of the table has this share of its stand's estimated basal area."""


def inventory(forest, options, seed):
    """The rows of the stock table beside their truth, and the stand tables."""
    X, survey = forest.sample(options.plots, seed)
    classes = StockClasses.of(survey.live_trees, 5.0)
    estimator = METHODS[options.method].estimator(ModelSettings())
    predictors = METHODS[options.method].predictors(forest.metrics)
    model = forest.model(estimator, predictors, [*forest.attributes, *classes.parts])
    found = forest.estimates(model.set_params(stock=classes).fit(X, survey))
    stock, (tables, errors) = found.stock, found.stock_tables(np.arange(len(found.areas)))
    stand_tables = pd.concat(found.lists.batches("stand_tables"), ignore_index=True)
    rows = stock.rows(tables, errors, 1.0)
    rows["area"] = found.areas["name"].to_numpy()[rows["area"]]
    trees = forest.trees.assign(area=forest.stand[forest.trees["plot_id"]].to_numpy(), stems=1.0)
    main = trees["species"].where(trees["species"].isin(classes.species), "other")
    size = pd.cut(trees["dbh_cm"], [0, *classes.sizes_cm, np.inf], False, classes.size_labels())
    trees = trees.assign(
        species=main, size=size.astype(str), basal_area=np.pi * (trees["dbh_cm"] / 200) ** 2
    )
    trees[["stems", "basal_area"]] *= forest.trees[["trees_per_ha"]].to_numpy()
    for key in ("species", "size", "area"):
        trees = pd.concat([trees, trees.assign(**{key: "all"})])
    cells = pd.concat([forest.stand.value_counts(), pd.Series({"all": len(forest.stand)})])
    true = trees.groupby(["area", "species", "size"])[stock.names].sum().div(cells, axis=0, level=0)
    keys = pd.MultiIndex.from_frame(rows[["area", "species", "size", "attribute"]].astype(str))
    rows["true"] = true.stack().reindex(keys, fill_value=0).to_numpy()
    return rows.astype(dict.fromkeys(keys.names, str)), stand_tables


def by_stand(tables):
    """The basal area of the named species and of thick trees, and the leading species."""
    tables = tables.astype({"stand_id": str, "species": str})
    chosen = {name: tables["species"] == code for name, code in NAMED.items()}
    chosen["from 47.5 cm"] = tables["dbh_class"] >= 50
    amounts = pd.DataFrame(chosen).mul(tables["basal_area"], axis=0)
    return amounts.groupby(tables["stand_id"]).sum().join(species_mix(tables)["leading_species"])


def coverage(rows):
    margins = (rows[["species", "size"]] == "all").sum(axis=1)
    basal_area = rows[rows["attribute"] == "basal_area"].set_index(
        ["seed", "area", "species", "size"]
    )["mean"]
    keys = rows[["seed", "area", "species", "size"]]
    own, whole = (
        basal_area[pd.MultiIndex.from_frame(it)].to_numpy()
        for it in (keys, keys.assign(species="all", size="all"))
    )
    kinds = [
        margins == 2,
        rows["size"] == "all",
        rows["species"] == "all",
        own >= LARGER_SHARE * whole,
    ]
    entry = np.select(kinds, ["whole", "species", "sizes", "larger cells"], "smaller cells")
    held = 100.0 * ((rows["mean"] - rows["true"]).abs() <= Z90 * rows["mean_se"])
    level = np.where(rows["area"] == "all", "forest", "stands")
    return held.groupby([entry, level, rows["attribute"]]).mean().unstack([1, 2]).round(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plots", type=int, default=50)
    parser.add_argument("--method", default="auto")
    options, forest = parser.parse_args(), traunstein()
    seeds = range(options.first_seed, options.first_seed + options.samples)
    rows, tables = zip(*(inventory(forest, options, seed) for seed in seeds), strict=True)
    trees = forest.trees.assign(stand_id=forest.stand[forest.trees["plot_id"]].to_numpy())
    trees["trees_per_ha"] /= trees["stand_id"].map(forest.stand.value_counts())
    found = pd.concat(map(by_stand, tables))
    true = by_stand(stand_table(trees, 5.0)).loc[found.index]
    wrong = (found.pop("leading_species") != true.pop("leading_species")).mean()
    errors = {"bias %": (found - true).mean(), "stand RMSE %": ((found - true) ** 2).mean() ** 0.5}
    print(f"{options.samples} samples of {options.plots} plots, method {options.method}\n")
    print((100 * pd.DataFrame(errors).div(true.mean(), axis=0)).round(1).to_string())
    print(
        f"\nLeading species wrong in {wrong:.1%} of stands (target 16%)\n\n90% intervals held (%)"
    )
    print(coverage(pd.concat(rows, keys=seeds, names=["seed"]).reset_index()).to_string())


if __name__ == "__main__":
    main()
