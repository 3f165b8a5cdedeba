"""``standwise delineate``: stands from the lidar."""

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
from standwise.io.files import Paths, as_paths
from standwise.io.las.classes import Classes
from standwise.io.outputs import write_stands
from standwise.io.raster import cell_table
from standwise.io.sheets.lines import read_lines
from standwise.io.staging import staged
from standwise.notes import Findings
from standwise.planning.stands import DrawnStands, draw_stands
from standwise.progress import announce
from standwise.sources.source import Lidar
from standwise.workflow.inputs.planning import area_files, blocks_of, open_forest, read_area
from standwise.workflow.results import Results

MIN_HA = 0.5
MAX_CELLS = 10_000_000
FEWEST_CELLS = 4
MEAN_TOLERANCE = 0.1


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
    compute: Compute | None = None,
) -> Results:
    """Draw stands from point clouds or metric rasters, and write ``stands.gpkg`` to ``out``.

    No stand crosses the ``lines``, or is smaller than ``min_ha``: by default half a hectare, or a
    fifth of ``mean_ha`` if that is less. The result's ``stands`` have their polygons.
    The land to divide lies within both ``stands`` and ``mask``. ``stands_where``, ``mask_where``
    and ``bands`` are as for ``apply``.
    """
    findings, out = Findings(), Path(out)
    min_ha = min(MIN_HA, mean_ha / 5) if min_ha is None else min_ha
    if not 0 < min_ha < mean_ha < np.inf:
        raise InputError(
            f"The stands' least size is {min_ha:g} ha and their mean {mean_ha:g} ha, but the least "
            "must be above 0 and below the mean."
        )
    reading = {"crs": crs, "heights": heights, "ground": ground, "classes": classes}
    source, names = open_forest(lidar, out, metrics, compute, bands, **reading)
    target = source.info.target.of_command(crs)
    area = read_area(area_files(stands, stands_where, mask, mask_where), target, findings)
    lines = as_paths(lines)
    dividers = [read_lines(path, target, findings) for path in lines]
    findings.raise_errors()
    inputs = [Path(path) for path in (stands, mask, *lines) if path] + list(source.info.paths)
    with staged(out, "delineate", inputs, ["stands.gpkg"]) as folder:
        source = source.measured(cell_m, only=names)
        if mean_ha * 10_000 < FEWEST_CELLS * source.grid.cell_area_m2:
            raise InputError(
                f"Stands of {mean_ha:g} ha cannot be drawn from cells of {source.grid.cell_m:g} m. "
                f"Ask for stands of at least {FEWEST_CELLS} cells, or use smaller cells."
            )
        cells, values = _cells_near(source, names, area)
        announce("Drawing the stands")
        every_line = np.concatenate([np.empty(0, object), *dividers])
        drawn = draw_stands(cells, values.to_numpy(), mean_ha, min_ha, area, every_line)
        table = _table(drawn, source)
        write_stands(folder / "stands.gpkg", table, {"area_ha": "ha"})
    notes = [*source.info.notes, *findings.notes, *_notes(drawn, table, area, source, min_ha)]
    notes += _missed_mean(table["area_ha"], mean_ha, min_ha, source.grid.cell_m)
    return Results(out, {"stands": table}, tuple(map(str, notes)))


def _cells_near(
    lidar: Lidar, names: list[str], area: shapely.Geometry | None
) -> tuple[Cells, pd.DataFrame]:
    parts, count = [], 0
    for cells, metrics in blocks_of(lidar, names, area):
        parts.append((cells.row, cells.column, metrics.to_numpy(np.float32).T))
        if (count := count + len(cells)) > MAX_CELLS:
            raise InputError(
                f"The lidar has more than {MAX_CELLS:,} cells, which is too many to divide at "
                "once. Give a mask for each district in turn, or use larger cells."
            )
    return cell_table(lidar.grid, names, parts)


def _table(drawn: DrawnStands, lidar: Lidar) -> gpd.GeoDataFrame:
    count = len(drawn.polygons)
    columns = {
        "stand_id": [f"S{number:0{len(str(count))}}" for number in range(1, count + 1)],
        "area_ha": shapely.area(drawn.polygons) * lidar.info.unit_m**2 / 10_000,
    }
    return gpd.GeoDataFrame(columns, geometry=drawn.polygons, crs=lidar.grid.crs)


def _notes(
    drawn: DrawnStands,
    stands: pd.DataFrame,
    area: shapely.Geometry | None,
    lidar: Lidar,
    min_ha: float,
) -> list[str]:
    asked_ha = 0 if area is None else area.area * lidar.info.unit_m**2 / 10_000
    small = f"under {min_ha:g} ha, which"
    sentences = {
        "of the mask has no lidar, and so no stands.": asked_ha - stands["area_ha"].sum(),
        f"is cut off by the lines in pieces {small} joined a stand across a line. Lower the least "
        "size to keep them apart.": drawn.across_lines_ha,
        f"lies in islands {small} are parts of the nearest stand.": drawn.islands_ha,
    }
    return [f"{ha:,.2f} ha {words}" for words, ha in sentences.items() if ha >= 0.005]


def _missed_mean(area_ha: pd.Series, mean_ha: float, min_ha: float, cell_m: float) -> list[str]:
    """Return a note that says why, if the stands' mean size is not the one asked for."""
    if abs(area_ha.mean() / mean_ha - 1) <= MEAN_TOLERANCE:
        return []
    if len(area_ha) == max(round(area_ha.sum() / mean_ha), 1):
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
    return [f"The stands' mean size is {area_ha.mean():,.2f} ha, not {mean_ha:g}. {why}"]
