"""What the layer indices add to ridge regressions of each layer's basal area and volume.

    python benchmarks/layers_accuracy.py

On Quatre Montagnes the trees are assigned to layers in two ways: by the lidar's dividing height,
and by a rule that uses no lidar. A simulated forest with distinct understoreys stands beside it.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.field.layers import layer_attributes
from standwise.lidar.layers import LAYER_INDICES
from standwise.models.bootstrap import bootstrap_632plus
from standwise.models.folds import make_folds
from standwise.models.methods.ridge import HEIGHT_AND_COVER, RidgeMethod, default_predictors
from standwise.models.validation import cross_validate
from standwise.project import load_project
from standwise.workflow.demo import write_demo
from standwise.workflow.modelling.training import prepare_training

SHARED = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
FOLDER = (SHARED / "data/quatre_montagnes").as_posix()
PROJECT = f"""
crs = "EPSG:2154"
lidar.files = ['{FOLDER}/plots_raw']
trees.file = '{FOLDER}/trees.csv'
plots.file = '{FOLDER}/plots.csv'
plots.group = "cluster_id"
trees.volume_m3.other = "0.45 * basal_area_m2 * height_m"
"""


def by_dividing_height(trees):
    return trees.assign(layer="")


def by_top_height(trees):
    """Understorey trees are under two thirds of the height of the 100 thickest per hectare."""
    thickest = trees.sort_values("dbh_cm", ascending=False)
    thickest = thickest[thickest.groupby("plot_id")["trees_per_ha"].cumsum() <= 100]
    top_height = thickest.groupby("plot_id")["height_m"].mean()
    is_low = trees["height_m"] < 2 / 3 * trees["plot_id"].map(top_height)
    return trees.assign(layer=np.where(is_low, "understorey", "overstorey"))


def compare(title, training, assign):
    every = default_predictors(training.metrics)
    bases = {
        "height and cover": HEIGHT_AND_COVER,
        "height, cover and tree tops": [name for name in every if name not in LAYER_INDICES],
    }
    for name, predictors in bases.items():
        print(f"\n{title}, from {name}: RMSE without and with the indices\n")
        print(errors(training, assign, predictors).round(2).to_string())


def errors(training, assign, predictors):
    """RMSE leaving out a plot or a cluster, and by the bootstrap."""

    def relearn(_, held):
        trees = assign(training.evidence([]).without(held).trees)
        return layer_attributes(trees, training.table.index, training.table["dividing_height"])

    attributes = relearn(None, [])
    columns = {("", "mean"): attributes.mean(), ("", "sd"): attributes.std()}
    sets = {"without": predictors, "with": [*predictors, *LAYER_INDICES]}
    units = {name: training.units(chosen) for name, chosen in sets.items()}
    designs = {"plot": None} | ({} if training.group is None else {"cluster": training.group})
    for design, group in designs.items():
        for name, plots in units.items():
            folds = make_folds(len(plots), group)
            held_out = cross_validate(
                RidgeMethod, replace(plots, group=group), attributes, folds, relearn=relearn
            )
            columns[design, name] = ((held_out.mean - attributes) ** 2).mean() ** 0.5
    for name, plots in units.items():
        scores = bootstrap_632plus(RidgeMethod, plots, attributes, relearn=relearn)
        columns["0.632+", name] = scores["rmse"]
    return pd.DataFrame(columns)


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project.toml")
        project.write_text(PROJECT)
        real = prepare_training(load_project(project))
        demo = write_demo(Path(folder, "simulated"), area_ha=50, stands=30, plots=96, seed=1)
        simulated = prepare_training(load_project(demo.project))
    dividing = real.table["dividing_height"]
    print(f"Quatre Montagnes: {(dividing > 0).sum()} of {len(dividing)} plots have two layers.")
    compare("By dividing height", real, by_dividing_height)
    compare("By two thirds of top height", real, by_top_height)
    table = simulated.table
    print(f"\nSimulated: {(table['layers'] == 2).sum()} of {len(table)} plots have two layers.")
    compare("By dividing height", simulated, by_dividing_height)


if __name__ == "__main__":
    main()
