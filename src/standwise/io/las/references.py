"""Combine the CRS and units that the lidar files declare with those that the user has given.

The user's horizontal CRS serves for files that have none, and as the one to which files
in degrees or Web Mercator are reprojected. The user's unit of Z, which comes from a compound CRS,
holds for all files.
"""

from collections.abc import Iterator, Sequence
from math import isclose

from pyproj import CRS

from standwise.errors import InputError
from standwise.io.crs import common_crs, given_reference
from standwise.io.files import file_names
from standwise.io.las.catalog import MAX_COORDINATE_M, LidarFile
from standwise.io.las.classes import Classes, class_roles
from standwise.io.las.crs import Reference, read_reference, unit_of
from standwise.io.las.header import FileHeader
from standwise.io.las.reprojection import Reprojection, check_true_scale, find_reprojection
from standwise.notes import Note

UNIT_TOLERANCE = 1e-3
"""Units within this share of each other agree, as the international foot and the US foot do."""
# A file whose extent and step between coordinates are below these limits may be in degrees.
MAX_EXTENT_DEGREES, MAX_SCALE_DEGREES = 0.5, 5e-6
MAX_EXTENT_M = 1e7
"""A file that spans more cannot be on Earth."""


def files_in_one_crs(
    headers: list[FileHeader], crs: str | None, classes: Classes
) -> tuple[list[LidarFile], CRS, list[Note]]:
    """Return the files, the CRS in which they are or to which they are moved, and notes."""
    references, notes = file_references(headers, crs)
    given = given_reference(crs).crs
    moves, move_notes = _reprojections(headers, references, given)
    declared = list(zip(headers, references, moves, strict=True))
    place = moves[0].move_point(_middle(headers[0])) if moves[0] else _middle(headers[0])
    shared_crs = common_crs(
        [(header.path, given if move else reference.crs) for header, reference, move in declared],
        place,
    )
    unit_m, files = unit_of(shared_crs), []
    for header, reference, move in declared:
        if move is not None:
            check_true_scale(move.target, move.move_point(_middle(header)), header.path.name)
        file = LidarFile(
            header,
            unit_m,
            # Degrees are no unit of Z, and that of the user's X and Y says nothing of the file.
            z_unit_m=reference.z_unit_m or (1.0 if move else unit_m),
            z_unit_is_assumed=not reference.z_unit_m,
            roles=class_roles(classes, header.point_format, with_trees=()),
            reprojection=move,
        )
        _check_extent(file)
        files.append(file)
    return files, shared_crs, notes + move_notes


def _reprojections(
    headers: list[FileHeader], references: list[Reference], given: CRS | None
) -> tuple[list[Reprojection | None], list[Note]]:
    """Return the move of each file to the user's CRS if it needs one, and notes on those."""
    # Files with the same records share one object, so each distinct CRS is judged only once.
    sharing: dict[int, tuple[CRS, list[FileHeader]]] = {}
    for header, reference in zip(headers, references, strict=True):
        if reference.crs is not None:
            sharing.setdefault(id(reference.crs), (reference.crs, []))[1].append(header)
    moves, notes = {}, []
    for key, (crs, alike) in sharing.items():
        names = file_names(header.path for header in alike)
        moves[key] = find_reprojection(crs, given, _middle(alike[0]), names)
        if given and moves[key]:
            notes.append(Note(f"{names}: reprojected from {crs.name} to {given.name}."))
    return [moves.get(id(reference.crs)) for reference in references], notes


def _middle(header: FileHeader) -> tuple[float, float]:
    west, south, east, north = header.bounds
    return (west + east) / 2, (south + north) / 2


def _check_extent(file: LidarFile) -> None:
    """Refuse a header whose bounds cannot be those of a place on Earth."""
    header, unit_m = file.header, file.unit_m
    west, south, east, north = file.bounds
    is_on_earth = all(abs(edge * unit_m) < MAX_COORDINATE_M for edge in file.bounds)
    extent_m = max(abs(east - west), abs(north - south)) * unit_m
    if not is_on_earth or extent_m > MAX_EXTENT_M:
        raise InputError(
            f"The header of {header.path} claims an impossible extent: X from {west:g} to "
            f"{east:g} and Y from {south:g} to {north:g}. A file may span "
            f"{MAX_EXTENT_M / 1000:,.0f} km at most. Repair the header, or get a sound copy."
        )


