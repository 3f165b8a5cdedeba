"""How often the 90% intervals of the plots alone cover the truth.

    python benchmarks/cruise_coverage.py [--repeats 300]

Each population is a set of plots whose means are known. Samples are drawn from it with replacement.
*Margins* are the sums of a species or a size class, and *entries* are a species in a size class.
What a sample has no tree of is not listed in its stock table, and is not counted.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute
from standwise.estimation.design_check import cruise
from standwise.field.attributes import sum_trees
from standwise.field.stock import StockClasses
from standwise.inventory.model import Inventory
from standwise.models.areas.assisted import SampleDesign
from standwise.models.mean import PlotMean
from standwise.models.tree_lists import TreeLists
from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))


def of_trees(trees, names, ids=None):
    """A population: the attributes, their values on each plot, and the trees."""
    attributes = [ATTRIBUTES[name] for name in ("stems", "basal_area", "qmd", *names)]
    ids = trees["plot_id"].unique() if ids is None else ids
    return attributes, sum_trees(trees, ids, attributes), trees


def populations():
    """Lists of populations, by the name of their source."""
    stems = pd.read_csv(DATA / "data/traunstein/trees.csv")
    column, row = ((stems[axis] - stems[axis].min()) // 20 for axis in "xy")
    stems = stems.assign(plot_id=1000 * column + row, trees_per_ha=25.0)
    plots = pd.read_csv(DATA / "data/romeo_malette/plots.csv")[
        ["ba_ha", "dens", "V_ha", "Vmerch_ha"]
    ]
    columns = [Attribute(name, name, "amount") for name in plots]
    wanted = ["PLT_CN", "STATUSCD", "SPCD", "DIA", "TPA_UNADJ"]
    fia = pd.read_csv(DATA / "data/programmes/fia/RI_TREE.csv", usecols=wanted)
    fia = fia.query("STATUSCD == 1 and TPA_UNADJ > 0 and DIA > 0")
    fia = fia.assign(
        plot_id=fia["PLT_CN"], species=fia["SPCD"].astype(str), dbh_cm=2.54 * fia["DIA"]
    )
    fia = fia.assign(trees_per_ha=2.471 * fia["TPA_UNADJ"])
    surveys = [survey_forest(grow_forest(Scenario(seed=200 + i, plots=400))) for i in range(10)]
    return {
        "Traunstein": [of_trees(stems, [])],
        "Romeo Malette": [(columns, plots, None)],
        "FIA Rhode Island": [of_trees(fia[list(stems.columns.drop(["x", "y"]))], [])],
        "simulated": [
            of_trees(
                trees.query("status == 'live'").assign(trees_per_ha=25.0),
                ["volume"],
                sheet["plot_id"],
            )
            for sheet, trees in surveys
        ],
    }


def cruise_of(population, classes, rows):
    """The totals and the stock of some of a population's plots, as one table."""
    attributes, observed, trees = population
    drawn = pd.DataFrame({"plot_id": observed.index[rows], "draw": range(len(rows))})
    model = Inventory(PlotMean(), attributes, (), stock=classes)
    model.fit_values(drawn[[]], observed.iloc[rows].reset_index(drop=True))
    if trees is not None:
        trees = trees.merge(drawn).assign(plot_id=lambda table: table["draw"])
        model.tree_lists_ = TreeLists(trees, list(drawn.index))
    result = cruise(model, {0: SampleDesign.of(len(rows))}, pd.Series([1.0]))
    table = result.totals.assign(kind="totals", species="", size=0)
    if result.stock is not None:
        sums = (result.stock["species"] == "all") * 1 + (result.stock["size"] == classes.shape[1])
        stock = result.stock.assign(kind=sums.map({0: "entries", 1: "margins"}))
        table = pd.concat([table, stock.dropna(subset="kind")])
    return table.set_index(["kind", "species", "size", "attribute"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    repeats, random = parser.parse_args().repeats, np.random.default_rng(0)
    print("population, plots, kind, covered, truth above, truth below")
    for name, group in populations().items():
        for count in (20, 60):
            sides = []
            for population in group:
                _, observed, trees = population
                classes = None if trees is None else StockClasses.of(trees, 5.0)
                truth = cruise_of(population, classes, np.arange(len(observed)))["mean"]
                for _ in range(repeats // len(group)):
                    table = cruise_of(population, classes, random.choice(len(observed), count))
                    true = truth[table.index]
                    sides.append((true > table["mean_high"]) * 1 - (true < table["mean_low"]))
            for kind, side in pd.concat(sides).groupby("kind"):
                shares = (f"{(side == value).mean():.1%}" for value in (0, 1, -1))
                print(name, count, kind, *shares, sep=", ", flush=True)
