"""Accuracy, coverage and cost of the change between two flights.

    python benchmarks/change.py CASE... [--seeds 400-411] [--data ../shared/data]

The cases are:

- ``none``: no real change, between flights that differ fourfold in density, by 1 m in position and
  by 0.3 m in height. The denser flight is the earlier and the later by turns.
- ``later``, ``earlier``, ``both``: six years of growth and harvest, with plots at that date.
- ``leaves`` and ``rasters``: as ``later``, with a leaf-off flight, or from canopy rasters.
- ``scbi``: the real growth and death of the SCBI plot from 2008 to 2018, under simulated scans.
- ``cost``: the time and memory of a run with ``[earlier]``, over those of one without.
- ``pictures``: the disturbances of Cauaxi and La Selva beside their rasters, as ``change.png``.

*Subtracting* is what an analyst would otherwise do: apply the run's model to the other flight, or
with plots at both dates make two runs, and take the difference.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from change_real import draw_disturbances, write_scbi

import standwise
from standwise import Compute
from standwise.simulate.harvest import Harvest
from standwise.simulate.scan import Scan
from standwise.workflow.demo_change_files import write_change_demo

AMOUNTS = ["basal_area", "volume", "stems", "sawlog_volume"]
MODEL = f"\n[model]\nfolds = 2\nattributes = {AMOUNTS}\n"
"""The validation has no bearing on the change, so it is cut short."""
OFFSET_M = (0.8, -0.6, 0.3)
ALONE = Compute(workers=1)


def simulate(folder, case, seed, area_ha=60):
    """Write a project of two dates, with stands of 2 ha."""
    dense, sparse = (4, 1) if case == "none" else (4, 2)
    densities = (sparse, dense) if seed % 2 else (dense, sparse)
    files = write_change_demo(
        folder,
        years=0 if case == "none" else 6,
        harvest=None if case == "none" else Harvest(),
        earlier_scan=Scan(densities[0], offset_m=OFFSET_M, leaf_off=case == "leaves"),
        later_scan=Scan(densities[1]),
        plots_at=case if case in ("earlier", "both") else "later",
        area_ha=area_ha,
        stands=area_ha // 2,
        plots=80,
        seed=seed,
    )
    text = files.project.read_text() + MODEL
    if case == "rasters":
        for flight in ("tiles", "earlier"):
            surfaces = standwise.Surfaces(canopy_height=True)
            out = folder / f"{flight}_canopy"
            standwise.measure_lidar(folder / flight, out, surfaces=surfaces, compute=ALONE)
            raster = f'canopy = ["{out.name}/canopy_height.tif"]'
            text = text.replace(f'files = ["{flight}/*.laz"]', raster)
        text = text.replace("[lidar]", "[lidar]\ndate = 2024-07-15")
    files.project.write_text(text)
    return files


def without_earlier(text):
    """Return the text of a project file without its section ``[earlier]``."""
    return re.sub(r"\[earlier\]\n(\w.*\n)*", "", text)


def subtracted(project, results, case):
    """Return stands by amounts: the change from subtracting two inventories."""
    folder, later = project.parent, results
    text = without_earlier(project.read_text()).replace('"results"', '"other"')
    other, settings = folder / "other.toml", {"stands": folder / "stands.gpkg", "compute": ALONE}
    if case in ("earlier", "both"):
        text = text.replace("tiles/", "earlier/")
        first_visit = pd.read_csv(folder / "trees.csv", dtype=str).query("date == date.min()")
        first_visit.to_csv(folder / "first_trees.csv", index=False)
        plots = pd.read_csv(folder / "plots.csv", dtype=str)
        plots.assign(date=first_visit["date"].min()).to_csv(folder / "first_plots.csv", index=False)
        other.write_text(re.sub(r'"(trees|plots).csv"', r'"first_\1.csv"', text))
        earlier = standwise.run(other, ALONE)
        if case == "earlier":
            model = earlier.folder / "model.json"
            later = standwise.apply(model, folder / "tiles", folder / "applied", **settings)
    else:
        lidar = folder / ("earlier_canopy/canopy_height.tif" if case == "rasters" else "earlier")
        model, settings["canopy"] = results.folder / "model.json", case == "rasters"
        earlier = standwise.apply(model, lidar, folder / "applied", **settings)
    later, earlier = (run.stands.set_index("stand_id") for run in (later, earlier))
    return later.filter(AMOUNTS) - earlier.filter(AMOUNTS)


def trial(project, truth, case):
    """Run one project, and return its change beside the truth and beside subtracting."""
    results = standwise.run(project, ALONE)
    keys = ["area", "level", "attribute"]
    table = results.change.merge(truth, on=keys, suffixes=("", "_true"))
    by_hand = subtracted(project, results, case).stack().rename("subtracted")
    return table.join(by_hand, on=["area", "attribute"])


def disturbance_scores(folder, table):
    """Return the areas by which polygons are scored, and the table with each stand's true cut."""
    found = gpd.read_file(folder / "results/disturbances.gpkg", layer="disturbances")
    true = gpd.read_file(folder / "true_disturbances.gpkg")
    scores = {}
    for kind in ("clearcut", "partial"):
        ours, theirs = (
            shapely.union_all(cuts.geometry[cuts["kind"] == kind]) for cuts in (found, true)
        )
        scores |= {
            f"{kind} found": shapely.area(ours),
            f"{kind} common": shapely.area(shapely.intersection(ours, theirs)),
            f"{kind} either": shapely.area(shapely.union(ours, theirs)),
        }
    thinned = true[true["kind"] == "partial"].set_index("stand_id")
    outlined = thinned.intersection(shapely.union_all(found.geometry)).area / thinned.area
    of_stands = thinned[["method"]].assign(is_outlined=outlined > 0.5)
    return scores, table.join(of_stands, on="area")


