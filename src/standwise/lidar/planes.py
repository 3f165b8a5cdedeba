"""Find smooth planes that no pulse passes through, such as roofs without a class and bare rock.

The work is done in cells of one square metre:

1. A quick test picks the *seeds*: cells around which the returns are thin enough to be a plane.
2. A plane is fitted by least squares to the returns around each seed. If they fit it closely, it
   is fitted again to all returns near it within a window of 15 by 15 m.
3. The plane is accepted if it is still smooth, is large, ends sharply and has no returns beneath.

A plane is a tuple of its level at an ``origin`` and its slopes in x and y. The returns of each cell
form a linked list: ``heads`` has the first return of each cell, and ``links`` the one after each.

Windows are fixed to the map, since a frame is made of whole patches, and sums are of whole ticks.
So neither the tiling nor the order of returns can change the result.

Lengths are ticks of 0.1 mm. A *frame* is the box from whose corner x and y count, and a *patch* is
a square of 20 m.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import GROUND, NOT_LAST, OPEN, TICKS, Columns
from standwise.lidar.grouping import INT32_MAX

MIN_PLANE_HEIGHT = 15 * TICKS // 10
"""A lower plane is the ground itself, or makes no difference to the canopy."""
WINDOW_RADIUS = 7
"""A plane is followed this many metres. A plot keeps the returns to twice that distance."""
MIN_SEED_RETURNS = 12
"""The first fit of a plane needs this many returns."""
MAX_SEED_RADIUS = 3
"""The first fit takes cells up to this many metres from the seed to get enough returns."""
MIN_PLANE_CELLS = 20
"""A plane must cover this many square metres."""
MAX_SLOPE = 1.8
"""The steepest slope of a plane, as rise over run. It is about 60°."""
MAX_ROUGHNESS = 0.075 * TICKS
"""The largest standard deviation of returns about a plane."""
ON_PLANE = 0.2 * TICKS
"""A return within this height of a plane is *on* it."""
NEAR_PLANE = 0.7 * TICKS
"""A return that is not on a plane, but is within this height of it, is *near* it."""
MIN_SPREAD = 0.3 * TICKS
"""Returns that spread less than about this far across their main direction lie on a line."""
END_OF_LIST = -1
"""The link after a cell's last return, and the head of a cell that has none."""

EMPTY, OPAQUE, PIERCED, COVERED, CONNECTED = range(5)
"""The states of a cell in a window. It is empty, or its lowest return is on the plane (opaque),
well below it (pierced) or anywhere else (covered). Opaque cells that join the seed become
connected."""

MIN_RETURNS_ON_PER_NEAR = 4
"""A solid plane has at least this many returns on it for each that is only near it."""

ON_ACCEPTED_PLANE = 1.5 * ON_PLANE
"""Once a plane is accepted, returns this close count as on it, which takes in its own noise."""

MOMENT_COUNT = 10
"""The number of sums that ``_sum_moments`` makes."""


