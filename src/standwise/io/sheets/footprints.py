"""The ground on which a programme tallies its trees, and where that ground lies on the map."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from shapely.affinity import affine_transform

from standwise.io.crs import LONGITUDE_LATITUDE, move_points, parse_crs, unit_m
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

SAME_AREA = 0.05
"""A drawn polygon within this share of the tallied area is taken to be the tallied ground."""
_STEP_DEGREES = 1e-4


@dataclass(frozen=True)
class Tally:
    """The sheets of an inventory, and the ground on which each plot's trees were tallied."""

    plots: Sheet
    trees: Sheet | None = None
    footprints: pd.DataFrame | None = None
    """For rows of the plot sheet, ``area_m2`` and ``outline``: a polygon in metres east and true
    north of the plot's centre. Either is missing where the programme's design does not tell it."""

    def without(
        self, rows: pd.Series, reason: str, findings: Findings, advice: str = ""
    ) -> "Tally":
        """Return the tally without these rows of the plot sheet and their trees, and note why."""
        rows = rows.reindex(self.plots.cells.index, fill_value=False)
        if not rows.any():
            return self
        all_ids = self.plots.text("plot_id")
        ids = all_ids[rows]
        findings.note(
            f"{self.plots.name}: {counted(len(ids), 'plot')} left out, as {reason}: "
            f"{listing(ids)}.",
            advice=advice,
        )
        trees = self.trees
        if trees is not None:
            trees = trees.keep_rows(~as_spelled_in(trees.text("plot_id"), all_ids).isin(ids))
        return Tally(self.plots.keep_rows(~rows), trees, self.footprints)


def placed_footprints(footprints: pd.DataFrame, shapes: pd.Series, crs: str | None) -> pd.Series:
    """Return each plot's footprint on the map, about the centre of its point or polygon.

    It is None for a plot with no footprint or no place, and for one that is drawn at the tallied
    size, whose polygon knows better how the plot lies.
    """
    unit = unit_m(crs)
    drawn_m2 = shapely.area(shapes.to_numpy()) * unit**2
    is_drawn = (drawn_m2 / footprints["area_m2"] - 1).abs() < SAME_AREA
    is_placed = footprints["outline"].notna() & shapes.notna() & ~is_drawn
    placed = pd.Series([None] * len(shapes), index=shapes.index, dtype=object)
    centres = shapely.get_coordinates(shapely.centroid(shapes[is_placed].to_numpy()))
    bearings = true_north_bearings(centres, crs)
    for row, (x, y), bearing in zip(shapes.index[is_placed], centres, bearings, strict=True):
        cosine, sine = np.cos(bearing) / unit, np.sin(bearing) / unit
        matrix = [cosine, sine, -sine, cosine, x, y]
        placed[row] = affine_transform(footprints.at[row, "outline"], matrix)
    return placed


def true_north_bearings(points: np.ndarray, crs: str | None) -> np.ndarray:
    """Return the direction of true north at each point, in radians clockwise from grid north."""
    if crs is None or not len(points) or not parse_crs(crs).is_projected:
        return np.zeros(len(points))
    longitude, latitude = move_points(points[:, 0], points[:, 1], crs, LONGITUDE_LATITUDE)
    south, north = (
        move_points(longitude, latitude + step, LONGITUDE_LATITUDE, crs)
        for step in (-_STEP_DEGREES, _STEP_DEGREES)
    )
    # A point outside the projection's domain is off the lidar whichever way it faces.
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.arctan2(*(north - south)))
