"""Rasters of metrics as the source of an inventory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.grid import Cells, Grid
from standwise.io.metric_rasters import MetricRasters
from standwise.io.sheets.placement import Target
from standwise.models.areas.cutting import cell_shares
from standwise.notes import listing
from standwise.sources.columns import plot_outlines
from standwise.sources.names import (
    COVERS,
    as_predictor,
    first_of,
    our_name,
    same_metric,
    without_canopy_gaps,
)
from standwise.sources.pixels import covered_means
from standwise.sources.source import BLOCK_CELLS, CellReader, PlotValues

OPEN_SHARE_OF_COVER = 0.05
OTHER_UNIT = 2.3
"""Heights that differ by this factor are in different units, such as feet and metres."""
OTHER_SCALE = 8.0
"""The same for any other metric, whose range differs more from forest to forest."""


@dataclass(frozen=True)
class Rasters:
    rasters: MetricRasters
    cover: str | None = None
    """The band of cover, if its name does not tell."""
    of_plots: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The bands that the plot sheet has too."""
    sampled: tuple[str, ...] = ()
    """The bands that plots take from the rasters."""
    are_ours: bool = False
    """They are a run's own ``metrics.tif``."""
    assumed: Mapping[str, float] = field(default_factory=dict)
    """Metrics that these files cannot give, and what every cell takes instead."""
    options: None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(as_predictor, self.rasters.names))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.rasters.notes

    @property
    def grid(self) -> Grid:
        return self.rasters.grid

    @property
    def unit_m(self) -> float:
        return self.grid.unit_m

    @property
    def target(self) -> Target:
        return Target(self.grid.crs, None, shapely.box(*self.grid.bounds))

    def offers(self, name: str) -> bool:
        return name in self.names

    def facts(self) -> dict[str, Any]:
        return {"bands": list(self.names), "cell_m": self.grid.cell_m}

    def credits(self) -> dict[str, str]:
        return {"Lidar": "metrics made elsewhere"}

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.rasters.files]

    def fingerprints(self) -> dict[str, str]:
        return {}

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        table = self.under(plots, self.sampled).join(self.of_plots)
        table = table[[name for name in self.names if name in table]]
        status = pd.Series("ok", plots.index, name="status")
        if self.sampled:
            status[table[list(self.sampled)].isna().all(axis=1)] = "off the rasters"
        predictors = self._filled(table.dropna(axis=1, how="all"))
        return PlotValues(pd.concat([status, table], axis=1), predictors)

    def under(self, plots: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        """Each plot's area-weighted mean of these bands, where they cover half of it."""
        table = pd.DataFrame(np.nan, plots.index, list(names))
        placed = plots.dropna(subset=["x", "y"])
        if not (len(names) and len(placed)):
            return table
        outlines, grid = plot_outlines(placed, self.unit_m), self.grid
        corners = np.array(grid.locate(placed["x"], placed["y"])) // BLOCK_CELLS
        for rows in placed.groupby(list(corners)).indices.values():
            bounds = shapely.total_bounds(outlines[rows])
            (top, bottom), (left, right) = grid.locate(bounds[[0, 2]], bounds[[3, 1]])
            window = grid.window(top, left, bottom - top + 1, right - left + 1)
            cells, values = self._read(window, self._bands(names))
            shares = cell_shares(cells, outlines[rows])
            pixels = shapely.area(outlines[rows]) / grid.cell**2
            table.loc[placed.index[rows]] = covered_means(shares, values.to_numpy(float), pixels)
        return table

    def scale_errors(self, given: pd.DataFrame, plots: pd.DataFrame | None = None) -> list[str]:
        """The bands that are on another scale than the plots' values of them.

        They are compared at the plots, or if too few lie on the rasters, by their upper values.
        """
        bands = self._bands(list(given))
        there = pd.DataFrame() if plots is None else self.under(plots, list(bands.values()))
        errors = []
        for name, band in bands.items():
            ours, theirs = given[name].abs(), there.get(band, pd.Series(dtype=float)).abs()
            if is_paired := theirs.count() >= 5:
                ours, theirs = ours[theirs.notna()], theirs[ours.notna()]
            else:
                theirs = self.rasters.sample[band].abs()
            upper = [values[values > 0].quantile(0.95) for values in (theirs, ours)]
            ratio, kind = upper[0] / upper[1], our_name(band)
            is_height = kind in ("height_mean", "height_max") or (
                kind[1:].isdigit() and kind[0] == "p"
            )
            # Away from the plots, the forest may simply be younger than they are.
            most = OTHER_UNIT if is_height else OTHER_SCALE
            least = 1 / (most if is_paired or plots is not None else OTHER_SCALE)
            if ratio > most or ratio < least:
                errors.append(
                    f"The band '{band}' reaches {upper[0]:.3g}, and the plots' values of it reach "
                    f"{upper[1]:.3g}, so they are on different scales: a fraction and a "
                    "percentage, say, or feet and metres. Give both in the same unit."
                )
        return errors

    def measured(self, cell_m: float | None, plots: pd.DataFrame | None = None) -> Self:
        return self

    def blocks(self, names: Sequence[str], margin: int = 0) -> Iterator[tuple[Grid, CellReader]]:
        light = replace(self, of_plots=pd.DataFrame())
        vars(light)["_full_cover"] = self._full_cover
        bands = self._bands(names)
        for block in self.rasters.windows(list(bands.values())):
            yield block, partial(light._read, block.padded(margin), bands)

    def clips(self, plots: pd.DataFrame) -> None:
        return None

    @property
    def result_names(self) -> list[str]:
        return []

    def write(self, folder: Path, needed: Sequence[str]) -> None:
        """The user has them already."""

    def _bands(self, names: Sequence[str]) -> dict[str, str]:
        bands = {name: same_metric(name, self.rasters.names) for name in names}
        if absent := [name for name, band in bands.items() if band is None]:
            raise InputError(
                f"The model needs {listing(absent)}, and the rasters have only "
                f"{listing(self.names, 40)}. Give rasters with those bands."
            )
        return {name: band for name, band in bands.items() if band}

    def _read(self, window: Grid, bands: Mapping[str, str]) -> tuple[Cells, pd.DataFrame]:
        # Cover tells open ground from gaps in the lidar, even if the model has no use for it.
        read = list(dict.fromkeys(filter(None, [*bands.values(), self._cover])))
        cells, values = self.rasters.cells_in(window, read)
        metrics = self._filled(values)[list(bands.values())].set_axis(list(bands), axis=1)
        return cells, metrics.assign(**{k: v for k, v in self.assumed.items() if k in bands})

    def _filled(self, metrics: pd.DataFrame) -> pd.DataFrame:
        """In metrics made elsewhere, only a cover near zero tells open ground from a gap."""
        if self.are_ours:
            return without_canopy_gaps(metrics)
        if self._cover not in metrics:
            return metrics
        is_open = metrics[self._cover] <= OPEN_SHARE_OF_COVER * self._full_cover
        return metrics.mask(metrics.isna().mul(is_open, axis=0), 0)

    @property
    def _cover(self) -> str | None:
        return (self.cover and same_metric(self.cover, self.names)) or first_of(COVERS, self.names)

    @cached_property
    def _full_cover(self) -> float:
        return self.rasters.sample[self._cover].max() if self._cover else np.nan
