"""Delineate stands: group a forest's cells into regions, and turn those into polygons.

A *region* is a group of neighbouring cells. The work is done in *cell units*, in which x counts
columns and y counts rows, so that a cell's centre is at its column and row plus 0.5.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.planning.cover import cells_touching, from_cell_units, to_cell_units
from standwise.planning.outlines import crossed_sides, cut_into_stands, footprint, smooth_borders
from standwise.planning.regions import find_regions

SIZE_MARGIN = 1.1
"""Smoothing takes a little from a small region, which must still be large enough afterwards."""
MIN_REGION_CELLS = 2
"""Smoothing would leave too little of a single cell."""


@dataclass(frozen=True)
class DrawnStands:
    """The stands that were delineated, and the land that was too small to be a stand of its own."""

    polygons: NDArray
    """The stands' outlines in the CRS of the cells, from north to south."""
    across_lines_ha: float
    """Land that lines enclose in pieces under the minimum size, which joined a stand across one."""
    islands_ha: float
    """Islands under the minimum size, which became parts of the nearest stand."""


def draw_stands(
    cells: Cells,
    metrics: NDArray,
    mean_ha: float,
    min_ha: float,
    mask: shapely.Geometry | None,
    lines: NDArray,
) -> DrawnStands:
    """Divide the land under the cells into stands of about ``mean_ha``, and at least ``min_ha``.

    The cells are sorted row after row, and ``metrics`` has a row for each. Only land within any
    ``mask`` is divided, and stands do not cross the ``lines``. Both are in map coordinates.
    """
    grid = cells.grid
    cell_ha = grid.cell_area_m2 / 10_000
    min_cells, lines = min_ha / cell_ha, shapely.get_parts(to_cell_units(lines, grid))
    land, inside = footprint(cells, min_cells), np.ones(len(cells), bool)
    if mask is not None:
        parts = shapely.get_parts(land.intersection(to_cell_units(mask, grid)))
        land = shapely.multipolygons(parts[shapely.area(parts) > 0])
        inside = shapely.intersects_xy(land, cells.column + 0.5, cells.row + 0.5)
    if land.area < min_cells or not inside.any():
        raise InputError(
            f"The land to divide is {land.area * cell_ha:.3g} ha, too little for a stand of "
            f"{min_ha:g} ha. Give more lidar or a larger mask, or lower the least size."
        )
    inner_cells = cells.take(inside)
    region = find_regions(
        inner_cells,
        metrics[inside],
        is_cut=crossed_sides(inner_cells, lines),
        is_gap=crossed_sides(inner_cells, shapely.get_parts(land.boundary)),
        count=max(round(land.area * cell_ha / mean_ha), 1),
        min_cells=max(min_cells * SIZE_MARGIN, MIN_REGION_CELLS),
    )
    # Borders must reach the edge of the land, so cells that it only touches need regions too.
    touched = cells_touching(land, grid)
    tree = KDTree(np.column_stack([inner_cells.row, inner_cells.column]), balanced_tree=False)
    _, nearest = tree.query(np.column_stack([touched.row, touched.column]))
    stands = cut_into_stands(land, smooth_borders(touched, region[nearest]), lines, min_cells)
    x, y = shapely.get_coordinates(shapely.centroid(stands.polygons)).T
    order = np.lexsort((x, y))  # y counts rows, so this runs from north to south
    return DrawnStands(
        polygons=from_cell_units(stands.polygons[order], grid),
        across_lines_ha=stands.across_lines_area * cell_ha,
        islands_ha=stands.islands_area * cell_ha,
    )
