"""Remove the spikes of a canopy height raster, and fill its pits and small holes.

A *spike* is a pixel, or a clump of a few, that stands far above everything near it: a bird, a wire
or a false match between photographs. A *pit* lies far below most of its neighbours, where a pulse
slipped through a crown. A *hole* has no data. Each takes the median of its neighbours, and every
other pixel keeps its value, so that tree tops stay as high as they were.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.lidar.coverage import reduce_squares

Raster = NDArray[np.float32]

DEEPEST_M = -10.0
"""A height below this is no data. Any other below zero is the ground."""
SPIKE_RISE = 8.0
PIT_DEPTH = 2.0
"""The least rise of a spike and depth of a pit, in metres. With pixels over 1 m, they are so many
pixel widths, since a sound surface differs more between pixels that lie further apart."""
MAX_CLUMP_M2 = 4.0
MIN_CLUMP_PIXELS, MAX_CLUMP_PIXELS = 2, 4
"""A clump of spikes may cover this area, within these numbers of pixels. More is a crown."""
SPIKE_REACH = 2
"""A spike is compared with the pixels up to this many away."""
MIN_PIT_SHARE = 0.75
"""A pit lies far below at least this share of its neighbours."""
MIN_NEIGHBOURS = 3
"""No pixel is called a spike or a pit on the evidence of fewer neighbours."""
SPIKE_PASSES = 2
"""A spike beside a higher clump shows only once that is gone."""
HOLE_REACH_M = 1.5
"""Holes are filled this far from each side. A wider hole stays, as the land beyond an edge does."""
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))
# Putting each of these pairs in order sorts eight values, with no branch to mispredict (Batcher).
_SORTING_NETWORK = (
    (0, 1), (2, 3), (4, 5), (6, 7), (0, 2), (1, 3), (4, 6), (5, 7), (1, 2), (5, 6),
    (0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6),
)  # fmt: skip


def cleaning_margin(pixel_m: float) -> int:
    """Return the number of pixels around a cleaned pixel on which it depends."""
    return SPIKE_PASSES * SPIKE_REACH + 2 * _hole_reach(pixel_m) + 1


def cleaned(heights: Raster, pixel_m: float, ceiling_m: float = np.inf) -> Raster:
    """Clean heights in place, and return them less ``cleaning_margin`` on every side.

    NaN is no data, and so is a height above the ceiling or far below the ground.

    >>> heights = np.full((19, 21), 20, np.float32)
    >>> heights[9, 9:12] = 70, 0, np.nan
    >>> cleaned(heights, pixel_m=1.0).tolist()
    [[20.0, 20.0, 20.0]]
    """
    scale, margin = max(pixel_m, 1.0), cleaning_margin(pixel_m)
    clump = int(np.clip(MAX_CLUMP_M2 // pixel_m**2, MIN_CLUMP_PIXELS, MAX_CLUMP_PIXELS))
    _limit_heights(heights.reshape(-1), np.float32(ceiling_m))
    _remove_spikes(heights, np.float32(SPIKE_RISE * scale), clump)
    _fill_holes(heights, _hole_reach(pixel_m))
    _fill_pits(heights, np.float32(PIT_DEPTH * scale))
    return heights[margin:-margin, margin:-margin]


def _hole_reach(pixel_m: float) -> int:
    return math.ceil(HOLE_REACH_M / pixel_m)


@njit(cache=True)
def _limit_heights(heights: NDArray, ceiling_m: np.float32) -> None:
    """Raise the heights just below zero to it, and remove those that cannot be true."""
    for pixel in range(len(heights)):
        height = heights[pixel]
        is_possible = (height <= ceiling_m) & (height >= np.float32(DEEPEST_M))
        heights[pixel] = max(height, np.float32(0)) if is_possible else np.float32(np.nan)


@njit(cache=True)
def _remove_spikes(heights: NDArray, rise: np.float32, clump: int) -> None:
    """Turn the spikes into holes, and then the spikes that those had hidden."""
    rows, columns = heights.shape
    level_counts, spikes = np.zeros(columns, np.int32), []
    for row in range(SPIKE_REACH, rows - SPIKE_REACH):
        # Most pixels are cleared by their eight neighbours alone.
        _count_above(heights, row, -rise, level_counts)
        for column in range(SPIKE_REACH, columns - SPIKE_REACH):
            is_suspect = level_counts[column] < clump and heights[row, column] >= rise
            if is_suspect and _is_spike(heights, row, column, rise, clump):
                spikes.append((row, column))
    for row, column in spikes:
        heights[row, column] = np.nan
    hidden = []
    for row, column in spikes:
        for near_row in range(row - SPIKE_REACH, row + SPIKE_REACH + 1):
            for near_column in range(column - SPIKE_REACH, column + SPIKE_REACH + 1):
                to_edge = min(near_row, near_column, rows - 1 - near_row, columns - 1 - near_column)
                if to_edge >= SPIKE_REACH and _is_spike(
                    heights, near_row, near_column, rise, clump
                ):
                    hidden.append((near_row, near_column))
    for row, column in hidden:
        heights[row, column] = np.nan


@njit(cache=True)
def _is_spike(heights: NDArray, row: int, column: int, rise: np.float32, clump: int) -> bool:
    """Return whether no more than a clump of the pixels near one, itself included, are as high."""
    limit, level, lower = heights[row, column] - rise, 0, 0
    for other_row in range(row - SPIKE_REACH, row + SPIKE_REACH + 1):
        for other_column in range(column - SPIKE_REACH, column + SPIKE_REACH + 1):
            level += heights[other_row, other_column] > limit
            lower += heights[other_row, other_column] <= limit
    return 0 < level <= clump and lower >= MIN_NEIGHBOURS * level


@njit(cache=True)
def _count_above(heights: NDArray, row: int, step: np.float32, counts: NDArray) -> None:
    """Count, for each pixel of a row, the neighbours that are above its own height plus a step.

    The loop has no branches, so that the processor does many pixels at once.
    """
    above, level, below, inner_counts = heights[row - 1], heights[row], heights[row + 1], counts[1:]
    for left in range(len(level) - 2):
        limit = level[left + 1] + step
        inner_counts[left] = (
            (above[left] > limit)
            + (above[left + 1] > limit)
            + (above[left + 2] > limit)
            + (level[left] > limit)
            + (level[left + 2] > limit)
            + (below[left] > limit)
            + (below[left + 1] > limit)
            + (below[left + 2] > limit)
        )


def _fill_holes(heights: Raster, reach: int) -> None:
    """Fill the holes that hold no empty square of ``2 * reach + 1`` pixels.

    Those are the holes within the morphological closing of the pixels that have data.
    """
    has_data, side = ~np.isnan(heights), 2 * reach + 1
    if has_data.all():
        return
    # Every pixel near data is filled, ring by ring, and those outside are then emptied again.
    is_near_data = reduce_squares(has_data, side, np.logical_or)
    holes = np.flatnonzero(is_near_data > has_data[reach:-reach, reach:-reach])
    row, column = np.divmod(holes, is_near_data.shape[1])
    _fill_rings(heights, row + reach, column + reach, is_near_data, reach)


@njit(cache=True)
def _fill_rings(
    heights: NDArray, rows: NDArray, columns: NDArray, is_near_data: NDArray, reach: int
) -> None:
    """Fill these holes if all is near data around them. That mask lacks ``reach`` on each side."""
    medians, ordered = np.empty(len(rows), np.float32), np.empty(8, np.float32)
    for _ in range(reach):
        for hole in range(len(rows)):
            medians[hole] = heights[rows[hole], columns[hole]]
            if np.isnan(medians[hole]):
                medians[hole] = _neighbours_median(heights, rows[hole], columns[hole], ordered)
        for hole in range(len(rows)):
            heights[rows[hole], columns[hole]] = medians[hole]
    for hole in range(len(rows)):
        row, column = rows[hole], columns[hole]
        top, left = max(row - 2 * reach, 0), max(column - 2 * reach, 0)
        if not is_near_data[top : row + 1, left : column + 1].all():
            heights[row, column] = np.nan


@njit(cache=True)
def _fill_pits(heights: NDArray, depth: np.float32) -> None:
    """Fill the pits, each from the values that its neighbours had before any was filled."""
    rows, columns = heights.shape
    higher_counts, known_counts = np.zeros(columns, np.int32), np.zeros(columns, np.int32)
    ordered = np.empty(8, np.float32)
    # A row's pits are filled only once the next row has been judged.
    pits, medians = np.empty((2, columns), np.int64), np.empty((2, columns), np.float32)
    pit_counts = np.zeros(2, np.int64)
    for row in range(1, rows):
        this, previous, count = row % 2, 1 - row % 2, 0
        if row < rows - 1:
            _count_above(heights, row, depth, higher_counts)
            _count_above(heights, row, np.float32(-np.inf), known_counts)
            for column in range(1, columns - 1):
                pits[this, count], higher = column, higher_counts[column]
                count += (higher >= MIN_NEIGHBOURS) & (
                    higher >= MIN_PIT_SHARE * known_counts[column]
                )
        for pit in range(count):
            medians[this, pit] = _neighbours_median(heights, row, pits[this, pit], ordered)
        pit_counts[this] = count
        for pit in range(pit_counts[previous]):
            heights[row - 1, pits[previous, pit]] = medians[previous, pit]


@njit(cache=True, inline="always")
def _neighbours_median(heights: NDArray, row: int, column: int, ordered: NDArray) -> float:
    """Return the median of a pixel's neighbours that have data. ``ordered`` is room to sort in."""
    count = 0
    for neighbour, (down, across) in enumerate(_NEIGHBOURS):
        height = heights[row + down, column + across]
        count += not np.isnan(height)
        ordered[neighbour] = np.inf if np.isnan(height) else height
    for low, high in _SORTING_NETWORK:
        ordered[low], ordered[high] = (
            min(ordered[low], ordered[high]),
            max(ordered[low], ordered[high]),
        )
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2 if count else np.nan
