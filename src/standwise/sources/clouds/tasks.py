"""The functions that workers run: decoding a piece of a file, and measuring a block of cells.

A task is given paths and settings. It writes its bulky results to a file, atomically, and returns
only a summary, so that little passes between processes.

A *piece* is about a million returns of a file, and an *excerpt* is the part of a piece that lies
around the plots. A *block* is a square of cells about 500 m wide. A *tally* counts what happened to
the returns, and a *checkpoint* is a file in the cache. Boxes are in *ticks* of 0.1 mm, and a
*patch* is a square of 20 m.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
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
from standwise.io.remote.fetching import FetchError
from standwise.lidar.metrics import compute_metrics, fields_for
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.job import (
    BLOCK_REACH,
    GROUND_PIXEL_M,
    PULSE_PIXEL_M,
    Block,
    BlockLayout,
    CellJob,
    Excerpts,
    Footprint,
)
from standwise.sources.clouds.land import BlockLand

if TYPE_CHECKING:
    from standwise.lidar.merged_cloud import Piece
    from standwise.lidar.scene import Scene

WINDOW_BYTES = 5.5e8
"""A block is measured in *windows*, which are parts of it that need at most this much memory."""
MIN_WINDOW_M = 60
"""A window this small is not split further."""
IDLE_WORKER_BYTES = 3e8
BYTES_PER_RETURN = 70
"""The peak memory of measuring a window with every metric."""
EXTRA_BYTES_PER_GROUND_RETURN = 110
EXTRA_BYTES_PER_OVERLAPPING_RETURN = 50
"""Where files overlap, this much more is needed to find the duplicates."""

Excerpt = tuple[dict[str, NDArray], dict]
"""The arrays of the returns around the plots, and the facts ``tally`` and ``to_classify``. The
tally is that of the whole piece."""


def decode_piece(job: CellJob, file: LidarFile, piece: int, target: Path) -> Footprint:
    """Decode a piece of a file, save it at ``target`` sorted by place, and return its footprint.

    If the job has plots, the piece's excerpt for them is saved too.
    """
    check_worker(job.version, target.parent)
    with_intensity = job.excerpts is not None or "intensity" in fields_for(job.names)
    cloud, box, tally = _read_sorted(file, piece, with_intensity)
    if job.excerpts is not None:
        _cut_excerpt(cloud, tally, job.excerpts, file, piece)
    save_arrays(target, cloud_arrays(cloud))
    return Footprint(
        box,
        occupied=_blocks_near(cloud, job.layout, reach=0),
        reached=_blocks_near(cloud, job.layout, reach=BLOCK_REACH),
        tally=tally,
    )


def excerpt_piece(
    version: str, excerpts: Excerpts, file: LidarFile, piece: int, with_intensity: bool
) -> Excerpt:
    """Decode a piece of a file, and return the part of it that the plots need."""
    check_worker(version, excerpts.folder)
    cloud, _, tally = _read_sorted(file, piece, with_intensity)
    return _cut_excerpt(cloud, tally, excerpts, file, piece)


def excerpt_unless_damaged(
    version: str, excerpts: Excerpts, file: LidarFile, piece: int, with_intensity: bool
) -> Excerpt | None:
    """Return what ``excerpt_piece`` does, or None if the piece is damaged."""
    try:
        return excerpt_piece(version, excerpts, file, piece, with_intensity)
    except FetchError:
        raise
    except InputError:
        return None


def has_wrong_bounds(file: LidarFile) -> bool:
    """Return whether a sample of a file leaves its header's bounds. A damaged file gives False."""
    from standwise.io.las.points import has_returns_outside_bounds

    try:
        return has_returns_outside_bounds(file)
    except InputError:
        return False


def check_worker(version: str, folder: Path | None) -> None:
    """Refuse to work with other code than the coordinator's, or without access to its folder."""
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


