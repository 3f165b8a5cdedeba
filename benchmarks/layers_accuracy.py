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

from standwise.attributes import ATTRIBUTES, part_named
from standwise.lidar.layers import LAYER_INDICES
from standwise.models.bootstrap import bootstrap_632plus
from standwise.models.columnwise import Columnwise
from standwise.models.folds import make_folds, run_folds
from standwise.models.methods import METHODS
from standwise.models.ridge import ScreenedRidge
from standwise.project import load_project
from standwise.units import LAYERS
from standwise.workflow.demo import write_demo
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.training import prepare_training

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
OF_LAYERS = [
    part_named(f"{layer}_{name}", ATTRIBUTES[name], [], {})
    for name in ("basal_area", "volume")
    for layer in LAYERS
]


def by_dividing_height(trees):
    return trees.assign(layer="")


def by_top_height(trees):
    """Understorey trees are under two thirds of the height of the 100 thickest per hectare."""
    thickest = trees[trees["live"]].sort_values("dbh_cm", ascending=False)
    thickest = thickest[thickest.groupby("plot_id")["trees_per_ha"].cumsum() <= 100]
    top_height = thickest.groupby("plot_id")["height_m"].mean()
    is_low = trees["height_m"] < 2 / 3 * trees["plot_id"].map(top_height)
    return trees.assign(layer=np.where(is_low, "understorey", "overstorey"))


def compare(title, training, assign):
    every = METHODS["ridge"].predictors(training.metrics)
    own = [name for name in every if name not in LAYER_INDICES]
    bases = {
        "height and cover": [it for it in own if not it.startswith(("top_", "crown_", "surface_"))],
        "height, cover and tree tops": own,
    }
    for name, predictors in bases.items():
        print(f"\n{title}, from {name}: RMSE without and with the indices\n")
        print(errors(training, assign, predictors).round(2).to_string())


def errors(training, assign, predictors):
    """RMSE leaving out a plot or a cluster, and by the bootstrap."""

    def relearn(held):
        survey = training.survey.without(training.X.index[held])
        return replace(survey, trees=assign(survey.trees)).observed(OF_LAYERS)

    def held_out(plots):
        def predict(kept, held):
            model = Columnwise(ScreenedRidge()).fit(plots.iloc[kept], relearn(held).iloc[kept])
            return model.predict(plots.iloc[held])

        return pd.concat(run_folds(predict, make_folds(len(plots), plots.get("group")))[0])

    attributes = relearn([])
    columns = {("", "mean"): attributes.mean(), ("", "sd"): attributes.std()}
    sets = {"without": predictors, "with": [*predictors, *LAYER_INDICES]}
    group = ["group"] if "group" in training.X else []
    for design, reserved in ({"plot": []} | ({"cluster": group} if group else {})).items():
        for name, chosen in sets.items():
            predicted = held_out(training.X[[*chosen, *reserved]])
            columns[design, name] = ((predicted - attributes) ** 2).mean() ** 0.5
    for name, chosen in sets.items():
        plots = training.X[[*chosen, *group]]
        scores = bootstrap_632plus(ScreenedRidge(), plots, attributes, relearn=relearn)
        columns["0.632+", name] = scores["rmse"]
    return pd.DataFrame(columns)


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project.toml")
        project.write_text(PROJECT)
        real = prepare_training(read_inputs(load_project(project)))
        demo = write_demo(Path(folder, "simulated"), area_ha=50, stands=30, plots=96, seed=1)
        simulated = prepare_training(read_inputs(load_project(demo.project)))
    dividing = real.X["dividing_height"]
    print(f"Quatre Montagnes: {(dividing > 0).sum()} of {len(dividing)} plots have two layers.")
    compare("By dividing height", real, by_dividing_height)
    compare("By two thirds of top height", real, by_top_height)
    table = simulated.X
    print(f"\nSimulated: {(table['layers'] == 2).sum()} of {len(table)} plots have two layers.")
    compare("By dividing height", simulated, by_dividing_height)


if __name__ == "__main__":
    main()
