"""Which cells lie under polygons."""

from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import rasterize

from standwise.grid import Cells, Grid

_BLOCK = 512


def to_cell_units(shapes: Any, grid: Grid) -> Any:
    """Shapes with x in columns and y in rows from the grid's north-west corner."""
    west, _, _, north = grid.bounds
    return shapely.transform(shapes, lambda xy: (xy - (west, north)) / (grid.cell, -grid.cell))


def from_cell_units(shapes: Any, grid: Grid) -> Any:
    west, _, _, north = grid.bounds
    return shapely.transform(shapes, lambda xy: xy * (grid.cell, -grid.cell) + (west, north))


def centres_within(polygons: shapely.STRtree | None, cells: Cells) -> NDArray[np.bool_]:
    """For the cells of one block, whether the centre is in any of the polygons. None holds all."""
    if polygons is None or not len(cells):
        return np.ones(len(cells), bool)
    top, left = int(cells.row.min()), int(cells.column.min())
    row, column = cells.row - top, cells.column - left
    block = cells.grid.window(top, left, int(row.max()) + 1, int(column.max()) + 1)
    west, _, _, north = block.bounds
    transform = Affine(block.cell, 0, west, 0, -block.cell, north)
    return _burn(polygons, block.bounds, block.shape, transform, all_touched=False)[row, column]


def cells_touching(land: shapely.Geometry, grid: Grid) -> Cells:
    """The cells that hold any of the land, which is in cell units, row after row."""
    parts = shapely.get_parts(land)
    corners = {
        corner
        for left, top, right, bottom in (shapely.bounds(parts) // _BLOCK).astype(int).tolist()
        for corner in product(range(top, bottom + 1), range(left, right + 1))
    }
    tree, found = shapely.STRtree(parts), []
    for top, left in np.array(list(corners)) * _BLOCK:
        bounds, transform = (left, top, left + _BLOCK, top + _BLOCK), Affine.translation(left, top)
        touched = _burn(tree, bounds, (_BLOCK, _BLOCK), transform, all_touched=True)
        found.append(np.argwhere(touched) + np.array([top, left]))
    row, column = np.vstack(found).T
    order = np.lexsort((column, row))
    return Cells(grid, row[order], column[order])


def _burn(
    polygons: shapely.STRtree, bounds: tuple, shape: tuple, transform: Affine, all_touched: bool
) -> NDArray[np.bool_]:
    near = shapely.clip_by_rect(polygons.geometries[polygons.query(shapely.box(*bounds))], *bounds)
    near = near[shapely.area(near) > 0]
    if not len(near):
        return np.zeros(shape, bool)
    return rasterize(near, shape, transform=transform, all_touched=all_touched, dtype="uint8") > 0
