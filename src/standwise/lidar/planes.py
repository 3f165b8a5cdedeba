"""Smooth planes that no pulse passes through, such as roofs without a class and bare rock.

Windows are fixed to the map, as a frame is of whole patches, and sums are of whole ticks. So
neither the tiling nor the order of returns can change the result.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import GROUND, NOT_LAST, OPEN, TICKS, Columns

RAISED = 15 * TICKS // 10
"""A lower plane is the ground itself, or makes no difference to the canopy."""
REACH = 7
"""A plane is followed this many metres. Twice that lies within the returns that a plot keeps."""
WIDEST_WINDOW, FEWEST_FITTED, FEWEST_CELLS = 3, 12, 20
STEEPEST = 1.8
ROUGHEST, ON_PLANE, NEAR_PLANE = 0.075 * TICKS, 0.2 * TICKS, 0.7 * TICKS
NONE, TOP = -1, 2**31 - 1
EMPTY, OPAQUE, PASSED, COVERED, JOINED = range(5)
"""What a square metre holds: nothing, the plane, returns beneath it, or only returns above it."""


def on_raised_planes(
    columns: Columns,
    counted: NDArray[np.bool_],
    chosen: NDArray[np.int64],
    is_raised: NDArray[np.bool_],
    shape: tuple[int, int],
) -> NDArray[np.int64]:
    """Return the places in ``chosen`` of the raised returns on a plane of the ``counted`` ones.

    ``shape`` is the frame's height and width in ticks.
    """
    x, y, z, kind = (columns[name] for name in ("x", "y", "z", "kind"))
    cells = tuple(side // TICKS for side in shape)
    low, high = np.full(cells, TOP, np.int32), np.full(cells, -TOP, np.int32)
    _find_ranges(x, y, z, kind, counted, low, high)
    is_thin = _thin_windows(low, high)
    if not is_thin.any():
        return chosen[:0]
    first, following = np.full(cells, NONE, np.int32), np.empty(len(x), np.int32)
    _chain_cells(x, y, counted, first, following)
    has_raised, on_plane = np.zeros(cells, np.bool_), np.zeros(len(x), np.bool_)
    _mark_cells(x, y, chosen, is_raised, has_raised)
    _find_planes(x, y, z, first, following, low, high, np.argwhere(is_thin), has_raised, on_plane)
    return np.flatnonzero(on_plane[chosen] & is_raised) if on_plane.any() else chosen[:0]


@njit(cache=True, nogil=True)
def _find_ranges(
    x: NDArray, y: NDArray, z: NDArray, kind: NDArray, counted: NDArray, low: NDArray, high: NDArray
) -> None:
    """Note the range of Z in each square metre.

    It has no top if a return is classed as ground or roof, or if its pulse went on.
    """
    for index in range(len(x)):
        if counted[index]:
            row = np.uint32(y[index]) // np.uint32(TICKS)
            column = np.uint32(x[index]) // np.uint32(TICKS)
            low[row, column] = min(low[row, column], z[index])
            top = TOP if kind[index] & (GROUND | OPEN | NOT_LAST) else z[index]
            high[row, column] = max(high[row, column], top)


@njit(cache=True, nogil=True)
def _thin_windows(low: NDArray, high: NDArray) -> NDArray[np.bool_]:
    """Return the middles, at every other metre, of the windows of 3 m that a plane could fill."""
    is_thin = np.zeros(low.shape, np.bool_)
    for row in range(REACH + 1, len(low) - REACH, 2):
        for column in range(REACH + 1, low.shape[1] - REACH, 2):
            if high[row, column] < TOP:
                bottom, top = _range_around(low, high, row, column, 1)
                is_thin[row, column] = 0 <= top - bottom <= STEEPEST * 3 * TICKS
    return is_thin


@njit(cache=True, nogil=True, inline="always")
def _range_around(low: NDArray, high: NDArray, row: int, column: int, half: int) -> tuple[int, int]:
    bottom, top = TOP, -TOP
    for down in range(row - half, row + half + 1):
        for across in range(column - half, column + half + 1):
            place = np.uint32(down), np.uint32(across)
            bottom, top = min(bottom, low[place]), max(top, high[place])
    return bottom, top


@njit(cache=True, nogil=True)
def _chain_cells(
    x: NDArray, y: NDArray, counted: NDArray, first: NDArray, following: NDArray
) -> None:
    """Link the returns of each square metre into a list."""
    for index in range(len(x)):
        if counted[index]:
            row = np.uint32(y[index]) // np.uint32(TICKS)
            column = np.uint32(x[index]) // np.uint32(TICKS)
            following[index], first[row, column] = first[row, column], index


@njit(cache=True, nogil=True)
def _mark_cells(
    x: NDArray, y: NDArray, chosen: NDArray, is_raised: NDArray, has_raised: NDArray
) -> None:
    for place, index in enumerate(chosen):
        row = np.uint32(y[np.uint64(index)]) // np.uint32(TICKS)
        column = np.uint32(x[np.uint64(index)]) // np.uint32(TICKS)
        has_raised[row, column] |= is_raised[place]


@njit(cache=True, nogil=True)
def _find_planes(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    first: NDArray,
    following: NDArray,
    low: NDArray,
    high: NDArray,
    middles: NDArray,
    has_raised: NDArray,
    on_plane: NDArray,
) -> None:
    """Widen each window until it has enough returns to fit a plane, and follow the smooth ones."""
    sums, state = np.zeros(10, np.int64), np.empty((2 * REACH + 1, 2 * REACH + 1), np.uint8)
    for row, column in middles:
        for half in range(1, WIDEST_WINDOW + 1):
            bottom, top = _range_around(low, high, row, column, half)
            if top - bottom > STEEPEST * (2 * half + 1) * TICKS:
                break
            origin = (column * TICKS, row * TICKS, bottom)
            _sum_window(x, y, z, first, following, half, origin, (0.0, 0.0, 0.0), np.inf, sums)
            if sums[0] < FEWEST_FITTED:
                continue
            plane, roughness = _fit(sums)
            around = has_raised[row - REACH : row + REACH + 1, column - REACH : column + REACH + 1]
            if roughness < ROUGHEST and around.any():
                _sum_window(x, y, z, first, following, REACH, origin, plane, ON_PLANE, sums)
                plane, roughness = _fit(sums)
                is_smooth = roughness < ROUGHEST
                if is_smooth and _is_opaque(x, y, z, first, following, origin, plane, state):
                    _mark_plane(x, y, z, first, following, origin, plane, state, on_plane)
            break


@njit(cache=True, nogil=True, inline="always")
def _above(x: int, y: int, z: int, origin: tuple, plane: tuple) -> float:
    """Return a point's height above a plane: its level at the origin, and its two gradients."""
    return z - origin[2] - plane[0] - plane[1] * (x - origin[0]) - plane[2] * (y - origin[1])


