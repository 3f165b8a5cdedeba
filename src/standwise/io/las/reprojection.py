"""Move point clouds from degrees or Web Mercator into a CRS in which areas are true.

Only X and Y are moved. Z keeps its values and its vertical datum. A rectangle of the file's CRS
becomes a slanted and slightly curved *outline*.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError

if TYPE_CHECKING:
    from pyproj import CRS, Proj, Transformer

EQUATOR_RADIUS_M = 6_378_137
MAX_STRETCH = 1.02
"""A CRS is unfit for cells where it lengthens or shortens distances by more than this factor."""
STEPS_PER_EDGE = 8
CURVE_RADIUS = 1e9
"""Between its points, the outline of a rectangle strays by less than the square of its side over
this. That is 10 m for a side of 100 km, and 1 mm for a side of 1 km."""


@dataclass(frozen=True)
class Reprojection:
    """The move from a file's CRS to the catalog's, each as well-known text."""

    source: str
    target: str
    source_unit_m: float
    """The greatest length on the ground of one unit of the file's X and Y."""

    def move(self, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
        """Return some points in the target CRS. Those beyond its reach are infinite."""
        return _transformer(self.source, self.target).transform(x, y)

    def move_point(self, point: tuple[float, float]) -> tuple[float, float]:
        """Return one point in the target CRS."""
        return _transformer(self.source, self.target).transform(*point)

    def outlines(self, bounds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the outline of each row of bounds, as an array of rows by points by X and Y."""
        rising = np.linspace(0, 1, STEPS_PER_EDGE, endpoint=False)
        across = np.concatenate([rising, np.ones_like(rising), 1 - rising, np.zeros_like(rising)])
        up = np.roll(across, STEPS_PER_EDGE)
        west, south, east, north = bounds.T[:, :, np.newaxis]
        return np.stack(self.move(west + across * (east - west), south + up * (north - south)), -1)

    def bounds(self, bounds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the bounds in the target CRS around each row of bounds."""
        outlines = self.outlines(bounds)
        lows, highs = outlines.min(axis=1), outlines.max(axis=1)
        with np.errstate(invalid="ignore"):
            bulge = (highs - lows).max(axis=1, keepdims=True) ** 2 / CURVE_RADIUS
            return np.hstack([lows - bulge, highs + bulge])


def is_web_mercator(crs: "CRS") -> bool:
    """Return whether a CRS is Web Mercator, under any of its names."""
    operation = crs.coordinate_operation
    method = operation.method_name if operation else ""
    if "Pseudo Mercator" in method or "Mercator Auxiliary Sphere" in method.replace("_", " "):
        return True
    # Old programs write it as a plain Mercator projection, which only its name tells apart.
    name = crs.name.lower().replace("_", " ").replace("-", " ")
    return "Mercator" in method and any(
        sign in name for sign in ("pseudo mercator", "web mercator", "google")
    )


def mercator_stretch(northing: float) -> float:
    """Return the factor by which Web Mercator lengthens distances at a northing."""
    # The limit keeps a wrong northing from overflowing.
    return math.cosh(min(abs(northing) / EQUATOR_RADIUS_M, 10))


def find_reprojection(
    crs: "CRS", given: "CRS | None", place: tuple[float, float], names: str
) -> Reprojection | None:
    """Return the move from a file's CRS to the user's, or None if the file's CRS can serve.

    ``place`` is a point of the file, and ``names`` names the files for errors.
    """
    if not (crs.is_geographic or is_web_mercator(crs)):
        return None
    unit = crs.axis_info[0].unit_conversion_factor  # in radians, if the CRS is geographic
    if given is not None and given.is_projected and not is_web_mercator(given):
        source_unit_m = unit * EQUATOR_RADIUS_M if crs.is_geographic else unit
        return Reprojection(crs.to_wkt(), given.to_wkt(), source_unit_m)
    stretch = mercator_stretch(place[1])
    if crs.is_geographic:
        fault = f"The coordinates of {names} are degrees ({crs.name})"
    elif stretch > MAX_STRETCH:
        fault = (
            f"The CRS of {names} is {crs.name}, which makes areas there {stretch**2:.2f} times "
            "too large"
        )
    else:
        return None
    zone = _utm_code(crs, place)
    raise InputError(
        f"{fault}. Give a projected CRS to which the points will be moved, such as their UTM "
        f'zone: --crs {zone}, or crs = "{zone}" in the project file.'
    )


def check_true_scale(crs: str, place: tuple[float, float], names: str) -> None:
    """Refuse to move points to a CRS that distorts their place, which is given in that CRS."""
    projection = _projection(crs)
    scale = projection.get_factors(*projection(*place, inverse=True)).areal_scale
    if not MAX_STRETCH**-2 < scale < MAX_STRETCH**2:
        raise InputError(
            f"The points of {names} lie outside the region for which the given CRS is meant, "
            "so it would distort their areas. Give a local CRS, such as their UTM zone."
        )


def _utm_code(crs: "CRS", place: tuple[float, float]) -> str:
    """Return the EPSG code of the UTM zone of a place."""
    longitude, latitude = _transformer(crs.to_wkt(), "EPSG:4326").transform(*place)
    if not math.isfinite(longitude):
        return "EPSG:..."
    # There are 60 zones of 6 degrees, counted eastward from 180 degrees west.
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60}"


@lru_cache(16)
def _projection(crs: str) -> "Proj":
    from pyproj import Proj

    return Proj(crs)


@lru_cache(16)
def _transformer(source: str, target: str) -> "Transformer":
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(
            "The lidar's CRS cannot be converted to the one that was given. Check both."
        ) from error
