"""A saved model reads other lidar as its project read its own."""

import shutil
from dataclasses import replace

import clouds
import numpy as np
import pandas as pd
import pytest
import rasterio
from projects import no_report, write_project

import standwise
from standwise.cli import main
from standwise.execution import Compute
from standwise.workflow.model_file import save_model

HERE = Compute(workers=1)
SIDE = 160


@pytest.fixture(scope="module")
def points():
    """A forest on a slope that grows taller to the north. Haze above it is in class 20."""
    points = clouds.forest(width=SIDE, depth=SIDE, density=1, terrain=clouds.slope)
    taller = 0.3 + 0.6 * (points["y"] - clouds.SOUTH) / SIDE
    points["height"] = (points["height"] * taller).round(2)
    haze = (points.index % 8 == 0) & (points["classification"] == 1)
    points.loc[haze, "height"] += 12
    points.loc[haze, "classification"] = 20
    return points.assign(z=clouds.slope(points["x"], points["y"]) + points["height"])


def fitted(folder, points, crs=None, file_crs=clouds.CRS, **lidar):
    """Run a project whose basal area follows both the canopy's height and the elevation."""
    clouds.write(folder / "cloud.laz", points, crs=file_crs)
    east, north = np.indices((5, 5)).reshape(2, -1) * 30 + 20
    noise = np.random.default_rng(0).normal(0, 0.5, 25)
    plots = {"x": clouds.WEST + east, "y": clouds.SOUTH + north, "radius_m": 11.3}
    plots["basal_area"] = 10 + north / 8 + east / 12 + noise
    pd.DataFrame(plots).to_csv(folder / "plots.csv", index_label="plot_id")
    project = write_project(
        folder,
        crs=crs,
        lidar={"files": ["cloud.laz"], "classes": {"ignore": [20]}} | lidar,
        plots={"file": "plots.csv"},
        model={"attributes": ["basal_area"], "folds": 3},
    )
    with no_report():
        return standwise.run(project, HERE)


@pytest.fixture(scope="module")
def first(points, tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("first"), points)


def applied(first, lidar, out, model=None, **options):
    with no_report():
        model = model or first.folder / "model.json"
        return standwise.apply(model, lidar, out, compute=HERE, **options)


def mean(results):
    return results.totals["mean"].iloc[0]


def test_the_projects_classes_hold_unless_their_role_is_given(first, tmp_path):
    cloud, model = first.folder.parent / "cloud.laz", first.folder / "model.json"
    with no_report():
        words = ["apply", model, cloud, "--out", tmp_path / "a", "--classes", "ground=2"]
        main([*map(str, words), "--workers", "1"])
    totals = pd.read_csv(tmp_path / "a/totals.csv")
    assert totals["mean"].iloc[0] == pytest.approx(mean(first), rel=1e-3)
    with_haze = applied(first, cloud, tmp_path / "b", classes={"ignore": [7]})
    assert mean(with_haze) != pytest.approx(mean(first), rel=0.03)


def test_an_earlier_releases_model_takes_its_settings_from_the_record_beside_it(first, tmp_path):
    model = replace(standwise.load_model(first.folder / "model.json"), classes=None)
    save_model(model, old := tmp_path / "model.json")
    cloud = first.folder.parent / "cloud.laz"
    assert any("earlier release" in n for n in applied(first, cloud, tmp_path / "a", old).notes)
    shutil.copy(first.folder / "run.json", tmp_path)
    assert mean(applied(first, cloud, tmp_path / "b", old)) == pytest.approx(mean(first))


def test_normalised_heights_are_noticed_in_clouds_in_their_metrics_and_in_part(
    first, points, tmp_path
):
    flat = clouds.write(tmp_path / "flat.laz", points.assign(z=points["height"]))
    told = applied(first, flat, tmp_path / "told", heights="above-ground")
    untold = applied(first, flat, tmp_path / "untold")
    of_metrics = applied(first, tmp_path / "untold/metrics.tif", tmp_path / "metrics")
    of_told = applied(first, tmp_path / "told/metrics.tif", tmp_path / "told_metrics")
    clouds.write(tmp_path / "mixed/raw.laz", points)
    clouds.write(
        tmp_path / "mixed/flat.laz", points.assign(x=points["x"] + 600, z=points["height"])
    )
    mixed = applied(first, tmp_path / "mixed", tmp_path / "mixed_out")
    assert mean(told) == pytest.approx(mean(first), rel=0.05)
    for results in (untold, of_metrics, of_told, mixed):
        assert mean(results) == pytest.approx(mean(told), rel=0.005)
        assert any("shows no terrain" in note for note in results.notes)


def test_a_real_shore_keeps_its_terrain(first, points, tmp_path):
    rise = 0.03 * (points["x"] - clouds.WEST)
    shore = clouds.write(tmp_path / "shore.laz", points.assign(z=points["height"] + rise))
    assert not any("no terrain" in note for note in applied(first, shore, tmp_path / "a").notes)


@pytest.mark.parametrize("heights", ["elevation", "above-ground"])
def test_a_model_of_normalised_lidar_takes_elevations(points, tmp_path, heights):
    rough = np.random.default_rng(0).normal(0, 0.03, len(points))
    first = fitted(tmp_path, points.assign(z=points["height"] + rough), heights=heights)
    raw = clouds.write(tmp_path / "raw.laz", points)
    assert mean(applied(first, raw, tmp_path / "a")) == pytest.approx(mean(first), rel=0.01)
    assert mean(applied(first, tmp_path / "cloud.laz", tmp_path / "b")) == pytest.approx(
        mean(first), rel=1e-3
    )


def test_the_projects_unit_of_z_serves_files_that_state_none(points, tmp_path):
    first = fitted(tmp_path, points.assign(z=points["z"] / 0.3048006), crs="EPSG:25832+6360")
    again = applied(first, tmp_path / "cloud.laz", tmp_path / "a")
    assert mean(again) == pytest.approx(mean(first))
    metres = clouds.write(tmp_path / "m.laz", points, 6, "1.4", crs="EPSG:25832+5783")
    assert mean(applied(first, metres, tmp_path / "b")) == pytest.approx(mean(first), rel=0.01)


def test_the_projects_terrain_serves_the_lidar_that_it_lies_under(points, tmp_path):
    north, east = np.indices((90, 90)) * 2 - 9
    level = clouds.slope(clouds.WEST + east, clouds.SOUTH + SIDE - north)
    place = rasterio.Affine(2, 0, clouds.WEST - 10, 0, -2, clouds.SOUTH + SIDE + 10)
    layout = "GTiff", 90, 90, 1, clouds.CRS, place, "float32"
    with rasterio.open(tmp_path / "dtm.tif", "w", *layout) as raster:
        raster.write(level, 1)
    first = fitted(tmp_path, points, ground="dtm.tif")
    again = applied(first, tmp_path / "cloud.laz", tmp_path / "a")
    assert any("dtm.tif" in note for note in again.notes)
    assert mean(again) == pytest.approx(mean(first))
    far = clouds.write(tmp_path / "far.laz", points.assign(x=points["x"] + 900))
    assert any("terrain rasters" in note for note in applied(first, far, tmp_path / "b").cautions)
