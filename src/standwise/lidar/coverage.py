"""Find the land that the lidar has scanned, as a raster of 0.5 m pixels.

A place is unscanned if it lies in any square of 20 m that holds no return. In image processing,
this is the morphological closing of the pixels that have returns. So sparse lidar, ponds and
rivers count as scanned, while the edge of a survey stays sharp. File extents play no part. Where
the returns are so sparse that empty squares occur by chance, being near a return is enough.

Lengths are ticks of 0.1 mm. A *patch* is a square of 20 m, and a *frame* is a box of whole patches
from whose top left corner x and y count.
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
        # Count the occupied pixels of each patch, by summing its rows and then its columns.
        by_row = self.occupied.reshape(-1, side, self.occupied.shape[1]).sum(axis=1, dtype=np.uint8)
        pixels_per_patch = by_row.reshape(len(by_row), -1, side).sum(axis=2)
        # The last two axes of ``around`` run over the 5 by 5 patches centred on each patch.
        around = sliding_window_view(np.pad(pixels_per_patch, 2), (5, 5))
        is_sparse = around.max(axis=(2, 3)) < MIN_PIXELS_IF_DENSE
        is_sparse &= np.count_nonzero(around, axis=(2, 3)) >= MIN_PATCHES_IF_SPARSE
        is_sparse &= around[:, :, 1:4, 1:4].any(axis=(2, 3))  # a return in or beside the patch
        if not is_sparse.any():
            return self
        return Coverage(self.occupied, self.scanned | is_sparse.repeat(side, 0).repeat(side, 1))

    def pixels_beyond(self, preferred: "Coverage") -> NDArray[np.bool_]:
        """Return the pixels in which this survey's returns fill the gaps of a preferred survey.

        Where both surveys end at nearly the same edge, this one may stick out by a sliver, which is
        not worth using. So only land more than ``SLIVER_WIDTH`` from the preferred survey counts as
        a gap. The gaps are then grown by twice that width, to meet the preferred survey again even
        at corners. The result may therefore reach 6 m beyond this survey's own edge.
        """
        sliver_pixels = SLIVER_WIDTH // PIXEL
        is_preferred = preferred.with_sparse_patches().scanned
        is_gap = self.with_sparse_patches().scanned & ~_dilate(is_preferred, sliver_pixels)
        return _dilate(is_gap, 2 * sliver_pixels) & ~is_preferred

    def cell_shares(self, x_edges: NDArray, y_edges: NDArray) -> NDArray[np.float64]:
        """Return the scanned share of each cell between these edges, by its pixels' centres."""
        columns, rows = _first_pixel_from(x_edges), _first_pixel_from(y_edges)
        pixels = self.scanned[rows[0] : rows[-1], columns[0] : columns[-1]]
        # Count the scanned pixels between the cells' edges, first across and then down.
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
    # Mark the top left pixel of every empty square, and then spread each mark over its square.
    empty_squares = reduce_squares(~occupied, side, np.logical_and)
    in_empty_square = reduce_squares(np.pad(empty_squares, side - 1), side, np.logical_or)
    return Coverage(occupied, scanned=~in_empty_square)


def _first_pixel_from(edges: NDArray) -> NDArray:
    """Return the first pixel whose centre lies at or beyond each edge.

    That is (edge - half a pixel) / pixel, rounded up, in whole-number arithmetic.
    """
    return (edges + PIXEL // 2 - 1) // PIXEL


def _dilate(pixels: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Return a mask grown by ``radius`` pixels on every side."""
    return reduce_squares(np.pad(pixels, radius), 2 * radius + 1, np.logical_or)


def reduce_squares(pixels: NDArray, side: int, combine: np.ufunc) -> NDArray[np.bool_]:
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
