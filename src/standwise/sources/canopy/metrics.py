"""The metrics of plots and cells, from the pixels of a canopy height raster.

Each pixel whose centre lies in a *unit* (a plot or a cell) counts as one first return, and the
metrics of point clouds are then computed as usual. Tops and crowns are found on the raster itself,
in the unit and a *ring* of pixels around it, so that a tree is counted in the unit of its top.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from standwise.grid import Grid
from standwise.lidar.metrics import MetricOptions, compute_metrics, is_metric, metric_names
from standwise.lidar.metrics.samples import Floats, starts_from_counts
from standwise.lidar.metrics.table import COUNTS, CROWNS, INTENSITIES, LAYERS, TERRAIN
from standwise.returns import Returns
from standwise.sources.canopy.tiles import SIZE_TOLERANCE, Heights

MAX_CROWN_PIXEL_M = 2.0
"""Coarser pixels do not show single trees."""
RING_M, MIN_RING_PIXELS = 2.0, 2
"""The width of the ring, which shows whether a peak on a unit's rim is the flank of a crown."""
SURFACE_METRICS = ("surface_mean", "surface_sd")


class CanopyPixels(Protocol):
    """Heights on a grid of pixels, from which units are cut: a mosaic, or a canopy in memory."""

    @property
    def grid(self) -> Grid:
        """The pixels."""

    def heights_and_ground(self, window: Grid) -> tuple[Heights, Heights | None]:
        """Return the heights in a window of ``grid``, and the terrain if there is one."""


@dataclass(frozen=True)
class UnitPixels:
    """Squares of pixels, one around each unit. The arrays are units by rows by columns."""

    heights: NDArray[np.float32]
    """NaN is no data."""
    is_inside: NDArray[np.bool_]
    """Whether the pixel is in the unit, and has a height. The outermost pixels never are."""
    ground: NDArray[np.float32] | None
    corners_m: Floats
    """The metres east and north from each unit's centre to that of its square's first pixel."""
    pixel_m: float


def why_absent(name: str, pixel_m: float, has_terrain: bool) -> str | None:
    """Return why canopy rasters cannot give a metric of point clouds, or None if they can.

    >>> why_absent("p90", 1.0, False) is None, why_absent("intensity_mean", 1.0, False)
    (True, 'it needs the intensities of the returns of a point cloud')
    """
    if name in INTENSITIES or name == "no_foliage":
        return "it needs the intensities of the returns of a point cloud"
    if name in COUNTS:
        return "it counts the returns of a point cloud"
    if name in LAYERS or name.startswith("cover_all"):
        return "it needs returns from below the canopy's surface, which only a point cloud has"
    if name in TERRAIN and not has_terrain:
        return "heights show no terrain, which needs rasters of the surface and of the ground"
    is_coarse = pixel_m > MAX_CROWN_PIXEL_M * (1 + SIZE_TOLERANCE)
    if name in CROWNS and name not in SURFACE_METRICS and is_coarse:
        return f"pixels of over {MAX_CROWN_PIXEL_M:g} m do not show single trees"
    return None


def canopy_metrics(
    options: MetricOptions, pixel_m: float = 1.0, has_terrain: bool = True, set: str = "all"
) -> tuple[str, ...]:
    """Return those of a set of metrics that canopy rasters give."""
    names = metric_names(set, options)
    return tuple(name for name in names if why_absent(name, pixel_m, has_terrain) is None)


def absence_error(name: str, options: MetricOptions, pixel_m: float, has_terrain: bool) -> str:
    """Return why a metric of point clouds cannot be had. It is empty for any other name."""
    is_known = is_metric(name, options) or name == "no_foliage"
    reason = why_absent(name, pixel_m, has_terrain) if is_known else None
    return f"Canopy rasters cannot give the metric '{name}': {reason}." if reason else ""


def margin_pixels(names: Sequence[str], pixel_m: float) -> int:
    """Return the pixels that a square needs on each side of its unit for these metrics."""
    if CROWNS.keys().isdisjoint(names):
        return 0
    # Beyond the ring lies one more pixel, which keeps the squares apart.
    return max(math.ceil(RING_M / pixel_m - SIZE_TOLERANCE), MIN_RING_PIXELS) + 1


def measure_units(units: UnitPixels, names: Sequence[str], options: MetricOptions) -> Floats:
    """Return the metrics, with a row for each unit and a column for each name."""
    values = np.empty((len(units.heights), len(names)))
    of_returns = [column for column, name in enumerate(names) if name not in CROWNS]
    returns = _as_returns(units, with_ground=not TERRAIN.keys().isdisjoint(names))
    values[:, of_returns] = compute_metrics(returns, [names[at] for at in of_returns], options)
    if len(of_returns) < len(names):
        crowns = _crown_metrics(units, options.cutoff_m)
        for column, name in enumerate(names):
            if name in CROWNS:
                values[:, column] = crowns[name]
    return values


def _as_returns(units: UnitPixels, with_ground: bool) -> Returns:
    """Return the pixels in each unit as first returns at their centres."""
    is_inside = units.is_inside
    counts = np.count_nonzero(is_inside.reshape(len(is_inside), -1), axis=1)
    heights = units.heights[is_inside]
    places: dict[str, NDArray] = {}
    if with_ground and units.ground is not None:
        steps_m = np.arange(is_inside.shape[1]) * units.pixel_m
        east = (units.corners_m[:, 0, None, None] + steps_m).astype(np.float32)
        north = (units.corners_m[:, 1, None, None] - steps_m[:, None]).astype(np.float32)
        places = {
            "x": np.broadcast_to(east, is_inside.shape)[is_inside],
            "y": np.broadcast_to(north, is_inside.shape)[is_inside],
            "ground": units.ground[is_inside],
        }
    return Returns(
        starts_from_counts(counts),
        area_m2=counts * units.pixel_m**2,
        height=heights,
        first=np.ones(len(heights), np.bool_),
        **places,
    )


def _crown_metrics(units: UnitPixels, cutoff_m: float) -> dict[str, Floats]:
    """Return the metrics of tops, crowns and the surface, by name."""
    from standwise.lidar.metrics.crowns import PIXELS_PER_STACK, stack_metrics
    from standwise.lidar.metrics.surface import raster_surfaces

    units_per_stack, parts = max(1, PIXELS_PER_STACK // units.heights[0].size), []
    for first in range(0, len(units.heights), units_per_stack):
        stack = slice(first, first + units_per_stack)
        surfaces = raster_surfaces(units.heights[stack], units.is_inside[stack], units.pixel_m)
        with np.errstate(divide="ignore", invalid="ignore"):
            parts.append(stack_metrics(surfaces, cutoff_m))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
