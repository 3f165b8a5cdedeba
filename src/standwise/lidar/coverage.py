"""Find the land that the lidar has scanned, as a raster of 0.5 m pixels.

A place is unscanned if it lies in any square of 20 m that holds no return. In image processing,
this is the morphological closing of the pixels that have returns. So sparse lidar, ponds and
rivers count as scanned, while the edge of a survey stays sharp. File extents play no part. Where
the returns are so sparse that empty squares occur by chance, being near a return is enough.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import PATCH, TICKS

PIXEL = TICKS // 2
MIN_GAP = 20 * TICKS
"""The side of the smallest empty square that counts as unscanned."""
SLIVER_WIDTH = 3 * TICKS
"""A survey that reaches no further than this beyond a preferred survey adds nothing to it."""
MIN_PIXELS_IF_DENSE = 25
"""Lidar is sparse where none of the 5 by 5 patches around has this many pixels with a return."""
MIN_PATCHES_IF_SPARSE = 4
"""This many of those patches must have a return, so that one outlier is not taken for a survey."""


@dataclass(frozen=True)
class Coverage:
    """Two rasters over a frame: the pixels that hold a return, and those that count as scanned."""

    occupied: NDArray[np.bool_]
    scanned: NDArray[np.bool_]

    def with_sparse_patches(self) -> "Coverage":
        """Return the coverage in which patches of sparse lidar near a return are scanned too.

        The result for a patch depends on all the returns within two patches of it.
        """
        side = PATCH // PIXEL
        by_row = self.occupied.reshape(-1, side, self.occupied.shape[1]).sum(axis=1, dtype=np.uint8)
        pixels_per_patch = by_row.reshape(len(by_row), -1, side).sum(axis=2)
        around = sliding_window_view(np.pad(pixels_per_patch, 2), (5, 5))
        is_sparse = around.max(axis=(2, 3)) < MIN_PIXELS_IF_DENSE
        is_sparse &= np.count_nonzero(around, axis=(2, 3)) >= MIN_PATCHES_IF_SPARSE
        is_sparse &= around[:, :, 1:4, 1:4].any(axis=(2, 3))  # a return in or beside the patch
        if not is_sparse.any():
            return self
        return Coverage(self.occupied, self.scanned | is_sparse.repeat(side, 0).repeat(side, 1))

    def pixels_beyond(self, preferred: "Coverage") -> NDArray[np.bool_]:
        """Return the pixels that this survey has scanned and a preferred survey has not.

        Slivers are left out, which arise where both surveys end at the same edge.
        """
        is_taken = preferred.with_sparse_patches().scanned
        is_clear = self.with_sparse_patches().scanned & ~_dilate(is_taken, SLIVER_WIDTH // PIXEL)
        return _dilate(is_clear, 2 * SLIVER_WIDTH // PIXEL) & ~is_taken

    def cell_shares(self, x_edges: NDArray, y_edges: NDArray) -> NDArray[np.float64]:
        """Return the scanned share of each cell between these edges, by its pixels' centres."""
        columns, rows = ((edges + PIXEL // 2 - 1) // PIXEL for edges in (x_edges, y_edges))
        pixels = self.scanned[rows[0] : rows[-1], columns[0] : columns[-1]]
        by_column = np.add.reduceat(pixels, columns[:-1] - columns[0], axis=1, dtype=np.int32)
        counts = np.add.reduceat(by_column, rows[:-1] - rows[0], axis=0)
        return counts / np.outer(np.diff(rows), np.diff(columns))

    def is_scanned_at(self, x: NDArray, y: NDArray) -> NDArray[np.bool_]:
        """Return whether each point lies on scanned land."""
        return self.scanned[y // PIXEL, x // PIXEL]


def find_coverage(x: NDArray[np.int32], y: NDArray[np.int32], width: int, height: int) -> Coverage:
    """Return the coverage of the returns in a frame of this width and height, in ticks.

    The result is not valid within ``MIN_GAP`` of the frame's edge.
    """
    occupied = np.zeros((height // PIXEL, width // PIXEL), np.bool_)
    _mark_pixels(x, y, occupied)
    side = MIN_GAP // PIXEL
    empty_squares = _reduce_squares(~occupied, side, np.logical_and)
    in_empty_square = _reduce_squares(np.pad(empty_squares, side - 1), side, np.logical_or)
    return Coverage(occupied, scanned=~in_empty_square)


def _dilate(pixels: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Return a mask grown by ``radius`` pixels on every side."""
    return _reduce_squares(np.pad(pixels, radius), 2 * radius + 1, np.logical_or)


def _reduce_squares(pixels: NDArray, side: int, combine: np.ufunc) -> NDArray[np.bool_]:
    """Combine every square of ``side`` by ``side`` pixels into its top left pixel.

    The squares double at each step, so few steps are needed. The raster shrinks by ``side - 1``.
    """
    side_so_far = 1
    while side_so_far < side:
        step = min(side_so_far, side - side_so_far)
        pixels = combine(pixels[step:], pixels[:-step])
        pixels = combine(pixels[:, step:], pixels[:, :-step])
        side_so_far += step
    return pixels


@njit(cache=True, nogil=True)
def _mark_pixels(x: NDArray, y: NDArray, pixels: NDArray) -> None:
    """Set the pixel of each return."""
    for index in range(len(x)):
        pixels[np.uint32(y[index]) // np.uint32(PIXEL), np.uint32(x[index]) // np.uint32(PIXEL)] = 1
