"""Terrain rasters that stand in for the ground returns, in any CRS and unit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from rasterio.windows import Window

from standwise.cloud import PATCH, TICKS, Box
from standwise.errors import InputError
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files
from standwise.io.las.crs import UNITS, Reference, split_crs, unit_of
from standwise.io.metric_rasters import opened_raster

LAND_M = (-500, 9000)
"""Elevations beyond these are fill values, declared or not."""
LEAST_WEIGHT = 0.2
"""The share of a point's four pixels that must have data: at a raster's corner it is a quarter."""
BAND_UNITS = {
    **dict.fromkeys(["m", "metre", "meter", "metres", "meters"], 1.0),
    **dict.fromkeys(["ft", "foot", "feet"], UNITS[9002][1]),
    **dict.fromkeys(["us survey foot", "us-ft", "ftus", "foot_us"], UNITS[9003][1]),
    "cm": 0.01,
}


@dataclass(frozen=True)
class TerrainRaster:
    path: Path
    stamp: tuple[int, int]
    """Its size and time of change."""
    crs: str
    z_unit_m: float
    box: Box


@dataclass(frozen=True)
class TerrainRasters:
    files: tuple[TerrainRaster, ...]
    crs: str
    """The lidar's."""
    unit_m: float

    def under(self, frame: Box, x: NDArray, y: NDArray) -> NDArray[np.float64]:
        """Metres or NaN, at ticks from a frame's corner: bilinear, also across files' edges."""
        sums = np.zeros((2, len(x)))
        for file in self.files:
            near = (
                np.flatnonzero(file.box.seen_from(frame).holds(x, y))
                if frame.meets(np.array(file.box))
                else ()
            )
            if len(near):
                with opened_raster(file.path) as raster:
                    places = self._in_pixels(file, ~raster.transform, frame, x[near], y[near])
                    sums[:, near] += _weighted(raster, file.z_unit_m, *places)
        return sums[0] / np.where(sums[1] >= LEAST_WEIGHT, sums[1], np.nan)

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


def _apply(affine: Any, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    return affine.a * x + affine.b * y + affine.c, affine.d * x + affine.e * y + affine.f


def _weighted(raster: Any, unit_m: float, row: NDArray, column: NDArray) -> NDArray:
    """The bilinear sums of the elevations, and of the weights of the pixels that have one."""
    from scipy.ndimage import map_coordinates

    top, left = (max(0, int(values.min()) - 1) for values in (row, column))
    bottom, right = min(raster.height, int(row.max()) + 2), min(raster.width, int(column.max()) + 2)
    if bottom <= top or right <= left:
        return np.zeros((2, len(row)))
    window = Window(left, top, right - left, bottom - top)
    stored = raster.read(1, window=window, masked=True, out_dtype="f8").filled(np.nan)
    metres = (stored * raster.scales[0] + raster.offsets[0]) * unit_m
    has_data = (metres > LAND_M[0]) & (metres < LAND_M[1])
    places = np.array([row - top, column - left]) - 0.5
    layers = np.where(has_data, metres, 0), has_data.astype(float)
    return np.array(
        [map_coordinates(layer, places, order=1, mode="grid-constant") for layer in layers]
    )


def open_terrain(
    sources: Paths, crs: CRS, lidar: NDArray[np.int64], z_unit_m: float
) -> TerrainRasters:
    """The rasters that meet the ``lidar``'s boxes. One without a CRS takes its CRS and unit."""
    paths = find_files(sources, RASTER_SUFFIXES, "terrain")
    files = [_describe(path, crs, z_unit_m) for path in paths]
    files = [file for file in files if file.box.meets(lidar).any()]
    if not files:
        raise InputError(
            f"The terrain in {file_names(paths)} lies nowhere under the lidar. Check the files and "
            "their CRS."
        )
    return TerrainRasters(tuple(files), crs.to_wkt(), unit_of(crs))


def _describe(path: Path, lidar_crs: CRS, lidar_z_unit_m: float) -> TerrainRaster:
    with opened_raster(path) as raster:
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
    status = path.stat()
    return TerrainRaster(
        path, (status.st_size, status.st_mtime_ns), crs.to_wkt(), said or assumed, box
    )
