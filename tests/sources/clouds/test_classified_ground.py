"""Ground that is classified, or taken from rasters, against the true terrain."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from clouds import (
    CORE,
    CRS,
    SOUTH,
    WEST,
    by_centre,
    cells_of,
    circles,
    forest,
    measure,
    slope,
    write,
    write_tiles,
)
from pandas.testing import assert_frame_equal
from rasterio.transform import from_origin, xy

from standwise.errors import InputError
from standwise.project.lidar import LidarSettings
from standwise.sources.clouds import tasks
from standwise.workflow.measure import Surfaces, measure_plots, open_lidar

FOOT = 0.3048
NAMES = (*CORE, "elevation")


def rolling(x, y):
    return slope(x, y) + 3 * np.sin((x - WEST) / 25) * np.cos((y - SOUTH) / 18)


def cliff(x, y):
    return slope(x, y) + 20 * (x - WEST + 0.3 * (y - SOUTH) > 75)


def unclassified(points):
    return points.assign(classification=1)


def within(points, west, south, east, north):
    """Return which points are in a box, given in metres from the forest's corner."""
    return (points["x"] - WEST).between(west, east) & (points["y"] - SOUTH).between(south, north)


def terrain_errors(sources, tmp_path, truth, **settings):
    """Return the terrain's absolute errors from 3 m inside the edge, and the measured cells."""
    measured = measure(sources, tmp_path / "cache", surfaces=Surfaces(True), **settings)
    with rasterio.open(measured.write_surfaces(tmp_path)[0]) as raster:
        terrain = raster.read(1)
        x, y = np.reshape(raster.xy(*np.indices(terrain.shape)), (2, *terrain.shape))
    return abs(terrain - truth(x, y))[3:-3, 3:-3], measured


@pytest.mark.parametrize(("density", "ground_share"), [(0.5, 0.4), (4, 0.15), (10, 0.02)])
def test_the_ground_is_classified_under_trees(tmp_path, density, ground_share):
    points = forest(terrain=rolling, density=density, ground_share=ground_share)
    errors, measured = terrain_errors(
        write(tmp_path / "a.laz", unclassified(points)), tmp_path, rolling
    )
    assert np.sqrt(np.mean(errors**2)) < 0.15
    assert f"classified, as the files have none there: {len(points):,}." in " ".join(measured.notes)


def test_sparse_returns_under_a_closed_and_even_canopy_are_the_ground(tmp_path):
    points = forest(terrain=slope, density=4, ground_share=0.015)
    points["z"] += np.where(points["height"] > 0, 15 - points["height"] * 5 / 6, 0)
    errors, _ = terrain_errors(write(tmp_path / "a.laz", unclassified(points)), tmp_path, slope)
    assert np.quantile(errors, 0.9) < 0.1


@pytest.mark.parametrize(("low", "high"), [(-50, -5), (-15, -5)])
def test_low_noise_does_not_seed_the_ground(tmp_path, low, high):
    noise = forest(5, terrain=rolling, ground_share=1)[:240]
    noise["z"] += np.linspace(low, high, len(noise))
    points = unclassified(pd.concat([forest(terrain=rolling, ground_share=0.4), noise]))
    errors, _ = terrain_errors(write(tmp_path / "a.laz", points), tmp_path, rolling)
    assert errors.max() < 1


def test_a_cliff_keeps_its_edge(tmp_path):
    points = unclassified(forest(terrain=cliff, density=4, ground_share=0.3))
    errors, _ = terrain_errors(write(tmp_path / "a.laz", points), tmp_path, cliff)
    assert np.mean(errors < 0.2) > 0.96


def test_a_large_roof_is_neither_ground_nor_canopy(tmp_path):
    points = forest(width=200, depth=160, terrain=slope, ground_share=0.4)
    points.loc[within(points, 50, 30, 145, 115), "z"] = 335
    errors, measured = terrain_errors(
        write(tmp_path / "a.laz", unclassified(points)), tmp_path, slope
    )
    assert np.quantile(errors, 0.99) < 0.2
    assert by_centre(measured).query("60 < x < 140 and 40 < y < 100")["cover"].tolist() == [0] * 12


def test_water_is_open_ground(tmp_path):
    def shore(x, y):
        return 300 + 0.3 * np.maximum(abs(x - WEST - 60) - 35, 0)

    points = forest(terrain=shore, ground_share=0.3)
    points.loc[is_lake := within(points, 25, 0, 95, 80), "z"] = 300
    path = write(tmp_path / "a.laz", unclassified(points[~is_lake | (points.index % 30 == 0)]))
    errors, measured = terrain_errors(path, tmp_path, shore)
    assert np.nanquantile(errors, 0.99) < 0.3
    assert by_centre(measured).query("40 < x < 80")["cover"].tolist() == [0] * 8


