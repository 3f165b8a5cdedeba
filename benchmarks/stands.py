"""Whether single stands are believable: whole runs on simulated forests, beside their truth.

    python benchmarks/stands.py [--forests N] [--first-seed S] [--folder DIR] [--baseline SRC]

Every second forest has two stands that were cut to seed trees after the plots were visited.
`--folder` keeps the forests and their lidar metrics for the next time. `--baseline` is the `src`
folder of another release, which is run on the same forests and scored beside this one.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rasterio.features

from standwise import write_demo

FOREST = {"area_ha": 40, "stands": 24, "plots": 70}
SEED_TREE_STANDS = 2
ATTRIBUTES = ["volume", "basal_area", "stems", "sawlog_volume", "qmd", "lorey_height"]
RUN = "import standwise, sys; [standwise.run(project) for project in sys.argv[1:]]"


def make_forest(folder, seed):
    """Write a forest once, with its truth and a mark on the stands that were felled."""
    if not (folder / "truth.csv").exists():
        felled = SEED_TREE_STANDS if seed % 2 else 0
        demo = write_demo(folder, **FOREST, seed=seed, seed_tree_stands=felled)
        tallest = demo.forest.stands["top_height_m"].nlargest(felled).index
        demo.stands.assign(is_felled=demo.stands.index.isin(tallest)).to_csv(folder / "truth.csv")
    return folder


def run_release(folders, label, source):
    """Run every forest's project into a folder named by the label. Validation is kept short."""
    projects = []
    for folder in folders:
        text = (folder / "project.toml").read_text(encoding="utf-8")
        text = text.replace('output = "results"', f'output = "{label}"') + "\n[model]\nfolds = 2\n"
        text = re.sub(r"(?m)^currency = .*\n", "", text)  # release 0.2.0 lacks this setting
        (folder / f"{label}.toml").write_text(text, encoding="utf-8")
        projects.append(folder / f"{label}.toml")
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    subprocess.run([sys.executable, "-c", RUN, *projects], env=environment, check=True)


def greatest_heights(folder, label):
    """Return the highest return in the cells that touch each stand."""
    stands = gpd.read_file(folder / "stands.gpkg").set_index("stand_id").geometry
    with rasterio.open(folder / label / "metrics.tif") as raster:
        band = raster.read(raster.descriptions.index("height_max") + 1, masked=True).filled(0)
        transform = raster.transform

    def highest(outline):
        outside = rasterio.features.geometry_mask([outline], band.shape, transform, True)
        return np.nanmax(band[~outside])

    return stands.apply(highest).astype(float)


def stand_table(folder, label):
    """Return a row for each stand: its estimates, its truth, and the oddities of its tree list."""
    truth = pd.read_csv(folder / "truth.csv", index_col="stand_id")
    stands = pd.read_csv(folder / label / "stands.csv", index_col="stand_id")
    trees = pd.read_csv(folder / label / "tree_lists.csv")
    basal_area = trees["trees_per_ha"] * np.pi * (trees["dbh_cm"] / 200) ** 2
    share = basal_area / basal_area.groupby(trees["stand_id"]).transform("sum")
    limit = 1.1 * greatest_heights(folder, label) + 1
    is_too_tall = trees["height_m"] > trees["stand_id"].map(limit)
    return stands.join(truth.add_prefix("true_")).assign(
        largest_record=share.groupby(trees["stand_id"]).max(),
        too_tall=(share * is_too_tall).groupby(trees["stand_id"]).sum(),
        slightest_record=trees["trees_per_ha"].groupby(trees["stand_id"]).min(),
    )


def scores(stands):
    def rmse(name, rows=slice(None)):
        return np.sqrt(((stands[name] - stands[f"true_{name}"])[rows] ** 2).mean())

    felled, is_stocked = stands["true_is_felled"], stands["basal_area"] > 10
    is_young = stands["true_sawlog_volume"] < 0.01 * stands["true_volume"]
    is_bare = stands["true_stems"] == 0
    is_too_young = (stands["true_sawlog_volume"] == 0) & ~is_bare
    errors = stands["volume"] - stands["true_volume"]
    return {
        **{f"RMSE of {name}": rmse(name) for name in ATTRIBUTES},
        "Bias of volume": errors.mean(),
        "Volumes within their 90% interval, %": (
            100 * (errors.abs() <= 1.645 * stands["volume_se"]).mean()
        ),
        "Seed-tree stands": felled.sum(),
        "  RMSE of volume": rmse("volume", felled),
        "  mean volume": stands["volume"][felled].mean(),
        "  true mean volume": stands["true_volume"][felled].mean(),
        "Stands whose trees are all too small for sawlogs": is_too_young.sum(),
        "  mean sawlog volume ": stands["sawlog_volume"][is_too_young].mean(),
        "Stands with under 1% of their volume in sawlogs": is_young.sum(),
        "  mean sawlog volume": stands["sawlog_volume"][is_young].mean(),
        "  true mean sawlog volume": stands["true_sawlog_volume"][is_young].mean(),
        "Clearcuts": is_bare.sum(),
        "  mean volume ": stands["volume"][is_bare].mean(),
        "  with a diameter": stands["qmd"][is_bare].notna().sum(),
        "Stands with over 10 m²/ha": is_stocked.sum(),
        "  with over 8% in one record, %": 100
        * (stands["largest_record"][is_stocked] > 0.08).mean(),
        "Stands with over 2% in trees above the lidar, %": 100 * (stands["too_tall"] > 0.02).mean(),
        "Slightest record, trees per ha": stands["slightest_record"].min(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--forests", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--baseline", type=Path)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.forests)
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        folders = [make_forest(root / str(seed), seed) for seed in seeds]
        run_release(folders, "current", None)
        labels = ["current"]
        if options.baseline:
            lacking = [folder for folder in folders if not (folder / "baseline/run.json").exists()]
            run_release(lacking, "baseline", options.baseline)
            labels.append("baseline")
        table = {
            label: scores(pd.concat([stand_table(folder, label) for folder in folders]))
            for label in labels
        }
    print(pd.DataFrame(table).to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
