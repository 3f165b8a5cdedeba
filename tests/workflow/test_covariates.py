"""Covariates on plots and cells, in a run, and with a saved model."""

import json
from types import SimpleNamespace
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from projects import no_report, read_band, write_project
from pyproj import Transformer

from standwise import load_model
from standwise.cli import main
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.models.bootstrap import _resamples
from standwise.sources import pixels
from standwise.sources.covariates import Band, Covariate, CovariateRaster
from standwise.workflow.apply import apply
from standwise.workflow.check import check
from standwise.workflow.check_text import describe_audit
from standwise.workflow.run import run

CRS, WEST, NORTH, SIDE = "EPSG:25832", 440_000, 5_300_000, 30
GRID = Grid(CRS, 20.0, WEST // 20, NORTH // 20, SIDE, SIDE)
CELLS = Cells(GRID, *np.indices(GRID.shape).reshape(2, -1))
ON_GRID = Affine(20, 0, WEST, 0, -20, NORTH)
ONE_WORKER = Compute(workers=1)


def write(path, bands, place=ON_GRID, crs=CRS, names=(), dtype="float32", nodata=None):
    """Write a GeoTIFF, by default on the grid of the cells."""
    bands = np.array(bands, dtype, ndmin=3)
    size = bands.shape[::-1]
    with rasterio.open(path, "w", "GTiff", *size, crs, place, dtype, nodata) as raster:
        raster.write(bands)
        for number, name in enumerate(names, 1):
            raster.set_band_description(number, name)
    return path


def source(path, crs=CRS, bands=1):
    """Return a file as a covariate with bands named b1, b2 and so on."""
    bands = tuple(Band(f"b{n}", n, "") for n in range(1, bands + 1))
    return CovariateRaster(Covariate(path.name, bands, len(bands)), path, crs, CRS, 1.0)


def boxes(cells):
    """Return the outlines of some cells."""
    x, y = cells.grid.centres(cells.row, cells.column)
    return shapely.box(x - 10, y - 10, x + 10, y + 10)


def as_plots(cells):
    """Return square plots that coincide with these cells."""
    x, y = cells.grid.centres(cells.row, cells.column)
    return pd.DataFrame({"x": x, "y": y, "area_m2": 400.0, "outline": boxes(cells)})


@pytest.mark.parametrize(
    ("crs", "pixel"),
    [
        (CRS, Affine.scale(7, -11)),
        (CRS, Affine.rotation(25) @ Affine.scale(30, 30)),
        ("EPSG:4326", Affine.scale(2e-4, -1e-4)),
        ("EPSG:3035", Affine.scale(10, -10)),
    ],
)
def test_plots_and_cells_take_exact_area_weighted_means(tmp_path, monkeypatch, crs, pixel):
    monkeypatch.setattr(pixels, "MAX_TILE_SIDE", 16)
    rng, to_raster = np.random.default_rng(0), Transformer.from_crs(CRS, crs, always_xy=True)
    centre, values = to_raster.transform(WEST + 300, NORTH - 300), rng.random((100, 100))
    place = Affine.translation(*centre) @ pixel @ Affine.translation(-50, -50)
    raster = source(write(tmp_path / "a.tif", values, place, crs), crs)
    cells = CELLS.take(rng.choice(len(CELLS), 25, replace=False))
    row, column = np.indices(values.shape).reshape(2, -1)
    squares = gpd.GeoSeries(shapely.box(column, row, column + 1, row + 1))
    squares = squares.affine_transform(place.to_shapely()).set_crs(crs).to_crs(CRS).to_numpy()
    areas = shapely.area(shapely.intersection(boxes(cells)[:, None], squares))
    means = raster.at_cells(cells, None)
    np.testing.assert_allclose(means["b1"], areas @ values.ravel() / areas.sum(1), atol=1e-4)
    pd.testing.assert_frame_equal(raster.at_plots(as_plots(cells)).predictors, means)


def test_pixels_of_a_degree(tmp_path):
    values = np.arange(180 * 360).reshape(180, 360)
    path = write(tmp_path / "a.tif", values, Affine(1, 0, -180, 0, -1, 90), "EPSG:4326")
    means = source(path, "EPSG:4326").at_cells(CELLS, None)
    np.testing.assert_allclose(means["b1"], values[90 - 48, 180 + 8])


@pytest.mark.parametrize(
    ("fill", "dtype", "nodata"),
    [
        (7, "uint8", 7),
        (np.nan, "float32", None),
        (-9999, "int16", None),
        (-3.4028e38, "float32", None),
        (0, "uint16", None),
    ],
)
def test_a_cell_needs_values_on_half_its_area(tmp_path, fill, dtype, nodata):
    values = np.full((3, 4, 12), 5.0)
    values[:, :, 3:7] = fill
    path = write(
        tmp_path / "a.tif", values, ON_GRID @ Affine.scale(0.25), dtype=dtype, nodata=nodata
    )
    raster = source(path, bands=3).with_zero_fill(np.array([[WEST, NORTH]]))
    means = raster.at_cells(CELLS.take(slice(4)), None)
    np.testing.assert_allclose(means["b2"], [5, np.nan, 5, np.nan])


def test_categories_give_their_shares_and_a_class_that_no_plot_has_is_a_gap(tmp_path):
    codes = [[1, 1, 30, 30, 4, 4], [1, 30, 30, 30, 4, 4]]
    raster = source(write(tmp_path / "a.tif", codes, ON_GRID @ Affine.scale(0.5), dtype="uint8"))
    raster = raster.with_classes_of(as_plots(CELLS.take(slice(1))))
    expected = pd.DataFrame({"b1=1": [0.75, 0, np.nan], "b1=30": [0.25, 1, np.nan]})
    pd.testing.assert_frame_equal(raster.at_cells(CELLS.take(slice(3)), None), expected)


@pytest.fixture(scope="module")
def land(tmp_path_factory):
    """Metrics, an image of the share of spruce with its western fifth in cloud, and plots."""
    folder, rng = tmp_path_factory.mktemp("land"), np.random.default_rng(0)
    height, cover = rng.uniform(15, 30, GRID.shape), rng.uniform(60, 100, GRID.shape)
    share = np.kron(rng.random((10, 10)), np.ones((3, 3)))
    truth = 0.02 * height * cover * share * rng.lognormal(0, 0.1, GRID.shape)
    image = rng.normal([0.1 + 0.1 * share, 0.5 - 0.3 * share], 0.005)
    image[:, :, :6] = np.nan
    write(folder / "metrics.tif", [height, cover], names=["p90", "cover"])
    write(folder / "image.tif", image, names=["red", "nir"])
    write(folder / "soil.tif", rng.integers(1, 4, GRID.shape), dtype="uint8")
    chosen = rng.choice(len(CELLS), 80, replace=False)
    plots = as_plots(CELLS.take(chosen)).drop(columns="outline").assign(area_m2=300)
    plots.assign(basal_area=truth.ravel()[chosen]).to_csv(
        folder / "plots.csv", index_label="plot_id"
    )
    x, y = np.indices((5, 5)).reshape(2, -1) * 120 + [[WEST + 60], [NORTH - 600]]
    stands = gpd.GeoSeries(shapely.box(x - 60 * (x == x.min()), y, x + 120, y + 120), crs=CRS)
    stands.rename_axis("stand_id").reset_index().to_file(folder / "stands.gpkg")
    return SimpleNamespace(folder=folder, truth=truth, image=image)


def project(land, folder, *covariates, **model):
    """Write a project on the land, with the settings of each covariate."""
    files = land.folder
    path = write_project(
        folder,
        crs=CRS,
        lidar={"rasters": [files / "metrics.tif"]},
        plots={"file": files / "plots.csv"},
        stands={"file": files / "stands.gpkg"},
        model={"attributes": ["basal_area"], "folds": 3} | model,
    )
    with path.open("a") as file:
        for settings in covariates:
            file.write("\n[[covariates]]\n")
            file.writelines(
                f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items()
            )
    return path


def mapped(folder):
    """Return the maps of basal area and of its standard error."""
    return [read_band(folder / "maps" / f"basal_area{part}.tif") for part in ("", "_se")]


def rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


@pytest.mark.parametrize("method", ["auto", "knn", "spatial", "ridge"])
def test_an_image_helps_and_under_cloud_the_map_is_that_without_it(land, tmp_path, method):
    with no_report(), patch("standwise.models.bootstrap._resamples", few_resamples):
        bare = run(project(land, tmp_path / "a", method=method), ONE_WORKER)
        helped = run(
            project(land, tmp_path / "b", {"file": land.folder / "image.tif"}, method=method),
            ONE_WORKER,
        )
    (without, without_se), (mean, se), truth = (
        mapped(bare.folder),
        mapped(helped.folder),
        land.truth,
    )
    np.testing.assert_allclose(mean[:, :6], without[:, :6], rtol=1e-5)
    np.testing.assert_allclose(se[:, :6], without_se[:, :6], rtol=1e-5)
    assert rmse((mean - truth)[:, 6:]) < 0.6 * rmse((without - truth)[:, 6:])
    assert rmse(se[:, 6:]) < 0.8 * rmse(se[:, :6])
    errors = helped.stands["basal_area_se"]
    assert errors[:5].mean() > 1.3 * errors[5:].mean()
    assert len(helped.tables["plot_predictions"]) == len(bare.tables["plot_predictions"])
    assert any(
        "180 of 900 cells are predicted without the covariate" in note for note in helped.notes
    )


def few_resamples(member, resamples, seed):
    """Return only three bootstrap samples, to save time."""
    return list(_resamples(member, 3, seed))


@pytest.fixture(scope="module")
def finished(land, tmp_path_factory):
    """The results of a run with the image and the soil classes."""
    both = (
        {"file": land.folder / "image.tif"},
        {"file": land.folder / "soil.tif", "categorical": True},
    )
    return run(project(land, tmp_path_factory.mktemp("run"), *both), ONE_WORKER)


def applied(land, finished, out, *covariates):
    """Apply the finished run's model to the same land, with these covariate files."""
    model, files = finished.folder / "model.json", land.folder
    with no_report():
        options = {"stands": files / "stands.gpkg", "covariates": covariates, "compute": ONE_WORKER}
        return apply(model, [files / "metrics.tif"], out, **options)


def test_apply_finds_the_bands_in_files_of_other_names_and_order(land, finished, tmp_path):
    files, image = land.folder, write(tmp_path / "new.tif", land.image[::-1], names=["nir", "red"])
    arguments = [
        "apply",
        finished.folder / "model.json",
        files / "metrics.tif",
        "--out",
        tmp_path / "out",
    ]
    arguments += ["--stands", files / "stands.gpkg", "--covariates", files / "soil.tif", image]
    with no_report():
        main([*map(str, arguments), "--workers", "1"])
    np.testing.assert_allclose(mapped(tmp_path / "out"), mapped(finished.folder), rtol=1e-5)
    assert "values of image.tif, soil.tif" in finished.report.read_text(encoding="utf-8")


def test_a_saved_model_says_what_it_needs(land, finished, tmp_path):
    soil = land.folder / "soil.tif"
    with pytest.raises(InputError, match=r"image.tif \(red, nir\); soil.tif.*--covariates"):
        applied(land, finished, tmp_path)
    with pytest.raises(InputError, match="has 3 bands"):
        applied(land, finished, tmp_path, write(tmp_path / "a.tif", np.ones((3, 9, 9))), soil)
    with pytest.raises(InputError, match="different scales"):
        applied(land, finished, tmp_path, write(tmp_path / "b.tif", land.image * 1e4), soil)
    shifted = applied(
        land, finished, tmp_path / "c", write(tmp_path / "c.tif", land.image + 0.1), soil
    )
    assert any("beyond the range" in caution for caution in shifted.cautions)
    model = load_model(finished.folder / "model.json")
    with pytest.raises(InputError, match="red, nir, soil=1"):
        model.predict(pd.DataFrame({"p90": [20.0], "cover": [80.0]}))


def test_apply_maps_land_that_a_covariate_misses(land, finished, tmp_path):
    far = write(tmp_path / "far.tif", land.image, Affine.translation(9000, 0) @ ON_GRID)
    results = applied(land, finished, tmp_path / "out", far, land.folder / "soil.tif")
    assert any("900 of 900 cells are predicted without" in note for note in results.notes)
    assert results.stands["basal_area_se"].notna().all()


def test_check_reports_covariates_under_names_that_are_free(land, tmp_path):
    image, unnamed = land.folder / "image.tif", write(tmp_path / "s2.tif", land.image, crs=None)
    listed = [{"file": image, "bands": ["nir"]}, {"file": unnamed}]
    listed.append({"file": unnamed, "bands": ["cover", "nir"]})
    audit = check(project(land, tmp_path, *listed, predictors=["p90", "nir"]))
    columns = [facts["columns"] for facts in audit.facts["covariates"].values()]
    assert audit.ok
    assert columns == [["nir"], ["s2_1", "s2_2"], ["s2_cover", "s2_nir"]]
    assert "image.tif, a covariate in ETRS89" in describe_audit(audit)
    assert any("No CRS is recorded in s2.tif" in note for note in audit.notes)


@pytest.mark.parametrize(
    ("raster", "settings", "message"),
    [
        ({"place": Affine.translation(9000, 0) @ ON_GRID}, {}, "values on 0 of the 80 plots"),
        ({"crs": "EPSG:4326"}, {}, "values on 0 of the 80 plots"),
        ({"crs": "EPSG:32633"}, {"categorical": True}, "values on 0 of the 80 plots"),
        ({}, {"categorical": True}, "must be whole numbers"),
        ({}, {"bands": ["a", "b", "c"]}, "has 3 names, and a.tif has 2 bands"),
        ({}, {"file": "absent.tif"}, "does not exist"),
        ({}, {"file": "project.toml"}, "Cannot read the raster"),
    ],
)
def test_a_covariate_that_cannot_serve_stops_the_run(land, tmp_path, raster, settings, message):
    path = write(tmp_path / "a.tif", land.image, **raster)
    with pytest.raises(InputError, match=message):
        run(project(land, tmp_path, {"file": path} | settings), ONE_WORKER)