def rms(values):
    """Return the root mean square."""
    return float(np.sqrt(np.mean(np.square(values))))


def summarise(case, table, areas=None):
    """Print the scores of one case's forests."""
    table["error"] = table["change"] - table["change_true"]
    for name in ("change", "growth"):
        table[f"{name}_held"] = table[f"{name}_true"].between(
            table[f"{name}_low"] - 1e-9, table[f"{name}_high"] + 1e-9
        )
    rows = {}
    for amount, of_amount in table.groupby("attribute", sort=False):
        stands, whole = (of_amount[of_amount["level"] == level] for level in ("stand", "all"))
        share_of_stock = 100 * whole["error"] / whole["earlier_true"]
        rows[amount] = {
            "stand rmse": rms(stands["error"]),
            "subtracting": rms(stands["subtracted"] - stands["change_true"]),
            "stands held %": 100 * stands["change_held"].mean(),
            "growth held %": 100 * stands["growth_held"].mean(),
            "forests held %": 100 * whole["change_held"].mean(),
            "forest bias %": share_of_stock.mean(),
            "worst forest %": share_of_stock.abs().max(),
        }
    print(f"\n{case}: {table['seed'].nunique()} forests")
    print(pd.DataFrame(rows).T.round(2).to_string())
    if areas is None:
        return
    areas = areas.sum() / 1e4
    for kind in ("clearcut", "partial"):
        overlap = 100 * areas[f"{kind} common"] / max(areas[f"{kind} either"], 1e-9)
        print(f"{kind}: {areas[f'{kind} found']:.1f} ha found; common over either {overlap:.0f}%")
    thinned = table.dropna(subset="method")
    if len(thinned):
        thinned = pd.concat([thinned, thinned.assign(method="all")])
        sums = thinned.groupby(["method", "attribute"])[["removed", "removed_true"]].sum()
        shares = (100 * sums["removed"] / sums["removed_true"]).unstack()
        shares["outlined"] = 100 * thinned.groupby("method")["is_outlined"].mean().astype(float)
        print("Thinnings: removals as % of the true ones\n" + shares.round().to_string())


def simulated_case(case, seeds):
    """Run and score one case for each seed, and return the table of all."""
    tables, areas = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            files = simulate(Path(folder), case, seed)
            table = trial(files.project, files.change, case)
            scores, table = disturbance_scores(Path(folder), table)
        tables.append(table.assign(seed=seed))
        areas.append(scores)
    table = pd.concat(tables, ignore_index=True)
    summarise(case, table, pd.DataFrame(areas))
    return table


def scbi_case(data, seeds):
    """Score SCBI with plots at the later date and at both, placed anew for each seed."""
    for case in ("later", "both"):
        tables = []
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                project, truth = write_scbi(Path(folder), data, case, seed)
                tables.append(trial(project, truth, case).assign(seed=seed))
        table = pd.concat(tables, ignore_index=True)
        summarise(f"SCBI, plots at {case}", table)
        figures = ["change_true", "change", "change_se", "growth", "removed"]
        print(table[table["level"] == "all"].groupby("attribute")[figures].mean().round(2))


def cost_of(command):
    """Return a command's time, its CPU time, and the peak memory of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return {"seconds": seconds, "CPU seconds": cpu, "GB": usage.ru_maxrss / 1e6}


def cost_case(area_ha):
    """Print the time and memory of a run with an earlier flight of equal density, and without."""
    with tempfile.TemporaryDirectory() as folder:
        scans = {"earlier_scan": Scan(4, offset_m=OFFSET_M), "later_scan": Scan(4)}
        files = write_change_demo(folder, area_ha=area_ha, stands=area_ha // 2, plots=80, **scans)
        alone = files.project.with_name("alone.toml")
        alone.write_text(without_earlier(files.project.read_text()))
        costs = {}
        # The first run only compiles any kernels that are not yet cached.
        for name, project in [("first", files.project), ("one", alone), ("two", files.project)]:
            results = project.with_name("results")
            shutil.rmtree(results, ignore_errors=True)
            costs[name] = cost_of([sys.executable, "-m", "standwise", "run", project])
            print(name, json.loads((results / "run.json").read_text())["timings"])
    table = pd.DataFrame(costs).drop(columns="first")
    print(table.assign(ratio=table["two"] / table["one"]).round(2))


def main():
    """Run the cases that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", default="400-411")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--out", type=Path, default=Path(tempfile.gettempdir()), help="for tables and pictures"
    )
    parser.add_argument("--area", type=int, default=400, help="hectares, for the case cost")
    arguments = parser.parse_args()
    first, last = map(int, arguments.seeds.split("-"))
    seeds = range(first, last + 1)
    for case in arguments.cases:
        if case == "pictures":
            draw_disturbances(arguments.data, arguments.out / "change.png")
        elif case == "cost":
            cost_case(arguments.area)
        elif case == "scbi":
            scbi_case(arguments.data, seeds)
        else:
            simulated_case(case, seeds).to_csv(arguments.out / f"{case}.csv", index=False)


if __name__ == "__main__":
    main()
