"""What workers do. They get paths and settings, write atomically, and return a receipt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import GROUND, PATCH, REACH, TICKS, Box, Provenance, SortedCloud, cell_of
from standwise.errors import InputError, StandwiseError
from standwise.grid import Grid
from standwise.io.arrays import cloud_arrays, load_cloud, save_arrays
from standwise.io.checkpoints import save_checkpoint
from standwise.io.las.catalog import LidarFile
from standwise.lidar.metrics import compute_metrics, fields_for
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.job import (
    BLOCK_REACH,
    Block,
    BlockLayout,
    CellJob,
    Excerpts,
    Footprint,
)

if TYPE_CHECKING:
    from standwise.lidar.merged_cloud import Piece
    from standwise.lidar.scene import Scene

WINDOW_BYTES = 5.5e8
IDLE_BYTES = 3e8
# The peak of measuring a window with every metric, and the extra for ground and for finding copies.
BYTES_PER_RETURN, BYTES_PER_GROUND, BYTES_PER_OVERLAP = 70, 110, 50
SMALLEST_WINDOW_M = 60

Excerpt = tuple[dict[str, NDArray], dict]
"""The arrays of a cloud, and the tally of the piece that it was cut from."""


def decode_piece(job: CellJob, file: LidarFile, piece: int, target: Path) -> Footprint:
    """Sort a piece of a file by place, and set it aside for the blocks."""
    _check_worker(job.version, target.parent)
    intensity = job.excerpts is not None or "intensity" in fields_for(job.names)
    cloud, box, tally = _decode(file, piece, intensity)
    if job.excerpts is not None:
        _cut_excerpt(cloud, tally, job.excerpts, file, piece)
    save_arrays(target, cloud_arrays(cloud))
    own, near = (_blocks_near(cloud, job.layout, reach) for reach in (0, BLOCK_REACH))
    return Footprint(box, own, near, tally)


def excerpt_piece(
    version: str, excerpts: Excerpts, file: LidarFile, piece: int, intensity: bool
) -> Excerpt:
    _check_worker(version, excerpts.folder)
    cloud, _, tally = _decode(file, piece, intensity)
    return _cut_excerpt(cloud, tally, excerpts, file, piece)


def excerpt_if_sound(
    version: str, excerpts: Excerpts, file: LidarFile, piece: int, intensity: bool
) -> Excerpt | None:
    """For a file that the plots should not need, whose damage is therefore no matter."""
    try:
        return excerpt_piece(version, excerpts, file, piece, intensity)
    except InputError:
        return None


def has_wrong_bounds(file: LidarFile) -> bool:
    from standwise.io.las.points import has_returns_outside_bounds

    try:
        return has_returns_outside_bounds(file)
    except InputError:
        return False


def _check_worker(version: str, folder: Path | None) -> None:
    if version != code_version():
        raise StandwiseError(
            f"A worker has Standwise {code_version()}, but this run has {version}. Install the "
            "same version everywhere, and start the workers again."
        )
    if folder is not None and not folder.is_dir():
        raise StandwiseError(
            f"A worker cannot see the folder {folder}. On a cluster, put the output on storage "
            "that every machine has at the same path. Give each run its own output folder."
        )


def _decode(
    file: LidarFile, piece: int, intensity: bool
) -> tuple[SortedCloud, Box | None, Counter[str]]:
    from standwise.io.las.points import read_piece
    from standwise.lidar.grouping import sort_into_patches

    # Where files overlap, time and intensity tell a copy from another return at the same place.
    optional = ["intensity", "time"] if file.overlaps else ["intensity"] if intensity else []
    points = read_piece(file, piece, optional)
    if points.box is not None and Box.around([points.box, file.box]) != file.box:
        points.tally["out_of_bounds"] = 1
    return (
        sort_into_patches(points.columns, points.box or Box(0, 0, 1, 1)),
        points.box,
        points.tally,
    )


def _cut_excerpt(
    cloud: SortedCloud, tally: Counter[str], excerpts: Excerpts, file: LidarFile, piece: int
) -> Excerpt:
    from standwise.lidar.plots import excerpt

    to_classify = excerpts.to_classify or not tally["ground"]
    arrays = cloud_arrays(excerpt(cloud, excerpts.boxes, to_classify))
    facts = {"tally": dict(tally), "to_classify": to_classify}
    if path := excerpts.path(file, piece):
        save_checkpoint(path, arrays, facts)
    return arrays, facts


def _blocks_near(cloud: SortedCloud, layout: BlockLayout, reach: int) -> frozenset[Block]:
    """A block is wider than the reach, so nine points around a patch find every block."""
    shifts = np.array([[-reach], [PATCH // 2], [PATCH + reach - 1]])
    rows, columns = (
        (cell_of(patch * PATCH + shifts, layout.cell_m) // layout.side).tolist()
        for patch in (cloud.patch_row, cloud.patch_column)
    )
    return frozenset().union(*(zip(*corner, strict=True) for corner in product(rows, columns)))


def measure_block(
    job: CellJob, block: Block, pieces: Sequence[tuple[Provenance, Path]], target: Path
) -> Counter[str]:
    """Write a block's metrics and surfaces to the cache."""
    from standwise.lidar.scene import build_scene

    _check_worker(job.version, target.parent)
    grid = job.layout.grid(block)
    parts = [(source, partial(load_cloud, path)) for source, path in pieces]
    values = np.full((len(job.names), *grid.shape), np.nan, np.float32)
    has_data = np.zeros(grid.shape, np.bool_)
    pixels = pixel_grid(grid, job.surfaces.pixel_m)
    surfaces = {name: np.full(pixels.shape, np.nan, np.float32) for name in job.surfaces.names}
    margin = round(2 * pixels.cell_m * TICKS) if surfaces else 0
    tally: Counter[str] = Counter()
    for window in _windows(grid, parts, job.memory_gb):
        box = Box.of_grid(window).padded(margin)
        scene = build_scene(parts, box, job.rule)
        for name, surface in surfaces.items():
            _draw(scene, name, pixel_grid(window, pixels.cell_m), pixels, surface)
        place = _place(window, grid)
        values[:, *place], has_data[place], counted = _measure(scene, window, job)
        tally += counted
        del scene
    cells = np.flatnonzero(has_data)
    arrays: dict[str, NDArray] = {
        "cells": cells,
        "values": values.reshape(-1, has_data.size)[:, cells],
    }
    arrays |= {job.surfaces.key(name): surface for name, surface in surfaces.items()}
    tally["cells"] = len(cells)
    save_checkpoint(target, arrays, {"names": job.names, "tally": dict(tally)})
    return tally