@pytest.mark.parametrize("density", [0.5, 2, 8])
@pytest.mark.parametrize("depth", [5, 28])
def test_canopy_alone_is_refused(tmp_path, density, depth):
    points = forest(terrain=slope, density=density, ground_share=0)
    points["z"] -= points["height"] * (1 - depth / 30)
    with pytest.raises(InputError, match=r"No ground can be found .*a\.laz.*terrain rasters"):
        cells_of(write(tmp_path / "a.laz", points), tmp_path)


@pytest.mark.parametrize("canopy_from_m", [60, 140])
def test_beside_delivered_ground_canopy_alone_is_no_data(tmp_path, canopy_from_m):
    def level(x, y):
        return np.full_like(x, 300)

    points = forest(width=200, terrain=level, ground_share=0.4)
    points["z"] += np.where(points["height"] > 0, 15 - points["height"] * 5 / 6, 0)
    points = points[(points["height"] > 0) | (points["x"] < WEST + canopy_from_m)]
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert cells.index.unique("x").max() == canopy_from_m + 10
    np.testing.assert_allclose(cells["height_max"], 20, atol=0.2)


@pytest.mark.parametrize("ground_rule", ["height >= 0", "height > 25", "intensity < 100"])
def test_a_plainly_wrong_ground_class_is_replaced(tmp_path, ground_rule):
    points = forest(terrain=rolling, ground_share=0.3)
    path = write(tmp_path / "a.laz", points.assign(classification=1 + points.eval(ground_rule)))
    measured = measure(path, tmp_path / "cache")
    assert_frame_equal(
        by_centre(measured), cells_of(write(tmp_path / "b.laz", unclassified(points)), tmp_path)
    )
    assert "classified anew" in " ".join(measured.notes)
    assert "classified" not in " ".join(measure(path, tmp_path / "cache", ground="delivered").notes)


def test_only_the_tiles_without_ground_are_classified(tmp_path):
    points = forest(width=200, terrain=rolling, ground_share=0.3)
    delivered = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    points.loc[points["x"] > WEST + 107, "classification"] = 1
    cells = cells_of(write_tiles(tmp_path / "in", points, [107]), tmp_path)
    assert_frame_equal(cells.query("x < 100"), delivered.query("x < 100"))
    np.testing.assert_allclose(cells["p90"], delivered["p90"], atol=0.15)


@pytest.mark.parametrize(
    ("ground", "ground_rule"),
    [("auto", "height < 0"), ("auto", "height > 25"), ("classify", "height == 0")],
)
def test_any_tiling_and_plots_give_one_answer(tmp_path, monkeypatch, ground, ground_rule):
    points = forest(width=280, depth=100, terrain=rolling, density=1, ground_share=0.3)
    points = points[((points[["x", "y"]] % 20).round(2) != 0).all(axis=1)]
    points = points.assign(classification=1 + points.eval(ground_rule))
    points["z"] += np.random.default_rng(0).exponential(0.1, len(points)).round(2)
    untiled = cells_of(write(tmp_path / "a.laz", points), tmp_path, ground=ground)
    tiles = write_tiles(tmp_path / "in", points.sample(frac=1, random_state=0), [33, 150], [47], 6)
    monkeypatch.setattr(tasks, "WINDOW_BYTES", 1e6)
    assert_frame_equal(cells_of(tiles, tmp_path, ground=ground), untiled)
    plot = circles((70, 50)).assign(
        outline=shapely.box(WEST + 60, SOUTH + 40, WEST + 80, SOUTH + 60)
    )
    for _ in ("measured", "cached"):
        on_plot = measure_plots(open_lidar(tiles, ground=ground), plot, CORE, cache=tmp_path / "c")
        np.testing.assert_allclose(on_plot[list(CORE)].iloc[0], untiled.loc[(70, 50)], rtol=1e-6)


def test_of_unclassified_elevations_and_heights_the_elevations_are_used(tmp_path):
    points = unclassified(forest(width=240, terrain=rolling, ground_share=0.3))
    elevations = write_tiles(tmp_path / "in/raw", points, [60, 140])
    write_tiles(tmp_path / "in/flat", points.eval("z = height"), [130])
    assert_frame_equal(cells_of(tmp_path / "in", tmp_path), cells_of(elevations, tmp_path))


@pytest.mark.parametrize("level", [-4, 1.2, 30])
@pytest.mark.parametrize("prepare", [unclassified, pd.DataFrame.copy])
def test_elevations_on_low_land_are_not_taken_for_heights(tmp_path, level, prepare):
    points = prepare(forest(ground_share=0.3)).eval("z = height")
    points.loc[points["x"] >= WEST + 80, "z"] += level
    tiles = write_tiles(tmp_path / "in", points, [80])
    with pytest.raises(InputError, match=r'returns of tile_1_0\.laz.*heights = "elevation"'):
        cells_of(tiles, tmp_path, heights="above-ground")
    with pytest.raises(InputError, match="not a height"):
        measure_plots(open_lidar(tiles, heights="above-ground"), circles((100, 40)), CORE)


