"""Square north-up cells, described without their pixels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bounds = tuple[float, float, float, float]
"""West, south, east and north, in the units of the CRS."""


@dataclass(frozen=True)
class Grid:
    """A rectangle of cells whose edges are multiples of the cell size.

    ``west`` and ``north`` count cells from the origin of the CRS, so grids of one cell size always
    line up, and a block is just a smaller grid. A cell owns its west and north edges.

    >>> grid = Grid(None, cell_m=20.0, west=0, north=2, rows=2, columns=3)
    >>> grid.shape, grid.bounds
    ((2, 3), (0.0, 0.0, 60.0, 40.0))
    """

    crs: str | None
    cell_m: float
    west: int
    north: int
    rows: int
    columns: int
    unit_m: float = 1.0
    """Metres in one horizontal unit of the CRS."""
    origin: tuple[float, float] = (0.0, 0.0)
    """Where cells are counted from. Only rasters made by other tools have it off zero."""

    @property
    def cell(self) -> float:
        """The cell size in the units of the CRS."""
        return self.cell_m / self.unit_m

    @property
    def cell_area_m2(self) -> float:
        return self.cell_m**2

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def bounds(self) -> Bounds:
        south, east = self.north - self.rows, self.west + self.columns
        x, y = self.origin
        size = self.cell
        return x + self.west * size, y + south * size, x + east * size, y + self.north * size

    def locate(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The row and column that own each point; they may lie outside the grid."""
        east, north = np.asarray(x) - self.origin[0], np.asarray(y) - self.origin[1]
        row = self.north - np.ceil(north / self.cell).astype(np.int64)
        column = np.floor(east / self.cell).astype(np.int64) - self.west
        return row, column

    def centres(
        self, row: ArrayLike, column: ArrayLike
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The x and y of cell centres, in the units of the CRS."""
        x = (self.west + np.asarray(column, dtype=np.float64) + 0.5) * self.cell
        y = (self.north - np.asarray(row, dtype=np.float64) - 0.5) * self.cell
        return x + self.origin[0], y + self.origin[1]

    def window(self, row: int, column: int, rows: int, columns: int) -> Self:
        """The block that starts at a row and column of this grid."""
        return replace(
            self, west=self.west + column, north=self.north - row, rows=rows, columns=columns
        )

    def padded(self, cells: int) -> Self:
        return self.window(-cells, -cells, self.rows + 2 * cells, self.columns + 2 * cells)


@dataclass(frozen=True)
class Cells:
    """Some cells of a grid, so that cost follows the area covered and not its bounding box."""

    grid: Grid
    row: NDArray[np.int64]
    column: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: NDArray | slice) -> Self:
        return replace(self, row=self.row[chosen], column=self.column[chosen])

    def on(self, grid: Grid) -> Self:
        """The same cells, counted in another window of their grid."""
        down, across = grid.north - self.grid.north, self.grid.west - grid.west
        return type(self)(grid, self.row + down, self.column + across)

    def within_grid(self) -> NDArray[np.bool_]:
        rows, columns = self.grid.shape
        return (self.row >= 0) & (self.row < rows) & (self.column >= 0) & (self.column < columns)

    def centres_m(self) -> NDArray[np.float64]:
        """One row of x and y per cell, in metres."""
        return np.column_stack(self.grid.centres(self.row, self.column)) * self.grid.unit_m
