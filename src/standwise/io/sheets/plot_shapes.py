"""Reading each plot's point or outline, from a map layer or from columns of coordinates.

``target.footprint is not None`` means that there is lidar. Only then must every plot have a place.
"""

import math
from dataclasses import replace

import pandas as pd
import shapely
from pyproj import CRS

from standwise.io.crs import LONGITUDE_LATITUDE, parse_crs
from standwise.io.sheets.coordinates import (
    corner_columns,
    has_angles,
    outline_of,
    read_degrees,
    rounding_m,
)
from standwise.io.sheets.names import name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.placement import Target, stated_crs
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.stands import repaired_polygons
from standwise.notes import Findings, listing


def plot_shapes(
    sheet: Sheet, target: Target, has_size: bool, findings: Findings
) -> tuple[pd.Series, CRS | None]:
    """Return each plot's point or polygon, and their CRS if the file or its settings tell it.

    Columns of corners are used unless the plots have a centre and, as ``has_size`` says, a size.
    """
    crs = stated_crs(sheet)
    if sheet.geometry is not None:
        return _drawn_shapes(sheet, target, findings), crs
    centre = _centre_columns(sheet)
    corners = [] if centre and has_size else corner_columns(sheet)
    # Each pair holds the headers of an X and a Y.
    pairs = corners or ([centre] if centre else [])
    if not pairs:
        if target.footprint is not None:
            findings.errors.append(_no_coordinates_message(sheet))
        return pd.Series([None] * len(sheet.cells), index=sheet.cells.index), crs
    x_header, y_header = pairs[0]
    in_degrees = _is_in_degrees(sheet, x_header)
    if in_degrees:
        # Take the file's stated CRS, or else the default one. If there is neither, or the one that
        # is taken is not geographic, the degrees are read as WGS 84.
        known = crs or parse_crs(target.default_crs or LONGITUDE_LATITUDE)
        crs = known if known.is_geographic else parse_crs(LONGITUDE_LATITUDE)
    points = pd.concat([_read_points(sheet, pair, in_degrees, findings) for pair in pairs], axis=1)
    if corners:
        return _outlines_from_corners(sheet, points, findings), crs
    if target.footprint is not None:
        for header in (x_header, y_header):
            is_empty = sheet.cells[header].str.lower().isin(MISSING)
            findings.errors += sheet.row_messages(
                is_empty, header, "is empty. Give the plot's centre or remove the plot."
            )
    return points.iloc[:, 0], crs


def _outlines_from_corners(sheet: Sheet, points: pd.DataFrame, findings: Findings) -> pd.Series:
    """Return each plot's polygon from a table with a column of points for each corner."""
    outlines = pd.Series(map(outline_of, points.to_numpy()), index=points.index, dtype=object)
    # Corners after the fourth are optional.
    is_lacking = outlines.isna() | points.iloc[:, :4].isna().any(axis=1)
    findings.errors += sheet.row_messages(is_lacking, "plot_id", "lacks a corner. Give them all.")
    return outlines


def _centre_columns(sheet: Sheet) -> tuple[str, str] | None:
    """Return the headers of the X and Y of the plots' centres, if the sheet has both."""
    for x, y in (("x", "y"), ("longitude", "latitude")):
        if x in sheet.columns and y in sheet.columns:
            return sheet.columns[x].header, sheet.columns[y].header
    return None


def _is_in_degrees(sheet: Sheet, x_header: str) -> bool:
    """Return whether a column of X holds longitudes, by its name or by its degree signs."""
    is_named = "longitude" in sheet.columns and sheet.columns["longitude"].header == x_header
    # A corner's column, such as "lon1", is no expected quantity, and so is among the unread ones.
    is_corner = x_header in sheet.unread and "lon" in name_key(x_header)
    return is_named or is_corner or has_angles(sheet.cells[x_header])


def _read_points(
    sheet: Sheet, pair: tuple[str, str], in_degrees: bool, findings: Findings
) -> pd.Series:
    """Read the points in a pair of columns. A point is None where either coordinate is missing."""
    x, y = (
        read_degrees(sheet, header, axis, findings)
        if in_degrees
        else sheet.column_numbers(header, findings)
        for header, axis in zip(pair, ("longitude", "latitude"), strict=True)
    )
    points = pd.Series(shapely.points(x.fillna(0), y.fillna(0)), index=x.index)
    return points.where(x.notna() & y.notna(), None)


def _no_coordinates_message(sheet: Sheet) -> str:
    """Return the error for a plot sheet that lacks a column of coordinates."""
    in_degrees = {"longitude", "latitude"} & sheet.columns.keys()
    pair = ("longitude", "latitude") if in_degrees else ("x", "y")
    absent = [name for name in pair if name not in sheet.columns]
    example = ", ".join(f'{name} = "..."' for name in absent)
    return (
        f"{sheet.name} has no column {' or '.join(absent)}, and plots need coordinates to be "
        f"found in the lidar. Rename the columns, or name them in [plots] with columns = "
        f"{{ {example} }}. Its columns are {listing(sheet.cells.columns, 40)}."
    )


def from_corner_rows(
    sheet: Sheet, points: pd.Series, findings: Findings
) -> tuple[Sheet, pd.Series]:
    """Merge the rows of each plot's corners into one, and return that sheet and the outlines.

    Each cell of the merged row is the first that is filled among the corners' rows.
    """
    ids = sheet.text("plot_id")
    outlines = points.groupby(ids).agg(lambda corners: outline_of(corners.to_numpy()))
    filled_cells = sheet.cells.mask(sheet.cells == "")
    merged_cells = filled_cells.groupby(ids.to_numpy()).transform("first").fillna("")
    is_first = ~ids.duplicated()
    sheet = replace(sheet, cells=merged_cells).keep_rows(is_first)
    findings.note(f"{sheet.name} has a row for each corner of a plot.")
    return sheet, ids[is_first].map(outlines)


def check_rounding(
    sheet: Sheet, area: pd.Series, crs: CRS | None, target: Target, findings: Findings
) -> None:
    """Report coordinates that are rounded by more than a plot's radius.

    Such a plot would be measured among other trees. That is an error if there is lidar, and
    otherwise a note.
    """
    centre = _centre_columns(sheet)
    if centre is None or sheet.geometry is not None:
        return
    x, y = (sheet.cells[header] for header in centre)
    step = rounding_m(x, y, bool(crs and crs.is_geographic))
    radius = math.sqrt(area.median() / math.pi) if area.notna().any() else math.inf
    if step > radius:
        fact = (
            f"{sheet.name}: the coordinates are rounded to about {step:,.0f} m, and the plots' "
            f"radius is {radius:.0f} m."
        )
        cure = "Export them again with all their digits."
        if target.footprint is None:
            findings.note(fact, advice=cure)
        else:
            findings.errors.append(f"{fact} {cure}")


def _drawn_shapes(sheet: Sheet, target: Target, findings: Findings) -> pd.Series:
    """Return the point or valid polygon of each feature of a layer, or None if it has neither."""
    shapes = sheet.shapes
    is_point = (shapely.get_num_coordinates(shapes) == 1) & (shapely.get_dimensions(shapes) == 0)
    shapes = shapes.where(is_point, repaired_polygons(sheet, findings))
    if target.footprint is not None:
        findings.errors += sheet.row_messages(
            shapes.isna(),
            "plot_id",
            "has neither one point nor a polygon. Draw or remove the plot.",
        )
    return shapes.where(shapes.notna(), None)
