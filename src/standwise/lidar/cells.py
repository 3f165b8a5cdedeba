"""The returns of a scene as the cells of a grid, and as fine surfaces."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import cell_edges
from standwise.grid import Grid
from standwise.lidar.ground import NO_GROUND, ground_under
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
    keys = cell_keys(scene.columns["x"], scene.columns["y"], across, down)
    groundless, tally = scene.screen(keys, grid.rows * grid.columns)
    order, starts = group(keys, grid.rows * grid.columns)
    counts = np.diff(starts)
    scanned = scene.coverage.allowing_thin().shares(across, down).ravel()
    usable = scanned * counts / np.maximum(counts + groundless, 1)
    has_data = usable >= LEAST_SCANNED
    is_edge = scanned < LEAST_SCANNED
    tally["edge_cells"] = int(np.count_nonzero(is_edge & (counts + groundless > 0)))
    tally["groundless_cells"] = int(np.count_nonzero(~has_data & ~is_edge & (groundless > 0)))
    x, y = np.meshgrid((across[:-1] + across[1:]) / 2, (down[:-1] + down[1:]) / 2)
    area_m2 = np.where(counts > 0, usable, 1) * grid.cell_area_m2
    return scene.returns(order, starts, area_m2, (x.ravel(), y.ravel()), fields), has_data, tally


def terrain_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """The elevation of the ground at the centre of each scanned pixel."""
    assert scene.surface is not None
    middles = ((edges[:-1] + edges[1:]) // 2 for edges in _edges(scene, pixels))
    x, y = (axis.ravel().astype(np.int32) for axis in np.meshgrid(*middles))
    ground = ground_under(scene.surface, x, y)
    known = (ground != NO_GROUND) & scene.coverage.allowing_thin().at(x, y)
    return np.where(known, metres(ground), np.float32(np.nan)).reshape(pixels.shape)


def canopy_surface(scene: Scene, pixels: Grid) -> NDArray[np.float32]:
    """The height of the highest return in each pixel, and not below zero."""
    keys = cell_keys(scene.columns["x"], scene.columns["y"], *_edges(scene, pixels))
    scene.screen(keys, pixels.rows * pixels.columns)
    order, starts = group(keys, pixels.rows * pixels.columns)
    filled = np.diff(starts) > 0
    highest = np.maximum.reduceat(scene.columns["height"].take(order), starts[:-1][filled])
    surface = np.full(len(filled), np.nan, np.float32)
    surface[filled] = metres(np.maximum(highest, 0))
    return surface.reshape(pixels.shape)


def _edges(scene: Scene, grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    across, down = cell_edges(grid)
    return across - scene.frame.left, down - scene.frame.top
