"""``standwise delineate``: divide a forest into stands by its lidar metrics.

This module reads the inputs and reports the result. The method is in ``planning/stands.py``. Here
``area`` is the polygon of the land to divide, or None for all of the lidar.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.grid import Cells
from standwise.io.files import Paths, as_locations, as_paths
from standwise.io.las.classes import Classes
from standwise.io.outputs import write_stands
from standwise.io.raster import cell_table
from standwise.io.sheets.lines import read_lines
from standwise.io.staging import staged
from standwise.io.within import within_files
from standwise.notes import Findings, Note
from standwise.planning.stands import DrawnStands, draw_stands
from standwise.progress import announce
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import (
    area_files,
    choose_metrics,
    cut_to_lidar,
    read_area,
    read_blocks,
    stand_settings,
    within_or_stands,
)
from standwise.workflow.results import Results

DEFAULT_MIN_HA = 0.5
"""The default least size of a stand, unless the mean size is small."""
MIN_SIZES_PER_MEAN = 5
"""By default, the mean size of a stand is at least this many times the least size."""
MAX_CELLS = 10_000_000
"""All cells are held in memory at once, so more than this many are refused."""
MIN_CELLS_PER_STAND = 4
"""The mean size that is asked for must be at least this many cells."""
MEAN_TOLERANCE = 0.1
"""A note says why, if the stands' mean size misses the one asked for by more than this share."""
MIN_NOTED_HA = 0.005
"""A smaller area would be printed as zero, and gets no note."""


def delineate(
    lidar: Paths,
    out: str | Path,
    *,
    mean_ha: float = 5,
    min_ha: float | None = None,
    stands: str | Path | None = None,
    stands_where: Mapping[str, Any] | None = None,
    mask: str | Path | None = None,
    mask_where: Mapping[str, Any] | None = None,
    lines: Paths = (),
    metrics: Sequence[str] = (),
    bands: Sequence[str] = (),
    cell_m: float = 20,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    canopy: bool = False,
    canopy_unit: str | None = None,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> Results:
    """Draw stands from lidar of any kind, and write them to ``stands.gpkg``.

    Parameters
    ----------
    lidar
        Point clouds, canopy rasters or rasters of metrics: files, folders or patterns. Clouds may
        be at addresses.
    out
        The folder for the results.
    mean_ha
        The mean size of the stands, which sets their number.
    min_ha
        The least size of a stand: by default half a hectare, or a fifth of the mean if less.
    stands, mask
        Polygon files. The land to divide lies within both.
    stands_where, mask_where
        The features to use of those files, as in ``{"OWNER": [1, 5]}``. Without a ``mask``,
        ``mask_where`` makes one from features of ``stands``.
    lines
        Files of lines or polygon outlines that no stand may cross.
    metrics
        The metrics in which each stand should be even. By default, those of height and cover.
    bands
        Names for the bands of rasters that have none, in order.
    cell_m
        The size of the cells in metres. Rasters of metrics keep their own.
    crs
        The CRS of files that record none. Clouds in degrees or Web Mercator are reprojected to it.
    heights, ground, classes
        How point clouds are read, as in ``[lidar]``.
    canopy
        Whether ``lidar`` is rasters of canopy height, or with terrain rasters as ``ground``, of
        the surface's elevation.
    canopy_unit
        The unit of those rasters' values, such as ``cm`` or ``ft``, if they do not record it.
    within
        A polygon file, ``stands`` or ``all``: the land whose lidar is read. By default, remote
        lidar is limited to the stands or the mask, and local lidar is read whole.
    compute
        Where the work runs. By default, on all the cores of this machine.

    Returns
    -------
    Results
        Its ``stands`` have ``stand_id``, ``area_ha`` and their polygons.
    """
    findings, out = Findings(), Path(out)
    min_ha = min(DEFAULT_MIN_HA, mean_ha / MIN_SIZES_PER_MEAN) if min_ha is None else min_ha
    if not 0 < min_ha < mean_ha < np.inf:
        raise InputError(
            f"The stands' least size is {min_ha:g} ha and their mean {mean_ha:g} ha, but the least "
            "must be above 0 and below the mean."
        )
    areas = stand_settings(stands, "stand_id", None, stands_where, mask, mask_where)
    request = LidarRequest(
        paths=as_locations(lidar),
        output=out,
        compute=compute or Compute(),
        crs=crs,
        heights=heights,
        ground=ground,
        classes=classes,
        within=within_or_stands(within, crs, areas),
        bands=bands or None,
        canopy=canopy,
        canopy_unit=canopy_unit,
    )
    source = open_source(request)
    names = choose_metrics(source, metrics)
    target = source.info.target.of_command(crs)
    area = cut_to_lidar(read_area(area_files(areas), target, findings), source)
    lines = as_paths(lines)
    dividers = [read_lines(path, target, findings) for path in lines]
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, *lines, *source.info.paths) if path]
    inputs += within_files(within)
    with staged(out, "delineate", inputs, ["stands.gpkg"]) as folder:
        source = source.measured(cell_m, only=names)
        if mean_ha * 10_000 < MIN_CELLS_PER_STAND * source.grid.cell_area_m2:
            raise InputError(
                f"Stands of {mean_ha:g} ha cannot be drawn from cells of {source.grid.cell_m:g} m. "
                f"Ask for stands of at least {MIN_CELLS_PER_STAND} cells, or use smaller cells."
            )
        cells, values = _read_cells(source, names, area)
        announce("Drawing the stands")
        every_line = np.concatenate([np.empty(0, object), *dividers])
        drawn = draw_stands(cells, values.to_numpy(), mean_ha, min_ha, area, every_line)
        table = _stand_table(drawn, source)
        write_stands(folder / "stands.gpkg", table, {"area_ha": "ha"})
    notes = [*source.info.notes, *findings.notes, *_area_notes(drawn, table, area, source, min_ha)]
    notes += _mean_size_notes(table["area_ha"], mean_ha, min_ha, source.grid.cell_m)
    return Results(out, {"stands": table}, tuple(map(str, notes)))


