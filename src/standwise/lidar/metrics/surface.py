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
SMOOTHING_PASSES = 1

Raster = NDArray[np.float32]


@dataclass(frozen=True)
class Surfaces:
    columns: int
    highest: Raster
    """The highest return in each pixel, without strays and with pits filled."""
    smooth: Raster
    """The same, smoothed. Both are minus infinity off the scanned area."""
    weight: Raster
    """Rises from 0 on the unit's rim, where a crown's flank would pass for a top, to 1 inside."""


def canopy_surfaces(
    x: NDArray, y: NDArray, height: NDArray, counts: NDArray[np.int64], reach: int
) -> Surfaces:
    """Rasters that span ``reach`` pixels on each side of each unit's centre, and the frame."""
    middle = reach + FRAME_PIXELS
    columns = 2 * middle
    pixel = np.floor(y / PIXEL_M).astype(np.int32) * columns
    pixel += np.floor(x / PIXEL_M).astype(np.int32)
    centres = np.arange(len(counts)) * columns**2 + middle * columns + middle
    raster = np.full(len(counts) * columns**2, -np.inf, np.float32)
    np.maximum.at(raster, pixel + np.repeat(centres, counts), np.maximum(height, 0))

    scanned = _bridge(raster > -np.inf, columns)
    _level_strays(raster, columns)
    highest = _fill_pits(raster, columns)
    highest[~scanned] = -np.inf
    smooth = _smooth(highest, columns)
    scanned &= smooth > -np.inf
    smooth[~scanned] = -np.inf
    return Surfaces(columns, highest, smooth, _inner_weight(scanned, columns))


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
    return depth / np.float32(len(RIM_PIXELS))


def _level_strays(raster: Raster, columns: int) -> None:
    near = raster
    for _ in range(GAP_PIXELS - 1):
        near = spread(near, columns)
    peaks = np.flatnonzero((raster == near) & (raster > STRAY_M))
    steps = np.arange(1 - GAP_PIXELS, GAP_PIXELS)
    offsets = (steps[:, None] * columns + steps).ravel()
    others = raster[peaks[:, None] + offsets[offsets != 0]].max(axis=1, initial=0)
    raster[peaks] = np.clip(2 * (others + STRAY_M) - raster[peaks], others, raster[peaks])


def _fill_pits(raster: Raster, columns: int) -> Raster:
    """A grey closing, in which pixels without returns have no say."""
    raised = spread(raster, columns)
    unknown = raised == -np.inf
    raised[unknown] = np.inf
    closed = spread(raised, columns, np.minimum)
    closed[unknown] = -np.inf
    return closed


def _smooth(raster: Raster, columns: int) -> Raster:
    """Binomial weights, shared among the pixels that are known."""
    known = raster > -np.inf
    total, weight = np.maximum(raster, 0), known.astype(np.float32)
    for step in (1, columns) * SMOOTHING_PASSES:
        total = total + _along(total, step, np.add)
        weight = weight + _along(weight, step, np.add)
    return np.divide(total, weight, out=np.full_like(total, -np.inf), where=weight > 0)
