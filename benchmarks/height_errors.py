"""How often the error of the height curves covers the survey's biomass and volume.

    python benchmarks/height_errors.py [--repeats 200]

Each survey has up to 60 plots whose heights are all known. A few are kept at random, the others are
modelled, and the 90% interval is compared with the value from all heights. FIA's and Chave's tables
name no plots, so each 25 rows in turn are taken as one.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.field.heights import fill_heights
from standwise.field.shared_errors import SharedErrors
from standwise.field.timber.formulas import Equation, Formula
from standwise.field.timber.quantities import Quantities
from standwise.simulate.fieldwork import survey_forest
from standwise.simulate.forest import grow_forest
from standwise.simulate.scenario import Scenario

DATA = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
FORMULAS = {
    "volume_m3": "0.00005 * dbh_cm^1.9 * height_m^1.02",
    "biomass_t": "0.0000673 * (0.6 * dbh_cm^2 * height_m)^0.976",
}


def populations():
    """Lists of tree tables in which every height is known, by the name of their source."""
    surveys = [survey_forest(grow_forest(Scenario(seed=100 + i, plots=200)))[1] for i in range(10)]
    fia = pd.read_csv(DATA / "data/trees/fia_rhode_island.csv").query("STATUSCD == 1 and DIA >= 5")
    fia = fia.assign(species=fia["SPCD"], dbh_cm=fia["DIA"] * 2.54, height_m=fia["HT"] * 0.3048)
    chave = pd.read_csv(DATA / "data/trees/tropical_weighed.csv").fillna({"species": "unknown"})
    alps = pd.read_csv(DATA / "data/quatre_montagnes/trees.csv").query("status == 'live'")
    return {
        "simulated": surveys,
        "FIA Rhode Island": [fia.assign(plot_id=np.arange(len(fia)) // 25)],
        "Chave": [chave.assign(plot_id=np.arange(len(chave)) // 25)],
        "Quatre Montagnes": [alps],
    }


def errors_of(trees, count, random):
    """The log errors of volume and biomass with so many measured heights, and their stated SDs."""
    ids = pd.Index(random.permutation(trees["plot_id"].unique())[:60])
    trees = trees[trees["plot_id"].isin(ids)].dropna(subset=["dbh_cm", "height_m"])
    trees = trees[["plot_id", "species", "dbh_cm", "height_m"]].assign(live=True, trees_per_ha=25)
    steps = tuple(Equation(column, Formula.parse(text)) for column, text in FORMULAS.items())
    quantities = Quantities(pd.Index(trees["species"].unique()), steps)
    true = quantities(trees).sum()
    is_measured = random.permutation(len(trees)) < count
    trees = trees.assign(height_m=trees["height_m"].where(is_measured), height_measured=is_measured)
    trees["height_m"] = fill_heights(trees).height_m
    trees = trees.assign(**quantities(trees))
    attributes = [ATTRIBUTES["volume"], ATTRIBUTES["biomass"]]
    loadings = SharedErrors.of(attributes, trees, ids, quantities).heights
    return np.log(true / trees[list(FORMULAS)].sum()), np.sqrt((loadings**2).sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    print("trees, heights, volume covered, biomass covered, too low, too high, bias, RMSE, stated")
    for name, tables in populations().items():
        for count in (12, 20, 40):
            random = np.random.default_rng(count)
            trials = [errors_of(tables[i % len(tables)], count, random) for i in range(repeats)]
            error, sd = np.array([trial for trial in trials if trial[1].all()]).transpose(1, 2, 0)
            limit = 1.645 * sd
            figures = [
                *(abs(error) < limit).mean(axis=1),
                (error > limit)[1].mean(),
                (error < -limit)[1].mean(),
                -error[1].mean(),
                *(np.sqrt(np.mean(values[1] ** 2)) for values in (error, sd)),
            ]
            print(name, count, *(f"{figure:.1%}" for figure in figures), sep=", ", flush=True)
