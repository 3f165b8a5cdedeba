"""A set of lidar files, known by their headers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import TICKS, Box, Flight, HeightRule, Provenance, TerrainModel
from standwise.errors import InputError
from standwise.grid import Bounds
from standwise.io.files import CLOUD_SUFFIXES, Paths, file_names, find_files
from standwise.io.las.classes import Classes, check_classes, class_roles, widespread_classes
from standwise.io.las.header import FileHeader, read_header

if TYPE_CHECKING:
    import shapely

HEIGHTS = ("elevation", "above-ground")
GROUNDS = ("auto", "delivered", "classify")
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
    z_unit_is_assumed: bool
    """Neither the file nor the user has said it, so it is that of X and Y."""
    roles: bytes
    """What each class number is taken for."""
    rank: int = 0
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
        offsets = (x * across, y * across, z * up)
        flight = Flight.of(self.header.times, self.header.created, self.header.has_standard_time)
        return Provenance(self.rank, steps, offsets, self.fingerprint, flight)


@dataclass(frozen=True)
class Catalog:
    files: tuple[LidarFile, ...]
    crs: str
    """Horizontal, as WKT."""
    unit_m: float
    heights: str = "elevation"
    ceiling_m: float = CEILING_M
    notes: tuple[str, ...] = ()
    ground: str | TerrainModel = "auto"

    @property
    def rule(self) -> HeightRule:
        return HeightRule(self.heights == "elevation", self.ground, self.ceiling_m)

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


def open_lidar(
    sources: Paths,
    crs: str | None = None,
    heights: str = "elevation",
    ceiling_m: float = CEILING_M,
    *,
    ground: Paths = "auto",
    classes: Classes | None = None,
) -> Catalog:
    """Find LAS and LAZ files, also in sub-folders, and check their headers.

    ``crs`` serves for files that carry none. ``heights`` says what Z holds: ``elevation``, or
    ``above-ground``. Returns more than ``ceiling_m`` above the ground are dropped as noise.
    ``ground`` is ``auto``, ``delivered``, ``classify``, or the paths of terrain rasters.
    ``classes`` has lists of class numbers to replace those of ``ground``, ``open`` or ``ignore``.
    """
    from standwise.io.crs import common_crs
    from standwise.io.las.crs import unit_of
    from standwise.io.las.references import file_references

    if heights not in HEIGHTS:
        raise InputError(f"heights is '{heights}', but it must be {' or '.join(HEIGHTS)}.")
    if not 0 < ceiling_m < np.inf:
        raise InputError(f"The ceiling is {ceiling_m} m, but it must be a height above zero.")
    check_ground(ground, heights)
    check_classes(classes or {})
    paths = find_files(sources, CLOUD_SUFFIXES, "lidar", nested=True)
    headers, notes = _headers_with_points(paths)
    references, more_notes = file_references(headers, crs)
    shared = common_crs(
        [(header.path, found.crs) for header, found in zip(headers, references, strict=True)],
        headers[0].bounds[:2],
    )
    unit_m = unit_of(shared)
    for header in headers:
        _check_extent(header, unit_m)
    widespread = widespread_classes(headers, unit_m)
    files = _ranked(
        [
            LidarFile(
                header,
                unit_m,
                found.z_unit_m or unit_m,
                not found.z_unit_m,
                class_roles(classes or {}, header.point_format, widespread),
            )
            for header, found in zip(headers, references, strict=True)
        ]
    )
    notes += [*_assumptions(files, widespread), *more_notes]
    catalog = Catalog(files, shared.to_wkt(), unit_m, heights, float(ceiling_m), tuple(notes))
    if ground in GROUNDS:
        return replace(catalog, ground=str(ground))
    from standwise.io.las.terrain import open_terrain

    return replace(catalog, ground=open_terrain(ground, shared, catalog.boxes, files[0].z_unit_m))


def check_ground(ground: Paths, heights: str) -> None:
    if (
        isinstance(ground, str)
        and ground.isalpha()
        and ground not in GROUNDS
        and not Path(ground).exists()
    ):
        raise InputError(
            f"ground is '{ground}', but it must be {', '.join(GROUNDS)} or "
            f"the path of terrain rasters."
        )
    if heights != "elevation" and ground not in GROUNDS[:2]:
        raise InputError(
            'With heights = "above-ground", Z needs no ground. Leave out one of the two settings.'
        )


def _assumptions(files: Sequence[LidarFile], widespread: list[int]) -> Iterator[str]:
    assumed = [file.path for file in files if file.z_unit_is_assumed]
    if assumed and any(file.unit_m != 1 or file.z_unit_m != 1 for file in files):
        yield (
            f"No unit of Z is recorded in {file_names(assumed)}; that of X and Y was taken. If it "
            'is another, give a compound crs, such as "EPSG:26910+6360".'
        )
    for number in widespread:
        if not all(file.roles[number] for file in files):
            yield (
                f"Class {number} is spread over too much of the lidar to be structures, and was "
                "kept like unclassified returns."
            )


def _headers_with_points(paths: list[Path]) -> tuple[list[FileHeader], list[str]]:
    headers = [read_header(path) for path in paths]
    empty = [header.path for header in headers if not header.count]
    if len(empty) == len(headers):
        raise InputError(
            f"There are no points in {file_names(empty)}. Give files that hold returns."
        )
    notes = [f"Skipped for having no points: {file_names(empty)}."] if empty else []
    return [header for header in headers if header.count], notes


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


def _ranked(files: list[LidarFile]) -> tuple[LidarFile, ...]:
    """Finer files come first, so theirs is the copy of a return that is kept."""
    files = sorted(files, key=lambda file: file.header.scales)
    boxes = np.array([file.box for file in files])
    for rank, file in enumerate(files):
        abutting = round(4 * max(file.header.scales[:2]) * file.unit_m * TICKS)
        meets = file.box.padded(-abutting).meets(boxes)
        meets[rank] = False
        files[rank] = replace(file, rank=rank, overlaps=bool(meets.any()))
    return tuple(files)