def _read_sorted(
    file: LidarFile, piece: int, with_intensity: bool
) -> tuple[SortedCloud, Box | None, Counter[str]]:
    """Return the returns of a piece sorted into patches, their extent, and their tally."""
    from standwise.io.las.points import read_piece
    from standwise.lidar.grouping import sort_into_patches

    optional_columns = ["intensity"] if with_intensity else []
    if file.overlaps:
        # Time and intensity tell a duplicate from another return at the same place.
        optional_columns = ["intensity", "time"]
    points = read_piece(file, piece, optional_columns)
    # Returns outside the header's box would widen it.
    if points.box is not None and Box.around([points.box, file.box]) != file.box:
        points.tally["out_of_bounds"] = 1
    # A piece with no returns has no box, and any box will do for it.
    cloud = sort_into_patches(points.columns, points.box or Box(0, 0, 1, 1))
    return cloud, points.box, points.tally


def _cut_excerpt(
    cloud: SortedCloud, tally: Counter[str], excerpts: Excerpts, file: LidarFile, piece: int
) -> Excerpt:
    """Return the excerpt of a decoded piece, and save it if there is a cache."""
    from standwise.lidar.plots import excerpt

    # A piece with no ground returns will need its ground classified. One that is remote may need
    # it, and would then have to be fetched again.
    to_classify = excerpts.to_classify or not tally["ground"] or file.header.is_remote
    arrays = cloud_arrays(excerpt(cloud, excerpts.boxes, to_classify))
    facts = {"tally": dict(tally), "to_classify": to_classify}
    if path := excerpts.path(file, piece):
        save_checkpoint(path, arrays, facts)
    return arrays, facts


