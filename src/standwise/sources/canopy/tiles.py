"""Place canopy rasters on one grid of pixels, and read their values onto it.

A *tile* is one raster file. Tiles need not share a pixel size or line up. The common grid has the
pixels of the coarsest tile, but none finer than ``FINEST_PIXEL_M``. Each of its pixels takes the
highest of the stored pixels whose centres it holds, as a pixel takes the highest of its returns.

A *fill value* is a number that stands for no data, whether or not the file declares it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS

from standwise.errors import InputError
from standwise.grid import Bounds, Grid
from standwise.io.files import RASTER_SUFFIXES, raster_files
from standwise.io.las.crs import Reference, split_crs, unit_of
from standwise.io.las.terrain import BAND_UNITS_M
from standwise.io.metric_rasters import opened_raster

Heights = NDArray[np.float32]

FINEST_PIXEL_M = 0.5
"""Finer pixels show twigs, and nothing more of the trees."""
COARSEST_PIXEL_M = 5.0
"""Coarser pixels no longer show crowns and gaps."""
SIZE_TOLERANCE = 0.02
"""A pixel may exceed a limit by this share, as those of clipped or reprojected rasters do."""
EDGE_TOLERANCE = 1e-4
"""A centre this near the edge between two pixels, in pixels, belongs to the second."""
LOWEST_VALUE = -998.5
"""Every lower value is a fill value, as -999, -9999 and -32768 are."""
FILL_VALUES = (-1, -99, 9999, 32767, 65535, 99999)
"""The other usual fill values. A pixel that truly holds one is made up from its neighbours."""
HIGHEST_VALUE = 1e6
"""Every higher value is a fill value."""
MAX_READ_PIXELS = 2**18
"""The most stored pixels that are read at once. So few stay in the processor's cache."""
CACHED_ROWS = 1536
"""Room for so many rows of 4-byte pixels holds a row of the largest usual squares of a file."""
HEIGHT_UNITS_M = BAND_UNITS_M | {
    **dict.fromkeys(["dm", "decimetre", "decimeter", "decimetres", "decimeters"], 0.1),
    **dict.fromkeys(["centimetre", "centimeter", "centimetres", "centimeters"], 0.01),
    **dict.fromkeys(["mm", "millimetre", "millimeter", "millimetres", "millimeters"], 0.001),
}


