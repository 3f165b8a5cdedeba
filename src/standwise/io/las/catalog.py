"""A set of lidar files, known by their headers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import TICKS, Box, Provenance
from standwise.errors import InputError
from standwise.grid import Bounds
from standwise.io.files import Paths, file_names, find_files
from standwise.io.las.header import FileHeader, read_header

if TYPE_CHECKING:
    import shapely

    from standwise.io.las.crs import Reference

HEIGHTS = ("elevation", "above-ground")
CEILING_M = 120.0
"""Higher than any tree: the tallest known is 116 m."""
MAX_EXTENT_M = 1e7
MAX_COORDINATE_M = 1e8
SLIT_M = 0.25


@dataclass(frozen=True)
class LidarFile:
    header: FileHeader
    unit_m: float
    z_unit_m: float
    rank: int
    overlaps: bool = False
    """Whether another file covers some of its area, so that they may share returns."""

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def bounds(self) -> Bounds:
        """As the header claims them, in the units of the CRS."""
        return self.header.bounds

    @property
    def count(self) -> int:
        return self.header.count

    @property
    def fingerprint(self) -> str:
        return self.header.fingerprint

    @property
    def box(self) -> Box:
        return _claimed_box(self.header, self.unit_m)

    @property
    def provenance(self) -> Provenance:
        across, up = self.unit_m * TICKS, self.z_unit_m * TICKS
        (x_step, y_step, z_step), (x, y, z) = self.header.scales, self.header.offsets
        steps = (x_step * across, y_step * across, z_step * up)
        return Provenance(self.rank, steps, (x * across, y * across, z * up))


@dataclass(frozen=True)
class Catalog:
    files: tuple[LidarFile, ...]
    crs: str
    """Horizontal, as WKT."""
    unit_m: float
    heights: str = "elevation"
    ceiling_m: float = CEILING_M
    notes: tuple[str, ...] = ()

    @property
    def boxes(self) -> NDArray[np.int64]:
        return np.array([file.box for file in self.files])

    @cached_property
    def footprint(self) -> "shapely.Geometry":
        """The ground that the headers claim, in the units of the CRS; returns may cover less."""
        import shapely

        # Tiles' bounds are those of their returns, which leaves slits between neighbours.
        slack = np.array([-1, -1, 1, 1]) * SLIT_M / self.unit_m
        return shapely.union_all([shapely.box(*(file.bounds + slack)) for file in self.files])

    def headers_hold(self) -> bool:
        """Whether a small sample of each file lies within the bounds that its header claims."""
        from standwise.io.las.points import strays_from_bounds

        return not any(map(strays_from_bounds, self.files))


def open_lidar(
    sources: Paths,
    crs: str | None = None,
    heights: str = "elevation",
    ceiling_m: float = CEILING_M,
) -> Catalog:
    """Find LAS and LAZ files and check their headers, without decoding a point.

    ``crs`` serves for files that carry none. ``heights`` says what Z holds: ``elevation``, or
    ``above-ground``. Returns more than ``ceiling_m`` above the ground are dropped as noise.
    """
    from standwise.io.crs import common_crs
    from standwise.io.las.crs import unit_of

    if heights not in HEIGHTS:
        raise InputError(f"heights is '{heights}', but it must be {' or '.join(HEIGHTS)}.")
    if not 0 < ceiling_m < np.inf:
        raise InputError(f"The ceiling is {ceiling_m} m, but it must be a height above zero.")
    headers, notes = _headers_with_points(find_files(sources, (".las", ".laz"), "lidar"))
    references, more_notes = _references(headers, crs)
    shared = common_crs(
        [(header.path, found.crs) for header, found in zip(headers, references, strict=True)],
        headers[0].bounds[:2],
    )
    unit_m = unit_of(shared)
    for header in headers:
        _check_extent(header, unit_m)
    z_units = [reference.z_unit_m or unit_m for reference in references]
    assumed = [h.path for h, found in zip(headers, references, strict=True) if not found.z_unit_m]
    if assumed and {unit_m, *z_units} != {1}:
        notes.append(
            f"No unit of Z is recorded in {file_names(assumed)}; that of X and Y was taken. If it "
            'is another, give a compound crs, such as "EPSG:26910+6360".'
        )
    files = _rank(headers, unit_m, z_units)
    return Catalog(files, shared.to_wkt(), unit_m, heights, float(ceiling_m), (*notes, *more_notes))


def _headers_with_points(paths: list[Path]) -> tuple[list[FileHeader], list[str]]:
    headers = [read_header(path) for path in paths]
    empty = [header.path for header in headers if not header.count]
    if len(empty) == len(headers):
        raise InputError(
            f"There are no points in {file_names(empty)}. Give files that hold returns."
        )
    notes = [f"Skipped for having no points: {file_names(empty)}."] if empty else []
    return [header for header in headers if header.count], notes


def _references(headers: list[FileHeader], crs: str | None) -> tuple[list["Reference"], list[str]]:
    from standwise.io.crs import given_reference
    from standwise.io.las.crs import Reference, read_reference

    given = given_reference(crs)
    distinct = {(header.projection, header.prefers_wkt) for header in headers}
    read = {key: read_reference(dict(key[0]), key[1]) for key in distinct}
    references, lacking = [], []
    for header in headers:
        found = read[header.projection, header.prefers_wkt]
        misnamed = found.crs and found.crs.is_geographic and not _could_be_degrees(header)
        if found.crs is None or misnamed:
            _check_given_crs(header, found, given)
            lacking.append(header.path)
            found = Reference(given.crs, found.z_unit_m or given.z_unit_m)
        references.append(Reference(found.crs, found.z_unit_m or given.z_unit_m))
    if lacking and given.crs is not None:
        return references, [
            f"No readable CRS is recorded in {file_names(lacking)}; {given.crs.name} was taken."
        ]
    return references, []


def _could_be_degrees(header: FileHeader) -> bool:
    west, south, east, north = map(abs, header.bounds)
    return max(west, east) <= 360 and max(south, north) <= 90


def _check_given_crs(header: FileHeader, found: "Reference", given: "Reference") -> None:
    from standwise.io.las.crs import unit_of

    if given.crs is None or given.crs.is_geographic:
        return
    west, south, east, north = header.bounds
    is_tiny = 0 < max(east - west, north - south) < 0.5 and max(header.scales[:2]) < 5e-6
    if is_tiny and _could_be_degrees(header):
        raise InputError(
            f"The coordinates of {header.path} look like degrees ({west:.5f}, {south:.5f}), not "
            f"like {given.crs.name}. Reproject the file to a CRS in metres or feet."
        )
    if found.unit_m and abs(found.unit_m / unit_of(given.crs) - 1) > 1e-3:
        raise InputError(
            f"{header.path} says that its unit is {found.unit_m:.4f} m, but the unit of "
            f"{given.crs.name} is {unit_of(given.crs):.4f} m. Give the CRS that has its unit."
        )


def _check_extent(header: FileHeader, unit_m: float) -> None:
    west, south, east, north = edges = [edge * unit_m for edge in header.bounds]
    on_earth = all(abs(edge) < MAX_COORDINATE_M for edge in edges)
    if not on_earth or max(abs(east - west), abs(north - south)) > MAX_EXTENT_M:
        west, south, east, north = header.bounds
        raise InputError(
            f"The header of {header.path} claims an impossible extent: X from {west:g} to "
            f"{east:g} and Y from {south:g} to {north:g}. A file may span "
            f"{MAX_EXTENT_M / 1000:,.0f} km at most. Repair the header, or get a sound copy."
        )


def _claimed_box(header: FileHeader, unit_m: float) -> Box:
    (west, east), (south, north) = sorted(header.bounds[::2]), sorted(header.bounds[1::2])
    # Writers often take the bounds before rounding the coordinates.
    slack = round(max(header.scales[:2]) * unit_m * TICKS) + 1
    return Box.of_bounds((west, south, east, north), unit_m).padded(slack)


def _rank(headers: list[FileHeader], unit_m: float, z_units: list[float]) -> tuple[LidarFile, ...]:
    """Finer files come first, so theirs is the copy of a return that is kept."""
    order = sorted(range(len(headers)), key=lambda index: headers[index].scales)
    boxes = np.array([_claimed_box(header, unit_m) for header in headers])
    files = []
    for rank, index in enumerate(order):
        abutting = round(4 * max(headers[index].scales[:2]) * unit_m * TICKS)
        meets = Box(*boxes[index]).padded(-abutting).meets(boxes)
        meets[index] = False
        files.append(LidarFile(headers[index], unit_m, z_units[index], rank, bool(meets.any())))
    return tuple(files)
