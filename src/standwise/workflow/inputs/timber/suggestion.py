"""Which set of equations to suggest for a place."""

from contextlib import suppress
from typing import Any

import numpy as np
import shapely
from pyproj.exceptions import ProjError

from standwise.io.crs import LONGITUDE_LATITUDE, move_points
from standwise.io.las.crs import read_reference
from standwise.io.sheets.placement import stated_crs
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.workflow.inputs.folder import LidarFolder

TROPIC = 23.44
_OUTLINES = {
    "us": "MULTIPOLYGON ("
    "((-125 48.4, -123.2 48.3, -123.2 49, -95 49, -88.4 48.3, -82.5 45.3, -82.4 42.9, -83.1 42, "
    "-79 42.8, -79.2 43.5, -76.5 43.7, -74.8 45, -71.5 45, -69.2 47.5, -67.8 47.1, -67.8 45.7, "
    "-66.8 44.7, -75 35, -80 24.5, -97.2 25.9, -101.4 29.8, -103.2 29, -106.5 31.8, -111 31.3, "
    "-117.2 32.5, -125 38, -125 48.4)), "
    "((-141 70, -141 60.3, -135.5 59.8, -130 56, -130.6 54.7, -168 53, -168 71, -141 70)))",
    "finland": "POLYGON ((19.4 59.9, 23 59.7, 27.8 60.4, 31.6 62.9, 29.6 65, 30.1 67.7, 28.5 68.3, "
    "29.3 69.5, 27.9 70.1, 25.8 69.7, 24.9 68.6, 20.6 69.1, 23.5 67.9, 24.1 65.8, 20.6 63.2, "
    "19.4 59.9))",
}
"""In degrees, and only good to some tens of kilometres."""


def suggested_set(lidar: list[LidarFolder], sheets: list[Sheet | None]) -> str | None:
    """By the first input that says where on Earth it lies."""
    places: list[tuple[Any, Any]] = []
    for own in (folder.headers[0] for folder in lidar if folder.headers):
        places.append((read_reference(dict(own.projection), own.prefers_wkt).crs, own.bounds[:2]))
    for sheet in filter(None, sheets):
        if sheet.geometry is not None:
            places.append((stated_crs(sheet), sheet.geometry.total_bounds[:2]))
        else:
            degrees = [sheet.numbers(axis, Findings()) for axis in ("longitude", "latitude")]
            places.append((LONGITUDE_LATITUDE, [axis.median() for axis in degrees]))
    for crs, (x, y) in places:
        if crs and np.isfinite(x + y):
            with suppress(ProjError):
                return set_at(*move_points(x, y, crs, LONGITUDE_LATITUDE))
    return None


def set_at(longitude: float, latitude: float) -> str | None:
    """None where no set applies.

    >>> set_at(-122.2, 44.2), set_at(24.3, 61.8), set_at(-60, -3)
    ('us', 'finland', 'pantropical')
    >>> set_at(-78.3, 45.6), set_at(19.8, 64.2)
    (None, None)
    """
    for name, outline in _OUTLINES.items():
        if shapely.contains_xy(shapely.from_wkt(outline), longitude, latitude):
            return name
    return "pantropical" if abs(latitude) < TROPIC else None
