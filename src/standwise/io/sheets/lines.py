"""Reading roads, ownership boundaries and other lines from a map layer."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.io.sheets.placement import Target, place, stated_crs
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.stands import STANDS
from standwise.notes import Findings

LINES = replace(STANDS, section="lines")


def read_lines(path: Path, target: Target, findings: Findings) -> NDArray:
    """Read the lines of a map layer and the outlines of its polygons, in the target's CRS."""
    sheet = read_sheet(SheetFile(path), LINES, findings)
    if sheet.geometry is None or not (shapely.get_dimensions(sheet.geometry) > 0).any():
        raise InputError(
            f"{path} holds no lines. Give a layer of lines or polygons in a GeoPackage, shapefile "
            "or GeoJSON file."
        )
    shapes, _ = place(sheet, sheet.shapes, stated_crs(sheet), target, findings)
    # A collection may itself hold multi-part geometries, so it is split twice.
    parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(shapes.to_numpy())))
    outlines = shapely.get_parts(shapely.boundary(parts[shapely.get_dimensions(parts) == 2]))
    lines = np.append(parts[shapely.get_dimensions(parts) == 1], outlines)
    return lines[shapely.length(lines) > 0]
