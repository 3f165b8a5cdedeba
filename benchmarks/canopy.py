"""Inventories from canopy height rasters: their accuracy on real forests, their speed and memory.

    python benchmarks/canopy.py [quatre_montagnes] [traunstein] [speed] [memory]

The rasters of Quatre Montagnes hold the highest return in each pixel of the published, normalised
clouds, with their pits and empty pixels. Traunstein's raster is as published. Speed is CPU time
in one process, and its floor is rasterio's time to read the same files whole.
"""

import argparse
import re
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import rasterio
from loky import ProcessPoolExecutor
from populations import CELL_M, DATA, traunstein

from standwise import Compute, validate
from standwise.models.methods import METHODS
from standwise.project.model import ModelSettings
from standwise.workflow.measure import measure_lidar

CRS = "EPSG:25833"
ONE_CORE = Compute(workers=1)
LAYOUTS = {
    "tiles of 1 km": (1000, {}),
    "tiles of 1 km in LZW": (1000, {"compress": "lzw"}),
    "one file in strips": (6000, {}),
    "one file in squares": (6000, {"tiled": True, "blockxsize": 512, "blockysize": 512}),
}
"""The side of a file in pixels, and how it is stored. Each layout covers 36 km²."""


def write_heights(path, heights, west, north, pixel_m=1.0, crs=CRS, **storage):
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = rasterio.Affine(pixel_m, 0, west, 0, -pixel_m, north)
    shape = {"height": heights.shape[0], "width": heights.shape[1], "count": 1}
    settings = {"dtype": "float32", "nodata": np.nan, "compress": "deflate", **storage}
    with rasterio.open(path, "w", crs=crs, transform=transform, **shape, **settings) as raster:
        raster.write(heights, 1)


def rasterise(cloud_path, path, pixel_m):
    cloud = laspy.read(cloud_path)
    column = np.floor(np.array(cloud.x) / pixel_m).astype(int)
    row = np.floor(-np.array(cloud.y) / pixel_m).astype(int)
    heights = np.full((np.ptp(row) + 1, np.ptp(column) + 1), np.nan, np.float32)
    np.fmax.at(heights, (row - row.min(), column - column.min()), np.float32(cloud.z))
    corner = column.min() * pixel_m, -row.min() * pixel_m
    write_heights(path, heights, *corner, pixel_m, "EPSG:2154")


def quatre_montagnes(folder, options):
    source, rows = (DATA / "quatre_montagnes").as_posix(), {}
    for pixel_m in options.pixels:
        for cloud in Path(source, "plots_norm").glob("*.laz"):
            rasterise(cloud, folder / f"{pixel_m}" / f"{cloud.stem}.tif", pixel_m)
        project = folder / "project.toml"
        project.write_text(
            f"crs = 'EPSG:2154'\nlidar.canopy = ['{pixel_m}']\n"
            f"trees.file = '{source}/trees.csv'\nplots.file = '{source}/plots.csv'\n"
        )
        scores = validate(project, ONE_CORE).validation.query("model == 'delivered'")
        rows[f"{pixel_m:g} m"] = scores.set_index("attribute")["rmse_pct"]
    print("Quatre Montagnes, RMSE by plot (targets at 1 m: basal area 19.5%, stems 25%)")
    print(pd.DataFrame(rows).round(1).to_string(), flush=True)


def traunstein_stands(folder, options):
    """Compare the raster's own metrics with those that ``populations`` makes by hand."""
    by_hand, raster = traunstein(), DATA / "traunstein/canopy_height.tif"
    cells = measure_lidar(raster, folder, cell_m=CELL_M, metrics="all", crs=CRS, canopy=True)
    from_raster = replace(by_hand, metrics=cells.table()[1].fillna(0).set_axis(by_hand.truth.index))
    truth, method, rows = by_hand.true_means.iloc[:-1], METHODS["auto"], {}
    for name, forest in (("by hand", by_hand), ("canopy", from_raster)):
        squared_errors = {"stands": [], "cells": []}
        for seed in range(options.samples):
            estimator = method.estimator(ModelSettings())
            model = forest.model(estimator, method.predictors(forest.metrics))
            model.fit(*forest.sample(50, seed))
            stands = forest.estimates(model).mean[list(truth)].iloc[:-1]
            squared_errors["stands"].append((stands - truth.to_numpy()) ** 2)
            every_cell, _ = forest.sample(len(forest.truth), seed)
            squared_errors["cells"].append((model.predict(every_cell) - forest.truth) ** 2)
        for level, errors in squared_errors.items():
            rows[level, name] = 100 * pd.concat(errors)[list(truth)].mean() ** 0.5 / truth.mean()
    print(f"Traunstein, RMSE against the truth over {options.samples} samples of 50 plots")
    print(pd.DataFrame(rows).T.sort_index().round(1).to_string(), flush=True)


def write_survey(folder, side, count, **storage):
    """Write a square of files, with Traunstein's canopy mirrored over them."""
    with rasterio.open(DATA / "traunstein/canopy_height.tif") as raster:
        heights = np.pad(raster.read(1), ((0, side - 200), (0, side - 900)), "symmetric")
    # Without a little noise, the repeats would compress far better than a real canopy does.
    noise = np.random.default_rng(0).integers(0, 10, heights.shape) / np.float32(100)
    heights = np.where(heights > 0, heights + noise, heights).round(2).astype(np.float32)
    for row, column in np.ndindex(count, count):
        path = folder / f"{row}_{column}.tif"
        write_heights(path, heights, 400_000 + column * side, 5_300_000 - row * side, **storage)


def cpu_seconds(function, *arguments, **settings):
    started = time.process_time()
    function(*arguments, **settings)
    return time.process_time() - started


def read_all(folder):
    for path in folder.glob("*.tif"):
        with rasterio.open(path) as raster:
            raster.read(1)


def measure(folder, metrics):
    out = folder.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    measure_lidar(folder, out, metrics=metrics, canopy=True, compute=ONE_CORE)


def speed(folder, _):
    write_survey(folder / "first", 1000, 1)
    measure(folder / "first", "all")  # This loads the libraries and the compiled loops.
    for name, (side, storage) in LAYOUTS.items():
        write_survey(folder / name, side, 6000 // side, **storage)
        floor = min(cpu_seconds(read_all, folder / name) for _ in range(3))
        core = min(cpu_seconds(measure, folder / name, "core") for _ in range(3))
        every = cpu_seconds(measure, folder / name, "all")
        print(
            f"36 km² at 1 m, {name}: reading {floor:.2f} s; core metrics {core / floor:.1f} times "
            f"that (target 3); all metrics {every / floor:.1f} times",
            flush=True,
        )


def peak_gb(folder):
    measure(folder, "all")
    # The peak that ``getrusage`` gives would include that of the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def memory(folder, _):
    for count in (4, 13):
        write_survey(folder / str(count), 1000, count, zlevel=1)
        with ProcessPoolExecutor(1) as pool:
            peak = pool.submit(peak_gb, folder / str(count)).result()
        print(f"{count**2} tiles of 1 km: {peak:.2f} GB at the peak", flush=True)


def main():
    parts = {
        "quatre_montagnes": quatre_montagnes,
        "traunstein": traunstein_stands,
        "speed": speed,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--pixels", type=float, nargs="+", default=[0.5, 1, 2, 5])
    parser.add_argument("--samples", type=int, default=40)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
