"""The catalog of a survey: its lidar files as their headers describe them, and how to read them.

A *tick* is 0.1 mm, the unit in which ``standwise.cloud`` holds coordinates. A file's *step* is the
smallest difference between two coordinates that it can store, which is often 1 cm.
"""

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
from standwise.io.las.classes import ONCE_RESERVED, Classes, check_classes, class_roles
from standwise.io.las.deliveries import find_deliveries
from standwise.io.las.header import FileHeader, read_header
from standwise.io.las.tree_classes import ScaledFile, tree_classes
from standwise.notes import Note

if TYPE_CHECKING:
    import shapely

HEIGHTS = ("elevation", "above-ground")
"""The values of the setting ``heights``."""
GROUNDS = ("auto", "delivered", "classify")
"""The values of the setting ``ground``, besides the paths of terrain rasters."""
CEILING_M = 120.0
"""The default height above which a return is noise. The tallest known tree is 116 m."""
MAX_EXTENT_M = 1e7
MAX_COORDINATE_M = 1e8
"""A file that spans more, or lies farther from the origin, cannot be on Earth."""
FOOTPRINT_MARGIN_M = 0.25
"""A tile's bounds are those of its returns. This margin closes the slits between neighbours."""
MAX_ABUTTING_STEPS = 4
"""Files whose bounds overlap by only this many steps of their coordinates merely adjoin."""


@dataclass(frozen=True)
class LidarFile:
    """One file of a catalog, with all that is needed to decode it."""

    header: FileHeader
    unit_m: float
    """The unit of X and Y, in metres."""
    z_unit_m: float
    z_unit_is_assumed: bool
    """Whether neither the file nor the user gave the unit of Z, so that of X and Y was taken."""
    roles: bytes
    """The role of each class number, from ``class_roles``."""
    rank: int = 0
    """The position in the catalog. A return in several files is kept from that of lowest rank."""
    overlaps: bool = False
    """Whether another file covers some of this file's area, so that they may share returns."""

    @property
    def path(self) -> Path:
        """The path of the file."""
        return self.header.path

    @property
    def bounds(self) -> Bounds:
        """The bounds that the header claims, in the units of the CRS."""
        return self.header.bounds

    @property
    def count(self) -> int:
        """The number of points."""
        return self.header.count

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the file does."""
        return self.header.fingerprint

    @property
    def box(self) -> Box:
        """The bounds that the header claims, in ticks and widened by one step of the coordinates.

        Writers often take the bounds before they round the coordinates.
        """
        x1, y1, x2, y2 = self.header.bounds
        (west, east), (south, north) = sorted([x1, x2]), sorted([y1, y2])
        margin = round(self.horizontal_step) + 1
        return Box.of_bounds((west, south, east, north), self.unit_m).padded(margin)

    @property
    def horizontal_step(self) -> float:
        """The resolution of X or of Y, whichever is coarser, in ticks."""
        x_scale, y_scale, _ = self.header.scales
        return max(x_scale, y_scale) * self.unit_m * TICKS

    @property
    def provenance(self) -> Provenance:
        """The facts by which this file's returns are compared with those of other files."""
        header, xy_ticks, z_ticks = self.header, self.unit_m * TICKS, self.z_unit_m * TICKS
        (x_scale, y_scale, z_scale), (x_offset, y_offset, z_offset) = header.scales, header.offsets
        return Provenance(
            rank=self.rank,
            step=(x_scale * xy_ticks, y_scale * xy_ticks, z_scale * z_ticks),
            offset=(x_offset * xy_ticks, y_offset * xy_ticks, z_offset * z_ticks),
            fingerprint=self.fingerprint,
            flight=Flight.of(header.times, header.created, header.has_standard_time),
        )


