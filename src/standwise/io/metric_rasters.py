"""Rasters of metrics that other tools have made."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files
from standwise.notes import listing

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 256
SAMPLED_BLOCKS = 6
HUGE = -3.4e38
SURE_FILLS = (-9999, -9998, -99999, -999999, -32768, -32767, -(2**31), 1 - 2**31, HUGE)
"""No metric has these values."""
LIKELY_FILLS = (-1, -99, -999, 255, 999, 9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1)
"""These stand for no data in a band whose other values keep well clear of them."""
ALIGNMENT = 1e-3
"""Edges that agree to this share of a cell are the same."""


@dataclass(frozen=True)
class RasterFile:
    path: Path
    grid: Grid
    names: tuple[str, ...]


@dataclass(frozen=True)
class MetricRasters:
    """Files may hold different bands of one area, or the same bands of different areas."""

    grid: Grid
    names: tuple[str, ...]
    notes: tuple[str, ...]
    files: tuple[RasterFile, ...]
    fills: Mapping[str, float] = field(default_factory=dict)
    """By band, a value that stands for no data although the files do not say so."""
    sure_fills: tuple[float, ...] = SURE_FILLS

    def windows(self, names: Sequence[str]) -> list[Grid]:
        """The parts of the grid in which these bands may have data."""
        grid, files = self.grid, [file for file in self.files if set(file.names) & set(names)]
        corners = sorted({corner for file in files for corner in _blocks_with_data(grid, file)})
        return [
            grid.window(*corner, *np.minimum(BLOCK_CELLS, np.subtract(grid.shape, corner)).tolist())
            for corner in corners
        ]

    def cells_in(self, window: Grid, names: Sequence[str]) -> tuple[Cells, "pd.DataFrame"]:
        """The cells of a window where any of these bands has data, and their values."""
        import pandas as pd

        values = np.full((len(names), *window.shape), np.nan, np.float32)
        bands = dict(zip(names, values, strict=True))
        for file in self.files:
            meets = all(span.start < span.stop for span in _overlap(file.grid, window))
            if meets and bands.keys() & file.names:
                self._read_into(bands, window, file)
        row, column = np.nonzero(~np.isnan(values).all(axis=0))
        table = pd.DataFrame(values[:, row, column].T, columns=list(names))
        return Cells(window, row, column), table

    @cached_property
    def sample(self) -> "pd.DataFrame":
        """Cells from all over the rasters, or all of them if they are few."""
        import pandas as pd

        windows = self.windows(self.names)
        spread = np.unique(np.linspace(0, len(windows) - 1, SAMPLED_BLOCKS).round().astype(int))
        tables = (self.cells_in(windows[at], self.names)[1] for at in spread[: len(windows)])
        return pd.concat([pd.DataFrame(columns=self.names, dtype="float32"), *tables])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "sample"}

    def _read_into(self, targets: Mapping[str, NDArray], block: Grid, file: RasterFile) -> None:
        window = tuple((part.start, part.stop) for part in _overlap(file.grid, block))
        bands = [band for band, name in enumerate(file.names) if name in targets]
        with opened_raster(file.path) as raster:
            read = raster.read([band + 1 for band in bands], window=window, masked=True)
            scales, offsets = raster.scales, raster.offsets
        for band, stored in zip(bands, read.astype(float).filled(np.nan), strict=True):
            # Each tool has its own idea of the lowest number.
            stored = np.where(abs(stored) > 1e30, HUGE, stored)
            found = stored * scales[band] + offsets[band]
            is_fill = found.astype(np.float32) == self.fills.get(file.names[band], np.nan)
            found[is_fill | np.isin(stored, self.sure_fills) | ~np.isfinite(found)] = np.nan
            target = targets[file.names[band]][_overlap(block, file.grid)]
            if (abs(target - found) > 1e-5 * abs(found)).any():
                raise InputError(
                    f"{file.path} overlaps another raster with other values of "
                    f"'{file.names[band]}'. Merge them first, or rename one of the bands."
                )
            np.copyto(target, found, where=~np.isnan(found))


def _overlap(grid: Grid, other: Grid) -> tuple[slice, slice]:
    """The rows and columns of a grid that another covers."""
    row, column = grid.north - other.north, other.west - grid.west
    rows = slice(max(row, 0), min(row + other.rows, grid.rows))
    return rows, slice(max(column, 0), min(column + other.columns, grid.columns))


def _blocks_with_data(grid: Grid, file: RasterFile) -> set[tuple[int, int]]:
    """Their first rows and columns. A GeoTIFF of distant areas leaves out its empty tiles."""
    parts = [file.grid]
    with opened_raster(file.path) as raster:
        one_plane = raster.count == 1 or raster.profile.get("interleave") == "pixel"
        if raster.driver == "GTiff" and raster.nodata is not None and one_plane:
            parts = [
                file.grid.window(tile.row_off, tile.col_off, tile.height, tile.width)
                for (row, column), tile in raster.block_windows(1)
                if raster.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", 1)
            ]
    spans = (map(_block_starts, _overlap(grid, part)) for part in parts)
    return {corner for rows, columns in spans for corner in product(rows, columns)}


def _block_starts(span: slice) -> range:
    return range(span.start // BLOCK_CELLS * BLOCK_CELLS, span.stop, BLOCK_CELLS)


def open_rasters(
    paths: Paths, crs: str | None = None, bands: Sequence[str] | None = ()
) -> MetricRasters:
    """Bands are named by ``bands``, by their description, or if alone, by their file's name.

    With ``bands`` None, names do not matter, and bands that lack them are numbered.
    """
    from pyproj import CRS

    from standwise.io.crs import common_crs, given_reference
    from standwise.io.las.crs import split_crs, unit_of

    given = given_reference(crs).crs
    described = []
    for path in find_files(paths, RASTER_SUFFIXES, "raster"):
        with opened_raster(path) as raster:
            own = split_crs(CRS.from_wkt(raster.crs.to_wkt())).crs if raster.crs else None
            described.append(
                (path, own, raster.transform, raster.shape, _band_names(path, raster, bands))
            )
    first = described[0][2]
    shared = common_crs([(path, own or given) for path, own, *_ in described], (first.c, first.f))
    unit_m = unit_of(shared)
    origin = (math.remainder(first.c, first.a or 1), math.remainder(first.f, first.a or 1))
    lattice = Grid(shared.to_wkt(), first.a * unit_m, 0, 0, 0, 0, unit_m, origin)
    files = [
        RasterFile(path, _align(path, transform, shape, lattice), names)
        for path, _, transform, shape, names in described
    ]
    lacking = [path for path, own, *_ in described if own is None]
    note = f"No CRS is recorded in {file_names(lacking)}; {shared.name} was taken."
    names = dict.fromkeys(name for file in files for name in file.names)
    if bands and not set(bands) <= set(names):
        raise InputError(
            f"'bands' has {len(bands)} names, and no raster has as many bands: "
            f"{file_names(file.path for file in files)}. Give a name for each band, in order."
        )
    grid = _around([file.grid for file in files])
    notes = (note,) if lacking else ()
    return _without_fills(MetricRasters(grid, (*names,), notes, (*files,), sure_fills=()))


def _without_fills(rasters: MetricRasters) -> MetricRasters:
    """Find the fill values that the files do not declare, and count them."""
    sample, fills = rasters.sample, {}
    is_fill = sample.isin(np.array(SURE_FILLS, "f4"))
    for name, values in sample.mask(is_fill).items():
        for value in np.intersect1d(np.array(LIKELY_FILLS, "f4"), [values.min(), values.max()]):
            others = values[values != value]
            low, high = others.min(), others.max()
            # A signed metric may well stop at -1, as a sine does.
            if value < 0 <= low or max(low - value, value - high) > (high - low) / 2 + (value > 0):
                fills[name], is_fill[name] = float(value), is_fill[name] | (values == value)
    notes = rasters.notes
    if count := int(is_fill.any(axis=1).sum()):
        found = listing(f"{value:g}" for value in np.unique(sample.to_numpy()[is_fill.to_numpy()]))
        tally = f"{count:,} cells"
        if len(rasters.windows(rasters.names)) > SAMPLED_BLOCKS:
            tally = f"about {count / len(sample):.1%} of the cells"
        notes += (f"The rasters have an undeclared fill value ({found}) in {tally}: no data.",)
    cleaned = replace(rasters, notes=notes, fills=fills, sure_fills=SURE_FILLS)
    vars(cleaned)["sample"] = sample.mask(is_fill)
    return cleaned


@contextmanager
def opened_raster(path: Path) -> Iterator[Any]:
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
    own = given if given and len(given) == raster.count else raster.descriptions
    names = [(text or "").strip() for text in own]
    # ERDAS, terra and ArcGIS give a band that nobody named one of these.
    if len(names) == 1 and names[0].lower() in ("", "layer", "layer_1", "lyr.1", "lyr1", "band_1"):
        return (path.stem,)
    if not all(names) or max(Counter(names).values()) > 1:
        if given is None:
            return tuple(f"band_{number}" for number in raster.indexes)
        raise InputError(
            f"The {len(names)} bands of {path} need a name each, and no two the same. List them in "
            'order in [lidar], as in bands = ["avg", "cov", ...], or with --bands.'
        )
    return tuple(names)


def _align(path: Path, transform: Any, shape: tuple[int, int], lattice: Grid) -> Grid:
    """A file's place among the cells of the first."""
    drift = ALIGNMENT * transform.a / max(shape)
    is_square = transform.a > 0 and abs(transform.a + transform.e) <= drift
    if not is_square or transform.b or transform.d:
        raise InputError(
            f"The cells of {path} are {transform.a:g} by {-transform.e:g}, or rotated, but they "
            "must be square with north up. Resample it, for example with gdalwarp."
        )
    west = (transform.c - lattice.origin[0]) / lattice.cell
    north = (transform.f - lattice.origin[1]) / lattice.cell
    off = max(abs(west - round(west)), abs(north - round(north)))
    if abs(transform.a - lattice.cell) > drift or off > ALIGNMENT:
        raise InputError(
            f"The cells of {path} (size {transform.a:g}, corner {transform.c:.2f}, "
            f"{transform.f:.2f}) do not line up with those of the other rasters (size "
            f"{lattice.cell:g}). Make all metrics on one grid."
        )
    return replace(lattice, west=round(west), north=round(north), rows=shape[0], columns=shape[1])


def _around(grids: list[Grid]) -> Grid:
    west, north = min(grid.west for grid in grids), max(grid.north for grid in grids)
    rows = north - min(grid.north - grid.rows for grid in grids)
    columns = max(grid.west + grid.columns for grid in grids) - west
    return replace(grids[0], west=west, north=north, rows=rows, columns=columns)
