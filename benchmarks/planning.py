"""The accuracy of ``plan`` and ``delineate`` on Romeo Malette, and their cost on large forests.

python benchmarks/planning.py FOLDER_OF_ROMEO_MALETTE [--parts plan stands cost]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from deliverables import measure
from rasterio.features import rasterize

import standwise

BANDS = ["avg", "cov", "std", "p10", "p20", "p50", "p70", "p95", "p99", "d0", "d2", "d4", "dns"]


def read(data):
    with rasterio.open(data / "metrics.tif") as raster:
        bands = dict(zip(BANDS, raster.read(masked=True).filled(np.nan), strict=True))
        return bands, {"crs": raster.crs, "transform": raster.transform}


def write(path, bands, frame, side=None):
    """Unnamed bands, mirrored to fill a square of this side."""
    shape = (side, side) if side else bands[0].shape
    with rasterio.open(
        path, "w", "GTiff", *shape[::-1], len(bands), dtype="float32", tiled=True, **frame
    ) as raster:
        for number, band in enumerate(bands, 1):
            raster.write(np.pad(band, (0, side or 0), "symmetric")[: shape[0], : shape[1]], number)
    return path


def plan_errors(data, folder, seeds=100, plots=60):
    bands, frame = read(data)
    unused = {name: bands[name] for name in ("avg", "dns")}
    unused["avg x dns"] = bands["avg"] * bands["dns"]
    path = write(folder / "used.tif", [bands[it] for it in BANDS if it not in unused], frame)
    errors = []
    for seed in range(seeds):
        sheet = standwise.plan(path, folder / "plan", plots, seed=seed).tables["planned_plots"]
        at = rasterio.transform.rowcol(frame["transform"], sheet["x"], sheet["y"])
        errors.append([values[*at].mean() - np.nanmean(values) for values in unused.values()])
    for (name, values), error in zip(unused.items(), np.transpose(errors), strict=True):
        ratio = np.sqrt(np.mean(error**2) * plots) / np.nanstd(values)
        bias = error.mean() / error.std(ddof=1) * np.sqrt(seeds)
        print(f"{name}: {ratio:.2f} of a random sample's error (target 0.4), bias {bias:+.1f} SE")


def stand_scores(data, folder):
    bands, frame = read(data)
    theirs = gpd.read_file(data / "stands.gpkg").query("POLYTYPE == 'FOR'")
    theirs.to_file(folder / "forest.gpkg")
    options = {"mask": folder / "forest.gpkg", "mean_ha": theirs.area.mean() / 10_000}
    rivals = {"interpreters": theirs}
    for name, metrics in (
        ("all bands", ()),
        ("the usual five", [f"band_{n}" for n in (8, 2, 3, 1, 5)]),
    ):
        drawn = standwise.delineate(data / "metrics.tif", folder, metrics=metrics, **options)
        rivals[name] = drawn.stands
    for name, stands in rivals.items():
        numbered = zip(stands.geometry, range(1, len(stands) + 1), strict=True)
        label = rasterize(numbered, bands["p95"].shape, transform=frame["transform"])
        inside = (label > 0) & ~np.isnan(bands["p95"])
        _, stand, size = np.unique(label[inside], return_inverse=True, return_counts=True)
        explained = []
        for values in (bands["p95"][inside], bands["cov"][inside]):
            explained.append((np.bincount(stand, values) / size)[stand].var() / values.var())
        padded = np.pad(label * inside, 1)
        edges = sum(padded != np.roll(padded, step, axis) for step in (1, -1) for axis in (0, 1))
        shape = np.bincount(stand, edges[1:-1, 1:-1][inside]) / (2 * np.sqrt(np.pi * size))
        print(
            f"{name}: {len(stands)} stands explain {explained[0]:.3f} of p95 and "
            f"{explained[1]:.3f} of cover (target 0.80), shape {shape.mean():.2f} (2.15)"
        )


def cost(data, folder):
    bands, frame = read(data)
    for command, side in (("plan", 3163), ("delineate", 1000), ("delineate", 2000)):
        path = write(folder / "large.tif", list(bands.values()), frame, side)
        started = time.process_time()
        with rasterio.open(path) as raster:
            for _, window in raster.block_windows():
                raster.read(window=window)
        floor = time.process_time() - started
        line = [sys.executable, "-m", "standwise", command, path, "--out", folder / command]
        before = sum(os.times()[2:4])
        seconds, peak = measure(line + ["--plots", "200"] * (command == "plan"))
        cpu = sum(os.times()[2:4]) - before
        print(
            f"{command}, {side**2:,} cells: {seconds:.1f} s, {peak:.2f} GB, {cpu:.1f} s of CPU, "
            f"{cpu / floor:.0f} times that of reading them"
        )


def main():
    parts = {"plan": plan_errors, "stands": stand_scores, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            parts[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
