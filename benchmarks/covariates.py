"""What an image does for the stands' errors, in simulated forests taken from lidar to stands.

    python benchmarks/covariates.py [--forests 6] [--method auto] [--cases image noise cloud]

Each inventory is an ordinary `run`. All rasters have pixels of 10 m. The cases:

map    each species' share of the basal area, with noise of 0.1
image  four bands that mix the crowns' spectra, with noise of 10% in each and 10% in brightness
cloud  the image without its western third
noise  twenty bands of it
both   the map and the noise
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.transform import from_origin

from standwise.execution import Compute
from standwise.models.scores import Z90
from standwise.simulate.forest import MIN_TALLIED_DBH_CM
from standwise.workflow.demo_files import CRS, ORIGIN, write_demo
from standwise.workflow.run import run

PIXEL_M = 10
SPECTRA = {  # green, red, near infrared and short-wave infrared
    "Spruce": (0.030, 0.018, 0.19, 0.075),
    "Fir": (0.034, 0.019, 0.23, 0.085),
    "Pine": (0.040, 0.032, 0.22, 0.125),
    "Beech": (0.045, 0.022, 0.42, 0.175),
    "Oak": (0.042, 0.025, 0.35, 0.165),
    "Birch": (0.055, 0.030, 0.33, 0.145),
}
GROUND = (0.07, 0.07, 0.25, 0.22)
SPECIES = ("Spruce", "Pine", "Beech")
ATTRIBUTES = ["stems", "basal_area", "volume", *(f"basal_area:{name}" for name in SPECIES)]


def squares_by_pixel(forest, trees, size):
    """For each species, the sum of the squares of one of its trees' sizes."""
    shape = [int(side // PIXEL_M) + 1 for side in (forest.height_m, forest.width_m)]
    row, column = shape[0] - 1 - trees["y"] // PIXEL_M, trees["x"] // PIXEL_M
    sums = np.zeros((len(SPECTRA), *shape))
    kind = pd.Index(SPECTRA).get_indexer(trees["species"])
    np.add.at(sums, (kind, row.astype(int), column.astype(int)), trees[size] ** 2)
    return sums


def map_of(forest, random):
    sums = squares_by_pixel(forest, forest.trees.query("live"), "dbh_cm")
    return random.normal(sums / np.maximum(sums.sum(axis=0), 1e-9), 0.1)


def image_of(forest, random):
    trees = forest.trees.query("live and layer == 'overstorey'")
    crowns = squares_by_pixel(forest, trees, "crown_radius_m")
    total = crowns.sum(axis=0)
    cover = 1 - np.exp(-np.pi * total / PIXEL_M**2)
    mix = np.concatenate([crowns * cover / np.maximum(total, 1e-9), [1 - cover]])
    bands = np.tensordot(np.transpose([*SPECTRA.values(), GROUND]), mix, 1)
    return bands * random.lognormal(0, 0.1, bands.shape) * random.lognormal(0, 0.1, total.shape)


def rasters_of(forest):
    random = forest.scenario.random("image")
    image = image_of(forest, random)
    noise, clouded = random.normal(size=(20, *image.shape[1:])), image.copy()
    clouded[:, :, : image.shape[2] // 3] = np.nan
    shares = map_of(forest, random)
    return {
        "image": [image],
        "map": [shares],
        "noise": [noise],
        "cloud": [clouded],
        "both": [shares, noise],
    }


def write_raster(path, bands):
    count, height, width = bands.shape
    place = from_origin(ORIGIN[0], ORIGIN[1] + height * PIXEL_M, PIXEL_M, PIXEL_M)
    with rasterio.open(path, "w", "GTiff", width, height, count, CRS, place, "float32") as raster:
        raster.write(bands)
    return f'[[covariates]]\nfile = "{path.name}"\n'


def truth_of(demo):
    stands = demo.forest.stands
    trees = demo.forest.trees.query(f"live and stand >= 0 and dbh_cm >= {MIN_TALLIED_DBH_CM}")
    basal_area = np.pi * (trees["dbh_cm"] / 200) ** 2
    sums = basal_area.groupby([trees["stand"], trees["species"]], observed=False).sum().unstack()
    sums = sums.reindex(range(len(stands)), fill_value=0).set_axis(stands.index)
    per_ha = sums.div(shapely.area(stands["outline"]) / 1e4, axis=0)
    return demo.stands.join(per_ha.rename(columns="basal_area:{}".format))


def inventories(seed, options):
    """A row for each case, attribute and stand, with its error and its stated error."""
    with tempfile.TemporaryDirectory() as folder:
        size = {"area_ha": options.area, "stands": options.stands, "plots": options.plots}
        demo = write_demo(folder, seed=seed, pulse_density=1, **size)
        model = f'[model]\nmethod = "{options.method}"\nattributes = {ATTRIBUTES}\nfolds = 2\n'
        project, truth, rasters = demo.project.read_text(), truth_of(demo), rasters_of(demo.forest)
        for case in ("none", *options.cases):
            listed = enumerate(rasters.get(case, []))
            files = [write_raster(Path(folder, f"{case}{n}.tif"), bands) for n, bands in listed]
            demo.project.write_text("\n".join([project, model, *files]))
            with patch("standwise.workflow.publish.deliverables.write_report"):
                stands = run(demo.project, Compute(workers=1)).stands.set_index("stand_id")
            for name in ATTRIBUTES:
                errors = {"error": stands[name] - truth[name], "se": stands[f"{name}_se"]}
                yield pd.DataFrame(errors).assign(case=case, attribute=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forests", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--cases", nargs="+", default=["map", "image", "cloud", "noise", "both"])
    parser.add_argument("--area", type=float, default=80, help="hectares")
    parser.add_argument("--stands", type=int, default=50)
    parser.add_argument("--plots", type=int, default=100)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.forests)
    rows = pd.concat(table for seed in seeds for table in inventories(seed, options))
    rows = rows.assign(square=rows["error"] ** 2, held=rows["error"].abs() <= Z90 * rows["se"])
    means = rows.groupby(["attribute", "case"])[["square", "held"]].mean().unstack()
    rmse = np.sqrt(means["square"])
    print("The stands' RMSE, over that without covariates.")
    print("Targets: at most 0.67 for a species where it shows, and 1.03 with noise.")
    print(rmse.div(rmse.pop("none"), axis=0).round(3).to_string())
    print(f"\nStands held by their 90% intervals (%)\n{(100 * means['held']).round().to_string()}")


if __name__ == "__main__":
    main()
