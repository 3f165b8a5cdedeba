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
"""The rough length of a degree of latitude."""
MAX_SHARE_AT_SAME_PLACE = 0.2
"""If more plots than this repeat another's round coordinates, the coordinates were rounded."""
MIN_RECTANGLE_FILL = 0.8
"""Corners form a rectangle if their polygon fills this share of the least one around them."""

_PART = r"(\d{1,3}(?:[.,]\d+)?)"
# The groups are a hemisphere, a sign, degrees, minutes, seconds, and a hemisphere again.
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
    """Return an angle in decimal degrees, and the step in degrees of its last written digit.

    ``hemispheres`` is ``"EW"`` or ``"NS"``, and the second letter makes the angle negative. Both
    results are NaN if the text is not such an angle.

    >>> read_angle("81°30'W", "EW")[0], read_angle("N 33 15 00,0", "NS")[0]
    (-81.5, 33.25)
    """
    # An s is seconds after an m, and otherwise south.
    match = _ANGLE.fullmatch(re.sub(r"(m ?[\d.,]+)s", r'\1"', text))
    if not match:
        return math.nan, math.nan
    letter_before, sign, *written, letter_after = match.groups()
    parts = [part.replace(",", ".") for part in written if part]
    hemisphere = (letter_before + letter_after).upper()
    # Only the last part may have decimals, and minutes and seconds end at 60.
    is_malformed = any("." in part for part in parts[:-1]) or any(
        float(part) > 60 for part in parts[1:]
    )
    is_negative = sign in ("-", "−")
    if (
        is_malformed
        or hemisphere not in ("", *hemispheres)
        or (is_negative and hemisphere == hemispheres[0])
    ):
        return math.nan, math.nan
    value = sum(float(part) / 60**place for place, part in enumerate(parts))
    step = 0.1 ** len(parts[-1].partition(".")[2]) / 60 ** (len(parts) - 1)
    return -value if is_negative or hemisphere == hemispheres[1] else value, step


def has_angles(cells: pd.Series) -> bool:
    """Return whether any cell of a column has a degree sign."""
    return bool(cells.str.contains("[°º˚]").any())


def read_degrees(sheet: Sheet, header: str, axis: str, findings: Findings) -> pd.Series:
    """Read a column of longitudes or latitudes, as ``axis`` says, in decimal degrees."""
    if (numbers := sheet.numbers_or_none(header)) is not None:
        return numbers
    cells, decimals = sheet.cells[header], sheet.as_numbers(header)
    values = decimals.fillna(cells.map(lambda cell: read_angle(cell, _HEMISPHERES[axis])[0]))
    findings.errors += sheet.row_messages(
        values.isna() & ~cells.str.lower().isin(MISSING),
        header,
        f"is not a {axis}. Write decimal degrees, or as in 12°34'56.7\"{_HEMISPHERES[axis][0]}.",
    )
    return values.astype(float)


def rounding_m(x: pd.Series, y: pd.Series, in_degrees: bool) -> float:
    """Return the step to which coordinates were rounded, or 0 if their text does not tell it."""
    if len(x) < 3:
        return 0.0
    if in_degrees:
        angles = [*(read_angle(cell, "NS") for cell in y), *(read_angle(cell, "EW") for cell in x)]
        steps_deg = [step for _, step in angles if math.isfinite(step)]
        return min(steps_deg, default=0.0) * DEGREE_M
    # A form such as 4.31E+05 shows that a spreadsheet has dropped digits.
    texts = pd.concat([x, y])
    scientific = texts.str.extract(
        r"(?i)^-?\d[.,]?(?P<decimals>\d*)e\+?(?P<exponent>\d+)$"
    ).dropna()
    if len(scientific) >= len(x):
        last_digit = scientific["exponent"].astype(int) - scientific["decimals"].str.len()
        return float((10.0**last_digit).median())
    # Round metres may be the nodes of a sampling grid, unless many plots fall on the same spot.
    final_zeros = texts.str.extract(r"[1-9](0*)(?:[.,]0*)?$", expand=False).str.len().min()
    is_whole = not texts.str.contains(r"[.,]\d*[1-9]").any()
    is_heaped = (x + " " + y).duplicated().mean() > MAX_SHARE_AT_SAME_PLACE
    return 10.0**final_zeros if is_whole and is_heaped and final_zeros > 0 else 0.0


def corner_columns(sheet: Sheet) -> list[tuple[str, str]]:
    """Return the headers of each corner's X and Y, or an empty list if the sheet has no corners.

    They may be numbered, as in x1 and y1, named by the compass, or be the bounds of a box.
    """
    corners: dict[str, dict[str, str]] = {}
    for header in sheet.unread:
        key = name_key(header)
        if match := _AXIS_FIRST.fullmatch(key) or _CORNER_FIRST.fullmatch(key):
            axis = "x" if match["axis"].startswith(("x", "east", "lon")) else "y"
            corners.setdefault(match["corner"], {})[axis] = header
    pairs = {name: (axes["x"], axes["y"]) for name, axes in corners.items() if len(axes) == 2}
    if pairs.keys() == {"min", "max"}:
        (west, south), (east, north) = pairs["min"], pairs["max"]
        return [(west, south), (east, south), (east, north), (west, north)]
    return list(pairs.values()) if len(pairs) >= 3 else []


def outline_of(points: np.ndarray) -> shapely.Geometry | None:
    """Return the polygon through the corners, or their convex hull if it would cross itself.

    The result is None if the corners enclose no area.
    """
    corners = shapely.get_coordinates(points)
    if len(corners) < 3:
        return None
    polygon = shapely.Polygon(corners)
    polygon = polygon if polygon.is_valid else polygon.convex_hull
    return polygon if polygon.area > 0 else None


def has_corner_rows(sheet: Sheet, points: pd.Series) -> bool:
    """Return whether the sheet has a row for each corner of each plot.

    That is so if a column is named for corners, or if each plot's rows form a rectangle and differ
    in nothing else.
    """
    ids = sheet.text("plot_id")
    if (
        ids.value_counts().min() < 3
        or not (shapely.get_type_id(points) == shapely.GeometryType.POINT).all()
    ):
        return False
    if any(_CORNER_WORD.fullmatch(name_key(header)) for header in sheet.unread):
        return True
    is_circle = "radius_m" in sheet.columns
    outlines = points.groupby(ids).agg(lambda corners: outline_of(corners.to_numpy()))
    fill = shapely.area(outlines) / shapely.area(shapely.oriented_envelope(outlines))
    # Four subplots may lie in a square too, but then they have numbers or values of their own.
    rows_agree = (sheet.cells[sheet.unread].groupby(ids).nunique() == 1).all().all()
    return bool(rows_agree and not is_circle and (fill > MIN_RECTANGLE_FILL).all())
