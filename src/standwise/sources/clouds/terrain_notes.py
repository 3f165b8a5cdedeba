"""Notes on where the user's terrain rasters were corrected or replaced.

Each raster is checked against the lidar's own ground, square by square (``lidar.raster_ground``).
The tally counts the returns by the outcome, under keys that begin ``terrain OUTCOME RASTER``:

=============  =========================================================================
``sound``      The raster agrees with the lidar's ground.
``unchecked``  The lidar has no ground to check the raster by.
``shifted``    The raster was corrected by an offset.
``replaced``   The raster is wrong, and the lidar's ground was used.
``lost``       The raster is wrong, and the lidar has no ground either.
=============  =========================================================================

The keys of the last three go on with the offset in ticks, and the column and row of the square.

A *tally* is a ``Counter`` of what happened to the returns. A tick is 0.1 mm, and a square is 100 m
wide. Rows count southwards.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from standwise.cloud import SQUARE, TICKS
from standwise.errors import InputError
from standwise.io.files import file_names
from standwise.io.las.catalog import Catalog
from standwise.notes import Note

MAX_UNCHECKED_OFFSET_M = 2
"""A raster that is mostly further off than this is refused, unless it can be checked everywhere."""
MAX_NOTES = 10


class _Square(NamedTuple):
    """The returns of one square that had one outcome with one raster."""

    offset_m: float
    column: int
    row: int
    returns: int


def terrain_notes(catalog: Catalog, measured: Counter[str]) -> list[Note]:
    """Return a note for each raster and each way in which it was at fault.

    ``measured`` is the summed tally of the cells or plots. Raise ``InputError`` for a raster that
    is far off and cannot be checked everywhere.
    """
    if isinstance(catalog.ground, str):  # a word such as "auto", and not terrain rasters
        return []
    paths = catalog.ground.paths
    faults = _squares_by_fault(measured)
    notes = []
    for (outcome, raster), squares in sorted(faults.items()):
        name, where = paths[raster].name, _describe_extent(squares, catalog.unit_m)
        returns = sum(square.returns for square in squares)
        if outcome == "shifted":
            offsets_m = sorted(square.offset_m for square in squares)
            change = _describe_range(offsets_m)
            text = f"was corrected by {change} m to fit the lidar's ground {where}"
            unchecked = measured[f"terrain unchecked {raster}"]
            is_mostly_shifted = returns > measured[f"terrain sound {raster}"]
            # The unchecked part was left as it is, though it probably has the same offset.
            if unchecked and is_mostly_shifted:
                _check_offset(name, where, median_offset_m=offsets_m[len(offsets_m) // 2])
                text += f", but not under {unchecked:,} returns that are far from any ground"
        elif outcome == "replaced":
            text = f"is wrong or filled with zeros {where}, so the lidar's own ground served"
        else:
            text = f"is wrong or filled with zeros {where}, and the lidar has no ground either"
        notes.append(Note(f"The terrain raster {name} {text}. Returns affected: {returns:,}."))
    if len(notes) > MAX_NOTES:
        others = file_names(sorted({paths[raster] for _, raster in sorted(faults)[MAX_NOTES:]}))
        notes[MAX_NOTES:] = [Note(f"Terrain was also corrected or replaced in {others}.")]
    return notes


def _squares_by_fault(measured: Counter[str]) -> dict[tuple[str, int], list[_Square]]:
    """Return the squares in which a raster was at fault, by the outcome and the raster's number."""
    faults: dict[tuple[str, int], list[_Square]] = defaultdict(list)
    for key, count in measured.items():
        match key.split():
            case ["terrain", outcome, number, offset, column, row]:
                square = _Square(int(offset) / TICKS, int(column), int(row), count)
                faults[outcome, int(number)].append(square)
    return faults


def _check_offset(name: str, where: str, median_offset_m: float) -> None:
    """Refuse a raster that is so far off that its unchecked parts cannot be used as they are."""
    if abs(median_offset_m) > MAX_UNCHECKED_OFFSET_M:
        raise InputError(
            f"The terrain raster {name} is {abs(median_offset_m):.1f} m from the lidar's ground "
            f"{where}, and elsewhere the lidar has no ground to correct it by. Give terrain in the "
            "lidar's vertical datum."
        )


def _describe_range(offsets_m: list[float]) -> str:
    """Return the range of the offsets as text, or one number if both ends round to it."""
    lowest, highest = f"{min(offsets_m):+.1f}", f"{max(offsets_m):+.1f}"
    return lowest if lowest == highest else f"{lowest} to {highest}"


def _describe_extent(squares: list[_Square], unit_m: float) -> str:
    """Return the box around the squares as text, in the units of the lidar's CRS."""
    side = SQUARE / TICKS / unit_m
    columns, rows = [square.column for square in squares], [square.row for square in squares]
    return (
        f"within X {min(columns) * side:.0f} to {(max(columns) + 1) * side:.0f}, "
        f"Y {-(max(rows) + 1) * side:.0f} to {-min(rows) * side:.0f}"
    )
