"""Cloud-optimised GeoTIFFs, written block by block.

GDAL's own COG driver visits every pixel of the bounding box, even of a sparse source: it took 6 s
for 16 bands of one small block in a box of 125 km, and plots are often further than that from the
land to map. So GDAL only describes the raster, and the tiles that hold data are laid out here in
the order that it would use. Empty tiles take neither time nor space.
"""

import math
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io import tiff

if TYPE_CHECKING:
    import pandas as pd

Block = tuple[Grid, NDArray[np.float32]]
Units = Mapping[str, str] | Sequence[str] | None
Place = tuple[int, int]

MAX_TILES = 2**23
CELL_BLOCK = 256
NO_DATA_TAG = 42113
FIRST_GEO_TAG = 33550
LAYOUT = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
"""How GDAL marks a COG: https://gdal.org/drivers/raster/cog.html#header-ghost-area"""


def write_raster(
    path: Path, grid: Grid, names: Sequence[str], blocks: Iterable[Block], units: Units = None
) -> None:
    """Write blocks of ``[bands, rows, columns]``, in any order. NaN is no data.

    ``units`` has one per band, or maps names to them.
    """
    side = 256 if len(names) <= 8 else 128
    if math.prod(_tile_counts(grid.shape, side)) > MAX_TILES:
        raise InputError(
            f"{Path(path).name} would have {grid.rows:,} by {grid.columns:,} cells, more than a "
            "raster can index. Use larger cells, or run distant areas on their own."
        )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=Path(path).parent) as scratch:
        levels = [_Level(grid.shape, len(names), side, scratch)]
        for block, values in blocks:
            levels[0].add(grid.north - block.north, block.west - grid.west, values)
        while levels[-1].has_overview:
            levels.append(levels[-1].compress())
        levels[-1].compress()
        _assemble(Path(path), _describe(grid, names, units, side), levels)


def write_cells(path: Path, cells: Cells, values: "pd.DataFrame", units: Units = None) -> None:
    """Write a band for each column of a table that has a row for each cell."""
    names = [str(name) for name in values.columns]
    table = values.to_numpy(np.float32, na_value=np.nan)
    write_raster(path, cells.grid, names, cell_blocks(cells, table), units)


