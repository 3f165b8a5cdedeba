"""The single trees of a survey, as they are kept in the cache.

Trees are found block by block, and each block's *checkpoint* has an array for each of ``COLUMNS``.
If the crowns were outlined, it also has their well-known binary (WKB), joined into one array.
Coordinates are in metres, whatever the unit of the CRS.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from standwise.grid import Grid
from standwise.io.checkpoints import Arrays, load_finished_block, save_checkpoint
from standwise.lidar.trees.search import TreeSearch
from standwise.notes import Note

if TYPE_CHECKING:
    import shapely

    from standwise.lidar.trees.detection import WindowTrees

COLUMNS = {
    "x_m": np.float64,
    "y_m": np.float64,
    "height_m": np.float64,
    "crown_area_m2": np.float64,
    "is_overtopped": np.bool_,
    "tallest_near_m": np.float64,
    "taller_near": np.int32,
}
OUTLINE = "outline"
"""The column with the WKB of each crown."""


@dataclass(frozen=True)
class FoundTrees:
    """The trees of a survey, which stay in the cache until they are read."""

    crs: str | None
    unit_m: float
    """The length of a unit of the CRS."""
    checkpoints: Sequence[Path]
    """The checkpoint of each block, from north to south and then from west to east."""
    notes: Sequence[Note]
    searched_blocks: int
    """The number of blocks that had to be searched. The others were already in the cache."""
    land_m: "shapely.Geometry | None" = None
    """If it is given, only the trees whose tops are on this land count. It is in metres."""

    def blocks(self, with_outlines: bool = False) -> Iterator[Arrays]:
        """Yield the columns of each block's trees."""
        for path in self.checkpoints:
            arrays, _ = load_finished_block(path)
            trees = {name: arrays[name] for name in COLUMNS}
            if with_outlines:
                joined, ends = arrays["outline_bytes"].tobytes(), arrays["outline_ends"].tolist()
                trees[OUTLINE] = np.array(
                    [joined[start:end] for start, end in pairwise(ends)], object
                )
            if self.land_m is not None:
                import shapely

                shapely.prepare(self.land_m)
                is_on_land = shapely.intersects_xy(self.land_m, trees["x_m"], trees["y_m"])
                trees = {name: values[is_on_land] for name, values in trees.items()}
            yield trees


def tree_columns(trees: "WindowTrees", pixels: Grid, search: TreeSearch) -> Arrays:
    """Return the columns of a window's trees. ``pixels`` is its grid, with the margin."""
    columns = {name: getattr(trees, name) for name in COLUMNS}
    if search.with_outlines:
        import shapely

        from standwise.lidar.trees.outlines import crown_outlines

        columns[OUTLINE] = np.empty(0, object)
        if len(trees.x_m):
            columns[OUTLINE] = shapely.to_wkb(crown_outlines(trees, pixels))
    return columns


def save_trees(target: Path, windows: Sequence[Arrays], facts: Any) -> None:
    """Save the trees of a block's windows as its checkpoint, in an order that no window affects."""
    arrays = {
        name: np.concatenate([np.empty(0, dtype), *(window[name] for window in windows)])
        for name, dtype in COLUMNS.items()
    }
    order = np.lexsort((arrays["height_m"], arrays["x_m"], -arrays["y_m"]))
    arrays = {name: values[order] for name, values in arrays.items()}
    outlines = [outline for window in windows for outline in window.get(OUTLINE, ())]
    outlines = [outlines[position] for position in order] if outlines else []
    arrays["outline_bytes"] = np.frombuffer(b"".join(outlines), np.uint8)
    arrays["outline_ends"] = np.cumsum([0, *map(len, outlines)])
    save_checkpoint(target, arrays, facts)
