"""Every command, on the canopy raster of a simulated forest."""

import shutil
import tomllib

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from canopy_rasters import write_canopy
from projects import no_report, read_table, write_project

import standwise
from standwise.cli import main
from standwise.errors import InputError
from standwise.sources.clouds.job import Surfaces

ONE_CORE = standwise.Compute(workers=1)


@pytest.fixture(scope="module")
def rasters(forest, tmp_path_factory):
    folder, surfaces = tmp_path_factory.mktemp("rasters"), Surfaces(True, True)
    tiles = forest.project.parent / "tiles"
    standwise.measure_lidar(tiles, folder, surfaces=surfaces, compute=ONE_CORE)
    return folder


def canopy_project(forest, folder, lidar, **model):
    source = forest.project.parent
    sheets = {name: {"file": source / f"{name}.csv"} for name in ("plots", "trees")}
    stands = {"file": source / "stands.gpkg"}
    model = {"folds": 4, "attributes": ["basal_area"]} | model
    return write_project(folder, lidar=lidar, **sheets, stands=stands, model=model)


def changed(rasters, path, change, pixel=1.0):
    """Write the canopy raster again, with a change of its heights and terrain."""
    with rasterio.open(rasters / "terrain.tif") as raster:
        terrain = raster.read(1)
    with rasterio.open(rasters / "canopy_height.tif") as raster:
        values, (west, _, _, north) = change(raster.read(1), terrain), raster.bounds
        return write_canopy(path, values.astype("float32"), pixel, west, north, raster.crs)


def applied(results, forest, lidar, out, **settings):
    stands, model = forest.project.parent / "stands.gpkg", results.folder / "model.json"
    with no_report():
        found = standwise.apply(model, lidar, out, stands=stands, compute=ONE_CORE, **settings)
    return found.stands["basal_area"].to_numpy()


@pytest.fixture(scope="module")
def results(forest, rasters, tmp_path_factory):
    lidar = {"canopy": [rasters / "canopy_height.tif"]}
    return standwise.run(canopy_project(forest, tmp_path_factory.mktemp("run"), lidar), ONE_CORE)


def test_a_run_finds_the_stands(forest, results):
    stands = results.stands.set_index("stand_id")
    truth = forest.stands.loc[stands.index, "basal_area"]
    assert np.sqrt(np.mean((stands["basal_area"] - truth) ** 2)) < 0.5 * truth.std()
    assert (read_table(results.folder, "plot_metrics")["status"] == "ok").all()
    assert "1 canopy raster in 1 m pixels" in results.report.read_text(encoding="utf-8")
    assert '"canopy rasters"' in (results.folder / "model.json").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "pixel"),
    [
        (lambda heights, _: heights, 1),
        (lambda heights, _: heights * 100, 1),
        (lambda heights, _: np.kron(heights, np.ones((2, 2))), 0.5),
    ],
    ids=["the same", "centimetres", "finer"],
)
def test_the_model_gives_the_same_stands_again(forest, rasters, results, tmp_path, change, pixel):
    raster = changed(rasters, tmp_path / "chm.tif", change, pixel)
    stands = applied(results, forest, raster, tmp_path / "out")
    assert stands == pytest.approx(results.stands["basal_area"].to_numpy(), rel=1e-3)


def test_the_model_serves_its_own_metrics(forest, results, tmp_path):
    stands = applied(results, forest, results.folder / "metrics.tif", tmp_path / "out")
    assert stands == pytest.approx(results.stands["basal_area"].to_numpy(), rel=1e-3)


def test_spikes_and_pits_do_not_change_the_stands(forest, rasters, results, tmp_path):
    def spoil(heights, _):
        draw = np.random.default_rng(0).random(heights.shape)
        return np.select([draw < 0.003, draw < 0.013], [heights + 60, 0 * heights], heights)

    stands = applied(results, forest, changed(rasters, tmp_path / "chm.tif", spoil), tmp_path / "o")
    expected = results.stands["basal_area"].to_numpy()
    assert abs(stands - expected).max() < 0.02 * expected.mean()


def test_the_model_refuses_clouds_and_coarser_rasters(forest, rasters, results, tmp_path):
    with pytest.raises(InputError, match="fitted on canopy rasters, and these are point clouds"):
        applied(results, forest, forest.project.parent / "tiles", tmp_path / "out")
    with pytest.raises(InputError, match="fitted on canopy rasters, and these are point clouds"):
        applied(results, forest, rasters / "metrics.tif", tmp_path / "out")
    coarse = changed(rasters, tmp_path / "chm.tif", lambda heights, _: heights[::2, ::2], 2)
    with pytest.raises(InputError, match="pixels of 2 m, and the model's had 1 m"):
        applied(results, forest, coarse, tmp_path / "out")


