"""The compiled loops of the search for donors.

Each works on a batch of targets that fits in the processor's cache, and most write their results
into arrays that the caller gives.
"""

import numpy as np
from numba import njit

from standwise.models.frame import Floats, Indices

RELATIVE_TIE = 1e-10
"""Squared distances that differ by less than this share are equal but for rounding, and tie."""
ABSOLUTE_TIE = 1e-20
"""A squared distance, or a difference of two, counts as zero up to this size."""
LANES = 32
"""A row is dealt into this many interleaved sets, whose minima the processor finds in parallel."""


@njit(cache=True, nogil=True, fastmath={"contract"})
def squared_distances(targets: Floats, donors_by_axis: Floats, out: Floats) -> None:
    """Fill ``out``, which is targets by donors, with squared Euclidean distances.

    ``targets`` has a row for each target, and ``donors_by_axis`` a column for each donor. Taking
    differences keeps distances near zero exact, which a matrix product would not.
    """
    for target in range(targets.shape[0]):
        row = out[target]
        for donor in range(len(row)):
            row[donor] = 0.0
        for axis in range(targets.shape[1]):
            position, donors = targets[target, axis], donors_by_axis[axis]
            for donor in range(len(row)):
                difference = donors[donor] - position
                row[donor] += difference * difference


def smallest_in_rows(squares: Floats, columns: Indices, values: Floats) -> None:
    """Find the k smallest of each row of ``squares``, in order. Ties go to the lower column.

    ``values`` and ``columns`` are rows by k, and are filled with those values and where they stand.
    Infinite values are never taken: a row that runs out is padded with infinity, in column 0.
    """
    k = columns.shape[1]
    ceilings = np.full(len(squares), np.inf)
    are_rows_long, is_k_small = squares.shape[1] >= 4 * LANES, k <= LANES // 2
    if are_rows_long and is_k_small:
        # A shortcut for long rows and small k. The lanes' minima are values of the row, so no
        # value above the k-th smallest of them can be among the row's k smallest.
        minima = np.empty((len(squares), LANES))
        _lane_minima(squares, minima)
        minima.sort()
        # The ceiling is raised a little, so that values tied with that minimum stay below it.
        ceilings = minima[:, k - 1] * (1 + 2 * RELATIVE_TIE) + 2 * ABSOLUTE_TIE
    columns.fill(0)
    values.fill(np.inf)
    _insert_below(squares, ceilings, columns, values)


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _lane_minima(squares: Floats, minima: Floats) -> None:
    """Fill ``minima``, which is rows by lanes, with the smallest value in each lane of each row.

    Lane j holds every column that is j past a multiple of ``LANES``, short of the last few.
    """
    lanes = minima.shape[1]
    for row in range(squares.shape[0]):
        for lane in range(lanes):
            minima[row, lane] = np.inf
        for turn in range(squares.shape[1] // lanes):
            for lane in range(lanes):
                value, least = squares[row, np.uint64(turn * lanes + lane)], minima[row, lane]
                minima[row, lane] = value if value < least else least


@njit(cache=True, nogil=True)
def _insert_below(squares: Floats, ceilings: Floats, columns: Indices, values: Floats) -> None:
    """Insertion-sort each row's values that are below its ceiling into its k smallest."""
    k = columns.shape[1]
    candidates = np.empty(squares.shape[1], np.uint64)
    for row in range(squares.shape[0]):
        # Gathering without a branch first is faster than mispredicting at each candidate.
        count, ceiling = np.uint64(0), ceilings[row]
        for column in range(squares.shape[1]):
            candidates[count] = column
            count += np.uint64(squares[row, column] < ceiling)
        for candidate in range(count):
            value = squares[row, candidates[candidate]]
            # A value moves up only past those that are larger by more than a tie.
            padded, place = value * (1 + RELATIVE_TIE) + ABSOLUTE_TIE, k
            while place > 0 and padded < values[row, place - 1]:
                if place < k:
                    values[row, place] = values[row, place - 1]
                    columns[row, place] = columns[row, place - 1]
                place -= 1
            if place < k:
                values[row, place] = value if value > ABSOLUTE_TIE else 0.0
                columns[row, place] = candidates[candidate]


@njit(cache=True, nogil=True)
def find_leaves(
    rows: Floats, roots: Indices, feature: Indices, threshold: Floats, children: Indices
) -> Indices:
    """Return trees by rows: the leaf in which each row of predictors falls in each tree.

    The arrays of nodes are those of ``ForestDistance``. A leaf is a node that is its own child.
    """
    leaves = np.empty((len(roots), rows.shape[0]), np.int64)
    for tree in range(len(roots)):
        nodes = leaves[tree]
        for row in range(len(nodes)):
            nodes[row] = roots[tree]
        # All rows descend a level at a time: there is no branch to mispredict.
        moved = 1
        while moved:
            moved = 0
            for row in range(len(nodes)):
                node = nodes[row]
                child = children[2 * node + (rows[row, feature[node]] > threshold[node])]
                moved |= child ^ node  # stays zero only when every row is at its leaf
                nodes[row] = child
    return leaves


@njit(cache=True, nogil=True)
def squared_forest_distances(
    leaves: Indices, starts: Indices, members: Indices, out: Floats
) -> None:
    """Fill targets by donors with the squared share of trees in which they are in different leaves.

    ``members[starts[leaf]:starts[leaf + 1]]`` are the donors in a leaf, so only those are visited.
    """
    trees = leaves.shape[0]
    for target in range(leaves.shape[1]):
        row = out[target]
        for donor in range(len(row)):
            row[donor] = trees
        for tree in range(trees):
            leaf = leaves[tree, target]
            for member in range(starts[leaf], starts[leaf + 1]):
                row[members[member]] -= 1.0
        for donor in range(len(row)):
            row[donor] = (row[donor] / trees) ** 2
