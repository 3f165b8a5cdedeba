"""Terrain rasters that stand in for the ground returns, in any CRS and unit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from rasterio.windows import Window

from standwise.cloud import PATCH, TICKS, Box, TerrainSample
from standwise.errors import InputError
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files, raster_files
from standwise.io.las.crs import UNITS, Reference, split_crs, unit_of
from standwise.io.las.xyz import opened_xyz
from standwise.io.metric_rasters import opened_raster

LAND_M = (-500, 9000)
"""Elevations beyond these are fill values, declared or not."""
NEAR_ZERO_M = 2
"""A zero is an elevation if a pixel beside it has another value as small as this."""
XYZ = ".xyz"
BAND_UNITS = {
    **dict.fromkeys(["m", "metre", "meter", "metres", "meters"], 1.0),
    **dict.fromkeys(["ft", "foot", "feet"], UNITS[9002][1]),
    **dict.fromkeys(["us survey foot", "us-ft", "ftus", "foot_us"], UNITS[9003][1]),
    "cm": 0.01,
}


@dataclass(frozen=True)
class TerrainRaster:
    path: Path
    stamps: tuple[tuple[int, ...], ...]
    """The size and times of change of every file that it is read from."""
    crs: str
    z_unit_m: float
    box: Box


@dataclass(frozen=True)
class TerrainRasters:
    files: tuple[TerrainRaster, ...]
    crs: str
    """The lidar's."""
    unit_m: float

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def sample(self, frame: Box, x: NDArray, y: NDArray) -> Iterator[TerrainSample]:
        """Sample each raster at ticks from the corner of a frame of patches."""
        for number, file in enumerate(self.files):
            if not frame.meets(np.array(file.box)):
                continue
            if len(near := np.flatnonzero(file.box.seen_from(frame).holds(x, y))):
                with _opened(file.path) as raster:
                    places = self._in_pixels(file, ~raster.transform, frame, x[near], y[near])
                    sums = _weighted(raster, file.z_unit_m, *places)
                yield TerrainSample(number, near, *sums)

    def _in_pixels(
        self, file: TerrainRaster, inverse: Any, frame: Box, x: NDArray, y: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Only the corners of patches are reprojected, as no projection bends within one."""
        from scipy.ndimage import map_coordinates

        across, down = (
            np.arange(start, stop + 1, PATCH) / (TICKS * self.unit_m)
            for start, stop in (frame[::2], frame[1::2])
        )
        transformer = Transformer.from_crs(self.crs, file.crs, always_xy=True)
        column, row = _apply(inverse, *transformer.transform(*np.meshgrid(across, -down)))
        places = np.array([y, x]) / PATCH
        return map_coordinates(row, places, order=1), map_coordinates(column, places, order=1)


def _opened(path: Path) -> AbstractContextManager[Any]:
    return opened_xyz(path) if path.suffix.lower() == XYZ else opened_raster(path)


def _apply(affine: Any, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    return affine.a * x + affine.b * y + affine.c, affine.d * x + affine.e * y + affine.f


def _weighted(raster: Any, unit_m: float, row: NDArray, column: NDArray) -> NDArray:
    """Return the bilinear sums of the elevations in ticks, their weights, and those of fill."""
    from scipy.ndimage import map_coordinates, maximum_filter

    top, left = (max(0, int(values.min()) - 2) for values in (row, column))
    bottom, right = min(raster.height, int(row.max()) + 3), min(raster.width, int(column.max()) + 3)
    sums = np.zeros((3, len(row)))
    if bottom <= top or right <= left:
        return sums
    window = Window(left, top, right - left, bottom - top)
    stored = raster.read(1, window=window, masked=True, out_dtype="f8").filled(np.nan)
    metres = (stored * raster.scales[0] + raster.offsets[0]) * unit_m
    is_fill = stored == 0
    if is_fill.any():
        is_fill &= ~maximum_filter((abs(metres - metres[is_fill][0]) < NEAR_ZERO_M) & ~is_fill, 3)
    has_data = (metres > LAND_M[0]) & (metres < LAND_M[1]) & ~is_fill
    places = np.array([row - top, column - left]) - 0.5
    for index, layer in enumerate((np.where(has_data, metres * TICKS, 0), has_data, is_fill)):
        if layer.any():
            sums[index] = map_coordinates(layer * 1.0, places, order=1, mode="grid-constant")
    return sums


def open_terrain(
    sources: Paths, crs: CRS, lidar: NDArray[np.int64], z_unit_m: float
) -> TerrainRasters:
    """The rasters that meet the ``lidar``'s boxes. One without a CRS takes its CRS and unit."""
    paths = find_files(sources, (XYZ, *RASTER_SUFFIXES), "terrain")
    files = [_describe(path, crs, z_unit_m) for path in paths]
    files = [file for file in files if file.box.meets(lidar).any()]
    if not files:
        raise InputError(
            f"The terrain in {file_names(paths)} lies nowhere under the lidar. Check the files and "
            "their CRS."
        )
    return TerrainRasters(tuple(files), crs.to_wkt(), unit_of(crs))


def _describe(path: Path, lidar_crs: CRS, lidar_z_unit_m: float) -> TerrainRaster:
    with _opened(path) as raster:
        if raster.count != 1:
            raise InputError(
                f"The terrain raster {path} has {raster.count} bands. Give one of elevations alone."
            )
        found = split_crs(CRS.from_wkt(raster.crs.to_wkt())) if raster.crs else Reference()
        crs = found.crs or lidar_crs
        rim = np.meshgrid(*(np.linspace(-1, side + 1, 9) for side in (raster.width, raster.height)))
        x, y = Transformer.from_crs(crs, lidar_crs, always_xy=True).transform(
            *_apply(raster.transform, *rim)
        )
        said = BAND_UNITS.get((raster.units[0] or "").lower()) or found.z_unit_m
    assumed = lidar_z_unit_m if found.crs is None else 1.0 if crs.is_geographic else unit_of(crs)
    x, y = (np.nan_to_num(values, posinf=0, neginf=0) for values in (x, y))
    box = Box.of_bounds((x.min(), y.min(), x.max(), y.max()), unit_of(lidar_crs)).padded(PATCH)
    parts = [path] if path.suffix.lower() == XYZ else filter(Path.exists, raster_files(path))
    stamps = tuple(
        (status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, parts)
    )
    return TerrainRaster(path, stamps, crs.to_wkt(), said or assumed, box)
