import numpy as np
import pytest
import rasterio
from rasterio import Affine

from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.metric_rasters import open_rasters
from standwise.io.raster import cell_blocks, write_raster


def all_cells(rasters):
    return rasters.cells_in(rasters.grid, rasters.names)


def write_foreign_raster(
    path, values, corner=(1003.5, 2007.25), size=(10, 10), names=(), **profile
):
    values = np.array(values, ndmin=3)
    profile = {"crs": "EPSG:2154", "dtype": values.dtype} | profile
    transform = Affine(size[0], 0, corner[0], 0, -size[1], corner[1])
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", transform=transform, **shape, **profile) as raster:
        raster.write(values)
        for band, name in enumerate(names, 1):
            raster.set_band_description(band, name)
    return path


@pytest.mark.parametrize("bands", [1, 2, 9])
def test_gdal_reads_back_a_cloud_optimised_geotiff(tmp_path, bands):
    grid = Grid("EPSG:2992", 20, -40, 7000, 700, 530, unit_m=0.3048)
    values = np.random.default_rng(0).integers(0, 9, (bands, *grid.shape)).astype(np.float32)
    values[:, :300, 200:] = np.nan
    names = [f"<b&{n}é>" for n in range(bands)]
    blocks = [
        (grid.window(row, column, 100, 53), values[:, row : row + 100, column : column + 53])
        for column in range(477, -1, -53)
        for row in range(0, 700, 100)
    ]
    write_raster(tmp_path / "a.tif", grid, names, blocks, ["m²/ha"] * bands)
    with rasterio.open(tmp_path / "a.tif") as raster:
        np.testing.assert_array_equal(raster.read(), values)
        assert (raster.crs.to_epsg(), raster.descriptions) == (2992, tuple(names))
        assert raster.units[0] == "m²/ha"
        assert tuple(raster.bounds) == pytest.approx(grid.bounds)
        assert np.isnan(raster.nodata)
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        levels = [None, *range(len(raster.overviews(1)))]
        directories, tiles = (
            [int(raster.get_tag_item(item, "TIFF", 1, level)) for level in levels]
            for item in ("IFD_OFFSET", "BLOCK_OFFSET_0_0")
        )
    # What makes it a COG: directories first, then the images from the smallest up.
    assert len(levels) > 1
    assert directories + tiles[::-1] == sorted(directories + tiles)
    with rasterio.open(tmp_path / "a.tif", overview_level=0) as overview:
        np.testing.assert_array_equal(overview.read(), values[:, ::2, ::2])
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


@pytest.mark.parametrize("side", [300, 30_000])
def test_blocks_may_overlap_and_overhang(tmp_path, side):
    grid = Grid("EPSG:2154", 20, 0, 300_000, side, side)
    values = np.random.default_rng(0).random((2, 310, 310), np.float32)
    is_first = values < 0.5
    blocks = [
        (grid.window(-10, side - 300, 310, 310), np.where(chosen, values, np.nan))
        for chosen in (is_first, ~is_first)
    ]
    write_raster(tmp_path / "a.tif", grid, ["a", "b"], blocks, ["m", "%"])
    with rasterio.open(tmp_path / "a.tif") as raster:
        read_values = raster.read(window=((0, 300), (side - 300, side)))
        assert (raster.descriptions, raster.units) == (("a", "b"), ("m", "%"))
        assert raster.crs.to_epsg() == 2154 and np.isnan(raster.nodata)
    np.testing.assert_array_equal(read_values, values[:, 10:, :300])