def test_normalised_files_without_low_returns_are_accepted_with_a_note(tmp_path):
    path = write(tmp_path / "a.laz", forest().query("height > 2").eval("z = height"))
    measured = measure(path, tmp_path / "cache", heights="above-ground")
    assert "no return is lower than 2 m" in " ".join(measured.notes)


def write_terrain(
    path, crs=CRS, pixel=2.0, unit_m=1.0, band_unit=None, rise=0, columns=slice(0, 99)
):
    """Write a raster of the true slope around the forest, raised by ``rise`` metres."""
    to_lidar = pyproj.Transformer.from_crs(crs, CRS, always_xy=True)
    x, y = to_lidar.transform(WEST + 60, SOUTH + 40, direction="INVERSE")
    transform = from_origin(x + (columns.start - 50) * pixel, y + 50 * pixel, pixel, pixel)
    shape = (100, columns.stop - columns.start)
    z = slope(*to_lidar.transform(*xy(transform, *np.indices(shape)))).reshape(shape) + rise
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *shape[::-1], 1, crs, transform, "float32") as raster:
        raster.write(z / unit_m, 1)
        raster.units = [band_unit]
    return path


@pytest.mark.parametrize(
    "raster_options",
    [
        {},
        {"crs": "EPSG:4326", "pixel": 3e-5},
        {"crs": "EPSG:25833"},
        {"unit_m": FOOT, "band_unit": "ft"},
        {"unit_m": FOOT, "crs": "+proj=utm +zone=32 +ellps=GRS80 +units=ft", "pixel": 6},
    ],
)
def test_terrain_rasters_give_heights_to_a_cloud_of_canopy(tmp_path, raster_options):
    points = forest(terrain=slope, ground_share=0)
    path = write(tmp_path / "a.laz", points)
    terrain = write_terrain(tmp_path / "dtm.tif", **raster_options)
    normalised = write(tmp_path / "b.laz", points.eval("z = height"))
    heights = ["height_max", "p50"]
    expected = cells_of(normalised, tmp_path, heights="above-ground")[heights]
    np.testing.assert_allclose(
        cells_of(path, tmp_path, ground=terrain)[heights], expected, atol=0.07
    )
    settings = LidarSettings(files=[path], ground=str(terrain))
    catalog = open_lidar(settings.files, ground=settings.ground)
    on_plot = measure_plots(catalog, circles((60, 40)), NAMES)
    assert on_plot["elevation"].item() == pytest.approx(slope(WEST + 60, SOUTH + 40), abs=0.01)


def test_terrain_tiles_join_and_their_gaps_are_no_data(tmp_path):
    path = write(tmp_path / "a.laz", forest(terrain=slope))
    untiled = cells_of(path, tmp_path, ground=write_terrain(tmp_path / "dtm.tif"))
    west = write_terrain(tmp_path / "dtm/west.tif", columns=slice(0, 50))
    east = write_terrain(tmp_path / "dtm/east.tif", columns=slice(50, 99))
    cells = by_centre(measure(path, tmp_path / "cache", ground=tmp_path / "dtm/*.tif"))
    assert_frame_equal(cells, untiled, atol=1e-3)
    with rasterio.open(east, "r+") as raster:
        raster.write(np.full(raster.shape, -9999), 1)
    measured = measure(path, tmp_path / "cache", ground=west.parent)
    assert by_centre(measured).index.unique("x").tolist() == [10, 30, 50]
    assert "the terrain rasters have no data" in " ".join(measured.notes)


@pytest.mark.parametrize("raster_options", [{"rise": 47}, {"rise": -16}, {"unit_m": FOOT}])
@pytest.mark.parametrize("prepare", [unclassified, pd.DataFrame.copy])
def test_terrain_in_another_datum_or_an_undeclared_unit_gives_the_true_ground(
    tmp_path, raster_options, prepare
):
    path = write(tmp_path / "a.laz", prepare(forest(terrain=slope, ground_share=0.3)))
    terrain = write_terrain(tmp_path / "dtm.tif", **raster_options)
    errors, measured = terrain_errors(path, tmp_path, slope, ground=terrain)
    assert errors.max() < 0.3
    assert "The terrain raster dtm.tif" in " ".join(measured.notes)


def test_unusable_ground_settings_are_refused(tmp_path):
    path = write(tmp_path / "a.laz", forest())
    far = write_terrain(tmp_path / "far.tif", columns=slice(900, 999))
    for settings, message in (
        ({"ground": "clasify"}, "must be auto, delivered, classify"),
        ({"ground": "classify", "heights": "above-ground"}, "needs no ground"),
        ({"ground": far}, "nowhere under the lidar"),
        ({"ground": path}, "Cannot read the raster"),
    ):
        with pytest.raises(InputError, match=message):
            open_lidar(path, **settings)
