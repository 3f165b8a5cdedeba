"""A canopy height model for each unit (a plot or a cell), made from the unit's own returns.

Each pixel takes its highest return. Outliers are lowered, pits are filled by a morphological
closing, and the result is smoothed.

For speed, the square rasters of many units are stacked and flattened into one array, each inside a
frame of empty pixels. With ``columns`` pixels in a row, a pixel's neighbours then lie at the fixed
offsets 1 and ``columns``, and every filter is a few passes of numpy over that array. Minus infinity
marks a pixel that has no value.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PIXEL_M = 0.5
GAP_PIXELS = 4
"""Gaps between returns are bridged this far from each side. Wider gaps count as not scanned."""
FRAME_PIXELS = GAP_PIXELS + 1
RIM_PIXELS = (1, 2, 3)
"""A pixel gains a third of its weight for lying further than each of these inside the scanned
area."""
OUTLIER_M = 4.0
"""A pixel may stand this far above all others near it. At twice as far it is levelled with them."""
WIDE_CLOSING_SHARES = (0.3, 0.7)
"""As the share of empty pixels rises between these, the closing widens from three pixels to
five."""
NEIGHBOUR_WEIGHTS = (0.02, 0.3)
"""A neighbour's weight in smoothing, relative to the pixel's own: the first if no pixel of the unit
is empty, and the second if all are."""
RASTER_BLUR_M = 0.5
"""The standard deviation with which a ready-made canopy height raster is smoothed."""

Raster = NDArray[np.float32]


@dataclass(frozen=True)
class CanopySurfaces:
    """The canopy height models of several units, stacked and flattened."""

    columns: int
    """The number of pixels along each side of one unit's raster, including its frame."""
    highest: Raster
    """The highest return in each pixel, with outliers lowered and pits filled."""
    smooth: Raster
    """``highest`` after smoothing. Both are minus infinity outside the scanned area."""
    weight: Raster
    """Each pixel's weight, which rises from 0 on the unit's rim to 1 inside. On the rim, the flank
    of a crown that stands outside would be mistaken for a tree top."""
    pixel_m: float = PIXEL_M

    def integral(self, values: Raster) -> NDArray[np.float64]:
        """Return, for each unit, the sum of the pixels' values times their weighted areas in m²."""
        weighted = (self.weight * values).reshape(-1, self.columns**2)
        return weighted.sum(axis=1, dtype=np.float64) * self.pixel_m**2


def canopy_surfaces(
    x: NDArray, y: NDArray, height: NDArray, counts: NDArray[np.int64], reach: int
) -> CanopySurfaces:
    """Build the canopy height model of each unit.

    ``x`` and ``y`` are metres from the unit's centre, and ``counts`` holds each unit's number of
    returns. Each raster spans ``reach`` pixels on every side of the centre, plus the frame.
    """
    middle = reach + FRAME_PIXELS
    columns = 2 * middle
    pixel = np.floor(y / PIXEL_M).astype(np.int32) * columns
    pixel += np.floor(x / PIXEL_M).astype(np.int32)
    centres = np.arange(len(counts)) * columns**2 + middle * columns + middle
    raster = np.full(len(counts) * columns**2, -np.inf, np.float32)
    np.maximum.at(raster, pixel + np.repeat(centres, counts), np.maximum(height, 0))

    occupied = raster > -np.inf
    scanned = _scanned_area(occupied, columns)
    empty_share = _empty_share(occupied, scanned, len(counts))
    _lower_outliers(raster, columns)
    # Sparse returns leave a rougher surface, whose bumps would be mistaken for trees. So the
    # emptier a unit's raster is, the wider its closing and the stronger its smoothing.
    widening = np.repeat(ramp(empty_share, *WIDE_CLOSING_SHARES), columns**2)
    highest = _fill_pits(raster, columns, widening)
    highest[~scanned] = -np.inf
    neighbour_weight = np.interp(empty_share, (0, 1), NEIGHBOUR_WEIGHTS).astype(np.float32)
    smooth = _smooth(highest, columns, np.repeat(neighbour_weight, columns**2))
    scanned &= smooth > -np.inf
    smooth[~scanned] = -np.inf
    return CanopySurfaces(columns, highest, smooth, _inner_weight(scanned, columns))


def raster_surfaces(
    heights: Raster, is_inside: NDArray[np.bool_], pixel_m: float
) -> CanopySurfaces:
    """Return the canopy height models of units that are cut from a cleaned raster.

    Both arrays are units by rows by as many columns, and NaN is no data. The pixels around a unit
    show which of its peaks are tops, so none of its own needs a lower weight. The outermost pixels
    of each square become its frame.
    """
    framed = np.full(heights.shape, -np.inf, np.float32)
    np.fmax(heights[:, 1:-1, 1:-1], -np.inf, out=framed[:, 1:-1, 1:-1])
    columns, highest = heights.shape[2], framed.ravel()
    # Two passes with the neighbours' weight w have a variance of 4 w / (1 + 2 w) square pixels.
    variance = (RASTER_BLUR_M / pixel_m) ** 2
    neighbour_weight = np.float32(variance / (4 - 2 * variance))
    # A further row at each end lets the first and last frames act like all the others.
    padded = np.pad(highest, columns, constant_values=-np.inf)
    weights = np.broadcast_to(neighbour_weight, padded.shape)
    smooth = _smooth(padded, columns, weights)[columns:-columns]
    smooth[highest == -np.inf] = -np.inf
    return CanopySurfaces(columns, highest, smooth, is_inside.ravel().astype(np.float32), pixel_m)


