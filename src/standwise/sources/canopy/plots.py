"""Measure plots on canopy rasters. A plot has the pixels whose centres lie in it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.grid import Grid
from standwise.lidar.metrics import MetricOptions
from standwise.lidar.metrics.samples import starts_from_counts
from standwise.lidar.metrics.surface import PIXEL_M
from standwise.progress import track
from standwise.returns import Returns
from standwise.sources.canopy.metrics import CanopyPixels, UnitPixels, margin_pixels, measure_units
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.tiles import window_over
from standwise.sources.clouds.plots import MAX_PLOT_WIDTH_M


def measure_canopy_plots(
    canopy: CanopyPixels,
    plots: pd.DataFrame,
    names: Sequence[str],
    options: MetricOptions,
    shows_progress: bool = True,
) -> pd.DataFrame:
    """Return a row for each plot, with its ``status`` and, if that is ``ok``, its metrics.

    ``plots`` has ``x`` and ``y`` in the canopy's CRS and ``area_m2``, and may have ``outline``.
    """
    from standwise.lidar.plots import OK

    margin, statuses = margin_pixels(names, canopy.grid.cell_m), []
    values = np.full((len(plots), len(names)), np.nan)
    rows = plots.iterrows()
    if shows_progress:
        rows = track(rows, "Measuring plots", len(plots))
    for row, (_, plot) in enumerate(rows):
        pixels, status = _plot_pixels(canopy, plot, margin)
        statuses.append(status)
        if status == OK:
            values[row] = measure_units(pixels, names, options)[0]
    table = pd.DataFrame(values, plots.index.rename("plot_id"), list(names))
    table.insert(0, "status", statuses)
    return table


def read_surroundings(mosaic: CanopyMosaic, circles: pd.DataFrame) -> Returns:
    """Return the canopy in each circle as points half a metre apart, as if it were scanned."""
    from scipy.ndimage import map_coordinates

    parts = []
    for _, circle in circles.iterrows():
        radius_m = math.sqrt(circle["area_m2"] / math.pi)
        steps = np.arange(-math.ceil(radius_m / PIXEL_M), math.ceil(radius_m / PIXEL_M))
        east_m, north_m = np.meshgrid((steps + 0.5) * PIXEL_M, (steps + 0.5) * PIXEL_M)
        window = _square_around(mosaic, circle, radius_m / mosaic.grid.unit_m).padded(1)
        first_x, first_y = window.centres(0, 0)
        row = ((first_y - circle["y"]) * window.unit_m - north_m) / window.cell_m
        column = ((circle["x"] - first_x) * window.unit_m + east_m) / window.cell_m
        heights = map_coordinates(mosaic.heights(window), [row, column], order=1, cval=np.nan)
        is_kept = (np.hypot(east_m, north_m) <= radius_m) & ~np.isnan(heights)
        parts.append(np.array([east_m[is_kept], north_m[is_kept], heights[is_kept]], np.float32))
    x, y, height = np.concatenate(parts, axis=1)
    counts = np.array([part.shape[1] for part in parts])
    return Returns(starts_from_counts(counts), counts * PIXEL_M**2, height, x=x, y=y)


def _plot_pixels(canopy: CanopyPixels, plot: pd.Series, margin: int) -> tuple[UnitPixels, str]:
    """Read the square of pixels around a plot, and return it with the plot's status."""
    from scipy.ndimage import binary_erosion

    from standwise.lidar.plots import MIN_COVERED_SHARE, OFF_LIDAR, OK, PARTLY_COVERED

    unit_m, polygon = canopy.grid.unit_m, plot.get("outline")
    has_polygon = isinstance(polygon, shapely.Geometry)
    if has_polygon:
        reach = np.abs(shapely.get_coordinates(polygon) - (plot["x"], plot["y"])).max()
    else:
        reach = math.sqrt(max(plot["area_m2"], 0) / math.pi) / unit_m
    _check_plot(plot, 2 * reach * unit_m)
    window = _square_around(canopy, plot, reach).padded(margin)
    x, y = window.centres(np.arange(window.rows)[:, None], np.arange(window.columns))
    if has_polygon:
        # As in a cell, a centre on the west or north edge is inside, and on the others outside.
        nudge = window.cell * 1e-6
        is_in_plot = shapely.contains_xy(polygon, x + nudge, y - nudge)
    else:
        is_in_plot = np.hypot(x - plot["x"], y - plot["y"]) <= reach
    if not is_in_plot.any():  # The plot is smaller than a pixel.
        is_in_plot[window.locate(plot["x"], plot["y"])] = True
    heights, ground = canopy.heights_and_ground(window)
    has_data = ~np.isnan(heights)
    # A raster that was clipped to its plot is ragged at the rim, which is therefore not tested.
    is_core = binary_erosion(is_in_plot)
    covered_share = has_data[is_core if is_core.any() else is_in_plot].mean()
    status = OK if covered_share >= MIN_COVERED_SHARE else PARTLY_COVERED
    pixels = UnitPixels(
        heights[None],
        (is_in_plot & has_data)[None],
        None if ground is None else ground[None],
        corners_m=np.array([[x[0] - plot["x"], y[0, 0] - plot["y"]]]) * unit_m,
        pixel_m=window.cell_m,
    )
    return pixels, status if pixels.is_inside.any() else OFF_LIDAR


def _square_around(canopy: CanopyPixels, plot: pd.Series, reach: float) -> Grid:
    """Return a square of pixels that covers a plot's centre and ``reach`` units on every side."""
    x, y = plot["x"], plot["y"]
    window = window_over(canopy.grid, (x - reach, y - reach, x + reach, y + reach))
    return replace(window, rows=max(window.shape), columns=max(window.shape))


def _check_plot(plot: pd.Series, width_m: float) -> None:
    """Refuse a plot that has no place or no size, or is far too large."""
    if not np.isfinite(plot["x"] + plot["y"]):
        raise InputError(
            f"Plot {plot.name} is at X {plot['x']}, Y {plot['y']}. Give it coordinates in the "
            "lidar's CRS."
        )
    if not 0 < width_m <= MAX_PLOT_WIDTH_M:
        raise InputError(
            f"Plot {plot.name} has the area {plot['area_m2']}. Give it radius_m or area_m2, for a "
            f"plot that is at most {MAX_PLOT_WIDTH_M:,} m across."
        )
