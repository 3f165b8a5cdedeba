"""Flights in one file with times of the week, parted where they disagree.

Such times show no year, so flights hours apart may be of one survey or of two. They stay merged
unless their ground is at different levels, or one has forest where the other has none.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from standwise.cloud import GROUND, HOUR_S, PATCH, TICKS, Box, Columns, Provenance, SortedCloud
from standwise.lidar.merged_cloud import MergedCloud, Piece
from standwise.lidar.surveys import DATUM_STEP, Precedence

HOURS = 168
CELL = PATCH // 4
LEAST_SHARE, FEWEST_RETURNS, FEWEST_CELLS = 0.005, 3, 4
FELLED_HEIGHT, FELLED_CELLS = 4 * TICKS, 14
"""By how much the mean return is lower after a felling, in how many of a patch's 16 cells."""


def split_flights(
    parts: Sequence[Piece], stack: MergedCloud, whole: Box
) -> tuple[list[Piece], list[Precedence]] | None:
    """Return the parts with each flight as a file, and rulings on fellings; None if all agree.

    ``whole`` is the part of the stack's frame in which no return has been left out.
    """
    if "hour" not in stack.columns:
        return None
    flights: dict[Provenance, list[tuple[Provenance, NDArray]]] = {}
    rulings = []
    for index, source in enumerate(stack.sources):
        columns = stack.file(index)
        flight_of = _flight_of_hours(columns["hour"])
        if not flight_of.any():
            continue
        own = [_as_flight(source, flight_of == flight) for flight in range(flight_of.max() + 1)]
        cells, may_differ = _cell_summaries(columns, flight_of), False
        for first, second in combinations(range(len(own)), 2):
            step = _ground_step(cells[first], cells[second])
            may_differ |= abs(step) > DATUM_STEP * 0.8
            felled = [
                _count_felled(cells[first], cells[second], step, whole),
                _count_felled(cells[second], cells[first], -step, whole),
            ]
            if any(felled):
                # A forest is felled in a day and takes decades to grow.
                bare, wooded = (first, second) if felled[0] > felled[1] else (second, first)
                rulings.append(Precedence(own[bare][0], own[wooded][0], "felled"))
                may_differ = True
        if may_differ:
            flights[source] = own
    if not flights:
        return None
    split = [part for part in parts if part[0] not in flights]
    for source, load in parts:
        for flight, is_own in flights.get(source, ()):
            split.append((flight, partial(_in_hours, load, is_own)))
    return split, rulings


def _flight_of_hours(hour: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Number the flights by hour. One ends at an hour without returns, but not with the week.

    Hour 0 is that of returns without a time, which go with the first flight.
    """
    is_flown = np.bincount(hour, minlength=HOURS + 1)[1:] > LEAST_SHARE * len(hour)
    begins = is_flown & ~np.roll(is_flown, 1)
    return np.append(0, (np.cumsum(begins) - 1) % max(begins.sum(), 1))


def _as_flight(source: Provenance, is_own: NDArray) -> tuple[Provenance, NDArray]:
    start_s = float(np.argmax(is_own[1:] & ~np.roll(is_own[1:], 1)) * HOUR_S)
    return replace(source, flight=source.flight._replace(last_time_s=start_s)), is_own


def _in_hours(load: Callable[[], SortedCloud], is_own: NDArray[np.bool_]) -> SortedCloud:
    cloud = load()
    hour = cloud.columns.get("hour", np.zeros(len(cloud.columns["x"]), np.uint8))
    return cloud.subset(is_own[hour])


def _cell_summaries(columns: Columns, flight_of: NDArray) -> NDArray[np.float64]:
    """Return, by flight and cell: returns, their summed Z, ground returns, theirs, and least Z."""
    x, y, z, kind, hour = (columns[name] for name in ("x", "y", "z", "kind", "hour"))
    shape = [(int(values.max()) // PATCH + 1) * (PATCH // CELL) for values in (y, x)]
    cells = np.zeros((flight_of.max() + 1, *shape, 5))
    cells[..., 4] = np.inf
    _summarise(x, y, z, kind, hour, flight_of, cells)
    return np.moveaxis(cells, -1, 1)


@njit(cache=True, nogil=True)
def _summarise(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    kind: NDArray,
    hour: NDArray,
    flight_of: NDArray,
    cells: NDArray,
) -> None:
    for index in range(len(x)):
        flight, row, column = flight_of[hour[index]], y[index] // CELL, x[index] // CELL
        is_ground = kind[index] & GROUND > 0
        for term, value in enumerate((1, 1 * z[index], 1 * is_ground, z[index] * is_ground * 1)):
            cells[flight, row, column, term] += value
        cells[flight, row, column, 4] = min(cells[flight, row, column, 4], z[index])


def _ground_step(first: NDArray, second: NDArray) -> float:
    """Return about how far the first flight's ground, or else its floor, is above the second's."""
    if (both := (first[2] > 0) & (second[2] > 0)).sum() >= FEWEST_CELLS:
        return float(np.median(first[3][both] / first[2][both] - second[3][both] / second[2][both]))
    both = np.minimum(first[0], second[0]) >= FEWEST_RETURNS
    return float(np.median(first[4][both] - second[4][both])) if both.sum() >= FEWEST_CELLS else 0


def _count_felled(bare: NDArray, wooded: NDArray, step: float, whole: Box) -> int:
    """Count the patches in which the first flight has next to none of the second's canopy."""
    with np.errstate(invalid="ignore", divide="ignore"):
        level = bare[1] / bare[0]
        loss = wooded[1] / wooded[0] + step - level
        is_felled = (loss > FELLED_HEIGHT) & (level - bare[4] < loss / 2)
    is_felled &= np.minimum(bare[0], wooded[0]) >= FEWEST_RETURNS
    side = PATCH // CELL
    counts = is_felled.reshape(len(is_felled) // side, side, -1, side).sum(axis=(1, 3))
    top, left = (-(-edge // PATCH) for edge in (whole.top, whole.left))
    inside = counts[top : whole.bottom // PATCH, left : whole.right // PATCH]
    return int(np.count_nonzero(inside >= FELLED_CELLS))
