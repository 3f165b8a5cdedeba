"""Group returns by patch or by cell, and find the lowest return of each cell.

These loops pass over every return, so they are compiled. Their casts to unsigned integers make
division faster, and spare the compiler its test for a negative index. Lengths are in ticks.

A tick is 0.1 mm, and a *patch* is a square of 20 m. A *key* is the number of the group that a
return belongs to. Each compiled function fills arrays that its plain namesake allocates.
"""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import NOT_LAST, OPEN, PATCH, TICKS, Box, Columns, SortedCloud

MAX_DENSE_PATCHES = 2**20
"""In a box with more patches than this, only those that hold returns are given a number."""
INT32_MAX = 2**31 - 1


def group_by_key(
    keys: NDArray[np.int32], group_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the order that sorts the keys, and where each group starts in that order.

    Group ``i`` is ``order[starts[i]:starts[i + 1]]``. Negative keys are left out.

    For example, the keys [2, 0, -1, 2] in three groups give the order [1, 0, 3] and the starts
    [0, 1, 1, 3].
    """
    # The sort needs one entry more than the group_count + 1 that are returned.
    starts = np.zeros(group_count + 2, np.int64)
    order = np.empty(len(keys), np.int64)
    _counting_sort(keys, starts, order)
    return order[: starts[group_count]], starts[:-1]


@njit(cache=True, nogil=True)
def _counting_sort(keys: NDArray, starts: NDArray, order: NDArray) -> None:
    """Fill ``starts`` and ``order`` by a stable counting sort."""
    for key in keys:
        if key >= 0:
            starts[key + 2] += 1
    for index in range(2, len(starts)):
        starts[index] += starts[index - 1]
    # starts[key + 1] is now the group's next free place, and ends as the start of the next group.
    for index in range(len(keys)):
        if keys[index] >= 0:
            order[starts[keys[index] + 1]] = index
            starts[keys[index] + 1] += 1


def sort_into_patches(columns: Columns, box: Box) -> SortedCloud:
    """Return the returns sorted by patch, row after row.

    ``columns`` has whole 64-bit coordinates, all within the box. The result keeps the low 32 bits
    of x and y.
    """
    top, left = box.top // PATCH, box.left // PATCH
    width = (box.right - 1) // PATCH - left + 1
    patch_count = width * ((box.bottom - 1) // PATCH - top + 1)
    is_dense = patch_count <= MAX_DENSE_PATCHES
    keys = np.empty(len(columns["x"]), np.int32 if is_dense else np.int64)
    _patch_keys(columns["x"], columns["y"], left * PATCH, top * PATCH, width, keys)
    if is_dense:
        patches = np.arange(patch_count)
    else:
        patches, keys = np.unique(keys, return_inverse=True)
    order, starts = group_by_key(keys.astype(np.int32, copy=False), len(patches))
    has_returns = np.diff(starts) > 0
    row, column = np.divmod(patches[has_returns], width)
    sorted_columns = {
        name: fast_take(values, order, np.int32 if name in ("x", "y") else None)
        for name, values in columns.items()
    }
    return SortedCloud(
        patch_row=row + top,
        patch_column=column + left,
        starts=np.append(starts[:-1][has_returns], len(order)),
        columns=sorted_columns,
    )


@njit(cache=True, nogil=True)
def _patch_keys(x: NDArray, y: NDArray, left: int, top: int, width: int, keys: NDArray) -> None:
    """Fill ``keys`` with the number of each return's patch, in rows of ``width`` patches."""
    side = np.uint64(PATCH)
    for index in range(len(x)):
        row, column = np.uint64(y[index] - top) // side, np.uint64(x[index] - left) // side
        keys[index] = row * np.uint64(width) + column


def fast_take(values: NDArray, indices: NDArray[np.int64], dtype: type | None = None) -> NDArray:
    """Return ``values.take(indices).astype(dtype)``, without its bounds checks and second copy."""
    result = np.empty(len(indices), dtype or values.dtype)
    _take(values, indices, result)
    return result


@njit(cache=True, nogil=True)
def _take(values: NDArray, indices: NDArray, result: NDArray) -> None:
    for position in range(len(indices)):
        result[position] = values[np.uint64(indices[position])]


def kept_in_box(columns: Columns, is_kept: NDArray[np.bool_], box: Box) -> NDArray[np.int64]:
    """Return the indices of the returns that are kept and lie in a box."""
    indices = np.empty(len(is_kept), np.int64)
    count = _kept_in_box(columns["x"], columns["y"], is_kept, tuple(box), indices)
    return indices[:count]


@njit(cache=True, nogil=True)
def _kept_in_box(x: NDArray, y: NDArray, is_kept: NDArray, box: tuple, indices: NDArray) -> int:
    """Write the result of ``kept_in_box`` to the front of ``indices``, and return its length."""
    left, top, right, bottom = box
    count = 0
    for index in range(len(x)):
        # Every index is written, and an unwanted one is overwritten. That is faster than a branch.
        indices[np.uint64(count)] = index
        count += is_kept[index] & (left <= x[index] < right) & (top <= y[index] < bottom)
    return count


def cell_keys(x: NDArray, y: NDArray, x_edges: NDArray, y_edges: NDArray) -> NDArray[np.int32]:
    """Return the number of each point's cell, counted row after row, or -1 outside the edges.

    The edges must be evenly spaced, apart from their rounding to whole ticks.
    """
    keys = np.empty(len(x), np.int32)
    _cell_keys(x, y, x_edges, y_edges, keys)
    return keys


@njit(cache=True, nogil=True)
def _cell_keys(x: NDArray, y: NDArray, x_edges: NDArray, y_edges: NDArray, keys: NDArray) -> None:
    columns, rows = len(x_edges) - 1, len(y_edges) - 1
    left, right, top, bottom = x_edges[0], x_edges[columns], y_edges[0], y_edges[rows]
    columns_per_tick, rows_per_tick = columns / (right - left), rows / (bottom - top)
    for index in range(len(x)):
        east, south = x[index], y[index]
        if left <= east < right and top <= south < bottom:
            column = np.int64((east - left) * columns_per_tick)
            row = np.int64((south - top) * rows_per_tick)
            # Rounding can put that guess one cell off, so it is checked against the true edges.
            column += np.int64(east >= x_edges[column + 1]) - np.int64(east < x_edges[column])
            row += np.int64(south >= y_edges[row + 1]) - np.int64(south < y_edges[row])
            keys[index] = row * columns + column
        else:
            keys[index] = -1


def lowest_per_cell(x: NDArray, y: NDArray, z: NDArray, cell_side: int) -> NDArray[np.int64]:
    """Return the index of the lowest point of each cell that has points, row after row.

    Of equally low points, the first by x and then y is taken. x and y must not be negative.
    """
    if not len(x):
        return np.empty(0, np.int64)
    left, top = int(x.min()) // cell_side, int(y.min()) // cell_side
    right, bottom = int(x.max()) // cell_side, int(y.max()) // cell_side
    lowest = np.full((bottom - top + 1, right - left + 1), -1, np.int32)
    _lowest_per_cell(x, y, z, cell_side, left, top, lowest)
    return lowest[lowest >= 0].astype(np.int64)


@njit(cache=True, nogil=True)
def _lowest_per_cell(
    x: NDArray, y: NDArray, z: NDArray, cell_side: int, left: int, top: int, lowest: NDArray
) -> None:
    for index in range(len(x)):
        row = np.int64(np.uint32(y[index]) // np.uint32(cell_side)) - top
        column = np.int64(np.uint32(x[index]) // np.uint32(cell_side)) - left
        # -1 is a cell with no point yet. The test of Z alone is a shortcut for the full comparison.
        rival = lowest[row, column]
        if rival < 0 or (
            z[index] <= z[rival] and (z[index], x[index], y[index]) < (z[rival], x[rival], y[rival])
        ):
            lowest[row, column] = index


def lowest_returns(columns: Columns) -> NDArray[np.int64]:
    """Return the index of the lowest return of each square metre, leaving out classed roofs.

    Of equally low returns, one that is the last of its pulse is preferred.
    """
    kind = columns["kind"]
    # Z is doubled so that the 1 added for a pulse that went on breaks only exact ties.
    rank = 2 * columns["z"] + ((kind & NOT_LAST) > 0)
    # Roofs rank last, so one is chosen only in a square metre with nothing else, and then dropped.
    rank = np.where(kind & OPEN, np.int32(INT32_MAX), rank)
    lowest = lowest_per_cell(columns["x"], columns["y"], rank, TICKS)
    return lowest[(kind[lowest] & OPEN) == 0]


def window_sum(counts: NDArray, radius: int) -> NDArray:
    """Return, for each cell of a raster, the sum over the cells up to ``radius`` cells from it."""
    side = 2 * radius + 1
    return sliding_window_view(np.pad(counts, radius), (side, side)).sum(axis=(2, 3))
