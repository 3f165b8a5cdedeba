"""Split a file whose GPS times are times of the week into flights, if those flights disagree.

Such times show no year, so flights that are hours apart may be of one survey or of two. They stay
merged unless their ground is at different levels, or one has forest where the other has none.
Flights are compared in cells of 5 m.

Lengths are ticks of 0.1 mm, and a *patch* is a square of 20 m. A *step* is the height of one
flight's ground above another's. A *piece* is a part of a file: a pair of the file's facts (its
*source*) and a function that loads its returns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import GROUND, HOUR_S, PATCH, TICKS, Box, Columns, Provenance, SortedCloud
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import MAX_STEP_WITHIN_SURVEY, Precedence

HOURS_PER_WEEK = 168
MIN_HOUR_SHARE = 0.005
"""An hour counts as flown if it has more than this share of a file's returns."""
CELL = PATCH // 4
MIN_RETURNS_PER_CELL = 3
"""A cell's mean or lowest return is compared only if both flights have this many returns in it."""
MIN_COMMON_CELLS = 4
"""The ground of two flights is compared only if they have this many cells in common."""
SUSPECT_STEP = MAX_STEP_WITHIN_SURVEY * 0.8
"""Flights whose ground is roughly this far apart are split, and ``surveys`` then looks closer."""
MIN_FELLED_HEIGHT = 4 * TICKS
"""A cell may have been felled if its mean return is lower by more than this."""
MIN_FELLED_CELLS = 14
"""A patch has been felled if this many of its 16 cells have."""


class _CellSummary(NamedTuple):
    """The returns of one flight, summarised in rasters of cells."""

    returns: NDArray
    z_sum: NDArray
    ground_returns: NDArray
    ground_z_sum: NDArray
    z_min: NDArray


Z_MIN = _CellSummary._fields.index("z_min")


def split_flights(
    pieces: Sequence[Piece], cloud: MergedCloud, complete_box: Box
) -> tuple[list[Piece], list[Precedence]] | None:
    """Return the pieces with disagreeing flights as separate files, or None if all flights agree.

    The second result says which flight to prefer wherever a felling was seen. ``complete_box`` is
    the part of the cloud's frame in which no return has been left out.
    """
    if "hour" not in cloud.columns:
        return None
    # For each file that must be split: the facts of its flights, and the hours of each.
    flights_of: dict[Provenance, dict[Provenance, NDArray]] = {}
    precedences = []
    for file, source in enumerate(cloud.sources):
        columns = cloud.file_columns(file)
        flight_of_hour = _number_flights(columns["hour"])
        if flight_of_hour.max() == 0:  # The file has only one flight.
            continue
        hours = [flight_of_hour == number for number in range(flight_of_hour.max() + 1)]
        flights = [_flight_source(source, is_flight_hour) for is_flight_hour in hours]
        summaries = _summarise_cells(columns, flight_of_hour)
        has_step, fellings = _compare_flights(flights, summaries, complete_box)
        precedences += fellings
        if has_step or fellings:
            flights_of[source] = dict(zip(flights, hours, strict=True))
    if not flights_of:
        return None
    split = [(source, load) for source, load in pieces if source not in flights_of]
    for source, load in pieces:
        for flight, is_flight_hour in flights_of.get(source, {}).items():
            split.append((flight, partial(_load_hours, load, is_flight_hour)))
    return split, precedences


def _compare_flights(
    flights: Sequence[Provenance], summaries: Sequence[_CellSummary], complete_box: Box
) -> tuple[bool, list[Precedence]]:
    """Return whether any two flights have a suspect step, and a precedence for each felling."""
    has_step, fellings = False, []
    for first, second in combinations(range(len(flights)), 2):
        step = _ground_step(summaries[first], summaries[second])
        has_step |= abs(step) > SUSPECT_STEP
        bare_in_first = _count_felled(summaries[first], summaries[second], step, complete_box)
        bare_in_second = _count_felled(summaries[second], summaries[first], -step, complete_box)
        if bare_in_first or bare_in_second:
            # A forest is felled in a day and takes decades to grow, so the bare flight is newer.
            bare, wooded = (first, second) if bare_in_first > bare_in_second else (second, first)
            fellings.append(Precedence(flights[bare], flights[wooded], "felled"))
    return has_step, fellings


