"""A small, seeded run of benchmarks/coverage.py: from lidar to stands, beside the truth."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

SCRIPT = Path(__file__).parents[2] / "benchmarks/coverage.py"


def test_intervals_hold_the_true_basal_area_of_simulated_stands():
    benchmark = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
    size = SimpleNamespace(area=20, stands=25, plots=60)
    rows = pd.concat(
        benchmark.inventories(benchmark.scenario(seed, size), [method], ["basal_area"])
        for seed, method in ((1, "spatial"), (8, "spatial"), (9, "auto"), (4, "knn"))
    )
    stands = benchmark.summarise(rows, ["level"]).loc["stand"]
    assert stands["areas"] == 100
    # A hundred stands leave a sampling error of three points or more.
    assert 82 <= stands["held %"] <= 97
    assert 0.7 < stands["stated se"] / stands["rmse"] < 1.4
