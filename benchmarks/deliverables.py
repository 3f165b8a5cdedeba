"""From finished metrics to every deliverable, for a million cells and 5,000 stands.

A small simulated forest supplies the plots and real metrics, whose cells are repeated over a large
estate. The whole ``standwise run`` is timed on those rasters, validation included, beside the floor
of only reading them and writing as many maps.

    python benchmarks/deliverables.py [--side 1000] [--stands 5000] [--method auto]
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
import psutil
import rasterio
import shapely

import standwise


def write_estate(folder, side, stands, method):
    forest = standwise.write_demo(folder / "forest", area_ha=60, stands=30, plots=150, seed=1)
    small = standwise.run(forest.project)
    names = json.loads((small.folder / "run.json").read_text())["settings"]["model"]["predictors"]
    bands = {}
    for file in ("metrics.tif", "layers.tif"):
        with rasterio.open(small.folder / file) as raster:
            values = raster.read(masked=True).filled(np.nan)
            bands |= dict(zip(raster.descriptions, values, strict=True))
            frame = {"crs": raster.crs, "transform": raster.transform}
    size = {"width": side, "height": side, "count": len(names), "dtype": "float32"}
    with rasterio.open(folder / "metrics.tif", "w", tiled=True, **size, **frame) as raster:
        for band, name in enumerate(names, 1):
            inner = np.nan_to_num(bands[name][1:-1, 1:-1])
            raster.write(np.pad(inner, (0, side), mode="symmetric")[:side, :side], band)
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
    """Seconds, and the peak memory in GB of the process and its workers together."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    if process.returncode:
        sys.exit("The run failed.")
    return time.perf_counter() - started, peak / 1e9


def floor_seconds(folder, maps):
    started = time.perf_counter()
    with rasterio.open(folder / "metrics.tif") as raster:
        values, profile = raster.read(), raster.meta | {"driver": "COG", "count": 1}
    for band in range(maps):
        with rasterio.open(folder / "floor.tif", "w", **profile) as raster:
            raster.write(values[band], 1)
    return time.perf_counter() - started


def largest_mismatch(results):
    stands = pd.read_csv(results / "stands.csv", index_col="stand_id")[["stems", "basal_area"]]
    trees = pd.read_csv(results / "tree_lists.csv", index_col="stand_id")
    stems = trees["trees_per_ha"]
    lists = pd.DataFrame(
        {"stems": stems, "basal_area": stems * np.pi * (trees["dbh_cm"] / 200) ** 2}
    )
    tables = pd.read_csv(results / "stand_tables.csv", index_col="stand_id")[list(stands)]
    return max((it.groupby(level=0).sum() / stands - 1).abs().max().max() for it in (lists, tables))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=1000, help="cells along each side")
    parser.add_argument("--stands", type=int, default=5000)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--keep", type=Path, help="a folder to work in and leave behind")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        write_estate(folder, options.side, options.stands, options.method)
        seconds, peak = measure([sys.executable, "-m", "standwise", "run", folder / "project.toml"])
        results = folder / "results"
        floor = floor_seconds(folder, len(list(results.glob("maps/*.tif"))))
        print(f"{options.side**2:,} cells, {options.stands:,} stands, method {options.method}")
        print(f"time {seconds:.0f} s (target 300), {seconds / floor:.0f} times the floor")
        print(f"peak memory {peak:.2f} GB (target 2)")
        print(f"steps {json.loads((results / 'run.json').read_text())['timings']}")
        print(f"lists and tables differ from stands.csv by {largest_mismatch(results):.1e} (0.001)")


if __name__ == "__main__":
    main()
