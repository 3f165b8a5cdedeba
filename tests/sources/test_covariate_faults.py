"""Images with fill, with alpha bands, and wholly or partly on another scale."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from projects import no_report, read_band, write_project
from rasterio.enums import ColorInterp
from scipy.ndimage import gaussian_filter

import standwise
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.io.sheets.placement import Target
from standwise.notes import Findings
from standwise.sources.covariates import Band, Covariate
from standwise.workflow.inputs.covariates import covariates_for

CRS, WEST, NORTH, SIDE = "EPSG:25832", 440_000, 5_300_000, 48
GRID = Grid(CRS, 20.0, WEST // 20, NORTH // 20, SIDE, SIDE)
ROW, COLUMN = np.indices(GRID.shape)
CELLS = Cells(GRID, ROW.ravel(), COLUMN.ravel())
ONE_WORKER = Compute(workers=1)
CORNER, FRAME = ROW + COLUMN < 20, (ROW % 44 < 4) | (COLUMN % 44 < 4)


def write(path, bands, dtype="float32", names=(), alpha=False):
    """Write a GeoTIFF on the grid, whose last band may be labelled alpha."""
    bands, place = np.array(bands, ndmin=3).astype(dtype), Affine(20, 0, WEST, 0, -20, NORTH)
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], CRS, place, dtype) as raster:
        if alpha:
            raster.colorinterp = [*raster.colorinterp[:-1], ColorInterp.alpha]
        raster.write(bands)
        for number, name in enumerate(names, 1):
            raster.set_band_description(number, name)
    return path


def read(path, count):
    """Return the cells' values, as a model of so many bands reads them."""
    bands = tuple(Band(f"b{n}", n, "") for n in range(1, count + 1))
    needed = [Covariate(path.name, bands, count)]
    on_plots = pd.DataFrame(np.nan, [0], needed[0].columns)
    target = Target(CRS, None, shapely.box(*GRID.bounds))
    (raster,) = covariates_for(needed, on_plots, [path], target, 1.0, Findings())
    return raster.at_cells(CELLS, None).to_numpy().T.reshape(count, *GRID.shape)


def noise(count, low=30, high=200):
    """Return so many bands of random whole numbers."""
    return np.random.default_rng(0).integers(low, high, (count, *GRID.shape)).astype(float)


@pytest.mark.parametrize("border", [CORNER, FRAME])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(
    ("dtype", "low", "scale"), [("uint8", 1, 1), ("int16", 90, 9), ("float32", -40, 2**-8)]
)
def test_a_border_of_zeros_is_a_gap(tmp_path, border, count, dtype, low, scale):
    values = noise(count, low) * scale
    values[values == 0] = scale
    path = write(tmp_path / "a.tif", values * ~border, dtype)
    np.testing.assert_allclose(read(path, count), np.where(border, np.nan, values))


def test_each_date_of_a_stack_has_its_own_border(tmp_path):
    values = noise(2) * ~np.array([CORNER, CORNER[::-1]])
    np.testing.assert_allclose(
        read(write(tmp_path / "a.tif", values), 2), np.where(values, values, np.nan)
    )


def test_true_zeros_stay_data(tmp_path):
    rng = np.random.default_rng(0)
    maps = {
        "fading share": np.clip((ROW + COLUMN - 20) / 50, 0, 1),
        "patchy share": np.clip(gaussian_filter(rng.normal(size=GRID.shape), 3) * 9, 0, 1),
        "share by stand": np.kron(rng.integers(0, 4, (8, 8)), np.ones((6, 6))) / 4,
        "presence": ~CORNER,
    }
    for name, values in maps.items():
        read_back = read(write(tmp_path / "a.tif", values), 1)[0]
        np.testing.assert_allclose(read_back, values, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("count", "dtype"), [(3, "uint8"), (1, "uint16"), (4, "uint16"), (2, "float32")]
)
def test_an_alpha_band_marks_gaps(tmp_path, count, dtype):
    values, hidden = noise(count), (abs(ROW - 20) < 5) & (COLUMN > 9)
    path = write(tmp_path / "a.tif", [*values, 255 * ~hidden], dtype, alpha=True)
    np.testing.assert_allclose(read(path, count), np.where(hidden, np.nan, values))


def test_near_infrared_that_is_labelled_alpha_is_data(tmp_path):
    values = noise(4)
    values[3, 20:24, 20:24] = 0  # a pond
    path = write(tmp_path / "a.tif", values, "uint8", alpha=True)
    np.testing.assert_allclose(read(path, 4), values)
    np.testing.assert_allclose(read(path, 3), values[:3], err_msg="a model that had three bands")