@dataclass(frozen=True)
class Catalog:
    """Lidar files in one CRS, with the settings that ``open_lidar`` was given for them."""

    files: tuple[LidarFile, ...]
    crs: str
    """The horizontal CRS, as WKT."""
    unit_m: float
    """The unit of that CRS, in metres."""
    heights: str = "elevation"
    ceiling_m: float = CEILING_M
    notes: tuple[str, ...] = ()
    """Sentences on what was assumed or skipped in opening the files."""
    ground: str | TerrainModel = "auto"
    is_surface_only: bool = False
    """Whether the points show nothing under the canopy, as those from photographs do."""

    @property
    def rule(self) -> HeightRule:
        """How the returns get their heights above the ground."""
        return HeightRule(
            self.heights == "elevation", self.ground, self.ceiling_m, self.is_surface_only
        )

    @property
    def boxes(self) -> NDArray[np.int64]:
        """The box of each file, as a row of its four edges in ticks."""
        return np.array([file.box for file in self.files])

    @cached_property
    def footprint(self) -> "shapely.Geometry":
        """The land that the headers claim, in the units of the CRS. The returns may cover less."""
        import shapely

        margin = np.array([-1, -1, 1, 1]) * FOOTPRINT_MARGIN_M / self.unit_m
        return shapely.union_all([shapely.box(*(file.bounds + margin)) for file in self.files])


