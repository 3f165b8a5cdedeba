"""Moving plots and stands into the lidar's coordinate reference system (CRS).

The usual mistakes are caught on the way: swapped X and Y, a lost minus sign, degrees that are read
as metres, and a wrong CRS.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from standwise.errors import InputError
from standwise.io.crs import LONGITUDE_LATITUDE, describe_crs, parse_crs
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

NEAR_LIDAR_DEG = 0.01
"""Shapes within this many degrees of the lidar are not suspected of a lost minus sign."""
NEAR_CRS_DEG = 5.0
"""Shapes this near a CRS's area of use are in place, as zones are used well beyond their bounds."""
MIN_SWAP_DISTANCE = 10_000
"""Local coordinates can mirror onto the lidar by chance, but not from so far away, in map units."""
MAX_SPAN_DEG = 10
"""A survey in degrees spans less than this, and one in metres or feet spans more."""
FAR_AWAY = 1e9
"""A coordinate that lies off any lidar."""


@dataclass(frozen=True)
class Target:
    """The CRS into which shapes are moved, and the lidar on which they should then lie."""

    crs: str | None = None
    """The lidar's CRS. Without one, shapes keep theirs, or get a UTM zone if it is in degrees."""
    default_crs: str | None = None
    """The CRS to assume for files that carry none."""
    footprint: shapely.Geometry | None = None
    """The area that the lidar covers, according to its files' headers."""
    headers_hold: Callable[[], bool] = lambda: True
    """Checks whether the returns do lie within that footprint. It is slow, and so is called only
    before a file is refused."""
    has_project: bool = True
    """Whether messages should suggest a line of the project file, or else a command's option."""

    def of_command(self, crs: str | None) -> "Target":
        """Return the target for files that are given to a command, whose ``--crs`` is ``crs``."""
        return replace(self, default_crs=crs, has_project=False)


def stated_crs(sheet: Sheet) -> CRS | None:
    """Return the CRS that the user set for this file, or else the one that it carries."""
    if sheet.source.crs:
        return parse_crs(sheet.source.crs)
    carried = None if sheet.geometry is None else sheet.geometry.crs
    # A GeoPackage saved without a CRS carries a placeholder.
    return None if carried is None or carried.name.startswith("Undefined") else parse_crs(carried)


def place(
    sheet: Sheet, shapes: pd.Series, crs: CRS | None, target: Target, findings: Findings
) -> tuple[pd.Series, str | None]:
    """Move shapes from ``crs`` to the target's CRS, and return them with the CRS they end in.

    A plot or feature without a shape is None, and stays so.
    """
    default = target.default_crs or target.crs
    crs = crs or (parse_crs(default) if default else None)
    given = np.asarray(shapes, dtype=object)
    if crs is not None and crs.is_geographic:
        _check_degrees(sheet, given, crs, target)
    to_crs = parse_crs(target.crs) if target.crs else _crs_for_distances(crs, given)
    moved = _reproject(sheet, given, crs, to_crs)
    if crs is not None and crs.is_geographic:
        _check_signs(sheet, given, crs, target)
    # ``_reproject`` returns the very same array if it has nothing to change.
    was_reprojected = moved is not given
    if target.footprint is not None:
        swapped = shapely.transform(given, lambda xy: xy[:, ::-1])
        _check_on_lidar(
            sheet, moved, _reproject(sheet, swapped, crs, to_crs), crs, target, findings
        )
    elif not was_reprojected and _look_like_degrees(given):
        advice = (
            f"{sheet.name}: the coordinates look like degrees, but are not read so. If they are, "
            f"{_how_to_set_crs(sheet, target, LONGITUDE_LATITUDE)}."
        )
        findings.advise(advice)
    if was_reprojected and describe_crs(crs) != describe_crs(to_crs):
        findings.note(
            f"{sheet.name} was reprojected from {describe_crs(crs)} to {describe_crs(to_crs)}."
        )
    final_crs = target.crs or (to_crs.to_wkt() if to_crs else None)
    return pd.Series(moved, index=shapes.index), final_crs


def _look_like_degrees(shapes: NDArray) -> bool:
    """Return whether all coordinates are within ±180, and span less than 10 units."""
    points = shapely.get_coordinates(shapes)
    if not len(points):
        return False
    return np.abs(points).max() <= 180 and np.ptp(points, axis=0).max() < MAX_SPAN_DEG


def _check_degrees(sheet: Sheet, shapes: NDArray, crs: CRS, target: Target) -> None:
    """Refuse coordinates that are too large to be a longitude and a latitude."""
    west, south, east, north = np.abs(shapely.bounds(shapes)).T
    wrong = (np.maximum(west, east) > 360) | (np.maximum(south, north) > 90)
    sheet.refuse(
        pd.Series(wrong, index=sheet.cells.index),
        None,
        f"the coordinates are not a longitude and a latitude, as {describe_crs(crs)} needs. They "
        f"may be swapped; if they are in another system, {_how_to_set_crs(sheet, target)}.",
    )


