"""Terrain rasters that are wrong in part, or saved in other ways, against the true terrain."""

import numpy as np
import pandas as pd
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

from standwise.errors import InputError
from standwise.io.files import fingerprint
from standwise.sources.clouds import tasks
from standwise.workflow.measure import Surfaces, measure_plots, open_lidar

# The centres of pixels of 2 m, from 10 m outside a forest of 240 by 80 m.
EAST, NORTH = np.meshgrid(np.arange(-9.0, 250, 2), np.arange(89.0, -10, -2))


def rolling(x, y):
    return slope(x, y) - 260 + 3 * np.sin((x - WEST) / 25) * np.cos((y - SOUTH) / 18)


TRUE_TERRAIN = rolling(WEST + EAST, SOUTH + NORTH)
FAULTS = {
    "a metre low": TRUE_TERRAIN - 1,
    "half a metre high": TRUE_TERRAIN + 0.5,
    "zeros in the east": np.where(EAST > 87, 0, TRUE_TERRAIN),
    "a seam and a hole of zeros": np.where(
        (EAST == 61) | (np.hypot(EAST - 30, NORTH) < 9), 0, TRUE_TERRAIN
    ),
    "a tile in another datum": TRUE_TERRAIN + 47 * (EAST > 133),
    "a tile a little low": TRUE_TERRAIN - 1.5 * (EAST < 71),
    "a corner far too low": TRUE_TERRAIN - 16 * ((EAST < 31) & (NORTH < 25)),
    "flattened": np.where(EAST > 150, 50, TRUE_TERRAIN),
    "tilted": TRUE_TERRAIN + (EAST > 100) * (2 + EAST / 50),
}


def write_raster(path, levels, columns=slice(0, None)):
    corner = WEST - 10 + 2 * columns.start, SOUTH + 90
    transform = rasterio.Affine(2, 0, corner[0], 0, -2, corner[1])
    part = levels[:, columns]
    path.parent.mkdir(exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", *part.shape[::-1], 1, CRS, transform, "float32"
    ) as raster:
        raster.write(part, 1)
    return path


def wide_forest(is_classified=True, **settings):
    points = forest(width=240, terrain=rolling, **{"ground_share": 0.3} | settings)
    return points if is_classified else points.assign(classification=1)


def errors_and_notes(points, terrain, tmp_path):
    """Return the terrain's absolute errors from 3 m inside the edge, and the notes as one text."""
    path = write(tmp_path / "a.laz", points)
    measured = measure(path, tmp_path / "cache", surfaces=Surfaces(True), ground=terrain)
    with rasterio.open(measured.write_surfaces(tmp_path)[0]) as raster:
        levels = raster.read(1)
        x, y = np.reshape(raster.xy(*np.indices(levels.shape)), (2, *levels.shape))
    return abs(levels - rolling(x, y))[3:-3, 3:-3], " ".join(measured.notes)


@pytest.mark.parametrize("is_classified", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_raster_gives_the_true_ground(tmp_path, fault, is_classified):
    terrain = write_raster(tmp_path / "dtm.tif", FAULTS[fault])
    errors, notes = errors_and_notes(wide_forest(is_classified), terrain, tmp_path)
    assert errors.max() < 1
    assert errors.mean() < 0.05
    assert "The terrain raster dtm.tif" in notes


def test_the_note_names_the_tile_its_offset_and_its_place(tmp_path):
    write_raster(tmp_path / "dtm/west.tif", TRUE_TERRAIN, slice(0, 90))
    write_raster(tmp_path / "dtm/east.tif", TRUE_TERRAIN + 1.2, slice(90, None))
    errors, notes = errors_and_notes(wide_forest(), tmp_path / "dtm", tmp_path)
    assert errors.max() < 0.05
    assert "east.tif was corrected by -1.2 m" in notes
    assert "X 500600 to 500700, Y 5400400 to 5400600" in notes
    assert "west.tif" not in notes


@pytest.mark.parametrize("is_classified", [True, False])
@pytest.mark.parametrize("ground_share", [0, 0.001, 0.01])
@pytest.mark.parametrize(("base", "depth"), [(0.5, 29), (15, 5), (1, 2)])
def test_a_sound_raster_stays_under_dense_vegetation(
    tmp_path, base, depth, ground_share, is_classified
):
    points = wide_forest(is_classified, density=4, ground_share=ground_share)
    above = np.where(points["height"] > 0, base + points["height"] * depth / 30, 0)
    points["z"] += above - points["height"]
    errors, notes = errors_and_notes(
        points, write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN), tmp_path
    )
    assert errors.max() < 0.05
    assert "terrain raster" not in notes


def test_a_sound_raster_stays_under_a_smooth_photogrammetric_canopy(tmp_path):
    points = wide_forest(False, ground_share=1)
    points["z"] += 18 + 3 * np.sin(points["x"] / 6) * np.sin(points["y"] / 7)
    terrain = write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN)
    assert cells_of(write(tmp_path / "a.laz", points), tmp_path, ground=terrain)["cover"].min() > 99


def test_an_offset_is_corrected_under_canopy_that_hides_the_ground(tmp_path):
    points = wide_forest()
    points = points[(points["height"] > 8) | ~(points["x"] - WEST).between(80, 130)]
    errors, _ = errors_and_notes(
        points, write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN - 1.5), tmp_path
    )
    assert errors.max() < 0.05


def test_zeros_under_canopy_alone_are_no_data(tmp_path):
    terrain = write_raster(tmp_path / "dtm.tif", np.where(EAST > 180, 0, TRUE_TERRAIN))
    measured = measure(
        write(tmp_path / "a.laz", wide_forest(ground_share=0)), tmp_path, ground=terrain
    )
    assert by_centre(measured).index.unique("x").max() == 170
    assert "the lidar has no ground either" in " ".join(measured.notes)


