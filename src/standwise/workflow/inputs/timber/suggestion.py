"""Which set of equations to suggest for a place."""

from contextlib import suppress
from typing import Any

import numpy as np
from pyproj.exceptions import ProjError

from standwise.io.crs import LONGITUDE_LATITUDE, move_points
from standwise.io.las.crs import read_reference
from standwise.io.sheets.placement import stated_crs
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.workflow.inputs.folder import LidarFolder
from standwise.workflow.inputs.timber.sets import set_at


def suggested_equations(lidar: list[LidarFolder], sheets: list[Sheet | None]) -> dict[str, str]:
    """Return lines for ``[trees]`` with their comments, by the first input that has a place."""
    places: list[tuple[Any, Any]] = []
    # Each place is a CRS and a point in it. The first two bounds are the south-west corner.
    for header in (folder.headers[0] for folder in lidar if folder.headers):
        reference = read_reference(dict(header.projection), header.prefers_wkt)
        places.append((reference.crs, header.bounds[:2]))
    for sheet in filter(None, sheets):
        if sheet.geometry is not None:
            places.append((stated_crs(sheet), sheet.geometry.total_bounds[:2]))
        else:
            degrees = [sheet.numbers(axis, Findings()) for axis in ("longitude", "latitude")]
            places.append((LONGITUDE_LATITUDE, [axis.median() for axis in degrees]))
    in_degrees = (_in_degrees(crs, x, y) for crs, (x, y) in places)
    place = next(filter(None, in_degrees), None)
    equations = set_at(*place) if place else None
    if place is None or equations is None:
        return {}
    line = f'equations = "{equations.name}"'
    return {line: "a published set, suggested by the location", **equations.offers(*place)}


def place_of_plots(plots: PlotSheet) -> tuple[float, float] | None:
    """Return the longitude and latitude of the middle of the plots, if they have coordinates."""
    return _in_degrees(plots.crs, *plots.plots[["x", "y"]].median())


def _in_degrees(crs: str | None, x: float, y: float) -> tuple[float, float] | None:
    """Return a point's longitude and latitude, or None if they cannot be had."""
    if crs and np.isfinite(x) and np.isfinite(y):
        with suppress(ProjError):
            longitude, latitude = move_points(np.array(x), np.array(y), crs, LONGITUDE_LATITUDE)
            return float(longitude), float(latitude)
    return None
