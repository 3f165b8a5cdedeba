"""Split a file that holds several acquisitions, by the dates of its returns.

An *acquisition* is a run of flying days with no gap longer than ``MAX_ACQUISITION_GAP_DAYS``. Each
is then treated as a file of its own, so that ``surveys`` can choose between them. For files whose
GPS times show no date, see ``flights``.

A *piece* is a part of a file: a pair of the file's facts and a function that loads its returns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    DAY_S,
    GROUND,
    MAX_ACQUISITION_GAP_DAYS,
    NO_DAY,
    STANDARD_TIME_ZERO,
    Columns,
    Flight,
    Provenance,
    SortedCloud,
)
from standwise.lidar.grouping import lowest_returns
from standwise.lidar.merged_cloud import Piece

MIN_ACQUISITION_SHARE = 0.005
"""Days that hold no more than this share of a piece's returns are taken for faulty times."""


def split_acquisitions(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the pieces, with each one that has a ``day`` column replaced by its acquisitions."""
    unsplit, acquisitions = [], []
    for source, load in pieces:
        of_piece = list(_acquisitions_of(source, load))
        if of_piece:
            acquisitions += of_piece
        else:
            unsplit.append((source, load))
    # The share of ground returns in each acquisition. If all the shares are 0 or 1, and both occur,
    # then ground from one flight was merged on purpose with the canopy of another.
    ground_shares = {np.mean((load().columns["kind"] & GROUND) > 0) for _, load in acquisitions}
    is_merged_on_purpose = ground_shares == {0, 1}
    if is_merged_on_purpose:
        return list(pieces)
    return unsplit + acquisitions


def lowest_of_each_acquisition(columns: Columns) -> NDArray[np.int64]:
    """Return the indices of the lowest return of each square metre, in each period of flying.

    The lowest returns of two surveys together would not give the ground of either.
    """
    if "day" not in columns and "hour" not in columns:
        return lowest_returns(columns)
    # Returns without a date may still have ``hour``, the hour of the week in which they were flown.
    periods = columns["day"] // MAX_ACQUISITION_GAP_DAYS if "day" in columns else columns["hour"]
    lowest = []
    for period in np.unique(periods):
        indices = np.flatnonzero(periods == period)
        period_columns = {name: values[indices] for name, values in columns.items()}
        lowest.append(indices[lowest_returns(period_columns)])
    return np.concatenate(lowest)


def _acquisitions_of(source: Provenance, load: Callable[[], SortedCloud]) -> Iterator[Piece]:
    """Yield each acquisition of a piece as a piece, or nothing if the piece has no days."""
    day = load().columns.get("day")
    if day is None:
        return
    # Cut the flying days into runs at each long gap, and keep the runs that hold enough returns.
    days, counts = np.unique(day[day != NO_DAY].astype(int), return_counts=True)
    breaks = np.flatnonzero(np.diff(days) > MAX_ACQUISITION_GAP_DAYS) + 1
    runs = zip(np.split(days, breaks), np.split(counts, breaks), strict=True)
    day_ranges = [
        (int(run_days[0]), int(run_days[-1]))
        for run_days, run_counts in runs
        if run_counts.sum() > MIN_ACQUISITION_SHARE * len(day) or _is_own_flight(source, run_days)
    ]
    for number, (first_day, last_day) in enumerate(day_ranges):
        # A flight is described by its GPS times, for which noon of the first and last day will do.
        noons_s = [(first_day + 0.5) * DAY_S, (last_day + 0.5) * DAY_S]
        flight = Flight.of(noons_s, source.flight.created)
        yield replace(source, flight=flight), partial(_load_acquisition, load, day_ranges, number)


def _is_own_flight(source: Provenance, days: NDArray[np.int64]) -> bool:
    """Return whether some days are those on which an octree was flown over the land that is read.

    In the nodes near its root, that flight may have very few of the returns, and yet is no fault.
    """
    sampled = source.flight.days
    if not (source.is_part and sampled and len(days)):
        return False
    usual_day = (sampled[len(sampled) // 2] - STANDARD_TIME_ZERO).days
    return bool(abs(days - usual_day).min() <= MAX_ACQUISITION_GAP_DAYS)


def _load_acquisition(
    load: Callable[[], SortedCloud], day_ranges: list[tuple[int, int]], number: int
) -> SortedCloud:
    """Load one acquisition of a piece. Returns with no time or a faulty one go with the newest."""
    cloud = load()
    day = cloud.columns["day"]
    is_in_range = [(first <= day) & (day <= last) for first, last in day_ranges]
    acquisition = np.select(is_in_range, range(len(day_ranges)), default=len(day_ranges) - 1)
    return cloud.subset(acquisition == number)
