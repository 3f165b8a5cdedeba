"""Open the flight of ``[earlier]``, and check that it can be compared with that of ``[lidar]``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from standwise.attributes import Attribute
from standwise.errors import InputError
from standwise.io.crs import move_points
from standwise.notes import Findings, Note, listing
from standwise.project.lidar import LidarSettings
from standwise.sources.change import NO_COMMON_LAND
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.source import Lidar

_KEYS_OF_LIDAR_ALONE = (
    *("cell", "set", "cutoff", "cover_cutoff", "strata", "dark_intensity", "families"),
    *("terrain", "canopy_height", "pixel"),
)
"""These settings say what is made from the lidar, and not how its files are read."""


def open_earlier(request: LidarRequest, later: Lidar | None, findings: Findings) -> Lidar | None:
    """Return the earlier flight, or None if it cannot be opened. Problems go to the findings."""
    try:
        earlier = open_source(request)
    except InputError as error:
        findings.errors.append(about_earlier(str(error)))
        return None
    findings.errors += map(about_earlier, earlier.info.errors)
    if later is not None:
        findings.errors += _mismatches(earlier, later)
    return earlier


def about_earlier(text: str) -> str:
    """Return a message on some lidar, reworded so that it names the earlier flight."""
    return f"Earlier flight: {text.replace('[lidar]', '[earlier]')}"


def note_on_earlier(note: Note) -> Note:
    """Return a note on some lidar, reworded so that it names the earlier flight."""
    if not note.fact:
        return replace(note, advice=about_earlier(note.advice))
    advice = note.advice.replace("[lidar]", "[earlier]")
    return replace(note, fact=about_earlier(note.fact), advice=advice)


def advise_on_idle_keys(earlier: LidarSettings, later: LidarSettings, findings: Findings) -> None:
    """Say which keys of ``[earlier]`` have no effect, unless they only repeat ``[lidar]``."""
    given = [key for key in _KEYS_OF_LIDAR_ALONE if key in earlier.model_fields_set]
    if idle := [key for key in given if getattr(earlier, key) != getattr(later, key)]:
        findings.advise(
            f"Both flights are measured as [lidar] says. In [earlier], {listing(idle)} is not used."
        )


def amount_errors(attributes: Sequence[Attribute]) -> list[str]:
    """Return an error if none of the attributes is an amount, since only amounts have a change."""
    if not all(attribute.is_size for attribute in attributes):
        return []
    return [
        "Change is given for amounts per hectare, and the attributes are only heights and "
        "diameters. Add one such as basal_area to attributes in [model], or leave out [earlier]."
    ]


def in_later_crs(land: shapely.Geometry, earlier: Lidar, later: Lidar) -> shapely.Geometry:
    """Return some land of the earlier flight in the CRS of the later one."""
    source, target = earlier.info.target.crs, later.info.target.crs
    return shapely.transform(
        land, lambda places: move_points(places[:, 0], places[:, 1], source, target).T
    )


def _mismatches(earlier: Lidar, later: Lidar) -> list[str]:
    """Return an error for each reason why the flights cannot be compared."""
    errors, before, after = [], earlier.info, later.info
    if not (before.computes_metrics and after.computes_metrics):
        errors.append(
            "Change cannot be measured from ready-made metrics, which differ with the sensor. "
            "Give 'files' or 'canopy' in both [lidar] and [earlier], and not 'rasters'."
        )
    if before.dates and after.dates and before.dates.first > after.dates.last:
        errors.append(
            f"The flight in [earlier] ({before.dates.label}) is later than that in [lidar] "
            f"({after.dates.label}). Swap them, or give the true dates as date."
        )
    if before.target.footprint is not None and after.target.footprint is not None:
        moved = in_later_crs(shapely.envelope(before.target.footprint), earlier, later)
        is_placed = np.isfinite(shapely.get_coordinates(moved)).all()
        if not (is_placed and shapely.intersects(moved, after.target.footprint)):
            errors.append(NO_COMMON_LAND)
    return errors
