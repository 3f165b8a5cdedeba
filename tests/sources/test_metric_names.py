"""Other tools' names for metrics, and the cover that tells open ground from a gap."""

import numpy as np
import pytest
import rasterio

from standwise.io.metric_rasters import open_rasters
from standwise.lidar.metrics import METRICS
from standwise.sources.names import (
    COVER_METRICS,
    HEIGHT_METRICS,
    find_first_metric,
    same_metric,
    standard_name,
)
from standwise.sources.rasters import Rasters

DECOYS = ["Elev P05", "zq9", "pzabovezmean", "1st_cover_above_mean_20METERS", "zsd"]


@pytest.mark.parametrize(
    ("height", "cover"),
    [
        ("p95", "cover_all"),
        ("zq95", "pzabove2"),
        ("Elev P90", "Percentage first returns above 2.00"),
        ("elev_P95_2plus_20METERS", "1st_cover_above2_20METERS"),
        ("FIRST_RETURNS_elev_P95_1p5plus_30METERS", "FIRST_RETURNS_1st_cover_above1p5_30METERS"),
        ("Elev maximum", "Percentage all returns above 1.37"),
    ],
)
def test_other_tools_names_for_height_and_cover_are_known(height, cover):
    columns = [*DECOYS, height, cover]
    assert (
        find_first_metric(HEIGHT_METRICS, columns),
        find_first_metric(COVER_METRICS, columns),
    ) == (height, cover)


@pytest.mark.parametrize(
    ("standard", "synonyms"),
    [
        ("p95", ["P95", "zq95", "z_p95", "Elev P95", "elev_P95_2plus_20METERS"]),
        ("p5", ["p05", "zq5", "Elev P05"]),
        ("height_mean", ["zmean", "avg", "Elev mean", "elev_ave_2plus_20METERS"]),
        ("height_sd", ["zsd", "std", "Elev stddev"]),
        ("height_max", ["zmax", "max", "Elev maximum"]),
        ("height_cv", ["Elev CV", "elev_CV_2plus_20METERS"]),
        ("cover", ["cov", "Canopy cover", "Percentage first returns above 2.00"]),
        ("cover_all", ["dns", "pzabove2", "all_cover_above1p37_30METERS"]),
        ("cover_above_mean", ["1st_cover_above_mean_20METERS"]),
    ],
)
def test_other_tools_names_become_the_standard_ones(standard, synonyms):
    assert {standard_name(name) for name in [standard, *synonyms]} == {standard}


@pytest.mark.parametrize(
    "name", ["Int P95", "int_P95_2plus_20METERS", "imean", "Int mean", "zpcum9", "elevation"]
)
def test_other_quantities_are_not_taken_for_canopy_heights(name):
    assert same_metric(name, ["p9", "p95", "height_mean", "height_max"]) is None


def test_our_own_metrics_are_never_taken_for_each_other():
    assert len({standard_name(name) for name in METRICS}) == len(METRICS)


def test_a_metric_is_found_by_its_own_name_or_else_by_its_only_synonym():
    assert same_metric("p95", ["Elev P90", "Elev P95"]) == "Elev P95"
    assert same_metric("ZQ95", ["Elev P95", "zq95"]) == "zq95"
    assert same_metric("p95", ["Elev P95", "zq95"]) is None


def test_no_data_is_open_ground_only_where_the_named_cover_is_next_to_nothing(tmp_path):
    values = np.array([[[20, np.nan, np.nan]], [[90, 0, 60]]])
    place = {"crs": "EPSG:2154", "transform": rasterio.Affine(20, 0, 1000, 0, -20, 2000)}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 3, 1, 2, dtype="float64", **place
    ) as raster:
        raster.write(values)
    source = Rasters(open_rasters([tmp_path / "a.tif"], bands=["top", "closure"]), "closure")
    [(_, read)] = source.blocks(["top"])
    np.testing.assert_array_equal(read()[1]["top"], [20, 0, np.nan])
