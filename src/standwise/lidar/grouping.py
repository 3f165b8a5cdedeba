"""Counting sorts of returns into squares: patches after decoding, cells before measuring."""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from standwise.cloud import NOT_LAST, OPEN, PATCH, TICKS, Box, Columns, SortedCloud

MAX_DENSE_PATCHES = 2**20


def group(keys: NDArray[np.int32], groups: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The order that sorts the keys, less the negative ones, and where each group starts in it."""
    starts = np.zeros(groups + 2, np.int64)
    order = np.empty(len(keys), np.int64)
    _counting_sort(keys, starts, order)
    return order[: starts[groups]], starts[:-1]


@njit(cache=True, nogil=True)
def _counting_sort(keys: NDArray, starts: NDArray, order: NDArray) -> None:
    for key in keys:
        if key >= 0:
            starts[key + 2] += 1
    for index in range(2, len(starts)):
        starts[index] += starts[index - 1]
    for index in range(len(keys)):
        if keys[index] >= 0:
            order[starts[keys[index] + 1]] = index
            starts[keys[index] + 1] += 1


def sort_into_patches(columns: Columns, box: Box) -> SortedCloud:
    """``columns`` has whole 64-bit coordinates, all within the box."""
    top, left = box.top // PATCH, box.left // PATCH
    width = (box.right - 1) // PATCH - left + 1
    count = width * ((box.bottom - 1) // PATCH - top + 1)
    keys = np.empty(len(columns["x"]), np.int32 if count <= MAX_DENSE_PATCHES else np.int64)
    _patch_keys(columns["x"], columns["y"], left * PATCH, top * PATCH, width, keys)
    if count <= MAX_DENSE_PATCHES:
        patches = np.arange(count)
    else:
        patches, keys = np.unique(keys, return_inverse=True)
    order, starts = group(keys.astype(np.int32, copy=False), len(patches))
    filled = np.diff(starts) > 0
    row, column = np.divmod(patches[filled], width)
    ordered = {
        name: taken(values, order, np.int32 if name in "xy" else None)
        for name, values in columns.items()
    }
    return SortedCloud(
        row + top,
        column + left,
        np.append(starts[:-1][filled], len(order)),
        ordered,
    )


@njit(cache=True, nogil=True)
def _patch_keys(x: NDArray, y: NDArray, left: int, top: int, width: int, keys: NDArray) -> None:
    side = np.uint64(PATCH)
    for index in range(len(x)):
        row, column = np.uint64(y[index] - top) // side, np.uint64(x[index] - left) // side
        keys[index] = row * np.uint64(width) + column


def taken(values: NDArray, chosen: NDArray[np.int64], kind: type | None = None) -> NDArray:
    """As ``values.take(chosen).astype(kind)``, without its checks and its copy."""
    found = np.empty(len(chosen), kind or values.dtype)
    _take(values, chosen, found)
    return found


@njit(cache=True, nogil=True)
def _take(values: NDArray, chosen: NDArray, found: NDArray) -> None:
    for index in range(len(chosen)):
        found[index] = values[np.uint64(chosen[index])]


def kept_within(columns: Columns, kept: NDArray[np.bool_], box: Box) -> NDArray[np.int64]:
    """The kept returns in a box."""
    chosen = np.empty(len(kept), np.int64)
    return chosen[: _kept_within(columns["x"], columns["y"], kept, tuple(box), chosen)]


@njit(cache=True, nogil=True)
def _kept_within(x: NDArray, y: NDArray, kept: NDArray, box: tuple, chosen: NDArray) -> int:
    (left, top, right, bottom), count = box, 0
    for index in range(len(x)):
        chosen[np.uint64(count)] = index
        count += kept[index] & (left <= x[index] < right) & (top <= y[index] < bottom)
    return count


def cell_keys(x: NDArray, y: NDArray, across: NDArray, down: NDArray) -> NDArray[np.int32]:
    """The cell of each point, row after row, between nearly even edges; -1 outside them."""
    keys = np.empty(len(x), np.int32)
    _cell_keys(x, y, across, down, keys)
    return keys


@njit(cache=True, nogil=True)
def _cell_keys(x: NDArray, y: NDArray, across: NDArray, down: NDArray, keys: NDArray) -> None:
    columns, rows = len(across) - 1, len(down) - 1
    left, right, top, bottom = across[0], across[columns], down[0], down[rows]
    per_x, per_y = columns / (right - left), rows / (bottom - top)
    for index in range(len(x)):
        east, south = x[index], y[index]
        if left <= east < right and top <= south < bottom:
            column, row = np.int64((east - left) * per_x), np.int64((south - top) * per_y)
            column += np.int64(east >= across[column + 1]) - np.int64(east < across[column])
            row += np.int64(south >= down[row + 1]) - np.int64(south < down[row])
            keys[index] = row * columns + column
        else:
            keys[index] = -1


def lowest_in(x: NDArray, y: NDArray, z: NDArray, cell: int) -> NDArray[np.int64]:
    """The lowest point of each cell, row after row. Of equals, the first by x and then y."""
    if not len(x):
        return np.empty(0, np.int64)
    left, top = int(x.min()) // cell, int(y.min()) // cell
    best = np.full((int(y.max()) // cell - top + 1, int(x.max()) // cell - left + 1), -1, np.int32)
    _lowest_in(x, y, z, cell, left, top, best)
    return best[best >= 0].astype(np.int64)


@njit(cache=True, nogil=True)
def _lowest_in(
    x: NDArray, y: NDArray, z: NDArray, cell: int, left: int, top: int, best: NDArray
) -> None:
    """Coordinates are not negative."""
    for index in range(len(x)):
        row = np.int64(np.uint32(y[index]) // np.uint32(cell)) - top
        column = np.int64(np.uint32(x[index]) // np.uint32(cell)) - left
        rival = best[row, column]
        if rival < 0 or (
            z[index] <= z[rival] and (z[index], x[index], y[index]) < (z[rival], x[rival], y[rival])
        ):
            best[row, column] = index


def lowest_returns(columns: Columns) -> NDArray[np.int64]:
    """The lowest return of each square metre, apart from roofs. On a tie, a last return wins."""
    kind = columns["kind"]
    rank = np.where(kind & OPEN, np.int32(2**31 - 1), 2 * columns["z"] + (kind & NOT_LAST > 0))
    chosen = lowest_in(columns["x"], columns["y"], rank, TICKS)
    return chosen[kind[chosen] & OPEN == 0]


def pooled(counts: NDArray, reach: int) -> NDArray:
    """The sum over each cell and those up to ``reach`` cells from it."""
    return sliding_window_view(np.pad(counts, reach), (2 * reach + 1,) * 2).sum(axis=(2, 3))
