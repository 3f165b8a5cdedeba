"""Cut the cells of canopy rasters into blocks, and measure one block. Workers run the measuring.

A cell has the pixels whose centres lie in it. A *block* is a rectangle of cells that is read at
once, and its *checkpoint* is the file in the cache that holds its metrics.
"""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.grid import Grid
from standwise.io.checkpoints import Arrays, save_checkpoint
from standwise.lidar.metrics import MetricOptions
from standwise.sources.canopy.metrics import CanopyPixels, UnitPixels, margin_pixels, measure_units
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.tiles import EDGE_TOLERANCE, window_over

BLOCK_PIXELS = 2700**2
MAX_BLOCK_CELLS = 256**2
"""A block has at most so many pixels and so many cells, which bounds a worker's memory."""
PIXELS_PER_BATCH = 2**18
"""Cells are measured in batches of about so many pixels, which stay in the processor's cache."""
MIN_USABLE_SHARE = 0.5
"""A cell has data if this share of its pixels has."""


@dataclass(frozen=True)
class CanopyJob:
    """All that a worker must know, besides a block and its rasters."""

    names: tuple[str, ...]
    options: MetricOptions


def plan_blocks(mosaic: CanopyMosaic, grid: Grid) -> list[Grid]:
    """Return the blocks of a grid of cells that have some tile, each cut down to its tiles.

    Blocks are square, unless a file is stored in wider strips. A strip can only be decoded whole,
    so the blocks are then as wide as it is.
    """
    pixels_per_cell = grid.cell_m / mosaic.pixel_m
    block_cells = min(BLOCK_PIXELS / pixels_per_cell**2, MAX_BLOCK_CELLS)
    strip_cells = max(tile.strip_width for tile in mosaic.tiles) / grid.cell + 1
    columns = max(1, int(min(max(math.sqrt(block_cells), strip_cells), block_cells)))
    rows = max(1, int(block_cells / columns))
    # The first row and column of the cells that tiles cover in each block, and those past the last.
    extents: dict[tuple[int, int], tuple[int, int, int, int]] = {}
    for tile in mosaic.tiles:
        cells = window_over(grid, tile.bounds)
        top, left = grid.north - cells.north, cells.west - grid.west
        bottom, right = top + cells.rows, left + cells.columns
        block_tops = range(top // rows * rows, bottom, rows)
        for row, column in product(block_tops, range(left // columns * columns, right, columns)):
            first = max(top, row), max(left, column)
            last = min(bottom, row + rows), min(right, column + columns)
            known = extents.get((row, column), (*first, *last))
            extents[row, column] = (
                *(min(first[0], known[0]), min(first[1], known[1])),
                *(max(last[0], known[2]), max(last[1], known[3])),
            )
    return [
        grid.window(top, left, bottom - top, right - left)
        for _, (top, left, bottom, right) in sorted(extents.items())
    ]


def with_surroundings(block: Grid, pixel_m: float) -> Grid:
    """Return a block with as many more cells around it as any metric looks at."""
    return block.padded(
        math.ceil((margin_pixels(["top_density"], pixel_m) + 2) * pixel_m / block.cell_m)
    )


def measure_canopy_block(job: CanopyJob, mosaic: CanopyMosaic, block: Grid, target: Path) -> None:
    """Measure a block, and save the results of ``measure_block`` as its checkpoint."""
    save_checkpoint(target, *measure_block(job, mosaic, block))


def measure_block(
    job: CanopyJob, canopy: CanopyPixels, block: Grid
) -> tuple[Arrays, dict[str, int]]:
    """Return the arrays of a block's metrics, and the counts for the notes.

    The arrays are ``cells``, which numbers the cells with data row after row, and ``values``, which
    is metrics by those cells.
    """
    squares = _CellSquares.of(canopy, block, margin_pixels(job.names, canopy.grid.cell_m))
    cell_count = block.rows * block.columns
    values = np.empty((len(job.names), cell_count), np.float32)
    has_data = np.zeros(cell_count, np.bool_)
    tally = dict.fromkeys(["edge_cells", "zero_cells"], 0)
    cells_per_batch = max(1, PIXELS_PER_BATCH // squares.side**2)
    for first in range(0, cell_count, cells_per_batch):
        cells = np.arange(first, min(first + cells_per_batch, cell_count))
        units, usable_shares = squares.units(cells)
        is_usable = usable_shares >= MIN_USABLE_SHARE
        tally["edge_cells"] += int(np.count_nonzero(~is_usable & (usable_shares > 0)))
        if not is_usable.any():
            continue
        if not is_usable.all():
            cells = cells[is_usable]
            units, _ = squares.units(cells)
        has_data[cells] = True
        values[:, cells] = measure_units(units, job.names, job.options).T
        tally["zero_cells"] += int(np.count_nonzero(~units.heights.any(axis=(1, 2))))
    cells = np.flatnonzero(has_data)
    tally["cells"] = len(cells)
    return {"cells": cells, "values": values[:, cells]}, tally


@dataclass(frozen=True)
class _Axis:
    """Where the cells of a block lie among its pixels, along the rows or along the columns."""

    starts: NDArray[np.int64]
    """The first pixel of each cell's square."""
    is_inside: NDArray[np.bool_]
    """Cells by the pixels of their squares."""
    corners_m: NDArray[np.float64]
    """The distance from each cell's centre back to that of its square's first pixel."""


@dataclass(frozen=True)
class _CellSquares:
    """The pixels of a block, from which the square around any of its cells can be cut."""

    heights: NDArray[np.float32]
    ground: NDArray[np.float32] | None
    rows: _Axis
    columns: _Axis
    side: int
    pixel_m: float

    @classmethod
    def of(cls, canopy: CanopyPixels, block: Grid, margin: int) -> "_CellSquares":
        """Read a block's pixels, with a margin of so many around each cell."""
        window = window_over(canopy.grid, block.bounds).padded(margin + 1)
        side = math.ceil(block.cell_m / window.cell_m - EDGE_TOLERANCE) + 2 * margin

        def axis(offset: float, count: int) -> _Axis:
            edges = (offset + np.arange(count + 1) * block.cell) / window.cell
            firsts = np.ceil(edges - 0.5 - EDGE_TOLERANCE).astype(np.int64)
            starts = firsts[:-1] - margin
            pixels = starts[:, None] + np.arange(side)
            is_inside = (pixels >= firsts[:-1, None]) & (pixels < firsts[1:, None])
            corners_m = ((edges[:-1] + edges[1:]) / 2 - (starts + 0.5)) * window.cell_m
            return _Axis(starts, is_inside, corners_m.round(4))

        rows = axis(window.bounds[3] - block.bounds[3], block.rows)
        columns = axis(block.bounds[0] - window.bounds[0], block.columns)
        return cls(*canopy.heights_and_ground(window), rows, columns, side, window.cell_m)

    def units(self, cells: NDArray[np.int64]) -> tuple[UnitPixels, NDArray[np.float64]]:
        """Return the squares of some cells, and the share of each cell's pixels that has data."""
        row, column = np.divmod(cells, len(self.columns.starts))

        def cut(pixels: NDArray) -> NDArray:
            squares = sliding_window_view(pixels, (self.side, self.side))
            return squares[self.rows.starts[row], self.columns.starts[column]]

        heights = cut(self.heights)
        in_rows, in_columns = self.rows.is_inside[row], self.columns.is_inside[column]
        is_inside = in_rows[:, :, None] & in_columns[:, None, :] & ~np.isnan(heights)
        known_counts = np.count_nonzero(is_inside.reshape(len(cells), -1), axis=1)
        units = UnitPixels(
            heights,
            is_inside,
            None if self.ground is None else cut(self.ground),
            np.column_stack([-self.columns.corners_m[column], self.rows.corners_m[row]]),
            self.pixel_m,
        )
        return units, known_counts / (in_rows.sum(axis=1) * in_columns.sum(axis=1))
