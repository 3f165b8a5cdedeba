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

from standwise.field.attributes import tree_basal_area_m2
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
"""
FORM_FACTOR = 0.45
"""The sheet has no volumes, so a stem's is this times its basal area and height."""


def by_top_height(trees):
    """Understorey trees are under two thirds of the height of the 100 thickest per hectare."""
    thickest = trees.sort_values("dbh_cm", ascending=False)
    thickest = thickest[thickest.groupby("plot_id")["trees_per_ha"].cumsum() <= 100]
    top_height = thickest.groupby("plot_id")["height_m"].mean()
    is_low = trees["height_m"] < 2 / 3 * trees["plot_id"].map(top_height)
    return trees.assign(layer=np.where(is_low, "understorey", "overstorey"))


def compare(title, training, attributes):
    every = default_predictors(training.metrics)
    bases = {
        "height and cover": HEIGHT_AND_COVER,
        "height, cover and tree tops": [name for name in every if name not in LAYER_INDICES],
    }
    for name, predictors in bases.items():
        print(f"\n{title}, from {name}: RMSE without and with the indices\n")
        print(errors(training, attributes, predictors).round(2).to_string())


def errors(training, attributes, predictors):
    """RMSE leaving out a plot or a cluster, and by the bootstrap."""
    columns = {("", "mean"): attributes.mean(), ("", "sd"): attributes.std()}
    sets = {"without": predictors, "with": [*predictors, *LAYER_INDICES]}
    units = {name: training.units(chosen) for name, chosen in sets.items()}
    designs = {"plot": None} | ({} if training.group is None else {"cluster": training.group})
    for design, group in designs.items():
        for name, plots in units.items():
            folds = make_folds(len(plots), group)
            held_out = cross_validate(RidgeMethod, replace(plots, group=group), attributes, folds)
            columns[design, name] = ((held_out.mean - attributes) ** 2).mean() ** 0.5
    for name, plots in units.items():
        columns["0.632+", name] = bootstrap_632plus(RidgeMethod, plots, attributes)["rmse"]
    return pd.DataFrame(columns)


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project.toml")
        project.write_text(PROJECT)
        real = prepare_training(load_project(project))
        demo = write_demo(Path(folder, "simulated"), area_ha=50, stands=30, plots=96, seed=1)
        simulated = prepare_training(load_project(demo.project))
    trees, ids, dividing = real.trees, real.table.index, real.table["dividing_height"]
    volume = FORM_FACTOR * tree_basal_area_m2(trees["dbh_cm"]) * trees["height_m"]
    trees = trees.assign(volume_m3=volume)
    print(f"Quatre Montagnes: {(dividing > 0).sum()} of {len(ids)} plots have two layers.")
    compare("By dividing height", real, layer_attributes(trees, ids, dividing))
    compare("By two thirds of top height", real, layer_attributes(by_top_height(trees), ids))
    table = simulated.table
    print(f"\nSimulated: {(table['layers'] == 2).sum()} of {len(table)} plots have two layers.")
    attributes = layer_attributes(simulated.trees, table.index, table["dividing_height"])
    compare("By dividing height", simulated, attributes)


if __name__ == "__main__":
    main()
