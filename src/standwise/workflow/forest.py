"""The lidar, mask and lines that ``plan`` and ``delineate`` start from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells
from standwise.io.sheets.lines import read_lines
from standwise.io.sheets.placement import Target, describe_crs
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
    paths: str | Path | Sequence[str | Path],
    out: Path,
    crs: str | None,
    heights: str,
    metrics: Sequence[str],
    compute: Compute | None,
) -> tuple[Lidar, list[str]]:
    """The lidar and the metrics to go by: those given, or those of its structure, or else all."""
    paths = [paths] if isinstance(paths, str | Path) else paths
    lidar = open_source(paths, out, compute or Compute(), crs, bands=None, heights=heights)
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
    paths: Sequence[str | Path | None], lidar: Lidar, crs: str | None, findings: Findings
) -> shapely.Geometry | None:
    """The land that lies in the polygons of every one of these files."""
    area = None
    for path in map(Path, filter(None, paths)):
        mask = read_mask(SheetFile(path), Target(lidar.target.crs, crs), findings)
        _check_on_lidar(path, mask, lidar)
        area = mask if area is None else area.intersection(mask)
    return area


def read_lines_on(path: str | Path, lidar: Lidar, crs: str | None, findings: Findings) -> NDArray:
    lines = read_lines(Path(path), Target(lidar.target.crs, crs), findings)
    _check_on_lidar(path, lines, lidar)
    return lines


def _check_on_lidar(path: str | Path, shapes: NDArray | shapely.Geometry, lidar: Lidar) -> None:
    target = lidar.target
    if shapely.intersects(target.footprint, shapes).any() or not target.headers_hold():
        return
    spans = [
        "X {0:.7g} to {2:.7g} and Y {1:.7g} to {3:.7g}".format(*shapely.total_bounds(it))
        for it in (shapes, target.footprint)
    ]
    raise InputError(
        f"Nothing in {path} lies on the lidar. In {describe_crs(target.crs)} it spans {spans[0]}, "
        f"and the lidar spans {spans[1]}. Check that it is the right file, and that it has its "
        "true CRS."
    )


def blocks_of(
    lidar: Lidar, names: Sequence[str], near: shapely.Geometry | None = None
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Block by block, the cells with data on the lidar's own grid, and their metrics."""
    shapely.prepare(near)
    for block, read in track(list(lidar.blocks(names)), "Reading the metrics"):
        if near is None or near.intersects(shapely.box(*block.bounds)):
            cells, metrics = read()
            yield cells.on(lidar.grid), metrics
