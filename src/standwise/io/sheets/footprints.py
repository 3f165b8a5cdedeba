"""The ground on which a programme tallies its trees, and where that ground lies on the map.

That ground is a plot's *footprint*. A *programme* is a national inventory, such as the US Forest
Inventory and Analysis (FIA) or the National Ecological Observatory Network (NEON).
"""

from dataclasses import dataclass
from datetime import datetime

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
"""The short step along a meridian whose direction on the map is taken for true north."""
LAST_IGRF_YEAR = 2029
"""The last whole year that the 14th International Geomagnetic Reference Field covers."""


@dataclass(frozen=True)
class FieldSample:
    """The sheets of an inventory, and the ground on which each plot's trees were tallied."""

    plots: Sheet
    trees: Sheet | None = None
    footprints: pd.DataFrame | None = None
    """The tallied ground, for rows of the plot sheet. ``area_m2`` is its area, and ``outline`` is a
    polygon in metres east and north of the plot's centre. Either is missing where the programme's
    design does not tell it. North is true north, unless an optional column ``magnetic_year`` gives
    the year in which the plot was laid out by magnetic north."""

    def without(
        self, rows: pd.Series, reason: str, findings: Findings, advice: str = ""
    ) -> "FieldSample":
        """Return the sample without these rows of the plot sheet and their trees, and note why."""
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
        return FieldSample(self.plots.keep_rows(~rows), trees, self.footprints)


def placed_footprints(
    footprints: pd.DataFrame, shapes: pd.Series, crs: str | None, findings: Findings
) -> pd.Series:
    """Return each plot's footprint on the map, about the centre of its point or polygon.

    It is None for a plot with no footprint or no place. It is also None for a plot that is drawn at
    the tallied size, since the drawn polygon shows better how that plot lies.
    """
    unit = unit_m(crs)
    drawn_m2 = shapely.area(shapes.to_numpy()) * unit**2
    is_drawn = (drawn_m2 / footprints["area_m2"] - 1).abs() < SAME_AREA
    is_placed = footprints["outline"].notna() & shapes.notna() & ~is_drawn
    placed = pd.Series([None] * len(shapes), index=shapes.index, dtype=object)
    centres = shapely.get_coordinates(shapely.centroid(shapes[is_placed].to_numpy()))
    # If the optional column is absent, all years are missing.
    years = footprints.reindex(columns=["magnetic_year"])["magnetic_year"][is_placed]
    declinations = _declinations(centres, years.to_numpy(dtype=float), crs, findings)
    bearings = true_north_bearings(centres, crs) + np.radians(declinations)
    for row, (x, y), bearing in zip(shapes.index[is_placed], centres, bearings, strict=True):
        # Turn the outline clockwise, scale it to the CRS's unit, and move it to the centre.
        cosine, sine = np.cos(bearing) / unit, np.sin(bearing) / unit
        matrix = [cosine, sine, -sine, cosine, x, y]
        placed[row] = affine_transform(footprints.at[row, "outline"], matrix)
    return placed


def _declinations(
    centres: np.ndarray, years: np.ndarray, crs: str | None, findings: Findings
) -> np.ndarray:
    """Return the degrees by which to turn each plot from true north, and note them.

    A plot whose year is missing was laid out by true north, and is not turned.
    """
    declinations = np.zeros(len(centres))
    is_magnetic = ~np.isnan(years)
    if not is_magnetic.any():
        return declinations
    if crs is None or parse_crs(crs).geodetic_crs is None:
        findings.note(
            f"The subplots of {counted(is_magnetic.sum(), 'plot')} are placed by grid north, since "
            "magnetic north cannot be found without knowing where on Earth they lie.",
            advice="Set crs in the project file to the projected CRS of the plots.",
        )
        return declinations
    longitude, latitude = move_points(centres[:, 0], centres[:, 1], crs, LONGITUDE_LATITUDE)
    # A point outside the projection's domain is off the lidar whichever way it faces.
    is_magnetic &= np.isfinite(longitude) & np.isfinite(latitude)
    if is_magnetic.any():
        angles = magnetic_declination_deg(
            longitude[is_magnetic], latitude[is_magnetic], years[is_magnetic]
        )
        declinations[is_magnetic] = angles
        median = np.median(angles)
        findings.note(
            f"The subplots of {counted(len(angles), 'plot')} are placed by magnetic north, which "
            f"was about {abs(median):.0f}° {'west' if median < 0 else 'east'} of true north."
        )
    return declinations


def magnetic_declination_deg(
    longitude: np.ndarray, latitude: np.ndarray, years: np.ndarray
) -> np.ndarray:
    """Return the angle of magnetic north, east of true north, at each place in its year.

    It is that of the International Geomagnetic Reference Field (IGRF), at sea level on 1 July.
    """
    distinct_years, year_of_place = np.unique(np.fmin(years, LAST_IGRF_YEAR), return_inverse=True)
    dates = [datetime(int(year), 7, 1) for year in distinct_years]
    import ppigrf

    # Each component of the field has a row for each date and a column for each place.
    east, north, _ = ppigrf.igrf(longitude, latitude, 0.0, dates)
    declinations = np.degrees(np.arctan2(east, north))
    return declinations[year_of_place, np.arange(len(years))]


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
        step_x, step_y = north - south
        return np.nan_to_num(np.arctan2(step_x, step_y))