@pytest.mark.parametrize("side", [300, 30_000])
@pytest.mark.parametrize("limit", [100, 100_000, 250_000])
def test_a_full_disk_is_an_error(tmp_path, side, limit):
    resource = pytest.importorskip("resource")
    grid = Grid("EPSG:2154", 20, 0, 300_000, side, side)
    blocks = [(grid.window(0, 0, 300, 300), np.random.default_rng(0).random((1, 300, 300), "f4"))]
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, previous_limits[1]))
        try:
            write_raster(tmp_path / "a.tif", grid, ["a"], blocks)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_distant_cells_make_a_small_file(tmp_path):
    grid = Grid("EPSG:2154", 20, 0, 300_000, 25_000, 25_000)
    cells = Cells(grid, np.array([24_999, 0, 1]), np.array([3, 24_999, 24_999]))
    stems = np.array([[1], [2], [np.nan]], np.float32)
    write_raster(tmp_path / "a.tif", grid, ["stems"], cell_blocks(cells, stems))
    assert (tmp_path / "a.tif").stat().st_size < 500_000
    with rasterio.open(tmp_path / "a.tif") as raster:
        read_values = [
            value for (value,) in raster.sample([*cells.centres_m(), (250_000, 5_800_000)])
        ]
    np.testing.assert_array_equal(read_values, [1, 2, np.nan, np.nan])
    again = open_rasters(tmp_path / "a.tif")
    tables = [again.cells_in(window, ["stems"])[1] for window in again.windows(["stems"])]
    assert [table["stems"].tolist() for table in tables] == [[2], [1]]


def test_rasters_of_other_tools_keep_their_own_grid(tmp_path):
    write_foreign_raster(
        tmp_path / "p90.tif", np.array([[5, -9999], [7, 8]], np.int16), nodata=-9999
    )
    write_foreign_raster(
        tmp_path / "rest.tif", [[[1.0, 2.0]], [[3.0, 4.0]]], (1013.5, 2007.25), names="ab"
    )
    rasters = open_rasters(tmp_path)
    cells, table = rasters.cells_in(rasters.grid, ["p90", "b"])
    assert rasters.names == ("p90", "a", "b")
    assert cells.centres_m()[:3].tolist() == [
        [1008.5, 2002.25],
        [1018.5, 2002.25],
        [1028.5, 2002.25],
    ]
    np.testing.assert_array_equal(
        table.T, [[5, np.nan, np.nan, 7, 8], [np.nan, 3, 4, np.nan, np.nan]]
    )
    np.testing.assert_array_equal(
        rasters.grid.locate(*cells.centres_m().T), (cells.row, cells.column)
    )
    assert rasters.grid.bounds == (1003.5, 1987.25, 1033.5, 2007.25)


def test_tiles_of_one_band_are_joined_and_scaled(tmp_path):
    write_foreign_raster(
        tmp_path / "west.tif", np.ones((300, 300)), (0, 0), names=["cover"], crs=None
    )
    east = write_foreign_raster(
        tmp_path / "east.tif", np.full((1, 1), 250, np.uint8), (3000, 0), names=["cover"]
    )
    with rasterio.open(east, "r+") as raster:
        raster.scales = (0.1,)
    cells, table = all_cells(open_rasters(tmp_path, "EPSG:2154"))
    assert table["cover"].sum() == 90_025
    assert cells.centres_m()[table["cover"].idxmax()].tolist() == [3005, -5]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"corner": (1005, 2007.25)}, "do not line up"),
        ({"size": (20, 20)}, "do not line up"),
        ({"size": (10, 12)}, "must be square"),
        ({"crs": "EPSG:25832"}, "different CRSs"),
        ({"crs": None}, "No readable CRS"),
        ({"values": np.ones((2, 1, 1))}, "need a name"),
        ({"names": ["a"]}, "other values"),
    ],
)
def test_rasters_that_do_not_fit_together(tmp_path, other, message):
    write_foreign_raster(tmp_path / "a.tif", [[1.0]])
    write_foreign_raster(tmp_path / "b.tif", **{"values": [[2.0]]} | other)
    with pytest.raises(InputError, match=message) as error:
        all_cells(open_rasters(tmp_path))
    assert "b.tif" in str(error.value)


def test_a_cut_raster_is_named(tmp_path):
    path = write_foreign_raster(tmp_path / "a.tif", np.ones((200, 200)))
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"Cannot read the raster .*a\.tif"):
        all_cells(open_rasters(path))
