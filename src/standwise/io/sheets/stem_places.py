"""Where each stem stands on its plot. No sum needs this, so what is unclear never stops a run."""

import numpy as np
import pandas as pd
import shapely

from standwise.io.crs import unit_m
from standwise.io.sheets.placement import Target, place, stated_crs
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.units import FOOT_M

FARTHEST_M = 200.0
"""Coordinates smaller than this are offsets, and no stem is farther from its plot's centre."""


def stem_places(
    sheet: Sheet, trees: pd.DataFrame, plots: PlotSheet, findings: Findings
) -> pd.DataFrame:
    """``east_m`` and ``north_m`` from the plot's centre; no columns if no stem has a place."""
    own = plots.plots.reindex(trees["plot_id"]).set_axis(trees.index)
    radius_m = np.sqrt(own["area_m2"] / np.pi)
    doubts = Findings()

    def numbers(quantity: str) -> pd.Series:
        return sheet.column_numbers(sheet.columns[quantity].header, doubts).reindex(trees.index)

    places = pd.Series(np.nan, trees.index, complex)
    if {"azimuth_deg", "distance_m"} <= sheet.columns.keys():
        azimuth, distance = numbers("azimuth_deg"), numbers("distance_m")
        # Only grads go past 360, and a tenth of them do.
        degree = 0.9 if azimuth.between(361, 400).mean() > 0.03 else 1.0
        azimuth *= sheet.columns["azimuth_deg"].factor or degree
        distance = distance.where(distance >= 0)
        distance *= _metres(sheet, "distance_m", distance / radius_m, doubts)
        places = distance * 1j * np.exp(-1j * np.radians(azimuth.where(azimuth.abs() <= 360)))
    elif sheet.geometry is not None:
        points = shapely.centroid(pd.Series(sheet.geometry, dtype=object).reindex(trees.index))
        places = _on_the_map(sheet, points, own, plots, doubts)
    elif {"x", "y"} <= sheet.columns.keys():
        x, y = numbers("x"), numbers("y")
        if np.hypot(x, y).median() > FARTHEST_M:
            points = pd.Series(shapely.points(x.fillna(0), y.fillna(0)), trees.index)
            places = _on_the_map(sheet, points, own, plots, doubts)
        elif min(x.quantile(0.05), y.quantile(0.05)) < 0:
            places = (x + 1j * y) * _metres(sheet, "x", np.hypot(x, y) / radius_m, doubts)
        elif x.notna().any():
            doubts.errors.append(
                f"{sheet.name}: the stems' x and y are not from the plot's centre."
            )
    findings.advise(*(f"{doubt} Such stems do not help to place plots." for doubt in doubts.errors))
    findings.notes += doubts.notes
    places = places.where(places.abs() < FARTHEST_M)
    # A sheet may only repeat the plot's own position on each of its rows.
    places = places.where(places.groupby(trees["plot_id"]).transform("nunique") > 1).dropna()
    offsets = {"east_m": places.to_numpy().real, "north_m": places.to_numpy().imag}
    return pd.DataFrame(offsets if len(places) else {}, places.index).reindex(trees.index)


def _metres(sheet: Sheet, quantity: str, in_radii: pd.Series, doubts: Findings) -> float:
    """A column's unit: as stated, or else the one that puts the outer stems at the plot's rim."""
    column = sheet.columns[quantity]
    if column.factor or not sheet.filled(quantity).any():
        return column.factor or np.nan
    for unit, factor in (("metres", 1.0), ("feet", FOOT_M)):
        if 0.6 < factor * in_radii.quantile(0.95) < 1.4:
            doubts.advise(f"{sheet.name}: by the plots' size, '{column.header}' is in {unit}.")
            return factor
    doubts.errors.append(sheet.unit_question(quantity))
    return np.nan


def _on_the_map(
    sheet: Sheet, points: pd.Series, own: pd.DataFrame, plots: PlotSheet, doubts: Findings
) -> pd.Series:
    """Offsets of points in their file's CRS, or else in that of the plots' file."""
    crs = stated_crs(sheet) or stated_crs(plots.sheet)
    places = pd.Series(np.nan, points.index, complex)
    with doubts.attempt():
        moved = place(sheet, points, crs, Target(plots.crs), Findings())[0].to_numpy()
        east, north = shapely.get_x(moved) - own["x"], shapely.get_y(moved) - own["y"]
        places = (east + 1j * north) * unit_m(plots.crs)
    if places.abs().min() > FARTHEST_M:
        doubts.errors.append(f"{sheet.name}: the stems' coordinates are not in the plots' CRS.")
    return places
