"""Further rasters as predictors: images, climate, soils, or a map of species."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.io.image_gaps import ImageGaps
from standwise.io.metric_rasters import opened_raster
from standwise.models.areas.cutting import Geometries
from standwise.models.frame import Floats
from standwise.sources.columns import plot_outlines
from standwise.sources.pixels import covered_means, pixels_under, window_around
from standwise.sources.source import PlotValues

MOST_CLASSES = 50
JUDGED_MARGIN = 2000
"""The zeros of a large mosaic are judged within so many pixels of the forest."""


@dataclass(frozen=True)
class Band:
    name: str
    """That of its column."""
    number: int
    description: str
    """What the file calls it, if anything."""
    classes: tuple[int, ...] | None = None
    """If it holds codes, those under the plots. Each has a column, and any other is a gap."""

    @property
    def columns(self) -> list[str]:
        return [self.name] if self.classes is None else [f"{self.name}={n}" for n in self.classes]

    def as_columns(self, pixels: Floats) -> Floats:
        if self.classes is None:
            return pixels[:, None]
        is_class = pixels[:, None] == self.classes
        return np.where(is_class.any(axis=1, keepdims=True), is_class, np.nan)


@dataclass(frozen=True)
class Covariate:
    """What a model needs of one raster."""

    name: str
    """That of the file which the model was fitted on."""
    bands: tuple[Band, ...]
    band_count: int
    """That file's, used or not."""

    @property
    def columns(self) -> list[str]:
        return [column for band in self.bands for column in band.columns]

    @property
    def amounts(self) -> list[str]:
        """The columns of the bands that hold amounts and not classes."""
        return [band.name for band in self.bands if band.classes is None]


@dataclass(frozen=True)
class CovariateRaster:
    """A covariate and the file that gives it, as a source."""

    covariate: Covariate
    path: Path
    raster_crs: str | None
    crs: str | None
    unit_m: float
    """These two are the plots'."""
    gaps: ImageGaps = field(default_factory=ImageGaps)
    left_out: shapely.Geometry | None = None
    """The land, in the CRS of the cells, on which the values are taken for gaps."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        shapes, placed = self._outlines(plots)
        table = self.under(shapes, self.crs).set_axis(placed).reindex(plots.index)
        return PlotValues(table.assign(status="ok"), table)

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        (x, y), half = cells.grid.centres(cells.row, cells.column), cells.grid.cell / 2
        values = self.under(shapely.box(x - half, y - half, x + half, y + half), cells.grid.crs)
        if self.left_out is not None:
            shapely.prepare(self.left_out)
            values.loc[shapely.intersects_xy(self.left_out, x, y)] = np.nan
        return values

    def under(self, shapes: Geometries, crs: str | None) -> pd.DataFrame:
        """Each shape's area-weighted means, and its shares of the classes."""
        bands, columns = self.covariate.bands, self.covariate.columns
        means = np.full((len(shapes), len(columns)), np.nan)
        for rows, shares, values, pixels in self._tiles(shapes, crs):
            parts = [band.as_columns(it) for band, it in zip(bands, values.T, strict=True)]
            means[rows] = np.hstack([covered_means(shares, part, pixels) for part in parts])
        return pd.DataFrame(means, columns=columns)

    def with_bands(self, bands: list[Band]) -> Self:
        return replace(self, covariate=replace(self.covariate, bands=tuple(bands)))

    def with_zero_fill(self, points: Floats) -> Self:
        """Return the raster with its zeros as gaps, if they are fill around these points."""
        numbers = [band.number for band in self.covariate.bands]
        with opened_raster(self.path) as raster:
            window = window_around(raster, self.raster_crs, points, self.crs, JUDGED_MARGIN)
            if window is None:
                return self
            return replace(self, gaps=self.gaps.with_zero_fill(raster, numbers, window))

    def with_classes_of(self, plots: pd.DataFrame) -> Self:
        """The same raster, read as codes."""
        bands, tiles = [], self._tiles(self._outlines(plots)[0], self.crs)
        found = [[np.unique(band) for band in values.T] for _, _, values, _ in tiles]
        for place, band in enumerate(self.covariate.bands):
            codes = np.unique(np.concatenate([[], *(tile[place] for tile in found)]))
            codes = codes[~np.isnan(codes)]
            if len(codes) > MOST_CLASSES or (codes % 1).any():
                raise InputError(
                    f"{self.path.name} has {len(codes):,} values under the plots, from "
                    f"{codes[0]:g} to {codes[-1]:g}, but classes must be whole numbers, and at "
                    f"most {MOST_CLASSES}. Merge classes, or set categorical = false."
                )
            bands.append(replace(band, classes=tuple(map(int, codes))))
        return self.with_bands(bands)

    def _outlines(self, plots: pd.DataFrame) -> tuple[Geometries, pd.Index]:
        placed = plots.dropna(subset=["x", "y"])
        return plot_outlines(placed, self.unit_m), placed.index

    def _tiles(self, shapes: Geometries, crs: str | None) -> Iterator[tuple]:
        numbers = [band.number for band in self.covariate.bands]
        with opened_raster(self.path) as raster:
            yield from pixels_under(raster, numbers, self.gaps, self.raster_crs, shapes, crs)
