"""How often 90% intervals hold the truth, in simulated forests taken from lidar to stands.

    python benchmarks/interval_coverage.py [--forests 24] [--methods spatial knn auto] [--plots 120]
        [--attributes basal_area sawlog_volume pulp_volume value top_height] [--baseline SRC]

Every forest has its own seed. The strengths of the spatial and stand effects that the lidar cannot
see go through all their combinations. Each inventory is an ordinary `run` on ordinary files.
`--baseline` names the `src` folder of another release, whose default method then runs too.
`interval_scores.py` explains the figures.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import shapely
from interval_scores import parts_beside_truth, summarise, with_limits

from standwise.execution import Compute, run_all
from standwise.field.attributes import tree_basal_area_m2
from standwise.field.stock import ALL, OTHER, USUAL_SIZES_CM, StockClasses
from standwise.simulate.forest import MIN_TALLIED_DBH_CM
from standwise.simulate.species import SPECIES
from standwise.simulate.timber import WEIGHTS, true_amounts
from standwise.workflow.demo import write_demo
from standwise.workflow.run import run

SPATIAL_SDS = (0.0, 0.05, 0.1, 0.2)
STAND_SDS = (0.0, 0.06, 0.12)
RANGES_M = (60, 100, 150, 250, 400)
YOUNG_M, OLD_M = 18, 24
HEIGHT_ERROR = 0.04


def scenario(seed, options):
    effects = list(itertools.product(SPATIAL_SDS, STAND_SDS))
    spatial_sd, stand_sd = effects[seed % len(effects)]
    return {
        "area_ha": options.area,
        "stands": options.stands,
        "plots": options.plots,
        "pulse_density": options.density,
        "seed": seed,
        "spatial_sd": spatial_sd,
        "stand_sd": stand_sd,
        "spatial_range_m": RANGES_M[seed % len(RANGES_M)],
    }


def without_plots_between(demo, lowest_m, highest_m):
    """No plot lies in a stand of these top heights. Returns the ids of those stands."""
    stands = demo.forest.stands
    unsampled = stands.index[stands["top_height_m"].between(lowest_m, highest_m)]
    keep_plots(demo, stands.index.difference(unsampled))
    return unsampled


def with_sparse_half(demo, share=1 / 8):
    """The eastern stands keep a share of their pulses, and no plots. Returns their ids."""
    outlines = outlines_of(demo)
    east = outlines[outlines.centroid.x > outlines.centroid.x.median()]
    land, random = east.union_all(), np.random.default_rng(0)
    for path in sorted(demo.project.parent.glob("tiles/*.laz")):
        tile = laspy.read(path)
        pulse = np.cumsum(np.asarray(tile.return_number) == 1)
        is_kept = random.random(pulse[-1] + 1)[pulse] < share
        tile[is_kept | ~shapely.contains_xy(land, tile.x, tile.y)].write(path)
    keep_plots(demo, outlines.index.difference(east.index))
    return east.index


def outlines_of(demo):
    return gpd.read_file(demo.project.with_name("stands.gpkg")).set_index("stand_id").geometry


def keep_plots(demo, stands):
    """Only the plots that lie wholly outside all other stands."""
    paths = [demo.project.with_name(name) for name in ("plots.csv", "trees.csv")]
    plots, trees = map(pd.read_csv, paths)
    others = outlines_of(demo).drop(stands).union_all()
    apart_m = shapely.distance(others, shapely.points(plots["x"], plots["y"]))
    kept = plots["plot_id"][~(apart_m < demo.forest.scenario.plot_radius_m)]
    for table, path in zip((plots, trees), paths, strict=True):
        table[table["plot_id"].isin(kept)].to_csv(path, index=False)


def with_measured_heights(demo, count):
    """Volumes come from an equation, and only so many trees have a height, or else all do."""
    path = demo.project.with_name("trees.csv")
    trees, form = pd.read_csv(path), SPECIES["form"]
    basal_area = tree_basal_area_m2(trees["dbh_cm"])
    height_m = trees.pop("volume_m3") / (trees["species"].map(form) * basal_area)
    random = np.random.default_rng(demo.forest.scenario.seed)
    height_m *= random.normal(1, HEIGHT_ERROR, len(trees))
    live = trees.index[trees["status"] == "live"]
    measured = random.permutation(live)[:count]
    trees.assign(height_m=height_m[measured].round(1)).to_csv(path, index=False)
    WEIGHTS.assign(form=form).to_csv(demo.project.with_name("wood.csv"))
    with demo.project.open("a") as project:
        project.write(
            '[attributes.volume]\nper_tree = "form * 3.14159 * (dbh_cm / 200)^2 * height_m"\n'
            'coefficients = "wood.csv"\nunit = "m3"\n'
        )
    return []


TROUBLES = {
    **{f"{count} heights": partial(with_measured_heights, count=count) for count in (12, 20, 40)},
    "all heights": partial(with_measured_heights, count=None),
    "young": partial(without_plots_between, lowest_m=3, highest_m=YOUNG_M),
    "old": partial(without_plots_between, lowest_m=OLD_M, highest_m=np.inf),
    "sparse": with_sparse_half,
    "less dense": partial(with_sparse_half, share=1 / 3),
}


def inventories(settings, methods, attributes, trouble=None, baseline=None):
    """A row for each method, attribute and area of one forest: its estimate, margin and truth."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        demo = write_demo(Path(folder), **settings)
        troubled = TROUBLES[trouble](demo) if trouble else []
        project = demo.project.read_text()
        for method in [*methods, *["baseline"] * bool(baseline)]:
            chosen = "auto" if method == "baseline" else method
            model = f'[model]\nmethod = "{chosen}"\nattributes = {attributes}\nfolds = 2\n'
            demo.project.write_text(f"{project}\n{model}")
            if method == "baseline":
                tables = tables_of_release(demo.project, baseline)
            else:
                with patch("standwise.workflow.publish.deliverables.write_report"):
                    tables = run(demo.project, Compute(workers=1)).tables
            for name in attributes:
                rows.append(beside_truth(tables, demo, name).assign(method=method, attribute=name))
            parts = stock_beside_truth(tables["stock"], demo)
            rows.append(parts[parts["attribute"].isin(attributes)].assign(method=method))
    rows = with_limits(pd.concat(rows)).assign(**settings).join(demo.forest.stands["top_height_m"])
    is_troubled = rows.index.isin(troubled) & (rows["level"] == "stand")
    return rows.assign(level=rows["level"].mask(is_troubled, f"{trouble} stand"))


