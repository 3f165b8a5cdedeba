"""Where the delivered ground, or the heights that were given, cannot be believed."""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import GROUND, OPEN, PATCH, TICKS, Columns
from standwise.lidar.ground import NO_GROUND, Terrain
from standwise.lidar.grouping import lowest_in, pooled

UNDERCUT = 2 * TICKS
MOST_UNDERCUT, FEWEST_UNDERCUT = 0.12, 10
"""The share of the ground's square metres that cliffs and noise may undercut, and a least count."""
TOP = 2**31 - 1


def doubted_patches(
    columns: Columns, ground: NDArray[np.int64], shape: tuple[int, int]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where much of the cloud lies below the ground; and in or beside 40 m without ground.

    Both are right from two patches inside the frame.
    """
    lowest = np.full([side // TICKS for side in shape], TOP, np.int32)
    counts = np.zeros((3, *(side // PATCH for side in shape)), np.int64)
    x, y, z, kind = (columns[name] for name in ("x", "y", "z", "kind"))
    _count_cells(x, y, z, kind, ground, lowest, np.zeros(lowest.shape, np.uint8), counts)
    filled, grounded, undercut = counts
    is_wrong = pooled(undercut, 1) > np.maximum(
        MOST_UNDERCUT * pooled(grounded, 1), FEWEST_UNDERCUT
    )
    is_bare = (filled > 0) & (grounded == 0)
    fours = sliding_window_view(is_bare, (2, 2)).all(axis=(2, 3))
    near_four = sliding_window_view(np.pad(fours, 2), (4, 4)).any(axis=(2, 3))
    return is_wrong, near_four | (pooled((filled > 0) & (pooled(grounded, 1) == 0), 1) > 0)


@njit(cache=True, nogil=True)
def _count_cells(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    kind: NDArray,
    ground: NDArray,
    lowest: NDArray,
    seen: NDArray,
    counts: NDArray,
) -> None:
    """By patch: square metres with a return, with ground, and with a return far below ground."""
    side = PATCH // TICKS
    for index in range(len(x)):
        row, column = (
            np.uint32(y[index]) // np.uint32(TICKS),
            np.uint32(x[index]) // np.uint32(TICKS),
        )
        lowest[row, column] = min(lowest[row, column], TOP if kind[index] & OPEN else z[index])
    for index in ground:
        down, across = y[index] // TICKS, x[index] // TICKS
        seen[down, across] = max(
            seen[down, across], 1 + (z[index] - lowest[down, across] > UNDERCUT)
        )
    for down in range(len(lowest)):
        for across in range(lowest.shape[1]):
            counts[0, down // side, across // side] += lowest[down, across] < TOP
            counts[1, down // side, across // side] += seen[down, across] > 0
            counts[2, down // side, across // side] += seen[down, across] > 1


def is_off_zero(columns: Columns, tolerance: int, found: Terrain | None) -> bool:
    """Whether the ground of returns with a given ``height`` is plainly above or below zero.

    The ground is that of their class, or else what is ``found``. A canopy alone proves nothing.
    """
    x, y, z, height = (columns[name] for name in ("x", "y", "z", "height"))
    floors = height[lowest_in(x, y, height, PATCH)]
    if 2 * np.count_nonzero(abs(floors) <= tolerance) > len(floors):
        return False
    ground = height[columns["kind"] & GROUND > 0]
    if not len(ground) and found:
        lowest = lowest_in(x, y, z, PATCH // 4)
        level = found(x[lowest], y[lowest])
        ground = (height[lowest] - z[lowest] + level)[level != NO_GROUND]
        if 2 * len(ground) < len(lowest):
            return False
    ground = ground[ground < -NO_GROUND // 2]
    return 2 * max(np.sum(ground > tolerance), np.sum(ground < -tolerance)) > len(ground)
