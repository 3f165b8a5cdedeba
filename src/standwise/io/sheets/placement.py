"""Coordinate systems of plots and stands, and the usual ways in which they go wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class Target:
    """Where shapes are to end up."""

    crs: str | None = None
    """The lidar's CRS. Without one, shapes keep theirs, or get a UTM zone if it is in degrees."""
    default_crs: str | None = None
    """For files that carry none."""
    footprint: shapely.Geometry | None = None
    """Where the lidar is, by its headers."""
    headers_hold: Callable[[], bool] = lambda: True
    """Whether the returns do lie there; slow, and so asked only before refusing a file."""
    has_project: bool = True
    """Whether a cure is a line of a project file, and not an option of a command."""

    def of_command(self, crs: str | None) -> "Target":
        """For files that are named beside ``--crs``."""
        return replace(self, default_crs=crs, has_project=False)


def stated_crs(sheet: Sheet) -> CRS | None:
    """The CRS that the user set for this file, or else the one that it carries."""
    if sheet.source.crs:
        return parse_crs(sheet.source.crs)
    own = None if sheet.geometry is None else sheet.geometry.crs
    # A GeoPackage saved without a CRS carries a placeholder.
    return None if own is None or own.name.startswith("Undefined") else parse_crs(own)


def place(
    sheet: Sheet, shapes: pd.Series, crs: CRS | None, target: Target, findings: Findings
) -> tuple[pd.Series, str | None]:
    """Shapes, which may be None, moved from their own CRS to the target's; and that CRS."""
    default = target.default_crs or target.crs
    crs = crs or (parse_crs(default) if default else None)
    given = np.asarray(shapes, dtype=object)
    if crs is not None and crs.is_geographic:
        _check_degrees(sheet, given, crs, target)
    goal = parse_crs(target.crs) if target.crs else _measurable(crs, given)
    moved = _reproject(sheet, given, crs, goal)
    if crs is not None and crs.is_geographic:
        _check_signs(sheet, given, crs, target)
    if target.footprint is not None:
        swapped = shapely.transform(given, lambda xy: xy[:, ::-1])
        _check_overlap(sheet, moved, _reproject(sheet, swapped, crs, goal), crs, target, findings)
    elif moved is given and _look_like_degrees(given):
        doubt = (
            f"{sheet.name}: the coordinates look like degrees, but are not read so. If they are, "
            f"{_how_to_set_crs(sheet, target, LONGITUDE_LATITUDE)}."
        )
        findings.advise(doubt)
    if moved is not given and describe_crs(crs) != describe_crs(goal):
        findings.note(
            f"{sheet.name} was reprojected from {describe_crs(crs)} to {describe_crs(goal)}."
        )
    return pd.Series(moved, index=shapes.index), target.crs or (goal.to_wkt() if goal else None)


def _look_like_degrees(shapes: NDArray) -> bool:
    points = shapely.get_coordinates(shapes)
    return len(points) > 0 and np.abs(points).max() <= 180 and np.ptp(points, axis=0).max() < 10


def _check_degrees(sheet: Sheet, shapes: NDArray, crs: CRS, target: Target) -> None:
    reach = np.abs(shapely.bounds(shapes))
    wrong = (reach[:, [0, 2]].max(axis=1) > 360) | (reach[:, [1, 3]].max(axis=1) > 90)
    sheet.refuse(
        pd.Series(wrong, index=sheet.cells.index),
        None,
        f"the coordinates are not a longitude and a latitude, as {describe_crs(crs)} needs. They "
        f"may be swapped; if they are in another system, {_how_to_set_crs(sheet, target)}.",
    )


def _check_signs(sheet: Sheet, shapes: NDArray, crs: CRS, target: Target) -> None:
    """Name a lost minus, which puts shapes on the other side of the world from their CRS."""
    home = parse_crs(target.crs or target.default_crs or LONGITUDE_LATITUDE)
    if target.footprint is not None:
        region = shapely.envelope(_reproject(sheet, np.array([target.footprint]), home, crs)[0])
    elif home.area_of_use and home.area_of_use.west < home.area_of_use.east:
        region = shapely.box(*home.area_of_use.bounds)
    else:
        return
    what = describe_crs(home) if target.footprint is None else "the lidar"
    # Zones are used well beyond their bounds.
    is_away = ~shapely.dwithin(region, shapes, 0.01 if target.footprint is not None else 5)
    for signs, cure in (
        ((-1, 1), "a west longitude"),
        ((1, -1), "a south latitude"),
        ((-1, -1), "a west longitude and a south latitude"),
    ):
        mirrored = shapely.transform(shapes, np.array(signs).__mul__)
        sheet.refuse(
            pd.Series(is_away & shapely.intersects(region, mirrored), index=sheet.cells.index),
            None,
            f"the coordinates lie far from {what}, but would not with another sign. Give {cure} a "
            "minus, or the letter of its hemisphere.",
        )


