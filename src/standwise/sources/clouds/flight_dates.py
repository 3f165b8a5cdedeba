"""When point clouds were flown, from the few GPS times that are read with each file's header."""

from collections.abc import Sequence
from datetime import timedelta

import shapely

from standwise.cloud import MAX_ACQUISITION_GAP_DAYS
from standwise.dates import DateRange
from standwise.io.las.catalog import LidarFile

MIN_REPLACED_SHARE = 0.9
"""A file of which a newer survey covers this share does not count in the dates."""


def flight_dates(files: Sequence[LidarFile]) -> DateRange | None:
    """Return the days on which the files were flown, or None if most returns have no date.

    Where surveys overlap the newest is used, so the files that it replaces are left out.
    """
    dated = [(file, dates) for file in files if (dates := file.provenance.flight.dates)]
    span = DateRange.spanning(dates for _, dates in dated)
    dated_returns = sum(file.count for file, _ in dated)
    if span is None or dated_returns < sum(file.count for file in files) / 2:
        return None
    newest_start = span.last - timedelta(days=MAX_ACQUISITION_GAP_DAYS)
    if span.first >= newest_start:
        return span
    newest = shapely.union_all(
        [shapely.box(*file.box) for file, dates in dated if dates.last >= newest_start]
    )

    def is_replaced(file: LidarFile) -> bool:
        box = shapely.box(*file.box)
        return box.intersection(newest).area > MIN_REPLACED_SHARE * box.area

    return DateRange.spanning(
        dates for file, dates in dated if dates.last >= newest_start or not is_replaced(file)
    )
