"""Quality checks of what the files deliver: their ground class, and heights that are normalised.

Lengths are ticks of 0.1 mm. A *patch* is a square of 20 m, and a *frame* is a box of whole patches
from whose corner x and y count.
"""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import GROUND, OPEN, PATCH, TICKS, Columns
from standwise.lidar.ground import NO_GROUND, Terrain
from standwise.lidar.grouping import INT32_MAX, lowest_per_cell, window_sum

UNDERCUT_DEPTH = 2 * TICKS
"""A ground return is *undercut* if its square metre has another return more than this below it."""
MAX_UNDERCUT_SHARE = 0.12
"""Cliffs and noise may undercut this share of the square metres that have ground."""
MAX_UNDERCUT_COUNT = 10
"""This many undercut square metres are tolerated, whatever their share."""

GROUND_SAMPLE_CELL = 5 * TICKS
"""Without a ground class, the classified ground is sampled once in each cell of this side."""


def check_delivered_ground(
    columns: Columns, ground: NDArray[np.int64], shape: tuple[int, int]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return two rasters of patches: where the ground class is wrong, and where it is lacking.

    It is wrong where much of the cloud lies below it, and lacking in or beside 40 m without ground.
    ``ground`` has the indices of the ground returns, and ``shape`` is the frame's height and width
    in ticks. The results are not valid in the two outermost patches of the frame.

    For example, if the 3 by 3 patches around a patch have 1,000 square metres with ground, its
    ground class is wrong when more than 120 of those are undercut.
    """
    height, width = shape
    lowest = np.full((height // TICKS, width // TICKS), INT32_MAX, np.int32)
    ground_state = np.zeros(lowest.shape, np.uint8)
    counts = np.zeros((3, height // PATCH, width // PATCH), np.int64)
    x, y, z, kind = (columns[name] for name in ("x", "y", "z", "kind"))
    _count_square_metres(x, y, z, kind, ground, lowest, ground_state, counts)
    with_returns, with_ground, undercut = counts

    ground_nearby = window_sum(with_ground, 1)
    max_undercut = np.maximum(MAX_UNDERCUT_SHARE * ground_nearby, MAX_UNDERCUT_COUNT)
    is_wrong = window_sum(undercut, 1) > max_undercut

    # A gap is 2 by 2 patches that have returns and no ground.
    lacks_ground = (with_returns > 0) & (with_ground == 0)
    is_gap = sliding_window_view(lacks_ground, (2, 2)).all(axis=(2, 3))
    # A gap marks its own four patches and the ring around them, which makes 4 by 4.
    is_near_gap = sliding_window_view(np.pad(is_gap, 2), (4, 4)).any(axis=(2, 3))
    # A small or narrow cloud has no room for a gap, so one patch far from any ground counts too.
    is_far_from_ground = (with_returns > 0) & (ground_nearby == 0)
    return is_wrong, is_near_gap | (window_sum(is_far_from_ground, 1) > 0)


@njit(cache=True, nogil=True)
def _count_square_metres(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    kind: NDArray,
    ground: NDArray,
    lowest: NDArray,
    ground_state: NDArray,
    counts: NDArray,
) -> None:
    """Count each patch's square metres with a return, with ground, and with undercut ground.

    Those are the three rasters of ``counts``. ``lowest`` and ``ground_state`` are working space by
    square metre. The state is 0 without ground, 1 with ground, and 2 if that ground is undercut.
    """
    side = PATCH // TICKS
    for index in range(len(x)):
        row = np.uint32(y[index]) // np.uint32(TICKS)
        column = np.uint32(x[index]) // np.uint32(TICKS)
        elevation = INT32_MAX if kind[index] & OPEN else z[index]
        lowest[row, column] = min(lowest[row, column], elevation)
    for index in ground:
        down, across = y[index] // TICKS, x[index] // TICKS
        is_undercut = z[index] - lowest[down, across] > UNDERCUT_DEPTH
        ground_state[down, across] = max(ground_state[down, across], 1 + is_undercut)
    for down in range(len(lowest)):
        for across in range(lowest.shape[1]):
            counts[0, down // side, across // side] += lowest[down, across] < INT32_MAX
            counts[1, down // side, across // side] += ground_state[down, across] > 0
            counts[2, down // side, across // side] += ground_state[down, across] > 1


def ground_is_off_zero(columns: Columns, tolerance: int, classified: Terrain | None) -> bool:
    """Return whether most of the ground is plainly above, or plainly below, a ``height`` of zero.

    That shows that Z holds elevations and not heights. The ground is that of the ground class, or
    else the ``classified`` terrain. A cloud of canopy alone proves nothing, and so passes.
    """
    x, y, z, height = (columns[name] for name in ("x", "y", "z", "height"))
    patch_minima = height[lowest_per_cell(x, y, height, PATCH)]
    most_patches_reach_zero = 2 * np.count_nonzero(abs(patch_minima) <= tolerance) > len(
        patch_minima
    )
    if most_patches_reach_zero:
        return False
    ground_heights = height[(columns["kind"] & GROUND) > 0]
    if not len(ground_heights) and classified:
        lowest = lowest_per_cell(x, y, z, GROUND_SAMPLE_CELL)
        ground_z = classified(x[lowest], y[lowest])
        # The ground's height is a return's height, less how far that return is above the ground.
        ground_heights = (height[lowest] - z[lowest] + ground_z)[ground_z != NO_GROUND]
        is_mostly_canopy = 2 * len(ground_heights) < len(lowest)
        if is_mostly_canopy:
            return False
    # A height that was measured from NO_GROUND is huge, and says nothing.
    ground_heights = ground_heights[ground_heights < -NO_GROUND // 2]
    above, below = np.sum(ground_heights > tolerance), np.sum(ground_heights < -tolerance)
    return 2 * max(above, below) > len(ground_heights)
