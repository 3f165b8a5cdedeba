"""From finished metrics to every deliverable, for a million cells and 5,000 stands.

A small simulated forest supplies the plots and real metrics, whose cells are repeated over a large
estate. The whole ``standwise run`` is timed on those rasters, validation included, beside the floor
of only reading them and writing as many maps.

    python benchmarks/deliverables.py [--side 1000] [--stands 5000] [--memory 2] [--keep FOLDER]

A kept folder's estate is used again. Twenty-five million cells need some 25 GB of disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import psutil
import rasterio
import shapely

import standwise


def write_estate(folder, side, stands, method):
    forest = standwise.write_demo(folder / "forest", area_ha=60, stands=30, plots=150, seed=1)
    with forest.project.open("a") as project:
        project.write("[model]\nfolds = 2\n")
    small = standwise.run(forest.project)
    names = json.loads((small.folder / "run.json").read_text())["settings"]["model"]["predictors"]
    bands = {}
    for file in ("metrics.tif", "layers.tif"):
        with rasterio.open(small.folder / file) as raster:
            values = raster.read(masked=True).filled(np.nan)
            bands |= dict(zip(raster.descriptions, values, strict=True))
            frame = {"crs": raster.crs, "transform": raster.transform}
    size = {"width": side, "height": side, "count": len(names), "dtype": "float32"}
    inner = np.nan_to_num([bands[name][1:-1, 1:-1] for name in names])
    rows, columns = (np.pad(np.arange(n), (0, side), mode="symmetric") for n in inner.shape[1:])
    with rasterio.open(folder / "metrics.tif", "w", tiled=True, **size, **frame) as raster:
        for _, window in raster.block_windows():
            down, across = window.toslices()
            raster.write(inner[:, rows[down]][:, :, columns[across]], window=window)
        raster.descriptions = names
        estate = shapely.box(*raster.bounds)
    corner, width = np.array(estate.bounds[:2]), np.sqrt(estate.area)
    seeds = shapely.multipoints(corner + width * np.random.default_rng(0).random((stands, 2)))
    outlines = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(seeds)), estate)
    table = {"stand_id": [f"S{n}" for n in range(stands)], "owner": np.arange(stands) % 20}
    gpd.GeoDataFrame(table, geometry=outlines, crs=frame["crs"]).to_file(folder / "stands.gpkg")
    plots = pd.read_csv(folder / "forest/plots.csv")
    metrics = small.tables["plot_metrics"][["plot_id", *names]].fillna(0)
    plots.merge(metrics).to_csv(folder / "plots.csv", index=False)
    (folder / "project.toml").write_text(
        'lidar.rasters = ["metrics.tif"]\nplots.file = "plots.csv"\n'
        'trees.file = "forest/trees.csv"\nstands = { file = "stands.gpkg", group = "owner" }\n'
        f'model.method = "{method}"\n'
    )


def measure(command):
    """Seconds by the clock and of CPU, and the peak GB of the process and its workers together."""
    started, peak, used = time.perf_counter(), 0, {}
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            family = [process, *process.children(True)]
            peak = max(peak, sum(one.memory_info().rss for one in family))
            used |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        sys.exit("The run failed.")
    return time.perf_counter() - started, sum(used.values()), peak / 1e9


def floor_seconds(folder, maps):
    """By the clock and of CPU."""
    started = np.array([time.perf_counter(), time.process_time()])
    with rasterio.open(folder / "metrics.tif") as raster:
        values, profile = raster.read(), raster.meta | {"driver": "COG", "count": 1}
    for band in range(maps):
        with rasterio.open(folder / "floor.tif", "w", **profile) as raster:
            raster.write(values[band % len(values)], 1)
    return [time.perf_counter(), time.process_time()] - started


def largest_mismatch(results):
    stands = pd.read_csv(results / "stands.csv", index_col="stand_id")[["stems", "basal_area"]]
    stems, worst = pl.col("trees_per_ha"), 0
    sums = {
        "tree_lists": (stems, stems * np.pi * (pl.col("dbh_cm") / 200) ** 2),
        "stand_tables": (pl.col("stems"), pl.col("basal_area")),
    }
    for name, terms in sums.items():
        table = pl.scan_csv(results / f"{name}.csv").group_by("stand_id")
        table = table.agg(**{column: it.sum() for column, it in zip(stands, terms, strict=True)})
        found = pd.DataFrame(table.collect(engine="streaming").to_dict(as_series=False))
        worst = max(worst, (found.set_index("stand_id") / stands - 1).abs().max().max())
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=1000, help="cells along each side")
    parser.add_argument("--stands", type=int, default=5000)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--memory", help="the run's budget in GB")
    parser.add_argument("--keep", type=Path, help="a folder to work in and leave behind")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "project.toml").exists():
            write_estate(folder, options.side, options.stands, options.method)
        command = [sys.executable, "-m", "standwise", "run", folder / "project.toml"]
        seconds, cpu, peak = measure(command + ["--memory", options.memory] * bool(options.memory))
        results = folder / "results"
        floor, floor_cpu = floor_seconds(folder, len(list(results.glob("maps/*.tif"))))
        print(f"{options.side**2:,} cells, {options.stands:,} stands, method {options.method}")
        print(f"time {seconds:.0f} s, {seconds / floor:.0f} times the floor (target 40)")
        print(f"CPU {cpu:.0f} s, and {floor_cpu:.2f} s for the floor")
        print(f"peak memory {peak:.2f} GB (target 2)")
        print(f"steps {json.loads((results / 'run.json').read_text())['timings']}")
        print(f"lists and tables differ from stands.csv by {largest_mismatch(results):.1e} (0.001)")


if __name__ == "__main__":
    main()
