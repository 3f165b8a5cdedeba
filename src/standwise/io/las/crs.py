"""The CRS and units that a LAS file declares, in WKT or in GeoTIFF keys."""

import math
import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from standwise.io.las import tiff

WKT_RECORD = 2112
MODEL_KEY, GEOGRAPHIC_KEY, PROJECTED_KEY, PROJECTION_KEY, METHOD_KEY = 1024, 2048, 3072, 3074, 3075
UNIT_KEY, VERTICAL_KEY, VERTICAL_UNIT_KEY = 3076, 4096, 4099
PROJECTED_MODEL = 1
USER_DEFINED = 32767
UNITS = {9001: ("metre", 1.0), 9002: ("foot", 0.3048), 9003: ("US survey foot", 1200 / 3937)}

VERTICAL_WKT = re.compile(r",\s*VERT_?CS\s*\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\]", re.IGNORECASE)
UNIT_WKT = re.compile(r'UNIT\s*\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+)', re.IGNORECASE)


@dataclass(frozen=True)
class Reference:
    crs: CRS | None = None
    """Horizontal only. None if there is none or it cannot be read."""
    z_unit_m: float | None = None
    unit_m: float | None = None
    """The horizontal unit, where a file gives it without a CRS."""


def unit_of(crs: CRS) -> float:
    return crs.axis_info[0].unit_conversion_factor


def split_crs(crs: CRS) -> Reference:
    """The horizontal part of a CRS, and the unit of its vertical axis if it has one."""
    upward = [axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"]
    while crs.is_compound or crs.is_bound:
        crs = crs.sub_crs_list[0] if crs.is_compound else crs.source_crs or crs
    usable = crs.is_projected or crs.is_geographic or crs.is_engineering
    horizontal = crs.to_2d() if len(crs.axis_info) > 2 else crs
    return Reference(horizontal if usable else None, upward[0] if upward else None)


def read_reference(records: dict[int, bytes], prefers_wkt: bool) -> Reference:
    """What the preferred record says, with its gaps filled from the other."""
    first, second = _from_wkt(records.get(WKT_RECORD, b"")), _from_keys(records)
    if not prefers_wkt and second.crs is not None and second.crs.is_projected:
        first, second = second, first
    return Reference(
        first.crs or second.crs, first.z_unit_m or second.z_unit_m, first.unit_m or second.unit_m
    )


def _from_wkt(record: bytes) -> Reference:
    """PROJ passes over a vertical CRS inside the projected one, and refuses one without a unit."""
    text = record.split(b"\0")[0].decode(errors="replace")
    vertical = VERTICAL_WKT.search(text)
    if vertical:
        text = re.sub(r'(?s)^\s*COMPD_CS\["[^"]*",(.*)\]\s*$', r"\1", text.replace(vertical[0], ""))
    try:
        found = split_crs(CRS.from_wkt(text))
    except CRSError:
        found = Reference()
    unit = vertical and UNIT_WKT.search(vertical[0])
    if not unit:
        return found
    name, factor = unit[1].lower(), float(unit[2])
    if factor == 1 and re.search("f(oo|ee)?t", name):  # some writers get only the name right
        factor = UNITS[9003 if "us" in name else 9002][1]
    return replace(found, z_unit_m=factor or None)


def _from_keys(records: dict[int, bytes]) -> Reference:
    content = records.get(tiff.GEO_KEYS, b"")
    entries = np.frombuffer(content, "<u2", len(content) // 8 * 4).reshape(-1, 4)[1:]
    entries = entries[entries[:, 0] > 0]
    keys = {key: value for key, location, _, value in entries.tolist() if location == 0}
    unit = UNITS.get(keys.get(UNIT_KEY, 0))
    crs = _from_code(keys.get(PROJECTED_KEY))
    if crs is None and (METHOD_KEY in keys or keys.get(PROJECTION_KEY, 0) not in (0, USER_DEFINED)):
        crs = _user_defined(entries, records)
    elif crs is None and PROJECTED_KEY not in keys and keys.get(MODEL_KEY) != PROJECTED_MODEL:
        crs = _from_code(keys.get(GEOGRAPHIC_KEY))
    crs = crs and split_crs(crs).crs
    if crs is not None and crs.is_projected and unit is not None:
        crs = _in_unit(crs, *unit)
    across = unit_of(crs) if crs is not None and crs.is_projected else unit[1] if unit else 1
    return Reference(crs, _vertical_unit(keys, across), unit[1] if unit else None)


def _vertical_unit(keys: dict[int, int], across_m: float) -> float | None:
    if keys.get(VERTICAL_UNIT_KEY) in UNITS:
        return UNITS[keys[VERTICAL_UNIT_KEY]][1]
    vertical = _from_code(keys.get(VERTICAL_KEY))
    if vertical is None or not vertical.is_vertical:
        return None
    # Files in feet often give the code of a metric CRS just to name its datum.
    return None if unit_of(vertical) == 1 != across_m else unit_of(vertical)


def _from_code(code: int | None) -> CRS | None:
    try:
        return CRS.from_epsg(code) if code and code != USER_DEFINED else None
    except CRSError:
        return None


def _in_unit(crs: CRS, name: str, unit_m: float) -> CRS:
    """Files often give the code of a metric CRS and then say that coordinates are in feet."""
    if math.isclose(unit_of(crs), unit_m, rel_tol=1e-9):
        return crs
    description = crs.to_json_dict()
    description.pop("id", None)
    description["coordinate_system"].pop("id", None)
    description["name"] += f" ({name})"
    for axis in description["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": unit_m}
    return CRS.from_json_dict(description)


def _user_defined(entries: np.ndarray, records: dict[int, bytes]) -> CRS | None:
    """Let GDAL interpret the keys, by giving them to it in an image of one pixel."""
    from rasterio.errors import RasterioError
    from rasterio.io import MemoryFile

    entries = entries[entries[:, 0] != MODEL_KEY]
    directory = [[1, 1, 0, len(entries) + 1], [MODEL_KEY, 0, 1, PROJECTED_MODEL], *entries.tolist()]
    doubles = records.get(tiff.GEO_DOUBLES, b"").ljust(8, b"\0")
    text = records.get(tiff.GEO_TEXT, b"").replace(b"\0", b"|") + b"\0"
    pixel = {tiff.WIDTH: 1, tiff.HEIGHT: 1, 258: 8, 262: 1, 273: 8, 279: 1}
    tags: tiff.Tags = {tag: np.array([value], "<u2") for tag, value in pixel.items()}
    tags[tiff.GEO_KEYS] = np.array(directory, "<u2")
    tags[tiff.GEO_DOUBLES] = np.frombuffer(doubles, "<f8", len(doubles) // 8)
    tags[tiff.GEO_TEXT] = np.frombuffer(text, "u1")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            MemoryFile(tiff.directory(tags)) as memory,
            memory.open() as image,
        ):
            crs = CRS.from_wkt(image.crs.to_wkt()) if image.crs else None
    except (RasterioError, CRSError):
        return None
    return crs if crs is not None and crs.is_projected else None