def ramp(values: NDArray, low: float, high: float) -> NDArray:
    """Apply a gradual threshold, which is 0 up to ``low`` and rises linearly to 1 at ``high``."""
    return np.clip((values - low) / (high - low), 0, 1)


def filter_3x3(raster: NDArray, columns: int, combine: np.ufunc = np.maximum) -> NDArray:
    """Return the maximum, or another ``combine``, of the three by three pixels about each pixel."""
    return _filter_along(_filter_along(raster, 1, combine), columns, combine)


def _filter_along(raster: NDArray, step: int, combine: np.ufunc) -> NDArray:
    """Combine each pixel with its two neighbours at the offset ``step``."""
    result = raster.copy()
    combine(result[step:], raster[:-step], out=result[step:])
    combine(result[:-step], raster[step:], out=result[:-step])
    return result


def _octagon_step(mask: NDArray, columns: int, step_number: int, combine: np.ufunc) -> NDArray:
    """Dilate or erode a mask by one pixel, with a square on odd steps and a cross on even ones.

    In turn, crosses and squares add up to an octagon, which treats all directions much alike.
    """
    if step_number % 2:
        return filter_3x3(mask, columns, combine)
    return combine(_filter_along(mask, 1, combine), _filter_along(mask, columns, combine))


def _scanned_area(occupied: NDArray[np.bool_], columns: int) -> NDArray[np.bool_]:
    """Return the pixels that count as scanned, by a morphological closing of the occupied ones.

    This recovers the unit's outline, whether it is a circle, a square or any polygon.
    """
    # Dilate, and then erode by as much.
    for combine in (np.logical_or, np.logical_and):
        for step_number in range(GAP_PIXELS):
            occupied = _octagon_step(occupied, columns, step_number, combine)
    return occupied


def _inner_weight(scanned: NDArray[np.bool_], columns: int) -> Raster:
    """Return each pixel's weight, from the number of erosions of the scanned area it survives."""
    depth = np.zeros(len(scanned), np.uint8)
    for step_number in range(max(RIM_PIXELS)):
        scanned = _octagon_step(scanned, columns, step_number + 1, np.logical_and)
        if step_number + 1 in RIM_PIXELS:
            depth += scanned
    return np.divide(depth, len(RIM_PIXELS), dtype=np.float32)


def _lower_outliers(raster: Raster, columns: int) -> None:
    """Lower, in place, the pixels that stand far above all others near them.

    For example, if the highest of the other pixels nearby is at 20 m, a pixel of up to 24 m stays
    as it is, one of 26 m becomes 22 m, and one of 28 m or more becomes 20 m.
    """
    local_maximum = raster
    for _ in range(GAP_PIXELS - 1):
        local_maximum = filter_3x3(local_maximum, columns)
    peaks = np.flatnonzero((raster == local_maximum) & (raster > OUTLIER_M))
    # The offsets of the square of pixels around a peak. The offset 0 is the peak itself.
    steps = np.arange(1 - GAP_PIXELS, GAP_PIXELS)
    offsets = (steps[:, None] * columns + steps).ravel()
    next_highest = raster[peaks[:, None] + offsets[offsets != 0]].max(axis=1, initial=0)
    # Beyond OUTLIER_M, each further metre of excess lowers the pixel's new height by a metre.
    raster[peaks] = np.clip(
        2 * (next_highest + OUTLIER_M) - raster[peaks], next_highest, raster[peaks]
    )


def _empty_share(occupied: NDArray[np.bool_], scanned: NDArray[np.bool_], units: int) -> Raster:
    """Return the share of each unit's scanned pixels that hold no return."""
    occupied_pixels, scanned_pixels = (
        mask.reshape(units, -1).sum(axis=1) for mask in (occupied, scanned)
    )
    return (1 - occupied_pixels / np.maximum(scanned_pixels, 1)).astype(np.float32)


def _fill_pits(raster: Raster, columns: int, widening: Raster) -> Raster:
    """Blend closings over three and five pixels. ``widening`` is the weight of the wider one."""
    narrow, wide = grey_closing(raster, columns, 1), grey_closing(raster, columns, 2)
    # Pixels that only the wider closing reaches take its value. Those that neither reaches stay at
    # minus infinity, for which the maximums below avoid a NaN.
    narrow = np.where(narrow > -np.inf, narrow, wide)
    return narrow + widening * (np.maximum(wide, 0) - np.maximum(narrow, 0))


def grey_closing(raster: Raster, columns: int, radius: int) -> Raster:
    """Apply a maximum filter and then a minimum filter, ignoring pixels that have no value."""
    for _ in range(radius):
        raster = filter_3x3(raster, columns)
    unknown = raster == -np.inf
    raster[unknown] = np.inf
    for _ in range(radius):
        raster = filter_3x3(raster, columns, np.minimum)
    raster[unknown] = -np.inf
    return raster


def _smooth(raster: Raster, columns: int, neighbour_weight: Raster) -> Raster:
    """Apply a weighted three-pixel mean twice along each axis, ignoring pixels with no value."""
    # The values and their weights are blurred alike, so that their ratio is a mean of known pixels.
    total, weight = np.maximum(raster, 0), (raster > -np.inf).astype(np.float32)
    for values in (total, weight):
        for step in (1, columns) * 2:
            sides = values[: -2 * step] + values[2 * step :]
            values[step:-step] += neighbour_weight[step:-step] * sides
    return np.divide(total, weight, out=np.full_like(total, -np.inf), where=weight > 0)
