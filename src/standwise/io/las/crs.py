"""Read the coordinate reference system (CRS) and the units that a LAS file declares.

A file may declare them as well-known text (WKT), as GeoTIFF keys, or in both ways. A GeoTIFF key is
a numbered setting, whose value is usually an EPSG code. Real files often bend both standards.
"""

import math
import re
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from standwise.io.las import tiff
from standwise.io.las.header import WKT_RECORD


class Unit(NamedTuple):
    """A unit of length."""

    name: str
    metres: float


METRE, FOOT = Unit("metre", 1.0), Unit("foot", 0.3048)
US_SURVEY_FOOT = Unit("US survey foot", 1200 / 3937)
UNITS_BY_CODE = {9001: METRE, 9002: FOOT, 9003: US_SURVEY_FOOT}

# The numbers of GeoTIFF keys, and two of their values.
MODEL_KEY, GEOGRAPHIC_KEY, PROJECTED_KEY, PROJECTION_KEY, METHOD_KEY = 1024, 2048, 3072, 3074, 3075
UNIT_KEY, VERTICAL_KEY, VERTICAL_UNIT_KEY = 3076, 4096, 4099
PROJECTED_MODEL = 1
USER_DEFINED = 32767

VERTICAL_WKT = re.compile(r",\s*VERT_?CS\s*\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\]", re.IGNORECASE)
"""A vertical CRS with the comma before it. Brackets may be nested two deep inside it."""
COMPOUND_WKT = re.compile(r'^\s*COMPD_CS\["[^"]*",(.*)\]\s*$', re.DOTALL)
"""A compound CRS. The group is its content."""
UNIT_WKT = re.compile(r'UNIT\s*\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+)', re.IGNORECASE)
"""A unit. The groups are its name and its length in metres."""


@dataclass(frozen=True)
class Reference:
    """A horizontal CRS and the units of the coordinates. Whatever is unknown is None."""

    crs: CRS | None = None
    z_unit_m: float | None = None
    """The unit of Z, in metres."""
    unit_m: float | None = None
    """The unit of X and Y in metres, if the file states it apart from the CRS."""


def unit_of(crs: CRS) -> float:
    """Return the unit of a CRS's first axis, which is in metres unless the CRS is geographic."""
    return crs.axis_info[0].unit_conversion_factor


