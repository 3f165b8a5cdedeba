"""The land and the metrics that a command works on, from its arguments or from ``[stands]``.

``plan`` and ``delineate`` use the *area*: the one polygon that lies within both the stands and the
mask. It is None if neither is given, and all of the lidar is then used.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.grid import Cells
from standwise.io.sheets.placement import Target
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.stands import read_mask
from standwise.io.within import WithinSetting, choose_within
from standwise.notes import Findings, listing
from standwise.progress import track
from standwise.project.field import StandSettings
from standwise.sources.names import COVER_METRICS, HEIGHT_METRICS, find_first_metric, same_metric
from standwise.sources.source import Lidar

FURTHER_STRUCTURE_METRICS = ("height_sd", "height_mean", "p20")
"""With a height and a cover, these describe the structure of the forest by default."""


def choose_metrics(lidar: Lidar, named: Sequence[str]) -> list[str]:
    """Return the metrics by which to compare cells.

    They are the named ones, or else those of the forest's structure. If the lidar's names show no
    height and cover, all its metrics are taken.
    """
    known = lidar.info.names
    if absent := [name for name in named if same_metric(name, known) is None]:
        why = lidar.info.why_lacking(absent[0]) or f"The lidar has no metric {listing(absent)}."
        raise InputError(f"{why} Choose from {listing(known, 40)}.")
    height = find_first_metric(HEIGHT_METRICS, known)
    cover = find_first_metric(COVER_METRICS, known)
    if named:
        chosen = [same_metric(name, known) for name in named]
    elif height and cover:
        further = [find_first_metric([name], known) for name in FURTHER_STRUCTURE_METRICS]
        chosen = [height, cover, *further]
    else:
        chosen = list(known)
    return list(dict.fromkeys(filter(None, chosen)))


def area_files(settings: StandSettings | None) -> list[SheetFile]:
    """Return the files that bound the land, which are those of the stands and of the mask."""
    files = []
    if settings and settings.file:
        files.append(stand_file(settings))
    if settings and settings.mask:
        files.append(mask_file(settings))
    return files


def within_or_stands(
    within: WithinSetting, crs: str | None, stands: StandSettings | None, has_project: bool = False
) -> WithinSetting:
    """Return ``within`` with the stands, or else the mask, in place of "stands" and of None."""
    if stands and stands.file:
        return choose_within(within, crs, stand_file(stands), has_project)
    return choose_within(within, crs, mask_file(stands) if stands and stands.mask else None)


def cut_to_lidar(area: shapely.Geometry | None, lidar: Lidar | None) -> shapely.Geometry | None:
    """Return the part of an area that lies within the land to which the lidar is limited.

    The cells on the edge of that land reach beyond it, and would otherwise count in full. Without
    an area, the result is all of that land.
    """
    land = lidar.info.land if lidar else None
    if land is None or area is None:
        return area if land is None else land
    # A buffer of zero drops the lines that are left where the two only touch.
    return area if land.covers(area) else area.intersection(land).buffer(0)


def stand_file(settings: StandSettings) -> SheetFile:
    """Return the stands' file, with the settings for reading it."""
    assert settings.file is not None
    return SheetFile(settings.file, part=settings.layer, crs=settings.crs, where=settings.where)


def mask_file(settings: StandSettings) -> SheetFile:
    """Return the mask's file, with the settings for reading it."""
    assert settings.mask is not None
    return SheetFile(
        settings.mask, part=settings.mask_layer, crs=settings.mask_crs, where=settings.mask_where
    )


def stand_settings(
    stands: str | Path | None,
    stand_id: str,
    group: str | None,
    where: Mapping[str, Any] | None,
    mask: str | Path | None,
    mask_where: Mapping[str, Any] | None,
) -> StandSettings | None:
    """Return a command's arguments as a ``[stands]`` section, or None if it names no file."""
    lacks_stand_file = where and not stands
    lacks_mask_file = mask_where and not (mask or stands)
    if lacks_stand_file or lacks_mask_file:
        role = "stands" if where else "mask"
        raise InputError(f"Features of the {role} are chosen, but no {role} file is given.")
    if not (stands or mask):
        return None
    return StandSettings.model_validate(
        {
            "file": stands,
            "id": stand_id,
            "group": group if stands else None,
            "where": as_text_lists(where),
            "mask": mask,
            "mask_where": as_text_lists(mask_where),
        }
    )


def as_text_lists(where: Mapping[str, Any] | None) -> dict[str, list[str]]:
    """Return the value or values that are wanted in each column as a list of texts."""
    return {name: list(map(str, np.ravel(values))) for name, values in (where or {}).items()}


def read_area(
    files: Sequence[SheetFile], target: Target, findings: Findings
) -> shapely.Geometry | None:
    """Return the land that lies in the polygons of every one of these files."""
    area = None
    for file in files:
        mask = read_mask(file, target, findings)
        area = mask if area is None else area.intersection(mask)
    return area


def read_blocks(
    lidar: Lidar, names: Sequence[str], near: shapely.Geometry | None = None
) -> Iterator[tuple[Cells, pd.DataFrame]]:
    """Yield the cells with data and their metrics, for each block that touches ``near``."""
    shapely.prepare(near)
    for block, read in track(list(lidar.blocks(names)), "Reading the metrics"):
        if near is None or near.intersects(shapely.box(*block.bounds)):
            cells, metrics = read()
            yield cells.on(lidar.grid), metrics
