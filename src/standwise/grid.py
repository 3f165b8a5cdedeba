"""Grids of square, north-up cells, described by their geometry alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bounds = tuple[float, float, float, float]
"""West, south, east and north, in the units of the CRS."""


@dataclass(frozen=True)
class Grid:
    """A rectangle of cells whose edges are multiples of the cell size.

    Grids of one cell size always line up, so a block of a grid is just a smaller grid. A point on a
    cell's west or north edge belongs to that cell.

    Parameters
    ----------
    crs
        The coordinate reference system (CRS), if it is known.
    cell_m
        The side of a cell, in metres.
    west, north
        The grid's west and north edges, counted in cells from ``origin``.
    rows, columns
        The number of cells from north to south, and from west to east.
    unit_m
        The metres in one horizontal unit of the CRS.
    origin
        The point from which cells are counted. It is (0, 0) except for rasters from other tools.

    Examples
    --------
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
    origin: tuple[float, float] = (0.0, 0.0)

    @property
    def cell(self) -> float:
        """The cell size in the units of the CRS."""
        return self.cell_m / self.unit_m

    @property
    def cell_area_m2(self) -> float:
        """The area of one cell."""
        return self.cell_m**2

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.rows, self.columns

    @property
    def bounds(self) -> Bounds:
        """The west, south, east and north edges, in the units of the CRS."""
        south, east = self.north - self.rows, self.west + self.columns
        x, y = self.origin
        size = self.cell
        return x + self.west * size, y + south * size, x + east * size, y + self.north * size

    def locate(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the row and the column of each point's cell, which may lie outside the grid."""
        east, north = np.asarray(x) - self.origin[0], np.asarray(y) - self.origin[1]
        row = self.north - np.ceil(north / self.cell).astype(np.int64)
        column = np.floor(east / self.cell).astype(np.int64) - self.west
        return row, column

    def centres(
        self, row: ArrayLike, column: ArrayLike
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the x and the y of the centres of cells, in the units of the CRS."""
        x = (self.west + np.asarray(column, dtype=np.float64) + 0.5) * self.cell
        y = (self.north - np.asarray(row, dtype=np.float64) - 0.5) * self.cell
        return x + self.origin[0], y + self.origin[1]

    def window(self, row: int, column: int, rows: int, columns: int) -> Self:
        """Return the block of cells that starts at a row and column of this grid."""
        return replace(
            self, west=self.west + column, north=self.north - row, rows=rows, columns=columns
        )

    def padded(self, cells: int) -> Self:
        """Return the grid with this many more cells on every side."""
        return self.window(-cells, -cells, self.rows + 2 * cells, self.columns + 2 * cells)

    def intersection(self, other: "Grid") -> Self | None:
        """Return the cells that this grid shares with another window, or None if it shares none."""
        west, north = max(self.west, other.west), min(self.north, other.north)
        east = min(self.west + self.columns, other.west + other.columns)
        south = max(self.north - self.rows, other.north - other.rows)
        if east <= west or north <= south:
            return None
        return replace(self, west=west, north=north, rows=north - south, columns=east - west)

    def slices(self, window: "Grid") -> tuple[slice, slice]:
        """Return the rows and the columns of this grid that a window within it covers."""
        row, column = self.north - window.north, window.west - self.west
        return slice(row, row + window.rows), slice(column, column + window.columns)


@dataclass(frozen=True)
class Cells:
    """A selection of a grid's cells.

    Listing the cells lets the cost of a step follow the area covered, and not its bounding box.

    Parameters
    ----------
    grid
        The grid in which the cells are counted.
    row, column
        The position of each cell, from 0 in the north-west corner.

    Examples
    --------
    >>> grid = Grid(None, cell_m=20.0, west=0, north=2, rows=2, columns=3)
    >>> Cells(grid, row=np.array([0, 1]), column=np.array([0, 2])).centres_m().tolist()
    [[10.0, 30.0], [50.0, 10.0]]
    """

    grid: Grid
    row: NDArray[np.int64]
    column: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: NDArray | slice) -> Self:
        """Return the cells that an index array, a mask or a slice selects."""
        return replace(self, row=self.row[chosen], column=self.column[chosen])

    def on(self, grid: Grid) -> Self:
        """Return the same cells, with their rows and columns counted in another window."""
        down, across = grid.north - self.grid.north, self.grid.west - grid.west
        return type(self)(grid, self.row + down, self.column + across)

    def within_grid(self) -> NDArray[np.bool_]:
        """Return whether each cell lies inside the grid."""
        rows, columns = self.grid.shape
        return (self.row >= 0) & (self.row < rows) & (self.column >= 0) & (self.column < columns)

    def centres_m(self) -> NDArray[np.float64]:
        """Return a row of x and y for the centre of each cell, in metres."""
        return np.column_stack(self.grid.centres(self.row, self.column)) * self.grid.unit_m
