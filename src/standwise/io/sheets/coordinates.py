"""Plots' coordinates as people write them: in degrees and minutes, rounded, or as corners."""

import math
import re

import numpy as np
import pandas as pd
import shapely

from standwise.io.sheets.names import name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

DEGREE_M = 111_000.0

_PART = r"(\d{1,3}(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"([NSEW]?) ?([-−+]?){_PART}(?: ?(?:[°º˚: d]|deg) ?(?:{_PART}"
    rf"(?: ?(?:['′’´: m]|min) ?(?:{_PART} ?(?:[\"″”]|''|′′|’’|´´|sec)?)?)?)?)?"
    r" ?([NSEW]?)",
    re.IGNORECASE,
)
_HEMISPHERES = {"longitude": "EW", "latitude": "NS"}

_AXIS = "(?P<axis>x|y|easting|northing|longitude|latitude|long|lon|lat)"
_CORNER = "(corner|c|p)?(?P<corner>[1-9]|[ns][ew]|[ul][lr]|min|max)(corner)?"
_AXIS_FIRST, _CORNER_FIRST = re.compile(_AXIS + _CORNER), re.compile(_CORNER + _AXIS)
_CORNER_WORD = re.compile(r"(corner|vertex|coin|sommet|ecke|esquina|vertice)(id|no|nr|number)?")


def read_angle(text: str, hemispheres: str) -> tuple[float, float]:
    """Degrees, negative in the second hemisphere, and the step of their last digit; or NaN.

    >>> read_angle("81°30'W", "EW")[0], read_angle("N 33 15 00,0", "NS")[0]
    (-81.5, 33.25)
    """
    # An s is seconds after an m, and otherwise south.
    match = _ANGLE.fullmatch(re.sub(r"(m ?[\d.,]+)s", r'\1"', text))
    if not match:
        return math.nan, math.nan
    before, sign, *written, after = match.groups()
    parts = [part.replace(",", ".") for part in written if part]
    side = (before + after).upper()
    is_broken = any("." in part for part in parts[:-1]) or any(float(p) > 60 for p in parts[1:])
    is_negative = sign in ("-", "−")
    if is_broken or side not in ("", *hemispheres) or (is_negative and side == hemispheres[0]):
        return math.nan, math.nan
    value = sum(float(part) / 60**place for place, part in enumerate(parts))
    step = 0.1 ** len(parts[-1].partition(".")[2]) / 60 ** (len(parts) - 1)
    return -value if is_negative or side == hemispheres[1] else value, step


def has_angles(cells: pd.Series) -> bool:
    """Whether a column shows by its signs that it is in degrees."""
    return bool(cells.str.contains("[°º˚]").any())


def angles(sheet: Sheet, header: str, axis: str, findings: Findings) -> pd.Series:
    """A column of longitudes or latitudes, in decimal degrees."""
    if (numbers := sheet.numbers_or_none(header)) is not None:
        return numbers
    cells, plain = sheet.cells[header], sheet.as_numbers(header)
    values = plain.fillna(cells.map(lambda cell: read_angle(cell, _HEMISPHERES[axis])[0]))
    findings.errors += sheet.row_messages(
        values.isna() & ~cells.str.lower().isin(MISSING),
        header,
        f"is not a {axis}. Write decimal degrees, or as in 12°34'56.7\"{_HEMISPHERES[axis][0]}.",
    )
    return values.astype(float)


def rounding_m(x: pd.Series, y: pd.Series, in_degrees: bool) -> float:
    """The step to which written coordinates were rounded, or 0 if that cannot be told."""
    if len(x) < 3:
        return 0.0
    if in_degrees:
        steps = [read_angle(cell, "NS")[1] for cell in y]
        steps += [read_angle(cell, "EW")[1] for cell in x]
        return float(np.nanmin([*steps, math.inf]) * DEGREE_M) if np.isfinite(steps).any() else 0.0
    # Round metres may be the nodes of a sampling grid; but 4.31E+05 is a spreadsheet's doing.
    written = pd.concat([x, y]).str.extract(r"(?i)^-?\d[.,]?(\d*)e\+?(\d+)$").dropna()
    step = (10.0 ** (written[1].astype(int) - written[0].str.len())).median()
    if len(written) >= len(x):
        return float(step)
    zeros = pd.concat([x, y]).str.extract(r"[1-9](0*)(?:[.,]0*)?$")[0].str.len().min()
    is_whole = not pd.concat([x, y]).str.contains(r"[.,]\d*[1-9]").any()
    is_heaped = (x + " " + y).duplicated().mean() > 0.2
    return 10.0**zeros if is_whole and is_heaped and zeros > 0 else 0.0


def corner_columns(sheet: Sheet) -> list[tuple[str, str]]:
    """The headers of each corner's X and Y, as in x1 and y1, or of a box's bounds."""
    corners: dict[str, dict[bool, str]] = {}
    for header in sheet.unread:
        if match := _AXIS_FIRST.fullmatch(name_key(header)) or _CORNER_FIRST.fullmatch(
            name_key(header)
        ):
            is_x = match["axis"].startswith(("x", "e", "lo"))
            corners.setdefault(match["corner"], {})[is_x] = header
    pairs = {name: (both[True], both[False]) for name, both in corners.items() if len(both) == 2}
    if pairs.keys() == {"min", "max"}:
        (west, south), (east, north) = pairs["min"], pairs["max"]
        return [(west, south), (east, south), (east, north), (west, north)]
    return list(pairs.values()) if len(pairs) >= 3 else []


def outline_of(points: np.ndarray) -> shapely.Geometry | None:
    """The polygon through corners in their order, or around them if that crosses itself."""
    corners = shapely.get_coordinates(points)
    if len(corners) < 3:
        return None
    polygon = shapely.Polygon(corners)
    polygon = polygon if polygon.is_valid else polygon.convex_hull
    return polygon if polygon.area > 0 else None


def has_corner_rows(sheet: Sheet, points: pd.Series) -> bool:
    """Whether each plot has a row for each corner: by a column's name, or as it is a rectangle."""
    ids = sheet.text("plot_id")
    if ids.value_counts().min() < 3 or not (shapely.get_type_id(points) == 0).all():
        return False
    if any(_CORNER_WORD.fullmatch(name_key(header)) for header in sheet.unread):
        return True
    is_circle = "radius_m" in sheet.columns
    outlines = points.groupby(ids).agg(lambda corners: outline_of(corners.to_numpy()))
    filled = shapely.area(outlines) / shapely.area(shapely.oriented_envelope(outlines))
    # Four subplots may lie in a square too, but then they have numbers or values of their own.
    is_same = (sheet.cells[sheet.unread].groupby(ids).nunique() == 1).all().all()
    return bool(is_same and not is_circle and (filled > 0.8).all())