def open_lidar(
    sources: Paths,
    crs: str | None = None,
    heights: str = "elevation",
    ceiling_m: float = CEILING_M,
    *,
    ground: Paths = "auto",
    classes: Classes | None = None,
) -> Catalog:
    """Find LAS and LAZ files, check their headers, and return their catalog.

    Parameters
    ----------
    sources
        Files, folders or patterns. Folders are searched with their sub-folders.
    crs
        The CRS of files that carry none. A compound CRS also sets the unit of Z for all files.
    heights
        What Z holds: ``elevation``, or ``above-ground`` if it is already a height.
    ceiling_m
        Returns that are higher than this above the ground are dropped as noise.
    ground
        Where the ground comes from. ``delivered`` takes the files' ground returns, ``classify``
        finds the ground anew, and ``auto`` classifies only where the delivered ground is lacking
        or wrong. Anything else is the path of terrain rasters, or several paths.
    classes
        Lists of class numbers that replace the usual ones, under ``ground``, ``open`` or
        ``ignore``.

    Returns
    -------
    Catalog
        The files and settings, as ``measure_cells`` and ``measure_plots`` take them.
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
    references, crs_notes = file_references(headers, crs)
    declared = list(zip(headers, references, strict=True))
    west, south, _, _ = headers[0].bounds
    shared_crs = common_crs(
        [(header.path, reference.crs) for header, reference in declared], (west, south)
    )
    unit_m = unit_of(shared_crs)
    for header in headers:
        _check_extent(header, unit_m)

    unranked = [
        LidarFile(
            header,
            unit_m,
            z_unit_m=reference.z_unit_m or unit_m,
            z_unit_is_assumed=not reference.z_unit_m,
            roles=class_roles(classes or {}, header.point_format, with_trees=()),
        )
        for header, reference in declared
    ]
    unranked, class_notes = _with_tree_classes(unranked, classes or {})
    files = _rank_files(unranked)
    notes += [*_notes_on_units(files), *class_notes, *crs_notes]
    catalog = Catalog(
        files, shared_crs.to_wkt(), unit_m, heights, float(ceiling_m), tuple(map(str, notes))
    )
    if ground in GROUNDS:
        return _with_surface_checked(replace(catalog, ground=str(ground)))
    from standwise.io.las.terrain import open_terrain

    terrain = open_terrain(ground, shared_crs, catalog.boxes, files[0].z_unit_m)
    return _with_surface_checked(replace(catalog, ground=terrain))


def _with_surface_checked(catalog: Catalog) -> Catalog:
    """Mark a photogrammetric cloud as such, and refuse it if it has no ground to go by."""
    # Nearly all lidar has second returns, and needs no sample to be decoded.
    if all(file.header.has_later_returns for file in catalog.files):
        return catalog
    from standwise.io.las.photogrammetry import SampledFile, review_surface, surface_samples

    files = [SampledFile(file.header, file.provenance, file.roles) for file in catalog.files]
    if not (samples := surface_samples(files)):
        return catalog
    paths = [file.path for file in catalog.files]
    note = review_surface(samples, paths, catalog.ground, catalog.heights)
    return replace(catalog, is_surface_only=True, notes=(*catalog.notes, note))


def check_ground(ground: Paths, heights: str) -> None:
    """Refuse a misspelt ``ground``, and one that conflicts with ``heights``."""
    is_unknown_word = isinstance(ground, str) and ground.isalpha() and ground not in GROUNDS
    if is_unknown_word and not Path(str(ground)).exists():
        raise InputError(
            f"ground is '{ground}', but it must be {', '.join(GROUNDS)} or "
            f"the path of terrain rasters."
        )
    if heights != "elevation" and ground not in ("auto", "delivered"):
        raise InputError(
            'With heights = "above-ground", Z needs no ground. Leave out one of the two settings.'
        )


def _with_tree_classes(
    files: list[LidarFile], given: Classes
) -> tuple[list[LidarFile], list[Note]]:
    """Return the files with the classes that hold their trees as vegetation, and notes on those."""
    revised = list(files)
    boxes = np.array([file.box for file in files])
    for delivery in find_deliveries([file.header for file in files], boxes):
        members = [files[position] for position in delivery]
        found = tree_classes(
            [ScaledFile(file.header, file.unit_m, file.z_unit_m) for file in members]
        )
        for position, file, with_trees in zip(delivery, members, found, strict=True):
            if with_trees:
                roles = class_roles(given, file.header.point_format, with_trees)
                revised[position] = replace(file, roles=roles)
    notes = []
    for number in ONCE_RESERVED:
        pairs = zip(files, revised, strict=True)
        if paths := [old.path for old, new in pairs if old.roles[number] != new.roles[number]]:
            notes.append(
                Note(
                    f"Class {number} holds trees rather than structures in {file_names(paths)}, "
                    "and was kept there like unclassified returns."
                )
            )
    return revised, notes


def _notes_on_units(files: Sequence[LidarFile]) -> Iterator[Note]:
    """Yield a note if the unit of Z is in doubt."""
    assumed = [file.path for file in files if file.z_unit_is_assumed]
    # In a survey that is metric throughout, Z is hardly ever in another unit.
    is_all_metric = all(file.unit_m == 1 and file.z_unit_m == 1 for file in files)
    if assumed and not is_all_metric:
        yield Note(
            f"No unit of Z is recorded in {file_names(assumed)}; that of X and Y was taken.",
            advice='If it is another, give a compound crs, such as "EPSG:26910+6360".',
        )


def _headers_with_points(paths: list[Path]) -> tuple[list[FileHeader], list[Note]]:
    """Return the headers of the files that have points, and a note on any that have none."""
    headers = [read_header(path) for path in paths]
    empty = [header.path for header in headers if not header.count]
    if len(empty) == len(headers):
        raise InputError(
            f"There are no points in {file_names(empty)}. Give files that hold returns."
        )
    notes = [Note(f"Skipped for having no points: {file_names(empty)}.")] if empty else []
    return [header for header in headers if header.count], notes


def _check_extent(header: FileHeader, unit_m: float) -> None:
    """Refuse a header whose bounds cannot be those of a place on Earth."""
    west, south, east, north = header.bounds
    is_on_earth = all(abs(edge * unit_m) < MAX_COORDINATE_M for edge in header.bounds)
    extent_m = max(abs(east - west), abs(north - south)) * unit_m
    if not is_on_earth or extent_m > MAX_EXTENT_M:
        raise InputError(
            f"The header of {header.path} claims an impossible extent: X from {west:g} to "
            f"{east:g} and Y from {south:g} to {north:g}. A file may span "
            f"{MAX_EXTENT_M / 1000:,.0f} km at most. Repair the header, or get a sound copy."
        )


def _rank_files(files: list[LidarFile]) -> tuple[LidarFile, ...]:
    """Return the files in order, each with its ``rank`` and whether it ``overlaps`` another.

    Files with finer coordinates come first, so that the best copy of a shared return is kept.
    """
    files = sorted(files, key=lambda file: file.header.scales)
    boxes = np.array([file.box for file in files])
    ranked = []
    for rank, file in enumerate(files):
        interior = file.box.padded(-round(MAX_ABUTTING_STEPS * file.horizontal_step))
        is_overlapped = interior.meets(boxes)
        is_overlapped[rank] = False
        ranked.append(replace(file, rank=rank, overlaps=bool(is_overlapped.any())))
    return tuple(ranked)