def _measure(scene: "Scene", window: Grid, job: CellJob) -> tuple[NDArray, NDArray, Counter[str]]:
    from standwise.lidar.cells import cell_returns

    returns, has_data, tally = cell_returns(scene, window, fields_for(job.names))
    values = compute_metrics(returns, job.names, job.options)
    return values.T.reshape(-1, *window.shape), has_data.reshape(window.shape), tally


def _draw(scene: "Scene", name: str, part: Grid, pixels: Grid, surface: NDArray) -> None:
    from standwise.lidar.cells import canopy_surface, terrain_surface

    if part.rows and part.columns:
        draw = terrain_surface if name == "terrain" else canopy_surface
        surface[_place(part, pixels)] = draw(scene, part)


def pixel_grid(grid: Grid, pixel_m: float) -> Grid:
    """The pixels whose centres are in a grid."""
    edges = np.array(Box.of_grid(grid)) + round(pixel_m * TICKS / 2) - 1
    west, top, east, bottom = cell_of(edges, pixel_m).tolist()
    return Grid(grid.crs, pixel_m, west, -top, bottom - top, east - west, grid.unit_m)


def _place(window: Grid, grid: Grid) -> tuple[slice, slice]:
    row, column = grid.north - window.north, window.west - grid.west
    return slice(row, row + window.rows), slice(column, column + window.columns)


def _windows(grid: Grid, parts: Sequence["Piece"], memory_gb: float) -> Iterator[Grid]:
    """Halve a block until the returns of each part, and those around it, fit in memory."""
    needed = _bytes_needed(parts, Box.of_grid(grid).padded(REACH))
    room = memory_gb * 1e9 - IDLE_BYTES
    longest = max(grid.shape)
    can_split = longest > 1 and longest * grid.cell_m > SMALLEST_WINDOW_M
    if can_split and needed > min(room, WINDOW_BYTES):
        half = longest // 2
        if grid.rows >= grid.columns:
            halves = (0, 0, half, grid.columns), (half, 0, grid.rows - half, grid.columns)
        else:
            halves = (0, 0, grid.rows, half), (0, half, grid.rows, grid.columns - half)
        for window in halves:
            yield from _windows(grid.window(*window), parts, memory_gb)
    elif needed > max(room, WINDOW_BYTES):
        raise InputError(
            f"The lidar is so dense that measuring it takes {(needed + IDLE_BYTES) / 1e9:.1f} GB "
            f"for each worker, and there is {memory_gb:.1f} GB. Use fewer --workers, more "
            "--memory or smaller cells, or thin the returns."
        )
    elif needed:
        yield grid


def _bytes_needed(parts: Sequence["Piece"], box: Box) -> int:
    needed = 0
    for _, load in parts:
        cloud = load()
        each = BYTES_PER_RETURN + BYTES_PER_OVERLAP * ("time" in cloud.columns)
        for kinds in (cloud.columns["kind"][run] for run in cloud.runs(box)):
            needed += each * len(kinds) + BYTES_PER_GROUND * int(np.count_nonzero(kinds & GROUND))
    return needed
