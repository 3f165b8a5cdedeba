"""The metrics of cells and plots on canopy rasters."""

import numpy as np
import pandas as pd
import pytest
import shapely
from canopy_rasters import NORTH, WEST, cone_forest, write_canopy, write_tiles
from clusters import local_cluster

from standwise import Compute, measure_lidar
from standwise.errors import InputError, StandwiseError
from standwise.lidar.metrics import MetricOptions
from standwise.sources.canopy import blocks, cells
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.plots import measure_canopy_plots

FOREST = cone_forest(200, 200)
ONE_CORE = Compute(workers=1)


def measure(paths, out, **settings):
    settings = {"metrics": "all", "compute": ONE_CORE} | settings
    return measure_lidar(paths, out, canopy=True, **settings)


def table_of(paths, out, **settings):
    places, table = measure(paths, out, **settings).table()
    return table.set_index(list((places.centres_m() - (WEST, NORTH)).T))


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return write_canopy(tmp_path_factory.mktemp("canopy") / "chm.tif", FOREST)


@pytest.fixture(scope="module")
def whole(raster):
    return table_of(raster, raster.parent / "out")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 70**2)


def test_metrics_are_the_statistics_of_a_cells_pixels(raster, whole):
    mosaic = CanopyMosaic.open(raster)
    pixels = mosaic.heights(mosaic.grid)[40:60, 100:120].astype(float)
    canopy, cell = pixels[pixels > 1.5], whole.loc[110, -50]
    assert cell["p90"] == pytest.approx(np.percentile(canopy, 90))
    assert cell["height_sd"] == pytest.approx(canopy.std(ddof=1))
    assert cell["cover"] == pytest.approx(100 * len(canopy) / 400)
    assert cell["share_10_to_20"] == pytest.approx(np.mean((pixels >= 10) & (pixels < 20)))
    assert {"returns", "cover_all", "intensity_mean", "elevation"}.isdisjoint(whole)


@pytest.mark.parametrize("pixel", [0.5, 1, 2])
def test_each_tree_of_an_orchard_is_counted_once(tmp_path, pixel):
    """Trees stand 8 m apart, so that some tops lie on the rims of cells."""
    y, x = (np.indices((int(160 / pixel),) * 2) + 0.5) * pixel
    reach = np.hypot((x - 3.2 + 4) % 8 - 4, (y - 3.2 + 4) % 8 - 4)
    path = write_canopy(tmp_path / "chm.tif", (22 - 1.5 * reach).astype("float32"), pixel)
    table = table_of(path, tmp_path / "out", heights="above-ground")
    assert table["top_density"].mean() == pytest.approx(1e4 / 64, rel=0.01)
    assert table["top_height_mean"].mean() == pytest.approx(22, abs=0.7)


@pytest.mark.parametrize("cell_m", [20, 26.5])
def test_cells_depend_on_neither_tiles_nor_blocks(tmp_path, raster, monkeypatch, cell_m):
    expected = table_of(raster, tmp_path / "whole", cell_m=cell_m)
    monkeypatch.setattr(blocks, "BLOCK_PIXELS", 70**2)
    tiles = write_tiles(tmp_path / "tiles", FOREST, 67, buffer=3)
    tiled = table_of(tiles, tmp_path / "out", cell_m=cell_m)
    pd.testing.assert_frame_equal(tiled, expected, check_exact=True)


def test_workers_and_a_cluster_give_the_same_cells(tmp_path, raster, whole, small_blocks):
    on_workers = table_of(raster, tmp_path / "workers", compute=Compute(workers=2))
    pd.testing.assert_frame_equal(on_workers, whole, check_exact=True)
    with local_cluster(tmp_path) as (address, _):
        on_cluster = table_of(raster, tmp_path / "cluster", compute=Compute(scheduler=address))
    pd.testing.assert_frame_equal(on_cluster, whole, check_exact=True)


