"""Work through the blocks of canopy rasters, for their cells or for their trees.

A block's *checkpoint* is the file in the cache that holds its result. A stopped run finds the
finished ones again, and a changed tile outdates only those near it.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import shapely

from standwise.execution import Compute, Task, WorkerPool
from standwise.grid import Grid
from standwise.io.cache_claims import claiming
from standwise.io.checkpoints import is_intact
from standwise.io.files import file_names
from standwise.progress import announce, track
from standwise.sources.canopy.mosaic import CanopyMosaic
from standwise.sources.clouds.cache_keys import checkpoint_name, code_version
from standwise.sources.clouds.tasks import check_worker

Job = TypeVar("Job")
BlockWork = Callable[[Job, CanopyMosaic, Grid, Path], None]
"""Takes the settings, the rasters near a block, and the block, and saves its checkpoint."""


def blocks_on(
    blocks: Iterable[Grid], land: shapely.Geometry | None, rim_cells: int = 0
) -> list[Grid]:
    """Return the blocks that touch some land or its rim, or all of them if there is no land."""
    shapely.prepare(land)
    return [
        block
        for block in blocks
        if land is None or land.intersects(shapely.box(*block.padded(rim_cells).bounds))
    ]


def sweep_blocks(
    mosaic: CanopyMosaic,
    surroundings: Mapping[Grid, Grid],
    work: BlockWork[Job],
    job: Job,
    cache: Path,
    compute: Compute,
    *,
    activity: str,
    pixels_per_worker: int,
) -> tuple[dict[Grid, Path], int]:
    """Return the checkpoint of each block, and the number of those that had to be made.

    ``surroundings`` has each block with all the land that bears on it. Starting a process takes
    about as long as the work on ``pixels_per_worker``.
    """
    folder, paths, tasks, pixels = Path(cache).absolute() / "cells", {}, [], 0.0
    with claiming(folder, (tile.path for tile in mosaic.tiles)) as checkpoints:
        for block, land in surroundings.items():
            near = mosaic.near(land)
            path = paths[block] = folder / checkpoint_name(job, near.fingerprint, block)
            if not is_intact(path):
                label = f"{activity.lower()} in {file_names(tile.path for tile in near.tiles)}"
                tasks.append(Task(label, _do_block, (code_version(), work, job, near, block, path)))
                pixels += block.rows * block.columns * (block.cell_m / mosaic.pixel_m) ** 2
        if tasks:
            with WorkerPool(compute, int(pixels / pixels_per_worker)) as pool:
                for _ in track(pool.run(tasks), activity, len(tasks)):
                    pass
        checkpoints.update(paths.values())
    if reused_blocks := len(paths) - len(tasks):
        announce(f"Reused {reused_blocks:,} of {len(paths):,} blocks from an earlier run")
    return paths, len(tasks)


def _do_block(
    version: str, work: BlockWork[Job], job: Job, near: CanopyMosaic, block: Grid, target: Path
) -> None:
    """Do the work on a block, if the worker has the coordinator's code and sees its cache."""
    check_worker(version, target.parent)
    work(job, near, block, target)
