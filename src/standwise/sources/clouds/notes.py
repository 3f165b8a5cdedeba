"""What was dropped or lacking in the lidar, as sentences; and what cannot be passed over."""

from collections import Counter
from collections.abc import Mapping

from standwise.cloud import NEAREST_GROUND, TICKS
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog


def review(catalog: Catalog, files: Mapping[int, Counter[str]], units: Counter[str]) -> list[str]:
    """``files`` has the tallies of the files that were read, ``units`` that of cells or plots."""
    total = sum(files.values(), Counter())

    def names(chosen: list[int]) -> str:
        return file_names([catalog.files[file].path for file in sorted(chosen)])

    if catalog.heights == "elevation" and total["kept"] and not total["ground"]:
        raise InputError(
            f"There are no ground returns (class 2 or 9) in {names(list(files))}, so heights "
            "cannot be had. Classify the ground first, or, if Z is already a height, set "
            'heights = "above-ground" (--heights above-ground).'
        )
    if catalog.heights == "above-ground" and units["high"] > units["seen"] / 2:
        raise InputError(
            f"Most returns in {names(list(files))} have Z above {catalog.ceiling_m:g} m, so Z is "
            'not a height above the ground. Set heights = "elevation" (--heights elevation).'
        )
    unnumbered = [file for file, tally in files.items() if tally["kept"] and not tally["numbered"]]
    strayed = [file for file, tally in files.items() if tally["out_of_bounds"]]
    counted = {
        "Returns dropped from the files as noise (classes 7 and 18)": total["noise"],
        "Returns dropped from the files as withheld": total["withheld"],
        f"Returns dropped as noise, being more than {catalog.ceiling_m:g} m up": units["high"],
        "Duplicates dropped, of returns that are in more than one file": units["copies"],
        f"Returns without a height, as no ground is within {NEAREST_GROUND // TICKS} m": units[
            "groundless"
        ],
        "Cells with no data for lack of ground": units["groundless_cells"],
        "Cells with no data, as less than half was scanned": units["edge_cells"],
    }
    notes = [f"{text}: {count:,}." for text, count in counted.items() if count]
    if unnumbered:
        notes.append(
            f"All return numbers are 0 in {names(unnumbered)}, so first-return metrics such as "
            "cover cannot be had there."
        )
    if strayed:
        notes.append(
            f"The header bounds of {names(strayed)} are wrong. The returns outside them were used."
        )
    if catalog.heights == "above-ground":
        notes += _doubts_about_heights(catalog, units)
    return notes


def _doubts_about_heights(catalog: Catalog, units: Counter[str]) -> list[str]:
    """Signs that Z is elevation after all, in some files or in all."""
    floors = {file.path: file.header.z_range[0] * file.z_unit_m for file in catalog.files}
    aloft = [path for path, floor in floors.items() if floor > catalog.ceiling_m]
    if aloft and units["high"]:
        sign = f"all of {file_names(aloft)} is more than {catalog.ceiling_m:g} m up"
    elif units["raised_ground"] > units["ground"] / 2:
        sign = "most ground returns are more than 2 m from zero"
    elif units["seen"] and not units["low"]:
        sign = "no return is lower than 2 m"
    else:
        return []
    return [
        f"Z was taken as height above the ground, but {sign}. If Z is elevation, set "
        'heights = "elevation", which needs classified ground.'
    ]
