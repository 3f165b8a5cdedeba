"""Remove the spikes of a canopy height raster, and fill its pits and small holes.

A *spike* is a pixel, or a clump of a few, that stands far above everything near it: a bird, a wire
or a false match between photographs. A *pit* lies far below most of its neighbours, where a pulse
slipped through a crown. A *hole* has no data. Each takes the median of its neighbours, and every
other pixel keeps its value, so that tree tops stay as high as they were.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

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
MARGIN_PIXELS = SPIKE_PASSES * SPIKE_REACH + 1
"""A cleaned pixel depends on no pixel that is further away."""


def cleaned(heights: NDArray[np.float32], pixel_m: float) -> NDArray[np.float32]:
    """Return the cleaned heights, less ``MARGIN_PIXELS`` on every side. NaN is no data.

    >>> heights = np.full((11, 13), 20, np.float32)
    >>> heights[5, 5:8] = 70, 0, np.nan
    >>> cleaned(heights, pixel_m=1.0).tolist()
    [[20.0, 20.0, 20.0]]
    """
    scale = max(pixel_m, 1.0)
    clump = int(np.clip(MAX_CLUMP_M2 // pixel_m**2, MIN_CLUMP_PIXELS, MAX_CLUMP_PIXELS))
    for _ in range(SPIKE_PASSES):
        heights = _without_spikes(heights, np.float32(SPIKE_RISE * scale), clump)
    return _with_pits_filled(heights, np.float32(PIT_DEPTH * scale))


@njit(cache=True)
def _without_spikes(heights: NDArray, rise: np.float32, clump: int) -> NDArray:
    """Return the heights with a hole for each spike, less ``SPIKE_REACH`` on every side."""
    reach = SPIKE_REACH
    rows, columns = heights.shape[0] - 2 * reach, heights.shape[1] - 2 * reach
    result = np.empty((rows, columns), np.float32)
    level_counts = np.empty(columns, np.int32)
    for row in range(rows):
        # Most pixels are cleared by their eight neighbours alone, in loops without branches.
        centres = heights[row + reach, reach:]
        for column in range(columns):
            result[row, column], level_counts[column] = centres[column], 0
        for down in range(-1, 2):
            for across in range(-1, 2):
                others = heights[row + reach + down, reach + across :]
                for column in range(columns):
                    level_counts[column] += others[column] > centres[column] - rise
        for column in range(columns):
            if 0 < level_counts[column] <= clump:
                limit, level, lower = centres[column] - rise, 0, 0
                for other_row in range(row, row + 2 * reach + 1):
                    for other_column in range(column, column + 2 * reach + 1):
                        level += heights[other_row, other_column] > limit
                        lower += heights[other_row, other_column] <= limit
                if level <= clump and lower >= MIN_NEIGHBOURS * level:
                    result[row, column] = np.nan
    return result


@njit(cache=True)
def _with_pits_filled(heights: NDArray, depth: np.float32) -> NDArray:
    """Return the heights with their pits and small holes filled, less one pixel on every side."""
    rows, columns = heights.shape[0] - 2, heights.shape[1] - 2
    result = np.empty((rows, columns), np.float32)
    known_counts, higher_counts = np.empty(columns, np.int32), np.empty(columns, np.int32)
    ordered = np.empty(8, np.float32)
    for row in range(rows):
        centres = heights[row + 1, 1:]
        for column in range(columns):
            result[row, column], known_counts[column], higher_counts[column] = centres[column], 0, 0
        for down in range(3):
            for across in range(3):
                if down != 1 or across != 1:
                    others = heights[row + down, across:]
                    for column in range(columns):
                        known_counts[column] += not np.isnan(others[column])
                        higher_counts[column] += others[column] > centres[column] + depth
        for column in range(columns):
            known = known_counts[column]
            if np.isnan(centres[column]):
                must_fill = known > 0 and _is_enclosed(heights, row + 1, column + 1)
            else:
                must_fill = higher_counts[column] >= max(MIN_PIT_SHARE * known, MIN_NEIGHBOURS)
            if must_fill:
                result[row, column] = _neighbours_median(heights, row + 1, column + 1, ordered)
    return result


@njit(cache=True, inline="always")
def _is_enclosed(heights: NDArray, row: int, column: int) -> bool:
    """Return whether a hole has data on two opposite sides, as no pixel beyond an edge has."""
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        if not np.isnan(
            heights[row + down, column + across] + heights[row - down, column - across]
        ):
            return True
    return False


@njit(cache=True, inline="always")
def _neighbours_median(heights: NDArray, row: int, column: int, ordered: NDArray) -> float:
    """Return the median of a pixel's neighbours that have data. ``ordered`` is room to sort in."""
    count = 0
    for other_row in range(row - 1, row + 2):
        for other_column in range(column - 1, column + 2):
            height = heights[other_row, other_column]
            if not np.isnan(height) and (other_row != row or other_column != column):
                position = count
                while position and ordered[position - 1] > height:
                    ordered[position] = ordered[position - 1]
                    position -= 1
                ordered[position] = height
                count += 1
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
