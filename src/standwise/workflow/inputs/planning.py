"""The lidar, mask and lines that ``plan`` and ``delineate`` start from."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells
from standwise.io.files import Paths, as_paths
from standwise.io.sheets.placement import Target
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.stands import read_mask
from standwise.notes import Findings, listing
from standwise.progress import track
from standwise.project.field import StandSettings
from standwise.sources.names import COVER_METRICS, HEIGHT_METRICS, find_first_metric, same_metric
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.source import Lidar
from standwise.workflow.inputs.survey import mask_file, stand_file

STRUCTURE = (HEIGHT_METRICS, COVER_METRICS, ["height_sd"], ["height_mean"], ["p20"])


def open_forest(
    paths: Paths,
    out: Path,
    metrics: Sequence[str],
    compute: Compute | None,
    bands: Sequence[str],
    **reading: Any,
) -> tuple[Lidar, list[str]]:
    """The lidar and the metrics to go by: those given, or those of its structure, or else all."""
    lidar = open_source(
        LidarRequest(as_paths(paths), out, compute or Compute(), bands=bands or None, **reading)
    )
    if absent := [name for name in metrics if same_metric(name, lidar.info.names) is None]:
        known = listing(lidar.info.names, 40)
        raise InputError(f"The lidar has no metric {listing(absent)}. Choose from {known}.")
    found = [find_first_metric(spellings, lidar.info.names) for spellings in STRUCTURE]
    if metrics:
        found = [same_metric(name, lidar.info.names) for name in metrics]
    elif not all(found[:2]):
        found = list(lidar.info.names)
    names = list(dict.fromkeys(filter(None, found)))
    return lidar, names


def area_files(
    stands: str | Path | None,
    stands_where: Mapping[str, Any] | None,
    mask: str | Path | None,
    mask_where: Mapping[str, Any] | None,
) -> list[SheetFile]:
    """Return the files that bound the land. Without a mask, ``mask_where`` chooses stands."""
    settings = stand_settings(stands, "stand_id", None, stands_where, mask, mask_where)
    files = [stand_file(settings)] if settings and settings.file else []
    return [*files, mask_file(settings)] if settings and settings.mask else files


def stand_settings(
    stands: str | Path | None,
    stand_id: str,
    group: str | None,
    where: Mapping[str, Any] | None,
    mask: str | Path | None,
    mask_where: Mapping[str, Any] | None,
) -> StandSettings | None:
    """Return a command's arguments as a project would have them."""
    if (where and not stands) or (mask_where and not (mask or stands)):
        role = "stands" if where else "mask"
        raise InputError(f"Features of the {role} are chosen, but no {role} file is given.")
    where, mask_where = (
        {name: list(map(str, np.ravel(values))) for name, values in (chosen or {}).items()}
        for chosen in (where, mask_where)
    )
    given = {"file": stands, "id": stand_id, "group": stands and group, "where": where}
    given |= {"mask": mask, "mask_where": mask_where}
    return StandSettings.model_validate(given) if stands or mask else None


def read_area(
    files: Sequence[SheetFile], target: Target, findings: Findings
) -> shapely.Geometry | None:
    """Return the land that lies in the polygons of every one of these files."""
    area = None
    for file in files:
        mask = read_mask(file, target, findings)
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
