"""Write ``trees.gpkg``, a batch of blocks at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import shapely

from standwise.io.checkpoints import Arrays
from standwise.io.map_layers import LayerWriter, wkb_points
from standwise.sources.found_trees import COLUMNS, OUTLINE, FoundTrees

TREES_FILE, TOPS_LAYER, CROWNS_LAYER = "trees.gpkg", "tops", "crowns"
TOPS_PER_BATCH, CROWNS_PER_BATCH = 200_000, 50_000
DECIMALS = 2
"""Heights and crown areas are rounded to this many."""

Describer = Callable[[Arrays], Arrays]
"""Takes the columns of some trees, and returns further columns for their layers."""


def write_layers(
    folder: Path, found: FoundTrees, with_crowns: bool, describe: Describer | None = None
) -> int:
    """Write the layer of tops and any layer of crowns, and return the number of trees."""
    tops = LayerWriter(folder / TREES_FILE, TOPS_LAYER, "Point", found.crs)
    crowns = LayerWriter(folder / TREES_FILE, CROWNS_LAYER, "MultiPolygon", found.crs)
    count = 0
    batch_size = CROWNS_PER_BATCH if with_crowns else TOPS_PER_BATCH
    for trees in _batches(found.blocks(with_crowns), batch_size):
        columns = {
            "tree_id": count + 1 + np.arange(len(trees["x_m"])),
            "height_m": trees["height_m"].round(DECIMALS),
            "crown_area_m2": trees["crown_area_m2"].round(DECIMALS),
            "overtopped": trees["is_overtopped"],
        } | (describe(trees) if describe else {})
        tops.add(wkb_points(trees["x_m"] / found.unit_m, trees["y_m"] / found.unit_m), columns)
        if with_crowns:
            outlines = trees[OUTLINE]
            if found.unit_m != 1:
                in_metres = shapely.from_wkb(outlines)
                outlines = shapely.to_wkb(
                    shapely.transform(in_metres, lambda xy: xy / found.unit_m)
                )
            crowns.add(outlines, columns)
        count += len(trees["x_m"])
    return count


def _batches(blocks: Iterable[Arrays], size: int) -> Iterator[Arrays]:
    """Yield the trees of whole blocks in batches of about some size. The last may be empty."""
    empty: Arrays = {name: np.empty(0, dtype) for name, dtype in COLUMNS.items()}
    empty[OUTLINE] = np.empty(0, object)
    waiting: list[Arrays] = []
    count = 0
    for block in blocks:
        if count >= size:
            yield _joined(waiting)
            waiting, count = [], 0
        waiting.append(block)
        count += len(block["x_m"])
    yield _joined(waiting or [empty])


def _joined(blocks: list[Arrays]) -> Arrays:
    """Return the trees of several blocks as one table."""
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
