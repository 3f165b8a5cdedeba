"""Turn the tallies of measuring into notes, and refuse lidar that cannot give true heights.

There are two kinds of tally. A *file's* tally is made in decoding it (``io.las.points``). The
*measured* tally is made in ``standwise.lidar``, and counts the returns inside the cells or plots.
These of its keys are used here besides those that ``_count_notes`` spells out:

==================================  ====================================================
``seen``                            All the returns.
``low``, ``high``                   Those near zero, and those above the ceiling.
``unclassifiable``                  Those under which the classifier found no ground.
``on_zero FILE``                    A sample of a file's, where its ground is at zero.
``off_zero FILE``                   The same, where its ground is not at zero.
``superseded REASON FILE OTHER``    A file's that were left out in favour of another file.
``terrain ...``                     See ``terrain_notes``.
==================================  ====================================================

In these keys, a file is named by its fingerprint.

A *tally* is a ``Counter`` of what happened to the returns. The *ceiling* is the height above which
a return is noise. ``catalog.ground`` is either a word, such as ``auto``, or the terrain rasters.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from standwise.cloud import NEAREST_GROUND, TICKS
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog
from standwise.io.remote.address import Location
from standwise.notes import Note, listing
from standwise.sources.clouds.terrain_notes import terrain_notes

UNCLASSIFIED_SHARE = 0.9
"""Lidar counts as unclassified if the ground had to be sought under more than this share of it."""
MAX_NAMED_FILES = 5
SURVEY_REASONS = {
    "flown": "being newer by its GPS times",
    "dated": "being the only one whose GPS times show a year",
    "created": "being newer by the date in its header, as the GPS times show no year",
    "datum": "as their vertical datums differ",
    "felled": "being the flight without the trees, as times of the week do not show which is newer",
    "normalised": "as one has elevations and the other heights above the ground",
    "classified": "being the copy with classified ground",
}
"""The words for each reason why one of two overlapping surveys was preferred."""


def review_tallies(
    catalog: Catalog, file_tallies: Mapping[int, Counter[str]], measured: Counter[str]
) -> list[Note]:
    """Return notes on what was dropped or lacking. Raise ``InputError`` if heights cannot be had.

    ``file_tallies`` has the tally of each file that was read, by its position in the catalog.
    ``measured`` is the summed tally of the cells or plots.
    """
    files = list(file_tallies)
    decoded = sum(file_tallies.values(), Counter())
    _check_has_ground(catalog, files, decoded, measured)
    _check_ground_is_at_zero(catalog, files, measured)
    notes = [
        *_count_notes(catalog, decoded, measured),
        *_survey_notes(catalog, measured),
        *terrain_notes(catalog, measured),
        *_file_notes(catalog, file_tallies),
    ]
    if catalog.heights == "above-ground" and measured["seen"] and not measured["low"]:
        notes.append(
            Note("Z was taken as height above the ground, but no return is lower than 2 m.")
        )
    return notes


def classifier_returns(measured: Counter[str]) -> int:
    """Return the number of returns for which the ground classifier was run, with any outcome."""
    return measured["classified"] + measured["reclassified"] + measured["unclassifiable"]


def _names_of(catalog: Catalog, files: Iterable[int]) -> str:
    """Return the names of the files at these positions in the catalog, as text."""
    return file_names([catalog.files[file].path for file in sorted(files)])


def _check_has_ground(
    catalog: Catalog, files: list[int], decoded: Counter[str], measured: Counter[str]
) -> None:
    """Refuse lidar whose ground was neither delivered nor could be found."""
    needs_ground_class = catalog.rule.normalise and catalog.ground == "delivered"
    if needs_ground_class and decoded["kept"] and not decoded["ground"]:
        raise InputError(
            f"There are no ground returns (class 2 or 9) in {_names_of(catalog, files)}. Leave out "
            'ground = "delivered" (--ground) to have them found, or, if Z is already a height, '
            'set heights = "above-ground" (--heights above-ground).'
        )
    is_unclassified = classifier_returns(measured) > UNCLASSIFIED_SHARE * measured["seen"]
    if is_unclassified and measured["unclassifiable"] > measured["seen"] / 2:
        raise InputError(
            f"No ground can be found under most of {_names_of(catalog, files)}: the lowest returns "
            "look like canopy. Name terrain rasters as ground (--ground), or, if Z is already a "
            'height, set heights = "above-ground" (--heights above-ground).'
        )


def _check_ground_is_at_zero(catalog: Catalog, files: list[int], measured: Counter[str]) -> None:
    """Refuse heights, given or from terrain rasters, whose ground is plainly not at zero.

    Any of three signs is enough: most of one file's sampled ground is off zero, most returns are
    above the ceiling, or most lie where a terrain raster is wrong and the lidar has no ground.
    """
    files_off_zero = []
    for file in files:
        fingerprint = catalog.files[file].fingerprint
        if measured[f"off_zero {fingerprint}"] > measured[f"on_zero {fingerprint}"]:
            files_off_zero.append(file)
    most_are_too_high = measured["high"] > measured["seen"] / 2
    without_terrain = sum(
        count for key, count in measured.items() if key.startswith("terrain lost")
    )
    most_lack_terrain = without_terrain > measured["seen"] / 2
    if not (files_off_zero or most_are_too_high or most_lack_terrain):
        return
    names = _names_of(catalog, files_off_zero or files)
    has_terrain_rasters = not isinstance(catalog.ground, str)
    if has_terrain_rasters:
        raise InputError(
            f"The terrain rasters are far from the returns of {names}, which have no ground to "
            "correct them by. Give terrain in the lidar's vertical datum. If its unit is not that "
            "of its X and Y, record the unit in its band or its CRS."
        )
    if catalog.heights == "above-ground":
        evidence = f"most are above {catalog.ceiling_m:g} m"
        if files_off_zero:
            evidence = "their ground is not at zero"
        raise InputError(
            f"Z is not a height above the ground in the returns of {names}: {evidence}. Set "
            'heights = "elevation" (--heights elevation).'
        )


def _count_notes(catalog: Catalog, decoded: Counter[str], measured: Counter[str]) -> list[Note]:
    """Return a note for each kind of return or cell that was dropped or treated specially."""
    why_classified = ", as the files have none there" if catalog.ground == "auto" else ""
    why_no_height = "the terrain rasters have no data there"
    if isinstance(catalog.ground, str):  # there are no terrain rasters
        why_no_height = f"no ground is within {NEAREST_GROUND // TICKS} m"
    labels_of_decoded = {
        "noise": "Returns dropped from the files as noise (classes 7 and 18)",
        "withheld": "Returns dropped from the files as withheld",
        "ignored": "Returns dropped from the files by their class, such as wires and towers",
        "open": "Returns taken as open ground by their class, such as roofs and bridges",
    }
    labels_of_measured = {
        "high_outliers": "Returns dropped as noise, being isolated high above the canopy",
        "low_outliers": "Returns dropped as noise, being isolated far below the ground",
        "high": f"Returns dropped as noise, being more than {catalog.ceiling_m:g} m up",
        "duplicates": "Duplicates dropped, of returns that are in more than one file",
        "classified": f"Returns whose ground was classified{why_classified}",
        "reclassified": (
            "Returns whose ground was classified anew, as many lie below the delivered one"
        ),
        "roofs": "Returns taken as open ground, being on smooth raised surfaces such as roofs",
        "without_ground": f"Returns without a height, as {why_no_height}",
        "cells_without_ground": "Cells with no data for lack of ground",
        "edge_cells": "Cells with no data, as less than half was scanned",
    }
    counts = {label: decoded[key] for key, label in labels_of_decoded.items()}
    counts |= {label: measured[key] for key, label in labels_of_measured.items()}
    return [Note(f"{label}: {count:,}.") for label, count in counts.items() if count]


def _survey_notes(catalog: Catalog, measured: Counter[str]) -> list[Note]:
    """Return a note for each reason why one survey was preferred to another that it overlaps."""
    path_of = {file.fingerprint: file.path for file in catalog.files}
    name_counts = Counter(path.name for path in set(path_of.values()))

    def names(paths: set[Location]) -> str:
        """Return the files' names as text, with the folder where two files share a name."""
        shown = [
            Path(*path.parts[-2:]) if name_counts[path.name] > 1 else path.name
            for path in sorted(paths, key=lambda path: path.parts)
        ]
        return listing(shown, limit=MAX_NAMED_FILES)

    left_out_by_reason: dict[str, set[Location]] = defaultdict(set)
    preferred_by_reason: dict[str, set[Location]] = defaultdict(set)
    returns_by_reason: Counter[str] = Counter()
    for key, count in measured.items():
        match key.split():
            case ["superseded", reason, left_out_file, preferred_file]:
                left_out_by_reason[reason].add(path_of[left_out_file])
                preferred_by_reason[reason].add(path_of[preferred_file])
                returns_by_reason[reason] += count

    notes = []
    for reason, count in sorted(returns_by_reason.items()):
        left_out, preferred = left_out_by_reason[reason], preferred_by_reason[reason]
        if left_out & preferred:  # as when one file holds both surveys
            choice = f"overlap within {names(preferred | left_out)}, one served with its own ground"
        else:
            choice = (
                f"overlap, {names(preferred)} served with its own ground instead of "
                f"{names(left_out)}"
            )
        notes.append(
            Note(f"Where surveys {choice}, {SURVEY_REASONS[reason]}. Returns left out: {count:,}.")
        )
    return notes


def _file_notes(catalog: Catalog, file_tallies: Mapping[int, Counter[str]]) -> list[Note]:
    """Return notes on the files that lack return numbers, and on those with wrong bounds."""
    notes = []
    unnumbered = [
        file for file, tally in file_tallies.items() if tally["kept"] and not tally["numbered"]
    ]
    if unnumbered:
        notes.append(
            Note(
                f"All return numbers are 0 in {_names_of(catalog, unnumbered)}, so first-return "
                "metrics such as cover cannot be had there."
            )
        )
    with_wrong_bounds = [file for file, tally in file_tallies.items() if tally["out_of_bounds"]]
    if with_wrong_bounds:
        notes.append(
            Note(
                f"The header bounds of {_names_of(catalog, with_wrong_bounds)} are wrong. The "
                "returns outside them were used."
            )
        )
    return notes
