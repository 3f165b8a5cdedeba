"""Point clouds as the lidar of an inventory.

``sources.source.Lidar`` describes each public method of ``Clouds``.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely

from standwise.dates import DateRange
from standwise.execution import Compute
from standwise.grid import Cells, Grid
from standwise.io.las.catalog import Catalog, LidarFile
from standwise.io.las.kind_of_z import kind_of_z
from standwise.io.las.selection import land_boxes, opened_for, remote_bytes, select
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions, fields_for, is_metric, metric_names
from standwise.notes import Findings, Note, counted
from standwise.returns import Returns
from standwise.sources.clouds.cells import MeasuredCells, measure_cells
from standwise.sources.clouds.clips import clipped_land
from standwise.sources.clouds.flight_dates import flight_dates
from standwise.sources.clouds.job import BlockLayout, Surfaces
from standwise.sources.clouds.land import no_returns_error, select_for_cells
from standwise.sources.clouds.plots import plan_excerpts, plot_returns, plot_table, with_plots
from standwise.sources.clouds.pulses import KeptPulses
from standwise.sources.names import without_canopy_gaps
from standwise.sources.source import (
    BLOCK_CELLS,
    PHOTOGRAMMETRIC_CLOUDS,
    POINT_CLOUDS,
    CellReader,
    LidarDescription,
    LidarElevations,
    LidarInfo,
    PlotMetrics,
    PlotValues,
    cell_size_like,
)

MIN_SCANNED_SURROUNDINGS = 0.01
"""The returns around a plot are of use even if only this share of the circle was scanned."""


@dataclass(frozen=True)
class Clouds:
    """A ``Lidar`` that computes its metrics from LAS or LAZ files."""

    catalog: Catalog
    options: MetricOptions
    cache: Path
    """The folder of checkpoints. Cells and plots share it, so that each file is decoded once."""
    compute: Compute = field(default_factory=Compute)
    surfaces: Surfaces = field(default_factory=Surfaces)
    metric_set: str = "core"
    """The metrics to write, besides those that the model needs."""
    keeps_pulses: bool = False
    """Whether measuring the cells also gives a ``LidarInfo.surface``."""
    cells: MeasuredCells | None = None
    """The cells' metrics, or None until the cells are ``measured``."""
    stated_dates: DateRange | None = None
    """When the user says that the lidar was flown."""

    @cached_property
    def info(self) -> LidarInfo:
        """What these point clouds are and offer."""
        catalog, files = self.catalog, self.catalog.files
        on_land = _files_on_land(catalog)
        is_remote = any(file.header.is_remote for file in files)
        notes = (*catalog.notes, *(self.cells.notes if self.cells else ()))
        return LidarInfo(
            names=cloud_metrics(self.options),
            target=Target(catalog.crs, None, catalog.footprint, partial(_headers_hold, files)),
            unit_m=catalog.unit_m,
            description=_describe(catalog, on_land),
            notes=tuple(map(Note, notes)),
            errors=_height_errors(catalog) if on_land else (str(no_returns_error(catalog)),),
            kind=PHOTOGRAMMETRIC_CLOUDS if catalog.is_surface_only else POINT_CLOUDS,
            dates=self.stated_dates or flight_dates(on_land),
            options=self.options,
            can_compute=partial(is_metric, options=self.options),
            elevations=LidarElevations(
                are_normalised=catalog.heights == "above-ground",
                unit_is_assumed=all(file.z_unit_is_assumed for file in files),
                terrain_cover=partial(_terrain_cover, catalog),
                look_normalised=partial(_look_normalised, files),
            ),
            has_returns=True,
            read_surroundings=self._read_surroundings,
            find_clips=self._find_clips,
            land=catalog.land,
            bytes_to_fetch=self._bytes_to_fetch if is_remote else None,
            surface=self._surface(),
            settings=("crs", "heights", "ground", "classes"),
            fingerprints={str(file.path): file.fingerprint for file in files},
            result_names=tuple(
                f"{name}.tif" for name in ("metrics", "layers", *self.surfaces.names)
            ),
        )

    @property
    def grid(self) -> Grid:
        """The grid of the cells, which is known once they are measured."""
        assert self.cells is not None
        return self.cells.grid

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Return the clouds as they are, since plots and cells are measured in the same way."""
        return self

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Read the returns of each plot, and compute its metrics."""
        fields, findings = fields_for(self.info.names), Findings()
        returns, status = plot_returns(
            self.catalog, plots, fields, self.compute, self.cache, findings=findings
        )
        table = plot_table(returns, status, self.info.names, self.options)
        metrics = table.drop(columns="status").dropna(axis=1, how="all").astype(float)
        # If the cells have been measured, their notes already count every dropped return, and the
        # plots' notes would count some a second time.
        notes = () if self.cells else tuple(findings.notes)
        return PlotValues(table, without_canopy_gaps(metrics), notes, returns)

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Compute the metrics of every cell. By default, cells have the size of the plots."""
        cells = measure_cells(
            self.catalog,
            cell_m or cell_size_like(plots),
            tuple(only) or self.info.names,
            self.options,
            self.cache,
            self.compute,
            surfaces=self.surfaces,
            plots=plots,
            keeps_pulses=self.keeps_pulses,
        )
        catalog = cells.catalog or self.catalog
        if plots is not None and catalog.unopened:
            # The record of the run lists the plots' files too.
            catalog = opened_for(catalog, plan_excerpts(catalog, plots, None)[1].boxes)
        return replace(self, catalog=catalog, cells=replace(cells, catalog=None))

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield each block and its reader.

        Cells were measured in squares of about 500 m, which ``MeasuredCells`` also calls blocks.
        Several such squares are joined into one of the blocks in which cells are predicted.

        With cells of 20 m, a square is 25 cells wide. A block is at most ``BLOCK_CELLS`` (256)
        cells wide, so it joins up to 10 by 10 squares. For a ``margin`` of 4 cells, its reader also
        gets one ring of squares around those.
        """
        assert self.cells is not None
        entries = self.cells.entries  # each square's checkpoint, by its row and column
        square_cells = self.cells.job.layout.side  # the side of a square, in cells
        squares = pd.DataFrame(list(entries), columns=["row", "column"])
        squares_per_block = max(1, BLOCK_CELLS // square_cells)  # along each side
        reach = math.ceil(margin / square_cells)  # the margin, in whole squares
        block_indices = (squares - squares.min()).to_numpy().T // squares_per_block
        for _, members in squares.groupby(list(block_indices)):
            (top, left), (bottom, right) = members.min().tolist(), (members.max() + 1).tolist()
            block = replace(
                self.grid,
                west=left * square_cells,
                north=-top * square_cells,
                rows=(bottom - top) * square_cells,
                columns=(right - left) * square_cells,
            )
            # A reader is sent to a worker, so it is given only the squares that it needs.
            near = product(range(top - reach, bottom + reach), range(left - reach, right + reach))
            part = replace(
                self.cells, entries={key: entries[key] for key in near if key in entries}
            )
            yield block, partial(_read_window, part, block.padded(margin), names)

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write the metrics, the canopy layers and any surfaces.

        ``metrics.tif`` holds all that the model needs, so that the model can be applied to it.
        """
        assert self.cells is not None
        names = dict.fromkeys([*metric_names(self.metric_set, self.options), *needed])
        self.cells.write(folder / "metrics.tif", list(names))
        self.cells.write(folder / "layers.tif", metric_names("layers", self.options))
        self.cells.write_surfaces(folder)

    def _read_surroundings(self, circles: pd.DataFrame) -> Returns:
        """Read the returns in each circle, even if little of it was scanned."""
        cache = self.cache / "surroundings"
        returns, _ = plot_returns(
            self.catalog,
            circles,
            ("x", "y"),
            self.compute,
            cache,
            least_covered=MIN_SCANNED_SURROUNDINGS,
        )
        return returns

    def _bytes_to_fetch(self, cell_m: float, plots: pd.DataFrame | None) -> int:
        """Return the size of the remote returns that the cells and the plots need."""
        catalog = select_for_cells(self.catalog, BlockLayout.for_cells(cell_m)).whole
        if plots is not None:
            catalog = with_plots(catalog, plan_excerpts(catalog, plots, None)[1])
        return remote_bytes(select(catalog, *catalog.earlier_areas).files)

    def _surface(self) -> KeptPulses | None:
        if self.cells is None or not self.keeps_pulses:
            return None
        return KeptPulses.of(self.cells, has_pulses=not self.catalog.is_surface_only)

    def _find_clips(self, plots: pd.DataFrame) -> shapely.Geometry | None:
        bounds = np.array([file.bounds for file in self.catalog.files])
        return clipped_land(bounds, plots, self.grid)


def cloud_metrics(options: MetricOptions) -> tuple[str, ...]:
    """Return the metrics to measure. They are all measured, so that any model can follow."""
    return tuple(dict.fromkeys([*metric_names("all", options), *metric_names("layers", options)]))


def _read_window(
    measured: MeasuredCells, window: Grid, names: Sequence[str]
) -> tuple[Cells, pd.DataFrame]:
    """Read the measured cells that lie in a window, and their metrics."""
    cells, metrics = measured.table(names)
    cells = cells.on(window)
    inside = cells.within_grid()
    return cells.take(inside), without_canopy_gaps(metrics[inside].reset_index(drop=True))


def _files_on_land(catalog: Catalog) -> Sequence[LidarFile]:
    """Return the files and the parts of octrees over the land, or else all the files."""
    if catalog.land is None:
        return catalog.files
    return select(catalog, land_boxes(catalog.land, catalog.unit_m, margin=0)).files


def _describe(catalog: Catalog, on_land: Sequence[LidarFile]) -> LidarDescription:
    """Describe the files that lie on the land, from their headers."""
    files = {file.rank: file for file in on_land or catalog.files}.values()
    return_count = sum(int(file.count) for file in on_land)
    z_units_m = sorted({float(file.z_unit_m) for file in files})
    z_units = " and ".join(map(_unit_name, z_units_m))
    z_holds = "elevation" if catalog.heights == "elevation" else "height above the ground"
    xy_unit = _unit_name(catalog.unit_m)
    limit = f" Only the land of {catalog.land_name} is mapped." if catalog.land_name else ""
    return LidarDescription(
        summary=f"{counted(len(files), 'file')} with {return_count:,} returns",
        details=f"X and Y are in {xy_unit}; Z is {z_holds}, in {z_units}.{limit}",
        credit=f"{counted(return_count, 'return')} in {counted(len(files), 'file')}",
        facts={
            "files": len(files),
            "returns": return_count,
            "z_unit_m": z_units_m,
            "heights": catalog.heights,
        },
    )


def _unit_name(length_m: float) -> str:
    return {1.0: "metres", 0.3048: "feet"}.get(round(length_m, 4), f"units of {length_m:g} m")


def _height_errors(catalog: Catalog) -> tuple[str, ...]:
    """Return an error if Z is said to be height above the ground, but is far too high for that."""
    lowest_m = min(file.header.z_range[0] * file.z_unit_m for file in catalog.files)
    if catalog.heights == "above-ground" and lowest_m > catalog.ceiling_m:
        return (
            f"The lowest return of the lidar is at {lowest_m:,.0f} m, so Z is not a height "
            'above the ground. Set heights = "elevation" in [lidar].',
        )
    return ()


def _look_normalised(files: Sequence[LidarFile]) -> bool:
    """Return whether the returns in every folder look like heights above the ground."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.path.parent].append(file.header)
    return all(kind_of_z(headers) == "above-ground" for headers in by_folder.values())


def _terrain_cover(catalog: Catalog) -> float:
    """Return the share of the files' area that lies on the terrain rasters, if there are any."""
    if isinstance(catalog.ground, str):  # a word such as "auto", so there are no terrain rasters
        return 0.0
    terrain = shapely.union_all([shapely.box(*file.box) for file in catalog.ground.files])  # type: ignore[attr-defined]
    lidar = shapely.union_all([shapely.box(*file.box) for file in catalog.files])
    if catalog.land is not None:
        near_land = shapely.box(*land_boxes(catalog.land, catalog.unit_m, margin=0).T)
        lidar = lidar.intersection(shapely.union_all(near_land))
    return terrain.intersection(lidar).area / lidar.area


def _headers_hold(files: Collection[LidarFile]) -> bool:
    """Return whether the files' returns lie within their headers' bounds."""
    from standwise.io.las.points import headers_hold  # It loads numba, which a check seldom needs.

    return headers_hold(files)