def notes_on_units(files: Sequence[LidarFile]) -> Iterator[Note]:
    """Yield a note if the unit of Z is in doubt."""
    assumed = [file.path for file in files if file.z_unit_is_assumed and not file.reprojection]
    if moved := [file.path for file in files if file.z_unit_is_assumed and file.reprojection]:
        yield Note(
            f"No unit of Z is recorded in {file_names(moved)}; the metre was taken.",
            advice='If it is another, give a compound crs, such as "EPSG:26910+6360".',
        )
    if in_feet := [file.path for file in files if file.reprojection and file.z_unit_m != 1]:
        # The user's CRS may give a unit of Z that was meant for other files.
        yield Note(
            f"Z was not taken to be in metres in {file_names(in_feet)}.",
            advice="If it is in metres, give a crs whose unit of Z is the metre, or that has none.",
        )
    # In a survey that is metric throughout, Z is hardly ever in another unit.
    is_all_metric = all(file.unit_m == 1 and file.z_unit_m == 1 for file in files)
    if assumed and not is_all_metric:
        yield Note(
            f"No unit of Z is recorded in {file_names(assumed)}; that of X and Y was taken.",
            advice='If it is another, give a compound crs, such as "EPSG:26910+6360".',
        )


def file_references(
    headers: list[FileHeader], crs: str | None
) -> tuple[list[Reference], list[Note]]:
    """Return the CRS and unit of Z to use for each file, and notes on where ``crs`` was used."""
    given = given_reference(crs)
    # Parsing a CRS is slow, and the files of a survey mostly have the same records.
    declarations = {(header.projection, header.prefers_wkt) for header in headers}
    parsed = {
        (projection, prefers_wkt): read_reference(dict(projection), prefers_wkt)
        for projection, prefers_wkt in declarations
    }
    references, without_crs, overruled = [], [], []
    for header in headers:
        declared = parsed[header.projection, header.prefers_wkt]
        file_crs = declared.crs
        if file_crs is None or (file_crs.is_geographic and not _could_be_degrees(header)):
            _check_given_crs(header, declared, given)
            without_crs.append(header.path)
            file_crs = given.crs
        if _units_differ(declared.z_unit_m, given.z_unit_m):
            overruled.append(header.path)
        references.append(Reference(file_crs, z_unit_m=given.z_unit_m or declared.z_unit_m))
    notes = []
    if without_crs and given.crs is not None:
        names = file_names(without_crs)
        notes.append(Note(f"No readable CRS is recorded in {names}; {given.crs.name} was taken."))
    if overruled:
        names = file_names(overruled)
        notes.append(Note(f"The unit of Z in {names} was overruled by that of {crs}."))
    return references, notes


def _units_differ(first_m: float | None, second_m: float | None) -> bool:
    """Return whether both units are known and disagree."""
    if not first_m or not second_m:
        return False
    return not isclose(first_m, second_m, rel_tol=UNIT_TOLERANCE)


def _could_be_degrees(header: FileHeader) -> bool:
    """Return whether a file's bounds are within the range of longitudes and latitudes."""
    west, south, east, north = map(abs, header.bounds)
    return max(west, east) <= 360 and max(south, north) <= 90


def _check_given_crs(header: FileHeader, declared: Reference, given: Reference) -> None:
    """Refuse the user's CRS for a file that is plainly in degrees, or that states another unit."""
    if given.crs is None or given.crs.is_geographic:
        return
    west, south, east, north = header.bounds
    x_scale, y_scale, _ = header.scales
    extent = max(east - west, north - south)
    is_tiny = 0 < extent < MAX_EXTENT_DEGREES and max(x_scale, y_scale) < MAX_SCALE_DEGREES
    if is_tiny and _could_be_degrees(header):
        raise InputError(
            f"The coordinates of {header.path} look like degrees ({west:.5f}, {south:.5f}), not "
            f"like {given.crs.name}. Reproject the file, or record its own CRS in it."
        )
    if declared.unit_m and abs(declared.unit_m / unit_of(given.crs) - 1) > UNIT_TOLERANCE:
        raise InputError(
            f"{header.path} says that its unit is {declared.unit_m:.4f} m, but the unit of "
            f"{given.crs.name} is {unit_of(given.crs):.4f} m. Give the CRS that has its unit."
        )