def test_a_stopped_run_resumes_and_a_changed_tile_is_measured_again(
    tmp_path, whole, small_blocks, monkeypatch
):
    tiles, out, done = write_tiles(tmp_path / "tiles", FOREST, 50), tmp_path / "out", []

    def stopping(*arguments):
        if len(done) == 5:
            raise StandwiseError("stopped")
        done.append(blocks.measure_canopy_block(*arguments))
        return done[-1]

    with monkeypatch.context() as patch, pytest.raises(StandwiseError, match="stopped"):
        patch.setattr(cells, "measure_canopy_block", stopping)
        measure(tiles, out)
    resumed = measure(tiles, out)
    assert resumed.measured_blocks == len(resumed.entries) - 5
    pd.testing.assert_frame_equal(table_of(tiles, out), whole, check_exact=True)
    write_canopy(tiles / "0_0.tif", FOREST[:50, :50] / 2)
    assert 0 < measure(tiles, out).measured_blocks < len(resumed.entries) / 2
    assert table_of(tiles, out).loc[(10, -10), "p90"] < 0.6 * whole.loc[(10, -10), "p90"]


def test_a_square_plot_has_the_metrics_of_its_cell(raster, whole):
    square = shapely.box(WEST + 100, NORTH - 60, WEST + 120, NORTH - 40)
    places = {"x": WEST + np.array([110, 3, 900]), "y": NORTH - 50, "area_m2": 400.0}
    plots = pd.DataFrame(places | {"outline": [square, None, None]})
    table = measure_canopy_plots(CanopyMosaic.open(raster), plots, list(whole), MetricOptions())
    assert table["status"].tolist() == ["ok", "partly covered", "off the lidar"]
    assert table.iloc[0, 1:].tolist() == pytest.approx(whole.loc[110, -50].tolist(), rel=1e-5)
    assert table.iloc[1:, 1:].isna().all(axis=None)


def test_a_surface_and_its_terrain_give_the_slope_too(tmp_path, whole):
    south, east = np.indices(FOREST.shape) + 0.5
    ground = (600 + 0.3 * east + 0.4 * south).astype("float32")
    surface = write_canopy(tmp_path / "dsm.tif", FOREST + ground)
    table = table_of(surface, tmp_path / "out", ground=write_canopy(tmp_path / "dtm.tif", ground))
    assert table["p90"].tolist() == pytest.approx(whole["p90"].tolist(), abs=0.01)
    assert table["slope"].tolist() == pytest.approx([np.degrees(np.arctan(0.5))] * 100, abs=0.01)
    assert table.loc[(110, -50), "elevation"] == pytest.approx(600 + 33 + 20, abs=0.01)
    assert table.loc[(110, -50), "aspect"] == pytest.approx(360 - 36.87, abs=0.1)


def test_a_raster_with_many_empty_pixels_is_still_covered(tmp_path):
    fine = cone_forest(200, 200, pixel=0.5)
    sparse = np.where(np.random.default_rng(3).random(fine.shape) < 0.6, np.nan, fine)
    full, thinned = (
        table_of(write_canopy(tmp_path / f"{name}.tif", values, 0.5), tmp_path / name)
        for name, values in (("full", fine), ("sparse", sparse))
    )
    assert thinned.index.equals(full.index)
    assert thinned["p90"].tolist() == pytest.approx(full["p90"].tolist(), abs=0.5)
    assert thinned["cover"].tolist() == pytest.approx(full["cover"].tolist(), abs=3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": ["p90", "intensity_mean"]}, "'intensity_mean': it needs the intensities"),
        ({"metrics": ["slope"]}, "heights show no terrain"),
        ({"metrics": "layers"}, "below the canopy's surface"),
        ({"cell_m": 1}, "too small for pixels"),
        ({"ground": "classify"}, "No ground can be classified"),
        ({"canopy_unit": "cm"}, "would be 0.3 m high"),
    ],
)
def test_what_a_raster_cannot_give_is_refused_with_the_reason(tmp_path, raster, settings, message):
    with pytest.raises(InputError, match=message):
        measure(raster, tmp_path, **settings)


def test_two_surveys_of_one_place_are_refused(tmp_path):
    write_canopy(tmp_path / "chm/2012.tif", FOREST)
    write_canopy(tmp_path / "chm/2020.tif", cone_forest(200, 200, seed=1))
    with pytest.raises(InputError, match="one survey only"):
        measure(tmp_path / "chm", tmp_path / "out")


def test_a_raster_given_as_a_point_cloud_is_recognised(tmp_path, raster):
    with pytest.raises(InputError, match="add --canopy"):
        measure_lidar(raster, tmp_path)