def cell_blocks(cells: Cells, table: NDArray[np.float32]) -> Iterator[Block]:
    key = cells.row // CELL_BLOCK * cells.grid.columns + cells.column // CELL_BLOCK
    order = np.argsort(key, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(key) else []:
        row, column = cells.row[members], cells.column[members]
        top, left = int(row.min()), int(column.min())
        block = cells.grid.window(top, left, int(np.ptp(row)) + 1, int(np.ptp(column)) + 1)
        values = np.full((table.shape[1], *block.shape), np.nan, np.float32)
        values[:, row - top, column - left] = table[members].T
        yield block, values


def _tile_counts(shape: tuple[int, int], side: int) -> tuple[int, int]:
    return math.ceil(shape[0] / side), math.ceil(shape[1] / side)


class _Level:
    """The image or one of its overviews. Its parts wait on disk until each tile is complete."""

    def __init__(self, shape: tuple[int, int], bands: int, side: int, scratch: IO[bytes]) -> None:
        self.shape, self.bands, self.side, self.scratch = shape, bands, side, scratch
        self.has_overview = max(shape) > 2 * side
        self.parts: dict[Place, list[tuple[int, int, tuple[int, ...], Place]]] = {}
        self.tiles: dict[Place, Place] = {}

    def store(self, content: bytes) -> Place:
        return self.scratch.seek(0, 2), self.scratch.write(content)

    def fetch(self, place: Place) -> bytes:
        self.scratch.seek(place[0])
        return self.scratch.read(place[1])

    def add(self, row: int, column: int, values: NDArray) -> None:
        side = self.side
        bottom = min(row + values.shape[1], self.shape[0])
        right = min(column + values.shape[2], self.shape[1])
        tops = range(max(row, 0) // side * side, bottom, side)
        for top, left in product(tops, range(max(column, 0) // side * side, right, side)):
            north, west = max(top, row), max(left, column)
            rows = slice(north - row, min(top + side, bottom) - row)
            part = values[:, rows, west - column : min(left + side, right) - column]
            if not np.isnan(part).all():
                place = self.store(part.astype("<f4").tobytes())
                parts = self.parts.setdefault((top // side, left // side), [])
                parts.append((north - top, west - left, part.shape, place))

    def compress(self) -> "_Level":
        """Finish the tiles, and return the next overview."""
        overview = _Level(_tile_counts(self.shape, 2), self.bands, self.side, self.scratch)
        for (tile_row, tile_column), parts in sorted(self.parts.items()):
            tile = np.full((self.side, self.side, self.bands), np.nan, "<f4")
            for row, column, shape, place in parts:
                part = np.frombuffer(self.fetch(place), "<f4").reshape(shape).transpose(1, 2, 0)
                target = tile[row : row + shape[1], column : column + shape[2]]
                np.copyto(target, part, where=~np.isnan(part))
            self.tiles[tile_row, tile_column] = self.store(zlib.compress(tile.data, 1))
            if self.has_overview:
                half = self.side // 2
                overview.add(tile_row * half, tile_column * half, _halve(tile).transpose(2, 0, 1))
        return overview


def _halve(tile: NDArray) -> NDArray:
    """One real value of each four: a mean would be wrong for aspects and classes."""
    rows = np.where(np.isnan(tile[::2]), tile[1::2], tile[::2])
    return np.where(np.isnan(rows[:, ::2]), rows[:, 1::2], rows[:, ::2])


def _describe(grid: Grid, names: Sequence[str], units: Units, side: int) -> tiff.Tags:
    """The tags that GDAL gives an empty raster of one cell with this CRS and these bands."""
    from rasterio import Affine
    from rasterio.io import MemoryFile

    west, _, _, north = grid.bounds
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=1,
            height=1,
            count=len(names),
            dtype="float32",
            nodata=np.nan,
            crs=grid.crs,
            transform=Affine(grid.cell, 0, west, 0, -grid.cell, north),
            tiled=True,
            blockxsize=side,
            blockysize=side,
            compress="deflate",
            interleave="pixel",
            sparse_ok=True,
            bigtiff="yes",
            endianness="little",
        ) as template:
            template.descriptions = tuple(names)
            if isinstance(units, Mapping):
                units = [units.get(name, "") for name in names]
            if units is not None:
                template.units = tuple(units)
        return tiff.read_directory(memory.read())


def _assemble(path: Path, template: tiff.Tags, levels: list[_Level]) -> None:
    images = [_image_tags(template, level, level is not levels[0]) for level in levels]
    preamble = f"GDAL_STRUCTURAL_METADATA_SIZE={len(LAYOUT):06d} bytes\n{LAYOUT}".encode()
    with path.open("wb") as target:
        target.seek(len(tiff.directories(images, preamble)))
        for level, tags in zip(levels[::-1], images[::-1], strict=True):
            for index, place in level.tiles.items():
                content = level.fetch(place)
                tags[tiff.TILE_OFFSETS][index] = target.tell() + 4
                tags[tiff.TILE_SIZES][index] = len(content)
                target.write(struct.pack("<I", len(content)) + content + content[-4:])
        target.seek(0)
        target.write(tiff.directories(images, preamble))


def _image_tags(template: tiff.Tags, level: _Level, is_overview: bool) -> tiff.Tags:
    tags = dict(template)
    if is_overview:
        tags = {tag: tags[tag] for tag in tags if tag < FIRST_GEO_TAG or tag == NO_DATA_TAG}
        tags[tiff.NEW_SUBFILE_TYPE] = np.array([1], "<u4")
    tags[tiff.HEIGHT], tags[tiff.WIDTH] = (np.array([length], "<u4") for length in level.shape)
    tags[tiff.TILE_OFFSETS] = np.zeros(_tile_counts(level.shape, level.side), "<u8")
    tags[tiff.TILE_SIZES] = np.zeros(_tile_counts(level.shape, level.side), "<u4")
    return tags
