"""Read rasters of metrics that other tools have made, as one grid with named bands.

A fill value is a number that stands for no data. Files often fail to declare theirs, so the usual
ones are recognised from a sample of the cells.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files
from standwise.notes import Note, listing

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 256
"""The side of the square blocks in which rasters are read."""
SAMPLED_BLOCKS = 6
MAX_VALUE = 1e30
"""A number of greater size is a fill value. Tools differ in which one they use."""
LOWEST_FLOAT = -3.4e38
SURE_FILLS = (-9999, -9998, -99999, -999999, -32768, -32767, -(2**31), 1 - 2**31, LOWEST_FLOAT)
"""These always stand for no data, since no metric has such a value."""
LIKELY_FILLS = (-1, -99, -999, 255, 999, 9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1)
"""These stand for no data in a band whose other values keep well clear of them."""
ALIGNMENT_TOLERANCE = 1e-3
"""Edges that agree to this share of a cell are the same."""
DEFAULT_BAND_NAMES = ("", "layer", "layer_1", "lyr.1", "lyr1", "band_1")
"""What ERDAS, terra and ArcGIS call a band that nobody has named."""
SAME_VALUE_TOLERANCE = 1e-5
"""Overlapping rasters agree if their values differ by less than this share."""


class _RasterHeader(NamedTuple):
    """What a file says of itself, before it is placed on the common grid."""

    path: Path
    crs: Any
    transform: Any
    shape: tuple[int, int]
    names: tuple[str, ...]


@dataclass(frozen=True)
class RasterFile:
    """One file, its part of the common grid, and the names of its bands."""

    path: Path
    grid: Grid
    names: tuple[str, ...]


@dataclass(frozen=True)
class MetricRasters:
    """Some raster files on one grid.

    They may hold different bands of one area, or the same bands of different areas.
    """

    grid: Grid
    names: tuple[str, ...]
    notes: tuple[Note, ...]
    files: tuple[RasterFile, ...]
    fills: Mapping[str, float] = field(default_factory=dict)
    """The value in each band that stands for no data although the files do not say so."""
    sure_fills: tuple[float, ...] = SURE_FILLS
    """The values that stand for no data in every band. It is empty while they are being counted."""

    def windows(self, names: Sequence[str]) -> list[Grid]:
        """Return the blocks of the grid in which these bands may have data."""
        grid, files = self.grid, [file for file in self.files if set(file.names) & set(names)]
        corners = sorted({corner for file in files for corner in _blocks_with_data(grid, file)})
        windows = []
        for row, column in corners:
            rows = min(BLOCK_CELLS, grid.rows - row)
            columns = min(BLOCK_CELLS, grid.columns - column)
            windows.append(grid.window(row, column, rows, columns))
        return windows

    def cells_in(self, window: Grid, names: Sequence[str]) -> tuple[Cells, "pd.DataFrame"]:
        """Read the cells of a window where any of these bands has data, and their values."""
        import pandas as pd

        values = np.full((len(names), *window.shape), np.nan, np.float32)
        bands = dict(zip(names, values, strict=True))
        for file in self.files:
            meets = all(span.start < span.stop for span in _overlap(file.grid, window))
            if meets and bands.keys() & file.names:
                self._read_into(bands, window, file)
        has_data = ~np.isnan(values).all(axis=0)
        row, column = np.nonzero(has_data)
        by_band = values.reshape(len(names), -1).compress(has_data.ravel(), axis=1)
        table = pd.DataFrame(by_band.T, columns=list(names), copy=False)
        return Cells(window, row, column), table

    @cached_property
    def sample(self) -> "pd.DataFrame":
        """The values of the cells in a few blocks from all over the rasters."""
        import pandas as pd

        windows = self.windows(self.names)
        spread = np.unique(np.linspace(0, len(windows) - 1, SAMPLED_BLOCKS).round().astype(int))
        tables = (self.cells_in(windows[index], self.names)[1] for index in spread[: len(windows)])
        return pd.concat([pd.DataFrame(columns=self.names, dtype="float32"), *tables])

    def __getstate__(self) -> dict[str, Any]:
        """Leave the sample behind when the rasters are sent to a worker."""
        return {name: value for name, value in vars(self).items() if name != "sample"}

    def _read_into(self, targets: Mapping[str, NDArray], block: Grid, file: RasterFile) -> None:
        """Read a file's part of a block into ``targets``, which has an array for each band."""
        window = tuple((part.start, part.stop) for part in _overlap(file.grid, block))
        bands = [band for band, name in enumerate(file.names) if name in targets]
        with opened_raster(file.path) as raster:
            read = raster.read([band + 1 for band in bands], window=window, masked=True)
            scales, offsets = raster.scales, raster.offsets
        for band, masked in zip(bands, read, strict=True):
            stored = masked.astype(float).filled(np.nan)
            # Every huge value becomes the one that ``SURE_FILLS`` lists.
            stored = np.where(abs(stored) > MAX_VALUE, LOWEST_FLOAT, stored)
            scaled = stored * scales[band] + offsets[band]
            is_fill = scaled.astype(np.float32) == self.fills.get(file.names[band], np.nan)
            scaled[is_fill | np.isin(stored, self.sure_fills) | ~np.isfinite(scaled)] = np.nan
            target = targets[file.names[band]][_overlap(block, file.grid)]
            if (abs(target - scaled) > SAME_VALUE_TOLERANCE * abs(scaled)).any():
                raise InputError(
                    f"{file.path} overlaps another raster with other values of "
                    f"'{file.names[band]}'. Merge them first, or rename one of the bands."
                )
            np.copyto(target, scaled, where=~np.isnan(scaled))


