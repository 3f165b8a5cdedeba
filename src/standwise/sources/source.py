"""The protocol of a source of predictors, and the records that pass through it.

Every source gives values at plots. For the cells, a source has one of two roles:

- The ``Lidar`` decides which cells there are, and reads them block by block. An inventory has at
  most one, such as point clouds, canopy height rasters or rasters of metrics.
- An ``AddedSource`` gives further values for those cells. Covariates and columns are of this kind.

All that differs between kinds of lidar is stated in the ``LidarInfo`` of each, so that other code
asks what the lidar offers and never what it is.

A *block* is a square of cells that one worker reads at a time. *Open ground* has no canopy. A
file's *fingerprint* is a digest by which a change to it is noticed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions
from standwise.notes import Findings, Note
from standwise.returns import Returns

BLOCK_CELLS = 256
"""The usual side of a block, in cells."""
CELL_STEP_M = 0.5
"""The default size of a cell is a multiple of this."""
POINT_CLOUDS, CANOPY_RASTERS, METRIC_RASTERS = "point clouds", "canopy rasters", "metric rasters"
PHOTOGRAMMETRIC_CLOUDS = "photogrammetric clouds"
"""The kinds of lidar, as messages and saved models name them."""

CellReader = Callable[[], tuple[Cells, pd.DataFrame]]
"""Reads the cells of one block that have data, and their metrics. It is sent to a worker."""


@dataclass(frozen=True)
class PlotValues:
    """What one source gives for the plots. Both tables have a row for each plot."""

    measured: pd.DataFrame
    """The values as measured, and ``status``, which is ``ok`` or why a plot cannot be used."""
    predictors: pd.DataFrame
    """The values as a model takes them: open ground is zero, and only true gaps are missing."""
    notes: tuple[Note, ...] = ()
    returns: Returns | None = None
    """The point cloud of every plot, if the source has one."""


@dataclass(frozen=True)
class PlotMetrics:
    """Metrics that the plots have already, from their sheet or from a saved model."""

    values: pd.DataFrame
    """A row for each plot, and a column for each metric."""
    plots: pd.DataFrame | None = None
    """Where the plots lie. It is None if they belong to another forest."""
    lacking: tuple[str, ...] = ()
    """The metrics that the plots lack, and must take from the lidar."""
    sheet_name: str = ""


@dataclass(frozen=True)
class LidarDescription:
    """What users are told about the lidar."""

    summary: str
    """A phrase for ``check``, such as "Rasters of 20 m cells"."""
    details: str = ""
    """Any further sentences for ``check``."""
    credit: str = "metrics made elsewhere"
    """A phrase for the report."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for ``check --json``."""


@dataclass(frozen=True)
class LidarElevations:
    """What the files of the lidar say about Z, if it is read from them."""

    are_normalised: bool
    """Whether Z is read as height above the ground, which shows no terrain."""
    unit_is_assumed: bool
    """Whether none of the files records the unit of Z."""
    terrain_cover: Callable[[], float]
    """Returns the share of the lidar's area that lies on the terrain rasters in use."""
    look_normalised: Callable[[], bool] = lambda: False
    """Returns whether a sample of the returns in every folder looks like heights."""


class CanopySurface(Protocol):
    """The canopy of one flight in fine pixels, by which it is compared with another flight."""

    @property
    def grid(self) -> Grid:
        """The pixels, with the CRS and the extent."""

    @property
    def has_pulses(self) -> bool:
        """Whether a pixel holds a single laser pulse, so that two flights can be thinned alike."""

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the heights."""

    @property
    def is_empty(self) -> bool:
        """Whether it has no files at all, as after ``near`` with a window beyond them."""

    def near(self, window: Grid) -> Self:
        """Return a surface that serves only this window of ``grid``, and is cheap to send."""

    def heights(self, window: Grid) -> NDArray[np.float32]:
        """Return the heights in metres in a window of ``grid``. NaN is no data."""

    def ground(self, window: Grid) -> NDArray[np.float32] | None:
        """Return the elevations in metres of the flight's own ground, or None if it has none."""


