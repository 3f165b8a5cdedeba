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
            # The next row is shifted sideways, and the one after it may be straight below.
            rows = max(
                math.sqrt(max(max(spacing_cells, 0) ** 2 - shift**2, 0)), spacing_cells / 2, 1
            )
            candidates.append(cls(math.ceil(rows), columns, shift))
        return min(candidates, key=lambda lattices: lattices.count)

    @property
    def count(self) -> int:
        """The number of lattices."""
        return self.rows * self.columns

    def number_of(self, row: NDArray, column: NDArray) -> NDArray[np.int64]:
        """Return the lattice that each cell belongs to."""
        line, offset = np.divmod(row.astype(np.int64), self.rows)
        return offset * self.columns + (column.astype(np.int64) - self.shift * line) % self.columns
