"""Combine the CRS and units that the lidar files declare with those that the user has given.

The user's horizontal CRS serves only for files that have none. The user's unit of Z, which comes
from a compound CRS, holds for all files.
"""

from math import isclose

from standwise.errors import InputError
from standwise.io.crs import given_reference
from standwise.io.files import file_names
from standwise.io.las.crs import Reference, read_reference, unit_of
from standwise.io.las.header import FileHeader
from standwise.notes import Note

UNIT_TOLERANCE = 1e-3
"""Units within this share of each other agree, as the international foot and the US foot do."""
# A file whose extent and step between coordinates are below these limits may be in degrees.
MAX_EXTENT_DEGREES, MAX_SCALE_DEGREES = 0.5, 5e-6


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
            f"like {given.crs.name}. Reproject the file to a CRS in metres or feet."
        )
    if declared.unit_m and abs(declared.unit_m / unit_of(given.crs) - 1) > UNIT_TOLERANCE:
        raise InputError(
            f"{header.path} says that its unit is {declared.unit_m:.4f} m, but the unit of "
            f"{given.crs.name} is {unit_of(given.crs):.4f} m. Give the CRS that has its unit."
        )
