"""The function that a worker runs to find the single trees of one block of point clouds.

A *block* is searched in *windows* that fit in memory, each with a margin of returns around it. A
*tally* counts what happened to the returns. Boxes are in *ticks* of 0.1 mm.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import TICKS, Box, Provenance
from standwise.grid import Grid
from standwise.io.arrays import load_cloud
from standwise.io.checkpoints import Arrays
from standwise.lidar.trees.search import TreeSearch
from standwise.sources.clouds.job import Block, CellJob
from standwise.sources.clouds.land import BlockLand
from standwise.sources.clouds.tasks import block_scene, block_windows, check_worker
from standwise.sources.found_trees import save_trees, tree_columns

if TYPE_CHECKING:
    from standwise.lidar.merged_cloud import Piece
    from standwise.lidar.scene import Scene


def search_block(
    job: CellJob,
    block: Block,
    saved_pieces: Sequence[tuple[Provenance, Path]],
    target: Path,
    land: BlockLand | None = None,
) -> Counter[str]:
    """Find a block's trees in the decoded pieces that reach it, save them, and return its tally."""
    assert job.trees is not None
    check_worker(job.version, target.parent)
    pieces = [(provenance, partial(load_cloud, path)) for provenance, path in saved_pieces]
    margin = job.margin
    found: list[Arrays] = []
    tally: Counter[str] = Counter()
    grid = _part_with_returns(job.layout.grid(block), pieces)
    wanted = grid.intersection(land.grid) if land else grid
    for window in block_windows(wanted, pieces, job.memory_gb, margin) if wanted else ():
        box = Box.of_grid(window)
        scene = block_scene(pieces, box.padded(margin), job, land)
        tally += _tally_within(scene, box, land)
        found.append(_scene_trees(scene, box.padded(margin), job.trees))
        del scene  # This frees the returns before those of the next window are loaded.
    save_trees(target, found, {"names": [], "tally": dict(tally)})
    return tally


def _part_with_returns(grid: Grid, pieces: Sequence["Piece"]) -> Grid:
    """Return the cells of a block that the pieces span, which spares the edge of a survey work."""
    block = Box.of_grid(grid)
    returns = Box.around(Box(*map(int, load().extent)) for _, load in pieces)
    left, top = max(block.left, returns.left), max(block.top, returns.top)
    right, bottom = min(block.right, returns.right), min(block.bottom, returns.bottom)
    return Box(left, top, right, bottom).grid(grid.cell_m)


def _tally_within(scene: "Scene", box: Box, land: BlockLand | None) -> Counter[str]:
    """Return the tally of the returns in a box and on the land, and count its scanned pixels."""
    from standwise.lidar.coverage import PIXEL

    frame, inner = scene.frame, box.seen_from(scene.frame)

    def unit_of(x: NDArray, y: NDArray) -> NDArray[np.int8]:
        # The whole box is one unit, whose number is 0. A point outside it gets -1.
        is_inside = inner.holds(x, y)
        if land is not None:
            is_inside &= land.holds(x + np.int64(frame.left), y + np.int64(frame.top))
        return is_inside.view(np.int8) - 1

    _, _, tally = scene.assign_to_units(unit_of, 1)
    is_scanned = scene.coverage.scanned[_pixels_of(inner)]
    if land is not None:
        is_scanned = is_scanned & land.holds_pixels(box.grid(PIXEL / TICKS))
    tally["scanned_pixels"] = int(np.count_nonzero(is_scanned))
    return tally


def _scene_trees(scene: "Scene", box: Box, search: TreeSearch) -> Arrays:
    """Return the columns of a window's trees, given the scene of its box with the margin."""
    from standwise.lidar.trees.detection import CLOUD_PIXEL, trees_in_cloud

    inner = box.seen_from(scene.frame)
    trees = trees_in_cloud(
        x=scene.columns["x"] - np.int32(inner.left),
        y=scene.columns["y"] - np.int32(inner.top),
        height=scene.columns["height"],
        is_scanned=scene.coverage.with_sparse_patches().scanned[_pixels_of(inner)],
        box=box,
        min_height_m=search.min_height_m,
        ceiling=scene.ceiling,
    )
    return tree_columns(trees, box.grid(CLOUD_PIXEL / TICKS), search)


def _pixels_of(box: Box) -> tuple[slice, slice]:
    """Return the rows and the columns of a scene's coverage that a box in its frame covers."""
    from standwise.lidar.coverage import PIXEL

    left, top, right, bottom = (edge // PIXEL for edge in box)
    return slice(top, bottom), slice(left, right)
