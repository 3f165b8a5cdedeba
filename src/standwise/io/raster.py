"""Write GeoTIFFs block by block.

Blocks are gathered in a sparse scratch file, which GDAL then copies. Its driver for cloud-optimised
GeoTIFFs (COGs) visits every pixel of the bounding box, and plots are often far from the land to
map. So a large and mostly empty extent becomes a sparse tiled GeoTIFF without overviews, whose
empty tiles take no time or space.

A *block* is any window of values that a caller hands in. A *tile* is one of the squares in which a
GeoTIFF is stored. A *sparse* file does not store its empty tiles, and *overviews* are coarser
copies of the raster that a GIS shows when zoomed out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
"""A window of a grid, and its values with shape (bands, rows, columns)."""
Tile = tuple[int, int]
"""The row and column of one of the square tiles in which a GeoTIFF is stored."""
CellRows = tuple[NDArray, NDArray, NDArray]
"""The rows and columns of some cells, and their values with shape (bands, cells)."""

MAX_TILES = 2**23
BLOCK_SIDE_CELLS = 256
"""The side of the squares into which ``cell_blocks`` divides cells."""
CACHE_BYTES = 64 * 2**20
COG_TILES_PER_FILLED = 8
"""An extent with more tiles than this for each one that has data is mostly empty."""
_COMPRESSED = {"compress": "deflate", "sparse_ok": True, "bigtiff": "if_safer"}
TILE_SIDE, SMALL_TILE_SIDE, MAX_BANDS_FOR_TILE = 256, 128, 8
"""A tile holds all bands, so a raster with more than this many gets smaller tiles."""
MIN_FILLED_TILES = 2
"""At least this many tiles count as filled, so that a small raster is always a COG."""


def write_raster(
    path: Path,
    grid: Grid,
    names: Sequence[str],
    blocks: Iterable[Block],
    units: Sequence[str] = (),
    tags: Mapping[str, str] | None = None,
) -> None:
    """Write a GeoTIFF on a grid, with a band for each of ``names``.

    The blocks may come in any order. NaN is no data. ``tags`` are the file's metadata.
    """
    import rasterio
    from rasterio._err import CPLE_BaseError
    from rasterio.shutil import copy

    path = Path(path)
    tile_side = TILE_SIDE if len(names) <= MAX_BANDS_FOR_TILE else SMALL_TILE_SIDE
    tiles = math.ceil(grid.rows / tile_side) * math.ceil(grid.columns / tile_side)
    if tiles > MAX_TILES:
        raise InputError(
            f"{path.name} would have {grid.rows:,} by {grid.columns:,} cells, more than a "
            "raster can index. Use larger cells, or run distant areas on their own."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.part")
    try:
        with (
            rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES),
            _create_scratch(scratch, grid, names, tile_side) as raster,
        ):
            if units:
                raster.units = tuple(units)
            raster.update_tags(**tags or {})
            filled = _write_blocks(raster, grid, blocks, tile_side)
            if tiles <= COG_TILES_PER_FILLED * max(len(filled), MIN_FILLED_TILES):
                # Overviews hold real values: a mean would be wrong for aspects and classes.
                options = {"blocksize": tile_side, "level": 1, "resampling": "nearest"}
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
    """Join the parts into cells and a table with a column for each band, in the grid's order."""
    import pandas as pd

    nothing = np.empty(0, np.int64)
    remaining = [(nothing, nothing, np.empty((len(names), 0), np.float32)), *parts]
    row = np.concatenate([rows for rows, _, _ in remaining])
    column = np.concatenate([columns for _, columns, _ in remaining])
    order = np.lexsort((column, row))
    # ``order`` lists the cells row by row. Its inverse gives each cell's place in that list.
    position = np.argsort(order)
    values = np.empty((len(names), len(row)), np.float32)
    end = len(row)
    while remaining:  # each part is let go once it is copied
        _, _, part = remaining.pop()
        values[:, position[end - part.shape[1] : end]] = part
        end -= part.shape[1]
    table = pd.DataFrame(values.T, columns=list(names), copy=False)
    return Cells(grid, row[order], column[order]), table


