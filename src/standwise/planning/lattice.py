"""Lattices of cells that keep plots apart without spoiling their probabilities."""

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
    def with_spacing(cls, cells: float) -> Self:
        """Return the fewest lattices within each of which centres are so many cells apart.

        >>> Lattices.with_spacing(1).count, Lattices.with_spacing(1.13).count
        (1, 2)
        """
        cells -= 1e-9
        narrowest, options = max(math.ceil(cells), 1), []
        for columns in range(narrowest, 2 * narrowest + 1):
            shift = columns // 2
            # The next row is shifted sideways, and the one after it may be straight below.
            rows = max(math.sqrt(max(max(cells, 0) ** 2 - shift**2, 0)), cells / 2, 1)
            options.append(cls(math.ceil(rows), columns, shift))
        return min(options, key=lambda lattices: lattices.count)

    @property
    def count(self) -> int:
        return self.rows * self.columns

    def number_of(self, row: NDArray, column: NDArray) -> NDArray[np.int64]:
        """Return the lattice that each cell belongs to."""
        line, offset = np.divmod(row.astype(np.int64), self.rows)
        return offset * self.columns + (column.astype(np.int64) - self.shift * line) % self.columns
