"""Lattices of cells, which keep plots apart without changing their inclusion probabilities.

All plots are drawn from one lattice, which is itself chosen at random. The cells of a lattice are
far enough apart that any of them can be chosen together.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Lattices:
    """A division of all cells into interleaved lattices, like the two colours of a chessboard.

    A lattice has every ``rows``-th row and every ``columns``-th cell in it, and each of its rows
    is shifted by ``shift`` cells against the one before.

    The chessboard has ``rows=1``, ``columns=2`` and ``shift=1``. Its two lattices each have every
    second cell of every row, and cells of one colour are at least 1.41 cells apart.
    """

    rows: int
    columns: int
    shift: int

    @classmethod
    def with_spacing(cls, spacing_cells: float) -> Self:
        """Return the fewest lattices within each of which centres are so many cells apart.

        >>> Lattices.with_spacing(1).count, Lattices.with_spacing(1.13).count
        (1, 2)
        """
        spacing_cells -= 1e-9  # so that a whole number with a rounding error is not rounded up
        min_columns, candidates = max(math.ceil(spacing_cells), 1), []
        for columns in range(min_columns, 2 * min_columns + 1):
            shift = columns // 2
            # The lattice's next row is shifted sideways, so by Pythagoras it may be closer.
            rows_for_next = math.sqrt(max(max(spacing_cells, 0) ** 2 - shift**2, 0))
            # The row after that may be straight below, and must be a whole spacing away.
            rows = max(rows_for_next, spacing_cells / 2, 1)
            candidates.append(cls(math.ceil(rows), columns, shift))
        return min(candidates, key=lambda lattices: lattices.count)

    @property
    def count(self) -> int:
        """The number of lattices."""
        return self.rows * self.columns

    def number_of(self, row: NDArray, column: NDArray) -> NDArray[np.int64]:
        """Return the lattice that each cell belongs to."""
        row_in_lattice, row_offset = np.divmod(row.astype(np.int64), self.rows)
        column_offset = (column.astype(np.int64) - self.shift * row_in_lattice) % self.columns
        return row_offset * self.columns + column_offset
