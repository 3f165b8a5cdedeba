import pickle
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from canopy_rasters import CRS, NORTH, WEST, cone_forest, write_canopy, write_tiles
from scipy.ndimage import label

from standwise.errors import InputError
from standwise.sources.canopy import border
from standwise.sources.canopy.mosaic import CanopyMosaic

FOREST = cone_forest(200, 200)


def heights_of(paths, *arguments, **settings):
    mosaic = CanopyMosaic.open(paths, *arguments, **settings)
    return mosaic.heights(mosaic.grid)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return heights_of(write_canopy(tmp_path_factory.mktemp("plain") / "chm.tif", FOREST))


def test_a_sound_raster_keeps_its_tops_and_nearly_all_its_pixels(plain):
    assert plain.max() == FOREST.max()
    assert (plain >= FOREST).all()
    assert np.mean(plain == FOREST) > 0.97


@pytest.mark.parametrize("pixel", [0.1, 0.3, 1.0, 2.5])
@pytest.mark.parametrize("buffer", [0, 5])
def test_heights_depend_on_neither_tiles_nor_windows(tmp_path, pixel, buffer):
    values = FOREST.copy()
    values[np.random.default_rng(1).random(values.shape) < 0.02] = 90
    whole = heights_of(write_canopy(tmp_path / "whole.tif", values, pixel), unit="m")
    tiles = write_tiles(tmp_path / "tiles", values, 73, pixel, buffer)
    mosaic = pickle.loads(pickle.dumps(CanopyMosaic.open(tiles, unit="m")))
    np.testing.assert_array_equal(mosaic.heights(mosaic.grid), whole)
    window = mosaic.grid.window(11, -4, 23, 30)
    part = mosaic.near(window).heights(window)
    np.testing.assert_array_equal(part[:, 4:], whole[11:34, :26])
    assert np.isnan(part[:, :4]).all()


def test_fine_pixels_are_joined_by_their_highest(tmp_path, plain):
    fine = np.kron(FOREST, np.float32([[1, 0.9], [0, 0.5]]))
    half_metre = heights_of(write_canopy(tmp_path / "half.tif", FOREST, 0.5))
    joined = heights_of(write_canopy(tmp_path / "fine.tif", fine, 0.25))
    np.testing.assert_array_equal(joined, half_metre)


def test_another_grid_takes_the_pixels_under_its_centres(tmp_path, plain):
    mosaic = CanopyMosaic.open(write_canopy(tmp_path / "chm.tif", FOREST))
    grid = mosaic.grid
    finer = replace(grid, cell_m=0.5, west=2 * grid.west, north=2 * grid.north)
    np.testing.assert_array_equal(
        mosaic.heights(finer), np.kron(plain[:100, :100], np.ones((2, 2)))
    )


@pytest.mark.parametrize(
    ("values", "stored", "given"),
    [
        ((FOREST * 100).round().astype("int16"), {}, {}),
        ((FOREST * 100).round().astype("uint16"), {"scale": 0.01}, {}),
        (FOREST * 10, {"unit": "dm"}, {}),
        (FOREST / 0.3048, {"unit": "ft"}, {}),
        (FOREST / 0.3048, {}, {"unit": "ft"}),
        (FOREST / 0.3048, {"unit": "m"}, {"unit": "ft"}),
        (FOREST[::-1], {"transform": rasterio.Affine(1, 0, WEST, 0, 1, NORTH - 200)}, {}),
        (FOREST, {"crs": None}, {"crs": CRS}),
    ],
)
def test_other_units_and_layouts_give_the_same_heights(tmp_path, plain, values, stored, given):
    heights = heights_of(write_canopy(tmp_path / "chm.tif", values, **stored), **given)
    assert np.mean(abs(heights - plain) < 1e-4) > 0.9999


def test_a_crs_in_feet_implies_heights_in_feet(tmp_path, plain):
    path = write_canopy(tmp_path / "chm.tif", FOREST / 0.3048, 1 / 0.3048, crs="EPSG:2992")
    mosaic = CanopyMosaic.open(path)
    assert mosaic.pixel_m == pytest.approx(1)
    assert np.mean(abs(mosaic.heights(mosaic.grid) - plain) < 1e-4) > 0.9999
    assert "feet were taken" in str(mosaic.notes[0])