@njit(cache=True, nogil=True)
def _sum_window(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    first: NDArray,
    following: NDArray,
    half: int,
    origin: tuple,
    plane: tuple,
    tolerance: float,
    sums: NDArray,
) -> None:
    """Sum the moments of the returns near a plane, in the cells up to ``half`` from the origin."""
    sums[:] = 0
    row, column = origin[1] // TICKS, origin[0] // TICKS
    for down in range(row - half, row + half + 1):
        for across in range(column - half, column + half + 1):
            index = first[down, across]
            while index != NONE:
                if abs(_above(x[index], y[index], z[index], origin, plane)) <= tolerance:
                    east, south = x[index] - origin[0], y[index] - origin[1]
                    up = z[index] - origin[2]
                    squares = east * east, south * south, up * up
                    products = east * south, east * up, south * up
                    for term, value in enumerate((1, east, south, up, *squares, *products)):
                        sums[term] += value
                index = following[index]


@njit(cache=True, nogil=True, error_model="numpy")
def _fit(sums: NDArray) -> tuple[tuple[float, float, float], float]:
    """Return the least-squares plane and the deviation from it; infinite for points on a line."""
    count = sums[0]
    x, y, z = sums[1] / count, sums[2] / count, sums[3] / count
    xx, yy, zz = sums[4] / count - x * x, sums[5] / count - y * y, sums[6] / count - z * z
    xy, xz, yz = sums[7] / count - x * y, sums[8] / count - x * z, sums[9] / count - y * z
    determinant = xx * yy - xy * xy
    if not determinant > (0.3 * TICKS) ** 2 * (xx + yy):
        return (z, 0.0, 0.0), np.inf
    rise_x, rise_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    variance = max(zz - rise_x * xz - rise_y * yz, 0) * count / (count - 3)
    return (z - rise_x * x - rise_y * y, rise_x, rise_y), np.sqrt(variance)