def _measurable(crs: CRS | None, shapes: NDArray) -> CRS | None:
    """The CRS itself if distances can be measured in it, or else the shapes' UTM zone."""
    points = shapely.get_coordinates(shapes)
    if crs is None or not len(points) or not (crs.is_geographic or "Pseudo-Mercator" in crs.name):
        return crs
    to_degrees = Transformer.from_crs(crs, LONGITUDE_LATITUDE, always_xy=True)
    longitude, latitude = to_degrees.transform(*np.median(points, axis=0))
    return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60)


def _reproject(sheet: Sheet, shapes: NDArray, crs: CRS | None, goal: CRS | None) -> NDArray:
    if crs is None or goal is None or crs.equals(goal, ignore_axis_order=True):
        return shapes
    try:
        transformer = Transformer.from_crs(crs, goal, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"{sheet.name} cannot be reprojected from {describe_crs(crs)} to {describe_crs(goal)}. "
            "Check its CRS."
        ) from error

    def move(xy: NDArray) -> NDArray:
        # A point outside the projection's domain comes back infinite: put it far off the lidar.
        return np.nan_to_num(np.column_stack(transformer.transform(*xy.T)), posinf=1e9, neginf=-1e9)

    return shapely.transform(shapes, move)


def _check_overlap(
    sheet: Sheet,
    shapes: NDArray,
    swapped: NDArray,
    crs: CRS | None,
    target: Target,
    findings: Findings,
) -> None:
    shapely.prepare(target.footprint)
    on_lidar = shapely.intersects(target.footprint, shapes)
    if not on_lidar.any() and not target.headers_hold():
        return
    mistaken = ~on_lidar & shapely.intersects(target.footprint, swapped)
    # Local coordinates can mirror onto the lidar by chance, but not from so far away.
    mistaken[mistaken] = (
        shapely.distance(target.footprint, shapes[mistaken]) > 10_000 * on_lidar.any()
    )
    if mistaken.any() and not on_lidar.any():
        findings.errors.append(
            f"{sheet.name}: X and Y look swapped. Nothing in it lies on the lidar, but "
            f"{mistaken.sum()} of {len(shapes)} would the other way round. X is the easting or "
            "longitude; exchange the two."
        )
    elif mistaken.any():
        findings.errors += sheet.row_messages(
            pd.Series(mistaken, index=sheet.cells.index),
            None,
            "X and Y look swapped: far off the lidar as given, and on it the other way round. "
            "Exchange them.",
        )
    elif not on_lidar.any() and not shapely.is_missing(shapes).all():
        findings.errors.append(_no_overlap(sheet, shapes, crs, target))


def _no_overlap(sheet: Sheet, shapes: NDArray, crs: CRS | None, target: Target) -> str:
    bounds = shapely.total_bounds(shapes)
    cure = f"Check the lidar files, or {_how_to_set_crs(sheet, target)}."
    if _look_like_degrees(shapes):
        cure = f"These look like degrees: {_how_to_set_crs(sheet, target, LONGITUDE_LATITUDE)}."
    return (
        f"{sheet.name}: nothing in it lies on the lidar. Read as {describe_crs(crs)}, it spans "
        f"{_span(bounds)}, and the lidar spans {_span(shapely.bounds(target.footprint))}. {cure}"
    )


def _span(bounds: NDArray) -> str:
    west, south, east, north = (f"{value:.7g}" for value in bounds)
    return f"X {west} to {east} and Y {south} to {north}"


def _how_to_set_crs(sheet: Sheet, target: Target, crs: str = "EPSG:...") -> str:
    if not target.has_project:
        return f"save the file with its true CRS; if it can hold none, give --crs {crs}"
    if sheet.layout.section == "mask":
        return f'set mask_crs = "{crs}" in [stands]'
    return f'set crs = "{crs}" in [{sheet.layout.section}]'
