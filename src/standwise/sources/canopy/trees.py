"""Find the single trees of canopy rasters, block by block.

A *block* is a square of pixels that is fixed to the CRS, so that no tile's edge moves it. Its
*checkpoint* is the file in the cache that holds its trees.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import shapely

from standwise.cloud import TICKS
from standwise.execution import Compute
from standwise.grid import Grid
from standwise.io.within import in_metres
from standwise.lidar.trees.search import TreeSearch
from standwise.notes import Note
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.canopy.sweep import blocks_on, sweep_blocks
from standwise.sources.found_trees import FoundTrees, save_trees, tree_columns

BLOCK_PIXELS = 1024
PIXELS_PER_WORKER = 8_000_000
"""Starting a process takes about as long as searching this many pixels."""
MAX_FINE_PIXEL_M = 1.25
"""Coarser pixels hide the tops of many trees."""


def find_raster_trees(
    mosaic: CanopyMosaic,
    search: TreeSearch,
    cache: Path,
    compute: Compute,
    land: shapely.Geometry | None = None,
) -> FoundTrees:
    """Find the trees of every block. Blocks that ``cache`` has are not searched again."""
    paths, searched_blocks = sweep_blocks(
        mosaic,
        {block: _with_margin(block) for block in blocks_on(_blocks(mosaic), land)},
        search_raster_block,
        search,
        cache,
        compute,
        activity="Finding trees",
        pixels_per_worker=PIXELS_PER_WORKER,
    )
    notes = []
    if mosaic.pixel_m > MAX_FINE_PIXEL_M:
        fact = f"Pixels of {mosaic.pixel_m:.3g} m show only the largest trees, and merge crowns."
        notes.append(Note(fact, "Use pixels of 1 m or less if you can.", is_caution=True))
    unit_m, checkpoints = mosaic.grid.unit_m, list(paths.values())
    land_m = None if land is None else in_metres(land, unit_m)
    return FoundTrees(mosaic.crs, unit_m, checkpoints, notes, searched_blocks, land_m)


def search_raster_block(
    search: TreeSearch, mosaic: CanopyMosaic, block: Grid, target: Path
) -> None:
    """Find and save the trees of a block."""
    from standwise.lidar.trees.detection import trees_in_raster

    pixels = _with_margin(block)
    trees = trees_in_raster(mosaic.heights(pixels), pixels, min_height_m=search.min_height_m)
    save_trees(target, [tree_columns(trees, pixels, search)], facts={})


def _with_margin(block: Grid) -> Grid:
    """Return a block with all the pixels that bear on its trees."""
    from standwise.lidar.trees.detection import margin_pixels

    return block.padded(margin_pixels(round(block.cell_m * TICKS)))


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
