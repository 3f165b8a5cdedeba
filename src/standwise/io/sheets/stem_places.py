"""Reading where each stem stands on its plot.

Stem positions only help to correct the plots' GPS positions. So a position that cannot be read
never stops a run: its error is turned into advice. Offsets are held as complex numbers, with metres
east of the plot's centre as the real part and metres north as the imaginary part.
"""

import numpy as np
import pandas as pd
import shapely

from standwise.io.crs import unit_m
from standwise.io.sheets.placement import Target, place, stated_crs
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.units import FOOT_M

MAX_STEM_DISTANCE_M = 200.0
"""Coordinates smaller than this are offsets, and no stem is farther from its plot's centre."""
DEGREES_PER_GRAD = 0.9
MIN_SHARE_OVER_360 = 0.03
"""Azimuths are in grads if this share is over 360. In grads, about a tenth of them are."""
OUTER_STEM_QUANTILE = 0.95
MIN_OUTER_RADII, MAX_OUTER_RADII = 0.6, 1.4
"""In the right unit, the stem at that quantile of distance is this many radii from the centre."""
LOW_OFFSET_QUANTILE = 0.05
"""Offsets are from the centre if this quantile is negative. A single stray minus is not enough."""


def stem_places(
    sheet: Sheet, trees: pd.DataFrame, plots: PlotSheet, findings: Findings
) -> pd.DataFrame:
    """Return each stem's ``east_m`` and ``north_m`` from its plot's centre.

    The result has no columns if no stem has a position.

    Positions come from the first of these that the sheet has: azimuths with distances, the shapes
    of a map layer, or columns x and y. Large x and y are map coordinates, and small ones offsets.
    """
    if sheet.geometry is None and not {"azimuth_deg", "x"} & sheet.columns.keys():
        return pd.DataFrame(index=trees.index)
    plot_of_tree = plots.plots.reindex(trees["plot_id"]).set_axis(trees.index)
    radius_m = np.sqrt(plot_of_tree["area_m2"] / np.pi)
    problems = Findings()

    def numbers(quantity: str) -> pd.Series:
        return sheet.column_numbers(sheet.columns[quantity].header, problems).reindex(trees.index)

    # Each offset is a complex number: east + 1j * north, in metres.
    offsets = pd.Series(np.nan, trees.index, complex)
    if {"azimuth_deg", "distance_m"} <= sheet.columns.keys():
        azimuth, distance = numbers("azimuth_deg"), numbers("distance_m")
        offsets = _offsets_from_bearings(sheet, azimuth, distance, radius_m, problems)
    elif sheet.geometry is not None:
        points = shapely.centroid(pd.Series(sheet.geometry, dtype=object).reindex(trees.index))
        offsets = _offsets_from_map(sheet, points, plot_of_tree, plots, problems)
    elif {"x", "y"} <= sheet.columns.keys():
        x, y = numbers("x"), numbers("y")
        if np.hypot(x, y).median() > MAX_STEM_DISTANCE_M:
            points = pd.Series(shapely.points(x.fillna(0), y.fillna(0)), trees.index)
            offsets = _offsets_from_map(sheet, points, plot_of_tree, plots, problems)
        elif min(x.quantile(LOW_OFFSET_QUANTILE), y.quantile(LOW_OFFSET_QUANTILE)) < 0:
            # Offsets from the centre are often negative, and those from a corner are not.
            metres_per_unit = _unit_in_metres(sheet, "x", np.hypot(x, y) / radius_m, problems)
            offsets = (x + 1j * y) * metres_per_unit
        elif x.notna().any():
            problems.errors.append(
                f"{sheet.name}: the stems' x and y are not from the plot's centre."
            )
    findings.advise(
        *(f"{problem} Such stems do not help to place plots." for problem in problems.errors)
    )
    findings.notes += problems.notes
    return _table_of_offsets(offsets, trees)


def _offsets_from_bearings(
    sheet: Sheet, azimuth: pd.Series, distance: pd.Series, radius_m: pd.Series, problems: Findings
) -> pd.Series:
    """Return offsets in metres, as east + 1j * north, from azimuths and distances as written."""
    is_in_grads = azimuth.between(361, 400).mean() > MIN_SHARE_OVER_360
    guessed_factor = DEGREES_PER_GRAD if is_in_grads else 1.0
    azimuth_deg = azimuth * (sheet.columns["azimuth_deg"].factor or guessed_factor)
    valid_azimuth_deg = azimuth_deg.where(azimuth_deg.abs() <= 360)
    valid_distance = distance.where(distance >= 0)
    metres_per_unit = _unit_in_metres(sheet, "distance_m", valid_distance / radius_m, problems)
    distance_m = valid_distance * metres_per_unit
    # Start due north, which is 1j, and turn clockwise by the azimuth.
    return distance_m * 1j * np.exp(-1j * np.radians(valid_azimuth_deg))


def _table_of_offsets(offsets: pd.Series, trees: pd.DataFrame) -> pd.DataFrame:
    """Return the believable offsets as ``east_m`` and ``north_m``, or no columns if none is."""
    nearby = offsets.where(offsets.abs() < MAX_STEM_DISTANCE_M)
    # A sheet may only repeat the plot's own position on each of its rows.
    places_in_plot = nearby.groupby(trees["plot_id"]).transform("nunique")
    usable = nearby[places_in_plot > 1].dropna()
    columns = {"east_m": usable.to_numpy().real, "north_m": usable.to_numpy().imag}
    return pd.DataFrame(columns if len(usable) else {}, usable.index).reindex(trees.index)


def _unit_in_metres(sheet: Sheet, quantity: str, in_radii: pd.Series, problems: Findings) -> float:
    """Return the length in metres of a column's unit, or NaN if it cannot be told.

    If the column states no unit, it gets the one that puts the outer stems near the plot's rim.
    ``in_radii`` is each stem's distance as written, divided by its plot's radius in metres.
    """
    column = sheet.columns[quantity]
    if column.factor or not sheet.filled(quantity).any():
        return column.factor or np.nan
    for unit, factor in (("metres", 1.0), ("feet", FOOT_M)):
        if MIN_OUTER_RADII < factor * in_radii.quantile(OUTER_STEM_QUANTILE) < MAX_OUTER_RADII:
            problems.advise(f"{sheet.name}: by the plots' size, '{column.header}' is in {unit}.")
            return factor
    problems.errors.append(sheet.unit_question(quantity))
    return np.nan


def _offsets_from_map(
    sheet: Sheet,
    points: pd.Series,
    plot_of_tree: pd.DataFrame,
    plots: PlotSheet,
    problems: Findings,
) -> pd.Series:
    """Return the offsets of stems that are given in map coordinates.

    They are taken to be in their own file's CRS, or else in that of the plots' file.
    """
    crs = stated_crs(sheet) or stated_crs(plots.sheet)
    offsets = pd.Series(np.nan, points.index, complex)
    with problems.attempt():
        placed, _ = place(sheet, points, crs, Target(plots.crs), Findings())
        moved = placed.to_numpy()
        east = shapely.get_x(moved) - plot_of_tree["x"]
        north = shapely.get_y(moved) - plot_of_tree["y"]
        offsets = (east + 1j * north) * unit_m(plots.crs)
    if offsets.abs().min() > MAX_STEM_DISTANCE_M:
        problems.errors.append(f"{sheet.name}: the stems' coordinates are not in the plots' CRS.")
    return offsets
