"""Predictors and labels from the plot sheet and the stands, and where each unit lies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from numpy.typing import NDArray

from standwise.grid import Cells
from standwise.io.crs import move_points, unit_m
from standwise.sources.source import PlotValues

NARROW_M = 15.0
"""A stand whose mean width is less is a strip."""


@dataclass(frozen=True)
class Columns:
    crs: str | None
    unit_m: float
    """Those of the plots."""
    of_plots: pd.DataFrame
    of_stands: pd.DataFrame
    """A row for each stand, in order. Both may have ``stand`` and ``stratum``."""

    def at_plots(self, plots: pd.DataFrame) -> PlotValues:
        places = plots[["x", "y", "area_m2"]] * [self.unit_m, self.unit_m, 1]
        status = pd.DataFrame({"status": "ok"}, plots.index)
        return PlotValues(status, places.join(self.of_plots))

    def at_cells(self, cells: Cells, stand: NDArray) -> pd.DataFrame:
        grid = cells.grid
        unit_m = self.unit_m if grid.crs and self.crs else grid.unit_m
        xy_m = move_points(*grid.centres(cells.row, cells.column), grid.crs, self.crs) * unit_m
        # Beyond the reach of their projection, all that matters is that the plots are far away.
        x, y = xy_m if np.isfinite(xy_m).all() else cells.centres_m().T + 1e8
        table = self.of_stands.reset_index(drop=True).reindex(stand).reset_index(drop=True)
        return table.assign(x=x, y=y, area_m2=grid.cell_area_m2)


def plots_in(crs: str | None, plots: pd.DataFrame, own_crs: str | None) -> pd.DataFrame:
    x, y = move_points(plots["x"].to_numpy(float), plots["y"].to_numpy(float), own_crs, crs)
    return plots.assign(x=x, y=y)


def host_stands(stands: GeoDataFrame) -> NDArray[np.intp]:
    """The position of the stand whose effect each one has. That is itself, unless it is a strip.

    A plot or cell in a strip lies mostly outside it, so a strip goes with the wider stand that it
    borders most. Otherwise the way the land is cut would move the total.
    """
    outlines, metre = stands.geometry.to_numpy(), 1 / unit_m(stands.crs)
    is_narrow = 2 * shapely.area(outlines) < NARROW_M * metre * shapely.length(outlines)
    hosts, narrow, wide = np.arange(len(stands)), *map(np.flatnonzero, (is_narrow, ~is_narrow))
    widened = shapely.buffer(outlines[narrow], metre)
    strip, other = shapely.STRtree(outlines[wide]).query(widened, predicate="intersects")
    shared = pd.Series(shapely.area(shapely.intersection(widened[strip], outlines[wide[other]])))
    best = shared.groupby(strip).idxmax().to_numpy(np.intp)
    hosts[narrow[strip[best]]] = wide[other[best]]
    return hosts


def stands_at(stands: GeoDataFrame | None, plots: pd.DataFrame) -> pd.Series:
    """The position of the first stand that holds each plot's centre, or -1."""
    positions = pd.Series(-1, index=plots.index)
    if stands is not None:
        located = plots[["x", "y"]].dropna()
        tree = shapely.STRtree(stands.geometry.to_numpy())
        plot, stand = tree.query(shapely.points(located.to_numpy()), predicate="intersects")
        positions.update(pd.Series(stand).groupby(located.index[plot]).min())
    return positions


def plot_outlines(plots: pd.DataFrame, unit_m: float) -> NDArray:
    """Each plot's polygon or circle, which is a square metre if its size is unknown."""
    radii = np.sqrt(plots["area_m2"].fillna(1).to_numpy() / np.pi) / unit_m
    circles = shapely.buffer(shapely.points(plots[["x", "y"]].to_numpy()), radii)
    return np.where(plots["outline"].isna(), circles, plots["outline"])
