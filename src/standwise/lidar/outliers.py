"""Noise that is not classed as such, known by its isolation.

Voxels and cells are fixed to the map, as a frame is of whole patches.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS, Columns

COLUMN, LEVEL = 5 * TICKS, 3 * TICKS
LEVELS = 128
"""Levels wrap round, which confuses only returns far above any ceiling."""
TALLEST = 40
"""The levels that a tree may span."""
FEWEST_JUDGED, MOST_STRAYS, GAP_LEVELS = 30, 12, 3
SUPPORTED, LONELY, ALOFT = 1, 2, 3

CELL = 25 * TICKS // 10
RINGS, ENOUGH_CELLS, FEWEST_CELLS, COMPANIONS = 7, 12, 5, 2
LEAST_DEPTH = 25 * TICKS // 10
EMPTY = -(2**63)


def find_isolated(
    columns: Columns, counted: NDArray[np.bool_], shape: tuple[int, int]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The returns with few others around, and which of those are high above all the rest.

    ``shape`` is the frame's height and width in ticks.
    """
    rows, across = (side // COLUMN + 4 for side in shape)
    counts, verdicts = np.zeros((2, rows, across, LEVELS), np.uint8)
    totals = np.zeros((rows, across), np.int32)
    x, y, z = (columns[axis] for axis in "xyz")
    voxel = np.empty(len(x), np.uint32)
    _count(x, y, z, counted, across, voxel, counts.ravel(), totals.ravel())
    _judge_voxels(counts, totals, verdicts)
    isolated = _in_isolated(voxel, counted, verdicts.ravel())
    return isolated, verdicts.ravel()[voxel[isolated]] == ALOFT


@njit(cache=True, nogil=True)
def _count(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    counted: NDArray,
    across: int,
    voxel: NDArray,
    counts: NDArray,
    totals: NDArray,
) -> None:
    for index in range(len(x)):
        column = (
            (np.uint32(y[index]) // np.uint32(COLUMN) + 2) * across
            + np.uint32(x[index]) // np.uint32(COLUMN)
            + 2
        )
        level = np.uint32(z[index] + 2**30) // np.uint32(LEVEL) & (LEVELS - 1)
        voxel[index] = column * LEVELS + level
    for index in range(len(x)):
        counts[voxel[index]] += counted[index] & (counts[voxel[index]] < 255)
        totals[voxel[index] // np.uint32(LEVELS)] += counted[index]


@njit(cache=True, nogil=True)
def _in_isolated(voxel: NDArray, counted: NDArray, verdicts: NDArray) -> NDArray[np.int64]:
    found = [
        index
        for index in range(len(voxel))
        if verdicts[voxel[index]] > SUPPORTED and counted[index]
    ]
    return np.array(found, np.int64)


@njit(cache=True, nogil=True)
def _judge_voxels(counts: NDArray, totals: NDArray, verdicts: NDArray) -> None:
    """A voxel is lonely if the 27 around hold at most one return in a hundred of their columns."""
    lonely = []
    for row in range(2, len(totals) - 2):
        for column in range(2, totals.shape[1] - 2):
            if not totals[row, column]:
                continue
            total = totals[row - 1 : row + 2, column - 1 : column + 2].sum()
            few = min(1 + total // 100, MOST_STRAYS) if total >= FEWEST_JUDGED else 0
            for level in range(LEVELS):
                if counts[row, column, level]:
                    verdicts[row, column, level] = SUPPORTED
                    if (
                        counts[row, column, level] <= few
                        and _around(counts, row, column, level) <= few
                    ):
                        verdicts[row, column, level] = LONELY
                        lonely.append((row, column, level))
    for row, column, level in lonely:
        # In thin lidar, one return may be all that there is of a lone tree.
        near = totals[row - 1 : row + 2, column - 1 : column + 2]
        gap = GAP_LEVELS + FEWEST_JUDGED * np.count_nonzero(near) // near.sum()
        if _is_aloft(verdicts, row, column, level, gap):
            verdicts[row, column, level] = ALOFT


@njit(cache=True, nogil=True)
def _around(counts: NDArray, row: int, column: int, level: int) -> int:
    total = 0
    for down in range(row - 1, row + 2):
        for across in range(column - 1, column + 2):
            for up in range(level - 1, level + 2):
                total += counts[down, across, up % LEVELS]
    return total


@njit(cache=True, nogil=True)
def _is_aloft(verdicts: NDArray, row: int, column: int, level: int, gap: int) -> bool:
    """Whether this many levels lie between it and everything supported around."""
    own, foot = verdicts[row, column], level
    # A snag or a bare spire is a string of lonely returns, and is judged by its foot.
    while foot > level - TALLEST and (own[(foot - 1) % LEVELS] or own[(foot - 2) % LEVELS]):
        foot -= 1
    for down in range(row - 1, row + 2):
        for across in range(column - 1, column + 2):
            for up in range(foot - gap, level + TALLEST):
                if verdicts[down, across, up % LEVELS] == SUPPORTED:
                    return False
    return True


def find_pits(x: NDArray, y: NDArray, z: NDArray, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Which ground returns lie far below the ground around them. For spikes, give ``-z``."""
    highest = np.full([side // CELL + 2 * RINGS for side in shape], EMPTY)
    is_pit = np.zeros(len(x), np.bool_)
    _find_pits(x, y, z, highest, np.full(highest.shape, EMPTY), is_pit)
    return is_pit


@njit(cache=True, nogil=True)
def _find_pits(
    x: NDArray, y: NDArray, z: NDArray, highest: NDArray, sound: NDArray, is_pit: NDArray
) -> None:
    """``highest`` packs each cell's top return; ``sound`` is a level from which it has no pit."""
    for index in range(len(x)):
        row, column = y[index] // CELL + RINGS, x[index] // CELL + RINGS
        packed = np.int64(z[index]) << 32 | x[index] % CELL << 16 | y[index] % CELL
        highest[row, column] = max(highest[row, column], packed)
    around = np.empty(((2 * RINGS + 1) ** 2, 3))
    for index in range(len(x)):
        row, column = y[index] // CELL + RINGS, x[index] // CELL + RINGS
        if sound[row, column] != EMPTY and z[index] >= sound[row, column]:
            continue
        count = _nearest_cells(highest, row, column, around)
        above, level, top = 0, 0, -np.inf
        for other in range(count):
            top = max(top, around[other, 2])
            above += around[other, 2] - z[index] > LEAST_DEPTH
            level += abs(around[other, 2] - z[index]) < LEAST_DEPTH
        if count < FEWEST_CELLS or 2 * above < count:
            sound[row, column] = min(z[index], max(top - LEAST_DEPTH, -(2**31)))
            continue
        if level >= COMPANIONS:  # the foot of a cliff, or a gully
            continue
        for other in range(count):
            around[other, 0] -= x[index] % CELL
            around[other, 1] -= y[index] % CELL
            around[other, 2] -= z[index]
        depth, roughness = _trimmed_plane(around[:count])
        is_pit[index] = depth > LEAST_DEPTH + 4 * roughness


@njit(cache=True, nogil=True, inline="always")
def _nearest_cells(highest: NDArray, row: int, column: int, around: NDArray) -> int:
    """Fill in the top returns of whole rings of cells until there are enough."""
    count = 0
    for ring in range(1, RINGS + 1):
        for down in range(-ring, ring + 1):
            for across in range(-ring, ring + 1, 1 if abs(down) == ring else 2 * ring):
                packed = highest[row + down, column + across]
                around[count, 0] = across * CELL + (packed >> 16 & 0xFFFF)
                around[count, 1] = down * CELL + (packed & 0xFFFF)
                around[count, 2] = packed >> 32
                count += packed != EMPTY
        if count >= ENOUGH_CELLS:
            break
    return count


@njit(cache=True, nogil=True)
def _trimmed_plane(points: NDArray) -> tuple[float, float]:
    """Fit the three quarters that fit best (Rousseeuw's least trimmed squares).

    Gives the plane's level at the origin, and the largest residual of those points.
    """
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    kept = (3 * len(z) + 3) // 4
    level = np.median(z)
    misfit = np.abs(z - level)
    for _ in range(4):
        fits = misfit <= np.partition(misfit, kept - 1)[kept - 1]
        mean_x, mean_y, mean_z = x[fits].mean(), y[fits].mean(), z[fits].mean()
        east, south, up = x[fits] - mean_x, y[fits] - mean_y, z[fits] - mean_z
        # A square metre more of spread keeps the plane of points on a line from tipping over.
        xx, yy = (east * east).sum() + TICKS**2, (south * south).sum() + TICKS**2
        xy, xz, yz = (east * south).sum(), (east * up).sum(), (south * up).sum()
        rise_x, rise_y = (
            (xz * yy - yz * xy) / (xx * yy - xy**2),
            (yz * xx - xz * xy) / (xx * yy - xy**2),
        )
        level = mean_z - rise_x * mean_x - rise_y * mean_y
        misfit = np.abs(z - level - rise_x * x - rise_y * y)
    return level, np.partition(misfit, kept - 1)[kept - 1]
