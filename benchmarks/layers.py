"""Canopy mixtures: agreement with gamlss.mx, cost, calls of layers, and the default pair.

    python benchmarks/layers.py [gamlss] [cost] [elimination] [calls] [pairs]

Costs are processor time on one core. The elimination starts with an empty numba cache.
"""

import argparse
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.lidar.layers import DEFAULT_PAIR, FAMILIES, find_pair, layer_indices
from standwise.lidar.layers.fits import fit_sample, unit_samples
from standwise.simulate.scenario import Scenario
from standwise.workflow.measure import open_lidar, plot_returns, plots_on

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "helpers"))
from canopies import returns_of, simulated_cells

SHARED = Path(os.environ.get("STANDWISE_DATA", Path(__file__).resolve().parents[2] / "shared"))
FORESTS = {
    "Quatre Montagnes": ("quatre_montagnes/plots_norm", "EPSG:2154", "above-ground"),
    "Farm A": ("farm_a/plots_laz", "EPSG:31983", "above-ground"),
    "Chablais": ("chablais/chablais3.laz", "EPSG:2154", "elevation"),
    "Megaplot": ("lidar/Megaplot.laz", None, "above-ground"),
    "bcts": ("lidar/bcts", "EPSG:3005", "elevation"),
    "Topography": ("lidar/Topography.laz", None, "elevation"),
}
PAIRS = list(
    itertools.combinations_with_replacement([n for n, f in FAMILIES.items() if f.size == 2], 2)
)
MAX_UNITS = 100
COLD_ELIMINATION = """
import pickle, sys, time
from standwise.lidar.layers import rank_pairs
returns, started = pickle.load(sys.stdin.buffer), time.process_time()
table = rank_pairs(returns)
print(table.head(5).round(1).to_string(index=False))
print(f"{len(table)} pairs in {time.process_time() - started:.1f} s with compiling (target: 60)")
"""


@cache
def profiles(forest):
    """The heights of the forest's plots, or else of 400 m² circles on a grid, by id."""
    path, crs, heights = FORESTS[forest]
    catalog = open_lidar(SHARED / "data" / path, crs, heights)
    if "plots" in path:
        plots = plots_on(catalog, (SHARED / "data" / path).with_name("plots.csv"), crs)
    else:
        bounds = np.array([file.bounds for file in catalog.files])
        (west, south), (east, north) = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
        x, y = np.mgrid[west + 15 : east - 12 : 20, south + 15 : north - 12 : 20].reshape(2, -1)
        plots = pd.DataFrame({"x": x, "y": y, "area_m2": 400.0, "outline": None}).rename(index=str)
    returns, status = plot_returns(catalog, plots)
    units = zip(status.index, np.split(returns.height, returns.starts[1:-1]), strict=True)
    wooded = [(name, heights) for name, heights in units if (heights > 1.5).sum() >= 100]
    return dict(wooded[:: (len(wooded) - 1) // MAX_UNITS + 1])


def gamlss():
    table = pd.read_csv(SHARED / "reference/gamlss_quatre_montagnes_mixtures.csv")
    plots = profiles("Quatre Montagnes")
    samples = unit_samples(returns_of([plots[name] for name in table["plot_id"]]), 1.5)
    pairs = map(find_pair, zip(table["first"], table["second"], strict=True))
    excess = [fit.deviance for fit in map(fit_sample, samples, pairs)] - table["deviance"]
    print(
        f"Deviance less gamlss.mx's on {len(table)} rows: "
        f"from {excess.min():.2f} to {excess.max():.2f} (target: at most 1)"
    )


def cost():
    print("Milliseconds a unit, for binning, all starts and the indices (target: at most 1)")
    table = {}
    for forest in ("Quatre Montagnes", "Farm A", "bcts"):
        returns = returns_of(list(profiles(forest).values()))
        each = pd.Series({"+".join(pair): _milliseconds(returns, pair) for pair in PAIRS})
        table[forest] = {
            "default": _milliseconds(returns, DEFAULT_PAIR),
            f"median of {len(PAIRS)} pairs": each.median(),
            "slowest": each.max(),
        }
    print(pd.DataFrame(table).T.round(2).to_string())


def _milliseconds(returns, pair):
    times = []
    for _ in range(3):
        started = time.process_time()
        layer_indices(returns, families=pair)
        times.append(time.process_time() - started)
    return 1000 * min(times) / returns.units


def elimination():
    returns = returns_of(list(profiles("Quatre Montagnes").values()))
    print(f"The elimination on {returns.units} plots", flush=True)
    with tempfile.TemporaryDirectory() as empty:
        subprocess.run(
            [sys.executable, "-c", COLD_ELIMINATION],
            input=pickle.dumps(returns),
            env=os.environ | {"NUMBA_CACHE_DIR": empty, "OPENBLAS_NUM_THREADS": "1"},
            check=True,
        )


def calls():
    print("Percent of simulated cells whose layers are called rightly (target: 90 of all)")
    table = {}
    for density in (0.5, 2, 6):
        forests = [
            Scenario(area_ha=25, stands=16, pulse_density=density, understorey_share=0.6, seed=seed)
            for seed in range(100, 106)
        ]
        cells = [(layer_indices(r)["layers"], t) for r, t in map(simulated_cells, forests)]
        called, truth = np.hstack(cells)
        right = 100 * (called == truth)
        table[f"{density} pulses/m²"] = {
            "cells": len(truth),
            "all": right.mean(),
            "one-layered": right[truth == 1].mean(),
            "two-layered": right[truth == 2].mean(),
        }
    print(pd.DataFrame(table).T.round(1).to_string())


def pairs():
    print("Deviance per 1,000 returns above each unit's best pair of two-parameter families")
    table = {}
    for forest in FORESTS:
        samples = unit_samples(returns_of(list(profiles(forest).values())), 1.5)
        deviances = pd.DataFrame(
            {"+".join(names): _deviances(samples, find_pair(names)) for names in PAIRS}
        ).dropna()
        table[f"{forest} ({len(deviances)})"] = deviances.sub(deviances.min(axis=1), axis=0).mean()
    table = pd.DataFrame(table)
    table = table.assign(mean=table.mean(axis=1)).sort_values("mean")
    table.insert(0, "rank", range(1, len(table) + 1))
    print(table[(table["rank"] <= 5) | (table.index == "normal+normal")].round(1).to_string())


def _deviances(samples, pair):
    return [
        1000 * sample.deviance(pair, fit) / sample.returns if (fit := sample.fit(pair)) else np.nan
        for sample in samples
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gamlss, cost, elimination, calls, pairs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()
        print()
