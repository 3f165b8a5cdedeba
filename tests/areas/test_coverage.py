"""A small, seeded run of benchmarks/coverage.py: from lidar to stands, beside the truth."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from projects import no_report

SCRIPT = Path(__file__).parents[2] / "benchmarks/coverage.py"
METHODS = ["auto", "knn", "spatial", "ridge"]
benchmark = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def stands():
    size = SimpleNamespace(area=20, stands=25, plots=60)
    with no_report():
        rows = pd.concat(
            benchmark.inventories(benchmark.scenario(seed, size), METHODS, ["basal_area"])
            for seed in (1, 4, 8, 9)
        )
    return rows[rows["level"] == "stand"]


def holds(stands):
    """A hundred stands leave a sampling error of three points or more."""
    found = benchmark.summarise(stands, ["level"]).loc["stand"]
    assert found["areas"] == 100
    return 82 <= found["held %"] <= 98 and 0.7 < found["stated se"] / found["rmse"] < 1.4


@pytest.mark.parametrize("method", METHODS)
def test_intervals_hold_the_true_basal_area_of_simulated_stands(stands, method):
    own = stands[stands["method"] == method]
    assert holds(own)
    assert not any(holds(own.assign(se=own["se"] * factor)) for factor in (0.5, 2))
