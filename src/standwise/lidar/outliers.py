"""Find noise that is not classed as such: isolated returns, and pits in the ground class.

``find_isolated`` is an isolated-voxel filter. A voxel is 5 by 5 m wide and 3 m high. A *stack* is
all the voxels above one row and column of the map, and a *level* is a voxel's place in its stack.
A voxel with returns is *isolated* if next to no returns lie around it, and *supported* otherwise.
An isolated voxel is *floating* if it is also far above all the supported voxels around.

``find_pits`` compares each ground return with a robust plane through the ground around it.

Lengths are ticks of 0.1 mm, counted from the corner of a *frame*. That corner is on a 20 m grid, so
voxels and cells are fixed to the map, whatever the tiling.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import TICKS, Columns

VOXEL_WIDTH, VOXEL_HEIGHT = 5 * TICKS, 3 * TICKS
PADDING = 2
"""This many empty stacks surround the frame, so that every voxel in it has neighbours."""
LEVELS = 128
"""Levels wrap round after this many, which confuses only returns far above any ceiling."""
MAX_TREE_LEVELS = 40
"""The number of levels that a tree may span."""
MIN_RETURNS_TO_TEST = 30
"""No voxel is isolated if the 3 by 3 stacks around it hold fewer returns than this."""
MAX_ISOLATED_RETURNS = 12
"""More returns than this in 3 by 3 by 3 voxels are never isolated."""
MIN_GAP_LEVELS = 3
"""An isolated voxel is floating if this many levels part it from every supported voxel around."""
SUPPORTED, ISOLATED, FLOATING = 1, 2, 3
"""The states of a voxel that holds returns. An empty voxel has the state 0."""

PIT_CELL = 25 * TICKS // 10
"""The ground around a possible pit is taken from the highest return in cells of this side."""
MAX_RINGS = 7
"""The ground is sought at most this many cells from a possible pit."""
WANTED_CELLS = 12
"""Rings of cells are added around the return until this many cells with ground are found."""
MIN_CELLS = 5
"""A return with fewer cells with ground around it is not tested."""
MIN_SIMILAR_CELLS = 2
"""A return is no pit if this many of those cells are within ``MIN_PIT_DEPTH`` of its Z."""
MIN_PIT_DEPTH = 25 * TICKS // 10
"""A pit lies more than this below the plane through the ground around it."""
DEPTH_PER_ROUGHNESS = 4
"""On rough ground, a pit must be deeper by this many times the plane's largest residual."""
TRIMMING_ROUNDS = 4
"""A robust plane is refitted this often to the points that fit it best."""
UNSET = -(2**63)
"""The value of a cell that holds nothing yet. It is below every other value."""