def forest(seed, broadleaved=0.5):
    """Return metrics, a red and a near infrared band, and the conifers' basal area."""
    rng = np.random.default_rng(seed)

    def by_stand(values):
        return np.kron(values, np.ones((6, 6)))

    height = by_stand(rng.uniform(12, 30, (8, 8))) + rng.normal(0, 1, GRID.shape)
    cover = by_stand(rng.uniform(60, 95, (8, 8))) + rng.normal(0, 2, GRID.shape)
    share = by_stand(rng.beta(2 * broadleaved, 2 - 2 * broadleaved, (8, 8)))
    red = 700 - 4 * cover + 120 * share + rng.normal(0, 30, GRID.shape)
    nir = 2300 - 15 * height + 1400 * share + rng.normal(0, 120, GRID.shape)
    cover[:6, :6], height[:6, :6], red[:6, :6], nir[:6, :6] = 0, 0, 1500, 3900  # a clearcut
    return [height, cover], np.array([red, nir]), 0.02 * height * cover * (1 - share)


def run(folder, image=None, west_only=False):
    """Run a project of eight north-south stands with an image, by default a sound one."""
    metrics, sound, truth = forest(0)
    write(folder / "metrics.tif", metrics, names=["p90", "cover"])
    write(folder / "image.tif", sound if image is None else image, names=["red", "nir"])
    rng = np.random.default_rng(1)
    chosen = rng.choice(np.flatnonzero((COLUMN < 30) | (not west_only)), 70, replace=False)
    x, y = GRID.centres(CELLS.row[chosen], CELLS.column[chosen])
    plots = {"x": x, "y": y, "area_m2": 300, "basal_area": truth.ravel()[chosen]}
    pd.DataFrame(plots).to_csv(folder / "plots.csv", index_label="plot_id")
    west = WEST + 120 * np.arange(8)
    strips = gpd.GeoSeries(shapely.box(west, NORTH - 960, west + 120, NORTH), crs=CRS)
    strips.rename_axis("stand_id").reset_index().to_file(folder / "stands.gpkg")
    project = write_project(
        folder,
        crs=CRS,
        lidar={"rasters": ["metrics.tif"]},
        plots={"file": "plots.csv"},
        stands={"file": "stands.gpkg"},
        model={"attributes": ["basal_area"], "folds": 3},
    )
    project.write_text(project.read_text() + '\n[[covariates]]\nfile = "image.tif"\n')
    with no_report():
        return standwise.run(project, ONE_WORKER)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The results of a run with a sound image."""
    return run(tmp_path_factory.mktemp("original"))


def applied(original, folder, metrics, image):
    """Apply the original run's model to other metrics and another image."""
    folder.mkdir(exist_ok=True)
    lidar = write(folder / "metrics.tif", metrics, names=["p90", "cover"])
    options = {"covariates": write(folder / "new.tif", image, names=["red", "nir"])}
    options["stands"] = original.folder.parent / "stands.gpkg"
    with no_report():
        model = original.folder / "model.json"
        return standwise.apply(model, lidar, folder / "out", compute=ONE_WORKER, **options)


def flagged(results):
    """Return the positions of the stands that are flagged for a covariate."""
    return np.flatnonzero(results.stands["flag"].str.contains("covariate")).tolist()


def mapped(results):
    """Return the map of basal area."""
    return read_band(results.folder / "maps/basal_area.tif")


@pytest.mark.parametrize(
    ("faulty", "stands"),
    [(COLUMN >= 0, [*range(8)]), (COLUMN >= 39, [6, 7]), (CORNER[::-1], [0, 1, 2])],
)
@pytest.mark.parametrize(("gain", "offset"), [(1, 1000), (1, -1000), (2.75, 0)])
def test_apply_leaves_an_image_out_where_it_is_on_another_scale(
    original, tmp_path, faulty, stands, gain, offset
):
    metrics, image, _ = forest(5)
    wrong = applied(
        original, tmp_path / "a", metrics, np.where(faulty, image * gain + offset, image)
    )
    clouded = applied(original, tmp_path / "b", metrics, np.where(faulty, np.nan, image))
    np.testing.assert_allclose(mapped(wrong)[faulty], mapped(clouded)[faulty], rtol=1e-5)
    assert np.isclose(mapped(wrong), mapped(clouded), rtol=1e-5).mean() > 0.95
    assert flagged(wrong) == stands
    assert any("new.tif is far beyond" in caution for caution in wrong.cautions)


@pytest.mark.parametrize(("broadleaved", "light"), [(0.15, 1), (0.9, 1), (0.5, 1.12), (0.5, 0.9)])
def test_a_sound_image_of_a_different_forest_is_used(original, tmp_path, broadleaved, light):
    metrics, image, _ = forest(7, broadleaved)
    results = applied(original, tmp_path, metrics, image * light)
    assert not any("without the covariate" in note for note in results.notes)
    assert not flagged(results) and not flagged(original)


@pytest.mark.parametrize("west_only", [True, False])
def test_run_leaves_out_the_part_of_a_mosaic_that_has_an_offset(tmp_path, west_only):
    image, east = forest(0)[1], COLUMN >= 33
    results = {}
    for name, added in {"offset": 1000, "clouded": np.nan}.items():
        (tmp_path / name).mkdir()
        results[name] = run(tmp_path / name, np.where(east, image + added, image), west_only)
    assert flagged(results["offset"]) == [5, 6, 7]
    kept = COLUMN != 32
    np.testing.assert_allclose(*(mapped(result)[kept] for result in results.values()), rtol=1e-5)