def tables_of_release(project, source):
    """Run a project with the package in another folder, and read its tables."""
    settings = project.read_text().replace('currency = "EUR"', "")  # which 0.2.0 does not know
    project.write_text(settings.replace('"results"', '"baseline"'))
    command = [sys.executable, "-m", "standwise", "run", str(project), "--workers", "1"]
    subprocess.run(
        command, env=os.environ | {"PYTHONPATH": source}, check=True, capture_output=True
    )
    names = ("stands", "totals", "stock")
    return {name: pd.read_csv(project.with_name("baseline") / f"{name}.csv") for name in names}


def margins(table, name):
    """The columns of an estimate and its margin. Limits that the table lacks are missing."""
    columns = {name: "mean", f"{name}_se": "se", f"{name}_low": "low", f"{name}_high": "high"}
    return table.reindex(columns=list(columns)).rename(columns=columns)


def beside_truth(tables, demo, name):
    stands = margins(tables["stands"].set_index("stand_id"), name)
    totals = margins(tables["totals"].query("attribute == @name").set_index("area"), "mean")
    levels = np.where(totals.index == "all", "forest", "group")
    return pd.concat(
        [
            stands.assign(true=demo.stands[name], level="stand"),
            totals.assign(true=demo.totals[name], level=levels),
        ]
    )


def stock_beside_truth(stock, demo):
    """The stock table's rows for each species, each size, and each size of a species."""
    trees = demo.forest.trees.query(f"live and stand >= 0 and dbh_cm >= {MIN_TALLIED_DBH_CM}")
    labels, species = StockClasses({}, USUAL_SIZES_CM).size_labels(), trees["species"].astype(str)
    keys = {
        "area": demo.stands.index[trees["stand"]],
        "species": species.where(species.isin(stock["species"]), OTHER),
        "size": pd.cut(trees["dbh_cm"], [0, *USUAL_SIZES_CM, np.inf], False, labels).astype(str),
    }
    basic = {"stems": 1.0, "basal_area": tree_basal_area_m2(trees["dbh_cm"])}
    sums = pd.DataFrame(keys | basic | {"volume": trees["volume_m3"]} | true_amounts(trees))
    for key in keys:
        sums = pd.concat([sums, sums.assign(**{key: ALL})])
    hectares = pd.concat([demo.stands["area_ha"], demo.totals["area_ha"]])
    true = sums.groupby(list(keys)).sum().div(hectares, axis=0, level=0)
    rows = stock[stock["attribute"].isin(true) & (stock["level"] != "group")]
    rows = rows.astype(dict.fromkeys([*keys, "attribute"], str)).set_index([*keys, "attribute"])
    return parts_beside_truth(margins(rows, "mean"), true)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forests", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", default=["spatial", "knn", "auto"])
    parser.add_argument("--attributes", nargs="+", default=["basal_area"])
    parser.add_argument("--area", type=float, default=100, help="hectares")
    parser.add_argument("--stands", type=int, default=50)
    parser.add_argument("--plots", type=int, default=120)
    parser.add_argument("--density", type=float, default=1, help="pulses per square metre")
    parser.add_argument("--trouble", choices=TROUBLES)
    parser.add_argument("--baseline", help="the src folder of another release")
    parser.add_argument("--save", help="a CSV file for all the rows")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.forests)
    how = options.methods, options.attributes, options.trouble, options.baseline
    calls = [(scenario(seed, options), *how) for seed in seeds]
    rows = pd.concat(run_all(inventories, calls, Compute(options.workers)), ignore_index=True)
    if options.save:
        rows.to_csv(options.save, index=False)
    print(f"{options.forests} forests of {options.area:g} ha, {options.stands} stands and ", end="")
    print(f"{options.plots} plots.\nTarget: 87 to 94% held.\n")
    print(summarise(rows, ["attribute", "level", "method"]).to_string())
    stands = rows[rows["level"] == "stand"].dropna(subset="true")
    stands = stands.assign(height_m=pd.cut(stands["top_height_m"], [0, 3, YOUNG_M, 28, np.inf]))
    print("\nStands held (%), by their height")
    print(summarise(stands, ["attribute", "method", "height_m"])["held %"].unstack().to_string())
    stands = stands[stands["attribute"] == options.attributes[0]]
    for effect in ("spatial_sd", "stand_sd"):
        print(f"\nStands held (%), by the strength of the hidden effect: {options.attributes[0]}")
        print(summarise(stands, ["method", effect])["held %"].unstack().to_string())


if __name__ == "__main__":
    main()
