"""What is asked of a source of predictors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.grid import Cells, Grid
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions
from standwise.returns import Returns

BLOCK_CELLS = 256

CellReader = Callable[[], tuple[Cells, pd.DataFrame]]
"""Small enough to send to a worker, where it reads the cells that have data."""


@dataclass(frozen=True)
class PlotValues:
    measured: pd.DataFrame
    """``status``, which is ``ok`` or why a plot cannot be used, and the values as measured."""
    predictors: pd.DataFrame
    """The values as a model takes them, in which only true gaps are missing."""
    notes: tuple[str, ...] = ()
    returns: Returns | None = None


class Source(Protocol):
    """Adds predictors to plots and to the lidar's cells."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues: ...

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        """``stand`` is the position of each cell's stand, or -1."""


class Lidar(Protocol):
    """The source that decides which cells there are: point clouds, or rasters of their metrics."""

    @property
    def options(self) -> MetricOptions | None:
        """How the metrics are measured; None if they were made elsewhere."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def notes(self) -> Sequence[str]: ...

    @property
    def target(self) -> Target:
        """Where stands must lie."""

    @property
    def unit_m(self) -> float: ...

    @property
    def grid(self) -> Grid:
        """Known once ``measured``."""

    def offers(self, name: str) -> bool: ...

    def facts(self) -> dict[str, Any]:
        """What ``check`` reports."""

    def credits(self) -> dict[str, str]:
        """What the report says of it."""

    @property
    def paths(self) -> list[Path]:
        """The files that a result could replace."""

    def fingerprints(self) -> dict[str, str]:
        """Those of any other files."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues: ...

    def measured(self, cell_m: float | None, plots: pd.DataFrame | None = None) -> Self:
        """Ready to give cells. ``plots`` are those that ``at_plots`` will be asked for."""

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Each block with data. Its reader gives the cells of the block padded by the margin."""

    def clips(self, plots: pd.DataFrame) -> shapely.Geometry | None:
        """Where there is lidar only for the sake of the plots."""

    @property
    def result_names(self) -> list[str]:
        """The names of the files that ``write`` makes."""

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Deliver the metrics, if they are our work."""
