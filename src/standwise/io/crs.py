"""Coordinate systems: their names and units, and the one that a set of files shares."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError, ProjError

from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.crs import Reference, split_crs, unit_of

LONGITUDE_LATITUDE = "EPSG:4326"
SAME_PLACE_M = 0.01
MAX_STRETCH = 1.02


def parse_crs(text: str | CRS) -> CRS:
    """The horizontal part of a CRS."""
    return _parse(text).to_2d()


def given_reference(text: str | None) -> Reference:
    """The CRS that the user gave for files without one, with its unit of Z."""
    return Reference() if text is None else split_crs(_parse(text))


def _parse(text: str | CRS) -> CRS:
    try:
        return CRS.from_user_input(text)
    except CRSError as error:
        raise InputError(
            f"'{text}' is not a known coordinate system. Give its EPSG code, as in \"EPSG:2154\"."
        ) from error


def common_crs(found: Sequence[tuple[Path, CRS | None]], place: tuple[float, float]) -> CRS:
    """The CRS that all files share. ``place`` is a point in the first of them."""
    lacking = [path for path, crs in found if crs is None]
    if lacking:
        raise InputError(
            f"No readable CRS is recorded in {file_names(lacking)}, so the units and the place are "
            'unknown. Give it with --crs, or as crs = "EPSG:..." in the project file.'
        )
    groups: list[tuple[CRS, list[Path]]] = []
    # Files with the same records share one object, so each distinct CRS is compared only once.
    group_of: dict[int, list[Path]] = {}
    for path, crs in found:
        assert crs is not None
        if id(crs) not in group_of:
            alike = [paths for other, paths in groups if _same(other, crs, place)]
            if not alike:
                groups.append((crs, []))
            group_of[id(crs)] = alike[0] if alike else groups[-1][1]
        group_of[id(crs)].append(path)
    for crs, paths in groups:
        _check_true_to_scale(crs, paths, place)
    if len(groups) > 1:
        parts = "; ".join(f"{crs.name} in {file_names(paths)}" for crs, paths in groups)
        raise InputError(
            f"The files are in different CRSs: {parts}. Reproject them to one CRS, or run each "
            "group on its own."
        )
    return groups[0][0]


def _same(one: CRS, other: CRS, place: tuple[float, float]) -> bool:
    """Two descriptions are of one CRS if changing between them moves nothing."""
    if one.equals(other, ignore_axis_order=True):
        return True
    if not (one.is_projected and other.is_projected):
        return False
    try:
        moved = Transformer.from_crs(one, other, always_xy=True).transform(*place)
    except ProjError:
        return False
    return math.dist(moved, place) * unit_of(one) < SAME_PLACE_M


def _check_true_to_scale(crs: CRS, paths: list[Path], place: tuple[float, float]) -> None:
    cure = "Reproject to a local CRS in metres or feet, such as the UTM zone."
    if crs.is_geographic:
        raise InputError(
            f"The coordinates of {file_names(paths)} are degrees ({crs.name}), but cells and plots "
            f"need a projected CRS. {cure}"
        )
    if crs.coordinate_operation and "Pseudo Mercator" in crs.coordinate_operation.method_name:
        stretch = math.cosh(min(abs(place[1]) / 6_378_137, 10))
        if stretch > MAX_STRETCH:
            raise InputError(
                f"The CRS of {file_names(paths)} is {crs.name}, which makes areas there "
                f"{stretch**2:.2f} times too large. {cure}"
            )


def describe_crs(crs: str | CRS | None) -> str:
    """A short name for people.

    >>> describe_crs("EPSG:31983")
    'SIRGAS 2000 / UTM zone 23S (EPSG:31983)'
    """
    if crs is None:
        return "no CRS"
    parsed = parse_crs(crs)
    code = parsed.to_authority(min_confidence=90)
    return f"{parsed.name} ({':'.join(code)})" if code else parsed.name


def unit_m(crs: str | None) -> float:
    """Metres in one unit of a projected CRS; coordinates without one are taken as metres."""
    return unit_of(parse_crs(crs)) if crs else 1.0


def move_points(x: NDArray, y: NDArray, source: str | None, goal: str | None) -> NDArray:
    """The x and y in another CRS, as two rows."""
    if source is None or goal is None or CRS(source).equals(goal):
        return np.array([x, y])
    return np.array(Transformer.from_crs(source, goal, always_xy=True).transform(x, y))