def split_crs(crs: CRS) -> Reference:
    """Return the horizontal part of a CRS, and the unit of its vertical axis if it has one."""
    z_units = [axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"]
    # A compound CRS adds a vertical CRS to the horizontal one, and a bound CRS adds a datum shift.
    while crs.is_compound or crs.is_bound:
        crs = crs.sub_crs_list[0] if crs.is_compound else (crs.source_crs or crs)
    is_usable = crs.is_projected or crs.is_geographic or crs.is_engineering
    horizontal = crs.to_2d() if len(crs.axis_info) > 2 else crs
    return Reference(horizontal if is_usable else None, z_unit_m=z_units[0] if z_units else None)


def read_reference(records: dict[int, bytes], prefers_wkt: bool) -> Reference:
    """Return the CRS and units that a file's projection records declare.

    The GeoTIFF keys come first if they give a projected CRS and the header does not prefer WKT.
    Otherwise the WKT comes first. Whatever the first lacks is taken from the other.
    """
    from_wkt, from_keys = _from_wkt(records.get(WKT_RECORD, b"")), _from_keys(records)
    if not prefers_wkt and from_keys.crs is not None and from_keys.crs.is_projected:
        preferred, other = from_keys, from_wkt
    else:
        preferred, other = from_wkt, from_keys
    return Reference(
        crs=preferred.crs or other.crs,
        z_unit_m=preferred.z_unit_m or other.z_unit_m,
        unit_m=preferred.unit_m or other.unit_m,
    )


def _from_wkt(record: bytes) -> Reference:
    """Return what a WKT record declares.

    The vertical CRS is cut out and read here. The PROJ library would ignore one that is nested in
    the projected CRS, and would refuse the whole text if it had no unit.
    """
    text = record.split(b"\0")[0].decode(errors="replace")
    vertical = VERTICAL_WKT.search(text)
    if vertical:
        text = COMPOUND_WKT.sub(r"\1", text.replace(vertical.group(), ""))
    try:
        reference = split_crs(CRS.from_wkt(text))
    except CRSError:
        reference = Reference()
    unit = UNIT_WKT.search(vertical.group()) if vertical else None
    if not unit:
        return reference
    name, length = unit.groups()
    name, z_unit_m = name.lower(), float(length)
    if z_unit_m == 1 and re.search("ft|foot|feet", name):  # Some writers get only the name right.
        z_unit_m = US_SURVEY_FOOT.metres if "us" in name else FOOT.metres
    return replace(reference, z_unit_m=z_unit_m or None)


def _from_keys(records: dict[int, bytes]) -> Reference:
    """Return what the GeoTIFF keys declare."""
    # After a heading, each row has four short integers: the key, the record that holds its value,
    # the number of values, and the value itself if that record is 0.
    content = records.get(tiff.GEO_KEYS, b"")
    entries = np.frombuffer(content, "<u2", count=len(content) // 8 * 4).reshape(-1, 4)[1:]
    entries = entries[entries[:, 0] > 0]  # Some writers pad the list with keys of zero.
    keys = {key: value for key, location, _, value in entries.tolist() if location == 0}

    crs = _horizontal_crs(keys, entries, records)

    unit = UNITS_BY_CODE.get(keys.get(UNIT_KEY, 0))
    stated_unit_m = unit.metres if unit else None
    horizontal_unit_m = stated_unit_m or 1.0
    if crs is not None and crs.is_projected:
        crs = _with_unit(crs, unit) if unit else crs
        horizontal_unit_m = unit_of(crs)
    return Reference(crs, z_unit_m=_z_unit_m(keys, horizontal_unit_m), unit_m=stated_unit_m)


def _horizontal_crs(
    keys: dict[int, int], entries: np.ndarray, records: dict[int, bytes]
) -> CRS | None:
    """Return the horizontal CRS that the GeoTIFF keys name or spell out, or None."""
    crs = _from_code(keys.get(PROJECTED_KEY))
    has_projection = METHOD_KEY in keys or keys.get(PROJECTION_KEY, 0) not in (0, USER_DEFINED)
    claims_projected = PROJECTED_KEY in keys or keys.get(MODEL_KEY) == PROJECTED_MODEL
    # Without an EPSG code, the keys may spell the projection out. The geographic CRS is used only
    # if the file does not claim to be projected, since it would then be just the projection's base.
    if crs is None and has_projection:
        crs = _user_defined_crs(entries, records)
    elif crs is None and not claims_projected:
        crs = _from_code(keys.get(GEOGRAPHIC_KEY))
    return None if crs is None else split_crs(crs).crs


def _z_unit_m(keys: dict[int, int], horizontal_unit_m: float) -> float | None:
    """Return the unit of Z that the GeoTIFF keys give, in metres, or None if they give none."""
    if keys.get(VERTICAL_UNIT_KEY) in UNITS_BY_CODE:
        return UNITS_BY_CODE[keys[VERTICAL_UNIT_KEY]].metres
    vertical = _from_code(keys.get(VERTICAL_KEY))
    if vertical is None or not vertical.is_vertical:
        return None
    # Files in feet often give the code of a metric CRS just to name its datum.
    if unit_of(vertical) == 1 and horizontal_unit_m != 1:
        return None
    return unit_of(vertical)


def _from_code(code: int | None) -> CRS | None:
    """Return the CRS of an EPSG code, or None if there is no such CRS."""
    try:
        return CRS.from_epsg(code) if code and code != USER_DEFINED else None
    except CRSError:
        return None


def _with_unit(crs: CRS, unit: Unit) -> CRS:
    """Return the same projection with its axes in this unit.

    Files often give the code of a metric CRS and then say that the coordinates are in feet.
    """
    if math.isclose(unit_of(crs), unit.metres, rel_tol=1e-9):
        return crs
    description = crs.to_json_dict()
    description.pop("id", None)
    description["coordinate_system"].pop("id", None)
    description["name"] += f" ({unit.name})"
    for axis in description["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return CRS.from_json_dict(description)


def _user_defined_crs(entries: np.ndarray, records: dict[int, bytes]) -> CRS | None:
    """Return the projected CRS that the keys define by its parameters, or None if they do not.

    GDAL interprets the keys, which are given to it in an image of one pixel.
    """
    from rasterio.errors import RasterioError
    from rasterio.io import MemoryFile

    # The model is declared to be projected, whatever the file says.
    other_keys = entries[entries[:, 0] != MODEL_KEY].tolist()
    keys = [[MODEL_KEY, 0, 1, PROJECTED_MODEL], *other_keys]
    heading = [1, 1, 0, len(keys)]  # three version numbers, and the count
    doubles = records.get(tiff.GEO_DOUBLES, b"").ljust(8, b"\0")
    text = records.get(tiff.GEO_TEXT, b"").replace(b"\0", b"|") + b"\0"
    tags: tiff.Tags = {
        tiff.GEO_KEYS: np.array([heading, *keys], "<u2"),
        tiff.GEO_DOUBLES: np.frombuffer(doubles, "<f8", count=len(doubles) // 8),
        tiff.GEO_TEXT: np.frombuffer(text, "u1"),
    }
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            MemoryFile(tiff.one_pixel_image(tags)) as memory,
            memory.open() as image,
        ):
            crs = CRS.from_wkt(image.crs.to_wkt()) if image.crs else None
    except (RasterioError, CRSError):
        return None
    return crs if crs is not None and crs.is_projected else None
