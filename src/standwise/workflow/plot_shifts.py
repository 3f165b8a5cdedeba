"""Moving plots to where their mapped stems match the lidar. The user's files are not changed.

This module gathers the inputs and reports the result. The method is in ``field.coregistration``.

A *stem map* has the positions of a plot's trees about its centre. A *surface* is a raster of the
lidar's canopy height around that centre. A *shift* is the move that matches the two best, and it is
*applied* only if the match is trusted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from shapely.affinity import translate

from standwise.field.coregistration import IN_PLACE, MIN_MAPPED_STEMS, Registration, coregister
from standwise.field.stem_maps import PIXEL_M, Raster, StemMap, pixel_centres
from standwise.io.outputs import numbered_stems, write_tables
from standwise.lidar.metrics.surface import canopy_surfaces
from standwise.notes import Note, counted, listing
from standwise.progress import announce
from standwise.returns import Returns
from standwise.sources.source import Lidar
from standwise.survey import Survey

MIN_SCANNED_SHARE = 0.97
"""A move is refused if it would leave less of a plot scanned than this, and less than before."""
SURFACE_MARGIN_M = 1
"""A surface reaches this far beyond the farthest place to which a plot's edge could be moved."""


@dataclass(frozen=True)
class PlotShifts:
    """The moved plots, with all that is needed to report and draw their moves."""

    plots: pd.DataFrame
    """The survey's plots, at their new positions."""
    notes: list[Note]
    table: pd.DataFrame
    """Every plot's row of ``plot_shifts.csv``."""
    registration: Registration | None
    stems: dict[str, StemMap]
    surfaces: dict[str, Raster]

    def write(self, folder: Path) -> None:
        """Write ``plot_shifts.csv``, and a figure of each plot that was moved."""
        from standwise.report.plot_shift import save_shifts

        applied = self.table["applied"].map({True: "true", False: "false"})
        table = self.table.assign(applied=applied).round({"confidence": 3})
        write_tables(folder, {"plot_shifts": table.reset_index()})
        moved = self.table.index[self.table["applied"]]
        if self.registration is not None and len(moved):
            (folder / "plot_shifts").mkdir()
            names = numbered_stems(self.table.index)
            paths = {plot: folder / "plot_shifts" / f"{names[plot]}.png" for plot in moved}
            registration = replace(self.registration, shifts=self.table)
            save_shifts(paths, registration, self.stems, self.surfaces)


def shift_plots(survey: Survey, lidar: Lidar, search_m: float) -> PlotShifts | None:
    """Co-register the plots.

    Return None if the lidar shows no single trees, no stem has a position, or ``search_m`` is 0.
    """
    read_surroundings, unit_m = lidar.info.read_surroundings, lidar.info.unit_m
    has_stem_maps = survey.trees is not None and "east_m" in survey.trees
    if read_surroundings is None or not has_stem_maps or not search_m:
        return None
    announce("Finding the plots' stems in the lidar")
    plots = survey.plots
    outlines = {plot: outline_m(row, unit_m) for plot, row in plots.iterrows()}
    stems = _stem_maps(survey.trees, outlines)
    table = pd.DataFrame(np.nan, plots.index, ["east_m", "north_m", "confidence"])
    table = table.assign(applied=False, reason=f"fewer than {MIN_MAPPED_STEMS} mapped live stems")
    registration, surfaces = None, {}
    if stems:
        reach_m = pd.Series(
            {plot: _reach_m(outlines[plot]) + search_m + SURFACE_MARGIN_M for plot in stems}
        )
        surfaces = _canopy_surfaces(read_surroundings, plots.loc[list(stems)], reach_m)
        registration = coregister(stems, surfaces, search_m)
        table.loc[registration.shifts.index] = registration.shifts
    _take_back_moves_off_lidar(table, outlines, surfaces)
    notes = _notes(table, registration.compass_deg if registration else 0)
    applied_shifts_m = table.loc[table["applied"], ["east_m", "north_m"]]
    moved = _move_plots(plots, applied_shifts_m / unit_m)
    return PlotShifts(moved, notes, table, registration, stems, surfaces)


