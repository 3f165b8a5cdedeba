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
"""Round coordinates count as rounded if over this share of plots repeat another plot's."""
MIN_RECTANGLE_FILL = 0.8
"""Corners form a rectangle if their polygon fills this share of their smallest bounding box."""

MIN_PLOTS_TO_SHOW_ROUNDING = 3
"""With fewer plots, short or round coordinates may be chance."""
MIN_CORNERS = 3

_NUMBER = r"(\d{1,3}(?:[.,]\d+)?)"
_HEMISPHERE, _SIGN = "([NSEW]?)", "([-−+]?)"
_DEGREE_MARK = "(?:[°º˚: d]|deg)"
_MINUTE_MARK = "(?:['′’´: m]|min)"
_SECOND_MARK = "(?:[\"″”]|''|′′|’’|´´|sec)"
# An angle may end after any number or mark, so each part holds the rest as an option.
_SECONDS = f"(?:{_NUMBER} ?{_SECOND_MARK}?)?"
_MINUTES = f"(?:{_NUMBER}(?: ?{_MINUTE_MARK} ?{_SECONDS})?)?"
_DEGREES = f"{_NUMBER}(?: ?{_DEGREE_MARK} ?{_MINUTES})?"
_ANGLE = re.compile(f"{_HEMISPHERE} ?{_SIGN}{_DEGREES} ?{_HEMISPHERE}", re.IGNORECASE)
"""The groups are a hemisphere, a sign, degrees, minutes, seconds, and a hemisphere again."""
_PLURAL_S = re.compile("(?<=[Dd]eg|[Mm]in|[Ss]ec)s|(?<=DEG|MIN|SEC)S")
"""The last letter of "mins" or "secs", which does not mean south."""
_S_FOR_SECONDS = re.compile(r"((?i:m|min) ?[\d.,]+) ?s(?!ec)|((?:M|MIN) ?[\d.,]+) ?S(?!(?i:ec))")
"""An s means seconds where the minutes are marked by letters too, as in "15m 10s". A capital S
does so only after capitals, and so means south in "15m 10S"."""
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
    text = _PLURAL_S.sub("", text)
    match = _ANGLE.fullmatch(_S_FOR_SECONDS.sub(r'\1\2"', text))
    if not match:
        return math.nan, math.nan
    letter_before, sign, *written, letter_after = match.groups()
    parts = [part.replace(",", ".") for part in written if part]
    hemisphere = (letter_before + letter_after).upper()
    # Only the last part may have decimals, and minutes and seconds end at 60.
    has_early_decimals = any("." in part for part in parts[:-1])
    is_over_sixty = any(float(part) > 60 for part in parts[1:])
    has_minus = sign in ("-", "−")
    positive_letter, negative_letter = hemispheres[0], hemispheres[1]
    is_of_other_axis = hemisphere not in ("", positive_letter, negative_letter)
    contradicts_itself = has_minus and hemisphere == positive_letter
    if has_early_decimals or is_over_sixty or is_of_other_axis or contradicts_itself:
        return math.nan, math.nan
    value = sum(float(part) / 60**place for place, part in enumerate(parts))
    _, _, last_decimals = parts[-1].partition(".")
    step = 0.1 ** len(last_decimals) / 60 ** (len(parts) - 1)
    is_negative = has_minus or hemisphere == negative_letter
    return (-value if is_negative else value), step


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
    if len(x) < MIN_PLOTS_TO_SHOW_ROUNDING:
        return 0.0
    if in_degrees:
        return _step_of_degrees_m(x, y)
    scientific_step = _step_of_scientific_notation(x, y)
    return _step_of_round_numbers(x, y) if scientific_step is None else scientific_step


def _step_of_degrees_m(x: pd.Series, y: pd.Series) -> float:
    """Return the length on the ground of the finest last digit: 1,110 m for 45.12 degrees."""
    angles = [read_angle(cell, "NS") for cell in y] + [read_angle(cell, "EW") for cell in x]
    steps_deg = [step for _, step in angles if math.isfinite(step)]
    return min(steps_deg, default=0.0) * DEGREE_M


def _step_of_scientific_notation(x: pd.Series, y: pd.Series) -> float | None:
    """Return the usual value of the last digit in forms such as 4.31E+05, where it is 1,000.

    A spreadsheet drops digits when it saves that form. The result is None unless at least half of
    the coordinates are written so.
    """
    pattern = r"(?i)^-?\d[.,]?(?P<decimals>\d*)e\+?(?P<exponent>\d+)$"
    scientific = pd.concat([x, y]).str.extract(pattern).dropna()
    if len(scientific) < len(x):
        return None
    last_digit = scientific["exponent"].astype(int) - scientific["decimals"].str.len()
    return float((10.0**last_digit).median())


def _step_of_round_numbers(x: pd.Series, y: pd.Series) -> float:
    """Return 100 if all coordinates end in 00, 1,000 if in 000, and so on; or else 0.

    Round numbers may be the exact nodes of a sampling grid. So they count as rounded only if many
    plots have the same coordinates as another.
    """
    texts = pd.concat([x, y])
    final_zeros = texts.str.extract(r"[1-9](0*)(?:[.,]0*)?$", expand=False)
    fewest_zeros = final_zeros.str.len().min()
    are_whole = not texts.str.contains(r"[.,]\d*[1-9]").any()
    plots_coincide = (x + " " + y).duplicated().mean() > MAX_SHARE_AT_SAME_PLACE
    return 10.0**fewest_zeros if are_whole and plots_coincide and fewest_zeros > 0 else 0.0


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
    return list(pairs.values()) if len(pairs) >= MIN_CORNERS else []


def outline_of(points: np.ndarray) -> shapely.Geometry | None:
    """Return the polygon through the corners, or their convex hull if it would cross itself.

    The result is None if the corners enclose no area.
    """
    corners = shapely.get_coordinates(points)
    if len(corners) < MIN_CORNERS:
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
    are_points = (shapely.get_type_id(points) == shapely.GeometryType.POINT).all()
    if ids.value_counts().min() < MIN_CORNERS or not are_points:
        return False
    if any(_CORNER_WORD.fullmatch(name_key(header)) for header in sheet.unread):
        return True
    is_circle = "radius_m" in sheet.columns
    outlines = points.groupby(ids).agg(lambda corners: outline_of(corners.to_numpy()))
    fill = shapely.area(outlines) / shapely.area(shapely.oriented_envelope(outlines))
    # Four subplots may lie in a square too, but then they have numbers or values of their own.
    rows_agree = (sheet.cells[sheet.unread].groupby(ids).nunique() == 1).all().all()
    return bool(rows_agree and not is_circle and (fill > MIN_RECTANGLE_FILL).all())
