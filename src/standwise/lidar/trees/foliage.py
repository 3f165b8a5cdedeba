"""Returns sorted by pixel, so that those around any place are quickly found.

Lengths are ticks of 0.1 mm. x and y count east and south from the north-west corner of the pixels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS

NO_HEIGHT = -1
"""The height of a pixel without returns. No return is lower than zero."""
SMOOTHING_M = 0.18
"""The standard deviation of the kernel that smooths a raster."""

Ticks = NDArray[np.int32]


@dataclass(frozen=True)
class Foliage:
    """The returns on a rectangle of square pixels, sorted by pixel and row after row."""

    pixel: int
    """The side of a pixel."""
    highest: Ticks
    """The greatest height in each pixel, by rows and columns, or ``NO_HEIGHT``."""
    starts: NDArray[np.int32]
    """The returns of pixel ``i`` are ``starts[i]:starts[i + 1]`` of ``x``, ``y`` and ``height``."""
    x: Ticks
    y: Ticks
    height: Ticks

    @classmethod
    def of_returns(
        cls, x: Ticks, y: Ticks, height: Ticks, pixel: int, shape: tuple[int, int], ceiling: int
    ) -> Self:
        """Return the foliage of returns that all lie on the pixels, less those above a ceiling."""
        highest = np.full(shape, NO_HEIGHT, np.int32)
        # The sort needs one entry more than are kept.
        starts, by_pixel = np.zeros(highest.size + 2, np.int32), np.empty((3, len(x)), np.int32)
        _sort_by_pixel(x, y, height, pixel, ceiling, highest, starts, by_pixel)
        return cls(pixel, highest, starts[:-1], *by_pixel[:, : starts[-1]])

    @classmethod
    def of_raster(cls, heights_m: NDArray, pixel: int) -> Self:
        """Return the foliage of a canopy raster, with a return at the centre of each known pixel.

        The heights are smoothed a little. Where they are stored in whole metres, that makes the
        middle of a level top its highest pixel.
        """
        ticks = np.nan_to_num(np.rint(heights_m * TICKS), nan=NO_HEIGHT).astype(np.int32)
        highest = _smoothed(ticks, weight=(SMOOTHING_M * TICKS / pixel) ** 2 / 2)
        return cls(pixel, highest, *_returns_at_centres(highest, pixel))


@njit(cache=True, nogil=True)
def _sort_by_pixel(
    x: Ticks,
    y: Ticks,
    height: Ticks,
    pixel: int,
    ceiling: int,
    highest: Ticks,
    starts: NDArray[np.int32],
    by_pixel: Ticks,
) -> None:
    """Fill ``highest``, ``starts`` and the x, y and height in ``by_pixel``, by a counting sort."""
    side, columns = np.uint32(pixel), np.uint32(highest.shape[1])
    pixel_tops, counts, next_free = highest.ravel(), starts[2:], starts[1:]
    for index in range(len(x)):
        if height[index] <= ceiling:
            place = np.uint32(y[index]) // side * columns + np.uint32(x[index]) // side
            pixel_tops[place] = max(pixel_tops[place], height[index], 0)
            counts[place] += 1
    for index in range(2, len(starts)):
        starts[index] += starts[index - 1]
    # Each pixel's next free position ends as the start of the pixel after it.
    for index in range(len(x)):
        if height[index] <= ceiling:
            place = np.uint32(y[index]) // side * columns + np.uint32(x[index]) // side
            position = np.uint32(next_free[place])
            by_pixel[0, position], by_pixel[1, position] = x[index], y[index]
            by_pixel[2, position] = height[index]
            next_free[place] += 1


@njit(cache=True, nogil=True)
def _smoothed(heights: Ticks, weight: float) -> Ticks:
    """Return each known height averaged with its four neighbours, each of which has ``weight``.

    An unknown neighbour counts as level with the pixel. The outermost pixels stay as they are.
    """
    result = heights.copy()
    for row in range(1, heights.shape[0] - 1):
        for column in range(1, heights.shape[1] - 1):
            own, difference = heights[row, column], 0
            for other in (
                heights[row - 1, column],
                heights[row + 1, column],
                heights[row, column - 1],
                heights[row, column + 1],
            ):
                difference += other - own if min(other, own) > NO_HEIGHT else 0
            result[row, column] = own + round(weight * difference)
    return result


@njit(cache=True, nogil=True)
def _returns_at_centres(
    heights: Ticks, pixel: int
) -> tuple[NDArray[np.int32], Ticks, Ticks, Ticks]:
    """Return ``starts``, x, y and the height of one return in each pixel that has a height."""
    starts = np.zeros(heights.size + 1, np.int32)
    returns = np.empty((3, heights.size), np.int32)
    count = 0
    for row in range(heights.shape[0]):
        for column in range(heights.shape[1]):
            returns[0, count] = column * pixel + pixel // 2
            returns[1, count] = row * pixel + pixel // 2
            returns[2, count] = heights[row, column]
            count += heights[row, column] > NO_HEIGHT
            starts[row * heights.shape[1] + column + 1] = count
    return starts, returns[0][:count], returns[1][:count], returns[2][:count]
