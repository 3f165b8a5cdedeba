"""Where the lidar has looked.

A place is unscanned if it lies in a square of 20 m that holds no return. So sparse lidar, ponds and
rivers count as scanned, while the edge of a survey stays sharp. File extents play no part.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS

PIXEL = TICKS // 2
GAP = 20 * TICKS


@dataclass(frozen=True)
class Coverage:
    """Pixels counted from the same corner as the returns."""

    scanned: NDArray[np.bool_]

    def shares(self, across: NDArray, down: NDArray) -> NDArray[np.float64]:
        """The scanned share of each cell between these edges, by the pixels centred in it."""
        columns, rows = ((edges + PIXEL // 2 - 1) // PIXEL for edges in (across, down))
        pixels = self.scanned[rows[0] : rows[-1], columns[0] : columns[-1]]
        by_column = np.add.reduceat(pixels, columns[:-1] - columns[0], axis=1, dtype=np.int32)
        counts = np.add.reduceat(by_column, rows[:-1] - rows[0], axis=0)
        return counts / np.outer(np.diff(rows), np.diff(columns))

    def at(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        return self.scanned[y // PIXEL, x // PIXEL]


def find_coverage(x: NDArray[np.int32], y: NDArray[np.int32], width: int, height: int) -> Coverage:
    """The morphological closing of the pixels with returns; right from ``GAP`` inside the rim."""
    pixels = np.zeros((height // PIXEL + 1, width // PIXEL + 1), np.bool_)
    _mark(x, y, pixels)
    side = GAP // PIXEL
    empty_squares = _spread(~pixels, side, np.logical_and)
    return Coverage(~_spread(np.pad(empty_squares, side - 1), side, np.logical_or))


def _spread(pixels: NDArray, side: int, combine: np.ufunc) -> NDArray[np.bool_]:
    """Combine every square of pixels into its top left one, doubling the square at each step."""
    done = 1
    while done < side:
        step = min(done, side - done)
        pixels = combine(pixels[step:], pixels[:-step])
        pixels = combine(pixels[:, step:], pixels[:, :-step])
        done += step
    return pixels


@njit(cache=True, nogil=True)
def _mark(x: NDArray, y: NDArray, pixels: NDArray) -> None:
    for index in range(len(x)):
        pixels[np.uint32(y[index]) // np.uint32(PIXEL), np.uint32(x[index]) // np.uint32(PIXEL)] = 1
