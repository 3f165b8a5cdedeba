"""Measure every cell of canopy rasters, block by block, and read the metrics back from the cache.

A *block* is a rectangle of cells, and its *checkpoint* is the file in the cache that holds its
metrics.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import load_finished_block
from standwise.io.raster import CellRows, block_of, cell_table, write_raster
from standwise.io.within import in_metres, touch_land
from standwise.lidar.metrics import MetricOptions, find_metric
from standwise.notes import Note
from standwise.sources.canopy.blocks import (
    CanopyJob,
    measure_canopy_block,
    plan_blocks,
    with_surroundings,
)
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.sweep import blocks_on, sweep_blocks
from standwise.sources.canopy.tiles import window_over
from standwise.sources.clouds.job import BlockLayout

if TYPE_CHECKING:
    import pandas as pd
    import shapely

MIN_CELL_PIXELS = 2
"""A cell must be at least this many pixels wide, which gives the four that statistics need."""
PIXELS_PER_WORKER = 20_000_000
"""Starting a process takes about as long as measuring this many pixels."""
MIN_NOTED_ZERO_SHARE = 0.1
"""A note asks about the cells that hold nothing but zeros, if they are this share of all."""


@dataclass(frozen=True)
class CanopyCells:
    """The metrics of the cells of canopy rasters, which stay in the cache until asked for."""

    grid: Grid
    names: tuple[str, ...]
    """The names of the metrics."""
    notes: tuple[Note, ...]
    measured_blocks: int
    """The number of blocks that had to be measured. The others were already in the cache."""
    options: MetricOptions
    entries: Mapping[Grid, Path]
    """The checkpoint of each block that has a cell with data."""
    land_m: "shapely.Geometry | None" = None
    """If it is given, only the cells that touch this land count. It is in metres."""
    rim_cells: int = 0
    """So many cells around those count too."""

    def table(self, names: Sequence[str] | None = None) -> tuple[Cells, "pd.DataFrame"]:
        """Return the cells that have data, row after row, and some or all of their metrics."""
        names = self.names if names is None else names
        return cell_table(self.grid, names, self._read_metrics(names))

    def write(self, path: Path, names: Sequence[str] | None = None) -> None:
        """Write some or all of the metrics as a cloud-optimised GeoTIFF."""
        names = self.names if names is None else names
        units = [find_metric(name, self.options).unit for name in names]
        blocks = (block_of(self.grid, *part) for part in self._read_metrics(names))
        write_raster(path, self.grid, names, blocks, units)

    def within(self, window: Grid) -> Self:
        """Return only the cells in a window, which becomes their grid."""
        entries = {
            block: path for block, path in self.entries.items() if window.intersection(block)
        }
        land_m = self.land_m
        if land_m is not None:  # This is sent to a worker, and the whole land may be large.
            import shapely

            near = shapely.box(*window.padded(self.rim_cells).bounds)
            land_m = land_m.intersection(in_metres(near, window.unit_m))
        return replace(self, grid=window, entries=entries, notes=(), land_m=land_m)

    def _read_metrics(self, names: Sequence[str]) -> Iterator[CellRows]:
        """Yield each block's cells with data in the grid: rows, columns, and metrics by cells."""
        if unknown := [name for name in names if name not in self.names]:
            raise InputError(f"These metrics were not measured: {', '.join(unknown)}.")
        wanted = [self.names.index(name) for name in names]
        for block, path in self.entries.items():
            arrays, _ = load_finished_block(path)
            cells = Cells(block, *np.divmod(arrays["cells"], block.columns)).on(self.grid)
            is_inside = cells.within_grid()
            if self.land_m is not None:
                is_inside &= touch_land(cells, self.land_m, self.rim_cells)
            if is_inside.any():
                values = arrays["values"][wanted][:, is_inside]
                yield cells.row[is_inside], cells.column[is_inside], values


def measure_canopy_cells(
    mosaic: CanopyMosaic,
    cell_m: float,
    names: Sequence[str],
    options: MetricOptions,
    cache: Path,
    compute: Compute,
    land: "shapely.Geometry | None" = None,
    rim_cells: int = 0,
) -> CanopyCells:
    """Measure some metrics in every cell, or in those that touch some land or its rim.

    Blocks that ``cache`` has are not measured again.
    """
    grid, job = _cell_grid(mosaic, cell_m), CanopyJob(tuple(dict.fromkeys(names)), options)
    blocks = blocks_on(plan_blocks(mosaic, grid), land, rim_cells)
    paths, measured_blocks = sweep_blocks(
        mosaic,
        {block: with_surroundings(block, mosaic.pixel_m) for block in blocks},
        measure_canopy_block,
        job,
        cache,
        compute,
        activity="Measuring cells",
        pixels_per_worker=PIXELS_PER_WORKER,
    )
    tallies = {block: load_arrays(path)[1] for block, path in paths.items()}
    notes = _notes(sum(map(Counter, tallies.values()), Counter()), cell_m)
    entries = {block: path for block, path in paths.items() if tallies[block]["cells"]}
    land_m = None if land is None else in_metres(land, grid.unit_m)
    return CanopyCells(grid, job.names, notes, measured_blocks, options, entries, land_m, rim_cells)


def _cell_grid(mosaic: CanopyMosaic, cell_m: float) -> Grid:
    """Return the grid of the cells over the tiles. They lie as those of point clouds do."""
    cell_m = BlockLayout.for_cells(cell_m).cell_m  # This refuses a size that is out of range.
    if cell_m < MIN_CELL_PIXELS * mosaic.pixel_m:
        raise InputError(
            f"Cells of {cell_m:g} m are too small for pixels of {mosaic.pixel_m:.3g} m. Make them "
            f"at least {MIN_CELL_PIXELS} pixels wide, with cell in [lidar] or with --cell."
        )
    lattice = Grid(mosaic.crs, cell_m, 0, 0, 0, 0, mosaic.grid.unit_m)
    return window_over(lattice, mosaic.grid.bounds)


def _notes(tally: Counter[str], cell_m: float) -> tuple[Note, ...]:
    """Return notes on the cells that have no data, and on those that hold only zeros."""
    notes = []
    if not tally["cells"]:
        advice = "Use smaller cells, or plots for small rasters."
        notes.append(Note(f"No cell of {cell_m:g} m has data.", advice))
    if tally["edge_cells"]:
        fact = f"Cells with no data, as less than half has heights: {tally['edge_cells']:,}."
        notes.append(Note(fact))
    if tally["zero_cells"] > MIN_NOTED_ZERO_SHARE * tally["cells"]:
        fact = (
            f"{tally['zero_cells'] / tally['cells']:.0%} of the cells hold nothing but zeros, and "
            "were taken as open ground."
        )
        advice = (
            "If zero stands for land that was not surveyed, declare it as the rasters' no-data "
            "value, or give a mask."
        )
        notes.append(Note(fact, advice))
    return tuple(notes)
