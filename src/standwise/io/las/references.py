"""What the lidar files say of their CRS, reconciled with what the user has said."""

from math import isclose

from standwise.errors import InputError
from standwise.io.crs import given_reference
from standwise.io.files import file_names
from standwise.io.las.crs import Reference, read_reference, unit_of
from standwise.io.las.header import FileHeader


def file_references(
    headers: list[FileHeader], crs: str | None
) -> tuple[list[Reference], list[str]]:
    """The CRS and unit of Z that each file is taken to have, and notes on where ``crs`` served."""
    given = given_reference(crs)
    distinct = {(header.projection, header.prefers_wkt) for header in headers}
    read = {key: read_reference(dict(key[0]), key[1]) for key in distinct}
    references, lacking, overruled, notes = [], [], [], []
    for header in headers:
        found = read[header.projection, header.prefers_wkt]
        misnamed = found.crs and found.crs.is_geographic and not _could_be_degrees(header)
        if found.crs is None or misnamed:
            _check_given_crs(header, found, given)
            lacking.append(header.path)
            found = Reference(given.crs, found.z_unit_m)
        if given.z_unit_m and not isclose(
            found.z_unit_m or given.z_unit_m, given.z_unit_m, rel_tol=1e-3
        ):
            overruled.append(header.path)
        references.append(Reference(found.crs, given.z_unit_m or found.z_unit_m))
    if lacking and given.crs is not None:
        notes.append(
            f"No readable CRS is recorded in {file_names(lacking)}; {given.crs.name} was taken."
        )
    if overruled:
        notes.append(f"The unit of Z in {file_names(overruled)} was overruled by that of {crs}.")
    return references, notes


def _could_be_degrees(header: FileHeader) -> bool:
    west, south, east, north = map(abs, header.bounds)
    return max(west, east) <= 360 and max(south, north) <= 90


def _check_given_crs(header: FileHeader, found: Reference, given: Reference) -> None:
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
