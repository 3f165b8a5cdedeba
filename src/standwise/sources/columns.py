"""The columns of the plots and stands as a source, and the stands and outlines of plots.

A *source* gives predictors at plots and at cells (see ``source``). The values of this one come from
the plot sheet and the table of stands, and not from a raster.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from numpy.typing import NDArray

from standwise.grid import Cells
from standwise.io.crs import move_points, unit_m
from standwise.sources.source import PlotValues

MIN_STAND_WIDTH_M = 15.0
"""A stand whose mean width is less than this is a strip, such as a road or a stream's buffer."""
FAR_AWAY_M = 1e8
"""A distance at which no plot says anything about a cell."""


@dataclass(frozen=True)
class Columns:
    """An ``AddedSource`` of the position, area, labels and named columns of plots and cells.

    Positions are given in metres in the plots' CRS, even for cells that have another CRS.
    """

    crs: str | None
    """The CRS of the plots."""
    unit_m: float
    """The length of a unit of that CRS."""
    of_plots: pd.DataFrame
    """A row for each plot, with predictors and perhaps the labels ``stand`` and ``stratum``."""
    of_stands: pd.DataFrame
    """The same columns with a row for each stand, in order. Cells take their stand's row."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        """Return each plot's ``x``, ``y``, ``area_m2`` and columns."""
        places = plots[["x", "y", "area_m2"]] * [self.unit_m, self.unit_m, 1]
        status = pd.DataFrame({"status": "ok"}, plots.index)
        return PlotValues(status, places.join(self.of_plots))

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        """Return each cell's ``x``, ``y`` and ``area_m2``, and the columns of its stand."""
        grid = cells.grid
        # Unless both CRSs are known, the points are not moved, and so keep the grid's unit.
        unit_m = self.unit_m if grid.crs and self.crs else grid.unit_m
        xy_m = move_points(*grid.centres(cells.row, cells.column), grid.crs, self.crs) * unit_m
        # Beyond the reach of the plots' projection, all that matters is that they are far away.
        x, y = xy_m if np.isfinite(xy_m).all() else cells.centres_m().T + FAR_AWAY_M
        by_position = self.of_stands.reset_index(drop=True)
        # A cell outside every stand has the position -1, for which reindex gives a row of NaN.
        table = by_position.reindex(stand).reset_index(drop=True)
        return table.assign(x=x, y=y, area_m2=grid.cell_area_m2)


def plots_in(crs: str | None, plots: pd.DataFrame, plot_crs: str | None) -> pd.DataFrame:
    """Return the plots with their ``x`` and ``y`` moved from ``plot_crs`` into ``crs``."""
    x, y = move_points(plots["x"].to_numpy(float), plots["y"].to_numpy(float), plot_crs, crs)
    return plots.assign(x=x, y=y)


def host_stands(stands: GeoDataFrame) -> NDArray[np.intp]:
    """Return, for each stand, the position of the stand whose random effect it shares.

    The default model gives each stand a random effect, an offset that its plots and cells share.

    The host is the stand itself, unless it is a strip. A plot or cell in a strip lies mostly
    outside it, so a strip goes with the wider stand that it borders most. Otherwise the way in
    which the land is divided would move the total.
    """
    outlines, metre = stands.geometry.to_numpy(), 1 / unit_m(stands.crs)
    # The mean width of a long shape is twice its area divided by its perimeter.
    is_strip = 2 * shapely.area(outlines) < MIN_STAND_WIDTH_M * metre * shapely.length(outlines)
    strips, wide = np.flatnonzero(is_strip), np.flatnonzero(~is_strip)
    # A strip that is widened by a metre overlaps each neighbour in proportion to their border.
    widened = shapely.buffer(outlines[strips], metre)
    in_strips, in_wide = shapely.STRtree(outlines[wide]).query(widened, predicate="intersects")
    # These arrays have a value for each pair of a strip and a wide stand that touch.
    strip, neighbour = strips[in_strips], wide[in_wide]
    overlap = shapely.area(shapely.intersection(widened[in_strips], outlines[neighbour]))
    longest_border = pd.Series(overlap).groupby(strip).idxmax().to_numpy(np.intp)
    hosts = np.arange(len(stands))
    hosts[strip[longest_border]] = neighbour[longest_border]
    return hosts


def stands_at(stands: GeoDataFrame | None, plots: pd.DataFrame) -> pd.Series:
    """Return the position of the first stand that holds each plot's centre, or -1 if none does."""
    positions = pd.Series(-1, index=plots.index)
    if stands is not None:
        located = plots[["x", "y"]].dropna()
        tree = shapely.STRtree(stands.geometry.to_numpy())
        plot, stand = tree.query(shapely.points(located.to_numpy()), predicate="intersects")
        positions.update(pd.Series(stand).groupby(located.index[plot]).min())
    return positions


def plot_outlines(plots: pd.DataFrame, unit_m: float) -> NDArray:
    """Return each plot's polygon or circle. A plot of unknown size gets one square metre."""
    radii = np.sqrt(plots["area_m2"].fillna(1).to_numpy() / np.pi) / unit_m
    circles = shapely.buffer(shapely.points(plots[["x", "y"]].to_numpy()), radii)
    return np.where(plots["outline"].isna(), circles, plots["outline"])