@dataclass(frozen=True)
class CanopyTile:
    """One raster of canopy heights, or of the elevations of the canopy's surface."""

    path: Path
    stamps: tuple[tuple[int, int], ...]
    """The size and time of change of every file that it is read from."""
    bounds: Bounds
    shape: tuple[int, int]
    strip_width: float
    """The width of the strips or squares in which it is stored, in the units of the CRS."""
    is_south_up: bool
    """Whether its first row is the southernmost."""
    z_unit_m: float | None
    """The unit of its values, after the file's own scale. It is None while it is unknown."""
    declares_zero_as_no_data: bool

    @property
    def pixel_sides(self) -> tuple[float, float]:
        """The width and height of its pixels, in the units of the CRS."""
        west, south, east, north = self.bounds
        return (east - west) / self.shape[1], (north - south) / self.shape[0]

    def meets(self, bounds: Bounds) -> bool:
        """Return whether the tile overlaps these bounds."""
        west, south, east, north = self.bounds
        return west < bounds[2] and east > bounds[0] and south < bounds[3] and north > bounds[1]

    def read_into(self, values: Heights, window: Grid) -> None:
        """Raise each pixel of a window to the tile's value there, in metres if its unit is known.

        Taking the higher of two tiles makes their order irrelevant, and drops a collar of zeros.
        """
        (west, _, _, north), (width, height) = window.bounds, self.pixel_sides
        rows = _Span.of(north - self.bounds[3], height, self.shape[0], window.cell, window.rows)
        columns = _Span.of(self.bounds[0] - west, width, self.shape[1], window.cell, window.columns)
        if not (len(rows.starts) and len(columns.starts)):
            return
        from rasterio import Env

        stored_per_row = (columns.stop - columns.starts[0]) * math.ceil(window.cell / height)
        # GDAL would otherwise keep all that it decodes, up to a twentieth of the machine's memory.
        decoded_width = max(columns.stop - int(columns.starts[0]), round(self.strip_width / width))
        with (
            Env(GDAL_CACHEMAX=CACHED_ROWS * max(decoded_width, CACHED_ROWS) * 4),
            opened_raster(self.path) as raster,
        ):
            for part in rows.parts(max(1, MAX_READ_PIXELS // stored_per_row)):
                stored = self._read_stored(raster, part, columns)
                target = values[part.targets, columns.targets]
                highest = columns.highest(part.highest(stored, axis=0), axis=1)
                np.fmax(target, highest, out=target)

    def _read_stored(self, raster: Any, rows: "_Span", columns: "_Span") -> Heights:
        """Read the stored pixels of two spans with north up, and with NaN for no data."""
        from rasterio.enums import MaskFlags

        top, bottom = int(rows.starts[0]), rows.stop
        if self.is_south_up:
            top, bottom = self.shape[0] - bottom, self.shape[0] - top
        window = (top, bottom), (int(columns.starts[0]), columns.stop)
        stored = raster.read(1, window=window, out_dtype="float32")
        fill_values = {*FILL_VALUES, 255} if raster.dtypes[0] == "uint8" else {*FILL_VALUES}
        if raster.nodata is not None and LOWEST_VALUE <= raster.nodata <= HIGHEST_VALUE:
            fill_values.add(raster.nodata)
        _remove_fills(stored, np.array(list(fill_values), np.float32))
        if MaskFlags.per_dataset in raster.mask_flag_enums[0]:
            stored[raster.read_masks(1, window=window) == 0] = np.nan
        unit_m = self.z_unit_m or 1.0
        scale, offset = raster.scales[0] * unit_m, raster.offsets[0] * unit_m
        if (scale, offset) != (1, 0):
            stored = stored * scale + offset
        return stored[::-1] if self.is_south_up else stored


@dataclass(frozen=True)
class _Span:
    """Which stored pixels make up each pixel of a window, along one axis."""

    first_target: int
    """The first of the window's pixels that lies on the tile."""
    starts: NDArray[np.int64]
    """The first stored pixel of that one, and of each that follows."""
    stops: NDArray[np.int64]

    @classmethod
    def of(
        cls, offset: float, stored_side: float, stored_count: int, side: float, count: int
    ) -> "_Span":
        """Return the span of a tile that begins ``offset`` past the window's first edge."""
        edges = (np.arange(count + 1) * side - offset) / stored_side
        firsts = np.ceil(edges - 0.5 - EDGE_TOLERANCE).astype(np.int64)
        # A pixel that holds no stored centre takes the stored pixel under its own centre.
        under_centre = np.floor((edges[:-1] + edges[1:]) / 2).astype(np.int64)
        starts = np.where(firsts[1:] > firsts[:-1], firsts[:-1], under_centre)
        stops = np.maximum(firsts[1:], starts + 1)
        on_tile = np.flatnonzero((stops > 0) & (starts < stored_count))
        first_target = int(on_tile[0]) if len(on_tile) else 0
        return cls(first_target, starts[on_tile].clip(0), stops[on_tile].clip(0, stored_count))

    @property
    def stop(self) -> int:
        """The stored pixel after the last one that is needed."""
        return int(self.stops[-1])

    @property
    def targets(self) -> slice:
        """The window's pixels that lie on the tile."""
        return slice(self.first_target, self.first_target + len(self.starts))

    def parts(self, count: int) -> list["_Span"]:
        """Return the span cut into parts of at most so many of the window's pixels."""
        return [
            _Span(self.first_target + at, self.starts[at : at + count], self.stops[at : at + count])
            for at in range(0, len(self.starts), count)
        ]

    def highest(self, stored: Heights, axis: int) -> Heights:
        """Return the highest of the stored pixels that make up each pixel, along an axis."""
        starts, lasts = self.starts - self.starts[0], self.stops - 1 - self.starts[0]
        if np.array_equal(lasts, np.arange(stored.shape[axis])):
            return stored
        highest = stored.take(starts, axis)
        for step in range(1, int((lasts - starts).max()) + 1):
            np.fmax(highest, stored.take(np.minimum(starts + step, lasts), axis), out=highest)
        return highest


def _remove_fills(stored: Heights, fill_values: Heights) -> None:
    """Replace these fill values, and all extreme ones, with NaN. Most parts have none to seek."""
    lowest, highest = np.fmin.reduce(stored, None), np.fmax.reduce(stored, None)
    if lowest < LOWEST_VALUE or highest > HIGHEST_VALUE:
        stored[(stored < LOWEST_VALUE) | (stored > HIGHEST_VALUE)] = np.nan
    for fill_value in fill_values[(fill_values >= lowest) & (fill_values <= highest)]:
        stored[stored == fill_value] = np.nan


def describe_tile(path: Path) -> tuple[CanopyTile, CRS | None]:
    """Read a raster's header, and return the tile with the horizontal CRS that it records."""
    from rasterio.enums import ColorInterp

    with opened_raster(path) as raster:
        bands = sum(meaning != ColorInterp.alpha for meaning in raster.colorinterp)
        if bands != 1:
            raise InputError(
                f"{path} has {bands} bands, so it is a picture or holds metrics. A canopy raster "
                "has one band, of heights."
            )
        transform = raster.transform
        if transform.is_identity:
            raise InputError(
                f"{path} does not say where it lies. Give it its world file, or export it as a "
                "GeoTIFF."
            )
        if transform.b or transform.d or transform.a <= 0:
            raise InputError(
                f"The pixels of {path} are rotated, but they must have north up. Resample it, for "
                "example with gdalwarp."
            )
        declared = _reference_of(raster.crs.to_wkt()) if raster.crs else Reference()
        west, east = transform.c, transform.c + transform.a * raster.width
        south, north = sorted([transform.f, transform.f + transform.e * raster.height])
        parts = raster_files(path) if raster.driver == "VRT" else map(Path, raster.files)
        statuses = [part.stat() for part in parts if part.is_file()]
        band_unit = (raster.units[0] or "").strip().lower()
        tile = CanopyTile(
            path=path,
            stamps=tuple((status.st_size, status.st_mtime_ns) for status in statuses),
            bounds=(west, south, east, north),
            shape=raster.shape,
            strip_width=raster.block_shapes[0][1] * transform.a,
            is_south_up=transform.e > 0,
            z_unit_m=HEIGHT_UNITS_M.get(band_unit) or declared.z_unit_m,
            declares_zero_as_no_data=raster.nodata == 0,
        )
    return tile, declared.crs


@lru_cache
def _reference_of(wkt: str) -> Reference:
    """Parse a CRS. Tiles mostly share theirs, and then share the parsed object too."""
    return split_crs(CRS.from_wkt(wkt))


def as_canopy_tile(path: Path) -> CanopyTile | None:
    """Return the tile of a file that could be a canopy raster by its header, or else None."""
    if path.suffix.lower() not in RASTER_SUFFIXES:
        return None
    try:
        tile, crs = describe_tile(path)
    except InputError:
        return None
    pixel_m = max(tile.pixel_sides) * (unit_of(crs) if crs and crs.is_projected else 1)
    return tile if pixel_m <= COARSEST_PIXEL_M * (1 + SIZE_TOLERANCE) else None


def common_grid(tiles: Sequence[CanopyTile], crs: CRS, min_pixel_m: float = FINEST_PIXEL_M) -> Grid:
    """Return the grid of pixels on which the tiles are read. Refuse tiles that are too coarse."""
    unit_m = unit_of(crs)
    coarsest = max(tiles, key=lambda tile: round(max(tile.pixel_sides), 6))
    side = round(max(coarsest.pixel_sides), 9)
    if side * unit_m > COARSEST_PIXEL_M * (1 + SIZE_TOLERANCE):
        raise InputError(
            f"The pixels of {coarsest.path.name} are {side * unit_m:.3g} m wide, which is too "
            f"coarse to show crowns and gaps: a canopy raster's may be up to {COARSEST_PIXEL_M:g} "
            "m. Give a finer raster, or use this one as a ready-made metric: as 'rasters' in "
            "[lidar], or without --canopy."
        )
    lattice = Grid(crs.to_wkt(), min_pixel_m, 0, 0, 0, 0, unit_m)
    if side * unit_m >= min_pixel_m * (1 - SIZE_TOLERANCE):
        west, _, _, north = coarsest.bounds
        origin = (round(west % side, 6) % side, round(north % side, 6) % side)
        lattice = replace(lattice, cell_m=side * unit_m, origin=origin)
    edges = np.array([tile.bounds for tile in tiles])
    return window_over(lattice, (*edges[:, :2].min(axis=0), *edges[:, 2:].max(axis=0)))


def window_over(grid: Grid, bounds: Bounds) -> Grid:
    """Return the least window of a grid, inside or outside it, that covers some bounds.

    >>> window_over(Grid(None, 2.0, 0, 0, 0, 0), (1.0, 0.0, 6.0, 3.0)).bounds
    (0.0, 0.0, 6.0, 4.0)
    """
    in_cells = (np.array(bounds) - np.tile(grid.origin, 2)) / grid.cell
    west, south = np.floor(in_cells[:2] + EDGE_TOLERANCE).astype(int).tolist()
    east, north = np.ceil(in_cells[2:] - EDGE_TOLERANCE).astype(int).tolist()
    return replace(grid, west=west, north=north, rows=north - south, columns=east - west)


def read_tiles(tiles: Sequence[CanopyTile], window: Grid) -> Heights:
    """Read the tiles' values in a window of their common grid, with NaN for no data."""
    values, bounds = np.full(window.shape, np.nan, np.float32), window.bounds
    for tile in tiles:
        if tile.meets(bounds):
            tile.read_into(values, window)
    return values
