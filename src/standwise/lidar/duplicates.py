"""Find returns that were delivered in more than one file, as in the buffers of tiles.

Two returns are the same if their position and return number agree, and so does their GPS time or,
where a file has none, their intensity. Repeats within a file are real, so a return counts as often
as it occurs in the file that has it most often.

The returns in the overlaps of files are put in a *table*, with a row for each, and are matched
through a hash table of their positions.

Lengths are ticks of 0.1 mm. A *source* holds the facts of one file, such as its resolution.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import RETURN_NUMBER, Box, Columns, Provenance
from standwise.lidar.grouping import fast_take

MIN_CELL_BITS = 10
"""Positions are hashed in cells of at least 2¹⁰ ticks (10 cm), so that the slots of a patch fit the
processor's cache."""

X, Y, Z, NUMBER, TIME, INTENSITY, FILE = range(7)
"""The columns of the table. ``NUMBER`` is the return number."""

INTENSITY_FACTORS = (1, 16, 256, 257)
"""The factors by which two copies of an intensity may differ. LAS 1.4 asks for 12 bits to be
stretched to 16 (times 16), and likewise 8 bits (times 256 or 257)."""

TOLERANCES_PER_CELL = 8
"""A hashed cell is at least this many tolerances wide, so most look-ups touch only one cell."""


def find_duplicates(
    columns: Columns, sources: Sequence[Provenance], starts: NDArray, box: Box | None = None
) -> NDArray[np.int64]:
    """Return the indices of the returns that repeat a return of an earlier file.

    File ``i`` is ``starts[i]:starts[i + 1]`` of the columns. If a box is given, only the returns
    in it are compared.

    For example, if a return is twice in the first file and three times in the second, two of the
    second file's are duplicates, and three returns remain.
    """
    # By later file, earlier file and axis: how far apart the two may put the same return.
    tolerance = np.zeros((len(sources), len(sources), 3), np.int64)
    for earlier, later in combinations(range(len(sources)), 2):
        tolerance[later, earlier] = sources[earlier].tolerance(sources[later])
    xy_tolerance = int(tolerance[:, :, [X, Y]].max(initial=0))
    candidates = _in_overlaps(columns["x"], columns["y"], starts, xy_tolerance)
    if box is not None:
        is_inside = box.holds(columns["x"].take(candidates), columns["y"].take(candidates))
        candidates = candidates[is_inside]
    if not len(candidates):
        return candidates

    table = np.zeros((len(candidates), FILE + 1), np.int32)
    for position, name in enumerate(("x", "y", "z", "kind", "time", "intensity")):
        if name in columns:
            table[:, position] = fast_take(columns[name], candidates)
    table[:, NUMBER] &= RETURN_NUMBER  # Of the bits of ``kind``, keep only the return number.
    candidates_per_file = np.diff(np.searchsorted(candidates, starts))
    table[:, FILE] = np.repeat(np.arange(len(sources)), candidates_per_file)

    # A power of two that is over twice the number of rows keeps the hash table's lists short.
    slot_count = 2 << len(candidates).bit_length()
    heads = np.full(slot_count, -1, np.int32)
    links, matched_by = np.full((2, len(candidates)), -1, np.int32)
    is_duplicate = np.zeros(len(candidates), np.bool_)
    cell_bits = max((TOLERANCES_PER_CELL * xy_tolerance).bit_length(), MIN_CELL_BITS)
    _match(table, tolerance, xy_tolerance, cell_bits, heads, links, matched_by, is_duplicate)
    return candidates[is_duplicate]


def _in_overlaps(x: NDArray, y: NDArray, starts: NDArray, margin: int) -> NDArray[np.int64]:
    """Return the indices of the returns within ``margin`` of the extent of another file."""
    runs = [slice(start, stop) for start, stop in pairwise(starts.tolist()) if start < stop]
    if len(runs) < 2:
        return np.empty(0, np.int64)
    extents = [(x[run].min(), y[run].min(), x[run].max() + 1, y[run].max() + 1) for run in runs]
    boxes = np.array(extents, np.int64)
    indices = [np.empty(0, np.int64)]
    for file, run in enumerate(runs):
        overlaps = Box(*boxes[file]).padded(margin).meets(boxes)
        overlaps[file] = False
        if overlaps.any():
            is_inside = np.zeros(run.stop - run.start, np.bool_)
            for edges in boxes[overlaps].tolist():
                is_inside |= Box(*edges).padded(margin).holds(x[run], y[run])
            indices.append(run.start + np.flatnonzero(is_inside))
    return np.concatenate(indices)


@njit(cache=True, nogil=True)
def _slot(column: int, row: int, slot_count: int) -> int:
    """Return a cell's slot in the hash table, whose size is a power of two."""
    return (column + row * 40503) & (slot_count - 1)  # 40503 is Knuth's 16-bit hash multiplier.


@njit(cache=True, nogil=True)
def _is_same(table: NDArray, tolerance: NDArray, later: int, earlier: int) -> bool:
    """Return whether two rows of the table are the same return."""
    for axis in range(3):
        allowed = tolerance[table[later, FILE], table[earlier, FILE], axis]
        if abs(table[later, axis] - table[earlier, axis]) > allowed:
            return False
    # Zero is what a file holds in a field that it does not record.
    number, earlier_number = table[later, NUMBER], table[earlier, NUMBER]
    if number and earlier_number and number != earlier_number:
        return False
    if table[later, TIME] and table[earlier, TIME]:
        return abs(table[later, TIME] - table[earlier, TIME]) <= 1  # Either may have been rounded.
    low = min(table[later, INTENSITY], table[earlier, INTENSITY])
    high = max(table[later, INTENSITY], table[earlier, INTENSITY])
    return low == 0 or (high % low == 0 and high // low in INTENSITY_FACTORS)


@njit(cache=True, nogil=True)
def _match(
    table: NDArray,
    tolerance: NDArray,
    xy_tolerance: int,
    cell_bits: int,
    heads: NDArray,
    links: NDArray,
    matched_by: NDArray,
    is_duplicate: NDArray,
) -> None:
    """Fill ``is_duplicate``, by looking up each row among the kept rows of earlier files.

    Each slot of the hash table is a linked list: ``heads`` has its first row, and ``links`` the row
    after each. A kept row can match one duplicate from every later file, so ``matched_by`` records
    the last file that it matched.
    """
    entered = 0
    for index in range(len(table)):
        x, y, file = table[index, X], table[index, Y], table[index, FILE]
        # A file's rows enter the hash table only when the next file begins.
        while table[entered, FILE] < file:
            if not is_duplicate[entered]:
                slot = _slot(
                    table[entered, X] >> cell_bits, table[entered, Y] >> cell_bits, len(heads)
                )
                links[entered], heads[slot] = heads[slot], entered
            entered += 1
        # Search every cell that is within the tolerance. A link of -1 ends a cell's list.
        top, bottom = (y - xy_tolerance) >> cell_bits, (y + xy_tolerance) >> cell_bits
        left, right = (x - xy_tolerance) >> cell_bits, (x + xy_tolerance) >> cell_bits
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                earlier = heads[_slot(column, row, len(heads))]
                while earlier >= 0 and not is_duplicate[index]:
                    if matched_by[earlier] != file and _is_same(table, tolerance, index, earlier):
                        matched_by[earlier], is_duplicate[index] = file, True
                    earlier = links[earlier]
