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

ONE_WORKER = Compute(workers=1)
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


def run_project(folder, points, crs=None, file_crs=clouds.CRS, **lidar):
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
        return standwise.run(project, ONE_WORKER)


@pytest.fixture(scope="module")
def original(points, tmp_path_factory):
    """The results of the run whose model is applied."""
    return run_project(tmp_path_factory.mktemp("original"), points)


def applied(original, lidar, out, model=None, **options):
    """Apply the original run's model, or another, to some lidar."""
    with no_report():
        model = model or original.folder / "model.json"
        return standwise.apply(model, lidar, out, compute=ONE_WORKER, **options)


def mean(results):
    """Return the mean basal area of the whole area."""
    return results.totals["mean"].iloc[0]


def test_the_projects_classes_hold_unless_their_role_is_given(original, tmp_path):
    cloud, model = original.folder.parent / "cloud.laz", original.folder / "model.json"
    with no_report():
        arguments = ["apply", model, cloud, "--out", tmp_path / "a", "--classes", "ground=2"]
        main([*map(str, arguments), "--workers", "1"])
    totals = pd.read_csv(tmp_path / "a/totals.csv")
    assert totals["mean"].iloc[0] == pytest.approx(mean(original), rel=1e-3)
    with_haze = applied(original, cloud, tmp_path / "b", classes={"ignore": [7]})
    assert mean(with_haze) != pytest.approx(mean(original), rel=0.03)


def test_a_run_is_not_replaced_by_another_model_or_other_lidar(original, points, tmp_path):
    folder = shutil.copytree(original.folder, tmp_path / "results")
    before = {path: path.read_bytes() for path in folder.glob("*.*") if path.is_file()}
    other_model = shutil.copy(folder / "model.json", tmp_path / "other.json")
    other_cloud = clouds.write(tmp_path / "other.laz", points[::2])
    own_model, own_cloud = folder / "model.json", original.folder.parent / "cloud.laz"
    for model, cloud in ((other_model, own_cloud), (own_model, other_cloud)):
        with pytest.raises(standwise.InputError, match="holds the results of a run"):
            applied(original, cloud, folder, model)
    assert {path: path.read_bytes() for path in before} == before


def test_an_earlier_releases_model_takes_its_settings_from_the_record_beside_it(original, tmp_path):
    model = replace(standwise.load_model(original.folder / "model.json"), classes=None)
    save_model(model, old := tmp_path / "model.json")
    cloud = original.folder.parent / "cloud.laz"
    assert any(
        "earlier release" in note for note in applied(original, cloud, tmp_path / "a", old).notes
    )
    shutil.copy(original.folder / "run.json", tmp_path)
    assert mean(applied(original, cloud, tmp_path / "b", old)) == pytest.approx(mean(original))


def test_normalised_heights_are_noticed_in_clouds_in_their_metrics_and_in_part(
    original, points, tmp_path
):
    flat = clouds.write(tmp_path / "flat.laz", points.assign(z=points["height"]))
    declared = applied(original, flat, tmp_path / "declared", heights="above-ground")
    undeclared = applied(original, flat, tmp_path / "undeclared")
    of_metrics = applied(original, tmp_path / "undeclared/metrics.tif", tmp_path / "metrics")
    of_declared = applied(
        original, tmp_path / "declared/metrics.tif", tmp_path / "declared_metrics"
    )
    clouds.write(tmp_path / "mixed/raw.laz", points)
    clouds.write(
        tmp_path / "mixed/flat.laz", points.assign(x=points["x"] + 600, z=points["height"])
    )
    mixed = applied(original, tmp_path / "mixed", tmp_path / "mixed_out")
    assert mean(declared) == pytest.approx(mean(original), rel=0.05)
    for results in (undeclared, of_metrics, of_declared, mixed):
        assert mean(results) == pytest.approx(mean(declared), rel=0.005)
        assert any("shows no terrain" in note for note in results.notes)


def test_a_real_shore_keeps_its_terrain(original, points, tmp_path):
    rise = 0.03 * (points["x"] - clouds.WEST)
    shore = clouds.write(tmp_path / "shore.laz", points.assign(z=points["height"] + rise))
    assert not any("no terrain" in note for note in applied(original, shore, tmp_path / "a").notes)


@pytest.mark.parametrize("heights", ["elevation", "above-ground"])
def test_a_model_of_normalised_lidar_takes_elevations(points, tmp_path, heights):
    rough = np.random.default_rng(0).normal(0, 0.03, len(points))
    original = run_project(tmp_path, points.assign(z=points["height"] + rough), heights=heights)
    raw = clouds.write(tmp_path / "raw.laz", points)
    assert mean(applied(original, raw, tmp_path / "a")) == pytest.approx(mean(original), rel=0.01)
    assert mean(applied(original, tmp_path / "cloud.laz", tmp_path / "b")) == pytest.approx(
        mean(original), rel=1e-3
    )


def test_the_projects_unit_of_z_serves_files_that_state_none(points, tmp_path):
    original = run_project(
        tmp_path, points.assign(z=points["z"] / 0.3048006), crs="EPSG:25832+6360"
    )
    again = applied(original, tmp_path / "cloud.laz", tmp_path / "a")
    assert mean(again) == pytest.approx(mean(original))
    metres = clouds.write(tmp_path / "m.laz", points, 6, "1.4", crs="EPSG:25832+5783")
    assert mean(applied(original, metres, tmp_path / "b")) == pytest.approx(
        mean(original), rel=0.01
    )


def test_the_projects_terrain_serves_the_lidar_that_it_lies_under(points, tmp_path):
    north, east = np.indices((90, 90)) * 2 - 9
    level = clouds.slope(clouds.WEST + east, clouds.SOUTH + SIDE - north)
    place = rasterio.Affine(2, 0, clouds.WEST - 10, 0, -2, clouds.SOUTH + SIDE + 10)
    layout = "GTiff", 90, 90, 1, clouds.CRS, place, "float32"
    with rasterio.open(tmp_path / "dtm.tif", "w", *layout) as raster:
        raster.write(level, 1)
    original = run_project(tmp_path, points, ground="dtm.tif")
    again = applied(original, tmp_path / "cloud.laz", tmp_path / "a")
    assert any("dtm.tif" in note for note in again.notes)
    assert mean(again) == pytest.approx(mean(original))
    far = clouds.write(tmp_path / "far.laz", points.assign(x=points["x"] + 900))
    assert any(
        "terrain rasters" in note for note in applied(original, far, tmp_path / "b").cautions
    )
