"""Where terrain rasters were corrected or replaced, as sentences."""

from collections import Counter, defaultdict
from typing import NamedTuple

from standwise.cloud import SQUARE, TICKS
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog

FAR_OFF_M = 2
MOST_NAMED = 10


class _Finding(NamedTuple):
    """The returns of one square that had one outcome with one raster."""

    offset_m: float
    column: int
    row: int
    returns: int


def terrain_notes(catalog: Catalog, units: Counter[str]) -> list[str]:
    """Return the notes. Refuse a raster that is far off and cannot be checked everywhere."""
    if isinstance(catalog.ground, str):
        return []
    paths = catalog.ground.paths
    findings: dict[tuple[str, int], list[_Finding]] = defaultdict(list)
    for key, count in units.items():
        match key.split():
            case ["terrain", outcome, number, offset, column, row]:
                finding = _Finding(int(offset) / TICKS, int(column), int(row), count)
                findings[outcome, int(number)].append(finding)
    notes = []
    for (outcome, raster), found in sorted(findings.items()):
        name, where = paths[raster].name, _extent(found, catalog.unit_m)
        returns = sum(finding.returns for finding in found)
        if outcome == "shifted":
            offsets = sorted(finding.offset_m for finding in found)
            change = " to ".join(dict.fromkeys(f"{offsets[end]:+.1f}" for end in (0, -1)))
            text = f"was corrected by {change} m to fit the lidar's ground {where}"
            unchecked = units[f"terrain unchecked {raster}"]
            if unchecked and returns > units[f"terrain sound {raster}"]:
                if abs(usual := offsets[len(offsets) // 2]) > FAR_OFF_M:
                    raise InputError(
                        f"The terrain raster {name} is {abs(usual):.1f} m from the lidar's ground "
                        f"{where}, and elsewhere the lidar has no ground to correct it by. Give "
                        "terrain in the lidar's vertical datum."
                    )
                text += f", but not under {unchecked:,} returns that are far from any ground"
        elif outcome == "replaced":
            text = f"is wrong or filled with zeros {where}, so the lidar's own ground served"
        else:
            text = f"is wrong or filled with zeros {where}, and the lidar has no ground either"
        notes.append(f"The terrain raster {name} {text}. Returns affected: {returns:,}.")
    if len(notes) > MOST_NAMED:
        others = sorted({paths[raster] for _, raster in sorted(findings)[MOST_NAMED:]})
        notes[MOST_NAMED:] = [f"Terrain was also corrected or replaced in {file_names(others)}."]
    return notes


def _extent(found: list[_Finding], unit_m: float) -> str:
    """Describe the box around the findings' squares, in the units of the lidar's CRS."""
    side = SQUARE / TICKS / unit_m
    columns, rows = [finding.column for finding in found], [finding.row for finding in found]
    return (
        f"within X {min(columns) * side:.0f} to {(max(columns) + 1) * side:.0f}, "
        f"Y {-(max(rows) + 1) * side:.0f} to {-min(rows) * side:.0f}"
    )