def find_isolated(
    columns: Columns, is_counted: NDArray[np.bool_], shape: tuple[int, int]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the indices of the isolated returns, and whether each floats high above all the rest.

    Only the returns marked in ``is_counted`` take part. ``shape`` is the frame's height and width
    in ticks.
    """
    rows, width = (side // VOXEL_WIDTH + 2 * PADDING for side in shape)
    voxel_counts, states = np.zeros((2, rows, width, LEVELS), np.uint8)
    stack_counts = np.zeros((rows, width), np.int32)
    x, y, z = (columns[axis] for axis in "xyz")
    voxel = np.empty(len(x), np.uint32)
    _count_voxels(x, y, z, is_counted, width, voxel, voxel_counts.ravel(), stack_counts.ravel())
    _classify_voxels(voxel_counts, stack_counts, states)
    isolated = _in_isolated_voxels(voxel, is_counted, states.ravel())
    return isolated, states.ravel()[voxel[isolated]] == FLOATING


@njit(cache=True, nogil=True)
def _count_voxels(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    is_counted: NDArray,
    width: int,
    voxel: NDArray,
    voxel_counts: NDArray,
    stack_counts: NDArray,
) -> None:
    """Fill ``voxel`` with each return's voxel, and count the returns of each voxel and stack."""
    for index in range(len(x)):
        row = np.uint32(y[index]) // np.uint32(VOXEL_WIDTH) + PADDING
        stack = row * width + np.uint32(x[index]) // np.uint32(VOXEL_WIDTH) + PADDING
        # Adding 2³⁰ makes every Z positive, and the mask wraps the level round.
        level = (np.uint32(z[index] + 2**30) // np.uint32(VOXEL_HEIGHT)) & (LEVELS - 1)
        voxel[index] = stack * LEVELS + level
    for index in range(len(x)):
        # A voxel's count is one byte, and so stops at 255.
        voxel_counts[voxel[index]] += is_counted[index] & (voxel_counts[voxel[index]] < 255)
        stack_counts[voxel[index] // np.uint32(LEVELS)] += is_counted[index]


@njit(cache=True, nogil=True)
def _in_isolated_voxels(voxel: NDArray, is_counted: NDArray, states: NDArray) -> NDArray[np.int64]:
    """Return the indices of the counted returns whose voxels are isolated or floating."""
    indices = [
        index
        for index in range(len(voxel))
        if states[voxel[index]] > SUPPORTED and is_counted[index]
    ]
    return np.array(indices, np.int64)


@njit(cache=True, nogil=True)
def _classify_voxels(voxel_counts: NDArray, stack_counts: NDArray, states: NDArray) -> None:
    """Fill ``states`` for every voxel that holds returns.

    A voxel is isolated if the 27 voxels around it hold at most one return, plus 1% of the returns
    in their nine stacks.

    For example, with 500 returns in the nine stacks, a voxel is isolated if the 27 voxels hold at
    most 6. The limit never exceeds ``MAX_ISOLATED_RETURNS``.
    """
    isolated = []
    for row in range(PADDING, len(stack_counts) - PADDING):
        for column in range(PADDING, stack_counts.shape[1] - PADDING):
            if not stack_counts[row, column]:
                continue
            total = stack_counts[row - 1 : row + 2, column - 1 : column + 2].sum()
            limit = min(1 + total // 100, MAX_ISOLATED_RETURNS)
            if total < MIN_RETURNS_TO_TEST:
                limit = 0
            for level in range(LEVELS):
                if voxel_counts[row, column, level]:
                    states[row, column, level] = SUPPORTED
                    if (
                        voxel_counts[row, column, level] <= limit
                        and _count_around(voxel_counts, row, column, level) <= limit
                    ):
                        states[row, column, level] = ISOLATED
                        isolated.append((row, column, level))
    for row, column, level in isolated:
        # In sparse lidar, one return may be all that there is of a lone tree, so the gap is wider.
        # It grows by 30 over the mean number of returns in the occupied stacks around: by 6 levels
        # at 5 returns to a stack, and by none above 30.
        nearby = stack_counts[row - 1 : row + 2, column - 1 : column + 2]
        extra_levels = MIN_RETURNS_TO_TEST * np.count_nonzero(nearby) // nearby.sum()
        gap = MIN_GAP_LEVELS + extra_levels
        if _is_floating(states, row, column, level, gap):
            states[row, column, level] = FLOATING


@njit(cache=True, nogil=True)
def _count_around(voxel_counts: NDArray, row: int, column: int, level: int) -> int:
    """Return the number of returns in a voxel and its 26 neighbours."""
    total = 0
    for down in range(row - 1, row + 2):
        for across in range(column - 1, column + 2):
            for up in range(level - 1, level + 2):
                total += voxel_counts[down, across, up % LEVELS]
    return total


@njit(cache=True, nogil=True)
def _is_floating(states: NDArray, row: int, column: int, level: int, gap: int) -> bool:
    """Return whether a voxel is more than ``gap`` levels above all supported voxels around it."""
    stack_states, foot = states[row, column], level
    # A snag or a bare spire is a string of isolated returns, so the gap is measured from its foot.
    # The string goes on downwards as long as either of the next two voxels holds a return.
    while foot > level - MAX_TREE_LEVELS and (
        stack_states[(foot - 1) % LEVELS] or stack_states[(foot - 2) % LEVELS]
    ):
        foot -= 1
    for down in range(row - 1, row + 2):
        for across in range(column - 1, column + 2):
            for up in range(foot - gap, level + MAX_TREE_LEVELS):
                if states[down, across, up % LEVELS] == SUPPORTED:
                    return False
    return True


def find_pits(x: NDArray, y: NDArray, z: NDArray, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Return whether each ground return lies far below the ground around it.

    To find spikes instead, pass ``-z``. ``shape`` is the frame's height and width in ticks.
    """
    highest = np.full([side // PIT_CELL + 2 * MAX_RINGS for side in shape], UNSET)
    safe_z = np.full(highest.shape, UNSET)
    is_pit = np.zeros(len(x), np.bool_)
    _find_pits(x, y, z, highest, safe_z, is_pit)
    return is_pit


@njit(cache=True, nogil=True)
def _find_pits(
    x: NDArray, y: NDArray, z: NDArray, highest: NDArray, safe_z: NDArray, is_pit: NDArray
) -> None:
    """Fill ``is_pit``, using two rasters of cells as working space.

    ``highest`` packs each cell's highest return into one number: its Z, and then its x and y within
    the cell in 16 bits each. No return at or above a cell's ``safe_z`` is a pit, which spares
    most returns the test.
    """
    for index in range(len(x)):
        row, column = y[index] // PIT_CELL + MAX_RINGS, x[index] // PIT_CELL + MAX_RINGS
        x_in_cell, y_in_cell = x[index] % PIT_CELL, y[index] % PIT_CELL
        packed = (np.int64(z[index]) << 32) | (x_in_cell << 16) | y_in_cell
        highest[row, column] = max(highest[row, column], packed)
    neighbours = np.empty(((2 * MAX_RINGS + 1) ** 2, 3))
    for index in range(len(x)):
        row, column = y[index] // PIT_CELL + MAX_RINGS, x[index] // PIT_CELL + MAX_RINGS
        if safe_z[row, column] != UNSET and z[index] >= safe_z[row, column]:
            continue
        count = _gather_neighbours(highest, row, column, neighbours)
        cells_above, similar_cells, top = 0, 0, -np.inf
        for neighbour in range(count):
            top = max(top, neighbours[neighbour, 2])
            cells_above += neighbours[neighbour, 2] - z[index] > MIN_PIT_DEPTH
            similar_cells += abs(neighbours[neighbour, 2] - z[index]) < MIN_PIT_DEPTH
        # A pit must be far below at least half of the cells around it.
        if count < MIN_CELLS or 2 * cells_above < count:
            # Higher returns of this cell would fail too. The max replaces a top of minus infinity.
            safe_z[row, column] = min(z[index], max(top - MIN_PIT_DEPTH, -(2**31)))
            continue
        if similar_cells >= MIN_SIMILAR_CELLS:  # This is the foot of a cliff, or a gully.
            continue
        # With the return as the origin, the plane's Z there is the return's depth below it.
        for neighbour in range(count):
            neighbours[neighbour, 0] -= x[index] % PIT_CELL
            neighbours[neighbour, 1] -= y[index] % PIT_CELL
            neighbours[neighbour, 2] -= z[index]
        depth, roughness = _fit_trimmed_plane(neighbours[:count])
        is_pit[index] = depth > MIN_PIT_DEPTH + DEPTH_PER_ROUGHNESS * roughness


@njit(cache=True, nogil=True, inline="always")
def _gather_neighbours(highest: NDArray, row: int, column: int, neighbours: NDArray) -> int:
    """Fill ``neighbours`` with the highest returns of the cells around one, and return how many.

    Whole rings of cells are added until there are enough. Each row is x and y from the corner of
    the central cell, and Z.
    """
    count = 0
    for ring in range(1, MAX_RINGS + 1):
        for down in range(-ring, ring + 1):
            # A ring has the whole of its top and bottom rows, and both ends of the other rows.
            stride = 1 if abs(down) == ring else 2 * ring
            for across in range(-ring, ring + 1, stride):
                packed = highest[row + down, column + across]
                neighbours[count, 0] = across * PIT_CELL + ((packed >> 16) & 0xFFFF)
                neighbours[count, 1] = down * PIT_CELL + (packed & 0xFFFF)
                neighbours[count, 2] = packed >> 32
                count += packed != UNSET  # An empty cell's row is overwritten by the next.
        if count >= WANTED_CELLS:
            break
    return count


@njit(cache=True, nogil=True)
def _fit_trimmed_plane(points: NDArray) -> tuple[float, float]:
    """Return a robust plane's Z at the origin, and the largest residual of the points in it.

    The plane is fitted to the three quarters of the points that fit it best, in four rounds
    (Rousseeuw's least trimmed squares).
    """
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    kept_count = (3 * len(z) + 3) // 4  # three quarters, rounded up
    intercept = np.median(z)
    residuals = np.abs(z - intercept)
    for _ in range(TRIMMING_ROUNDS):
        is_kept = residuals <= np.partition(residuals, kept_count - 1)[kept_count - 1]
        mean_x, mean_y, mean_z = x[is_kept].mean(), y[is_kept].mean(), z[is_kept].mean()
        dx, dy, dz = x[is_kept] - mean_x, y[is_kept] - mean_y, z[is_kept] - mean_z
        # A square metre more of spread keeps the plane of points on a line from tipping over.
        xx, yy = (dx * dx).sum() + TICKS**2, (dy * dy).sum() + TICKS**2
        xy, xz, yz = (dx * dy).sum(), (dx * dz).sum(), (dy * dz).sum()
        determinant = xx * yy - xy**2
        slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
        intercept = mean_z - slope_x * mean_x - slope_y * mean_y
        residuals = np.abs(z - intercept - slope_x * x - slope_y * y)
    return intercept, np.partition(residuals, kept_count - 1)[kept_count - 1]
