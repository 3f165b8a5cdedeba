"""Find the single trees of canopy rasters, block by block.

A *block* is a square of pixels that is fixed to the CRS, so that no tile's edge moves it. Its
*checkpoint* is the file in the cache that holds its trees.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

from standwise.cloud import TICKS
from standwise.execution import Compute, Task, WorkerPool
from standwise.grid import Grid
from standwise.io.cache_claims import claiming
from standwise.io.checkpoints import is_intact
from standwise.io.files import file_names
from standwise.lidar.trees.search import TreeSearch
from standwise.notes import Note
from standwise.progress import announce, track
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.clouds.cache_keys import checkpoint_name, code_version
from standwise.sources.clouds.tasks import check_worker
from standwise.sources.found_trees import FoundTrees, save_trees, tree_columns

BLOCK_PIXELS = 1024
BLOCKS_PER_WORKER = 6
"""Starting a process takes about as long as searching this many blocks."""
MAX_FINE_PIXEL_M = 1.25
"""Coarser pixels hide the tops of many trees."""


def find_raster_trees(
    mosaic: CanopyMosaic, search: TreeSearch, cache: Path, compute: Compute
) -> FoundTrees:
    """Find the trees of every block. Blocks that ``cache`` has are not searched again."""
    from standwise.lidar.trees.detection import margin_pixels

    folder, margin = Path(cache).absolute() / "cells", margin_pixels(round(mosaic.pixel_m * TICKS))
    paths, tasks = [], []
    with claiming(folder, (tile.path for tile in mosaic.tiles)) as checkpoints:
        for block in _blocks(mosaic):
            pixels = block.padded(margin)
            near = mosaic.near(pixels)
            paths.append(folder / checkpoint_name(search, near.fingerprint, block))
            if not is_intact(paths[-1]):
                label = f"finding the trees of {file_names(tile.path for tile in near.tiles)}"
                arguments = (code_version(), search, near, pixels, paths[-1])
                tasks.append(Task(label, search_raster_block, arguments))
        if tasks:
            with WorkerPool(compute, len(tasks) // BLOCKS_PER_WORKER) as pool:
                for _ in track(pool.run(tasks), "Finding trees", len(tasks)):
                    pass
        checkpoints.update(paths)
    if reused_blocks := len(paths) - len(tasks):
        announce(f"Reused {reused_blocks:,} of {len(paths):,} blocks from an earlier run")
    notes = []
    if mosaic.pixel_m > MAX_FINE_PIXEL_M:
        fact = f"Pixels of {mosaic.pixel_m:.3g} m show only the largest trees, and merge crowns."
        notes.append(Note(fact, "Use pixels of 1 m or less if you can.", is_caution=True))
    return FoundTrees(mosaic.crs, mosaic.grid.unit_m, paths, notes, len(tasks))


def search_raster_block(
    version: str, search: TreeSearch, mosaic: CanopyMosaic, pixels: Grid, target: Path
) -> None:
    """Find and save the trees of a block. ``pixels`` is the block with its margin."""
    from standwise.lidar.trees.detection import trees_in_raster

    check_worker(version, target.parent)
    trees = trees_in_raster(mosaic.heights(pixels), pixels, min_height_m=search.min_height_m)
    save_trees(target, [tree_columns(trees, pixels, search)], facts={})


def _blocks(mosaic: CanopyMosaic) -> list[Grid]:
    """Return the blocks that any tile meets, from north to south, cut to the mosaic's extent."""
    side, grid = BLOCK_PIXELS, mosaic.grid
    corners: set[tuple[int, int]] = set()  # as pixels south and east of the grid's origin
    for tile in mosaic.tiles:
        window = mosaic.window_over(tile.bounds)
        tops = range(-window.north // side * side, window.rows - window.north, side)
        lefts = range(window.west // side * side, window.west + window.columns, side)
        corners.update(product(tops, lefts))
    blocks = []
    for top, left in sorted(corners):
        north, west = min(-top, grid.north), max(left, grid.west)
        south = max(-top - side, grid.north - grid.rows)
        east = min(left + side, grid.west + grid.columns)
        blocks.append(
            replace(grid, west=west, north=north, rows=north - south, columns=east - west)
        )
    return blocks
