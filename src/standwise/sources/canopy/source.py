"""Canopy height rasters as the lidar of an inventory.

``sources.source.Lidar`` describes each public method of ``CanopyRasters``.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely

from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions
from standwise.notes import Findings, counted
from standwise.sources.canopy.cells import CanopyCells, measure_canopy_cells
from standwise.sources.canopy.metrics import absence_error, canopy_metrics
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.plots import measure_canopy_plots, read_surroundings
from standwise.sources.canopy.tiles import SIZE_TOLERANCE
from standwise.sources.clouds.clips import clipped_land
from standwise.sources.names import without_canopy_gaps
from standwise.sources.source import (
    BLOCK_CELLS,
    CANOPY_RASTERS,
    CellReader,
    LidarDescription,
    LidarInfo,
    PlotMetrics,
    PlotValues,
    cell_size_like,
)

MAX_MATCHING_PIXEL_M = 1.0
"""Mapped stems are matched only to pixels this fine, on which the matching has been tested."""


@dataclass(frozen=True)
class CanopyRasters:
    """A ``Lidar`` that computes its metrics from rasters of the canopy's height."""

    mosaic: CanopyMosaic
    options: MetricOptions
    cache: Path
    """The folder of checkpoints."""
    compute: Compute = field(default_factory=Compute)
    metric_set: str = "core"
    """The metrics to write, besides those that the model needs."""
    cells: CanopyCells | None = None
    """The cells' metrics, or None until the cells are ``measured``."""
    stated_dates: DateRange | None = None
    """When the user says that the lidar was flown."""
    land: shapely.Geometry | None = None
    rim_cells: int = 0
    """Cells are limited to those that touch that land, and so many around them."""

    @cached_property
    def info(self) -> LidarInfo:
        """What these rasters are and offer."""
        mosaic, terrain = self.mosaic, self.mosaic.terrain
        shows_stems = mosaic.pixel_m <= MAX_MATCHING_PIXEL_M * (1 + SIZE_TOLERANCE)
        return LidarInfo(
            names=canopy_metrics(self.options, mosaic.pixel_m, terrain is not None),
            target=Target(mosaic.crs, None, mosaic.footprint),
            unit_m=mosaic.grid.unit_m,
            description=_describe(mosaic),
            notes=(*mosaic.notes, *(self.cells.notes if self.cells else ())),
            kind=CANOPY_RASTERS,
            dates=self.stated_dates,
            pixel_m=mosaic.pixel_m,
            options=self.options,
            why_lacking=partial(
                absence_error,
                options=self.options,
                pixel_m=mosaic.pixel_m,
                has_terrain=terrain is not None,
            ),
            read_surroundings=partial(read_surroundings, mosaic) if shows_stems else None,
            find_clips=self._find_clips,
            surface=mosaic,
            land=self.land,
            settings=("crs", "heights", "ground", "canopy", "canopy_unit"),
            paths=(*(tile.path for tile in mosaic.tiles), *(terrain.paths if terrain else ())),
            result_names=("metrics.tif",),
        )

    @property
    def grid(self) -> Grid:
        """The grid of the cells, which is known once they are measured."""
        assert self.cells is not None
        return self.cells.grid

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Return the rasters as they are, since plots and cells are measured in the same way."""
        return self

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Read the pixels of each plot, and compute its metrics."""
        table = measure_canopy_plots(self.mosaic, plots, self.info.names, self.options)
        metrics = table.drop(columns="status").dropna(axis=1, how="all")
        return PlotValues(table, without_canopy_gaps(metrics))

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Compute the metrics of every cell. By default, cells have the size of the plots."""
        cells = measure_canopy_cells(
            self.mosaic,
            cell_m or cell_size_like(plots),
            tuple(only) or self.info.names,
            self.options,
            self.cache,
            self.compute,
            self.land,
            self.rim_cells,
        )
        return replace(self, cells=cells)

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield each block and its reader.

        These blocks are squares, whatever the shape of those in which the cells were measured, so
        that no result depends on how the files are stored.
        """
        assert self.cells is not None
        if errors := list(filter(None, map(self.info.why_lacking, names))):
            raise InputError(errors[0])
        grid = self.grid
        corners: set[tuple[int, int]] = set()
        for measured in self.cells.entries:
            top, left = grid.north - measured.north, measured.west - grid.west
            rows = range(top - top % BLOCK_CELLS, top + measured.rows, BLOCK_CELLS)
            columns = range(left - left % BLOCK_CELLS, left + measured.columns, BLOCK_CELLS)
            corners.update(product(rows, columns))
        for row, column in sorted(corners):
            shape = min(BLOCK_CELLS, grid.rows - row), min(BLOCK_CELLS, grid.columns - column)
            block = grid.window(row, column, *shape)
            yield block, partial(_read_cells, self.cells.within(block.padded(margin)), names)

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write ``metrics.tif``, with all that the model needs, so that it can be applied to it."""
        assert self.cells is not None
        has_terrain = self.mosaic.terrain is not None
        chosen = canopy_metrics(self.options, self.mosaic.pixel_m, has_terrain, self.metric_set)
        # A model may have been given assumed values of the terrain, which were never measured.
        names = dict.fromkeys([*chosen, *filter(self.info.offers, needed)])
        self.cells.write(folder / "metrics.tif", list(names))

    def _find_clips(self, plots: pd.DataFrame) -> shapely.Geometry | None:
        return clipped_land(np.array([tile.bounds for tile in self.mosaic.tiles]), plots, self.grid)


def _read_cells(measured: CanopyCells, names: Sequence[str]) -> tuple[Cells, pd.DataFrame]:
    """Read some measured cells, and their metrics as a model takes them."""
    cells, metrics = measured.table(names)
    return cells, without_canopy_gaps(metrics)


def _describe(mosaic: CanopyMosaic) -> LidarDescription:
    """Describe the rasters from their headers."""
    units_m = sorted({float(tile.z_unit_m or 1) for tile in mosaic.tiles})
    names = {1.0: "metres", 0.1: "decimetres", 0.01: "centimetres", 0.3048: "feet"}
    units = " and ".join(names.get(round(unit, 4), f"units of {unit:g} m") for unit in units_m)
    values = "heights above the ground"
    if mosaic.terrain is not None:
        values = "elevations, from which the terrain is subtracted"
    rasters = f"{counted(len(mosaic.tiles), 'canopy raster')} in {mosaic.pixel_m:.3g} m pixels"
    return LidarDescription(
        summary=rasters,
        details=f"The values are {values}, in {units}.",
        credit=rasters,
        facts={"files": len(mosaic.tiles), "pixel_m": mosaic.pixel_m, "z_unit_m": units_m},
    )