def _check_signs(sheet: Sheet, shapes: NDArray, crs: CRS, target: Target) -> None:
    """Refuse degrees that have lost a minus sign, and so lie in the wrong hemisphere."""
    expected_crs = parse_crs(target.crs or target.default_crs or LONGITUDE_LATITUDE)
    if target.footprint is not None:
        region = shapely.envelope(
            _reproject(sheet, np.array([target.footprint]), expected_crs, crs)[0]
        )
    elif expected_crs.area_of_use and expected_crs.area_of_use.west < expected_crs.area_of_use.east:
        region = shapely.box(*expected_crs.area_of_use.bounds)
    else:
        return  # The CRS has no area of use, or one that crosses the 180th meridian.
    expected_place = describe_crs(expected_crs) if target.footprint is None else "the lidar"
    margin_deg = NEAR_CRS_DEG if target.footprint is None else NEAR_LIDAR_DEG
    is_away = ~shapely.dwithin(region, shapes, margin_deg)
    for signs, cure in (
        ((-1, 1), "a west longitude"),
        ((1, -1), "a south latitude"),
        ((-1, -1), "a west longitude and a south latitude"),
    ):
        mirrored = shapely.transform(shapes, partial(np.multiply, signs))
        sheet.refuse(
            pd.Series(is_away & shapely.intersects(region, mirrored), index=sheet.cells.index),
            None,
            f"the coordinates lie far from {expected_place}, but would not with another sign. "
            f"Give {cure} a minus, or the letter of its hemisphere.",
        )


def _crs_for_distances(crs: CRS | None, shapes: NDArray) -> CRS | None:
    """Return the CRS itself if distances can be measured in it, or else the shapes' UTM zone."""
    points = shapely.get_coordinates(shapes)
    if crs is None or not len(points) or not (crs.is_geographic or "Pseudo-Mercator" in crs.name):
        return crs
    to_degrees = Transformer.from_crs(crs, LONGITUDE_LATITUDE, always_xy=True)
    longitude, latitude = to_degrees.transform(*np.median(points, axis=0))
    epsg_of_zone_1 = 32601 if latitude >= 0 else 32701
    # There are 60 zones of 6 degrees, counted eastward from 180 degrees west.
    zones_after_first = int((longitude + 180) // 6) % 60
    return CRS.from_epsg(epsg_of_zone_1 + zones_after_first)


def _reproject(sheet: Sheet, shapes: NDArray, crs: CRS | None, to_crs: CRS | None) -> NDArray:
    """Return the shapes in another CRS, or the very same array if there is nothing to change."""
    if crs is None or to_crs is None or crs.equals(to_crs, ignore_axis_order=True):
        return shapes
    try:
        transformer = Transformer.from_crs(crs, to_crs, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"{sheet.name} cannot be reprojected from {describe_crs(crs)} to "
            f"{describe_crs(to_crs)}. Check its CRS."
        ) from error

    def move(xy: NDArray) -> NDArray:
        # A point outside the projection's domain comes back infinite: put it far off the lidar.
        moved = np.column_stack(transformer.transform(*xy.T))
        return np.nan_to_num(moved, posinf=FAR_AWAY, neginf=-FAR_AWAY)

    return shapely.transform(shapes, move)


def _check_on_lidar(
    sheet: Sheet,
    shapes: NDArray,
    swapped: NDArray,
    crs: CRS | None,
    target: Target,
    findings: Findings,
) -> None:
    """Record an error if no shape lies on the lidar, or if some have X and Y swapped.

    ``swapped`` holds the shapes as they would lie if X and Y were exchanged.
    """
    shapely.prepare(target.footprint)
    on_lidar = shapely.intersects(target.footprint, shapes)
    if not on_lidar.any() and not target.headers_hold():
        return  # The lidar's headers are wrong, so the shapes may be right.
    is_swapped = ~on_lidar & shapely.intersects(target.footprint, swapped)
    min_distance = MIN_SWAP_DISTANCE if on_lidar.any() else 0
    is_swapped[is_swapped] = shapely.distance(target.footprint, shapes[is_swapped]) > min_distance
    if is_swapped.any() and not on_lidar.any():
        findings.errors.append(
            f"{sheet.name}: X and Y look swapped. Nothing in it lies on the lidar, but "
            f"{is_swapped.sum()} of {len(shapes)} would the other way round. X is the easting or "
            "longitude; exchange the two."
        )
    elif is_swapped.any():
        findings.errors += sheet.row_messages(
            pd.Series(is_swapped, index=sheet.cells.index),
            None,
            "X and Y look swapped: far off the lidar as given, and on it the other way round. "
            "Exchange them.",
        )
    elif not on_lidar.any() and not shapely.is_missing(shapes).all():
        findings.errors.append(_off_lidar_message(sheet, shapes, crs, target))


def _off_lidar_message(sheet: Sheet, shapes: NDArray, crs: CRS | None, target: Target) -> str:
    """Return the error for a file of which nothing lies on the lidar."""
    bounds = shapely.total_bounds(shapes)
    cure = f"Check the lidar files, or {_how_to_set_crs(sheet, target)}."
    if _look_like_degrees(shapes):
        cure = f"These look like degrees: {_how_to_set_crs(sheet, target, LONGITUDE_LATITUDE)}."
    return (
        f"{sheet.name}: nothing in it lies on the lidar. Read as {describe_crs(crs)}, it spans "
        f"{_describe_bounds(bounds)}, and the lidar spans "
        f"{_describe_bounds(shapely.bounds(target.footprint))}. {cure}"
    )


def _describe_bounds(bounds: NDArray) -> str:
    west, south, east, north = (f"{value:.7g}" for value in bounds)
    return f"X {west} to {east} and Y {south} to {north}"


def _how_to_set_crs(sheet: Sheet, target: Target, crs: str = "EPSG:...") -> str:
    """Return the end of a sentence that tells the user how to give this file's CRS."""
    if not target.has_project:
        return f"save the file with its true CRS; if it can hold none, give --crs {crs}"
    if sheet.layout.section == "mask":
        return f'set mask_crs = "{crs}" in [stands]'
    return f'set crs = "{crs}" in [{sheet.layout.section}]'
