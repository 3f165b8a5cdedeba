"""GeoTIFFs, written block by block.

Blocks are gathered in a sparse scratch file, which GDAL then copies. Its COG driver visits every
pixel of the bounding box, and plots are often far from the land to map. So a large and mostly empty
extent becomes a sparse tiled GeoTIFF without overviews, whose empty tiles take no time or space.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells, Grid

if TYPE_CHECKING:
    import pandas as pd
    from rasterio.io import DatasetWriter

Block = tuple[Grid, NDArray[np.float32]]
Tile = tuple[int, int]
CellRows = tuple[NDArray, NDArray, NDArray]
"""The rows and columns of some cells, and their ``[bands, cells]``."""

MAX_TILES = 2**23
CELL_BLOCK = 256
CACHE_BYTES = 64 * 2**20
COG_TILES_PER_FILLED = 8
"""An extent with more tiles than this for each one that has data is mostly empty."""
_COMPRESSED = {"compress": "deflate", "sparse_ok": True, "bigtiff": "if_safer"}


def write_raster(
    path: Path, grid: Grid, names: Sequence[str], blocks: Iterable[Block], units: Sequence[str] = ()
) -> None:
    """Write blocks of ``[bands, rows, columns]``, in any order. NaN is no data."""
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.shutil import copy

    path, side = Path(path), 256 if len(names) <= 8 else 128
    tiles = math.ceil(grid.rows / side) * math.ceil(grid.columns / side)
    if tiles > MAX_TILES:
        raise InputError(
            f"{path.name} would have {grid.rows:,} by {grid.columns:,} cells, more than a "
            "raster can index. Use larger cells, or run distant areas on their own."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.part")
    try:
        with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), _create(scratch, grid, names, side) as raster:
            if units:
                raster.units = tuple(units)
            filled = _gather(raster, grid, blocks, side)
            if tiles <= COG_TILES_PER_FILLED * max(len(filled), 2):
                # Overviews hold real values: a mean would be wrong for aspects and classes.
                options = {"blocksize": side, "level": 1, "resampling": "nearest"}
                copy(raster, path, driver="COG", **options, **_COMPRESSED)
            else:
                _copy_tiles(raster, path, sorted(filled))
    except CPLE_BaseError as error:
        raise OSError(None, str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def cell_table(
    grid: Grid, names: Sequence[str], parts: Iterable[CellRows]
) -> tuple[Cells, "pd.DataFrame"]:
    """Join parts into one table, row after row of the grid."""
    import pandas as pd

    nothing = np.empty(0, np.int64)
    listed = [(nothing, nothing, np.empty((len(names), 0), np.float32)), *parts]
    row, column = (np.concatenate([part[axis] for part in listed]) for axis in (0, 1))
    order = np.lexsort((column, row))
    position = np.argsort(order)
    values = np.empty((len(names), len(row)), np.float32)
    end = len(row)
    while listed:  # each part is let go once it is copied
        part = listed.pop()[2]
        values[:, position[end - part.shape[1] : end]] = part
        end -= part.shape[1]
    table = pd.DataFrame(values.T, columns=list(names), copy=False)
    return Cells(grid, row[order], column[order]), table


def cell_blocks(cells: Cells, table: NDArray[np.float32]) -> Iterator[Block]:
    key = cells.row // CELL_BLOCK * cells.grid.columns + cells.column // CELL_BLOCK
    order = np.argsort(key, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(key) else []:
        yield block_of(cells.grid, cells.row[members], cells.column[members], table[members].T)


def block_of(grid: Grid, row: NDArray, column: NDArray, values: NDArray) -> Block:
    """The least window that holds these cells. ``values`` has a row for each band."""
    top, left = int(row.min()), int(column.min())
    block = grid.window(top, left, int(np.ptp(row)) + 1, int(np.ptp(column)) + 1)
    bands = np.full((len(values), *block.shape), np.nan, np.float32)
    bands[:, row - top, column - left] = values
    return block, bands


def _create(path: Path, grid: Grid, names: Sequence[str], side: int) -> "DatasetWriter":
    import rasterio

    west, _, _, north = grid.bounds
    raster = rasterio.open(
        path,
        "w+",
        driver="GTiff",
        width=grid.columns,
        height=grid.rows,
        count=len(names),
        dtype="float32",
        nodata=np.nan,
        crs=grid.crs,
        transform=rasterio.Affine(grid.cell, 0, west, 0, -grid.cell, north),
        tiled=True,
        blockxsize=side,
        blockysize=side,
        interleave="band",
        sparse_ok=True,
        bigtiff="yes",
    )
    raster.descriptions = tuple(names)
    return raster


def _gather(raster: "DatasetWriter", grid: Grid, blocks: Iterable[Block], side: int) -> set[Tile]:
    """Write what the blocks have within the grid, and return the tiles that hold data."""
    filled = set()
    for block, values in blocks:
        row, column = grid.north - block.north, block.west - grid.west
        for (top, bottom), (left, right) in product(
            _spans(row, values.shape[1], grid.rows, side),
            _spans(column, values.shape[2], grid.columns, side),
        ):
            part = values[:, top - row : bottom - row, left - column : right - column]
            empty, window = np.isnan(part), ((top, bottom), (left, right))
            if empty.all():
                continue
            if (tile := (top // side, left // side)) in filled and empty.any():
                part = np.where(empty, raster.read(window=window), part)
            raster.write(part, window=window)
            filled.add(tile)
    return filled


def _spans(start: int, length: int, limit: int, side: int) -> list[tuple[int, int]]:
    """A run of cells, cut at the edges of the tiles and of the raster.

    >>> _spans(-5, 30, limit=22, side=10)
    [(0, 10), (10, 20), (20, 22)]
    """
    start, end = max(start, 0), min(start + length, limit)
    edges = range(start // side * side, end, side) if start < end else ()
    return [(max(edge, start), min(edge + side, end)) for edge in edges]


def _copy_tiles(source: "DatasetWriter", path: Path, tiles: list[Tile]) -> None:
    import rasterio

    profile = source.profile | _COMPRESSED | {"interleave": "pixel", "zlevel": 1}
    with rasterio.open(path, "w", **profile) as target:
        target.descriptions, target.units = source.descriptions, source.units
        for tile in tiles:
            window = source.block_window(1, *tile)
            target.write(source.read(window=window), window=window)
    # GDAL writes the last tiles on closing, when rasterio no longer reports a full disk.
    with rasterio.open(path) as written:
        if tiles and np.isnan(written.read(window=window)).all():
            raise OSError(None, "the raster was cut short", str(path))
