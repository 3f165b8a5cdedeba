"""A second run takes over the validation and the fit only where a fresh run would give the same."""

import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import no_report, snapshot, write_project

import standwise
from standwise.inventory.model import Inventory

PLOTS, FOLDS, MODELS = 36, 3, 4
VOLUME = "0.45 * basal_area_m2 * height_m"


def write_inputs(folder):
    """Twelve stands in a row. The first ten hold three plots each, and the next holds six."""
    random = np.random.default_rng(0)
    metrics = random.uniform([10, 50], [30, 90], (3, 36, 2)).transpose(2, 0, 1)
    grid = {"crs": "EPSG:25832", "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 5_300_060)}
    size = {"width": 36, "height": 3, "count": 2, "dtype": "float32"}
    with rasterio.open(folder / "metrics.tif", "w", **grid, **size) as raster:
        raster.write(metrics)
        raster.descriptions = "p90", "cover"
    west = 500_000 + 60 * np.arange(12)
    outlines = shapely.box(west, 5_300_000, west + 60, 5_300_060)
    stands = gpd.GeoDataFrame(
        {"stand_id": list("ABCDEFGHIJKL")}, geometry=outlines, crs=grid["crs"]
    )
    stands.to_file(folder / "stands.gpkg")
    column, row = np.r_[0:33, 30:33], np.repeat([1, 0], [33, 3])
    place = {"x": 500_010 + 20 * column, "y": 5_300_050 - 20 * row, "area_m2": 300}
    pd.DataFrame({"plot_id": range(PLOTS), **place}).to_csv(folder / "plots.csv", index=False)
    plot = np.repeat(np.arange(PLOTS), 15)
    dbh_cm = metrics[0, row, column][plot] * random.uniform(0.8, 1.6, len(plot))
    height_m = np.where(random.random(len(plot)) < 0.4, 4 * dbh_cm**0.5, np.nan)
    trees = {"plot_id": plot, "species": "spruce", "dbh_cm": dbh_cm, "height_m": height_m}
    pd.DataFrame(trees).round(1).to_csv(folder / "trees.csv", index=False)


def run(folder, **changes):
    """Return the number of fits to the plots' trees that a run makes."""
    sections = {
        "crs": "EPSG:25832",
        "lidar": {"rasters": ["metrics.tif"]},
        "plots": {"file": "plots.csv"},
        "trees": {"file": "trees.csv", "volume_m3": {"other": VOLUME}},
        "stands": {"file": "stands.gpkg"},
        "model": {"folds": FOLDS},
    }
    fits, fit = [], Inventory.fit
    with pytest.MonkeyPatch.context() as patch, no_report():
        patch.setattr(Inventory, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
        standwise.run(write_project(folder, **sections | changes), standwise.Compute(1))
    return len(fits)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("first"))
    assert run(folder) == FOLDS * MODELS + 1
    return folder


@pytest.fixture
def folder(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "second")


def edit_stands(folder, change):
    change(gpd.read_file(folder / "stands.gpkg")).to_file(folder / "stands.gpkg")


def assert_as_if_fresh(folder, **changes):
    run(folder, output="fresh", **changes)
    second, fresh = (snapshot(folder / name) for name in ("results", "fresh"))
    compared = [name for name in fresh if name.endswith((".csv", ".tif", "model.json"))]
    assert len(compared) > 15
    assert [name for name in compared if second[name] != fresh[name]] == []


def test_a_new_title_and_stands_that_keep_their_plots_need_no_fit(folder):
    edit_stands(folder, lambda stands: stands[:-1].set_geometry(stands[:-1].translate(3, 0)))
    assert run(folder, name="Another title") == 0
    assert_as_if_fresh(folder, name="Another title")


def test_renamed_stands_need_only_the_final_fit(folder):
    edit_stands(folder, lambda stands: stands.assign(stand_id=list("lkjihgfedcba")))
    assert run(folder) == 1
    assert_as_if_fresh(folder)


def test_stands_that_group_the_plots_otherwise_need_all(folder):
    edit_stands(folder, lambda stands: stands.set_geometry(stands.translate(20, 0)))
    assert run(folder) == FOLDS * MODELS + 1


@pytest.mark.parametrize(
    "changes",
    [
        {"trees": {"file": "trees.csv", "volume_m3": {"other": f"1.01 * {VOLUME}"}}},
        {"model": {"folds": FOLDS, "seed": 1}},
        {"model": {"folds": FOLDS, "exclude_plots": [7]}},
        {"diameters": {"smoothing": 1}},
    ],
    ids=["equation", "seed", "plots", "scoring"],
)
def test_whatever_changes_the_model_or_its_scores_needs_all(folder, changes):
    assert run(folder, **changes) == FOLDS * MODELS + 1


def test_one_corrected_tree_needs_all(folder):
    trees = pd.read_csv(folder / "trees.csv")
    trees.loc[5, "dbh_cm"] += 0.1
    trees.to_csv(folder / "trees.csv", index=False)
    assert run(folder) == FOLDS * MODELS + 1


def test_a_model_file_that_is_gone_is_made_again(folder):
    (folder / "results/model.json").unlink()
    assert run(folder) == FOLDS * MODELS + 1
