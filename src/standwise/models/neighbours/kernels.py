"""The compiled loops of the search. Each works on a block of targets that fits in the cache."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Squared distances this close are equal but for rounding, and must be treated as ties.
RELATIVE_TIE = 1e-10
ABSOLUTE_TIE = 1e-20


@njit(cache=True, nogil=True, fastmath={"contract"})
def squared_distances(targets: Floats, donors_by_axis: Floats, out: Floats) -> None:
    """Fill targets by donors. Differences, unlike a matrix product, keep near zeros exact."""
    for target in range(targets.shape[0]):
        row = out[target]
        for donor in range(len(row)):
            row[donor] = 0.0
        for axis in range(targets.shape[1]):
            position, donors = targets[target, axis], donors_by_axis[axis]
            for donor in range(len(row)):
                difference = donors[donor] - position
                row[donor] += difference * difference


@njit(cache=True, nogil=True)
def smallest_in_rows(squares: Floats, columns: Integers, values: Floats) -> None:
    """Fill each row's smallest values in order, and their columns. Ties go to the lower column.

    Infinite values are never taken: a row that runs out is padded with infinity, in column 0.
    """
    last = columns.shape[1] - 1
    for row in range(squares.shape[0]):
        for place in range(last + 1):
            columns[row, place], values[row, place] = 0, np.inf
        to_beat = np.inf
        for column in range(squares.shape[1]):
            value = squares[row, column]
            if value < to_beat:
                padded = value * (1 + RELATIVE_TIE) + ABSOLUTE_TIE
                if padded >= to_beat:
                    continue
                place = last
                while place > 0 and padded < values[row, place - 1]:
                    values[row, place] = values[row, place - 1]
                    columns[row, place] = columns[row, place - 1]
                    place -= 1
                columns[row, place] = column
                values[row, place] = value if value > ABSOLUTE_TIE else 0.0
                to_beat = values[row, last]


@njit(cache=True, nogil=True)
def find_leaves(
    rows: Floats, roots: Integers, feature: Integers, threshold: Floats, children: Integers
) -> Integers:
    """The leaf of each row in each tree. A leaf is a node that is its own child."""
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
                moved |= child ^ node
                nodes[row] = child
    return leaves


@njit(cache=True, nogil=True)
def squared_unshared(leaves: Integers, starts: Integers, members: Integers, out: Floats) -> None:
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