def _read_cells(
    lidar: Lidar, names: list[str], area: shapely.Geometry | None
) -> tuple[Cells, pd.DataFrame]:
    """Read the cells and metrics of all the blocks that touch the area."""
    parts, count = [], 0
    for cells, metrics in read_blocks(lidar, names, area):
        parts.append((cells.row, cells.column, metrics.to_numpy(np.float32).T))
        count += len(cells)
        if count > MAX_CELLS:
            raise InputError(
                f"The lidar has more than {MAX_CELLS:,} cells, which is too many to divide at "
                "once. Give a mask for each district in turn, or use larger cells."
            )
    return cell_table(lidar.grid, names, parts)


def _stand_table(drawn: DrawnStands, lidar: Lidar) -> gpd.GeoDataFrame:
    """Return the stands with their ids, areas and polygons."""
    count = len(drawn.polygons)
    digits = len(str(count))  # Ids of equal length sort in order, as S01 to S12 do.
    columns = {
        "stand_id": [f"S{number:0{digits}}" for number in range(1, count + 1)],
        "area_ha": shapely.area(drawn.polygons) * lidar.info.unit_m**2 / 10_000,
    }
    return gpd.GeoDataFrame(columns, geometry=drawn.polygons, crs=lidar.grid.crs)


def _area_notes(
    drawn: DrawnStands,
    stands: pd.DataFrame,
    area: shapely.Geometry | None,
    lidar: Lidar,
    min_ha: float,
) -> list[Note]:
    """Return notes on the land that has no stands, or that was too small for a stand of its own."""
    asked_ha = 0 if area is None else area.area * lidar.info.unit_m**2 / 10_000
    unscanned_ha, notes = asked_ha - stands["area_ha"].sum(), []
    if unscanned_ha >= MIN_NOTED_HA:
        notes.append(Note(f"{unscanned_ha:,.2f} ha of the mask has no lidar, and so no stands."))
    if drawn.across_lines_ha >= MIN_NOTED_HA:
        fact = (
            f"{drawn.across_lines_ha:,.2f} ha is cut off by the lines in pieces under {min_ha:g} "
            "ha, which joined a stand across a line."
        )
        notes.append(Note(fact, "Lower the least size to keep them apart."))
    if drawn.islands_ha >= MIN_NOTED_HA:
        fact = (
            f"{drawn.islands_ha:,.2f} ha lies in islands under {min_ha:g} ha, which are parts of "
            "the nearest stand."
        )
        notes.append(Note(fact))
    return notes


def _mean_size_notes(
    area_ha: pd.Series, mean_ha: float, min_ha: float, cell_m: float
) -> list[Note]:
    """Return a note that says why, if the stands' mean size is not the one asked for."""
    if abs(area_ha.mean() / mean_ha - 1) <= MEAN_TOLERANCE:
        return []
    best_stand_count = max(round(area_ha.sum() / mean_ha), 1)
    if len(area_ha) == best_stand_count:
        why = f"The {area_ha.sum():,.2f} ha allow no nearer mean with a whole number of stands."
    elif area_ha.mean() < mean_ha:
        why = (
            "Lines, gaps and islands cut the land into more pieces than that. Raise --min-ha to "
            "join them, or give fewer lines."
        )
    else:
        why = (
            f"Pieces under {min_ha:g} ha, and slivers narrower than a {cell_m:g} m cell, joined "
            "their neighbours. Lower --min-ha, or use smaller cells."
        )
    return [Note(f"The stands' mean size is {area_ha.mean():,.2f} ha, not {mean_ha:g}.", why)]
