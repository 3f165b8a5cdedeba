"""Surveys that were merged into one file, parted again by the days of their returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import (
    DAY_S,
    GROUND,
    NO_DAY,
    SEASON_DAYS,
    Columns,
    Flight,
    Provenance,
    SortedCloud,
)
from standwise.lidar.grouping import lowest_returns
from standwise.lidar.merged_cloud import Piece

LEAST_SHARE = 0.005
"""Fewer of a piece's returns than this are faulty times rather than a survey."""


def split_seasons(parts: Sequence[Piece]) -> list[Piece]:
    """Each season of a piece that has days stands as a file of its own."""
    plain, seasons = [], []
    for part in parts:
        if found := list(_seasons(*part)):
            seasons += found
        else:
            plain.append(part)
    ground_shares = {np.mean(load().columns["kind"] & GROUND > 0) for _, load in seasons}
    # Ground alone, and a cloud without any, were merged so that one would serve the other.
    return list(parts) if ground_shares == {0, 1} else plain + seasons


def lowest_of_each_season(columns: Columns) -> NDArray[np.int64]:
    """The lowest returns of two surveys together would be those of neither."""
    if "day" not in columns and "hour" not in columns:
        return lowest_returns(columns)
    period, found = columns["day"] // SEASON_DAYS if "day" in columns else columns["hour"], []
    for own in (np.flatnonzero(period == each) for each in np.unique(period)):
        found.append(own[lowest_returns({name: values[own] for name, values in columns.items()})])
    return np.concatenate(found)


def _seasons(source: Provenance, load: Callable[[], SortedCloud]) -> Iterator[Piece]:
    """Returns with no time, or with a faulty one, go with the newest."""
    day = load().columns.get("day")
    if day is None:
        return
    days, counts = np.unique(day[day != NO_DAY].astype(int), return_counts=True)
    breaks = np.flatnonzero(np.diff(days) > SEASON_DAYS) + 1
    spans = [
        (int(run[0]), int(run[-1]))
        for run, held in zip(np.split(days, breaks), np.split(counts, breaks), strict=True)
        if held.sum() > LEAST_SHARE * len(day)
    ]
    for index, span in enumerate(spans):
        flight = Flight.of([(each + 0.5) * DAY_S for each in span], source.flight.created)
        yield replace(source, flight=flight), partial(_in_season, load, spans, index)


def _in_season(
    load: Callable[[], SortedCloud], spans: list[tuple[int, int]], index: int
) -> SortedCloud:
    cloud = load()
    day = cloud.columns["day"]
    season = np.select(
        [(first <= day) & (day <= last) for first, last in spans], range(len(spans)), len(spans) - 1
    )
    return cloud.subset(season == index)
