"""Group the returns of a scene by grid cell, and draw its terrain and canopy height models.

Lengths are ticks of 0.1 mm, counted east and south from the corner of the scene's frame.

A ``Scene`` (see ``scene``) holds the cleaned returns of a box, with their heights.
"""

from collections import Counter
from collections.abc import Collection
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import cell_edges
from standwise.grid import Grid
from standwise.lidar.ground import NO_GROUND
from standwise.lidar.grouping import cell_keys, group_by_key
from standwise.lidar.scene import Scene, metres
from standwise.returns import Returns

MIN_USABLE_SHARE = 0.5
"""A cell has data if this share of it is scanned and has ground."""


def cell_returns(
    scene: Scene, grid: Grid, fields: Collection[str], is_wanted: NDArray[np.bool_] | None = None
) -> tuple[Returns, NDArray[np.bool_], Counter[str]]:
    """Return the returns grouped by cell, whether each cell has data, and counts for the notes.

    Cells run row after row. The part of a cell whose returns have no ground counts as unscanned.

    ``fields`` names the optional arrays of ``Returns`` that are wanted. If ``is_wanted`` is given,
    the cells that it does not mark are taken to have no returns.

    For example, a cell is 80% scanned, and 30 of its 40 returns have ground. Its usable share is
    0.8 * 30 / 40 = 0.6, so it has data, and its area is 0.6 of a whole cell's.
    """
    x_edges, y_edges = _edges(scene, grid)
    cell_count = grid.rows * grid.columns

    def cell_of(x: NDArray, y: NDArray) -> NDArray[np.int32]:
        keys = cell_keys(x, y, x_edges, y_edges)
        if is_wanted is not None:
            keys[~is_wanted.ravel()[keys]] = -1
        return keys

    keys, without_ground, tally = scene.assign_to_units(cell_of, cell_count)
    order, starts = group_by_key(keys, cell_count)
    counts = np.diff(starts)
    scanned_share = scene.coverage.with_sparse_patches().cell_shares(x_edges, y_edges).ravel()
    # Reduce the scanned share in proportion to the cell's returns that have no ground.
    usable_share = scanned_share * counts / np.maximum(counts + without_ground, 1)
    has_data = usable_share >= MIN_USABLE_SHARE
    is_edge = scanned_share < MIN_USABLE_SHARE
    tally["edge_cells"] = int(np.count_nonzero(is_edge & (counts + without_ground > 0)))
    tally["cells_without_ground"] = int(
        np.count_nonzero(~has_data & ~is_edge & (without_ground > 0))
    )
    # A cell without returns keeps its whole area, so that no density is divided by zero.
    area_m2 = np.where(counts > 0, usable_share, 1) * grid.cell_area_m2
    returns = scene.grouped_returns(order, starts, area_m2, _centres(scene, grid), fields)
    return returns, has_data, tally


def terrain_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """Return the ground's elevation in metres at each pixel's centre, or NaN if it is unknown."""
    assert scene.terrain is not None
    x, y = _centres(scene, pixels)
    ground = scene.terrain(x, y)
    is_known = (ground != NO_GROUND) & scene.coverage.with_sparse_patches().is_scanned_at(x, y)
    return np.where(is_known, metres(ground), np.float32(np.nan)).reshape(pixels.shape)


def canopy_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """Return the height in metres of the highest return in each pixel, which is at least zero.

    A scanned pixel with no return takes the mean of those of its eight neighbours that have one.
    The scene must therefore reach one pixel beyond the grid.
    """
    wider = pixels.window(-1, -1, pixels.rows + 2, pixels.columns + 2)
    x_edges, y_edges = _edges(scene, wider)
    pixel_count = wider.rows * wider.columns
    pixel_of = partial(cell_keys, x_edges=x_edges, y_edges=y_edges)
    keys, _, _ = scene.assign_to_units(pixel_of, pixel_count)
    order, starts = group_by_key(keys, pixel_count)
    has_return = np.diff(starts) > 0
    highest = np.zeros(pixel_count, np.float32)
    heights = scene.columns["height"].take(order)
    # The heights are sorted by pixel, so reduceat takes the maximum of each pixel's run.
    first_of_pixel = starts[:-1][has_return]
    highest[has_return] = metres(np.maximum.reduceat(heights, first_of_pixel).clip(0))
    highest, has_return = highest.reshape(wider.shape), has_return.reshape(wider.shape)

    # From here on, the rasters lose the extra pixel on each side.
    neighbours = _sum_3_by_3(has_return.astype(np.float32))
    is_scanned = scene.coverage.with_sparse_patches().is_scanned_at(*_centres(scene, pixels))
    can_fill = is_scanned.reshape(pixels.shape) & (neighbours > 0)
    mean = _sum_3_by_3(highest) / np.where(can_fill, neighbours, np.nan)
    return np.where(has_return[1:-1, 1:-1], highest[1:-1, 1:-1], mean)


def _sum_3_by_3(values: NDArray) -> NDArray:
    """Return the sum of each pixel and its eight neighbours, leaving out the outermost pixels."""
    rows = values[:-2] + values[1:-1] + values[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def _centres(scene: Scene, grid: Grid) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return x and y of each cell's centre, row after row, in the scene's frame."""
    x_edges, y_edges = _edges(scene, grid)
    x, y = np.meshgrid((x_edges[:-1] + x_edges[1:]) // 2, (y_edges[:-1] + y_edges[1:]) // 2)
    return x.ravel().astype(np.int32), y.ravel().astype(np.int32)


def _edges(scene: Scene, grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the edges of a grid's columns and those of its rows, in the scene's frame."""
    x_edges, y_edges = cell_edges(grid)
    return x_edges - scene.frame.left, y_edges - scene.frame.top
