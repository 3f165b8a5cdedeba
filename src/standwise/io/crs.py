"""Coordinate reference systems (CRSs): their names and units, and the one that files share."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError, ProjError

from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.crs import Reference, split_crs, unit_of
from standwise.io.las.reprojection import MAX_STRETCH, is_web_mercator, mercator_stretch
from standwise.io.remote.address import Location

LONGITUDE_LATITUDE = "EPSG:4326"
SAME_PLACE_M = 0.01
"""Two CRSs are equivalent if changing between them moves a point by less than this."""


def parse_crs(text: str | CRS) -> CRS:
    """Parse a CRS, and return its horizontal part."""
    return _parse(text).to_2d()


def given_reference(text: str | None) -> Reference:
    """Return the CRS that the user gave for files without one, with its unit of Z."""
    return Reference() if text is None else split_crs(_parse(text))


def _parse(text: str | CRS) -> CRS:
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise InputError(
            f"'{text}' is not a known coordinate system. Give its EPSG code, as in \"EPSG:2154\"."
        ) from error


def common_crs(file_crss: Sequence[tuple[Location, CRS | None]], place: tuple[float, float]) -> CRS:
    """Return the CRS that all files share, from pairs of a file and its CRS.

    ``place`` is a point in the first file. Raise an error if a file has no CRS, if the files
    differ, or if their CRS distorts areas.
    """
    lacking = [path for path, crs in file_crss if crs is None]
    if lacking:
        raise InputError(
            f"No readable CRS is recorded in {file_names(lacking)}, so the units and the place are "
            'unknown. Give it with --crs, or as crs = "EPSG:..." in the project file.'
        )
    # Each group is a CRS with the files that are in it, or in an equivalent one.
    groups: list[tuple[CRS, list[Location]]] = []
    # Files with the same records share one object, so each distinct CRS is compared only once.
    group_of: dict[int, list[Location]] = {}
    for path, crs in file_crss:
        assert crs is not None
        if id(crs) not in group_of:
            matches = [paths for known, paths in groups if _are_equivalent(known, crs, place)]
            if matches:
                group_of[id(crs)] = matches[0]
            else:
                new_group: list[Location] = []
                groups.append((crs, new_group))
                group_of[id(crs)] = new_group
        group_of[id(crs)].append(path)
    for crs, paths in groups:
        _check_true_to_scale(crs, paths, place)
    if len(groups) > 1:
        parts = "; ".join(f"{crs.name} in {file_names(paths)}" for crs, paths in groups)
        raise InputError(
            f"The files are in different CRSs: {parts}. Reproject them to one CRS, or run each "
            "group on its own."
        )
    shared_crs, _ = groups[0]
    return shared_crs


def _are_equivalent(first: CRS, second: CRS, place: tuple[float, float]) -> bool:
    """Return whether two CRSs are equal, or changing between them does not move ``place``."""
    if first.equals(second, ignore_axis_order=True):
        return True
    if not (first.is_projected and second.is_projected):
        return False
    try:
        moved = Transformer.from_crs(first, second, always_xy=True).transform(*place)
    except ProjError:
        return False
    return math.dist(moved, place) * unit_of(first) < SAME_PLACE_M


def _check_true_to_scale(crs: CRS, paths: list[Location], place: tuple[float, float]) -> None:
    """Refuse a CRS in degrees, and Web Mercator where it would distort areas."""
    cure = "Reproject to a local CRS in metres or feet, such as the UTM zone."
    if crs.is_geographic:
        raise InputError(
            f"The coordinates of {file_names(paths)} are degrees ({crs.name}), but cells and plots "
            f"need a projected CRS. {cure}"
        )
    if is_web_mercator(crs):
        _, northing = place
        stretch = mercator_stretch(northing)
        if stretch > MAX_STRETCH:
            raise InputError(
                f"The CRS of {file_names(paths)} is {crs.name}, which makes areas there "
                f"{stretch**2:.2f} times too large. {cure}"
            )


def describe_crs(crs: str | CRS | None) -> str:
    """Return a short name of a CRS, for messages and the report.

    >>> describe_crs("EPSG:31983")
    'SIRGAS 2000 / UTM zone 23S (EPSG:31983)'
    """
    return "no CRS" if crs is None else _name_and_code(parse_crs(crs))


@lru_cache(32)  # The search for the code of a CRS that has none takes a sixth of a second.
def _name_and_code(parsed: CRS) -> str:
    code = parsed.to_authority(min_confidence=90)
    return f"{parsed.name} ({':'.join(code)})" if code else parsed.name


def unit_m(crs: str | None) -> float:
    """Return the metres in one unit of a projected CRS. Without a CRS, the unit is the metre."""
    return unit_of(parse_crs(crs)) if crs else 1.0


def move_points(x: NDArray, y: NDArray, source: str | None, target: str | None) -> NDArray:
    """Transform points to another CRS, and return an array with a row of x and a row of y.

    If either CRS is unknown, the points stay as they are.
    """
    if source is None or target is None or CRS(source).equals(target):
        return np.array([x, y])
    return np.array(Transformer.from_crs(source, target, always_xy=True).transform(x, y))