@pytest.mark.parametrize("rise", [47, -150])
def test_a_raster_far_from_a_cloud_without_ground_is_refused(tmp_path, rise):
    terrain = write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN + rise)
    with pytest.raises(InputError, match="vertical datum"):
        cells_of(write(tmp_path / "a.laz", wide_forest(ground_share=0)), tmp_path, ground=terrain)


@pytest.mark.parametrize("is_classified", [True, False])
def test_any_tiling_and_plots_give_one_answer(tmp_path, monkeypatch, is_classified):
    points = wide_forest(is_classified, density=1)
    points = points[((points[["x", "y"]] % 20).round(2) != 0).all(axis=1)]
    points["z"] += np.random.default_rng(0).exponential(0.05, len(points)).round(2)
    terrain = write_raster(
        tmp_path / "dtm.tif", np.where(EAST > 190, 0, TRUE_TERRAIN - 1.5 * (EAST > 69))
    )
    untiled = cells_of(write(tmp_path / "a.laz", points), tmp_path, ground=terrain)
    tiles = write_tiles(tmp_path / "in", points.sample(frac=1, random_state=0), [33, 150], [47], 6)
    monkeypatch.setattr(tasks, "WINDOW_BYTES", 1e6)
    assert_frame_equal(cells_of(tiles, tmp_path, ground=terrain), untiled)
    outline = shapely.box(WEST + 60, SOUTH + 40, WEST + 80, SOUTH + 60)
    plot = circles((70, 50)).assign(outline=outline)
    for ground in ("auto", terrain):  # the first leaves too little in the cache for the second
        on_plot = measure_plots(open_lidar(tiles, ground=ground), plot, CORE, cache=tmp_path / "c")
    np.testing.assert_allclose(on_plot[list(CORE)].iloc[0], untiled.loc[(70, 50)], rtol=1e-6)


@pytest.mark.parametrize(
    ("order", "csv_options"),
    [
        (["y", "x"], {"sep": " ", "header": False}),
        (["x", "y"], {"sep": ",", "header": True}),
        (["z"], {"sep": ";", "decimal": ",", "header": False, "encoding": "utf-8-sig"}),
        (["y", "x"], {"sep": "\t", "decimal": ",", "header": True, "lineterminator": "\r\n"}),
    ],
)
def test_a_folder_of_xyz_tiles_is_a_raster(tmp_path, order, csv_options):
    path = write(tmp_path / "a.laz", wide_forest(ground_share=0))
    lines = pd.DataFrame(
        {"x": WEST + EAST.ravel(), "y": SOUTH + NORTH.ravel(), "z": TRUE_TERRAIN.ravel()}
    )
    (tmp_path / "dgm").mkdir()
    for is_east, tile in lines[1:].sort_values(order).groupby(lines["x"] > WEST + 100):
        tile.to_csv(
            tmp_path / "dgm" / ("b.XYZ" if is_east else "a.xyz"), index=False, **csv_options
        )
    expected = cells_of(path, tmp_path, ground=write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN))
    assert_frame_equal(cells_of(path, tmp_path, ground=tmp_path / "dgm"), expected, atol=1e-3)


def test_xyz_that_is_no_grid_is_refused(tmp_path):
    path = write(tmp_path / "a.laz", points := wide_forest())
    points[["x", "y", "z"]].to_csv(tmp_path / "points.xyz", index=False)
    with pytest.raises(InputError, match=r"points\.xyz do not lie on a regular grid"):
        open_lidar(path, ground=tmp_path / "points.xyz")
    (tmp_path / "words.xyz").write_text("no\nterrain\n")
    with pytest.raises(InputError, match="an X, a Y and a Z"):
        open_lidar(path, ground=tmp_path / "words.xyz")


def write_vrt(path, source):
    path.write_text(
        f'<VRTDataset rasterXSize="130" rasterYSize="50"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{WEST - 10}, 2, 0, {SOUTH + 90}, 0, -2</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source.name}</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def test_a_change_behind_nested_vrts_invalidates_the_cache(tmp_path):
    path = write(tmp_path / "a.laz", wide_forest(ground_share=0))
    tile = write_raster(tmp_path / "dtm.tif", TRUE_TERRAIN)
    mosaic = write_vrt(tmp_path / "outer.vrt", write_vrt(tmp_path / "inner.vrt", tile))
    before, digest = by_centre(measure(path, tmp_path / "c", ground=mosaic)), fingerprint(mosaic)
    assert measure(path, tmp_path / "c", ground=mosaic).measured_blocks == 0
    write_raster(tile, TRUE_TERRAIN - 3)
    after = by_centre(measure(path, tmp_path / "c", ground=mosaic))
    np.testing.assert_allclose(after["height_max"], before["height_max"] + 3, atol=1e-3)
    assert fingerprint(mosaic) != digest


@pytest.mark.parametrize(
    ("case", "ground"), [("terrain_filled_with_zero", "terrain.tif"), ("terrain_xyz_folder", "dgm")]
)
def test_known_faulty_rasters_give_the_right_heights(shared, tmp_path, case, ground):
    folder = shared / "cases/more" / case
    cells = cells_of(folder / "cloud.laz", tmp_path, ground=folder / ground)
    from_lidar_ground = cells_of(folder / "cloud.laz", tmp_path)
    assert cells["p90"].mean() == pytest.approx(from_lidar_ground["p90"].mean(), abs=0.03)
    assert cells["p90"].mean() == pytest.approx(16.8, rel=0.01)