def _take_back_moves_off_lidar(
    table: pd.DataFrame, outlines: dict[str, shapely.Geometry], surfaces: dict[str, Raster]
) -> None:
    """Mark in the table as not applied any move that would push a plot over the lidar's edge."""
    for plot, shift in table[table["applied"]].iterrows():
        outline = outlines[plot]
        moved_outline = translate(outline, shift["east_m"], shift["north_m"])
        scanned_before = _scanned_share(surfaces[plot], outline)
        scanned_after = _scanned_share(surfaces[plot], moved_outline)
        if scanned_after < min(MIN_SCANNED_SHARE, scanned_before):
            table.loc[plot, ["applied", "reason"]] = False, "the lidar ends too near"


def _stem_maps(trees: pd.DataFrame, outlines: dict[str, shapely.Geometry]) -> dict[str, StemMap]:
    """Return the stem map of each plot that has enough mapped live stems within its outline."""
    maps = {}
    for plot, stems in trees[trees["live"]].dropna(subset="east_m").groupby("plot_id"):
        is_inside = shapely.contains_xy(outlines[plot], stems["east_m"], stems["north_m"])
        if is_inside.sum() >= MIN_MAPPED_STEMS:
            maps[plot] = StemMap.of(stems, outlines[plot])
    return maps


def _canopy_surfaces(
    read_surroundings: Callable[[pd.DataFrame], Returns], plots: pd.DataFrame, radius_m: pd.Series
) -> dict[str, Raster]:
    """Return the canopy height within a radius of each plot's centre, NaN where unscanned."""
    circles = plots[["x", "y"]].assign(area_m2=np.pi * radius_m**2)
    returns = read_surroundings(circles)
    assert returns.x is not None and returns.y is not None
    surfaces = {}
    for plot, start, end in zip(plots.index, returns.starts, returns.starts[1:], strict=False):
        x, y, z = (values[start:end] for values in (returns.x, returns.y, returns.height))
        radius_pixels = int(radius_m[plot] / PIXEL_M) + 1
        canopy = canopy_surfaces(x, y, z, np.array([end - start]), radius_pixels)
        surface = canopy.highest.reshape(canopy.columns, -1)
        # A pixel without returns has no finite height.
        surfaces[plot] = np.where(np.isfinite(surface), surface, np.nan)
    return surfaces


def outline_m(plot: pd.Series, unit_m: float) -> shapely.Geometry:
    """Return a plot's outline, in metres from its centre."""
    if not isinstance(plot["outline"], shapely.Geometry):
        return shapely.Point(0, 0).buffer(np.sqrt(plot["area_m2"] / np.pi))
    return shapely.transform(plot["outline"], lambda xy: (xy - (plot["x"], plot["y"])) * unit_m)


def _reach_m(outline_m: shapely.Geometry) -> float:
    """Return the distance from a plot's centre to the farthest point of its outline."""
    return np.hypot(*shapely.get_coordinates(outline_m).T).max()


def _scanned_share(surface: Raster, outline_m: shapely.Geometry) -> float:
    """Return the share of the pixels within an outline that have a canopy height."""
    axis = pixel_centres(len(surface))
    is_inside = shapely.contains_xy(outline_m, x=axis, y=axis[:, None])
    return np.isfinite(surface[is_inside]).mean()


def _move_plots(plots: pd.DataFrame, shifts: pd.DataFrame) -> pd.DataFrame:
    """Return the plots with their centres and outlines shifted, in the units of the CRS."""
    plots = plots.copy()
    plots.loc[shifts.index, ["x", "y"]] += shifts.to_numpy()
    for plot, east, north in shifts.itertuples():
        if isinstance(outline := plots.at[plot, "outline"], shapely.Geometry):
            plots.at[plot, "outline"] = translate(outline, east, north)
    return plots


def _notes(table: pd.DataFrame, compass_deg: float) -> list[Note]:
    """Return notes on how many plots moved, on the compass, and on why other plots stayed."""
    moved = table[table["applied"]]
    fact = "The mapped stems moved no plot."
    if len(moved):
        typical_m = np.hypot(moved["east_m"], moved["north_m"]).median()
        fact = (
            f"{counted(len(moved), 'plot')} of {len(table):,} moved to where the mapped stems "
            f"match the lidar, typically by {typical_m:.1f} m."
        )
    notes = [Note(fact, "See plot_shifts.csv; search_m = 0 in [plots] moves none.")]
    if compass_deg:
        notes.append(Note(f"The stem maps match best with {compass_deg:+.0f}° on every azimuth."))
    for reason, ids in table.index.groupby(table["reason"]).items():
        if reason not in ("", IN_PLACE):
            notes.append(Note(advice=f"Plots left as recorded ({reason}): {listing(ids)}."))
    return notes