def _blocks_near(cloud: SortedCloud, layout: BlockLayout, reach: int) -> frozenset[Block]:
    """Return the blocks within ``reach`` ticks of any patch of a cloud.

    A block is wider than the reach, so it is enough to look up three by three points for each
    patch: its middle, and the limits of the reach on either side.
    """
    shifts = np.array([[-reach], [PATCH // 2], [PATCH + reach - 1]])
    shifted_rows = cell_of(cloud.patch_row * PATCH + shifts, layout.cell_m) // layout.side
    shifted_columns = cell_of(cloud.patch_column * PATCH + shifts, layout.cell_m) // layout.side
    blocks: set[Block] = set()
    for rows, columns in product(shifted_rows.tolist(), shifted_columns.tolist()):
        blocks.update(zip(rows, columns, strict=True))
    return frozenset(blocks)


def measure_block(
    job: CellJob,
    block: Block,
    saved_pieces: Sequence[tuple[Provenance, Path]],
    target: Path,
    land: BlockLand | None = None,
) -> Counter[str]:
    """Measure a block from the decoded pieces that reach it, and return its tally.

    The checkpoint at ``target`` gets the arrays ``cells``, which numbers the cells with data row
    after row, and ``values``, which is metrics by those cells. It also gets each surface, and
    the ``pulses`` and the ``ground`` if the job keeps them. With ``land``, only its cells count.
    """
    check_worker(job.version, target.parent)
    grid = job.layout.grid(block)
    pieces = [(provenance, partial(load_cloud, path)) for provenance, path in saved_pieces]
    values = np.full((len(job.names), *grid.shape), np.nan, np.float32)
    has_data = np.zeros(grid.shape, np.bool_)
    pixels = pixel_grid(grid, job.surfaces.pixel_m)
    surfaces = {name: np.full(pixels.shape, np.nan, np.float32) for name in job.surfaces.names}
    kept = _no_pulses(job, grid)
    tally: Counter[str] = Counter()
    for window in block_windows(land.grid if land else grid, pieces, job.memory_gb):
        scene = block_scene(pieces, Box.of_grid(window).padded(job.margin), job, land)
        window_pixels = pixel_grid(window, pixels.cell_m)
        if window_pixels.rows and window_pixels.columns:  # A thin window may hold no pixel.
            for name, surface in surfaces.items():
                surface[pixels.slices(window_pixels)] = _surface(scene, name, window_pixels)
        _keep_pulses(scene, window, grid, kept)
        rows, columns = grid.slices(window)
        is_wanted = land.is_wanted[land.grid.slices(window)] if land else None
        window_values, window_has_data, window_tally = _measure_window(
            scene, window, job, is_wanted
        )
        values[:, rows, columns], has_data[rows, columns] = window_values, window_has_data
        tally += window_tally
        del scene  # This frees the returns before those of the next window are loaded.
    if land is not None:
        _blank_beyond(land, grid, pixels, surfaces, kept)
    cells = np.flatnonzero(has_data)
    arrays: dict[str, NDArray] = {
        "cells": cells,
        "values": values.reshape(-1, has_data.size)[:, cells],
    }
    arrays |= {job.surfaces.key(name): surface for name, surface in surfaces.items()}
    arrays |= kept
    tally["cells"] = len(cells)
    save_checkpoint(target, arrays, {"names": job.names, "tally": dict(tally)})
    return tally


def block_scene(
    pieces: Sequence["Piece"], box: Box, job: CellJob, land: BlockLand | None
) -> "Scene":
    """Return the scene of a box, after reading any spare files that its classified ground needs."""
    from standwise.lidar.scene import build_scene

    scene = build_scene(pieces, box, job.rule)
    spare, windows = land.spare_for(scene) if land else ([], np.empty(0, np.int64))
    if not spare:
        return scene
    del scene
    further = []
    for file in spare:
        for piece in range(file.header.piece_count):
            cloud, _, _ = _read_sorted(file, piece, with_intensity=False)
            is_needed = np.zeros(len(cloud.columns["x"]), np.bool_)
            for run in chain.from_iterable(cloud.runs(Box(*edges)) for edges in windows.tolist()):
                is_needed[run] = True
            # The cloud is in memory already, so loading it is only a shallow copy.
            further.append((file.provenance, partial(replace, cloud.subset(is_needed))))
    return build_scene([*pieces, *further], box, job.rule)


def _blank_beyond(
    land: BlockLand,
    grid: Grid,
    pixels: Grid,
    surfaces: dict[str, NDArray],
    kept: dict[str, NDArray],
) -> None:
    """Erase a block's fine rasters outside the wanted cells, where only some returns were read."""
    from standwise.lidar.pulses import NO_PULSE

    for surface in surfaces.values():
        surface[~land.holds_pixels(pixels)] = np.nan
    blanks = {"pulses": (PULSE_PIXEL_M, NO_PULSE), "ground": (GROUND_PIXEL_M, np.nan)}
    for name, raster in kept.items():
        pixel_m, blank = blanks[name]
        raster[~land.holds_pixels(pixel_grid(grid, pixel_m))] = blank


def _measure_window(
    scene: "Scene", window: Grid, job: CellJob, is_wanted: NDArray[np.bool_] | None
) -> tuple[NDArray, NDArray, Counter[str]]:
    """Return a window's metrics by rows by columns, which of its cells have data, and its tally."""
    from standwise.lidar.cells import cell_returns

    returns, has_data, tally = cell_returns(scene, window, fields_for(job.names), is_wanted)
    values = compute_metrics(returns, job.names, job.options)
    return values.T.reshape(-1, *window.shape), has_data.reshape(window.shape), tally


def _surface(scene: "Scene", name: str, pixels: Grid) -> NDArray:
    """Return the terrain or the canopy height on some pixels."""
    from standwise.lidar.cells import canopy_surface, terrain_surface

    return terrain_surface(scene, pixels) if name == "terrain" else canopy_surface(scene, pixels)


def _no_pulses(job: CellJob, grid: Grid) -> dict[str, NDArray]:
    """Return the empty rasters of a block's ``pulses`` and ``ground``, if the job keeps them."""
    if not job.keeps_pulses:
        return {}
    from standwise.lidar.pulses import NO_PULSE

    kept: dict[str, NDArray] = {
        "pulses": np.full(pixel_grid(grid, PULSE_PIXEL_M).shape, NO_PULSE, np.int16)
    }
    if job.rule.normalise:
        kept["ground"] = np.full(pixel_grid(grid, GROUND_PIXEL_M).shape, np.nan, np.float32)
    return kept


def _keep_pulses(scene: "Scene", window: Grid, grid: Grid, kept: dict[str, NDArray]) -> None:
    """Fill one window of the rasters that ``_no_pulses`` gave."""
    for name, raster in kept.items():
        from standwise.lidar.cells import terrain_surface
        from standwise.lidar.pulses import pulse_heights_cm

        pixel_m, draw = (
            (PULSE_PIXEL_M, pulse_heights_cm)
            if name == "pulses"
            else (GROUND_PIXEL_M, terrain_surface)
        )
        pixels = pixel_grid(window, pixel_m)
        if pixels.rows and pixels.columns:
            raster[pixel_grid(grid, pixel_m).slices(pixels)] = draw(scene, pixels)


def pixel_grid(grid: Grid, pixel_m: float) -> Grid:
    """Return the grid of the pixels whose centres lie in a grid of cells."""
    # Moved by just under half a pixel, each edge falls in the first pixel whose centre is past it.
    edges = np.array(Box.of_grid(grid)) + round(pixel_m * TICKS / 2) - 1
    west, top, east, bottom = cell_of(edges, pixel_m).tolist()
    return Grid(grid.crs, pixel_m, west, -top, bottom - top, east - west, grid.unit_m)


def block_windows(
    grid: Grid, pieces: Sequence["Piece"], memory_gb: float, margin: int = 0
) -> Iterator[Grid]:
    """Yield windows of a grid, halving it until the returns in and around each fit in memory.

    A window with no returns near it is left out. ``margin`` is the width in ticks of the land
    around a window that is measured with it.
    """
    needed_bytes = _bytes_needed(pieces, Box.of_grid(grid).padded(REACH + margin))
    free_bytes = memory_gb * 1e9 - IDLE_WORKER_BYTES
    longer_side = max(grid.shape)
    can_split = longer_side > 1 and longer_side * grid.cell_m > MIN_WINDOW_M
    # Split a window that exceeds either limit. Refuse one that cannot be split only if it exceeds
    # both, as a worker is always allowed WINDOW_BYTES.
    if can_split and needed_bytes > min(free_bytes, WINDOW_BYTES):
        for half in _halves(grid):
            yield from block_windows(half, pieces, memory_gb, margin)
    elif needed_bytes > max(free_bytes, WINDOW_BYTES):
        needed_gb = (needed_bytes + IDLE_WORKER_BYTES) / 1e9
        raise InputError(
            f"The lidar is so dense that measuring it takes {needed_gb:.1f} GB "
            f"for each worker, and there is {memory_gb:.1f} GB. Use fewer --workers, more "
            "--memory or smaller cells, or thin the returns."
        )
    elif needed_bytes:
        yield grid


def _halves(grid: Grid) -> tuple[Grid, Grid]:
    """Split a grid across its longer side."""
    rows, columns = grid.shape
    half = max(rows, columns) // 2
    if rows >= columns:
        return grid.window(0, 0, half, columns), grid.window(half, 0, rows - half, columns)
    return grid.window(0, 0, rows, half), grid.window(0, half, rows, columns - half)


def _bytes_needed(pieces: Sequence["Piece"], box: Box) -> int:
    """Return an estimate of the memory that it takes to measure the returns in a box."""
    needed_bytes = 0
    for _, load in pieces:
        cloud = load()
        bytes_per_return = BYTES_PER_RETURN
        if "time" in cloud.columns:  # Times are decoded only where files or acquisitions overlap.
            bytes_per_return += EXTRA_BYTES_PER_OVERLAPPING_RETURN
        for run in cloud.runs(box):
            kinds = cloud.columns["kind"][run]
            ground_count = int(np.count_nonzero(kinds & GROUND))
            needed_bytes += bytes_per_return * len(kinds)
            needed_bytes += EXTRA_BYTES_PER_GROUND_RETURN * ground_count
    return needed_bytes
