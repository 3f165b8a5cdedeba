"""Find the single trees of point clouds, in the same sweep over the files as measures cells."""

from pathlib import Path

from standwise.execution import Compute
from standwise.io.las.catalog import Catalog
from standwise.io.within import in_metres
from standwise.lidar.metrics import MetricOptions
from standwise.lidar.trees.search import TreeSearch
from standwise.notes import Note
from standwise.sources.clouds.cache_keys import code_version
from standwise.sources.clouds.cells import sweep_lidar
from standwise.sources.clouds.job import BlockLayout, CellJob, Surfaces
from standwise.sources.found_trees import FoundTrees

WINDOW_STEP_M = 20
"""Blocks are split into windows at multiples of this. With it, blocks are exactly 500 m wide and
end where the squares of ground classification do, so that the margins stay within their reach."""
PIXELS_PER_M2 = 4
MIN_RETURNS_PER_M2 = 0.7
"""The detector has not been checked on sparser lidar."""


def find_cloud_trees(
    catalog: Catalog, search: TreeSearch, cache: Path, compute: Compute
) -> FoundTrees:
    """Find the trees of every block. Blocks that ``cache`` has are not searched again."""
    job = CellJob(
        layout=BlockLayout.for_cells(WINDOW_STEP_M),
        names=(),
        options=MetricOptions(),
        rule=catalog.rule,
        surfaces=Surfaces(),
        excerpts=None,
        memory_gb=0,  # This is set once the number of workers is known.
        version=code_version(),
        trees=search,
    )
    sweep, searched_blocks, notes = sweep_lidar(catalog, job, Path(cache).absolute(), compute)
    density = PIXELS_PER_M2 * sweep.tally["seen"] / max(sweep.tally["scanned_pixels"], 1)
    if density < MIN_RETURNS_PER_M2:
        fact = (
            f"The lidar has only {density:.2g} returns per m², so only wide crowns are told apart, "
            "and most tops are lower than their trees."
        )
        notes.append(Note(fact, is_caution=True))
    checkpoints = [path for _, path in sorted(sweep.entries.items())]
    land_m = None if catalog.land is None else in_metres(catalog.land, catalog.unit_m)
    return FoundTrees(catalog.crs, catalog.unit_m, checkpoints, notes, searched_blocks, land_m)
