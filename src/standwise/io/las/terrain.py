"""Open and sample the terrain rasters that a user gives in place of the lidar's ground returns.

The rasters may be in any CRS and unit. They are interpolated bilinearly. Each raster gives a sum of
weighted elevations and the sum of its weights, so a point between two tiles can draw on both.

*Fill* is a value that stands for no data. A *tick* is 0.1 mm. A *patch* is one of the small squares
into which ``standwise.cloud`` sorts returns, and a *frame* is the box of patches being worked on.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Transformer

from standwise.cloud import PATCH, TICKS, Box, TerrainSample
from standwise.errors import InputError
from standwise.grid import Grid
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files, raster_files
from standwise.io.las.crs import FOOT, US_SURVEY_FOOT, Reference, split_crs, unit_of
from standwise.io.las.xyz import opened_xyz
from standwise.io.metric_rasters import opened_raster

if TYPE_CHECKING:
    from rasterio.windows import Window

MIN_ELEVATION_M, MAX_ELEVATION_M = -500, 9000
"""Elevations beyond these are fill values, declared or not."""
NEAR_ZERO_M = 2
"""A zero is a true elevation, and not fill, if a pixel beside it is not zero but is this near."""
WINDOW_MARGIN_PIXELS = 2
"""Interpolation needs one pixel around a point, and the test for fill needs one more."""
XYZ_SUFFIX = ".xyz"
BAND_UNITS_M = {
    **dict.fromkeys(["m", "metre", "meter", "metres", "meters"], 1.0),
    **dict.fromkeys(["ft", "foot", "feet"], FOOT.metres),
    **dict.fromkeys(["us survey foot", "us-ft", "ftus", "foot_us"], US_SURVEY_FOOT.metres),
    "cm": 0.01,
}
BAND_PIXELS = 2**19
"""A grid is interpolated in bands of rows with about so many cells, or pixels."""
MIN_GRID_WEIGHT = 0.2
"""A cell has an elevation if this share of the terrain around it has one, as a corner's does."""
POSITION_DECIMALS = 6
"""Positions in pixels are rounded, so that they do not depend on where a tile begins."""
MESH_POINTS = 9
"""A raster's extent is reprojected by a mesh with this many points along each side."""


@dataclass(frozen=True)
class TerrainRaster:
    """One raster of elevations."""

    path: Path
    stamps: tuple[tuple[int, ...], ...]
    """The size and times of change of every file that it is read from, for the cache's key."""
    crs: str
    z_unit_m: float
    box: Box
    """A box around the raster, in ticks of the lidar's CRS."""