def cell_blocks(cells: Cells, table: NDArray[np.float32]) -> Iterator[Block]:
    """Yield blocks for ``write_raster``, from values with shape (cells, bands)."""
    if not len(cells):
        return
    block_id = cells.row // BLOCK_SIDE_CELLS * cells.grid.columns + cells.column // BLOCK_SIDE_CELLS
    order = np.argsort(block_id, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(block_id[order])) + 1):
        yield block_of(cells.grid, cells.row[members], cells.column[members], table[members].T)


def block_of(grid: Grid, row: NDArray, column: NDArray, values: NDArray) -> Block:
    """Return the smallest block that holds these cells. ``values`` has shape (bands, cells)."""
    top, left = int(row.min()), int(column.min())
    block = grid.window(top, left, int(np.ptp(row)) + 1, int(np.ptp(column)) + 1)
    bands = np.full((len(values), *block.shape), np.nan, np.float32)
    bands[:, row - top, column - left] = values
    return block, bands


def _create_scratch(
    path: Path, grid: Grid, names: Sequence[str], tile_side: int
) -> "DatasetWriter":
    """Open a new, empty and uncompressed GeoTIFF, in which unwritten tiles take no space."""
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
        blockxsize=tile_side,
        blockysize=tile_side,
        interleave="band",
        sparse_ok=True,
        bigtiff="yes",
    )
    raster.descriptions = tuple(names)
    return raster


def _write_blocks(
    raster: "DatasetWriter", grid: Grid, blocks: Iterable[Block], tile_side: int
) -> set[Tile]:
    """Write what the blocks have within the grid, and return the tiles that hold data."""
    filled = set()
    for block, values in blocks:
        row, column = grid.north - block.north, block.west - grid.west
        for (top, bottom), (left, right) in product(
            _spans(row, values.shape[1], grid.rows, tile_side),
            _spans(column, values.shape[2], grid.columns, tile_side),
        ):
            part = values[:, top - row : bottom - row, left - column : right - column]
            empty, window = np.isnan(part), ((top, bottom), (left, right))
            if empty.all():
                continue
            if (tile := (top // tile_side, left // tile_side)) in filled and empty.any():
                # Keep what an earlier block wrote where this one has no data.
                part = np.where(empty, raster.read(window=window), part)
            raster.write(part, window=window)
            filled.add(tile)
    return filled


def _spans(start: int, length: int, limit: int, tile_side: int) -> list[tuple[int, int]]:
    """Cut a run of cells at the edges of the tiles and of the raster, into (start, end) pairs.

    >>> _spans(-5, 30, limit=22, tile_side=10)
    [(0, 10), (10, 20), (20, 22)]
    """
    start, end = max(start, 0), min(start + length, limit)
    edges = range(start // tile_side * tile_side, end, tile_side) if start < end else ()
    return [(max(edge, start), min(edge + tile_side, end)) for edge in edges]


def _copy_tiles(source: "DatasetWriter", path: Path, tiles: list[Tile]) -> None:
    """Copy these tiles into a sparse, compressed GeoTIFF, and check that the last one arrived."""
    import rasterio

    profile = source.profile | _COMPRESSED | {"interleave": "pixel", "zlevel": 1}
    with rasterio.open(path, "w", **profile) as target:
        target.descriptions, target.units = source.descriptions, source.units
        target.update_tags(**source.tags())
        for tile in tiles:
            window = source.block_window(1, *tile)
            target.write(source.read(window=window), window=window)
    # GDAL writes the last tiles on closing, when rasterio no longer reports a full disk.
    with rasterio.open(path) as written:
        if tiles and np.isnan(written.read(window=window)).all():
            raise OSError(None, "the raster was cut short", str(path))
