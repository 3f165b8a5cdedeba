"""Stands from the cells of a forest."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.planning.cover import cells_touching, from_cell_units, to_cell_units
from standwise.planning.outlines import cuts, footprint, smooth_borders, tile
from standwise.planning.regions import find_regions

_SIZE_MARGIN = 1.1
"""Smoothing takes a little from a small region, which must still be large enough afterwards."""
_FEWEST_CELLS = 2
"""Smoothing would leave too little of a single cell."""


@dataclass(frozen=True)
class DrawnStands:
    polygons: NDArray
    """In the CRS of the cells, from north to south."""
    across_lines_ha: float
    """Land that lines enclose in pieces under the least size, which joined a stand across one."""
    islands_ha: float
    """Islands under the least size, which became parts of the nearest stand."""


def draw_stands(
    cells: Cells,
    metrics: NDArray,
    mean_ha: float,
    min_ha: float,
    mask: shapely.Geometry | None,
    lines: NDArray,
) -> DrawnStands:
    """Divide the land under the cells, within the mask. The cells come row after row."""
    grid = cells.grid
    cell_ha = grid.cell_area_m2 / 10_000
    least, lines = min_ha / cell_ha, shapely.get_parts(to_cell_units(lines, grid))
    land, inside = footprint(cells, least), np.ones(len(cells), bool)
    if mask is not None:
        parts = shapely.get_parts(land.intersection(to_cell_units(mask, grid)))
        land = shapely.multipolygons(parts[shapely.area(parts) > 0])
        inside = shapely.intersects_xy(land, cells.column + 0.5, cells.row + 0.5)
    if land.area < least or not inside.any():
        raise InputError(
            f"The land to divide is {land.area * cell_ha:.3g} ha, too little for a stand of "
            f"{min_ha:g} ha. Give more lidar or a larger mask, or lower the least size."
        )
    core, count = cells.take(inside), max(round(land.area * cell_ha / mean_ha), 1)
    parted = cuts(core, lines), cuts(core, shapely.get_parts(land.boundary))
    least_cells = max(least * _SIZE_MARGIN, _FEWEST_CELLS)
    region = find_regions(core, metrics[inside], *parted, count, least_cells)
    # Borders must reach the edge of the land, so cells that it only touches need regions too.
    touched = cells_touching(land, grid)
    tree = KDTree(np.column_stack([core.row, core.column]), balanced_tree=False)
    nearest = tree.query(np.column_stack([touched.row, touched.column]))[1]
    stands, across, islands = tile(land, smooth_borders(touched, region[nearest]), lines, least)
    order = np.lexsort(shapely.get_coordinates(shapely.centroid(stands)).T)
    return DrawnStands(from_cell_units(stands[order], grid), across * cell_ha, islands * cell_ha)