def _overlap(grid: Grid, other: Grid) -> tuple[slice, slice]:
    """Return the rows and columns of a grid that another covers.

    The slices count from the north-west corner of ``grid``. A grid's ``west`` and ``north`` are in
    whole cells, so their differences are numbers of columns and rows.
    """
    row, column = grid.north - other.north, other.west - grid.west
    rows = slice(max(row, 0), min(row + other.rows, grid.rows))
    return rows, slice(max(column, 0), min(column + other.columns, grid.columns))


def _blocks_with_data(grid: Grid, file: RasterFile) -> set[tuple[int, int]]:
    """Return the first row and column of each block in which a file may have data.

    A sparse GeoTIFF of distant areas does not store its empty tiles, so those are skipped.
    """
    parts = [file.grid]
    with opened_raster(file.path) as raster:
        bands_share_tiles = raster.count == 1 or raster.profile.get("interleave") == "pixel"
        if raster.driver == "GTiff" and raster.nodata is not None and bands_share_tiles:
            parts = [
                file.grid.window(tile.row_off, tile.col_off, tile.height, tile.width)
                for (row, column), tile in raster.block_windows(1)
                if raster.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", 1)
            ]
    spans = (map(_block_starts, _overlap(grid, part)) for part in parts)
    return {corner for rows, columns in spans for corner in product(rows, columns)}


def _block_starts(span: slice) -> range:
    """Return the first row, or column, of each block that a span of them touches."""
    return range(span.start // BLOCK_CELLS * BLOCK_CELLS, span.stop, BLOCK_CELLS)


def open_rasters(
    paths: Paths, crs: str | None = None, bands: Sequence[str] | None = ()
) -> MetricRasters:
    """Open rasters of metrics, and check that their cells line up.

    ``crs`` serves for files that have none. The names of the bands depend on ``bands``:

    - A list of names serves for each file that has as many bands.
    - If it is empty, or for any other file, bands are named by their descriptions. A lone band
      without one takes the name of its file, and several without distinct names are refused.
    - None is like an empty list, but such bands are numbered instead of refused.
    """
    from standwise.io.crs import common_crs, given_reference
    from standwise.io.las.crs import unit_of

    given_crs = given_reference(crs).crs
    headers = [_read_header(path, bands) for path in find_files(paths, RASTER_SUFFIXES, "raster")]
    # The first file gives the size of the cells, and the lines on which their edges lie.
    first = headers[0].transform
    cell, west, north = first.a, first.c, first.f
    shared = common_crs(
        [(header.path, header.crs or given_crs) for header in headers], (west, north)
    )
    unit_m = unit_of(shared)
    origin = (math.remainder(west, cell or 1), math.remainder(north, cell or 1))
    # The lattice is a grid without cells, which only says where the cells' edges lie.
    lattice = Grid(shared.to_wkt(), cell * unit_m, 0, 0, 0, 0, unit_m, origin)
    files = [RasterFile(header.path, _align(header, lattice), header.names) for header in headers]
    lacking = [header.path for header in headers if header.crs is None]
    note = f"No CRS is recorded in {file_names(lacking)}; {shared.name} was taken."
    names = dict.fromkeys(name for file in files for name in file.names)
    if bands and not set(bands) <= set(names):
        raise InputError(
            f"'bands' has {len(bands)} names, and no raster has as many bands: "
            f"{file_names(file.path for file in files)}. Give a name for each band, in order."
        )
    grid = _enclosing_grid([file.grid for file in files])
    notes = (Note(note),) if lacking else ()
    # The first sample keeps even the sure fill values, so that the note can count them.
    return _with_fills_found(MetricRasters(grid, (*names,), notes, (*files,), sure_fills=()))


def _read_header(path: Path, bands: Sequence[str] | None) -> _RasterHeader:
    """Read a raster's horizontal CRS, its position and size, and the names of its bands."""
    from pyproj import CRS

    from standwise.io.las.crs import split_crs

    with opened_raster(path) as raster:
        file_crs = split_crs(CRS.from_wkt(raster.crs.to_wkt())).crs if raster.crs else None
        band_names = _band_names(path, raster, bands)
        return _RasterHeader(path, file_crs, raster.transform, raster.shape, band_names)


def _with_fills_found(rasters: MetricRasters) -> MetricRasters:
    """Find the fill values that the files do not declare, and add a note that counts them."""
    import pandas as pd

    sample, fills = rasters.sample, {}
    is_sure_fill = np.isin(sample.to_numpy(), np.array(SURE_FILLS, "f4"))
    is_fill = pd.DataFrame(is_sure_fill, sample.index, sample.columns)
    for name, values in sample.mask(is_fill).items():
        extremes = [values.min(), values.max()]
        for value in np.intersect1d(np.array(LIKELY_FILLS, "f4"), extremes):
            if _stands_apart(value, others=values[values != value]):
                fills[name] = float(value)
                is_fill[name] |= values == value
    notes = rasters.notes
    if count := int(is_fill.any(axis=1).sum()):
        fill_values = listing(
            f"{value:g}" for value in np.unique(sample.to_numpy()[is_fill.to_numpy()])
        )
        extent = f"{count:,} cells"
        if len(rasters.windows(rasters.names)) > SAMPLED_BLOCKS:
            extent = f"about {count / len(sample):.1%} of the cells"
        fact = f"The rasters have an undeclared fill value ({fill_values}) in {extent}: no data."
        notes += (Note(fact),)
    cleaned = replace(rasters, notes=notes, fills=fills, sure_fills=SURE_FILLS)
    # Fill the cached property, so that the sample is not read again.
    vars(cleaned)["sample"] = sample.mask(is_fill)
    return cleaned


def _stands_apart(value: float, others: "pd.Series") -> bool:
    """Return whether a band's lowest or highest value is so far from the others that it is fill.

    It is so if it is the band's only negative value, or if the gap to the others is over half of
    their range. So -1 is fill in a band of heights, but not in a band of sines.
    """
    low, high = others.min(), others.max()
    is_only_negative = value < 0 <= low
    gap = max(low - value, value - high)
    # The added 1 keeps the next whole number from passing for fill where the others hardly vary.
    min_gap = (high - low) / 2 + (1 if value > 0 else 0)
    return bool(is_only_negative or gap > min_gap)


@contextmanager
def opened_raster(path: Path) -> Iterator[Any]:
    """Yield an open rasterio dataset, and turn any failure to read it into an ``InputError``."""
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as raster:
            yield raster
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"Cannot read the raster {path}: {error.__cause__ or error}. Give a whole GeoTIFF, or "
            "another raster that GDAL reads."
        ) from error


