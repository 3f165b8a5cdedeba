"""What was dropped or lacking in the lidar, as sentences; and what cannot be passed over."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from standwise.cloud import NEAREST_GROUND, TICKS
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog
from standwise.notes import listing
from standwise.sources.clouds.terrain_notes import terrain_notes

CLASSIFYING = ("classified", "reclassified", "unclassifiable")
SURVEY_REASONS = {
    "flown": "being newer by its GPS times",
    "dated": "being the only one whose GPS times show a year",
    "created": "being newer by the date in its header, as the GPS times show no year",
    "datum": "as their vertical datums differ",
    "felled": "being the flight without the trees, as times of the week do not show which is newer",
    "normalised": "as one has elevations and the other heights above the ground",
    "classified": "being the copy with classified ground",
}


def review(catalog: Catalog, files: Mapping[int, Counter[str]], units: Counter[str]) -> list[str]:
    """``files`` has the tallies of the files that were read, ``units`` that of cells or plots."""
    total = sum(files.values(), Counter())

    def names(chosen: list[int]) -> str:
        return file_names([catalog.files[file].path for file in sorted(chosen)])

    needs_class = catalog.rule.normalise and catalog.ground == "delivered"
    if needs_class and total["kept"] and not total["ground"]:
        raise InputError(
            f"There are no ground returns (class 2 or 9) in {names(list(files))}. Leave out "
            'ground = "delivered" (--ground) to have them found, or, if Z is already a height, '
            'set heights = "above-ground" (--heights above-ground).'
        )
    is_raw = sum(units[name] for name in CLASSIFYING) > 0.9 * units["seen"]
    if is_raw and units["unclassifiable"] > units["seen"] / 2:
        raise InputError(
            f"No ground can be found under most of {names(list(files))}: the lowest returns look "
            "like canopy. Name terrain rasters as ground (--ground), or, if Z is already a "
            'height, set heights = "above-ground" (--heights above-ground).'
        )
    _check_zero(catalog, list(files), units)
    unnumbered = [file for file, tally in files.items() if tally["kept"] and not tally["numbered"]]
    strayed = [file for file, tally in files.items() if tally["out_of_bounds"]]
    why = ", as the files have none there" if catalog.ground == "auto" else ""
    lack = (
        f"no ground is within {NEAREST_GROUND // TICKS} m"
        if isinstance(catalog.ground, str)
        else "the terrain rasters have no data there"
    )
    counted = {
        "Returns dropped from the files as noise (classes 7 and 18)": total["noise"],
        "Returns dropped from the files as withheld": total["withheld"],
        "Returns dropped from the files by their class, such as wires and towers": total["ignored"],
        "Returns taken as open ground by their class, such as roofs and bridges": total["open"],
        "Returns dropped as noise, being isolated high above the canopy": units["high_strays"],
        "Returns dropped as noise, being isolated far below the ground": units["low_strays"],
        f"Returns dropped as noise, being more than {catalog.ceiling_m:g} m up": units["high"],
        "Duplicates dropped, of returns that are in more than one file": units["copies"],
        f"Returns whose ground was classified{why}": units["classified"],
        "Returns whose ground was classified anew, as many lie below the delivered one": units[
            "reclassified"
        ],
        "Returns taken as open ground, being on smooth raised surfaces such as roofs": units[
            "roofs"
        ],
        f"Returns without a height, as {lack}": units["groundless"],
        "Cells with no data for lack of ground": units["groundless_cells"],
        "Cells with no data, as less than half was scanned": units["edge_cells"],
    }
    notes = [f"{text}: {count:,}." for text, count in counted.items() if count]
    notes += _choice_of_surveys(catalog, units) + terrain_notes(catalog, units)
    if unnumbered:
        notes.append(
            f"All return numbers are 0 in {names(unnumbered)}, so first-return metrics such as "
            "cover cannot be had there."
        )
    if strayed:
        notes.append(
            f"The header bounds of {names(strayed)} are wrong. The returns outside them were used."
        )
    if catalog.heights == "above-ground" and units["seen"] and not units["low"]:
        notes.append("Z was taken as height above the ground, but no return is lower than 2 m.")
    return notes


def _choice_of_surveys(catalog: Catalog, units: Counter[str]) -> list[str]:
    """The tally's keys are ``superseded``, a reason, and the files left out and taken."""
    paths = {file.fingerprint: file.path for file in catalog.files}
    repeated = Counter(path.name for path in paths.values())
    rows = [
        (*key.split()[1:], count) for key, count in units.items() if key.startswith("superseded ")
    ]

    def names(fingerprints: tuple[str, ...]) -> str:
        found = sorted({paths[fingerprint] for fingerprint in fingerprints})
        return listing(
            (Path(*path.parts[-2:]) if repeated[path.name] > 1 else path.name for path in found), 5
        )

    notes = []
    for reason in sorted({str(row[0]) for row in rows}):
        _, left, taken, counts = zip(*(row for row in rows if row[0] == reason), strict=True)
        if set(left) & set(taken):
            choice = f"overlap within {names(taken + left)}, one served with its own ground"
        else:
            choice = f"overlap, {names(taken)} served with its own ground instead of {names(left)}"
        notes.append(
            f"Where surveys {choice}, {SURVEY_REASONS[reason]}. Returns left out: {sum(counts):,}."
        )
    return notes


def _check_zero(catalog: Catalog, files: list[int], units: Counter[str]) -> None:
    """Refuse heights, given or from terrain rasters, whose ground is plainly not at zero."""
    read = [catalog.files[file] for file in sorted(files)]
    off = [
        file.path
        for file in read
        if units[f"off_zero {file.fingerprint}"] > units[f"on_zero {file.fingerprint}"]
    ]
    is_aloft = units["high"] > units["seen"] / 2
    lost = sum(count for key, count in units.items() if key.startswith("terrain lost"))
    if not off and not is_aloft and lost <= units["seen"] / 2:
        return
    names = file_names(off or [file.path for file in read])
    if not isinstance(catalog.ground, str):
        raise InputError(
            f"The terrain rasters are far from the returns of {names}, which have no ground to "
            "correct them by. Give terrain in the lidar's vertical datum. If its unit is not that "
            "of its X and Y, record the unit in its band or its CRS."
        )
    if catalog.heights == "above-ground":
        sign = "their ground is not at zero" if off else f"most are above {catalog.ceiling_m:g} m"
        raise InputError(
            f"Z is not a height above the ground in the returns of {names}: {sign}. Set "
            'heights = "elevation" (--heights elevation).'
        )
