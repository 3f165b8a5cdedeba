"""Every command and public function, on a small and a large input: `release.py --everything`.

A command is timed from the shell, and stands for the function that it calls. The other functions
are timed in this process, on the results of the commands.
"""

import inspect
import sys
import time
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse

import standwise
from standwise.cli.app import COMMANDS, STUDIES
from standwise.field.diameters import score_tree_lists
from standwise.field.merging import merge_records
from standwise.grid import Cells
from standwise.io.fvs import write_fvs
from standwise.io.metric_rasters import open_rasters
from standwise.lidar.layers import layer_indices
from standwise.lidar.metrics import MetricOptions, compute_metrics, metric_names
from standwise.models.areas import cut_areas, model_assisted
from standwise.models.bootstrap import bootstrap_632plus
from standwise.models.tree_lists import TreeLists
from standwise.report.spatial_figures import variogram_figure
from standwise.report.style import save_figure
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.measure import measure_cells, measure_plots, open_lidar, plot_returns
from standwise.workflow.study_spatial import read_population


class Size(NamedTuple):
    area_ha: int
    stands: int
    plots: int
    repetitions: int


SIZES = {"small": Size(15, 8, 30, 2), "large": Size(150, 75, 80, 20)}
BEHIND_COMMANDS = {
    *("demo", "write_demo", "init", "check", "run", "validate", "compare", "apply", "estimate"),
    *("plan", "delineate", "find_trees", "measure_lidar", "map_layers", "plot_layers"),
    *("study_indices", "study_spatial", "show_progress"),
}
PREDICTORS = ["p30", "p90", "cover"]


def commands(folder, out, size):
    """Yield each command's title, its arguments, and the folder to clear before it."""
    tiles, results, project = folder / "tiles", folder / "results", folder / "project.toml"
    stands, plots = ["--stands", folder / "stands.gpkg"], ["--plots", folder / "plots.csv"]
    forest = ["--area", size.area_ha, "--stands", size.stands, "--plots", size.plots]
    yield "demo", ["demo", folder, *forest], folder
    yield "demo --change", ["demo", out, *forest, "--change"], out
    yield "check", ["check", project], out
    yield "validate", ["validate", project], results
    yield "compare", ["compare", project], results
    yield "run", ["run", project], results
    yield "run, again", ["run", project], out
    repetitions = ["--repetitions", size.repetitions]
    with_out = {
        "apply": ["apply", results / "model.json", tiles, *stands],
        "estimate": ["estimate", results, folder / "stands.gpkg"],
        "plan": ["plan", tiles, "--plots", size.plots, *stands],
        "delineate": ["delineate", tiles],
        "trees": ["trees", tiles, "--results", results],
        "metrics": ["metrics", tiles],
        "metrics --plots": ["metrics", tiles, *plots],
        "layers": ["layers", tiles],
        "layers --plots": ["layers", tiles, *plots, "--no-figures"],
        "qgis-plugin": ["qgis-plugin"],
        "study indices": ["study", "indices", *repetitions],
        "study spatial": ["study", "spatial", "--repetitions", 50 * size.repetitions],
    }
    for title, arguments in with_out.items():
        yield title, [*arguments, "--out", out], out
    # This is last, as it needs the project file out of its way.
    project.replace(folder / "demo.toml")
    yield "init", ["init", folder], out


