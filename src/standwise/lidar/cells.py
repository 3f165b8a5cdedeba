"""The returns of a scene as the cells of a grid, and as fine surfaces."""

from collections import Counter
from collections.abc import Collection
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import cell_edges
from standwise.grid import Grid
from standwise.lidar.ground import NO_GROUND
from standwise.lidar.grouping import cell_keys, group
from standwise.lidar.scene import Scene, metres
from standwise.returns import Returns

LEAST_SCANNED = 0.5


def cell_returns(
    scene: Scene, grid: Grid, fields: Collection[str]
) -> tuple[Returns, NDArray[np.bool_], Counter[str]]:
    """A unit for each cell, row after row; which of them are scanned enough; and what was dropped.

    The part of a cell whose returns have no ground counts as unscanned.
    """
    across, down = _edges(scene, grid)
    unit_of = partial(cell_keys, across=across, down=down)
    keys, groundless, tally = scene.screen(unit_of, grid.rows * grid.columns)
    order, starts = group(keys, grid.rows * grid.columns)
    counts = np.diff(starts)
    scanned = scene.coverage.allowing_thin().shares(across, down).ravel()
    usable = scanned * counts / np.maximum(counts + groundless, 1)
    has_data = usable >= LEAST_SCANNED
    is_edge = scanned < LEAST_SCANNED
    tally["edge_cells"] = int(np.count_nonzero(is_edge & (counts + groundless > 0)))
    tally["groundless_cells"] = int(np.count_nonzero(~has_data & ~is_edge & (groundless > 0)))
    area_m2 = np.where(counts > 0, usable, 1) * grid.cell_area_m2
    return scene.returns(order, starts, area_m2, _centres(scene, grid), fields), has_data, tally


def terrain_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """The elevation of the ground at the centre of each scanned pixel."""
    assert scene.terrain is not None
    x, y = _centres(scene, pixels)
    ground = scene.terrain(x, y)
    known = (ground != NO_GROUND) & scene.coverage.allowing_thin().at(x, y)
    return np.where(known, metres(ground), np.float32(np.nan)).reshape(pixels.shape)


def canopy_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """The highest return in each pixel, and not below zero. The scene must reach a pixel further.

    A scanned pixel with no return takes the mean of those of its eight neighbours that have one.
    """
    wider = pixels.window(-1, -1, pixels.rows + 2, pixels.columns + 2)
    across, down = _edges(scene, wider)
    keys, _, _ = scene.screen(
        partial(cell_keys, across=across, down=down), wider.rows * wider.columns
    )
    order, starts = group(keys, wider.rows * wider.columns)
    filled = np.diff(starts) > 0
    highest = np.zeros(len(filled), np.float32)
    heights = scene.columns["height"].take(order)
    highest[filled] = metres(np.maximum.reduceat(heights, starts[:-1][filled]).clip(0))
    highest, filled = highest.reshape(wider.shape), filled.reshape(wider.shape)
    neighbours = _sum_of_nine(filled.astype(np.float32))
    scanned = scene.coverage.allowing_thin().at(*_centres(scene, pixels)).reshape(pixels.shape)
    mean = _sum_of_nine(highest) / np.where(scanned & (neighbours > 0), neighbours, np.nan)
    return np.where(filled[1:-1, 1:-1], highest[1:-1, 1:-1], mean)


def _sum_of_nine(values: NDArray) -> NDArray:
    rows = values[:-2] + values[1:-1] + values[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def _centres(scene: Scene, grid: Grid) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    x, y = np.meshgrid(*((edges[:-1] + edges[1:]) // 2 for edges in _edges(scene, grid)))
    return x.ravel().astype(np.int32), y.ravel().astype(np.int32)


def _edges(scene: Scene, grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    across, down = cell_edges(grid)
    return across - scene.frame.left, down - scene.frame.top
