"""Lidar of any kind, with a fixed value in place of some of its metrics.

``source.Lidar`` describes each method. A *block* is a square of cells that one worker reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from standwise.grid import Cells, Grid
from standwise.notes import Findings
from standwise.sources.source import CellReader, Lidar, LidarInfo, PlotMetrics, PlotValues


@dataclass(frozen=True)
class WithAssumedMetrics:
    """A ``Lidar`` whose cells all take these values. In all else it is the lidar that it wraps."""

    lidar: Lidar
    values: Mapping[str, float]

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield the lidar's blocks, with readers that put in the assumed values."""
        values = {name: value for name, value in self.values.items() if name in names}
        to_read = [name for name in names if name not in values or self.lidar.info.offers(name)]
        for block, read in self.lidar.blocks(to_read, margin):
            yield block, partial(_read_with_values, read, values)

    @property
    def info(self) -> LidarInfo:
        """What the wrapped lidar is and offers, with the names of the assumed metrics."""
        return replace(self.lidar.info, assumed_metrics=tuple(self.values))

    @property
    def grid(self) -> Grid:
        """The grid of the wrapped lidar."""
        return self.lidar.grid

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Return the wrapped lidar's values at the plots, to which nothing is added."""
        return self.lidar.at_plots(plots)

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Return a copy whose wrapped lidar is matched to the plots' known metrics."""
        return replace(self, lidar=self.lidar.matched_to(known, findings))

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Return a copy whose wrapped lidar has its cells measured."""
        return replace(self, lidar=self.lidar.measured(cell_m, plots, only))

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write the files of the wrapped lidar."""
        self.lidar.write(folder, needed)


def _read_with_values(read: CellReader, values: Mapping[str, float]) -> tuple[Cells, pd.DataFrame]:
    """Read a block, and overwrite these metrics with their assumed values."""
    cells, metrics = read()
    return cells, metrics.assign(**values)
