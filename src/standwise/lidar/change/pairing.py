"""Thin the pulses of two flights to the same density, at the same places.

A canopy that is drawn from more pulses is higher and more closed, which would pass for growth. So
each pulse of the sparser flight is paired with the nearest one of the denser flight, and all others
are dropped. This is done in small squares, since the density changes from one flight line to the
next, and either flight may be the sparser in any square.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Raster = NDArray[np.float32]

SQUARE_PIXELS = 4
"""Pulses are paired within squares that are so many pixels wide."""


def pair_pulses(earlier: Raster, later: Raster) -> tuple[Raster, Raster]:
    """Return both rasters with only their paired pulses. NaN marks a pixel without one.

    The two pulses of a pair get the pixel of the sparser flight's. The sides of the rasters must be
    multiples of ``SQUARE_PIXELS``.

    >>> earlier, later = np.full((2, 4, 4), np.nan, np.float32)
    >>> earlier[0, 0], later[0, 1], later[3, 3] = 20, 21, 5
    >>> [raster[0, 0].item() for raster in pair_pulses(earlier, later)]
    [20.0, 21.0]
    """
    paired = np.full((2, *earlier.shape), np.nan, np.float32)
    _pair_squares(np.stack([earlier, later]), _NEAREST_FIRST, paired)
    return paired[0], paired[1]


def _nearest_first() -> NDArray[np.int64]:
    """Return for each pixel of a square, row after row, all its pixels in order of distance."""
    places = np.indices((SQUARE_PIXELS, SQUARE_PIXELS)).reshape(2, -1).T
    return np.argsort(((places[:, None] - places) ** 2).sum(axis=2), kind="stable")


_NEAREST_FIRST = _nearest_first()


@njit(cache=True, nogil=True)
def _pair_squares(flights: NDArray, nearest_first: NDArray, paired: NDArray) -> None:
    """Fill ``paired``, which like ``flights`` is two flights by rows by columns."""
    side, size = SQUARE_PIXELS, SQUARE_PIXELS**2
    square = np.empty((2, size), np.float32)
    for top in range(0, flights.shape[1], side):
        for left in range(0, flights.shape[2], side):
            # A pixel with a pulse of both flights holds a pair already. The others are left over.
            surplus = 0
            for pixel in range(size):
                row, column = top + pixel // side, left + pixel % side
                earlier, later = flights[0, row, column], flights[1, row, column]
                has_earlier, has_later = not np.isnan(earlier), not np.isnan(later)
                if has_earlier and has_later:
                    paired[0, row, column], paired[1, row, column] = earlier, later
                    earlier = later = np.float32(np.nan)
                square[0, pixel], square[1, pixel] = earlier, later
                surplus += int(has_earlier) - int(has_later)
            sparser = int(surplus > 0)
            denser = 1 - sparser
            for pixel in range(size):
                if np.isnan(square[sparser, pixel]):
                    continue
                row, column = top + pixel // side, left + pixel % side
                for partner in nearest_first[pixel]:
                    if not np.isnan(square[denser, partner]):
                        paired[sparser, row, column] = square[sparser, pixel]
                        paired[denser, row, column] = square[denser, partner]
                        square[denser, partner] = np.nan
                        break
