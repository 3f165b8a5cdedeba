"""Whole inventories of simulated forests hold the truth, in small runs of the benchmark."""

from types import SimpleNamespace

import geopandas as gpd
import interval_coverage as benchmark
import pandas as pd
import pytest
from projects import forest_project, no_report

from standwise import run

METHODS = ["auto", "knn", "spatial", "ridge"]


@pytest.fixture(scope="module")
def stands():
    size = SimpleNamespace(area=20, stands=25, plots=60, density=1)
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
    for factor in (0.5, 2):
        limits = {end: own["mean"] + factor * (own[end] - own["mean"]) for end in ("low", "high")}
        assert not holds(own.assign(**limits)) and not holds(own.assign(se=own["se"] * factor))


def test_intervals_hold_the_timber_and_top_height_of_simulated_stands():
    names = ["merchantable_volume", "sawlog_volume", "pulp_volume", "value", "top_height"]
    size = SimpleNamespace(area=20, stands=20, plots=60, density=1)
    with no_report():
        rows = pd.concat(
            benchmark.inventories(benchmark.scenario(seed, size), ["auto"], names)
            for seed in (2, 5, 7, 10)
        )
    rows = rows[rows["level"].isin(["stand", "stand, species", "stand, entry"])]
    found = benchmark.summarise(rows, ["level", "attribute"])
    assert len(found) == 13 and found["held %"].min() >= 84
    assert (found["stated se"] / found["rmse"]).between(0.7, 1.4).all()


def test_cutting_or_merging_the_stands_hardly_moves_the_total_or_its_error(forest, tmp_path):
    outlines = gpd.read_file(forest.project.with_name("stands.gpkg")).geometry
    cores = outlines.buffer(-10)
    cuts = {
        "whole": outlines,
        "strips": pd.concat([cores, outlines.difference(cores)]),
        "merged": gpd.GeoSeries([outlines.union_all()], crs=outlines.crs),
    }
    totals = []
    for name, parts in cuts.items():
        path = tmp_path / f"{name}.gpkg"
        gpd.GeoDataFrame({"stand_id": range(len(parts))}, geometry=parts.values).to_file(path)
        stands = {"file": path, "group": "stand_id"}
        with no_report():
            found = run(forest_project(forest, tmp_path, stands=stands, model={"folds": 2})).totals
        found = found.query("area == 'all'").set_index("attribute")
        totals.append(found.loc[["stems", "basal_area", "volume"], ["total", "total_se"]])
    for other in totals[1:]:
        assert ((other / totals[0] - 1).abs() < [0.01, 0.25]).all(axis=None)