def functions(folder, out):
    """Return a call of each function by its name."""
    project, results = folder / "demo.toml", folder / "results"
    survey = read_inputs(standwise.load_project(project)).survey
    plots, trees, model = (
        survey.plots,
        survey.live_trees,
        standwise.load_model(results / "model.json"),
    )
    X, observed = model.inventory.plots_[[*PREDICTORS, "x", "y"]], model.inventory.observed_
    volume, held_out = observed["volume"], model.validation.predicted["volume"]
    catalog, names, options = open_lidar([folder / "tiles"]), metric_names("core"), MetricOptions()
    returns, _ = plot_returns(catalog, plots)
    rasters = open_rasters([results / "metrics.tif"])
    grid, stands = rasters.grid, gpd.read_file(folder / "stands.gpkg")
    cells = Cells(grid, *np.divmod(np.arange(grid.rows * grid.columns), grid.columns))
    units = model.inventory.plots_.sample(len(cells), replace=True, random_state=0)
    lists = pd.read_csv(results / "tree_lists.csv", dtype={"stand_id": str})
    densities = standwise.diameter_densities(trees, plots.index)
    shifted = np.roll(densities, 1, axis=0)
    own_trees = sparse.csr_array(
        trees["plot_id"].to_numpy() == X.index.to_numpy()[:, None], dtype=float
    )
    spatial = standwise.SpatialRegressor().fit(X, volume)
    X.assign(volume=volume).to_csv(out / "population.csv", index=False)

    def fit_and_predict(estimator):
        return lambda: estimator().fit(X, volume).predict(units[list(X)], return_std=True)

    def of_densities(index):
        return lambda: index(densities, shifted)

    estimators = ("AutoRegressor", "NeighbourImputer", "SpatialRegressor", "ScreenedRidge")
    indices = (
        "index_h",
        "index_i",
        "largest_bin_difference",
        "reynolds_index",
        "permutation_p_value",
    )
    return {
        "load_project": lambda: standwise.load_project(project),
        "read_inputs": lambda: read_inputs(standwise.load_project(project)),
        "load_model": lambda: standwise.load_model(results / "model.json").predict(units),
        **{name: fit_and_predict(getattr(standwise, name)) for name in estimators},
        "TreeLists": lambda: TreeLists.fit(trees, X).draw(X, observed[["stems", "basal_area"]]),
        "bootstrap_632plus": lambda: bootstrap_632plus(
            standwise.ScreenedRidge(), X, observed[["volume"]]
        ),
        "score": lambda: standwise.score(volume, held_out),
        "model_assisted": lambda: model_assisted(volume.mean(), volume, held_out),
        "cut_areas": lambda: cut_areas(cells, stands),
        "plot_attributes": lambda: standwise.plot_attributes(trees, plots.index),
        "diameter_densities": lambda: standwise.diameter_densities(trees),
        **{name: of_densities(getattr(standwise, name)) for name in indices},
        "score_tree_lists": lambda: score_tree_lists(trees, X.index, own_trees),
        "merge_records": lambda: merge_records(lists, 50),
        "write_fvs": lambda: write_fvs(out / "fvs.db", lists, stands["stand_id"]),
        "open_lidar": lambda: open_lidar([folder / "tiles"]),
        "measure_cells": lambda: measure_cells(catalog, 20, names, options, out / "cache"),
        "measure_plots": lambda: measure_plots(catalog, plots, names),
        "plot_returns": lambda: plot_returns(catalog, plots),
        "compute_metrics": lambda: compute_metrics(returns, names),
        "layer_indices": lambda: layer_indices(returns),
        "fit_mixture": lambda: standwise.fit_mixture(returns.height),
        "rank_pairs": lambda: standwise.rank_pairs(returns),
        "read_population": lambda: read_population(out / "population.csv", "volume", PREDICTORS),
        "variogram_figure": lambda: variogram_figure(spatial.variogram()),
        "save_figure": lambda: save_figure(variogram_figure(spatial.variogram()), out / "v.png"),
    }


def time_everything(bench, names):
    """Print a table of seconds by the clock, with a column for each size."""
    table = {}
    for name in names or SIZES:
        folder, seconds = bench.work / f"forest-{name}", {}
        for title, arguments, output in commands(folder, bench.out, SIZES[name]):
            command = [sys.executable, "-m", "standwise", *map(str, arguments)]
            seconds[f"standwise {title}"] = bench.cost(command, output=output).seconds
            print(f"{name}: {title}", file=sys.stderr, flush=True)
        bench.out.mkdir(exist_ok=True)
        for title, call in functions(folder, bench.out).items():
            started = time.perf_counter()
            call()
            seconds[title] = time.perf_counter() - started
        table[name] = seconds

    public = [name for name in standwise.__all__ if inspect.isfunction(getattr(standwise, name))]
    expected = [f"standwise {name}" for name in (*COMMANDS, *(f"study {name}" for name in STUDIES))]
    if untimed := {*public, *expected} - BEHIND_COMMANDS - set(seconds):
        sys.exit(f"Not timed: {', '.join(sorted(untimed))}")
    print(f"| Command or function | {' | '.join(table)} |\n|---|{'---|' * len(table)}")
    for title in seconds:
        figures = (
            f"{column[title]:.{1 if column[title] >= 1 else 3}f} s" for column in table.values()
        )
        print(f"| `{title}` | {' | '.join(figures)} |")
