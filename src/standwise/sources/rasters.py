"""Rasters of metrics as the lidar of an inventory.

Each pixel is a cell, and each band is a metric. Plots either bring their own values of the bands,
as columns of the plot sheet, or take the mean of the pixels under them.

*Open ground* has no canopy, so its height metrics are often missing. They are then set to zero.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely

from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.metric_rasters import MetricRasters
from standwise.io.sheets.placement import Target
from standwise.io.within import in_metres, touch_land
from standwise.models.areas.cutting import cell_shares
from standwise.notes import Findings, Note, listing
from standwise.sources.columns import plot_outlines
from standwise.sources.names import (
    COVER_METRICS,
    as_predictor,
    find_first_metric,
    same_metric,
    standard_name,
    without_canopy_gaps,
)
from standwise.sources.pixels import covered_means
from standwise.sources.source import (
    BLOCK_CELLS,
    CellReader,
    LidarDescription,
    LidarInfo,
    PlotMetrics,
    PlotValues,
)

MAX_OPEN_COVER_SHARE = 0.05
"""A cell is open ground if its cover is at most this share of the greatest cover."""
MAX_HEIGHT_RATIO = 2.3
"""Heights that differ by more than this factor are in different units, such as feet and metres."""
MAX_METRIC_RATIO = 8.0
"""The limit for any other metric, whose range differs more from forest to forest."""
MAX_COMPARED_PLOTS = 2000
"""An even sample of this many plots shows the scale of their values."""
MIN_PAIRED_PLOTS = 5
"""With this many plots on the rasters, scales are compared at the plots themselves."""

MAX_CANOPY_LIKE_CELL_M = 3.0
"""A lone band with cells this small is more likely to be a canopy raster than a metric."""
LIKE_CANOPY = Note(
    advice="The raster is read as a ready-made metric, with each pixel as a cell. If it holds "
    "canopy heights, list it as canopy in [lidar], or add --canopy."
)

SCALE_QUANTILE = 0.95
"""The scale of a metric is judged by this quantile of its values that are not zero."""


@dataclass(frozen=True)
class Rasters:
    """A ``Lidar`` that reads its metrics from rasters."""

    rasters: MetricRasters
    cover: str | None = None
    """The band of canopy cover, if its name does not tell."""
    plot_values: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The plots' own values of some bands."""
    sampled_bands: tuple[str, ...] = ()
    """The bands that plots take from the rasters."""
    are_own_metrics: bool = False
    """Whether the rasters are a ``metrics.tif`` that Standwise wrote."""
    stated_dates: DateRange | None = None
    """When the user says that the lidar was flown."""
    land: shapely.Geometry | None = None
    rim_cells: int = 0
    """Cells are limited to those that touch that land, and so many around them."""

    @cached_property
    def info(self) -> LidarInfo:
        """What these rasters are and offer."""
        names, grid = self._names, self.grid
        is_like_canopy = len(names) == 1 and grid.cell_m <= MAX_CANOPY_LIKE_CELL_M
        return LidarInfo(
            names=names,
            target=Target(grid.crs, None, shapely.box(*grid.bounds)),
            unit_m=grid.unit_m,
            description=LidarDescription(
                summary=f"Rasters of {grid.cell_m:g} m cells",
                details=f"Bands: {listing(names)}.",
                facts={"bands": list(names), "cell_m": grid.cell_m},
            ),
            notes=(*self.rasters.notes, *([LIKE_CANOPY] if is_like_canopy else [])),
            dates=self.stated_dates,
            fixed_cell_m=grid.cell_m,
            land=self.land,
            settings=("bands",),
            paths=tuple(file.path for file in self.rasters.files),
        )

    @property
    def grid(self) -> Grid:
        """The grid of the rasters' cells."""
        return self.rasters.grid

    def matched_to(self, known: PlotMetrics, findings: Findings) -> Self:
        """Take over the plots' own values, and check that the bands are on the same scale.

        The metrics that the plots lack (``known.lacking``) will be sampled from the rasters.
        """
        must_sample = known.lacking and known.plots is not None
        if must_sample and self._plot_means(known.plots, known.lacking).isna().all(axis=None):
            raise InputError(
                f"{known.sheet_name} has no column for {listing(known.lacking)}, and no plot lies "
                "on the rasters. Give the plots those metrics under the bands' names, or their "
                "coordinates."
            )
        findings.errors += self._scale_errors(known.values, known.plots)
        return replace(self, plot_values=known.values, sampled_bands=known.lacking)

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Return the plots' own values, and the means under them of the sampled bands."""
        table = self._plot_means(plots, self.sampled_bands).join(self.plot_values)
        table = table[[name for name in self._names if name in table]]
        status = pd.Series("ok", plots.index, name="status")
        if self.sampled_bands:
            has_no_samples = table[list(self.sampled_bands)].isna().all(axis=1)
            status[has_no_samples] = "off the rasters"
        predictors = self._zero_open_ground(table.dropna(axis=1, how="all"))
        return PlotValues(pd.concat([status, table], axis=1), predictors)

    def measured(
        self, cell_m: float | None, plots: pd.DataFrame | None = None, only: Sequence[str] = ()
    ) -> Self:
        """Return the rasters as they are, since their cells have been measured already."""
        return self

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        """Yield each block in which these metrics may have data, and its reader."""
        # Workers need no plots, and should not each sample the rasters for the greatest cover.
        for_workers = replace(self, plot_values=pd.DataFrame(), land=None)
        # This fills in the copy's cached property, which a frozen dataclass does not let us assign.
        vars(for_workers)["_greatest_cover"] = self._greatest_cover
        bands = self._find_bands(names)
        for block in self.rasters.windows(list(bands.values())):
            window = block.padded(margin)
            read = partial(for_workers._read_window, window, bands)
            if self.land is None:
                yield block, read
            elif self.land.intersects(shapely.box(*block.padded(self.rim_cells).bounds)):
                near = self.land.intersection(shapely.box(*window.padded(self.rim_cells).bounds))
                land_m = in_metres(near, window.unit_m)
                yield block, partial(_read_on_land, read, land_m, self.rim_cells)

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """Write nothing, since the user has these metrics already."""

    def _plot_means(self, plots: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        """Return each plot's area-weighted mean of these bands, where they cover half of it."""
        means = pd.DataFrame(np.nan, plots.index, list(names))
        placed = plots.dropna(subset=["x", "y"])
        if not (len(names) and len(placed)):
            return means
        grid = self.grid
        outlines = plot_outlines(placed, grid.unit_m)
        # The plots of one block are read together, in the least window that holds them.
        block_indices = np.array(grid.locate(placed["x"], placed["y"])) // BLOCK_CELLS
        for rows in placed.groupby(list(block_indices)).indices.values():
            west, south, east, north = shapely.total_bounds(outlines[rows])
            (top, bottom), (left, right) = grid.locate(
                np.array([west, east]), np.array([north, south])
            )
            window = grid.window(top, left, bottom - top + 1, right - left + 1)
            cells, values = self._read_window(window, self._find_bands(names))
            shares = cell_shares(cells, outlines[rows])
            areas = shapely.area(outlines[rows]) / grid.cell**2
            means.loc[placed.index[rows]] = covered_means(shares, values.to_numpy(float), areas)
        return means

    def _scale_errors(self, plot_values: pd.DataFrame, plots: pd.DataFrame | None) -> list[str]:
        """Return an error for each band that is on another scale than the plots' values of it.

        The 95th percentiles are compared: at the plots if enough of them lie on the rasters, and
        otherwise between the plots and a sample of all the cells.
        """
        bands = self._find_bands(list(plot_values))
        means = pd.DataFrame()
        if plots is not None:
            plots = plots.iloc[:: 1 + len(plots) // MAX_COMPARED_PLOTS]
            plot_values = plot_values.loc[plots.index]
            means = self._plot_means(plots, list(bands.values()))
        errors = []
        for name, band in bands.items():
            on_plots = plot_values[name].abs()
            on_raster = means.get(band, pd.Series(dtype=float)).abs()
            if on_raster.count() >= MIN_PAIRED_PLOTS:
                # Keep only the plots that have both values.
                on_plots, on_raster = on_plots[on_raster.notna()], on_raster[on_plots.notna()]
            else:
                on_raster = self.rasters.sample[band].abs()
            raster_top = on_raster[on_raster > 0].quantile(SCALE_QUANTILE)
            plot_top = on_plots[on_plots > 0].quantile(SCALE_QUANTILE)
            max_ratio = MAX_HEIGHT_RATIO if _is_height(band) else MAX_METRIC_RATIO
            # Without ``plots`` the rasters are of another forest, which may be much younger than
            # the plots. Its heights may then be as much lower as any other metric may.
            min_ratio = 1 / (MAX_METRIC_RATIO if plots is None else max_ratio)
            ratio = raster_top / plot_top
            if ratio > max_ratio or ratio < min_ratio:
                errors.append(
                    f"The band '{band}' reaches {raster_top:.3g}, and the plots' values of it "
                    f"reach {plot_top:.3g}, so they are on different scales: a fraction and a "
                    "percentage, say, or feet and metres. Give both in the same unit."
                )
        return errors

    def _find_bands(self, names: Sequence[str]) -> dict[str, str]:
        """Return the band that holds each metric, which may have another tool's name for it."""
        bands = {name: same_metric(name, self.rasters.names) for name in names}
        if absent := [name for name, band in bands.items() if band is None]:
            raise InputError(
                f"The model needs {listing(absent)}, and the rasters have only "
                f"{listing(self._names, 40)}. Give rasters with those bands."
            )
        return {name: band for name, band in bands.items() if band}

    def _read_window(self, window: Grid, bands: Mapping[str, str]) -> tuple[Cells, pd.DataFrame]:
        """Read the cells that have data. ``bands`` gives the band of each metric."""
        # Cover tells open ground from gaps in the lidar, even if the model has no use for it.
        cover_bands = [self._cover_band] if self._cover_band else []
        to_read = list(dict.fromkeys([*bands.values(), *cover_bands]))
        cells, values = self.rasters.cells_in(window, to_read)
        metrics = self._zero_open_ground(values)[list(bands.values())]
        return cells, metrics.set_axis(list(bands), axis=1)

    def _zero_open_ground(self, metrics: pd.DataFrame) -> pd.DataFrame:
        """Set to zero the metrics that are missing only because there is no canopy.

        In metrics made elsewhere, only a cover near zero tells open ground from a gap in the data.
        """
        if self.are_own_metrics:
            return without_canopy_gaps(metrics)
        if self._cover_band not in metrics:
            return metrics
        is_open = metrics[self._cover_band] <= MAX_OPEN_COVER_SHARE * self._greatest_cover
        is_missing_on_open_ground = metrics.isna().mul(is_open, axis=0)  # a row-wise "and"
        return metrics.mask(is_missing_on_open_ground, 0)

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(map(as_predictor, self.rasters.names))

    @property
    def _cover_band(self) -> str | None:
        named = same_metric(self.cover, self._names) if self.cover else None
        return named or find_first_metric(COVER_METRICS, self._names)

    @cached_property
    def _greatest_cover(self) -> float:
        """The cover of a closed canopy, which may be a fraction or a percentage."""
        return self.rasters.sample[self._cover_band].max() if self._cover_band else np.nan


def _is_height(band: str) -> bool:
    """Return whether a band is the mean, the maximum or a percentile of the heights."""
    name = standard_name(band)
    return name in ("height_mean", "height_max") or (name[:1] == "p" and name[1:].isdigit())


def _read_on_land(
    read: CellReader, land_m: shapely.Geometry, rim_cells: int
) -> tuple[Cells, pd.DataFrame]:
    """Read a block, and return those of its cells that touch the land, with their metrics."""
    cells, metrics = read()
    is_wanted = touch_land(cells, land_m, rim_cells)
    return cells.take(is_wanted), metrics[is_wanted].reset_index(drop=True)
