"""The time that `estimate` takes for one polygon, and how its figures depend on the cutting.

    python benchmarks/deliverables.py --keep estate
    python benchmarks/any_polygon.py time estate/results estate/forest/results
    python benchmarks/any_polygon.py cuts estate/forest/results

``time`` estimates a circle in longitude and latitude, in the middle of the stands, and writes all
its files. Each trial is a new process, and counts the CPU time after the imports, which are its
floor. ``cuts`` asks for the land of some neighbouring stands as those stands, as one polygon and as
strips.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

import standwise

TRIAL = """
import sys, time
from standwise import estimate
imported = time.process_time()
estimate(*sys.argv[1:])
print(imported, time.process_time() - imported)
"""
STRIP_M = 50


def read_stands(results):
    return gpd.read_file(results / "stands.gpkg", layer="stands")


def time_one_polygon(results, hectares, trials=3):
    stands = read_stands(results)
    circle = shapely.box(*stands.total_bounds).centroid.buffer(np.sqrt(hectares * 1e4 / np.pi))
    with tempfile.TemporaryDirectory() as scratch:
        areas = Path(scratch) / "sale.gpkg"
        gpd.GeoSeries([circle], crs=stands.crs).to_crs(4326).to_file(areas)
        command = [sys.executable, "-c", TRIAL, results, areas, Path(scratch) / "out"]
        seconds = [subprocess.check_output(command).split() for _ in range(trials)]
    imports, own = np.median(np.array(seconds, float), axis=0)
    print(
        f"{results}, {stands['area_ha'].sum():,.0f} ha: {hectares:g} ha take {own:.2f} s "
        f"(target 1), after {imports:.2f} s of imports"
    )


def compare_cuts(results, counts=(2, 4, 8, 16), places=4):
    stands, random, rows = read_stands(results), np.random.default_rng(0), []
    for count in np.repeat(counts, places):
        middle = stands.centroid.iloc[random.integers(len(stands))]
        chosen = stands.loc[stands.distance(middle).nsmallest(count).index]
        whole = chosen.union_all()
        west, south, east, north = whole.bounds
        edges = np.arange(west, east + STRIP_M, STRIP_M)
        strips = shapely.intersection(shapely.box(edges[:-1], south, edges[1:], north), whole)
        cuts = {
            "stands": chosen,
            "one": whole,
            "strips": gpd.GeoSeries(strips[shapely.area(strips) > 0]),
        }
        figures = {
            cut: standwise.estimate(results, areas).totals.set_index("attribute")[
                ["total", "total_se"]
            ]
            for cut, areas in cuts.items()
        }
        for cut in ("one", "strips"):
            percent = 100 * (figures[cut] / figures["stands"] - 1).abs()
            rows.append(
                percent.loc[["stems", "basal_area", "volume"]].assign(stands=count, cut=cut)
            )
    print("Differences from the stands' figures in percent (targets: total 1, total_se 10)")
    print(pd.concat(rows).groupby(["stands", "cut"]).agg(["median", "max"]).round(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["time", "cuts"])
    parser.add_argument("results", type=Path, nargs="+", help="folders of results in metres")
    parser.add_argument("--hectares", type=float, default=20)
    options = parser.parse_args()
    for results in options.results:
        if options.part == "time":
            time_one_polygon(results, options.hectares)
        else:
            compare_cuts(results)


if __name__ == "__main__":
    main()
