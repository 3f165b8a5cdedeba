"""Read the polygons that ``estimate`` is given, from a file or from memory, as stands are read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.io.sheets.names import find_name
from standwise.io.sheets.placement import Target
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.stands import AREAS, StandSheet, read_polygons, stands_of
from standwise.notes import Findings
from standwise.workflow.inputs.planning import as_text_lists

Polygons: TypeAlias = str | Path | gpd.GeoDataFrame | gpd.GeoSeries | shapely.Geometry

NAME_COLUMNS = ("name", "id")
"""By default, the first of these names the areas, if it has another value for each of them."""
NUMBER_COLUMN = "area_number"


def area_source(
    areas: Polygons, layer: str | None, crs: str | None, where: Mapping[str, Any] | None
) -> SheetFile:
    """Return a file or a layer in memory, with the settings for reading it."""
    conditions = as_text_lists(where)
    if isinstance(areas, str | Path):
        return SheetFile(Path(areas), part=layer, crs=crs, where=conditions)
    if isinstance(areas, shapely.Geometry):
        areas = gpd.GeoSeries([areas])
    if isinstance(areas, gpd.GeoSeries):
        areas = gpd.GeoDataFrame(geometry=areas)
    if not isinstance(areas, gpd.GeoDataFrame) or areas.active_geometry_name is None:
        raise InputError(
            f"The areas are a {type(areas).__name__} without a geometry. Give the path of a "
            "polygon file, or a GeoDataFrame."
        )
    # An index with a name, as `dissolve` leaves, is one more column.
    named_levels = [name for name in areas.index.names if name and name not in areas]
    frame = areas.reset_index(named_levels) if named_levels else areas
    frame = frame.set_geometry(frame.geometry.force_2d())
    return SheetFile(Path("The GeoDataFrame"), crs=crs, where=conditions, frame=frame)


def read_area_sheet(
    source: SheetFile,
    id_column: str | Sequence[str] | None,
    group: str | None,
    run_id_columns: Sequence[str],
    target: Target,
    findings: Findings,
) -> StandSheet:
    """Read the areas. ``run_id_columns`` are those that named the stands of the run."""
    sheet = read_polygons(source, AREAS, findings)
    id_column = id_column or _default_id(sheet, run_id_columns)
    if not id_column:
        numbers = pd.Series(sheet.cells.index, sheet.cells.index).astype(str)
        id_column, sheet = (
            NUMBER_COLUMN,
            replace(sheet, cells=sheet.cells.assign(**{NUMBER_COLUMN: numbers})),
        )
        if len(numbers) > 1:
            findings.advise(
                f"{sheet.name}: the areas are numbered in the order of their features. To name "
                "them by a column, give --id."
            )
    return stands_of(sheet, id_column, group, target, findings)


def _default_id(sheet: Sheet, run_id_columns: Sequence[str]) -> Sequence[str]:
    """Return the columns that name the areas if the user names none, or else an empty list."""
    cells = sheet.cells
    for names in (run_id_columns, ["stand_id"]):
        headers = [find_name(name, cells.columns) for name in names]
        if headers and all(header and (cells[header] != "").any() for header in headers):
            return names
    for name in NAME_COLUMNS:
        texts = sheet.column_text(name)
        if texts.is_unique and (texts != "").all():
            return [name]
    return []