def test_a_model_of_point_clouds_refuses_a_canopy_raster(forest, rasters, tmp_path):
    lidar = {"files": [forest.project.parent / "tiles"]}
    with no_report():
        results = standwise.run(canopy_project(forest, tmp_path, lidar, method="knn"), ONE_CORE)
    for canopy in (True, False):
        with pytest.raises(InputError, match="fitted on point clouds, and these are canopy"):
            applied(results, forest, rasters / "canopy_height.tif", tmp_path / "out", canopy=canopy)


def test_a_model_of_a_surface_serves_that_surface_and_heights(forest, rasters, tmp_path):
    surface = changed(rasters, tmp_path / "dsm.tif", np.add)
    lidar = {"canopy": [surface], "ground": rasters / "terrain.tif"}
    with no_report():
        results = standwise.run(canopy_project(forest, tmp_path, lidar), ONE_CORE)
    expected = results.stands["basal_area"].to_numpy()
    assert applied(results, forest, surface, tmp_path / "again") == pytest.approx(expected)
    on_heights = applied(results, forest, rasters / "canopy_height.tif", tmp_path / "heights")
    assert on_heights.mean() == pytest.approx(expected.mean(), rel=0.05)
    assert "shows no terrain" in (tmp_path / "heights/run.json").read_text(encoding="utf-8")


def test_compare_ranks_models_of_the_rasters_metrics(forest, rasters, tmp_path):
    project = canopy_project(forest, tmp_path, {"canopy": [rasters / "canopy_height.tif"]})
    table = '[compare]\npredictors = [["p30", "p90", "cover"], ["top_density"]]\nk = [3]\n'
    project.write_text(f"{project.read_text(encoding='utf-8')}\n{table}", encoding="utf-8")
    scores = standwise.compare(project, ONE_CORE).scores
    assert {("p30", "p90", "cover"), ("top_density",)} <= set(scores["predictors"])


def test_check_says_why_a_predictor_cannot_be_had(forest, rasters, tmp_path):
    lidar = {"canopy": [rasters / "canopy_height.tif"]}
    audit = standwise.check(canopy_project(forest, tmp_path, lidar, predictors=["cover_all"]))
    assert len(audit.errors) == 1 and "below the canopy's surface" in audit.errors[0]


@pytest.mark.parametrize("is_surface", [False, True])
def test_init_drafts_a_project_that_passes_its_check(forest, rasters, tmp_path, is_surface):
    for name in ("plots.csv", "trees.csv"):
        shutil.copy(forest.project.parent / name, tmp_path)
    shutil.copy(forest.project.parent / "stands.gpkg", tmp_path)
    shutil.copy(rasters / "terrain.tif", tmp_path / "site_DTM.tif")
    name, change = ("site_dsm.tif", np.add) if is_surface else ("a.tif", lambda heights, _: heights)
    changed(rasters, tmp_path / name, change)
    draft = standwise.init(tmp_path)
    lidar = tomllib.loads(draft.path.read_text(encoding="utf-8"))["lidar"]
    assert lidar == {"canopy": [name]} | ({"ground": "site_DTM.tif"} if is_surface else {})
    assert standwise.check(draft.path).ok


def test_the_commands_take_canopy(forest, rasters, tmp_path, capsys):
    def command(name, *options):
        lidar, out = str(rasters / "canopy_height.tif"), str(tmp_path / name)
        return main([name, lidar, "--canopy", "--out", out, "--workers", "1", *options])

    command("plan", "--plots", "10")
    assert len(read_table(tmp_path / "plan", "planned_plots")) == 10
    command("delineate", "--mean-ha", "2")
    drawn = gpd.read_file(tmp_path / "delineate/stands.gpkg")
    with rasterio.open(rasters / "canopy_height.tif") as raster:
        covered_ha = np.isfinite(raster.read(1)).sum() / 1e4
    assert drawn["area_ha"].sum() == pytest.approx(covered_ha, rel=0.05)
    command("metrics", "--plots", str(forest.project.parent / "plots.csv"))
    assert read_table(tmp_path / "metrics", "plot_metrics")["cover"].between(0, 100).all()
    with pytest.raises(SystemExit):
        command("layers")
    assert "shows only its top" in capsys.readouterr().err
