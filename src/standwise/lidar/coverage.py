"""Where the lidar has looked.

A place is unscanned if it lies in a square of 20 m that holds no return. So sparse lidar, ponds and
rivers count as scanned, while the edge of a survey stays sharp. File extents play no part. Where
the returns are so thin that such squares occur by chance, being near a return is enough.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import PATCH, TICKS

PIXEL = TICKS // 2
GAP = 20 * TICKS
SLIVER = 3 * TICKS
THIN_PIXELS = 25
"""Returns are thin where none of the 5 x 5 patches around has this many pixels with a return,"""
THIN_PATCHES = 4
"""but this many of those patches have one: a stray return is not a survey."""


@dataclass(frozen=True)
class Coverage:
    """Pixels counted from the same corner as the returns."""

    occupied: NDArray[np.bool_]
    scanned: NDArray[np.bool_]

    def allowing_thin(self) -> "Coverage":
        """Also the thin patches beside a return. It takes every return within two patches."""
        side = PATCH // PIXEL
        by_row = self.occupied.reshape(-1, side, self.occupied.shape[1]).sum(axis=1, dtype=np.uint8)
        counts = by_row.reshape(len(by_row), -1, side).sum(axis=2)
        around = sliding_window_view(np.pad(counts, 2), (5, 5))
        is_thin = around.max(axis=(2, 3)) < THIN_PIXELS
        is_thin &= np.count_nonzero(around, axis=(2, 3)) >= THIN_PATCHES
        is_thin &= around[:, :, 1:4, 1:4].any(axis=(2, 3))
        if not is_thin.any():
            return self
        return Coverage(self.occupied, self.scanned | is_thin.repeat(side, 0).repeat(side, 1))

    def beyond(self, other: "Coverage") -> NDArray[np.bool_]:
        """The pixels that the other leaves to this one, less slivers along an edge of both."""
        taken = other.allowing_thin().scanned
        clear = self.allowing_thin().scanned & ~_widened(taken, SLIVER // PIXEL)
        return _widened(clear, 2 * SLIVER // PIXEL) & ~taken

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
    """The morphological closing of the pixels with returns, in a frame of whole patches.

    It is right from ``GAP`` inside the rim.
    """
    pixels = np.zeros((height // PIXEL, width // PIXEL), np.bool_)
    _mark(x, y, pixels)
    side = GAP // PIXEL
    empty_squares = _spread(~pixels, side, np.logical_and)
    return Coverage(pixels, ~_spread(np.pad(empty_squares, side - 1), side, np.logical_or))


def _widened(pixels: NDArray[np.bool_], by: int) -> NDArray[np.bool_]:
    return _spread(np.pad(pixels, by), 2 * by + 1, np.logical_or)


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