@njit(cache=True, nogil=True)
def _is_opaque(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    first: NDArray,
    following: NDArray,
    origin: tuple,
    plane: tuple,
    state: NDArray,
) -> bool:
    """Return whether the plane is large, ends sharply, and has no return beneath its middle.

    ``state`` is left with the cells that are joined to the origin on the plane.
    """
    top, left, side = origin[1] // TICKS - REACH, origin[0] // TICKS - REACH, len(state)
    on = near = 0
    for row in range(side):
        for column in range(side):
            index, least = first[top + row, left + column], np.inf
            while index != NONE:
                height = _above(x[index], y[index], z[index], origin, plane)
                on += abs(height) <= ON_PLANE
                near += ON_PLANE < abs(height) <= NEAR_PLANE
                least, index = min(least, height), following[index]
            if least < -NEAR_PLANE:
                state[row, column] = PASSED
            else:
                is_opaque = abs(least) <= ON_PLANE
                state[row, column] = OPAQUE if is_opaque else EMPTY if least == np.inf else COVERED
    # A smooth crown or sward curves away from its tangent plane, and so stays near it.
    if 4 * near > on or _join(state) < FEWEST_CELLS:
        return False
    for row in range(1, side - 1):
        for column in range(1, side - 1):
            if state[row, column] == PASSED and _is_surrounded(state, row, column):
                return False
    return True


@njit(cache=True, nogil=True)
def _join(state: NDArray) -> int:
    """Join the cells on the plane to the middle one, across gaps of a cell, and count them."""
    waiting, count, side = [(REACH, REACH)], 0, len(state)
    while waiting:
        row, column = waiting.pop()
        for down in range(max(row - 2, 0), min(row + 3, side)):
            for across in range(max(column - 2, 0), min(column + 3, side)):
                between = state[(row + down) // 2, (column + across) // 2]
                if state[down, across] == OPAQUE and between not in (PASSED, COVERED):
                    state[down, across] = JOINED
                    waiting.append((down, across))
                    count += 1
    return count


@njit(cache=True, nogil=True)
def _is_surrounded(state: NDArray, row: int, column: int) -> bool:
    """Return whether the plane lies in all four quarters around a cell, as it cannot at an edge."""
    for rows in (state[:row], state[row + 1 :]):
        if not ((rows[:, :column] == JOINED).any() and (rows[:, column + 1 :] == JOINED).any()):
            return False
    return True


@njit(cache=True, nogil=True)
def _mark_plane(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    first: NDArray,
    following: NDArray,
    origin: tuple,
    plane: tuple,
    state: NDArray,
    on_plane: NDArray,
) -> None:
    """Mark the returns on the plane in the joined cells, and in those on the eaves beside them."""
    top, left, side = origin[1] // TICKS - REACH, origin[0] // TICKS - REACH, len(state)
    for row in range(side):
        for column in range(side):
            beside = state[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
            if state[row, column] == JOINED or (beside == JOINED).any():
                index = first[top + row, left + column]
                while index != NONE:
                    height = _above(x[index], y[index], z[index], origin, plane)
                    on_plane[index] |= abs(height) <= 1.5 * ON_PLANE
                    index = following[index]
