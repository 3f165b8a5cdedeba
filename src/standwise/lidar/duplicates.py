"""Returns that were delivered in more than one file.

Two returns are the same if their position and return number agree, and so does their GPS time or,
where a file has none, their intensity. Repeats within a file are real, so a return counts as often
as it occurs in the file that has it most often.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import RETURN_NUMBER, Box, Columns, Provenance
from standwise.lidar.grouping import taken

LEAST_SHIFT = 10
"""Places are hashed in squares of 10 cm or more, so a patch's slots fit the processor's cache."""


def find_copies(
    columns: Columns, sources: Sequence[Provenance], starts: NDArray, box: Box | None = None
) -> NDArray[np.int64]:
    """The returns that repeat an earlier file's. File ``i`` is ``starts[i]:starts[i + 1]``.

    With a ``box``, only those in it are looked for.
    """
    tolerance = np.zeros((len(sources), len(sources), 3), np.int64)
    for one, other in combinations(range(len(sources)), 2):
        tolerance[other, one] = sources[one].tolerance(sources[other])
    slack = int(tolerance[:, :, :2].max(initial=0))
    shared = _in_overlaps(columns["x"], columns["y"], starts, slack)
    if box is not None:
        shared = shared[box.holds(columns["x"].take(shared), columns["y"].take(shared))]
    if not len(shared):
        return shared
    table = np.zeros((len(shared), 7), np.int32)
    for position, name in enumerate(("x", "y", "z", "kind", "time", "intensity")):
        if name in columns:
            table[:, position] = taken(columns[name], shared)
    table[:, 3] &= RETURN_NUMBER
    table[:, 6] = np.repeat(np.arange(len(sources)), np.diff(np.searchsorted(shared, starts)))
    heads = np.full(2 << len(shared).bit_length(), -1, np.int32)
    links, claimed = np.full((2, len(shared)), -1, np.int32)
    is_copy = np.zeros(len(shared), np.bool_)
    shift = max((8 * slack).bit_length(), LEAST_SHIFT)
    _match(table, tolerance, slack, shift, heads, links, claimed, is_copy)
    return shared[is_copy]


def _in_overlaps(x: NDArray, y: NDArray, starts: NDArray, slack: int) -> NDArray[np.int64]:
    """The returns that lie within the extent of another file's."""
    runs = [slice(*run) for run in pairwise(starts.tolist()) if run[0] < run[1]]
    if len(runs) < 2:
        return np.empty(0, np.int64)
    extents = [(x[run].min(), y[run].min(), x[run].max() + 1, y[run].max() + 1) for run in runs]
    boxes = np.array(extents, np.int64)
    found = [np.empty(0, np.int64)]
    for index, run in enumerate(runs):
        meets = Box(*boxes[index]).padded(slack).meets(boxes)
        meets[index] = False
        if meets.any():
            inside = np.zeros(run.stop - run.start, np.bool_)
            for other in boxes[meets].tolist():
                inside |= Box(*other).padded(slack).holds(x[run], y[run])
            found.append(run.start + np.flatnonzero(inside))
    return np.concatenate(found)


@njit(cache=True, nogil=True)
def _slot(column: int, row: int, slots: int) -> int:
    return (column + row * 40503) & (slots - 1)


@njit(cache=True, nogil=True)
def _is_same(table: NDArray, tolerance: NDArray, one: int, earlier: int) -> bool:
    for axis in range(3):
        allowed = tolerance[table[one, 6], table[earlier, 6], axis]
        if abs(table[one, axis] - table[earlier, axis]) > allowed:
            return False
    # Zero is what a file holds in a field that it does not record.
    if table[one, 3] and table[earlier, 3] and table[one, 3] != table[earlier, 3]:
        return False
    if table[one, 4] and table[earlier, 4]:
        return abs(table[one, 4] - table[earlier, 4]) <= 1  # either time may have been rounded
    low, high = min(table[one, 5], table[earlier, 5]), max(table[one, 5], table[earlier, 5])
    # LAS 1.4 asks for intensities of 8 or 12 bits to be stretched to 16.
    return low == 0 or (high % low == 0 and high // low in (1, 16, 256, 257))


@njit(cache=True, nogil=True)
def _match(
    table: NDArray,
    tolerance: NDArray,
    slack: int,
    shift: int,
    heads: NDArray,
    links: NDArray,
    claimed: NDArray,
    is_copy: NDArray,
) -> None:
    """Hash the kept returns by position. Each can absorb one copy from every later file."""
    entered = 0
    for index in range(len(table)):
        x, y, file = table[index, 0], table[index, 1], table[index, 6]
        while table[entered, 6] < file:
            if not is_copy[entered]:
                slot = _slot(table[entered, 0] >> shift, table[entered, 1] >> shift, len(heads))
                links[entered], heads[slot] = heads[slot], entered
            entered += 1
        for row in range((y - slack) >> shift, ((y + slack) >> shift) + 1):
            for column in range((x - slack) >> shift, ((x + slack) >> shift) + 1):
                earlier = heads[_slot(column, row, len(heads))]
                while earlier >= 0 and not is_copy[index]:
                    if claimed[earlier] != file and _is_same(table, tolerance, index, earlier):
                        claimed[earlier], is_copy[index] = file, True
                    earlier = links[earlier]