@dataclass(frozen=True)
class LidarInfo:
    """What some lidar is and offers. The defaults suit metrics that were made elsewhere."""

    names: tuple[str, ...]
    """The metrics that it gives."""
    target: Target
    """The lidar's CRS and footprint, in which plots and stands are placed."""
    unit_m: float
    """The length of a unit of X and Y."""
    description: LidarDescription
    notes: tuple[Note, ...] = ()
    errors: tuple[str, ...] = ()
    """Settings that the files contradict."""

    kind: str = METRIC_RASTERS
    """What it is. Metrics of one name differ between kinds, so a model serves only its own kind."""
    dates: DateRange | None = None
    """When it was flown, by the setting ``date`` or else by its files. It is None if unknown."""
    pixel_m: float | None = None
    """The side of the pixels from which its metrics are computed, if they are."""
    options: MetricOptions | None = None
    """How Standwise computes the metrics. It is None if they were made elsewhere."""
    can_compute: Callable[[str], bool] = lambda name: False
    """Returns whether it offers a metric that is not among ``names``."""
    why_lacking: Callable[[str], str] = lambda name: ""
    """Returns a sentence on why it lacks a metric that other lidar has, or else an empty text."""
    fixed_cell_m: float | None = None
    """The size of its cells, if that cannot be chosen."""
    assumed_metrics: tuple[str, ...] = ()
    """The metrics that are not measured, but given one value in every cell."""
    elevations: LidarElevations | None = None
    has_returns: bool = False
    """Whether it has returns from within the canopy, which canopy layers need."""
    read_surroundings: Callable[[pd.DataFrame], Returns] | None = None
    """Reads points of the canopy in circles around plots. None if single trees do not show."""
    find_clips: Callable[[pd.DataFrame], shapely.Geometry | None] = lambda plots: None
    """Takes the plots, and returns the land that is covered only by small files cut around them."""
    surface: CanopySurface | None = None
    """Point clouds have one once they are measured, if they were opened for a comparison."""

    land: shapely.Geometry | None = None
    """The land to which ``within`` limits its cells. Plots are measured wherever they lie."""
    bytes_to_fetch: Callable[[float, pd.DataFrame | None], int] | None = None
    """If it is remote, this takes the size of the cells and the plots, and returns how many bytes
    they need. It refuses an amount that is too large."""

    settings: tuple[str, ...] = ()
    """The keys of ``[lidar]``, and ``crs``, that say how its files are read."""
    paths: tuple[Path, ...] = ()
    """The lidar's files that a result could overwrite, such as an earlier run's ``metrics.tif``."""
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """The fingerprint of each of its files that is not in ``paths``, by path."""
    result_names: tuple[str, ...] = ()
    """The names of the files that ``Lidar.write`` makes."""

    @property
    def computes_metrics(self) -> bool:
        """Whether the metrics are Standwise's own, and so are measured on the plots too."""
        return self.options is not None

    @cached_property
    def mapped_land(self) -> shapely.Geometry | None:
        """The land that will have cells: the footprint, as far as ``within`` allows."""
        footprint = self.target.footprint
        return footprint if self.land is None else self.land.intersection(footprint)

    def offers(self, name: str) -> bool:
        """Return whether the lidar can give this metric."""
        return name in self.names or self.can_compute(name)


class Source(Protocol):
    """Anything that gives predictors."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Return the values at plots, which have ``x``, ``y``, ``area_m2`` and ``outline``."""


class AddedSource(Source, Protocol):
    """A source that adds predictors to the cells of the lidar."""

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        """Return a row for each cell. ``stand`` is the position of each cell's stand, or -1."""


class CellSource(Protocol):
    """Metrics in the cells of a grid, which are read block by block."""

    @property
    def grid(self) -> Grid:
        """The grid of the cells, which lidar knows once it is ``measured``."""

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield each block with data, and a reader of it with a margin of so many cells."""


class Lidar(Source, CellSource, Protocol):
    """The source that decides which cells there are."""

    @property
    def info(self) -> LidarInfo:
        """What this lidar is and offers."""

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Return the lidar ready for plots that have these metrics, and report any mismatch."""

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Return the lidar ready to give its cells. This is where any long work is done.

        ``plots`` are those that ``at_plots`` will be asked for. If ``only`` names some metrics, no
        others will be asked for.
        """

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write the files of ``info.result_names``, which include the ``needed`` metrics."""


def cell_size_like(plots: pd.DataFrame | None) -> float:
    """Return the side in metres of a cell with about the area of the median plot.

    Metrics and errors depend on the area that they describe, so cells should match the plots.
    The side is rounded, so that the measured cells outlast small changes to the plots.
    """
    side_m = np.nan if plots is None else np.sqrt(plots["area_m2"].median())
    if np.isnan(side_m):
        raise InputError("The plots have no size to give the cells. Set 'cell' in [lidar].")
    return max(round(side_m / CELL_STEP_M), 1) * CELL_STEP_M