def on_raised_planes(
    columns: Columns,
    is_counted: NDArray[np.bool_],
    candidates: NDArray[np.int64],
    is_raised: NDArray[np.bool_],
    shape: tuple[int, int],
) -> NDArray[np.int64]:
    """Return the positions in ``candidates`` of the returns that are raised and lie on a plane.

    Planes are fitted to all returns marked in ``is_counted``. ``candidates`` has indices of
    returns, and ``is_raised`` says whether each of those is high enough above the ground. ``shape``
    is the frame's height and width in ticks.
    """
    x, y, z, kind = (columns[name] for name in ("x", "y", "z", "kind"))
    cells = tuple(side // TICKS for side in shape)
    z_min, z_max = np.full(cells, INT32_MAX, np.int32), np.full(cells, -INT32_MAX, np.int32)
    _find_z_ranges(x, y, z, kind, is_counted, z_min, z_max)
    is_seed = _find_seeds(z_min, z_max)
    if not is_seed.any():
        return candidates[:0]
    heads, links = np.full(cells, END_OF_LIST, np.int32), np.empty(len(x), np.int32)
    _link_returns(x, y, is_counted, heads, links)
    has_raised, on_plane = np.zeros(cells, np.bool_), np.zeros(len(x), np.bool_)
    _mark_raised_cells(x, y, candidates, is_raised, has_raised)
    _find_planes(x, y, z, heads, links, z_min, z_max, np.argwhere(is_seed), has_raised, on_plane)
    if not on_plane.any():
        return candidates[:0]
    return np.flatnonzero(on_plane[candidates] & is_raised)


@njit(cache=True, nogil=True)
def _find_z_ranges(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    kind: NDArray,
    is_counted: NDArray,
    z_min: NDArray,
    z_max: NDArray,
) -> None:
    """Fill ``z_min`` and ``z_max`` with the range of Z in each cell.

    A cell cannot be near a seed if one of its returns is classed as ground or roof, or is not the
    last of its pulse. Such a cell is given a huge maximum.
    """
    for index in range(len(x)):
        if is_counted[index]:
            row = np.uint32(y[index]) // np.uint32(TICKS)
            column = np.uint32(x[index]) // np.uint32(TICKS)
            z_min[row, column] = min(z_min[row, column], z[index])
            top = INT32_MAX if kind[index] & (GROUND | OPEN | NOT_LAST) else z[index]
            z_max[row, column] = max(z_max[row, column], top)


@njit(cache=True, nogil=True)
def _find_seeds(z_min: NDArray, z_max: NDArray) -> NDArray[np.bool_]:
    """Return the cells, at every other metre, where Z varies over 3 by 3 m as a plane may."""
    is_seed = np.zeros(z_min.shape, np.bool_)
    for row in range(WINDOW_RADIUS + 1, len(z_min) - WINDOW_RADIUS, 2):
        for column in range(WINDOW_RADIUS + 1, z_min.shape[1] - WINDOW_RADIUS, 2):
            if z_max[row, column] < INT32_MAX:
                bottom, top = _z_range_around(z_min, z_max, row, column, 1)
                # The range is negative if all nine cells are empty.
                is_seed[row, column] = 0 <= top - bottom <= MAX_SLOPE * 3 * TICKS
    return is_seed


@njit(cache=True, nogil=True, inline="always")
def _z_range_around(
    z_min: NDArray, z_max: NDArray, row: int, column: int, radius: int
) -> tuple[int, int]:
    """Return the lowest and highest Z in the cells up to ``radius`` from a cell."""
    bottom, top = INT32_MAX, -INT32_MAX
    for down in range(row - radius, row + radius + 1):
        for across in range(column - radius, column + radius + 1):
            cell = np.uint32(down), np.uint32(across)
            bottom, top = min(bottom, z_min[cell]), max(top, z_max[cell])
    return bottom, top


@njit(cache=True, nogil=True)
def _link_returns(
    x: NDArray, y: NDArray, is_counted: NDArray, heads: NDArray, links: NDArray
) -> None:
    """Link the counted returns of each cell into a list."""
    for index in range(len(x)):
        if is_counted[index]:
            row = np.uint32(y[index]) // np.uint32(TICKS)
            column = np.uint32(x[index]) // np.uint32(TICKS)
            links[index], heads[row, column] = heads[row, column], index


@njit(cache=True, nogil=True)
def _mark_raised_cells(
    x: NDArray, y: NDArray, candidates: NDArray, is_raised: NDArray, has_raised: NDArray
) -> None:
    """Set ``has_raised`` for the cells that hold a raised candidate."""
    for position, index in enumerate(candidates):
        row = np.uint32(y[np.uint64(index)]) // np.uint32(TICKS)
        column = np.uint32(x[np.uint64(index)]) // np.uint32(TICKS)
        has_raised[row, column] |= is_raised[position]


@njit(cache=True, nogil=True)
def _find_planes(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    heads: NDArray,
    links: NDArray,
    z_min: NDArray,
    z_max: NDArray,
    seeds: NDArray,
    has_raised: NDArray,
    on_plane: NDArray,
) -> None:
    """Fit a plane at each seed, and set ``on_plane`` for the returns of those that are accepted."""
    moments = np.zeros(MOMENT_COUNT, np.int64)
    states = np.empty((2 * WINDOW_RADIUS + 1, 2 * WINDOW_RADIUS + 1), np.uint8)
    for row, column in seeds:
        # Widen the seed until it has enough returns, and then try it once.
        for radius in range(1, MAX_SEED_RADIUS + 1):
            bottom, top = _z_range_around(z_min, z_max, row, column, radius)
            if top - bottom > MAX_SLOPE * (2 * radius + 1) * TICKS:
                break
            origin = (column * TICKS, row * TICKS, bottom)
            # There is no plane yet, so an infinite tolerance takes in every return.
            _sum_moments(x, y, z, heads, links, radius, origin, (0.0, 0.0, 0.0), np.inf, moments)
            return_count = moments[0]
            if return_count < MIN_SEED_RETURNS:
                continue
            plane, roughness = _fit_plane(moments)
            raised_in_window = has_raised[
                row - WINDOW_RADIUS : row + WINDOW_RADIUS + 1,
                column - WINDOW_RADIUS : column + WINDOW_RADIUS + 1,
            ]
            if roughness < MAX_ROUGHNESS and raised_in_window.any():
                _sum_moments(x, y, z, heads, links, WINDOW_RADIUS, origin, plane, ON_PLANE, moments)
                plane, roughness = _fit_plane(moments)
                is_smooth = roughness < MAX_ROUGHNESS
                if is_smooth and _is_solid(x, y, z, heads, links, origin, plane, states):
                    _mark_plane(x, y, z, heads, links, origin, plane, states, on_plane)
            break


@njit(cache=True, nogil=True, inline="always")
def _height_above(x: int, y: int, z: int, origin: tuple, plane: tuple) -> float:
    """Return a point's height above a plane."""
    origin_x, origin_y, origin_z = origin
    level, slope_x, slope_y = plane
    return z - origin_z - level - slope_x * (x - origin_x) - slope_y * (y - origin_y)


@njit(cache=True, nogil=True, inline="always")
def _cell_of(origin: tuple) -> tuple[int, int]:
    """Return the row and column of a plane's seed."""
    origin_x, origin_y, _ = origin
    return origin_y // TICKS, origin_x // TICKS


@njit(cache=True, nogil=True)
def _sum_moments(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    heads: NDArray,
    links: NDArray,
    radius: int,
    origin: tuple,
    plane: tuple,
    tolerance: float,
    moments: NDArray,
) -> None:
    """Sum the moments of the returns within ``tolerance`` of a plane and ``radius`` of its seed.

    They are the sums of 1, x, y, z, xx, yy, zz, xy, xz and yz, counted from the origin.
    """
    moments[:] = 0
    origin_x, origin_y, origin_z = origin
    row, column = _cell_of(origin)
    for down in range(row - radius, row + radius + 1):
        for across in range(column - radius, column + radius + 1):
            index = heads[down, across]
            while index != END_OF_LIST:
                if abs(_height_above(x[index], y[index], z[index], origin, plane)) <= tolerance:
                    dx, dy, dz = x[index] - origin_x, y[index] - origin_y, z[index] - origin_z
                    squares = dx * dx, dy * dy, dz * dz
                    products = dx * dy, dx * dz, dy * dz
                    for term, value in enumerate((1, dx, dy, dz, *squares, *products)):
                        moments[term] += value
                index = links[index]


@njit(cache=True, nogil=True, error_model="numpy")
def _fit_plane(moments: NDArray) -> tuple[tuple[float, float, float], float]:
    """Return the least-squares plane and the residuals' standard deviation.

    The deviation is infinite for points on a line, which define no plane.
    """
    count, sum_x, sum_y, sum_z, sum_xx, sum_yy, sum_zz, sum_xy, sum_xz, sum_yz = moments
    # The means, the variances and the covariances.
    x, y, z = sum_x / count, sum_y / count, sum_z / count
    xx, yy, zz = sum_xx / count - x * x, sum_yy / count - y * y, sum_zz / count - z * z
    xy, xz, yz = sum_xy / count - x * y, sum_xz / count - x * z, sum_yz / count - y * z
    determinant = xx * yy - xy * xy
    if not determinant > MIN_SPREAD**2 * (xx + yy):
        return (z, 0.0, 0.0), np.inf
    slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    # The plane's three parameters cost three degrees of freedom.
    variance = max(zz - slope_x * xz - slope_y * yz, 0) * count / (count - 3)
    return (z - slope_x * x - slope_y * y, slope_x, slope_y), np.sqrt(variance)


@njit(cache=True, nogil=True)
def _is_solid(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    heads: NDArray,
    links: NDArray,
    origin: tuple,
    plane: tuple,
    states: NDArray,
) -> bool:
    """Return whether a plane is large, ends sharply, and has no return beneath its interior.

    ``states`` is filled with the state of each cell of the window.
    """
    seed_row, seed_column = _cell_of(origin)
    top, left, side = seed_row - WINDOW_RADIUS, seed_column - WINDOW_RADIUS, len(states)
    returns_on = returns_near = 0
    for row in range(side):
        for column in range(side):
            index, lowest = heads[top + row, left + column], np.inf
            while index != END_OF_LIST:
                height = _height_above(x[index], y[index], z[index], origin, plane)
                returns_on += abs(height) <= ON_PLANE
                returns_near += ON_PLANE < abs(height) <= NEAR_PLANE
                lowest, index = min(lowest, height), links[index]
            if lowest < -NEAR_PLANE:
                states[row, column] = PIERCED
            elif abs(lowest) <= ON_PLANE:
                states[row, column] = OPAQUE
            else:
                states[row, column] = EMPTY if lowest == np.inf else COVERED
    # A smooth crown or sward curves away from its tangent plane, and so has many returns near it.
    if MIN_RETURNS_ON_PER_NEAR * returns_near > returns_on:
        return False
    if _connect_to_seed(states) < MIN_PLANE_CELLS:
        return False
    # Returns beneath the plane are expected at its edge, where pulses pass the eaves.
    for row in range(1, side - 1):
        for column in range(1, side - 1):
            if states[row, column] == PIERCED and _is_interior(states, row, column):
                return False
    return True


@njit(cache=True, nogil=True)
def _connect_to_seed(states: NDArray) -> int:
    """Mark the opaque cells that join the seed as connected, and return how many there are.

    This is a flood fill that may jump over one empty cell.
    """
    pending, count, side = [(WINDOW_RADIUS, WINDOW_RADIUS)], 0, len(states)
    while pending:
        row, column = pending.pop()
        for down in range(max(row - 2, 0), min(row + 3, side)):
            for across in range(max(column - 2, 0), min(column + 3, side)):
                # For a jump of two cells, this is the cell that is jumped over.
                between = states[(row + down) // 2, (column + across) // 2]
                if states[down, across] == OPAQUE and between not in (PIERCED, COVERED):
                    states[down, across] = CONNECTED
                    pending.append((down, across))
                    count += 1
    return count


@njit(cache=True, nogil=True)
def _is_interior(states: NDArray, row: int, column: int) -> bool:
    """Return whether the plane lies in all four quarters around a cell, as it cannot at an edge."""
    for rows in (states[:row], states[row + 1 :]):
        to_left, to_right = rows[:, :column], rows[:, column + 1 :]
        if not ((to_left == CONNECTED).any() and (to_right == CONNECTED).any()):
            return False
    return True


@njit(cache=True, nogil=True)
def _mark_plane(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    heads: NDArray,
    links: NDArray,
    origin: tuple,
    plane: tuple,
    states: NDArray,
    on_plane: NDArray,
) -> None:
    """Set ``on_plane`` for a plane's returns in the connected cells and the eaves beside them."""
    seed_row, seed_column = _cell_of(origin)
    top, left, side = seed_row - WINDOW_RADIUS, seed_column - WINDOW_RADIUS, len(states)
    for row in range(side):
        for column in range(side):
            nearby = states[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
            if states[row, column] == CONNECTED or (nearby == CONNECTED).any():
                index = heads[top + row, left + column]
                while index != END_OF_LIST:
                    height = _height_above(x[index], y[index], z[index], origin, plane)
                    on_plane[index] |= abs(height) <= ON_ACCEPTED_PLANE
                    index = links[index]