def _band_names(path: Path, raster: Any, given: Sequence[str] | None) -> tuple[str, ...]:
    """Return the names of a file's bands: those given if they are as many, or else its own."""
    texts = given if given and len(given) == raster.count else raster.descriptions
    names = [(text or "").strip() for text in texts]
    if len(names) == 1 and names[0].lower() in DEFAULT_BAND_NAMES:
        return (path.stem,)
    if not all(names) or max(Counter(names).values()) > 1:
        if given is None:
            return tuple(f"band_{number}" for number in raster.indexes)
        raise InputError(
            f"The {len(names)} bands of {path} need a name each, and no two the same. List them in "
            'order in [lidar], as in bands = ["avg", "cov", ...], or with --bands.'
        )
    return tuple(names)


def _align(header: _RasterHeader, lattice: Grid) -> Grid:
    """Return a file's place among the cells of the first file, with which it must line up."""
    path, transform, (rows, columns) = header.path, header.transform, header.shape
    # In an affine transform, a and -e are a cell's width and height, b and d are its rotation,
    # and c and f are the west and north edges. A wrong size adds up over the whole raster.
    drift = ALIGNMENT_TOLERANCE * transform.a / max(rows, columns)
    is_square = transform.a > 0 and abs(transform.a + transform.e) <= drift
    if not is_square or transform.b or transform.d:
        raise InputError(
            f"The cells of {path} are {transform.a:g} by {-transform.e:g}, or rotated, but they "
            "must be square with north up. Resample it, for example with gdalwarp."
        )
    west = (transform.c - lattice.origin[0]) / lattice.cell
    north = (transform.f - lattice.origin[1]) / lattice.cell
    offset = max(abs(west - round(west)), abs(north - round(north)))
    if abs(transform.a - lattice.cell) > drift or offset > ALIGNMENT_TOLERANCE:
        raise InputError(
            f"The cells of {path} (size {transform.a:g}, corner {transform.c:.2f}, "
            f"{transform.f:.2f}) do not line up with those of the other rasters (size "
            f"{lattice.cell:g}). Make all metrics on one grid."
        )
    return replace(lattice, west=round(west), north=round(north), rows=rows, columns=columns)


def _enclosing_grid(grids: list[Grid]) -> Grid:
    """Return the smallest grid that holds all of these."""
    west, north = min(grid.west for grid in grids), max(grid.north for grid in grids)
    rows = north - min(grid.north - grid.rows for grid in grids)
    columns = max(grid.west + grid.columns for grid in grids) - west
    return replace(grids[0], west=west, north=north, rows=rows, columns=columns)
