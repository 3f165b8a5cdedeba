"""Style the layers of ``trees.gpkg``, and write a QGIS project that shows them."""

import math
import os
from itertools import pairwise
from pathlib import Path

from standwise.io.qgis.layers import (
    ColourClass,
    LayerGroup,
    SymbolRule,
    VectorLayer,
    column_in_class,
    fill,
    marker,
)
from standwise.io.qgis.project import add_to_project, write_project
from standwise.io.qgis.styles import write_style
from standwise.workflow.trees.layers import CROWNS_LAYER, TOPS_LAYER, TREES_FILE

TREES_PROJECT = "trees.qgz"
HEIGHT_LIMITS_M = (10, 15, 20, 25, 30, 40)
HEIGHT_COLOURS = ("#fde725", "#90d743", "#35b779", "#21918c", "#31688e", "#443983", "#440154")
"""Steps of the viridis scale, from the lowest class to the tallest."""
OUTLINE_COLOUR = "#333333"
MAX_SCALE = 10_000
"""Over an inventory's maps, trees are drawn only at scales finer than one to this many."""


def write_trees_project(
    folder: Path, out: Path, crs: str | None, with_crowns: bool, inventory_project: Path | None
) -> None:
    """Style the trees in ``folder``, and write their project there, to be opened from ``out``.

    An inventory's project is copied with the trees on top, and is itself left as it is.
    """
    from pyogrio import read_info

    hidden_beyond = MAX_SCALE if inventory_project else None
    layers = _layers(with_crowns, hidden_beyond)
    group, target = LayerGroup("Single trees", layers), folder / TREES_PROJECT
    if inventory_project is None:
        bounds = read_info(folder / TREES_FILE, layer=TOPS_LAYER)["total_bounds"]
        is_known = bounds is not None and all(map(math.isfinite, bounds))
        bounds = bounds if is_known else (0, 0, 1, 1)
        write_project(target, [group], title="Single trees", crs=crs, bounds=bounds)
    else:
        source_folder = _path_from(out, inventory_project.parent)
        add_to_project(inventory_project, target, group, source_folder, crs=crs)
    for layer in _layers(with_crowns, hidden_beyond=None):
        write_style(folder, layer)


def _layers(with_crowns: bool, hidden_beyond: int | None) -> list[VectorLayer]:
    """Return the layer of the tops, which are coloured by height, and any layer of crowns."""
    by_height = []
    limits = pairwise([-math.inf, *HEIGHT_LIMITS_M, math.inf])
    for step, ((lower, upper), colour) in enumerate(zip(limits, HEIGHT_COLOURS, strict=True)):
        if math.isfinite(lower + upper):
            label = f"{lower} to {upper} m"
        else:
            label = f"Up to {upper} m" if math.isfinite(upper) else f"Over {lower} m"
        symbol = marker(colour, OUTLINE_COLOUR, size_mm=1.2 + 0.2 * step)
        in_class = column_in_class("height_m", ColourClass(lower, upper, colour, label))
        by_height.append(SymbolRule(label, symbol, in_class))
    outline = SymbolRule("Crown", fill(OUTLINE_COLOUR, outline=OUTLINE_COLOUR, pattern="no"))
    looks = [("Tree tops", TOPS_LAYER, by_height)]
    if with_crowns:
        looks.append(("Crowns", CROWNS_LAYER, [outline]))
    return [
        VectorLayer(name, TREES_FILE, table, rules, "tree_id", hidden_beyond=hidden_beyond)
        for name, table, rules in looks
    ]


def _path_from(start: Path, folder: Path) -> str:
    """Return the path that leads to a folder, which is relative unless it is on another drive."""
    start, folder = start.resolve(), folder.resolve()
    is_same_drive = start.drive == folder.drive
    return Path(os.path.relpath(folder, start) if is_same_drive else folder).as_posix()