@pytest.mark.parametrize("fill", [np.nan, -9999, -1, -99, 255, 9999, 65535, -3.4e38, 3.4e38])
def test_undeclared_fill_values_are_no_data(tmp_path, plain, fill):
    values = FOREST.copy()
    values[:, 190:] = fill
    heights = heights_of(write_canopy(tmp_path / "chm.tif", values))
    assert np.isnan(heights[:, 190:]).all()
    np.testing.assert_array_equal(heights[:, :185], plain[:, :185])


@pytest.mark.parametrize("lowest", [0.01, 2])
def test_gaps_are_ground_if_it_is_stored_as_no_data(tmp_path, plain, lowest):
    nodata = 0 if lowest < 1 else -9999
    values = np.where(lowest > FOREST, nodata, FOREST).astype("float32")
    values[:, 150:] = nodata
    heights = heights_of(write_canopy(tmp_path / "chm.tif", values, nodata=nodata))
    np.testing.assert_array_equal(heights[15:-15, 15:135], plain[15:-15, 15:135])
    assert np.isnan(heights[:, 150:]).all()


def test_a_strip_without_data_in_a_closed_canopy_is_no_ground(tmp_path):
    values = np.maximum(FOREST, 2)
    values[:, 40:60] = np.nan
    assert np.isnan(heights_of(write_canopy(tmp_path / "chm.tif", values))[:, 40:60]).all()


def test_spikes_and_pits_leave_the_surface_as_it_was(tmp_path, plain):
    values, draw = FOREST.copy(), np.random.default_rng(2).random(FOREST.shape)
    values[draw < 0.005] += 45
    values[(draw > 0.005) & (draw < 0.007)] = 300
    values[draw > 0.98] = 0
    values[50:52, 50:52] = 80
    heights = heights_of(write_canopy(tmp_path / "chm.tif", values))
    assert np.nanmax(heights) <= plain.max()
    assert np.nanmean(heights) == pytest.approx(plain.mean(), rel=0.01)


def test_a_lone_tree_is_no_spike(tmp_path):
    values = np.zeros((40, 40), "float32")
    values[20:23, 20:23] = 25
    np.testing.assert_array_equal(heights_of(write_canopy(tmp_path / "chm.tif", values)), values)


def with_clearing():
    """Return a closed forest whose crowns reach over its edges, with a clearing in the middle."""
    values = cone_forest(220, 220, trees_per_ha=500)[10:-10, 10:-10]
    values[70:130, 70:130] = 0
    return values


def test_a_frame_of_zeros_is_no_data_but_a_clearing_is_ground(tmp_path):
    values = with_clearing()
    expected = heights_of(write_canopy(tmp_path / "a.tif", np.pad(values, 60, constant_values=-1)))
    mosaic = CanopyMosaic.open(write_canopy(tmp_path / "b.tif", np.pad(values, 60)))
    np.testing.assert_array_equal(mosaic.heights(mosaic.grid), expected)
    assert np.isfinite(expected).sum() == values.size
    assert "border of zeros" in str(mosaic.notes[0])


def test_a_slanting_border_is_the_same_in_any_tiles_and_windows(tmp_path, monkeypatch):
    south, east = np.indices((200, 200)) - 99.5
    is_surveyed = np.maximum(abs(east + south / 2), abs(south - east / 2)) < 80
    values = with_clearing() * is_surveyed
    whole = heights_of(write_canopy(tmp_path / "chm.tif", values))
    assert np.isnan(whole[~is_surveyed]).mean() > 0.99
    assert np.isfinite(whole[is_surveyed]).mean() > 0.98

    monkeypatch.setattr(border, "BLOCK_SIDE", 32)
    mosaic = CanopyMosaic.open(write_tiles(tmp_path / "tiles", values, 45))
    np.testing.assert_array_equal(mosaic.heights(mosaic.grid), whole)
    window = mosaic.grid.window(20, 110, 50, 70)
    np.testing.assert_array_equal(mosaic.near(window).heights(window), whole[20:70, 110:180])


