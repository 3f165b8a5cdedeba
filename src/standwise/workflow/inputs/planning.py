"""The lidar, mask and lines that ``plan`` and ``delineate`` start from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells
from standwise.io.files import Paths
from standwise.io.sheets.placement import Target
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.stands import read_mask
from standwise.notes import Findings, listing
from standwise.progress import track
from standwise.sources.clouds.source import Clouds
from standwise.sources.names import COVERS, HEIGHTS, first_of, same_metric
from standwise.sources.opening import open_source
from standwise.sources.source import Lidar

STRUCTURE = (HEIGHTS, COVERS, ["height_sd"], ["height_mean"], ["p20"])


def open_forest(
    paths: Paths, out: Path, metrics: Sequence[str], compute: Compute | None, **reading: Any
) -> tuple[Lidar, list[str]]:
    """The lidar and the metrics to go by: those given, or those of its structure, or else all."""
    lidar = open_source(paths, out, compute or Compute(), bands=None, **reading)
    if absent := [name for name in metrics if same_metric(name, lidar.names) is None]:
        raise InputError(
            f"The lidar has no metric {listing(absent)}. Choose from {listing(lidar.names, 40)}."
        )
    found = [first_of(spellings, lidar.names) for spellings in STRUCTURE]
    if metrics:
        found = [same_metric(name, lidar.names) for name in metrics]
    elif not all(found[:2]):
        found = list(lidar.names)
    names = list(dict.fromkeys(filter(None, found)))
    return replace(lidar, only=tuple(names)) if isinstance(lidar, Clouds) else lidar, names


def read_area(
    paths: Sequence[str | Path | None], target: Target, findings: Findings
) -> shapely.Geometry | None:
    """The land that lies in the polygons of every one of these files."""
    area = None
    for path in map(Path, filter(None, paths)):
        mask = read_mask(SheetFile(path), target, findings)
        area = mask if area is None else area.intersection(mask)
    return area


def blocks_of(
    lidar: Lidar, names: Sequence[str], near: shapely.Geometry | None = None
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Block by block, the cells with data on the lidar's own grid, and their metrics."""
    shapely.prepare(near)
    for block, read in track(list(lidar.blocks(names)), "Reading the metrics"):
        if near is None or near.intersects(shapely.box(*block.bounds)):
            cells, metrics = read()
            yield cells.on(lidar.grid), metrics
