"""Lidar whose metrics go by other names, and in other units.

``source.Lidar`` describes each method. A *block* is a square of cells that one worker reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from standwise.grid import Cells, Grid
from standwise.io.raster import cell_blocks, write_raster
from standwise.lidar.metrics import fields_for
from standwise.notes import Findings
from standwise.sources.source import CellReader, Lidar, LidarInfo, PlotMetrics, PlotValues


@dataclass(frozen=True)
class Counterpart:
    """A metric that the lidar computes, and the factor that brings it to another's unit."""

    name: str
    factor: float = 1.0


@dataclass(frozen=True)
class WithRenamedMetrics:
    """A ``Lidar`` that gives only the keys of ``counterparts``, and only for cells."""

    lidar: Lidar
    counterparts: Mapping[str, Counterpart]

    @property
    def info(self) -> LidarInfo:
        """What the wrapped lidar is, with the new names as all that it offers."""
        return replace(
            self.lidar.info,
            names=tuple(self.counterparts),
            options=None,
            can_compute=lambda name: False,
            result_names=("metrics.tif",),
        )

    @property
    def grid(self) -> Grid:
        """The grid of the wrapped lidar."""
        return self.lidar.grid

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Refuse to measure plots, since a saved model has their metrics already."""
        raise NotImplementedError("Renamed metrics are measured only on cells.")

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Return the lidar as it is, since the counterparts were chosen to match."""
        return self

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Return a copy whose wrapped lidar has the counterparts measured in its cells."""
        names = _names_to_read(self.counterparts)
        return replace(self, lidar=self.lidar.measured(cell_m, plots, names))

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield the lidar's blocks, with readers that rename and convert its metrics."""
        wanted = {name: self.counterparts[name] for name in names}
        for block, read in self.lidar.blocks(_names_to_read(wanted), margin):
            yield block, partial(_read_renamed, read, wanted)

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write ``metrics.tif`` with the new names, so that the model can be applied to it."""
        tables = (read() for _, read in self.blocks(needed))
        blocks = (
            block
            for cells, metrics in tables
            for block in cell_blocks(cells.on(self.grid), metrics.to_numpy(np.float32))
        )
        write_raster(folder / "metrics.tif", self.grid, list(needed), blocks)


def _names_to_read(counterparts: Mapping[str, Counterpart]) -> list[str]:
    """Return the counterparts' names, and the cover, which shows where first returns are known."""
    return list(dict.fromkeys(["cover", *(metric.name for metric in counterparts.values())]))


def _read_renamed(
    read: CellReader, counterparts: Mapping[str, Counterpart]
) -> tuple[Cells, pd.DataFrame]:
    """Read a block, and return its metrics under their new names."""
    cells, metrics = read()
    columns = {}
    for name, counterpart in counterparts.items():
        columns[name] = metrics[counterpart.name] * counterpart.factor
        if "first" in fields_for([counterpart.name]):
            # The lidar gives a missing metric as zero, which is right only for open ground.
            columns[name] = columns[name].where(metrics["cover"].notna())
    return cells, pd.DataFrame(columns, metrics.index)
