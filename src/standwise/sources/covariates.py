"""Covariates: further rasters as predictors, such as images, climate, soils or a map of species.

A band holds either measurements, of which a plot or cell takes the mean, or the codes of classes,
of which it takes the share of each. Where a raster has no value, the predictor is a gap (NaN).

Some images hold zeros where they have no data. Such zeros are called *fill*, and become gaps.
"""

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
from standwise.sources.pixels import PixelTile, covered_means, pixels_under, window_around
from standwise.sources.source import PlotValues

MAX_CLASSES = 50
ZERO_FILL_MARGIN = 2000
"""Whether the zeros of a large mosaic are fill is judged within so many pixels of the forest."""


@dataclass(frozen=True)
class Band:
    """One band of a covariate's raster."""

    name: str
    """The name of its predictor."""
    number: int
    """The band's number in the file, from 1."""
    description: str
    """What the file calls it, if anything."""
    classes: tuple[int, ...] | None = None
    """If it holds classes, the codes that occur under the plots. Any other code is a gap."""

    @property
    def columns(self) -> list[str]:
        """The names of its predictors: one for each class, if it has classes."""
        if self.classes is None:
            return [self.name]
        return [f"{self.name}={code}" for code in self.classes]

    def as_columns(self, pixels: Floats) -> Floats:
        """Return the band's pixels as an array of pixels by ``columns``."""
        if self.classes is None:
            return pixels[:, None]
        is_class = pixels[:, None] == self.classes
        is_known_code = is_class.any(axis=1, keepdims=True)
        return np.where(is_known_code, is_class, np.nan)


@dataclass(frozen=True)
class Covariate:
    """The bands that a model takes from one raster."""

    name: str
    """The name of the file that the model was fitted on."""
    bands: tuple[Band, ...]
    band_count: int
    """The number of bands in that file, whether they are used or not."""

    @property
    def columns(self) -> list[str]:
        """The names of all its predictors."""
        return [column for band in self.bands for column in band.columns]

    @property
    def amounts(self) -> list[str]:
        """The names of the bands that hold measurements and not classes."""
        return [band.name for band in self.bands if band.classes is None]


@dataclass(frozen=True)
class CovariateRaster:
    """An ``AddedSource`` that reads a covariate from a file."""

    covariate: Covariate
    path: Path
    raster_crs: str | None
    crs: str | None
    """The CRS of the plots."""
    unit_m: float
    """The length of a unit of that CRS."""
    gaps: ImageGaps = field(default_factory=ImageGaps)
    """Which pixel values of the file stand for no data."""
    left_out: shapely.Geometry | None = None
    """The land, in the CRS of the cells, on which the values are taken for gaps."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Return the means under each plot, which are gaps for a plot without coordinates."""
        shapes, placed = self._outlines(plots)
        table = self.means_under(shapes, self.crs).set_axis(placed).reindex(plots.index)
        return PlotValues(table.assign(status="ok"), table)

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        """Return the means under each cell, which are gaps on the land that is left out."""
        x, y = cells.grid.centres(cells.row, cells.column)
        half = cells.grid.cell / 2
        values = self.means_under(
            shapely.box(x - half, y - half, x + half, y + half), cells.grid.crs
        )
        if self.left_out is not None:
            shapely.prepare(self.left_out)
            values.loc[shapely.intersects_xy(self.left_out, x, y)] = np.nan
        return values

    def means_under(self, shapes: Geometries, crs: str | None) -> pd.DataFrame:
        """Return each shape's area-weighted means, and its shares of the classes."""
        bands, columns = self.covariate.bands, self.covariate.columns
        means = np.full((len(shapes), len(columns)), np.nan)
        for tile in self._tiles(shapes, crs):
            band_means = [
                covered_means(tile.shares, band.as_columns(pixels), tile.areas)
                for band, pixels in zip(bands, tile.values.T, strict=True)
            ]
            means[tile.shapes] = np.hstack(band_means)
        return pd.DataFrame(means, columns=columns)

    def with_bands(self, bands: list[Band]) -> Self:
        """Return the raster with these bands in place of its present ones."""
        return replace(self, covariate=replace(self.covariate, bands=tuple(bands)))

    def with_zero_fill(self, points: Floats) -> Self:
        """Return the raster with its zeros as gaps, if they are fill around these points."""
        numbers = [band.number for band in self.covariate.bands]
        with opened_raster(self.path) as raster:
            window = window_around(raster, self.raster_crs, points, self.crs, ZERO_FILL_MARGIN)
            if window is None:
                return self
            return replace(self, gaps=self.gaps.with_zero_fill(raster, numbers, window))

    def with_classes_of(self, plots: pd.DataFrame) -> Self:
        """Return the raster read as classes, with the codes that occur under these plots."""
        outlines, _ = self._outlines(plots)
        tiles = self._tiles(outlines, self.crs)
        codes_by_tile = [[np.unique(pixels) for pixels in tile.values.T] for tile in tiles]
        bands = []
        for index, band in enumerate(self.covariate.bands):
            # The empty list lets this work even if no plot lies on the raster.
            codes = np.unique(np.concatenate([[], *(tile[index] for tile in codes_by_tile)]))
            codes = codes[~np.isnan(codes)]
            has_fractions = (codes % 1).any()
            if len(codes) > MAX_CLASSES or has_fractions:
                raise InputError(
                    f"{self.path.name} has {len(codes):,} values under the plots, from "
                    f"{codes[0]:g} to {codes[-1]:g}, but classes must be whole numbers, and at "
                    f"most {MAX_CLASSES}. Merge classes, or set categorical = false."
                )
            bands.append(replace(band, classes=tuple(map(int, codes))))
        return self.with_bands(bands)

    def _outlines(self, plots: pd.DataFrame) -> tuple[Geometries, pd.Index]:
        """Return the outlines and the ids of the plots that have coordinates."""
        placed = plots.dropna(subset=["x", "y"])
        return plot_outlines(placed, self.unit_m), placed.index

    def _tiles(self, shapes: Geometries, crs: str | None) -> Iterator[PixelTile]:
        """Yield groups of nearby shapes, each with the raster's pixels under it."""
        numbers = [band.number for band in self.covariate.bands]
        with opened_raster(self.path) as raster:
            yield from pixels_under(raster, numbers, self.gaps, self.raster_crs, shapes, crs)
