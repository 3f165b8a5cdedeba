"""The stock table of a fully mapped forest, from random samples of its cells, beside the truth.

python benchmarks/stock.py [--samples 32] [--plots 50] [--method auto] [--first-seed 0]
"""

import argparse

import pandas as pd
from populations import traunstein

from standwise.field.stand_tables import species_mix, stand_table

NAMED = {"spruce": "Fichte", "beech": "Buche", "fir": "Tanne", "sycamore": "Bergahorn"}


def stand_tables(forest, options, seed):
    found = forest.inventory(options.method, options.plots, seed)
    return pd.concat(found.lists.batches("stand_tables"), ignore_index=True)


def by_stand(tables):
    """The basal area of the named species and of thick trees, and the leading species."""
    tables = tables.astype({"stand_id": str, "species": str})
    chosen = {name: tables["species"] == code for name, code in NAMED.items()}
    chosen["from 47.5 cm"] = tables["dbh_class"] >= 50
    amounts = pd.DataFrame(chosen).mul(tables["basal_area"], axis=0)
    return amounts.groupby(tables["stand_id"]).sum().join(species_mix(tables)["leading_species"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plots", type=int, default=50)
    parser.add_argument("--method", default="auto")
    options, forest = parser.parse_args(), traunstein()
    seeds = range(options.first_seed, options.first_seed + options.samples)
    tables = [stand_tables(forest, options, seed) for seed in seeds]
    trees = forest.trees.assign(stand_id=forest.stand[forest.trees["plot_id"]].to_numpy())
    trees["trees_per_ha"] /= trees["stand_id"].map(forest.stand.value_counts())
    found = pd.concat(map(by_stand, tables))
    true = by_stand(stand_table(trees, 5.0)).loc[found.index]
    wrong = (found.pop("leading_species") != true.pop("leading_species")).mean()
    errors = {"bias %": (found - true).mean(), "stand RMSE %": ((found - true) ** 2).mean() ** 0.5}
    print(f"{options.samples} samples of {options.plots} plots, method {options.method}\n")
    print((100 * pd.DataFrame(errors).div(true.mean(), axis=0)).round(1).to_string())
    print(f"\nLeading species wrong in {wrong:.1%} of stands (target 16%)")


if __name__ == "__main__":
    main()
