"""The canopy surface of each unit, made from its own returns.

The units' rasters are stacked and flattened, each inside an empty frame. A pixel's neighbours are
then at fixed offsets, and every filter is a few passes of numpy over one contiguous array.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PIXEL_M = 0.5
GAP_PIXELS = 4
"""Gaps between returns are bridged from this far on either side; wider ones are not scanned."""
FRAME_PIXELS = GAP_PIXELS + 1
RIM_PIXELS = (1, 2, 3)
"""A pixel gains an equal part of its weight as it lies deeper than each of these."""
STRAY_M = 4.0
"""A pixel may stand this far above all others near it. At twice as far it is levelled to them."""
WIDER_CLOSING = (0.3, 0.7)
"""Between these shares of empty pixels, pits are filled over five pixels rather than three."""
SMOOTHING = (0.02, 0.3)
"""The weight of a neighbour against a pixel's own, with no pixel empty and with all empty."""

Raster = NDArray[np.float32]


@dataclass(frozen=True)
class CanopySurfaces:
    columns: int
    highest: Raster
    """The highest return in each pixel, without strays and with pits filled."""
    smooth: Raster
    """The same, smoothed. Both are minus infinity off the scanned area."""
    weight: Raster
    """Rises from 0 on the unit's rim, where a crown's flank would pass for a top, to 1 inside."""

    def integral(self, values: Raster) -> NDArray[np.float64]:
        """For each unit, the sum of the pixels' values times their weighted areas."""
        weighted = (self.weight * values).reshape(-1, self.columns**2)
        return weighted.sum(axis=1, dtype=np.float64) * PIXEL_M**2


def canopy_surfaces(
    x: NDArray, y: NDArray, height: NDArray, counts: NDArray[np.int64], reach: int
) -> CanopySurfaces:
    """Rasters that span ``reach`` pixels on each side of each unit's centre, and the frame."""
    middle = reach + FRAME_PIXELS
    columns = 2 * middle
    pixel = np.floor(y / PIXEL_M).astype(np.int32) * columns
    pixel += np.floor(x / PIXEL_M).astype(np.int32)
    centres = np.arange(len(counts)) * columns**2 + middle * columns + middle
    raster = np.full(len(counts) * columns**2, -np.inf, np.float32)
    np.maximum.at(raster, pixel + np.repeat(centres, counts), np.maximum(height, 0))

    occupied = raster > -np.inf
    scanned = _bridge(occupied, columns)
    empty_share = _empty_share(occupied, scanned, len(counts))
    _level_strays(raster, columns)
    # Sparse returns leave a rougher surface, whose bumps would pass for trees.
    highest = _fill_pits(raster, columns, np.repeat(ramp(empty_share, *WIDER_CLOSING), columns**2))
    highest[~scanned] = -np.inf
    neighbour = np.interp(empty_share, (0, 1), SMOOTHING).astype(np.float32)
    smooth = _smooth(highest, columns, np.repeat(neighbour, columns**2))
    scanned &= smooth > -np.inf
    smooth[~scanned] = -np.inf
    return CanopySurfaces(columns, highest, smooth, _inner_weight(scanned, columns))


def ramp(values: NDArray, low: float, high: float) -> NDArray:
    """A threshold without a jump: 0 up to ``low``, rising to 1 at ``high``."""
    return np.clip((values - low) / (high - low), 0, 1)


def spread(raster: NDArray, columns: int, combine: np.ufunc = np.maximum) -> NDArray:
    """The maximum, or minimum, of the three by three pixels about each."""
    return _along(_along(raster, 1, combine), columns, combine)


def _along(raster: NDArray, step: int, combine: np.ufunc) -> NDArray:
    result = raster.copy()
    combine(result[step:], raster[:-step], out=result[step:])
    combine(result[:-step], raster[step:], out=result[:-step])
    return result


def _octagon_step(mask: NDArray, columns: int, number: int, combine: np.ufunc) -> NDArray:
    """Crosses and squares in turn add up to an octagon, which treats all outlines much alike."""
    if number % 2:
        return spread(mask, columns, combine)
    return combine(_along(mask, 1, combine), _along(mask, columns, combine))


def _bridge(occupied: NDArray[np.bool_], columns: int) -> NDArray[np.bool_]:
    """A morphological closing, which finds the outline of a circle, a square or any polygon."""
    for combine in (np.logical_or, np.logical_and):
        for number in range(GAP_PIXELS):
            occupied = _octagon_step(occupied, columns, number, combine)
    return occupied


def _inner_weight(scanned: NDArray[np.bool_], columns: int) -> Raster:
    depth = np.zeros(len(scanned), np.uint8)
    for number in range(max(RIM_PIXELS)):
        scanned = _octagon_step(scanned, columns, number + 1, np.logical_and)
        if number + 1 in RIM_PIXELS:
            depth += scanned
    return np.divide(depth, len(RIM_PIXELS), dtype=np.float32)


def _level_strays(raster: Raster, columns: int) -> None:
    near = raster
    for _ in range(GAP_PIXELS - 1):
        near = spread(near, columns)
    peaks = np.flatnonzero((raster == near) & (raster > STRAY_M))
    steps = np.arange(1 - GAP_PIXELS, GAP_PIXELS)
    offsets = (steps[:, None] * columns + steps).ravel()
    others = raster[peaks[:, None] + offsets[offsets != 0]].max(axis=1, initial=0)
    raster[peaks] = np.clip(2 * (others + STRAY_M) - raster[peaks], others, raster[peaks])


def _empty_share(occupied: NDArray[np.bool_], scanned: NDArray[np.bool_], units: int) -> Raster:
    hit, area = (mask.reshape(units, -1).sum(axis=1) for mask in (occupied, scanned))
    return (1 - hit / np.maximum(area, 1)).astype(np.float32)


def _fill_pits(raster: Raster, columns: int, widening: Raster) -> Raster:
    narrow, wide = _close(raster, columns, 1), _close(raster, columns, 2)
    narrow = np.where(narrow > -np.inf, narrow, wide)
    return narrow + widening * (np.maximum(wide, 0) - np.maximum(narrow, 0))


def _close(raster: Raster, columns: int, radius: int) -> Raster:
    """A grey closing, in which pixels without returns have no say."""
    for _ in range(radius):
        raster = spread(raster, columns)
    unknown = raster == -np.inf
    raster[unknown] = np.inf
    for _ in range(radius):
        raster = spread(raster, columns, np.minimum)
    raster[unknown] = -np.inf
    return raster


def _smooth(raster: Raster, columns: int, neighbour: Raster) -> Raster:
    """Two passes of a three-pixel mean along each axis, over the pixels that are known."""
    total, weight = np.maximum(raster, 0), (raster > -np.inf).astype(np.float32)
    for values in (total, weight):
        for step in (1, columns) * 2:
            sides = values[: -2 * step] + values[2 * step :]
            values[step:-step] += neighbour[step:-step] * sides
    return np.divide(total, weight, out=np.full_like(total, -np.inf), where=weight > 0)