@dataclass(frozen=True)
class TerrainRasters:
    """The rasters under a survey. This implements ``standwise.cloud.TerrainModel``."""

    files: tuple[TerrainRaster, ...]
    crs: str
    unit_m: float
    """The CRS of the lidar, and its unit in metres."""

    @property
    def paths(self) -> list[Path]:
        """The paths of the raster files."""
        return [file.path for file in self.files]

    def sample(self, frame: Box, x: NDArray, y: NDArray) -> Iterator[TerrainSample]:
        """Yield each raster's sample at some points, given in ticks from the corner of a frame.

        The frame must consist of whole patches.
        """
        for number, file in enumerate(self.files):
            if not frame.meets(np.array(file.box)):
                continue
            near = np.flatnonzero(file.box.seen_from(frame).holds(x, y))
            if not len(near):
                continue
            with _open_raster(file.path) as raster:
                to_pixels = ~raster.transform
                row, column = self._pixel_positions(file, to_pixels, frame, x[near], y[near])
                total, weight, fill_weight = _bilinear_sums(raster, file.z_unit_m, row, column)
            yield TerrainSample(number, near, total, weight, fill_weight)

    def on_grid(self, grid: Grid) -> NDArray[np.float32]:
        """Return the elevation in metres at the centre of each cell of a grid, or else NaN."""
        box, sums = Box.of_bounds(grid.bounds, self.unit_m), np.zeros((2, *grid.shape))
        x, y = grid.centres(np.arange(grid.rows), np.arange(grid.columns))
        for file in (file for file in self.files if box.meets(np.array(file.box))):
            with _open_raster(file.path) as raster:
                affine = raster.transform
                lies_as_grid = affine.b == affine.d == 0 and _is_same(file.crs, self.crs)
                pixels_per_cell = grid.cell**2 / abs(affine.determinant) if lies_as_grid else 1
                band_rows = max(1, int(BAND_PIXELS / max(pixels_per_cell, 1) / grid.columns))
                for top in range(0, grid.rows, band_rows):
                    rows = slice(top, top + band_rows)
                    if lies_as_grid:  # Such a raster is interpolated ten times as fast.
                        _add_sums_on_grid(sums[:, rows], raster, file.z_unit_m, x, y[rows])
                    else:
                        band = grid.window(top, 0, len(y[rows]), grid.columns)
                        sums[:, rows] += replace(self, files=(file,))._sums_at_centres(band)
        total, weight = sums
        weight[weight < MIN_GRID_WEIGHT] = np.nan
        total /= weight
        return np.divide(np.rint(total, out=total), TICKS, out=total).astype(np.float32)

    def _sums_at_centres(self, grid: Grid) -> NDArray:
        """Return the weighted elevations and the weights at a grid's cells, as two layers."""
        sums = np.zeros((2, grid.rows * grid.columns))
        frame = Box.of_bounds(grid.bounds, self.unit_m).snapped(PATCH)
        east, north = grid.centres(*np.indices(grid.shape).reshape(2, -1))
        x = np.rint(east * self.unit_m * TICKS).astype(np.int64) - frame.left
        y = np.rint(-north * self.unit_m * TICKS).astype(np.int64) - frame.top
        for sample in self.sample(frame, x, y):
            sums[:, sample.points] += sample.total, sample.weight
        return sums.reshape(2, *grid.shape)

    def _pixel_positions(
        self, file: TerrainRaster, to_pixels: Any, frame: Box, x: NDArray, y: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the fractional row and column of each point in a raster.

        Only the corners of the frame's patches are reprojected, and the points are interpolated
        between them, because no projection bends noticeably within a patch.
        """
        from scipy.ndimage import map_coordinates

        ticks_per_unit = TICKS * self.unit_m
        east = np.arange(frame.left, frame.right + 1, PATCH) / ticks_per_unit
        south = np.arange(frame.top, frame.bottom + 1, PATCH) / ticks_per_unit
        to_raster_crs = Transformer.from_crs(self.crs, file.crs, always_xy=True)
        corner_x, corner_y = to_raster_crs.transform(*np.meshgrid(east, -south))
        corner_column, corner_row = _apply_affine(to_pixels, corner_x, corner_y)
        in_patches = np.array([y, x]) / PATCH
        return (
            map_coordinates(corner_row, in_patches, order=1),
            map_coordinates(corner_column, in_patches, order=1),
        )


def open_terrain(
    sources: Paths, lidar_crs: CRS, lidar_boxes: NDArray[np.int64], lidar_z_unit_m: float
) -> TerrainRasters:
    """Find terrain rasters, and return those that lie under any of the lidar's files.

    A raster without a CRS is taken to have the lidar's CRS and unit of Z.
    """
    paths = find_files(sources, (XYZ_SUFFIX, *RASTER_SUFFIXES), "terrain")
    files = [_describe_raster(path, lidar_crs, lidar_z_unit_m) for path in paths]
    files = [file for file in files if file.box.meets(lidar_boxes).any()]
    if not files:
        raise InputError(
            f"The terrain in {file_names(paths)} lies nowhere under the lidar. Check the files and "
            "their CRS."
        )
    return TerrainRasters(tuple(files), lidar_crs.to_wkt(), unit_of(lidar_crs))


def _describe_raster(path: Path, lidar_crs: CRS, lidar_z_unit_m: float) -> TerrainRaster:
    """Read the CRS, the unit of elevation and the extent of a raster."""
    with _open_raster(path) as raster:
        if raster.count != 1:
            raise InputError(
                f"The terrain raster {path} has {raster.count} bands. Give one of elevations alone."
            )
        declared = split_crs(CRS.from_wkt(raster.crs.to_wkt())) if raster.crs else Reference()
        crs = declared.crs or lidar_crs
        box = _box_on_lidar(raster, crs, lidar_crs)
        band_unit = (raster.units[0] or "").lower()
    if declared.crs is None:
        assumed_unit_m = lidar_z_unit_m
    else:
        assumed_unit_m = 1.0 if crs.is_geographic else unit_of(crs)
    z_unit_m = BAND_UNITS_M.get(band_unit) or declared.z_unit_m or assumed_unit_m
    parts = [path] if path.suffix.lower() == XYZ_SUFFIX else filter(Path.exists, raster_files(path))
    stamps = tuple(
        (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, parts)
    )
    return TerrainRaster(path, stamps, crs.to_wkt(), z_unit_m, box)


def _box_on_lidar(raster: Any, crs: CRS, lidar_crs: CRS) -> Box:
    """Return a box around a raster, with a margin, in ticks of the lidar's CRS."""
    # A mesh of points is reprojected, because the raster's edges may bend.
    column, row = np.meshgrid(
        np.linspace(-1, raster.width + 1, MESH_POINTS),
        np.linspace(-1, raster.height + 1, MESH_POINTS),
    )
    to_lidar_crs = Transformer.from_crs(crs, lidar_crs, always_xy=True)
    x, y = to_lidar_crs.transform(*_apply_affine(raster.transform, column, row))
    x, y = (np.nan_to_num(values, posinf=0, neginf=0) for values in (x, y))
    return Box.of_bounds((x.min(), y.min(), x.max(), y.max()), unit_of(lidar_crs)).padded(PATCH)


@lru_cache
def _is_same(first_wkt: str, second_wkt: str) -> bool:
    return CRS.from_wkt(first_wkt).equals(second_wkt, ignore_axis_order=True)


def _open_raster(path: Path) -> AbstractContextManager[Any]:
    return opened_xyz(path) if path.suffix.lower() == XYZ_SUFFIX else opened_raster(path)


def _apply_affine(affine: Any, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Return points after an affine transform, such as that from pixels to map coordinates."""
    return affine.a * x + affine.b * y + affine.c, affine.d * x + affine.e * y + affine.f


def _bilinear_sums(raster: Any, z_unit_m: float, row: NDArray, column: NDArray) -> NDArray:
    """Return three sums over the four pixels around each point, as three rows.

    They are the weighted elevations in ticks, the weights of the pixels that have an elevation,
    and the weights of the pixels that hold zero as fill.

    For example, a point midway between a pixel of 100 m and one without data gets a sum of 50 m and
    a weight of 0.5. The sum over the weight is the elevation, 100 m.
    """
    from scipy.ndimage import map_coordinates

    sums = np.zeros((3, len(row)))
    if (window := _window_around(raster, row, column)) is None:
        return sums
    # A pixel's value belongs to its centre, which is half a pixel from its corner.
    positions = np.array([row - window.row_off, column - window.col_off]) - 0.5
    for index, layer in enumerate(_read_layers(raster, z_unit_m, window)):
        if layer.any():
            values = np.asarray(layer, float)
            sums[index] = map_coordinates(values, positions, order=1, mode="grid-constant")
    return sums


def _add_sums_on_grid(sums: NDArray, raster: Any, z_unit_m: float, x: NDArray, y: NDArray) -> None:
    """Add the first two of ``_bilinear_sums`` at the crossings of the columns x and the rows y.

    The raster must have north up, and their CRS. Each axis is then interpolated by itself.
    """
    affine = raster.transform
    row, column = (y - affine.f) / affine.e, (x - affine.c) / affine.a
    positions = (row - 0.5).round(POSITION_DECIMALS), (column - 0.5).round(POSITION_DECIMALS)
    near = [
        np.flatnonzero((at > -1) & (at < n)) for at, n in zip(positions, raster.shape, strict=True)
    ]
    if not all(map(len, near)):
        return
    rows, columns = (at[indices] for at, indices in zip(positions, near, strict=True))
    window = _window_around(raster, rows + 0.5, columns + 0.5)
    assert window is not None
    target = tuple(slice(indices[0], indices[-1] + 1) for indices in near)
    for total, layer in zip(sums, _read_layers(raster, z_unit_m, window), strict=False):
        between_rows = _interpolate_along(layer, rows - window.row_off, axis=0)
        total[target] += _interpolate_along(between_rows, columns - window.col_off, axis=1)


def _interpolate_along(values: NDArray, positions: NDArray, axis: int) -> NDArray:
    """Interpolate linearly at these positions along an axis, with zero beyond both ends."""
    before = np.floor(positions).astype(int)
    if np.array_equal(positions, before[0] + np.arange(len(before))):  # The pixels coincide.
        return values[(slice(None),) * axis + (slice(before[0], before[-1] + 1),)]
    result = np.zeros(1)
    for pixel, weight in ((before, 1 - (positions - before)), (before + 1, positions - before)):
        weight = np.where((pixel >= 0) & (pixel < values.shape[axis]), weight, 0)
        result = result + values.take(pixel, axis, mode="clip") * np.expand_dims(weight, 1 - axis)
    return result


def _window_around(raster: Any, row: NDArray, column: NDArray) -> "Window | None":
    """Return the part of a raster that interpolation at these places needs, or None if none."""
    from rasterio.windows import Window

    top = max(0, int(row.min()) - WINDOW_MARGIN_PIXELS)
    left = max(0, int(column.min()) - WINDOW_MARGIN_PIXELS)
    bottom = min(raster.height, int(row.max()) + 1 + WINDOW_MARGIN_PIXELS)
    right = min(raster.width, int(column.max()) + 1 + WINDOW_MARGIN_PIXELS)
    return Window(left, top, right - left, bottom - top) if bottom > top and right > left else None


def _read_layers(
    raster: Any, z_unit_m: float, window: "Window"
) -> tuple[NDArray, NDArray, NDArray]:
    """Read the elevations in ticks, which pixels have one, and which hold zero as fill."""
    from scipy.ndimage import maximum_filter

    stored = raster.read(1, window=window, masked=True, out_dtype="f8").filled(np.nan)
    metres = (stored * raster.scales[0] + raster.offsets[0]) * z_unit_m
    # A stored zero is fill, unless a pixel beside it shows that the ground comes down to it.
    is_fill = stored == 0
    if is_fill.any():
        level_of_zero_m = metres[is_fill][0]
        is_nearly_zero = (abs(metres - level_of_zero_m) < NEAR_ZERO_M) & ~is_fill
        is_fill &= ~maximum_filter(is_nearly_zero, size=3)
    has_data = (metres > MIN_ELEVATION_M) & (metres < MAX_ELEVATION_M) & ~is_fill
    return np.where(has_data, metres * TICKS, 0), has_data, is_fill