def _number_flights(hour: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the number of the flight that each hour of the week belongs to.

    A flight ends at an hour without returns, but may run on over the end of the week. Hour 0 is
    that of returns without a time, which go with the first flight.

    Entry ``h + 1`` of the result is for the hour that starts ``h`` hours into the week. If flying
    starts at 10 hours and, after a break, again at 30, flight 0 gets the hours from 10 to 29.
    Flight 1 gets those from 30 to the end of the week, and those from 0 to 9.
    """
    returns_per_hour = np.bincount(hour, minlength=HOURS_PER_WEEK + 1)[1:]
    is_flown = returns_per_hour > MIN_HOUR_SHARE * len(hour)
    is_start = is_flown & ~np.roll(is_flown, 1)
    flight_count = max(is_start.sum(), 1)
    # Hours before the week's first start get -1, which the modulo turns into the last flight.
    flight_of_hour = (np.cumsum(is_start) - 1) % flight_count
    return np.append(0, flight_of_hour)


def _flight_source(source: Provenance, is_flight_hour: NDArray) -> Provenance:
    """Return a file's facts with the starting time of one flight, which sets that flight apart."""
    in_week = is_flight_hour[1:]  # Entry 0 is for the returns without a time.
    first_hour = np.argmax(in_week & ~np.roll(in_week, 1))
    start_s = float(first_hour * HOUR_S)
    return replace(source, flight=source.flight._replace(last_time_s=start_s))


def _load_hours(load: Callable[[], SortedCloud], is_flight_hour: NDArray[np.bool_]) -> SortedCloud:
    """Load the returns of a piece that were recorded in the hours of one flight."""
    cloud = load()
    hour = cloud.columns.get("hour", np.zeros(len(cloud.columns["x"]), np.uint8))
    return cloud.subset(is_flight_hour[hour])


def _summarise_cells(columns: Columns, flight_of_hour: NDArray) -> list[_CellSummary]:
    """Return the summary of each flight of a file, in rasters of whole patches."""
    x, y, z, kind, hour = (columns[name] for name in ("x", "y", "z", "kind", "hour"))
    shape = [(int(values.max()) // PATCH + 1) * (PATCH // CELL) for values in (y, x)]
    cells = np.zeros((flight_of_hour.max() + 1, *shape, len(_CellSummary._fields)))
    cells[..., Z_MIN] = np.inf
    _add_to_cells(x, y, z, kind, hour, flight_of_hour, cells)
    return [_CellSummary(*rasters) for rasters in np.moveaxis(cells, -1, 1)]


@njit(cache=True, nogil=True)
def _add_to_cells(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    kind: NDArray,
    hour: NDArray,
    flight_of_hour: NDArray,
    cells: NDArray,
) -> None:
    """Add each return to ``cells``, which is flights by rows by columns by summary fields."""
    for index in range(len(x)):
        flight, row, column = flight_of_hour[hour[index]], y[index] // CELL, x[index] // CELL
        is_ground = (kind[index] & GROUND) > 0
        # These are the first four fields of ``_CellSummary``. Multiplying by 1 gives all four terms
        # one type, which a compiled loop needs.
        for field, value in enumerate((1, 1 * z[index], 1 * is_ground, z[index] * is_ground * 1)):
            cells[flight, row, column, field] += value
        cells[flight, row, column, Z_MIN] = min(cells[flight, row, column, Z_MIN], z[index])


def _ground_step(first: _CellSummary, second: _CellSummary) -> float:
    """Return roughly how far the first flight's ground is above the second's, or 0 if unknown.

    Without enough ground returns, the lowest returns of the cells are compared.
    """
    in_both = (first.ground_returns > 0) & (second.ground_returns > 0)
    if in_both.sum() >= MIN_COMMON_CELLS:
        first_level = first.ground_z_sum[in_both] / first.ground_returns[in_both]
        second_level = second.ground_z_sum[in_both] / second.ground_returns[in_both]
        return float(np.median(first_level - second_level))
    in_both = np.minimum(first.returns, second.returns) >= MIN_RETURNS_PER_CELL
    if in_both.sum() >= MIN_COMMON_CELLS:
        return float(np.median(first.z_min[in_both] - second.z_min[in_both]))
    return 0


def _count_felled(bare: _CellSummary, wooded: _CellSummary, step: float, box: Box) -> int:
    """Count the whole patches of a box in which ``bare`` has next to none of ``wooded``'s canopy.

    ``step`` is how far the ground of ``bare`` is above that of ``wooded``.

    For example, a cell's mean return is 12 m lower in ``bare``, once the step is allowed for. The
    cell is felled if that mean is less than 6 m, which is half the loss, above the cell's lowest
    return.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        bare_mean = bare.z_sum / bare.returns
        height_lost = wooded.z_sum / wooded.returns + step - bare_mean
        height_left = bare_mean - bare.z_min
        # A thinning also lowers the mean, but leaves more of the height standing.
        is_felled = (height_lost > MIN_FELLED_HEIGHT) & (height_left < height_lost / 2)
    is_felled &= np.minimum(bare.returns, wooded.returns) >= MIN_RETURNS_PER_CELL
    side = PATCH // CELL
    felled_cells = is_felled.reshape(len(is_felled) // side, side, -1, side).sum(axis=(1, 3))
    # The box's edges are rounded inwards to whole patches.
    top, left = (box.top + PATCH - 1) // PATCH, (box.left + PATCH - 1) // PATCH
    inside = felled_cells[top : box.bottom // PATCH, left : box.right // PATCH]
    return int(np.count_nonzero(inside >= MIN_FELLED_CELLS))
