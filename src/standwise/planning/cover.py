"""Find the cells that lie under polygons, and convert shapes to and from cell units.

In *cell units*, x counts columns and y counts rows from the grid's north-west corner.
"""

from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import rasterize

from standwise.grid import Cells, Grid

BLOCK_CELLS = 512
"""Land is rasterised in squares of this side, so that the space between its parts costs nothing."""


def to_cell_units(shapes: Any, grid: Grid) -> Any:
    """Convert shapes from the grid's map coordinates to cell units."""
    west, _, _, north = grid.bounds
    return shapely.transform(shapes, lambda xy: (xy - (west, north)) / (grid.cell, -grid.cell))


def from_cell_units(shapes: Any, grid: Grid) -> Any:
    """Convert shapes from cell units to the grid's map coordinates."""
    west, _, _, north = grid.bounds
    return shapely.transform(shapes, lambda xy: xy * (grid.cell, -grid.cell) + (west, north))


def centres_within(polygons: shapely.STRtree | None, cells: Cells) -> NDArray[np.bool_]:
    """Return whether the centre of each cell is in any of the polygons. None stands for all land.

    The cells should be those of one block, since their whole bounding box is rasterised.
    """
    if polygons is None or not len(cells):
        return np.ones(len(cells), bool)
    top, left = int(cells.row.min()), int(cells.column.min())
    row, column = cells.row - top, cells.column - left
    block = cells.grid.window(top, left, int(row.max()) + 1, int(column.max()) + 1)
    west, _, _, north = block.bounds
    transform = Affine(block.cell, 0, west, 0, -block.cell, north)
    is_inside = _rasterise(polygons, block.bounds, block.shape, transform, all_touched=False)
    return is_inside[row, column]


def cells_touching(land: shapely.Geometry, grid: Grid) -> Cells:
    """Return the cells that hold any of the land, row after row. The land is in cell units."""
    parts = shapely.get_parts(land)
    # Find the squares that the bounding box of any part meets, and rasterise only those.
    blocks: set[tuple[int, int]] = set()
    for left, top, right, bottom in (shapely.bounds(parts) // BLOCK_CELLS).astype(int).tolist():
        blocks.update(product(range(top, bottom + 1), range(left, right + 1)))
    tree, touched_by_block = shapely.STRtree(parts), []
    for top, left in np.array(list(blocks)) * BLOCK_CELLS:
        is_touched = _rasterise(
            tree,
            bounds=(left, top, left + BLOCK_CELLS, top + BLOCK_CELLS),
            shape=(BLOCK_CELLS, BLOCK_CELLS),
            transform=Affine.translation(left, top),
            all_touched=True,
        )
        touched_by_block.append(np.argwhere(is_touched) + np.array([top, left]))
    row, column = np.vstack(touched_by_block).T
    order = np.lexsort((column, row))
    return Cells(grid, row[order], column[order])


def _rasterise(
    polygons: shapely.STRtree, bounds: tuple, shape: tuple, transform: Affine, all_touched: bool
) -> NDArray[np.bool_]:
    """Return a raster of the cells whose centres are in the polygons, or that touch them at all."""
    nearby_polygons = polygons.geometries[polygons.query(shapely.box(*bounds))]
    near = shapely.clip_by_rect(nearby_polygons, *bounds)
    near = near[shapely.area(near) > 0]
    if not len(near):
        return np.zeros(shape, bool)
    return rasterize(near, shape, transform=transform, all_touched=all_touched, dtype="uint8") > 0
