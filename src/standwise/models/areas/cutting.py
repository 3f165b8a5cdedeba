"""The exact share of each cell that lies in each polygon."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import sparse

from standwise.grid import Cells, Grid
from standwise.models.frame import Floats, Indices

Geometries = NDArray[np.object_]

_ROUNDING = 1e-7
"""A share this small is the rounding of an edge that runs along a grid line."""


def cell_shares(cells: Cells, geometries: Geometries) -> sparse.csr_array:
    """Geometries by cells. The cost follows the outlines and the cells, not any bounding box.

    By Green's theorem, a stretch of outline inside one cell adds the area to its east in that cell,
    and its whole height to every cell farther east in the row; opposite sides cancel.
    """
    shape = (len(geometries), len(cells))
    owner, start, end = _edges(geometries, cells.grid)
    if not (len(owner) and len(cells)):
        return sparse.csr_array(shape)
    for axis in (1, 0):
        owner, start, end = _split(owner, start, end, axis, cells.grid.shape[1 - axis])
    middle, height = (start + end) / 2, end[:, 1] - start[:, 1]
    column, row = np.floor(middle).astype(np.int64).T
    width = cells.grid.columns + 2
    place = np.minimum(row, cells.grid.rows - 1) * width + column
    # Each stretch changes the covered share at its own cell, and again at the next.
    inside = height * (column + 1 - middle[:, 0])
    owner, place = np.tile(owner, 2), np.concatenate([place, place + 1])
    order = np.lexsort((place, owner))
    shares = np.cumsum(np.concatenate([inside, height - inside])[order])[:-1]
    owner, place = owner[order], place[order]
    covered = np.flatnonzero((shares > _ROUNDING) & (place[1:] > place[:-1]))
    keys = cells.row.astype(np.int64) * width + cells.column
    by_key = np.argsort(keys, kind="stable")
    first, last = np.searchsorted(keys[by_key], [place[covered], place[covered + 1]])
    found, run = runs(first, last - first)
    values = np.where(shares > 1 - _ROUNDING, 1.0, shares)[covered][run]
    return sparse.csr_array((values, (owner[covered][run], by_key[found])), shape=shape)


def runs(starts: Indices, lengths: Indices) -> tuple[Indices, Indices]:
    """Every integer of each run, and the run that it belongs to.

    >>> [part.tolist() for part in runs(np.array([5, 9]), np.array([2, 1]))]
    [[5, 6, 9], [0, 0, 1]]
    """
    owner = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owner)) + (starts - np.cumsum(lengths) + lengths)[owner], owner


def polygons_of(geometries: Geometries) -> tuple[Geometries, Indices]:
    """The simple polygons within geometries of any kind, and the position that each came from."""
    parts, owner = shapely.get_parts(geometries, return_index=True)
    parts, inner = shapely.get_parts(parts, return_index=True)
    kept = shapely.area(parts) > 0
    return parts[kept], owner[inner][kept]


def _edges(geometries: Geometries, grid: Grid) -> tuple[Indices, Floats, Floats]:
    """Each edge's geometry and ends, in columns and rows from the grid's north-west corner."""
    polygons, owner = polygons_of(geometries)
    rings, polygon = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    west, _, _, north = grid.bounds
    points = (points - (west, north)) / (grid.cell, -grid.cell)
    joined = ring[1:] == ring[:-1]
    return owner[polygon[ring[1:][joined]]], points[:-1][joined], points[1:][joined]


def _split(
    owner: Indices, start: Floats, end: Floats, axis: int, cells: int
) -> tuple[Indices, Floats, Floats]:
    """Cut edges at the grid lines across one axis, and press what lies beyond onto the border."""
    low, high = np.sort([start[:, axis], end[:, axis]], axis=0)
    first = np.floor(np.clip(low, -1, cells)).astype(np.int64)
    last = np.floor(np.clip(high, -1, cells)).astype(np.int64)
    band, edge = runs(first, last - first + 1)
    lower = np.where(band < 0, -np.inf, band)
    upper = np.where(band < cells, band + 1, np.inf)
    start, end = start[edge], end[edge]
    step = end - start
    crosses = step[:, axis] != 0
    slope = np.divide(step[:, 1 - axis], step[:, axis], out=np.zeros(len(edge)), where=crosses)
    for point in (start, end):
        cut = np.clip(point[:, axis], lower, upper)
        point[:, 1 - axis] += (cut - point[:, axis]) * slope
        point[:, axis] = np.clip(cut, 0, cells)
    return owner[edge], start, end