def test_a_field_beside_whole_crowns_is_ground(tmp_path):
    forest = cone_forest(400, 200, trees_per_ha=120)
    groups, _ = label(forest > 0)
    values = forest * ~np.isin(groups, groups[:, :60])
    assert not values[:, :60].any()
    assert values.mean() > 3
    assert np.isfinite(heights_of(write_canopy(tmp_path / "chm.tif", values))).all()


def slope(pixel, side):
    south, east = (np.indices((side, side)) + 0.5) * pixel
    return (600 + 0.3 * east + 0.1 * south).astype("float32")


def test_a_surface_less_a_coarser_terrain_gives_the_heights(tmp_path, plain):
    surface = write_canopy(tmp_path / "dsm.tif", FOREST + slope(1, 200))
    terrain = write_tiles(tmp_path / "dtm", slope(5, 40), 15, pixel=5)
    heights = heights_of(surface, terrain=terrain)
    assert np.mean(abs(heights - plain)[5:-5, 5:-5] < 0.01) > 0.999
    assert not np.isnan(heights).any()


def test_the_terrain_may_be_in_another_crs(tmp_path, plain):
    """This CRS is the same projection as the surface's, with its eastings 100 km greater."""
    shifted = "+proj=tmerc +lon_0=9 +k=0.9996 +x_0=600000 +datum=WGS84 +units=m"
    terrain = write_canopy(tmp_path / "dtm.tif", slope(2, 100), 2, WEST + 100_000, crs=shifted)
    surface = write_canopy(tmp_path / "dsm.tif", FOREST + slope(1, 200))
    assert np.mean(abs(heights_of(surface, terrain=terrain) - plain)[5:-5, 5:-5] < 0.01) > 0.999


@pytest.mark.parametrize(("driver", "suffix"), [("AAIGrid", "asc"), ("HFA", "img"), ("VRT", "vrt")])
def test_other_formats_give_the_same_heights(tmp_path, plain, driver, suffix):
    path = tmp_path / f"copy.{suffix}"
    rasterio.shutil.copy(write_canopy(tmp_path / "chm.tif", FOREST), path, driver=driver)
    np.testing.assert_array_equal(heights_of(path), plain)


@pytest.mark.parametrize(
    ("values", "pixel", "has_terrain", "message"),
    [
        (FOREST + slope(1, 200), 1, False, "look like elevations"),
        (FOREST + 12, 1, False, "look like elevations"),
        (FOREST * 10, 1, False, "no unit is recorded"),
        (FOREST, 10, False, "too coarse"),
        (FOREST, 1, True, "below the terrain"),
        (FOREST + slope(1, 200) - 8, 1, True, "8 m below the terrain"),
        (FOREST + slope(1, 200) + 48, 1, True, "vertical datum"),
    ],
)
def test_rasters_that_would_mislead_are_refused(tmp_path, values, pixel, has_terrain, message):
    terrain = write_canopy(tmp_path / "dtm.tif", slope(1, 200)) if has_terrain else None
    with pytest.raises(InputError, match=message):
        CanopyMosaic.open(write_canopy(tmp_path / "chm.tif", values, pixel), terrain=terrain)


def test_a_changed_tile_changes_only_the_fingerprints_near_it(tmp_path):
    folder = write_tiles(tmp_path, FOREST, 100)
    before = CanopyMosaic.open(folder)
    write_canopy(folder / "0_0.tif", FOREST[:100, :100] / 2, compress="lzw")
    after = CanopyMosaic.open(folder)
    far = before.grid.window(150, 150, 50, 50)
    assert after.fingerprint != before.fingerprint
    assert after.near(far).fingerprint == before.near(far).fingerprint


@pytest.mark.parametrize(
    "name", ["traunstein/canopy_height", "repeat_canopy/cauaxi_2012", "repeat_canopy/la_selva_2019"]
)
def test_real_rasters_keep_their_mean_height(shared, name):
    path = shared / f"data/{name}.tif"
    with rasterio.open(path) as raster:
        stored = raster.read(1, masked=True)
    assert np.nanmean(heights_of(path, CRS)) == pytest.approx(stored.mean(), rel=0.02)
